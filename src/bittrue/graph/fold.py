"""Computes a node whose inputs are constants. Quantized weights stay integers behind a DequantizeLinear."""

import math
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from bittrue.graph.edit import (
    IR_VERSION,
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
# ONNX's reference code runs these in Python loops, or unrolls their windows in memory.
_SLOW = ("Conv", "ConvTranspose", "GridSample", "LRN", "Pool", "Resize")


def fold(editor: Editor, node: ir.Node) -> bool:
    """Return True if `node` is gone."""
    if node.op_type.startswith(_NEVER):
        return False
    feeds = {str(value.name): constant(value) for value in node.inputs if value is not None}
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

    values = []
    for output, result in zip(node.outputs, evaluate(node, feeds), strict=False):
        dtype = None if output.dtype is None else output.dtype.numpy()
        array = np.reshape(result, dims(output)) if is_static(output) else result
        values.append(editor.constant(array, "constant", dtype))
    editor.replace(node, *values)
    return True


def evaluate(node: ir.Node, feeds: dict[str, Any]) -> Any:
    """Both libraries are slow to import, and most models need neither."""
    proto = ir.serde.serialize_node(node)
    if node.op_type.endswith(_SLOW):
        from bittrue.graph.session import plain_session

        weights = [onnx.numpy_helper.from_array(array, name) for name, array in feeds.items()]
        ports = [onnx.ValueInfoProto(name=name) for name in proto.output]
        graph = onnx.helper.make_graph([proto], "fold", [], ports, weights)
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        return plain_session(onnx.helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)).run(
            None, {}
        )

    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        return ReferenceEvaluator(proto, opsets={"": OPSET}).run(None, feeds)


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
