"""Arithmetic on indices, such as `index // classes`, is done in float32 where that is certain to be exact."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import Editor, attribute, constant, dims, is_static
from bittrue.graph.selecting.scope import EXACT, FLOAT, Writer

_WIDE = (ir.DataType.INT32, ir.DataType.INT64)
_MOVES = (
    "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Reshape", "Slice", "Split", "Squeeze",
    "Tile", "Transpose", "Unsqueeze",
)  # fmt: skip
_COMPUTES = (
    "Abs", "Add", "Cast", "Clip", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max",
    "Min", "Mod", "Mul", "Neg", "Sub", "Where",
)  # fmt: skip


def compute_indices_in_float(editor: Editor) -> None:
    bounds: dict[ir.Value, float] = {}  # of the magnitudes

    def bound(value: ir.Value) -> float:
        fixed = constant(value)
        return bounds.get(value, math.inf) if fixed is None else np.abs(fixed.astype(float)).max(initial=0)

    for node in list(editor.graph):
        if node.domain or not all(is_static(value) for value in node.outputs):
            continue
        given = [value for value in node.inputs if value is not None]
        wide = [value for value in given if value.dtype in _WIDE]
        if node.op_type in ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK"):
            bounds[node.outputs[-1]] = max((n for value in given[:2] for n in dims(value)), default=1)
        elif bounds.keys().isdisjoint(wide):
            continue
        elif node.op_type in _MOVES:
            bounds.update(dict.fromkeys(node.outputs, bound(given[0])) if given[0] in wide else {})
        elif node.op_type in ("Concat", "Pad"):
            bounds[node.outputs[0]] = max(map(bound, given if node.op_type == "Concat" else given[:3:2]))
        elif node.op_type in _COMPUTES and _suits(node):
            sizes = list(map(bound, wide))
            reach = {"Add": sum(sizes), "Sub": sum(sizes), "Mul": math.prod(sizes)}.get(
                node.op_type, max(sizes)
            )
            if max(reach, *sizes) < EXACT:
                bounds[_in_float(Writer(editor), node)] = reach


def _suits(node: ir.Node) -> bool:
    if node.op_type in ("Div", "Mod"):
        return (divisor := constant(node.inputs[1])) is not None and bool(divisor.all())
    return node.op_type != "Cast" or node.outputs[0].dtype in _WIDE


def _in_float(w: Writer, node: ir.Node) -> ir.Value:
    def as_float(value: ir.Value | None) -> ir.Value | None:
        if value is None or value.dtype not in _WIDE:
            return value
        return w.cast(value, FLOAT) if (fixed := constant(value)) is None else w.floats(fixed)

    w.editor.after(node)
    inputs, dtype = list(map(as_float, node.inputs)), node.outputs[0].dtype
    if node.op_type == "Mod":
        ratio = w.op("Div", *inputs)
        times = w.cast(w.cast(ratio, dtype), FLOAT) if attribute(node, "fmod") else w.op("Floor", ratio)
        result = w.op("Sub", inputs[0], w.op("Mul", times, inputs[1]))
    elif node.op_type == "Cast" and inputs[0] is not None:
        result = inputs[0]
    else:
        (result,) = w.again(node, *inputs)
    if dtype in _WIDE:
        result = w.cast(result, dtype)  # towards zero, as Div does
    w.editor.replace(node, result)
    return result
