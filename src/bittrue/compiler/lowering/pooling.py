"""Pools over a window. The global ones are reductions."""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read, read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, lowers
from bittrue.compiler.lowering.moves import join, resized
from bittrue.compiler.lowering.reductions import reduce
from bittrue.compiler.lowering.sums import LONG, reduce_into
from bittrue.compiler.lowering.window import Pair, Window, channels_last, pixels
from bittrue.graph import edit
from bittrue.graph.expressions import Number, absolute, power
from bittrue.program import View, constant
from bittrue.program.ops import Pool, Reduction


@lowers("MaxPool")
def max_pool(b: Builder, node: ir.Node) -> View:
    return _pool(b, node, b.view(node.inputs[0]), Reduction.MAX, node.outputs[0].name)


@lowers("AveragePool")
def average_pool(b: Builder, node: ir.Node) -> View:
    how = Reduction.PADDED_MEAN if edit.attribute(node, "count_include_pad") else Reduction.MEAN
    # Undilated, this is PyTorch's operator, and the overhang of a last window does not count.
    overhangs = how == Reduction.PADDED_MEAN and edit.attribute(node, "ceil_mode")
    if overhangs and max(edit.attribute(node, "dilations")) > 1:
        raise UnsupportedError("ONNX and ONNX Runtime disagree on the divisor of its last, dilated window")
    return _pool(b, node, b.view(node.inputs[0]), how, node.outputs[0].name)


@lowers("LpPool", "GlobalLpPool")
def lp_pool(b: Builder, node: ir.Node) -> View:
    x, p = b.view(node.inputs[0]), edit.attribute(node, "p", 2)
    x = b.compute(power(absolute(Read(x)), Number(p)), x.shape)
    if node.op_type == "LpPool":
        sums = _pool(b, node, x, Reduction.SUM, None)
    else:
        sums = reduce(b, x, range(2, len(x.shape)), Reduction.SUM)
    return b.compute(power(Read(sums), Number(1 / p)), sums.shape, node.outputs[0].name)


def _pool(b: Builder, node: ir.Node, x: View, how: Reduction, name: str | None) -> View:
    shape = edit.dims(node.outputs[0])
    if how != Reduction.MAX and math.prod(edit.attribute(node, "kernel_shape")) > LONG:
        return _large(b, node, x, how, name)
    if len(shape) != 5:
        return _emit(b, node, x, Window.of(node), shape, how, name)
    # A window over three axes is one over the last two, and then one over the first.
    n, c, depth, height, width = x.shape
    planes = b.reshape(x.transpose((0, 2, 1, 3, 4)), (n * depth, c, height, width))
    planes = _emit(b, node, planes, Window.of(node, (1, 2)), (n * depth, c, *shape[3:]), how, None)
    columns = b.reshape(planes, (n, depth, c, shape[3] * shape[4])).transpose((0, 2, 1, 3))
    columns = _emit(b, node, columns, Window.of(node, (0, None)), (*shape[:3], columns.shape[3]), how, None)
    return b.reshape(columns, shape, name)


def _large(b: Builder, node: ir.Node, x: View, how: Reduction, name: str | None) -> View:
    """A window too large for one float sum: an axis at a time, each in stages if it is long."""
    shape, rank = edit.dims(node.outputs[0]), len(x.shape) - 2
    kernel, strides, dilations, pads = (
        edit.attribute(node, key) for key in ("kernel_shape", "strides", "dilations", "pads")
    )
    if min(pads) < 0:
        raise UnsupportedError("its padding is negative")
    if tuple(kernel) == x.shape[2:] and not any(pads) and max(dilations) == 1:
        return reduce(
            b, x, range(2, rank + 2), Reduction.SUM if how == Reduction.SUM else Reduction.MEAN, name
        )
    counts = np.ones((), np.float32)
    for at, (taps, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        axis, before = at + 2, pads[at]
        size, starts = x.shape[axis], np.arange(shape[axis]) * stride - before
        after = int(starts[-1]) + (taps - 1) * dilation + 1 - size
        x = _window_sums(b, x, axis, (before, max(after, 0)), (shape[axis], taps), (stride, dilation))
        low, high = (-before, size + pads[rank + at]) if how == Reduction.PADDED_MEAN else (0, size)
        first, end = (np.clip(-((starts - edge) // dilation), 0, taps) for edge in (low, high))
        counts = np.multiply.outer(counts, end - first)
    total = Read(x) if how == Reduction.SUM else Read(x) / read(constant(counts, np.float32))
    return b.compute(total, shape, name)


def _window_sums(b: Builder, x: View, axis: int, pads: Pair, windows: Pair, steps: Pair) -> View:
    """The sums of (so many, so long) `windows` along `axis`, with `steps` between them and within each."""
    if any(pads):
        zeros = (layout.broadcast(constant(0, np.float32), resized(x.shape, axis, width)) for width in pads)
        x = join(b, [part for part in (next(zeros), x, next(zeros)) if part.size], axis, None)
    others = [each for each in layout.order(x) if each != axis]
    rows = b.grouped(x, [axis], others)
    strides = (*(step * rows.strides[0] for step in steps), rows.strides[1])
    out = b.tensor(resized(x.shape, axis, windows[0]), [axis, *others])
    source = replace(rows, shape=(*windows, rows.shape[1]), strides=strides)
    reduce_into(b, b.grouped(out, [axis], others), source, Reduction.SUM)
    return out


def _emit(
    b: Builder, node: ir.Node, x: View, w: Window, shape: tuple[int, ...], how: Reduction, name: str | None
) -> View:
    # A maximum is one of its inputs, so it keeps their type.
    out = b.tensor(shape, channels_last(len(shape)), name, like=x if how == Reduction.MAX else None)
    ceil = edit.attribute(node, "ceil_mode", 0)
    b.ops.append(
        Pool(b.layer, pixels(b, out), pixels(b, x), w.strides, w.dilations, w.pads, w.kernel, ceil, how)
    )
    return out
