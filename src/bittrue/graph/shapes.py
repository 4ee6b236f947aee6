"""The shapes and types of one node's outputs, and the limits on them."""

import functools
import math

import onnx
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.limits import MAX_RANK, MAX_TENSOR_BYTES
from bittrue.graph.edit import OPSET, attribute, dims, is_static, nbytes
from bittrue.graph.sizes import disputed_shape

_LARGEST_SHAPE_OPERAND = 4096


@functools.cache
def schema(op_type: str, version: int = OPSET) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op_type, version) if onnx.defs.has(op_type, version) else None


def type_proto(value: ir.Value | None) -> onnx.TypeProto:
    if value is None or value.dtype is None:
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(value.dtype, dims(value))


def infer(node: ir.Node) -> None:
    """Set what can be known of the outputs of a standard node whose inputs are static."""
    # Before opset 22, ONNX counts a last ceil_mode window that starts in the padding. No runtime does.
    version = 22 if attribute(node, "ceil_mode") else OPSET
    if (definition := schema(node.op_type, version)) is None:
        return
    types, data = {}, {}
    for value in node.inputs:
        if value is not None and value.name:
            types[value.name] = type_proto(value)
            tensor = value.const_value
            if tensor is not None and len(tensor.shape) < 2 and tensor.size <= _LARGEST_SHAPE_OPERAND:
                data[value.name] = ir.serde.serialize_tensor(tensor)
    found = onnx.shape_inference.infer_node_outputs(definition, ir.serde.serialize_node(node), types, data)
    for output in node.outputs:
        if output.name in found:
            output.type = ir.serde.deserialize_type_proto_for_type(found[output.name])
            output.shape = ir.serde.deserialize_type_proto_for_shape(found[output.name])
        if (shape := disputed_shape(node)) is not None:
            output.shape = ir.Shape(shape)
        if is_static(output):
            check_limits(output)
    if is_static(node.outputs[0]):
        _check_operands(node)


def check_limits(value: ir.Value) -> None:
    shape = dims(value)
    if min(shape, default=0) < 0:
        raise ValueError(f"its output would have the shape {list(shape)}")
    if len(shape) > MAX_RANK:
        raise BittrueError(
            f"the tensor {value.name!r} has {len(shape)} axes, and the limit is {MAX_RANK}. Merge some."
        )
    if nbytes(value) > MAX_TENSOR_BYTES:
        raise BittrueError(
            f"the tensor {value.name!r} of shape {list(shape)} takes {nbytes(value):,} bytes, and the limit "
            f"is {MAX_TENSOR_BYTES:,}. Use a smaller --shape or --batch."
        )


def _check_operands(node: ir.Node) -> None:
    """The mismatches that ONNX lets through."""
    shapes = [dims(value) for value in node.inputs if value is not None]
    result = dims(node.outputs[0])
    if node.op_type == "Reshape" and math.prod(shapes[0]) != math.prod(result):
        raise ValueError(f"{list(shapes[0])} cannot be reshaped to {list(result)}")
    if node.op_type in ("Conv", "ConvTranspose"):
        groups = attribute(node, "group", 1)
        channels = shapes[1][1] * groups if node.op_type == "Conv" else shapes[1][0]
        if shapes[0][1] != channels or shapes[1][0] % groups:
            raise ValueError(f"its weights are for {channels} input channels in {groups} group(s)")
        if shapes[2:] not in ([], [result[1:2]]):
            raise ValueError(f"its bias needs {result[1]} values")
