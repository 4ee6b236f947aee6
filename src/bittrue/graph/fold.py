"""Computes a node whose inputs are constants. Quantized weights stay integers behind a DequantizeLinear."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import (
    OPSET,
    Array,
    Editor,
    attribute,
    constant,
    dims,
    is_static,
    nbytes,
    operand,
    producer,
)

_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_NEVER = ("Bernoulli", "DequantizeLinear", "Multinomial", "Random")


def fold(editor: Editor, node: ir.Node) -> bool:
    """Return True if `node` is gone."""
    if node.op_type.startswith(_NEVER):
        return False
    feeds = {value.name: constant(value) for value in node.inputs if value is not None}
    if any(array is None for array in feeds.values()):
        return _move_quantized_weights(editor, node)
    outputs = [output for output in node.outputs if output.name]
    if all(map(is_static, outputs)):
        editor.reserve(sum(map(nbytes, outputs)), node)
    elif node.op_type == "NonZero":  # how old PyTorch spells arange
        shape = dims(node.inputs[0])
        editor.reserve(8 * len(shape) * math.prod(shape), node)
    else:
        return False

    from onnx.reference import ReferenceEvaluator  # slow to import, and most models never need it

    evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": OPSET})
    with np.errstate(all="ignore"):
        results = evaluator.run(None, feeds)  # type: ignore[arg-type]
    values = []
    for output, result in zip(node.outputs, results, strict=False):
        dtype = None if output.dtype is None else output.dtype.numpy()
        array = np.reshape(result, dims(output)) if is_static(output) else result
        values.append(editor.constant(array, "constant", dtype))
    editor.replace(node, *values)
    return True


def _move_quantized_weights(editor: Editor, node: ir.Node) -> bool:
    """Transpose or reshape the integers themselves, so that the layer reads straight from a DQ."""
    dequantize = producer(operand(node, 0), "DequantizeLinear")
    if dequantize is None or node.op_type not in ("Transpose", *_RESHAPES) or not is_static(node.outputs[0]):
        return False
    weights = constant(dequantize.inputs[0])
    if weights is None or attribute(dequantize, "block_size"):
        return False
    per_axis = bool(dims(dequantize.inputs[1]))
    moved, axes = _move(node, weights, attribute(dequantize, "axis", 1) % weights.ndim if per_axis else None)
    if per_axis and not axes:
        return False
    editor.reserve(weights.nbytes, node)
    integers = editor.constant(moved, f"{node.outputs[0].name}.q")
    axis = axes[0] if per_axis else None
    editor.replace(node, editor.op("DequantizeLinear", integers, *dequantize.inputs[1:], axis=axis))
    return True


def _move(node: ir.Node, weights: Array, axis: int | None) -> tuple[Array, list[int]]:
    """The moved weights, and the axes that run along the old `axis`."""
    if node.op_type == "Transpose":
        order = list(attribute(node, "perm", range(weights.ndim)[::-1]))
        return weights.transpose(order), [new for new, old in enumerate(order) if old == axis]
    shape = dims(node.outputs[0])
    if axis is None:
        return weights.reshape(shape), []
    place = math.prod(weights.shape[:axis]), weights.shape[axis]
    return weights.reshape(shape), [
        i for i, size in enumerate(shape) if (math.prod(shape[:i]), size) == place
    ]
