"""A QDQ model in the opset and the form that another vendor's tool takes. See docs/npu.md."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from bittrue.core.errors import BittrueError
from bittrue.graph.edit import OPSET, constant, describe, producer, serialized, set_attributes
from bittrue.graph.editor import Editor
from bittrue.graph.passes.inline import inline_definition
from bittrue.graph.shapes import schema
from bittrue.targets.profile import Profile

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def check(model: ir.Model, target: Profile) -> None:
    _in_opset(model.clone(), target)


def write(model: ir.Model, target: Profile, probes: Sequence[str] = ()) -> bytes:
    model, backend = model.clone(), target.backend
    values = ir.convenience.create_value_mapping(model.graph)
    model.graph.outputs.extend(values[name] for name in probes if not values[name].is_graph_output())
    if backend.float_outputs:
        _leave_outputs_in_float(model.graph)
    if backend.offset_zero_points:
        _offset_zero_points(model.graph)
    return _in_opset(RemoveUnusedNodesPass()(model).model, target)


def _leave_outputs_in_float(graph: ir.Graph) -> None:
    """Remove the roundings that no layer reads, since close scores would tie in 8 bits.

    A Conv's own stays, or the Conv would run in float. A Gemm can write floats from its integer sums.
    """
    needed: set[ir.Value | None] = set()
    for node in reversed(graph):
        if node.op_type in LAYERS or needed.intersection(node.outputs):
            needed.update(node.inputs)
    editor = Editor(graph)
    for node in list(graph):
        if node.op_type != "DequantizeLinear" or node.outputs[0] in needed:
            continue
        if (quantize := producer(node.inputs[0], "QuantizeLinear")) and (source := quantize.inputs[0]):
            clamp = producer(source, "Relu") or producer(source, "Clip")
            if not producer(clamp.inputs[0] if clamp else source, "Conv") and source.producer():
                editor.bypass(node, source)


def _offset_zero_points(graph: ir.Graph) -> None:
    """Move each zero point off the middle of its type.

    RKNN takes such a tensor for symmetric, widens its scale by 128/127, and rounds it a second time.
    Weights move with their zero point, and keep their values. An activation loses its lowest step.
    """
    moved: set[ir.Value] = set()
    for node in graph:
        if node.op_type != "DequantizeLinear" or len(node.inputs) < 3:
            continue
        stored, _, zero = node.inputs
        points = constant(zero)
        if zero in moved or points is None or points.itemsize > 1:
            continue
        if (points == (128 if points.dtype == np.uint8 else 0)).all():
            for value in (stored, zero):
                if value is not None and (integers := constant(value)) is not None:
                    value.const_value = ir.tensor(np.asarray(integers - 1), name=value.name)
                    moved.add(value)


def _in_opset(model: ir.Model, target: Profile) -> bytes:
    if (opset := target.backend.opset) == OPSET:
        return serialized(model)
    editor = Editor(model.graph)
    for node in model.graph:
        editor.after(node)
        if node.op_type == "CastLike":  # from a definition. As a Cast, a tool can fold it.
            node.op_type = "Cast"
            node.resize_inputs(1)
            set_attributes(node, to=int(ir.DataType.FLOAT))
        # GroupNormalization had another meaning before opset 21.
        missing = schema(node.op_type, opset) is None or node.op_type == "GroupNormalization"
        if missing and not inline_definition(editor, node):
            raise BittrueError(
                f"{describe(node)} is not in opset {opset}, which the target {target.name!r} takes. "
                "Cut the model before it with --outputs."
            )
    try:
        proto = onnx.version_converter.convert_version(ir.to_proto(model), opset)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise BittrueError(
            f"the model cannot be written in opset {opset}, which the target {target.name!r} takes: {error}"
        ) from error
    proto.ir_version = onnx.helper.find_min_ir_version_for(proto.opset_import)
    return bytes(proto.SerializeToString())
