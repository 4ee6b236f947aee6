"""The shapes, types and constant values of one node's outputs, and the limits on them."""

import functools
import math
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.limits import MAX_RANK, MAX_TENSOR_BYTES
from bittrue.graph.edit import IR_VERSION, OPSET, Array, attribute, constant, dims, is_static, nbytes, operand

_LARGEST_SHAPE_OPERAND = 4096
# ONNX's reference code runs these in Python loops, or unrolls their windows in memory.
_SLOW = ("Conv", "ConvTranspose", "GridSample", "LRN", "Pool", "Resize")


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


def disputed_shape(node: ir.Node) -> tuple[int, ...] | None:
    """The shape of the node's output, where ONNX's inference and ONNX Runtime may differ by one."""
    if node.op_type == "Resize" and (scales := resize_scales(node)) is not None:
        return scaled(dims(node.inputs[0]), scales)
    operands = [array for value in node.inputs if (array := constant(value)) is not None]
    if node.op_type == "Range" and len(operands) == 3 and operands[0].dtype.kind == "f":
        start, limit, delta = (array.item() for array in operands)
        return (max(math.ceil((limit - start) / delta), 0),)
    return None


def resize_scales(node: ir.Node) -> Array | None:
    """The scale of every axis, if the Resize is given constant scales."""
    if (given := constant(operand(node, 2))) is None:
        return None
    scales = np.ones(len(dims(node.inputs[0])), np.float32)
    scales[list(attribute(node, "axes", range(len(scales))))] = given
    return scales


def scaled(shape: tuple[int, ...], scales: Array) -> tuple[int, ...]:
    """The product is rounded to float32, so 10 times 0.7 is 7. Inference finds 6.9999999, and so 6."""
    return tuple(int(np.float32(size) * scale) for size, scale in zip(shape, scales, strict=True))


def evaluate(node: ir.Node, feeds: dict[str, Any]) -> Any:
    """The outputs of a node for these inputs. Both libraries are slow to import, and seldom needed."""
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
