"""Operators that give or take indices, as at the end of a segmenter or of a detector with no NMS.

Indices are int32, since TFLite Micro has no wider ones.
"""

import math

import numpy as np
import onnx_ir as ir

from bittrue.backends.tflite.builder import Builder, name_of, writes
from bittrue.backends.tflite.moves import gathered, sliced
from bittrue.backends.tflite.tensors import Tensor, View
from bittrue.compiler.lowering.builder import UnsupportedError
from bittrue.core.tflite.operators import INT32
from bittrue.graph.edit import attribute, constant, dims

_INDEX = np.dtype(np.int32)


@writes("ArgMax")
def arg_max(b: Builder, node: ir.Node) -> None:
    if attribute(node, "select_last_index"):
        raise UnsupportedError("TFLite's takes the first of equal values")
    x, out = b.view(node.inputs[0]), node.outputs[0]
    axis = attribute(node, "axis", 0) % len(x.shape)
    order = x.order_ending_in(axis)
    source = b.arranged(b.converted(x, None) if x.quantization and x.quantization.bits > 8 else x, order)
    inputs = [source, Tensor.indices(f"{node.name}.axis", len(order) - 1)]
    result = b.add("ARG_MAX", inputs, Tensor(name_of(out), source.shape[:-1], _INDEX), outputType=INT32)
    b.views[out] = View.of(result, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), order).reshaped(dims(out))


@writes("TopK")
def top_k(b: Builder, node: ir.Node) -> None:
    b.require_tail(node)
    if not attribute(node, "largest", 1):
        raise UnsupportedError("TFLite's takes only the largest")
    x, shape = b.converted(b.view(node.inputs[0]), None), dims(node.outputs[0])
    order = x.order_ending_in(attribute(node, "axis", -1) % len(shape))
    source = b.arranged(x, order)
    values = source.like(name_of(node.outputs[0]), [shape[axis] for axis in order])
    indices = Tensor(name_of(node.outputs[1]), values.shape, _INDEX)
    b.add("TOPK_V2", [source, Tensor.indices(f"{node.name}.k", values.shape[-1])], values, indices)
    for value, tensor in zip(node.outputs, (values, indices), strict=True):
        b.views[value] = View.of(tensor, shape, order)


@writes("Cast")
def cast(b: Builder, node: ir.Node) -> None:
    x, out = b.view(node.inputs[0]), node.outputs[0]
    assert out.dtype is not None
    if out.dtype != ir.DataType.FLOAT and not out.dtype.is_integer():
        raise UnsupportedError("it gives neither float32 nor indices")
    dtype = np.dtype(np.float32) if out.dtype == ir.DataType.FLOAT else _INDEX
    if (x.tensor.dtype == _INDEX) != (dtype == _INDEX):
        b.require_tail(node)
        source = b.converted(x, None).tensor
        x = View(b.add("CAST", [source], Tensor(name_of(out), source.shape, dtype)), x.shape, x.pieces)
    b.views[out] = x


@writes("Gather")
def gather(b: Builder, node: ir.Node) -> None:
    x, out = b.view(node.inputs[0]), node.outputs[0]
    axis = attribute(node, "axis", 0) % len(x.shape)
    if (known := constant(node.inputs[1])) is None:
        indices = b.view(node.inputs[1])
        result = gathered(b, x, axis, _flat(b, indices), name_of(out))
    elif (np.diff(known := known.ravel() % x.shape[axis]) == 1).all():
        ranges = [*map(range, x.shape)]
        ranges[axis] = range(int(known[0]), int(known[-1]) + 1)
        result = sliced(b, x, ranges, name_of(out))
    else:
        result = gathered(b, x, axis, Tensor.indices(f"{node.name}.indices", known), name_of(out))
    b.views[out] = result.reshaped(dims(out))


@writes("GatherElements")
def gather_elements(b: Builder, node: ir.Node) -> None:
    """A Gather from the flattened data."""
    (x, indices), out = map(b.view, node.inputs), node.outputs[0]
    axis, name = attribute(node, "axis", 0) % len(x.shape), name_of(out)
    places = list(np.indices(indices.shape, sparse=True))
    places[axis] = np.zeros_like(places[axis])
    starts = np.ravel_multi_index(np.broadcast_arrays(*places), x.shape).ravel()
    flat = _flat(b, indices)
    for code, values in (("MUL", [math.prod(x.shape[axis + 1 :])]), ("ADD", starts)):
        flat = b.add(code, [flat, Tensor.indices(f"{name}.constant", values)], flat.like(name, flat.shape))
    data = View.of(_flat(b, x), [math.prod(x.shape)])
    b.views[out] = gathered(b, data, 0, flat, name).reshaped(dims(out))


def _flat(b: Builder, x: View) -> Tensor:
    return b.arranged(x.reshaped([math.prod(x.shape)]), [0])
