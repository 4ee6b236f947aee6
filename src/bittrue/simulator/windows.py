"""The operators that slide a window over (n, h, w, c): Conv and Pool."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.program.ops import Conv, Pool, Reduction
from bittrue.simulator import fma
from bittrue.simulator.boxes import Box, boxes
from bittrue.simulator.functions import maximum, minimum, with_gain
from bittrue.simulator.meanings import meaning
from bittrue.simulator.memory import Floats, Memory, decode, encode

Coordinates = NDArray[np.intp]


@meaning.register
def conv(op: Conv, memory: Memory) -> None:
    outputs, terms = op.weights.shape[0] // op.groups, op.weights.size // op.weights.shape[0]
    # A part of one group, or several whole groups: either way, a run of output channels.
    for groups, within in boxes((op.groups, outputs), terms):
        channels = slice(groups.start * outputs + within.start, (groups.stop - 1) * outputs + within.stop)
        weights = _weights(op, memory, channels).reshape(groups.stop - groups.start, -1, terms)
        for pixels in boxes(op.out.shape[:3], len(weights) * max(weights.shape[1:])):
            rows = _rows(op, memory, pixels, groups)
            sums = rows @ weights.mT if weights.dtype == np.float64 else fma.matmul(rows, weights.mT)
            _epilogue(op, memory, sums.transpose(1, 0, 2), (*pixels, channels))


def _weights(op: Conv, memory: Memory, channels: slice) -> NDArray[Any]:
    if op.weights.dtype != np.int8:
        return memory.load(op.weights, (channels,))
    # float64 holds every integer sum exactly, whatever order BLAS adds in.
    weights = memory[op.weights][channels].astype(np.float64)
    return weights - memory[op.weight_zero][channels, None, None, None] if op.weight_zero else weights


def _rows(op: Conv, memory: Memory, pixels: Box, groups: slice) -> NDArray[Any]:
    """The inputs that the weights multiply, as (group, pixel, term)."""
    _, height, width, inputs = op.weights.shape
    ys, xs = _coordinates(op, pixels, (height, width))
    x = memory[op.x][pixels[0], :, :, groups.start * inputs : groups.stop * inputs]
    windows = _at(x, ys[:, None, :, None], xs[None, :, None, :], op.x.zero_point)
    grouped = windows.reshape(-1, height * width, groups.stop - groups.start, inputs).transpose(2, 0, 1, 3)
    rows = grouped.reshape(len(grouped), -1, height * width * inputs)
    if op.weights.dtype == np.int8:
        return rows.astype(np.float64) - op.x.zero_point
    return rows.astype(np.float32)


def _epilogue(op: Conv, memory: Memory, sums: NDArray[Any], box: Box) -> None:
    out, channels = memory[op.out][box], box[3]
    sums = sums.reshape(out.shape)
    if op.weights.dtype == np.int8:
        sums = (sums.astype(np.int64) + (memory[op.bias][channels] if op.bias else 0)).astype(np.int32)
    values = sums.astype(np.float32) * memory[op.multiplier][channels]
    if op.offset:
        values = values + memory[op.offset][channels]
    if op.gain:
        values = with_gain(op.activation, values, memory[op.gain][channels])
    if op.residual:
        steps = memory[op.residual][box].astype(np.float32) - np.float32(op.residual.zero_point)
        values = values + steps * np.float32(op.residual.scale)
    values = minimum(maximum(values, np.float32(op.low)), np.float32(op.high))
    stored = encode(values, op.out.dtype, op.out.zero_point)
    out[...] = memory[op.table][stored] if op.table else stored


@meaning.register
def pool(op: Pool, memory: Memory) -> None:
    start, combine = {
        Reduction.MAX: (-np.inf, maximum),
        Reduction.MIN: (np.inf, minimum),
    }.get(op.reduction, (0, np.add))
    for box in boxes(op.out.shape):
        x = memory[op.x][box[0], :, :, box[3]]
        ys, xs = _coordinates(op, box, op.kernel)
        total: Floats = np.full(memory[op.out][box].shape, start, np.float32)
        for i, j in np.ndindex(*op.kernel):
            y_of, x_of = ys[:, None, i], xs[None, :, j]
            values = decode(_at(x, y_of, x_of, 0), op.x)
            total = np.where(_inside(x, y_of, x_of)[..., None], combine(total, values), total)
        if op.reduction in (Reduction.MEAN, Reduction.PADDED_MEAN):
            counts = np.outer(_counted(op, ys, 0), _counted(op, xs, 1))
            total /= counts[..., None].astype(np.float32)
        memory.store(op.out, total, box)


def _counted(op: Pool, taps: Coordinates, axis: int) -> NDArray[Any]:
    """How many of each output's taps along one axis its mean divides by."""
    before, after = op.pads[axis::2] if op.reduction == Reduction.PADDED_MEAN else (0, 0)
    counts: NDArray[Any] = ((taps >= -before) & (taps < op.x.shape[1 + axis] + after)).sum(axis=1)
    return counts


def _coordinates(op: Conv | Pool, box: Box, kernel: tuple[int, int]) -> list[Coordinates]:
    """The input's rows that a box of outputs reads, as (output, tap), and likewise its columns."""
    return [
        np.arange(part.start, part.stop)[:, None] * stride - before + np.arange(taps) * dilation
        for part, stride, before, taps, dilation in zip(
            box[1:3], op.strides, op.pads[:2], kernel, op.dilations, strict=True
        )
    ]


def _inside(x: NDArray[Any], ys: Coordinates, xs: Coordinates) -> NDArray[np.bool]:
    inside: NDArray[np.bool] = (ys >= 0) & (ys < x.shape[1]) & (xs >= 0) & (xs < x.shape[2])
    return inside


def _at(x: NDArray[Any], ys: Coordinates, xs: Coordinates, padding: int) -> NDArray[Any]:
    """The pixels at these coordinates, which broadcast together."""
    pixels = x[:, ys.clip(0, x.shape[1] - 1), xs.clip(0, x.shape[2] - 1)]
    pixels[:, ~_inside(x, ys, xs)] = padding
    return pixels
