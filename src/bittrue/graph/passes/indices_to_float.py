"""Arithmetic on indices and masks, such as `index // classes`, is done in float32 where that is exact."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.graph.dataflow import downstream, table_rows
from bittrue.graph.edit import attribute, constant, dims, is_static, operand
from bittrue.graph.editor import Editor
from bittrue.graph.passes.selections.scope import EXACT, FLOAT
from bittrue.graph.traits import (
    ARG_REDUCTIONS,
    COMPARISONS,
    DATA_MOVEMENT,
    RECURRENT,
    SCATTERS,
    Epilogue,
    Operand,
    expression_of,
)

_WIDE = (ir.DataType.INT32, ir.DataType.INT64)
_ALONG_AXES = ("CumSum", "ReduceMax", "ReduceMin", "ReduceSum")  # their second input is no operand
_ARITHMETIC = ("Abs", "Add", "Cast", "Clip", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Sub", "Where")
_COMPUTES = (*_ARITHMETIC, *_ALONG_AXES, *ARG_REDUCTIONS, *COMPARISONS)  # those that `_reach` can bound


def compute_indices_in_float(editor: Editor) -> None:
    editor = Editor(editor, "infer")
    bounds = _input_bounds(editor.graph)  # of the magnitudes

    def bound(value: ir.Value) -> float:
        if (fixed := constant(value)) is None:
            return bounds.get(value, math.inf)
        return float(np.abs(fixed.astype(float)).max(initial=0))

    for node in list(editor.graph):
        if node.domain or not all(is_static(value) for value in node.outputs):
            continue
        given, result = _operands(node), node.outputs[-1]
        wide = [value for value in given if value.dtype in _WIDE]
        if node.op_type in (*ARG_REDUCTIONS, "NonMaxSuppression", "NonZero", "TopK"):
            if node.op_type in _COMPUTES and wide and bound(wide[0]) < EXACT:
                result = _in_float(editor, node)
            bounds[result] = max((n for value in given[:2] for n in dims(value)), default=1)
            if node.op_type == "TopK" and given[0] in wide:
                bounds[node.outputs[0]] = bound(given[0])
        elif node.op_type == "Cast" and not wide:
            bounds[result] = 1 if given[0].dtype == ir.DataType.BOOL else _clamped_within(given[0])
        elif not wide:
            continue
        elif node.op_type in DATA_MOVEMENT:
            bounds.update(dict.fromkeys(node.outputs, bound(given[0])) if given[0] in wide else {})
        elif node.op_type in ("Concat", "Pad", *SCATTERS) and attribute(node, "reduction", "none") == "none":
            bounds[result] = max(map(bound, wide if node.op_type == "Concat" else given[:3:2]))
        elif node.op_type in _COMPUTES and _suits(node):
            sizes = list(map(bound, wide))
            # Rounding keeps a large integer on its side of any small one.
            if (reach := min(sizes) if node.op_type in COMPARISONS else _reach(node, sizes)) < EXACT:
                bounds[_in_float(editor, node)] = reach


def _clamped_within(value: ir.Value | None) -> float:
    """A bound on the magnitude of a float that was clamped on both sides, and then only rounded or moved."""
    lows, highs = [], []
    while value is not None and (node := value.producer()) and all(map(is_static, _operands(node))):
        if node.op_type in ("Clip", "Max", "Min", "Relu"):
            clamp = Epilogue.of(expression_of(node))
            if clamp.terms != (Operand(_operands(node)[0]),):
                break
            lows.append(abs(clamp.low))
            highs.append(abs(clamp.high))
        elif node.op_type not in ("Ceil", "Floor", "Round", *DATA_MOVEMENT):
            break
        value = node.inputs[0]
    sides = [[end for end in ends if end < math.inf] for ends in (lows, highs)]
    return max(map(max, sides)) + 1 if all(sides) else math.inf


def _operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs[: 1 if node.op_type in _ALONG_AXES else None] if value is not None]


def _reach(node: ir.Node, sizes: list[float]) -> float:
    """A bound on the node's result, and on its inputs."""
    if node.op_type in ("CumSum", "ReduceSum"):
        shape, axis = dims(node.inputs[0]), constant(operand(node, 1))
        return sizes[0] * (math.prod(shape) if axis is None or axis.size != 1 else shape[axis.item()])
    return max({"Add": sum(sizes), "Sub": sum(sizes), "Mul": math.prod(sizes)}.get(node.op_type, 0), *sizes)


def _input_bounds(graph: ir.Graph) -> dict[ir.Value, float]:
    """What use says of integer inputs: ids are within their table, lengths their steps, and masks 1."""
    masks: set[ir.Value | None] = set()
    products = (node.outputs[0] for node in graph if node.op_type == "MatMul")
    scores = downstream(graph, products, lambda node: node.op_type in ("Gemm", "Softmax"))
    for node in reversed(graph):
        first, result = operand(node, 0), next(iter(node.outputs), None)
        if node.op_type == "Softmax" and first in scores:
            masks.add(first)
        elif result in masks and node.op_type not in ("Conv", "Gemm", "MatMul"):
            masks.update(node.inputs[: 1 if node.op_type in DATA_MOVEMENT else None])
    limits = table_rows(graph)
    for node in graph:
        if node.op_type in RECURRENT and (source := _sorted_from(operand(node, 4))):
            limits[str(source.name)] = dims(node.inputs[0])[0]
    known = [v for v in graph.inputs if v.dtype in _WIDE and (v.name in limits or v in masks)]
    return {value: limits.get(str(value.name), 1) for value in known}


def _sorted_from(value: ir.Value | None) -> ir.Value | None:
    """The tensor whose every value is in this one, cast or in another order."""
    while value is not None and (node := value.producer()) and value is node.outputs[0]:
        if (
            node.op_type not in ("Cast", "TopK")
            or not is_static(value)
            or dims(value) != dims(node.inputs[0])
        ):
            break
        value = node.inputs[0]
    return value


def _suits(node: ir.Node) -> bool:
    if node.op_type in ("Div", "Mod"):
        return (divisor := constant(node.inputs[1])) is not None and bool(divisor.all())
    return node.op_type != "Cast" or node.outputs[0].dtype in _WIDE


def _in_float(editor: Editor, node: ir.Node) -> ir.Value:
    def as_float(value: ir.Value | None) -> ir.Value | None:
        if value is None or value.dtype not in _WIDE:
            return value
        return editor.cast(value, FLOAT) if (fixed := constant(value)) is None else editor.floats(fixed)

    editor.after(node)
    inputs, dtype = (
        list(map(as_float, node.inputs[: 1 if node.op_type in _ALONG_AXES else None])),
        node.outputs[0].dtype,
    )
    if node.op_type == "Mod":
        ratio = editor.op("Div", *inputs)
        times = (
            editor.cast(editor.cast(ratio, dtype), FLOAT)
            if attribute(node, "fmod")
            else editor.op("Floor", ratio)
        )
        result = editor.op("Sub", inputs[0], editor.op("Mul", times, inputs[1]))
    elif node.op_type == "Cast" and inputs[0] is not None:
        result = inputs[0]
    else:
        (result,) = editor.copy(node, *inputs)
    if dtype in _WIDE and result.dtype == FLOAT:
        result = editor.cast(result, dtype)  # towards zero, as Div does
    editor.replace(node, result)
    return result
