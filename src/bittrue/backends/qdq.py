"""A QDQ model in the opset and the form that another vendor's tool takes. See docs/guides/npu.md."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass, RemoveUnusedNodesPass

from bittrue.core.errors import BittrueError
from bittrue.graph.edit import (
    OPSET,
    attribute,
    constant,
    describe,
    dims,
    operand,
    producer,
    serialized,
    set_attributes,
    sole_consumer,
)
from bittrue.graph.editor import Editor
from bittrue.graph.passes.inline import inline_definition
from bittrue.graph.shapes import schema
from bittrue.graph.traits import PRODUCTS, Epilogue, expression_of
from bittrue.targets.profile import Profile

CLAMPS = ("Relu", "Clip")


def check(model: ir.Model, target: Profile) -> None:
    _in_opset(model.clone(), target)


def write(model: ir.Model, target: Profile, probes: Sequence[str] = ()) -> bytes:
    model = model.clone()
    values = ir.convenience.create_value_mapping(model.graph)
    model.graph.outputs.extend(values[name] for name in probes if not values[name].is_graph_output())
    for rewrite in REWRITES[target.backend.dialect]:
        rewrite(model.graph)
    return _in_opset(RemoveUnusedNodesPass()(model).model, target)


class Rounding(NamedTuple):
    """An activation's quantization parameters."""

    scale: np.float32
    zero_point: np.integer[Any]

    @classmethod
    def of(cls, node: ir.Node | None, op_type: str) -> "Rounding | None":
        if node is None or node.op_type != op_type or constant(node.inputs[0]) is not None:
            return None
        scale, zero_point = constant(node.inputs[1]), constant(operand(node, 2))
        if scale is None or zero_point is None or scale.ndim:
            return None
        return cls(scale[()], zero_point[()])

    def insert(self, editor: Editor, reader: ir.Node, index: int) -> None:
        """Round an input of `reader`."""
        value = reader.inputs[index]
        assert value is not None
        parameters = [editor.constant(each, f"{value.name}.{role}") for role, each in self._asdict().items()]
        editor.after(value.producer())
        rounded = editor.op("DequantizeLinear", editor.op("QuantizeLinear", value, *parameters), *parameters)
        rounded.shape, rounded.type = value.shape, value.type
        reader.replace_input_with(index, rounded)


def _round_constants(graph: ir.Graph) -> None:
    """Arithmetic between rounded tensors runs on integers only if its constants are integers too."""
    editor = Editor(graph)
    for node in graph:
        if node.op_type not in ("Add", "Sub", "Mul", "Div", "PRelu", "Min", "Max"):
            continue
        reader = sole_consumer(node.outputs[0])
        if reader and reader.op_type in CLAMPS:
            reader = sole_consumer(reader.outputs[0])
        rounded = [value for value in node.inputs if producer(value, "DequantizeLinear")]
        if not rounded or not Rounding.of(reader, "QuantizeLinear"):
            continue
        for index, value in enumerate(node.inputs):
            if value is None or (floats := constant(value)) is None or not np.isfinite(floats).all():
                continue
            low, high = floats.min(initial=0), floats.max(initial=0)
            scale = np.float32((high - low) / 255 or 1)
            zero_point = np.uint8(np.rint(-low / scale))
            integers = (np.rint(floats / scale) + zero_point).clip(0, 255).astype(np.uint8)
            parts = {"q": integers, "scale": scale, "zero": zero_point}
            editor.after(rounded[0] and rounded[0].producer())
            inputs = [editor.constant(part, f"{value.name}.{role}") for role, part in parts.items()]
            node.replace_input_with(index, editor.op("DequantizeLinear", *inputs))


def _pool_spatial_means(graph: ir.Graph) -> None:
    """ONNX Runtime has an integer kernel for GlobalAveragePool, and none for ReduceMean."""
    for node in graph:
        if node.op_type == "ReduceMean" and attribute(node, "keepdims", 1):
            rank, axes = len(dims(node.inputs[0])), constant(operand(node, 1))
            if rank == 4 and axes is not None and sorted(axes % rank) == [2, 3]:
                node.op_type = "GlobalAveragePool"
                node.resize_inputs(1)
                node.attributes.clear()


def _round_before_clamps(graph: ir.Graph) -> None:
    """An operator runs on integers only if a QuantizeLinear follows it directly.

    A clamp between the two goes if the rounding saturates there anyway. Otherwise it reads a rounded tensor.
    """
    editor = Editor(graph)
    for node in list(graph):
        if node.op_type not in CLAMPS or producer(source := node.inputs[0], "DequantizeLinear"):
            continue
        if source is None or not (rounding := Rounding.of(sole_consumer(node.outputs[0]), "QuantizeLinear")):
            continue
        clamp, limits = Epilogue.of(expression_of(node)), np.iinfo(rounding.zero_point)
        low, high = np.rint(np.array([clamp.low, clamp.high]) / rounding.scale) + rounding.zero_point
        if (
            low <= limits.min
            and high >= limits.max
            and all(constant(v) is not None for v in node.inputs[1:] if v)
        ):
            editor.bypass(node, source)
        else:
            rounding.insert(editor, node, 0)


def _use_uint16(graph: ir.Graph) -> None:
    """QNN's 16-bit tensors are unsigned, and its operators read and write one width. No value changes."""
    for value in graph.initializers.values():
        readers = {node.op_type for node in value.consumers()}
        if value.dtype == ir.DataType.INT16 and "QuantizeLinear" in readers:
            zero_point = np.asarray(constant(value), np.int32) + 32768
            value.const_value = ir.tensor(np.asarray(zero_point, np.uint16), name=value.name)
            value.dtype = ir.DataType.UINT16
            for node in value.consumers():
                if node.op_type == "QuantizeLinear":
                    node.outputs[0].dtype = ir.DataType.UINT16
    editor = Editor(graph)
    for node in list(graph):
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            continue
        ports = {
            (node, index): Rounding.of(value.producer(), "DequantizeLinear")
            for index, value in enumerate(node.inputs)
            if value is not None
        }
        ports |= {
            (n, 0): Rounding.of(n, "QuantizeLinear") for value in node.outputs for n in value.consumers()
        }
        if not any(own and own.zero_point.itemsize == 2 for own in ports.values()):
            continue
        for (reader, index), own in ports.items():
            if own and own.zero_point.itemsize == 1:
                finer = 65535 // 255  # the same range, since QNN loses the low bits of 16-bit sums
                zero_point = np.uint16((int(own.zero_point) - np.iinfo(own.zero_point).min) * finer)
                Rounding(own.scale / np.float32(finer), zero_point).insert(editor, reader, index)


def _leave_outputs_in_float(graph: ir.Graph) -> None:
    """Remove the roundings that no layer reads, since close scores would tie in 8 bits.

    A Conv's own stays, or the Conv would run in float. A Gemm can write floats from its integer sums.
    """
    needed: set[ir.Value | None] = set()
    for node in reversed(graph):
        if node.op_type in PRODUCTS or needed.intersection(node.outputs):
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
                    lowered = np.maximum(integers, np.iinfo(integers.dtype).min + 1) - 1
                    value.const_value = ir.tensor(np.asarray(lowered), name=value.name)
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
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    try:
        proto = onnx.version_converter.convert_version(ir.to_proto(model), opset)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise BittrueError(
            f"the model cannot be written in opset {opset}, which the target {target.name!r} takes: {error}"
        ) from error
    proto.ir_version = onnx.helper.find_min_ir_version_for(proto.opset_import)
    return bytes(proto.SerializeToString())


# For each dialect, in order. RKNN keeps its clamps: without one, it may merge the layers around it.
REWRITES = {
    None: (_round_constants,),
    "onnxruntime": (_leave_outputs_in_float, _round_constants, _pool_spatial_means, _round_before_clamps),
    "qnn": (_round_constants, _round_before_clamps, _use_uint16),
    "rknn": (_round_constants, _offset_zero_points),
}
