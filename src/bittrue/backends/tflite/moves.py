"""Operators that only move values, or change how they are stored."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from bittrue.backends.tflite.builder import (
    Builder,
    constant_for,
    name_of,
    quantization_after,
    quantization_of,
    real_values,
    writes,
)
from bittrue.backends.tflite.tensors import Tensor, View, aligned
from bittrue.compiler.lowering.builder import UnsupportedError, required
from bittrue.graph.edit import attribute, dims, operand, producer, slice_ranges


@writes("QuantizeLinear")
def quantize(b: Builder, node: ir.Node) -> None:
    """Integers of the right width keep their scale, and a tail stays in float: rounding again only loses."""
    x, wanted = b.view(node.inputs[0]), quantization_of(node)
    kept = x.quantization.bits == wanted.bits if x.quantization else b.is_tail(node)
    b.views[node.outputs[0]] = x if kept else b.converted(x, wanted)


@writes("DequantizeLinear")
def dequantize(b: Builder, node: ir.Node) -> None:
    if real_values(node.outputs[0]) is None:
        b.views[node.outputs[0]] = x = b.view(node.inputs[0])
        if not producer(node.inputs[0], "QuantizeLinear") and quantization_of(node) != x.quantization:
            raise UnsupportedError("its integers were stored with another scale")


@writes("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape(b: Builder, node: ir.Node) -> None:
    b.views[node.outputs[0]] = b.view(node.inputs[0]).reshaped(dims(node.outputs[0]))


@writes("Transpose")
def transpose(b: Builder, node: ir.Node) -> None:
    x = b.view(node.inputs[0])
    b.views[node.outputs[0]] = b.transposed(x, attribute(node, "perm") or range(len(x.shape))[::-1])


@writes("DepthToSpace", "SpaceToDepth")
def blocks(b: Builder, node: ir.Node) -> None:
    x, side = b.view(node.inputs[0]), attribute(node, "blocksize")
    n, c, h, w = x.shape
    if node.op_type == "SpaceToDepth":
        shape, perm = (n, c, h // side, side, w // side, side), (0, 3, 5, 1, 2, 4)
    elif attribute(node, "mode", "DCR") == "DCR":
        shape, perm = (n, side, side, c // side**2, h, w), (0, 3, 4, 1, 5, 2)
    else:
        shape, perm = (n, c // side**2, side, side, h, w), (0, 1, 4, 2, 5, 3)
    b.views[node.outputs[0]] = b.transposed(x.reshaped(shape), perm).reshaped(dims(node.outputs[0]))


@writes("Concat")
def concat(b: Builder, node: ir.Node) -> None:
    parts = [value for value in node.inputs if value is not None and 0 not in dims(value)]
    views = [b.views[value] for value in parts if value in b.views]
    step = b.step("CONCATENATION", node, views)
    order = max(views, key=lambda view: math.prod(view.shape)).order()
    inputs = [
        b.operand(b.view(value), step, order)
        if (values := real_values(value)) is None
        else constant_for(step, values.transpose(order))
        for value in parts
    ]
    b.finish(step, inputs, order, axis=order.index(attribute(node, "axis") % len(order)))


@writes("Slice")
def slice_(b: Builder, node: ir.Node) -> None:
    b.views[node.outputs[0]] = sliced(b, b.view(node.inputs[0]), slice_ranges(node), name_of(node.outputs[0]))


@writes("Split")
def split(b: Builder, node: ir.Node) -> None:
    x, start = b.view(node.inputs[0]), 0
    axis, ranges = attribute(node, "axis", 0), [*map(range, x.shape)]
    for value in node.outputs:
        ranges[axis] = range(start, start := start + dims(value)[axis])
        if value.uses() or value.is_graph_output():
            b.views[value] = sliced(b, x, ranges, name_of(value))


@writes("Tile", "Expand")
def tile(b: Builder, node: ir.Node) -> None:
    x, shape = b.view(node.inputs[0]), dims(node.outputs[0])
    x = x.reshaped(aligned(x.shape, shape))
    order, name = x.order(), name_of(node.outputs[0])
    source, sizes = b.arranged(x, order), [shape[axis] for axis in order]
    counts = Tensor.indices(f"{name}.counts", np.floor_divide(sizes, source.shape))
    b.views[node.outputs[0]] = View.of(
        b.add("TILE", [source, counts], source.like(name, sizes)), shape, order
    )


def gathered(b: Builder, x: View, axis: int, indices: Tensor, name: str) -> View:
    order, shape = x.order(), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    source = b.arranged(x, order)
    result = source.like(name, [shape[each] for each in order])
    return View.of(b.add("GATHER", [source, indices], result, axis=order.index(axis)), shape, order)


def sliced(b: Builder, x: View, ranges: Sequence[range], name: str) -> View:
    if not all(ranges):
        raise UnsupportedError("its result is empty")
    if list(ranges) == [*map(range, x.shape)]:
        return x
    order = x.order()
    source, taken = b.arranged(x, order), [ranges[axis] for axis in order]
    result, starts = (
        source.like(name, [*map(len, taken)]),
        Tensor.indices(f"{name}.begin", [r[0] for r in taken]),
    )
    if all(each.step == 1 for each in taken):
        b.add("SLICE", [source, starts, Tensor.indices(f"{name}.size", result.shape)], result)
    else:
        ends = [each[-1] + (1 if each.step > 0 else -1) for each in taken]
        bounds = [
            Tensor.indices(f"{name}.end", ends),
            Tensor.indices(f"{name}.strides", [r.step for r in taken]),
        ]
        to_start = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
        b.add("STRIDED_SLICE", [source, starts, *bounds], result, endMask=to_start)
    return View.of(result, [*map(len, ranges)], order)


@writes("Pad")
def pad(b: Builder, node: ir.Node) -> None:
    x, mode = b.view(node.inputs[0]), attribute(node, "mode", "constant")
    widths = np.zeros((len(x.shape), 2), np.int64)
    axes = required(node, 3, "axes") if operand(node, 3) else np.arange(len(x.shape))
    widths[axes] = required(node, 1, "pads").reshape(2, -1).T
    out, name = node.outputs[0], name_of(node.outputs[0])
    crops = np.maximum(-widths, 0).tolist()
    x = sliced(
        b, x, [range(first, size - last) for size, (first, last) in zip(x.shape, crops, strict=True)], name
    )
    widths, fill = np.maximum(widths, 0), float(required(node, 2, "value").sum()) if operand(node, 2) else 0
    if mode == "constant" or mode == "reflect" or (mode == "edge" and widths.max() == 1):
        if mode == "constant" and fill and x.quantization:  # its own range may not hold the value
            x = b.converted(x, quantization_after(out))
        order = x.order()
        source, pairs = b.arranged(x, order), widths[list(order)].tolist()
        result = padded(b, source, pairs, fill) if mode == "constant" else mirrored(b, source, pairs, mode)
        x = View.of(result, dims(out), order)
    else:
        for axis in np.flatnonzero(widths.any(axis=1)).tolist():
            places = np.pad(np.arange(x.shape[axis]), widths[axis], mode)
            x = gathered(b, x, axis, Tensor.indices(f"{name}.indices", places), name)
    b.views[out] = x


def mirrored(b: Builder, x: Tensor, widths: Sequence[Sequence[int]], mode: str) -> Tensor:
    """With the mode "edge", the mirror image starts with the edge itself."""
    result = x.like(f"{x.name}.padded", np.add(x.shape, np.sum(widths, axis=1)).tolist())
    inputs = [x, Tensor.indices(f"{result.name}.pads", widths)]
    return b.add("MIRROR_PAD", inputs, result, mode=int(mode == "edge"))


def padded(b: Builder, x: Tensor, widths: Sequence[Sequence[int]], fill: float) -> Tensor:
    if not np.any(widths):
        return x
    result = x.like(f"{x.name}.padded", np.add(x.shape, np.sum(widths, axis=1)).tolist())
    inputs = [x, Tensor.indices(f"{result.name}.pads", widths)]
    value = Tensor.constant(
        f"{result.name}.value", [max(fill, float(np.finfo(np.float32).min))], x.quantization
    )
    assert value.data is not None
    if value.data[0] == (x.quantization.zero_point if x.quantization else 0):
        return b.add("PAD", inputs, result)
    return b.add("PADV2", [*inputs, value], result)
