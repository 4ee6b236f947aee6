"""Computes a node whose inputs are constants. Quantized weights stay integers behind a DequantizeLinear."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.graph.axes.moves import moved, moved_axis
from bittrue.graph.edit import (
    attribute,
    constant,
    dims,
    is_static,
    nbytes,
    operand,
    producer,
)
from bittrue.graph.editor import Editor
from bittrue.graph.shapes import evaluate
from bittrue.graph.traits import RESHAPES

_NEVER = ("Bernoulli", "DequantizeLinear", "Multinomial", "Random")


def fold_constant(editor: Editor, node: ir.Node) -> bool:
    """Return True if `node` is gone."""
    if node.op_type.startswith(_NEVER):
        return False
    feeds = {str(value.name): constant(value) for value in node.inputs if value is not None}
    if any(array is None for array in feeds.values()):
        return _move_quantized_weights(editor, node)
    outputs = [output for output in node.outputs if output.name]
    if all(map(is_static, outputs)):
        editor.reserve(sum(map(nbytes, outputs)), node)
    elif node.op_type == "NonZero":  # how old PyTorch exports arange
        shape = dims(node.inputs[0])
        editor.reserve(8 * len(shape) * math.prod(shape), node)
    else:
        return False

    values = []
    for output, result in zip(node.outputs, evaluate(node, feeds), strict=False):
        dtype = None if output.dtype is None else output.dtype.numpy()
        array = np.reshape(result, dims(output)) if is_static(output) else result
        values.append(editor.constant(array, "constant", dtype))
    editor.replace(node, *values)
    return True


def _move_quantized_weights(editor: Editor, node: ir.Node) -> bool:
    """Transpose or reshape the integers themselves, so that the layer reads straight from a DQ."""
    dequantize = producer(operand(node, 0), "DequantizeLinear")
    if dequantize is None or node.op_type not in ("Transpose", *RESHAPES) or not is_static(node.outputs[0]):
        return False
    weights = constant(dequantize.inputs[0])
    if weights is None or attribute(dequantize, "block_size"):
        return False
    per_axis = bool(dims(dequantize.inputs[1]))
    axis = moved_axis(node, attribute(dequantize, "axis", 1) % weights.ndim) if per_axis else None
    if per_axis and axis is None:
        return False
    editor.reserve(weights.nbytes, node)
    integers = editor.constant(moved(weights, node), f"{node.outputs[0].name}.q")
    editor.replace(node, editor.op("DequantizeLinear", integers, *dequantize.inputs[1:], axis=axis))
    return True
