"""The operators that work along an axis: Softmax, Resize and Moments."""

import numpy as np

from bittrue.program.ops import MOMENT_ROWS, Moments, Reduction, Resize, Softmax, Then
from bittrue.simulator.boxes import boxes
from bittrue.simulator.fma import fma
from bittrue.simulator.functions import f32, log
from bittrue.simulator.meanings import meaning
from bittrue.simulator.memory import Floats, Memory
from bittrue.simulator.operators import reduced

_ALL = slice(None)
_LANES = 16
_LOG2_E = f32(1.44269504)


@meaning.register
def softmax(op: Softmax, memory: Memory) -> None:
    for outer, inner in boxes(op.x.shape[::2], 4 * op.x.shape[1]):
        part = outer, _ALL, inner
        memory.store(op.out, _softmax(memory.load(op.x, part), bool(op.logarithm)), part)


def _softmax(x: Floats, logarithm: bool) -> Floats:
    """Along axis 1."""
    d = x - np.fmax.reduce(x, axis=1, keepdims=True, initial=-np.inf)
    t = np.maximum(d, f32(-88))
    n = np.rint(np.multiply(t, _LOG2_E, dtype=np.float64))
    r = fma(t, _LOG2_E, -n.astype(f32))
    p = np.full_like(r, 0.0013324005)
    for coefficient in (0.009666204, 0.05550524, 0.24022353, 0.6931471, 1):
        p = fma(p, r, coefficient)
    e = np.where(n == -127, f32(0), np.ldexp(p, np.nan_to_num(n).astype(np.int32)))
    sums = np.zeros((len(e), _LANES, *e.shape[2:]), f32)
    for start in range(0, e.shape[1], _LANES):
        sums[:, : e.shape[1] - start] += e[:, start : start + _LANES]
    while half := sums.shape[1] // 2:
        sums = sums[:, :half] + sums[:, half:]
    result: Floats = d - log(sums) if logarithm else e * np.reciprocal(sums)
    return result


@meaning.register
def resize(op: Resize, memory: Memory) -> None:
    channels = op.x.shape[3]
    for images, rows, columns in boxes(op.out.shape[:3], 8 * channels):
        ends = []
        for row in memory[op.row_pairs].reshape(-1, 2)[rows].T:
            sides = memory[op.column_pairs].reshape(-1, 2)[columns].T
            a, b = (memory.load(op.x, (images, row[:, None], side)) for side in sides)
            ends.append(a + (b - a) * memory[op.column_fractions].ravel()[columns, None])
        y = ends[0] + (ends[1] - ends[0]) * memory[op.row_fractions].ravel()[rows, None, None]
        y = y.reshape(-1, channels)
        if op.then == Then.ARGMAX:
            y = reduced(y, Reduction.ARGMAX)
        elif op.then:
            y = _softmax(y, op.then == Then.LOG_SOFTMAX)
        memory.store(op.out, y, (images, rows, columns))


@meaning.register
def moments(op: Moments, memory: Memory) -> None:
    n = op.x.shape[1]
    for outer, parts, inner in boxes((*op.out.shape[:2], op.x.shape[2]), 4):
        starts = np.arange(0, n, MOMENT_ROWS)[parts]
        first = memory.load(op.x, (outer, starts, inner))
        sums, squares = np.zeros_like(first), np.zeros_like(first)
        for row in range(min(MOMENT_ROWS, n - starts[0])):
            rows = starts[starts + row < n] + row
            live = _ALL, slice(len(rows))
            d = memory.load(op.x, (outer, rows, inner)) - first[live]
            sums[live] += d
            squares[live] = fma(d, d, squares[live])
        mean = sums / np.minimum(n - starts, MOMENT_ROWS).astype(f32)[:, None]
        memory.store(op.out, np.stack([first + mean, squares - sums * mean], 2), (outer, parts, _ALL, inner))
