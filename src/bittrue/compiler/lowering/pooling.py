"""Pools over a window. The global ones are reductions."""

import onnx_ir as ir

from bittrue.compiler.formula import Number, Read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, lowers
from bittrue.compiler.lowering.elementwise import absolute, power
from bittrue.compiler.lowering.reductions import reduce
from bittrue.compiler.lowering.window import Window, channels_last, pixels
from bittrue.graph import edit
from bittrue.program import View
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
    if len(shape) != 5:
        return _emit(b, node, x, Window.of(node), shape, how, name)
    # A window over three axes is one over the last two, and then one over the first.
    n, c, depth, height, width = x.shape
    planes = b.reshape(x.transpose((0, 2, 1, 3, 4)), (n * depth, c, height, width))
    planes = _emit(b, node, planes, Window.of(node, (1, 2)), (n * depth, c, *shape[3:]), how, None)
    columns = b.reshape(planes, (n, depth, c, shape[3] * shape[4])).transpose((0, 2, 1, 3))
    columns = _emit(b, node, columns, Window.of(node, (0, None)), (*shape[:3], columns.shape[3]), how, None)
    return b.reshape(columns, shape, name)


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
