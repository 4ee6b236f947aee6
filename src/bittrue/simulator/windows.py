"""The operators that slide a window over (n, h, w, c): Conv and Pool."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bittrue.program.ops import Conv, Pool, Reduction
from bittrue.simulator import fma
from bittrue.simulator.functions import maximum, minimum
from bittrue.simulator.memory import Floats, Memory, encode


def conv(op: Conv, memory: Memory) -> None:
    values = _sums(op, memory) * memory[op.multiplier]
    if op.offset:
        values = values + memory[op.offset]
    if op.residual:
        steps = memory[op.residual].astype(np.float32) - np.float32(op.residual.zero_point)
        values = values + steps * np.float32(op.residual.scale)
    values = minimum(maximum(values, np.float32(op.low)), np.float32(op.high))
    stored = encode(values, op.out.dtype, op.out.zero_point)
    memory[op.out] = memory[op.table][stored] if op.table else stored


def _sums(op: Conv, memory: Memory) -> Floats:
    integer = op.weights.dtype == np.int8
    # float64 holds every integer sum exactly, whatever order BLAS adds in.
    x: NDArray[Any] = memory[op.x].astype(np.float64) - op.x.zero_point if integer else memory.load(op.x)
    weights: NDArray[Any] = memory[op.weights].astype(x.dtype)
    if op.weight_zero:
        weights -= memory[op.weight_zero][:, None, None, None]

    outputs, height, width, inputs = op.weights.shape
    terms = height * width * inputs
    windows = _windows(op, x, (height, width), 0).reshape(-1, height * width, op.groups, inputs)
    rows = windows.transpose(2, 0, 1, 3).reshape(op.groups, -1, terms)
    columns = weights.reshape(op.groups, outputs // op.groups, terms).mT
    sums = (rows @ columns if integer else fma.matmul(rows, columns)).transpose(1, 0, 2).reshape(op.out.shape)
    if integer:
        sums = (sums.astype(np.int64) + (memory[op.bias] if op.bias else 0)).astype(np.int32)
    return sums.astype(np.float32)


def pool(op: Pool, memory: Memory) -> None:
    start, combine = {
        Reduction.MAX: (-np.inf, maximum),
        Reduction.MIN: (np.inf, minimum),
    }.get(op.reduction, (0, np.add))
    windows = _windows(op, memory.load(op.x), op.kernel, start)
    total = np.full(op.out.shape, start, np.float32)
    for y, x in np.ndindex(*op.kernel):
        total = combine(total, windows[:, :, :, y, x])
    if op.reduction in (Reduction.MEAN, Reduction.PADDED_MEAN):
        inside = np.ones((1, *op.x.shape[1:3], 1), np.int64)
        counted = _windows(op, inside, op.kernel, op.reduction == Reduction.PADDED_MEAN, overhang=0)
        total = total / counted.sum(axis=(3, 4)).astype(np.float32)
    memory.store(op.out, total)


def _windows(
    op: Conv | Pool, x: NDArray[Any], kernel: tuple[int, int], padding: float, overhang: float | None = None
) -> NDArray[Any]:
    """Each output's window, as (n, h, w, kernel height, kernel width, c)."""
    top, left, bottom, right = op.pads
    x = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=padding)
    (sy, sx), (dy, dx), (_, height, width, _) = op.strides, op.dilations, op.out.shape
    extent = ((kernel[0] - 1) * dy + 1, (kernel[1] - 1) * dx + 1)
    beyond = ((height - 1) * sy + extent[0] - x.shape[1], (width - 1) * sx + extent[1] - x.shape[2])
    if max(beyond) > 0:
        widths = ((0, 0), (0, max(beyond[0], 0)), (0, max(beyond[1], 0)), (0, 0))
        x = np.pad(x, widths, constant_values=padding if overhang is None else overhang)
    windows = sliding_window_view(x, extent, axis=(1, 2))[:, : height * sy : sy, : width * sx : sx]
    return windows[..., ::dy, ::dx].transpose(0, 1, 2, 4, 5, 3)
