"""QLinear operators become DequantizeLinear, the float operator and QuantizeLinear, with the same numbers."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import OPSET, attribute, dims, operand
from bittrue.graph.editor import Editor

_MICROSOFT = "com.microsoft"
# The float operator, and the position of each input that is followed by its scale and zero point.
_OPERATORS = {
    ("", "QLinearConv"): ("Conv", (0, 3)),
    ("", "QLinearMatMul"): ("MatMul", (0, 3)),
    (_MICROSOFT, "QGemm"): ("Gemm", (0, 3)),
    (_MICROSOFT, "QLinearAdd"): ("Add", (0, 3)),
    (_MICROSOFT, "QLinearAveragePool"): ("AveragePool", (0,)),
    (_MICROSOFT, "QLinearConcat"): ("Concat", ()),
    (_MICROSOFT, "QLinearGlobalAveragePool"): ("GlobalAveragePool", (0,)),
    (_MICROSOFT, "QLinearLeakyRelu"): ("LeakyRelu", (0,)),
    (_MICROSOFT, "QLinearMul"): ("Mul", (0, 3)),
    (_MICROSOFT, "QLinearSigmoid"): ("Sigmoid", (0,)),
    (_MICROSOFT, "QLinearSoftmax"): ("Softmax", (0,)),
}
# ONNX Runtime had these before the standard did.
_NOW_STANDARD = {(_MICROSOFT, name) for name in ("DequantizeLinear", "Gelu", "QuantizeLinear")}
CONVERTED = frozenset({*_OPERATORS, *_NOW_STANDARD})


def to_qdq(editor: Editor, node: ir.Node) -> bool:
    """Return True if `node` is gone."""
    key = node.domain, node.op_type
    if key in _NOW_STANDARD:
        node.domain, node.version = "", OPSET
    if key not in _OPERATORS:
        return False
    op_type, starts = _OPERATORS[key]
    scale_at = {"Concat": 0, "Gemm": 7}.get(op_type, 3 * len(starts))
    if op_type == "Concat":
        starts = tuple(range(2, len(node.inputs), 3))
    attributes: dict[str, Any] = {name: each.value for name, each in node.attributes.items()}
    channels_last = attributes.pop("channels_last", 0)
    version = attributes.pop("opset", OPSET)  # QLinearSoftmax says which opset's Softmax it means
    if op_type == "Softmax":
        attributes.setdefault("axis", -1)

    inputs = [_dequantize(editor, node, op_type, start) for start in starts]
    if op_type in ("Conv", "Gemm") and (bias := operand(node, 8 if op_type == "Conv" else 6)) is not None:
        scale = editor.op("Mul", node.inputs[1], node.inputs[4])
        inputs.append(editor.op("DequantizeLinear", bias, scale, axis=len(dims(bias)) - 1))
        if "alpha" in attributes:  # QGemm scales the bias too
            attributes["beta"] = attributes["alpha"]
    first = node.inputs[starts[0]]
    assert first is not None and first.dtype is not None
    rank = len(dims(first))
    if channels_last:
        inputs = [editor.op("Transpose", inputs[0], perm=[0, rank - 1, *range(1, rank - 1)])]
    result = layer = editor.op(op_type, *inputs, **attributes)
    if (made := layer.producer()) is not None:
        made.version = version
    if channels_last:
        result = editor.op("Transpose", result, perm=[0, *range(2, rank), 1])
    if (output_scale := operand(node, scale_at)) is not None:
        zero_point = operand(node, scale_at + 1)
        if zero_point is None:
            zero_point = editor.constant(np.zeros((), first.dtype.numpy()), f"{node.name}.zero_point")
        layer.name = editor.fresh(f"{node.outputs[0].name}.float")
        result = editor.op("QuantizeLinear", result, output_scale, zero_point)
    editor.replace(node, result, heir=layer)
    return True


def _dequantize(editor: Editor, node: ir.Node, op_type: str, start: int) -> ir.Value:
    values, scale, zero_point = (operand(node, start + index) for index in range(3))
    axis = None
    if math.prod(dims(scale)) > 1:  # one scale for each output channel, or for each row of a MatMul
        columns = len(dims(values)) - (1 if start else 2)
        axis = 0 if op_type == "Conv" or attribute(node, "transB") else columns
        if zero_point is not None and dims(zero_point) != dims(scale):
            zero_point = editor.op("Expand", zero_point, editor.op("Shape", scale))
    return editor.op("DequantizeLinear", values, scale, zero_point, axis=axis)
