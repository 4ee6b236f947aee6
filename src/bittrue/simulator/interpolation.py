"""The operators that take weighted sums of rows, at places that the data choose."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from bittrue.program.ops import MAX_ROI_SAMPLES, Reduction, RoiAlign, WeightedGather
from bittrue.simulator.boxes import boxes
from bittrue.simulator.functions import maximum
from bittrue.simulator.meanings import meaning
from bittrue.simulator.memory import Floats, Memory, decode
from bittrue.simulator.operators import check_indices

f32 = np.float32
Taps = tuple[NDArray[np.intp], Floats]  # a pixel and its weight, for each bin


@meaning.register
def weighted_gather(op: WeightedGather, memory: Memory) -> None:
    for outer, along, inner in boxes(op.out.shape):
        x = memory[op.x][outer, :, inner]
        total: Floats = np.zeros((), f32)
        for tap in range(op.indices.shape[2]):
            indices, weights = (memory[view][outer, along, tap] for view in (op.indices, op.weights))
            inside = (indices >= 0) & (indices < op.x.shape[1])
            rows = decode(x[np.arange(len(x))[:, None], indices * inside], op.x)
            total = total + _weighted(rows, np.where(inside, weights, f32(0)))
        memory.store(op.out, total, (outer, along, inner))


@meaning.register
def roi_align(op: RoiAlign, memory: Memory) -> None:
    check_indices(op, images := memory[op.images], op.x.shape[0])
    for box, (left, top, right, bottom) in enumerate(memory.load(op.boxes)):
        (m, rows), (n, columns) = _samples(op, 1, top, bottom), _samples(op, 2, left, right)
        greatest, image = op.reduction == Reduction.MAX, memory[op.x][images[box]]
        result = np.full(op.out.shape[1:], -np.inf if greatest else 0, f32)
        share = f32(1) if greatest else f32(1) / f32(max(m * n, 1))
        for ys, xs in product(rows, columns):
            for (y, y_weight), (x, x_weight) in product(ys, xs):
                term = _weighted(decode(image[y[:, None], x], op.x), y_weight[:, None] * x_weight * share)
                result = maximum(result, term + f32(0)) if greatest else result + term
        if greatest and len(rows) * len(columns) < max(m * n, 1):
            result = maximum(result, f32(0))
        memory.store(op.out, result, (slice(box, box + 1),))


def _weighted(rows: Floats, weights: Floats) -> Floats:
    """A weight of zero gives zero, whatever its row holds."""
    return np.where(weights[..., None] != 0, rows * weights[..., None], f32(0))


def _samples(op: RoiAlign, axis: int, start: f32, end: f32) -> tuple[int, list[tuple[Taps, Taps]]]:
    """How many a bin has along this axis, and the two neighbours of each that is inside for some bin."""
    bins, last, shift = op.out.shape[axis], op.x.shape[axis] - 1, f32(op.half_pixel / 2)
    start = start * f32(op.scale) - shift
    length = end * f32(op.scale) - shift - start
    size = (f32(1) if length < 1 and not op.half_pixel else length) / f32(bins)
    count = op.samples or (int(min(np.ceil(size), MAX_ROI_SAMPLES)) if size > 0 else 0)

    def found() -> Iterator[tuple[Taps, Taps]]:
        for sample in range(count):
            at = start + np.arange(bins, dtype=f32) * size + f32(sample + 0.5) * size / f32(count)
            if (inside := (at >= -1) & (at <= last + 1)).any():
                at = np.where(inside, at, f32(0)).clip(0, last)
                low = at.astype(np.intp)
                beyond = at - low.astype(f32)
                yield (low, (1 - beyond) * inside), (np.minimum(low + 1, last), beyond)

    return count, list(found())
