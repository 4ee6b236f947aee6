"""Changes of type: QuantizeLinear, DequantizeLinear and Cast.

Quantized activations are held as uint8 or int16. Signed bytes and unsigned words are shifted into those,
zero point and all, which changes no value.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, dtype_of, lowers, required
from bittrue.compiler.lowering.weights import Weights
from bittrue.graph import edit
from bittrue.graph.expressions import Number, call, equal, negate
from bittrue.graph.traits import RECURRENT
from bittrue.program import View
from bittrue.program.ops import Function
from bittrue.program.tensors import FLOAT32, INT8, INT16, INT32, INT64, UINT8, UINT16

_HELD_AS = {UINT8: (UINT8, 0), INT8: (UINT8, 128), INT16: (INT16, 0), UINT16: (INT16, -32768)}


@lowers("QuantizeLinear")
def quantize(b: Builder, node: ir.Node) -> View:
    x, (scale, zero_point) = b.view(node.inputs[0]), _parameters(node)
    dtype, shift = _held_as(node.outputs[0])
    if (x.dtype, x.scale, x.zero_point) != (dtype, scale, zero_point + shift):
        distinct = replace(
            x, shape=tuple(n if step else 1 for n, step in zip(x.shape, x.strides, strict=True))
        )
        if distinct.size < x.size:  # what is broadcast is rounded once
            x = layout.broadcast(_stored(b, distinct, dtype, scale, zero_point + shift, None), x.shape)
        else:
            x = _stored(b, x, dtype, scale, zero_point + shift, node.outputs[0].name)
            b.ancestors[x.tensor] = (node.inputs[0].name if node.inputs[0] else None) or ""
    return replace(x, scale=1.0, zero_point=shift)


@lowers("DequantizeLinear")
def dequantize(b: Builder, node: ir.Node) -> View | None:
    if Weights.of(node.outputs[0]):
        return None
    if edit.producer(node.inputs[1], "DynamicQuantizeLinear") and edit.operand(node, 2):
        steps, step, zero = (Read(b.view(value)) for value in node.inputs)
        return b.compute((steps - zero) * step, edit.dims(node.outputs[0]), node.outputs[0].name)
    x, (scale, zero_point) = b.view(node.inputs[0]), _parameters(node)
    dtype, shift = _held_as(node.inputs[0])
    if (x.dtype, x.scale, x.zero_point) != (dtype, 1, shift):
        x = _stored(b, x, dtype, 1.0, shift, None)
    return replace(x, scale=scale, zero_point=zero_point + shift)


@lowers("Cast")
def cast(b: Builder, node: ir.Node) -> View:
    x, name = b.view(node.inputs[0]), node.outputs[0].name
    source, target = dtype_of(node.inputs[0]), dtype_of(node.outputs[0])
    if node.outputs[0].dtype == ir.DataType.BOOL:
        return b.compute(negate(equal(Read(x), Number(0))), x.shape, name)
    if source == target or (target == FLOAT32 and source.itemsize <= 2):
        return x  # operators load every type as float32
    if {source, target} == {INT32, INT64} and _is_only_checked(node.outputs[0]):
        return x
    value, earlier = Read(x), edit.producer(node.inputs[0], "Cast")
    if (
        target.kind in "iu"
        and source.kind not in "iu"
        and earlier
        and dtype_of(earlier.inputs[0]).kind in "iu"
    ):
        return b.compute(value, x.shape, name, dtype=target)  # whole already, as an ArgMax's indices are
    if target.kind in "iu" and source.kind not in "iu":
        floors = (call(Function.FLOOR, call(Function.MAX, side, 0)) for side in (value, -value))
        return b.compute(next(floors) - next(floors), x.shape, name, dtype=target)
    if (
        target.kind in "iu"
        and not (source.itemsize <= 2 and np.can_cast(source, target))
        and not _is_index(node)
    ):
        raise UnsupportedError(f"a cast from {source} to {target} may wrap or lose digits")
    result = b.compute(value, x.shape, name, dtype=target)
    if target.kind not in "iu" and node.inputs[0]:
        b.ancestors[result.tensor] = node.inputs[0].name or ""
    return result


def _is_only_checked(value: ir.Value) -> bool:
    """Whether it is read only as indices or lengths, which a run checks and takes in either width."""
    places = {("Gather", 1), *((kind, 4) for kind in RECURRENT)}
    return not value.is_graph_output() and all((n.op_type, at) in places for n, at in value.uses())


def _is_index(node: ir.Node) -> bool:
    """Whether the cast's input is an index that its output type holds."""
    source = edit.producer(node.inputs[0], "ArgMax") or edit.producer(node.inputs[0], "ArgMin")
    if source is None:
        return False
    return bool(
        edit.dims(source.inputs[0])[edit.attribute(source, "axis", 0)]
        <= np.iinfo(dtype_of(node.outputs[0])).max + 1
    )


def _held_as(value: ir.Value | None) -> tuple[np.dtype[Any], int]:
    if (dtype := dtype_of(value)) not in _HELD_AS:
        raise UnsupportedError(f"activations can be quantized to 8 or 16 bits, not to {dtype}")
    return _HELD_AS[dtype]


def _parameters(node: ir.Node) -> tuple[float, int]:
    scale = required(node, 1, "scale")
    zero_point = required(node, 2, "zero point") if edit.operand(node, 2) else np.array(0)
    if scale.size != 1:
        raise UnsupportedError("an activation has one scale, not one for each channel or block")
    if scale.dtype != FLOAT32 or not 0 < scale.item() < np.inf:
        raise UnsupportedError(f"its scale must be a positive float32, not {scale.dtype} {scale.item()}")
    return float(scale.item()), int(zero_point.item())


def _stored(
    b: Builder, x: View, dtype: np.dtype[Any], scale: float, zero_point: int, name: str | None
) -> View:
    tensor = b.tensor(x.shape, layout.order(x), name, dtype=dtype).tensor
    tensor.scale, tensor.zero_point = scale, zero_point
    b.store(Read(x), tensor.whole())
    return tensor.whole()
