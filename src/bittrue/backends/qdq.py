"""A QDQ model in the opset and the form that another vendor's tool takes. See docs/guides/npu.md."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass, RemoveUnusedNodesPass

from bittrue.core.errors import BittrueError
from bittrue.graph import edit
from bittrue.graph.edit import constant, operand, producer, sole_consumer
from bittrue.graph.editor import Editor
from bittrue.graph.passes.inline import inline_definition
from bittrue.graph.shapes import schema
from bittrue.graph.traits import PRODUCTS, Epilogue, expression_of
from bittrue.targets.profile import Profile

Q, DQ = "QuantizeLinear", "DequantizeLinear"
CLAMPS = ("Relu", "Clip")
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "PRelu", "Min", "Max")


def check(model: ir.Model, target: Profile) -> None:
    _in_opset(model.clone(), target)


def write(model: ir.Model, target: Profile, probes: Sequence[str] = ()) -> bytes:
    model = model.clone()
    values = ir.convenience.create_value_mapping(model.graph)
    model.graph.outputs.extend(values[name] for name in probes if not values[name].is_graph_output())
    for rewrite in REWRITES[target.backend.dialect]:
        rewrite(Editor(model.graph))
    return _in_opset(RemoveUnusedNodesPass()(model).model, target)


def _in_opset(model: ir.Model, target: Profile) -> bytes:
    if (opset := target.backend.opset) == edit.OPSET:
        return edit.serialized(model)
    editor, takes = Editor(model.graph), f"opset {opset}, which the target {target.name!r} takes"
    for node in list(reversed(model.graph)):  # backwards, since a definition needs its inputs' types
        editor.after(node)
        # GroupNormalization had another meaning before opset 21.
        missing = schema(node.op_type, opset) is None or node.op_type == "GroupNormalization"
        if missing and not inline_definition(editor, node):
            raise BittrueError(f"{edit.describe(node)} is not in {takes}. Cut it off with --outputs.")
    for node in model.graph:
        if node.op_type == "CastLike":  # of a definition's constant, which a tool folds only through a Cast
            node.op_type = "Cast"
            node.resize_inputs(1)
            edit.set_attributes(node, to=int(ir.DataType.FLOAT))
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    try:
        proto = onnx.version_converter.convert_version(ir.to_proto(model), opset)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        cause = str(error).rpartition("failed: ")[2]
        raise BittrueError(f"the model cannot be written in {takes}: {cause}") from error
    proto.ir_version = onnx.helper.find_min_ir_version_for(proto.opset_import)
    return bytes(proto.SerializeToString())


class Rounding(NamedTuple):
    """The parameters of a QuantizeLinear or a DequantizeLinear with one scale."""

    scale: np.float32
    zero_point: np.integer[Any]

    @classmethod
    def of(cls, node: ir.Node | None, op_type: str) -> Self | None:
        """None unless `node` has this type and reads an activation."""
        if node is None or node.op_type != op_type or constant(node.inputs[0]) is not None:
            return None
        scale, zero_point = constant(node.inputs[1]), constant(operand(node, 2))
        if scale is None or zero_point is None or scale.ndim:
            return None
        return cls(scale.flat[0], zero_point.flat[0])

    @classmethod
    def over(cls, low: float, high: float, dtype: type[np.integer[Any]]) -> Self:
        limits, low, high = np.iinfo(dtype), min(low, 0), max(high, 0)
        scale = np.float32((high - low) / (limits.max - limits.min) or 1)
        return cls(scale, dtype(limits.min + round(-low / scale)))

    @property
    def range(self) -> tuple[float, float]:
        limits, zero_point = np.iinfo(self.zero_point), int(self.zero_point)
        return (limits.min - zero_point) * float(self.scale), (limits.max - zero_point) * float(self.scale)

    def insert(self, editor: Editor, reader: ir.Node, index: int) -> ir.Value:
        """Round an input of `reader`. A constant is stored as integers."""
        value = reader.inputs[index]
        assert value is not None
        parameters = [editor.constant(each, f"{value.name}.{role}") for role, each in self._asdict().items()]
        editor.after(value.producer())
        if (floats := constant(value)) is None:
            stored = editor.op(Q, value, *parameters)
        else:
            steps = np.rint(floats.clip(*self.range) / self.scale) + self.zero_point
            stored = editor.constant(steps, f"{value.name}.q", self.zero_point.dtype)
        rounded = editor.op(DQ, stored, *parameters)
        rounded.shape, rounded.type = value.shape, value.type
        reader.replace_input_with(index, rounded)
        return rounded


def _round_constants(editor: Editor) -> None:
    """Arithmetic between rounded tensors runs on integers only if its constants are integers too."""
    for node in editor.graph:
        if node.op_type not in ARITHMETIC or not any(producer(value, DQ) for value in node.inputs):
            continue
        reader = sole_consumer(node.outputs[0])
        if reader and reader.op_type in CLAMPS:
            reader = sole_consumer(reader.outputs[0])
        if not (result := Rounding.of(reader, Q)):
            continue
        dtype = np.uint8 if result.zero_point.itemsize == 1 else np.int16
        for index, floats in enumerate(map(constant, node.inputs)):
            if floats is not None and np.isfinite(floats).all():
                Rounding.over(floats.min(), floats.max(), dtype).insert(editor, node, index)


def _fold_clamps(editor: Editor) -> None:
    """Let a QuantizeLinear follow each operator directly, and do the work of a clamp between the two.

    Otherwise the operator runs in float. And QNN skips a 16-bit Clip after a Conv, even with one between.
    """
    for node in list(editor.graph):
        source = operand(node, 0)
        if node.op_type not in CLAMPS or source is None or producer(source, DQ):
            continue
        rounding = Rounding.of(sole_consumer(node.outputs[0]), Q)
        if not rounding or any(constant(bound) is None for bound in node.inputs[1:] if bound is not None):
            continue
        clamp, (low, high) = Epilogue.of(expression_of(node)), rounding.range
        if max(clamp.low - low, high - clamp.high) > rounding.scale / 2:
            narrower = Rounding.over(max(low, clamp.low), min(high, clamp.high), type(rounding.zero_point))
            source = narrower.insert(editor, node, 0)
        if clamp.low - rounding.scale / 2 <= 0 <= clamp.high + rounding.scale / 2:
            editor.bypass(node, source)
        else:  # every range includes 0
            node.op_type, bound = ("Max", node.inputs[1]) if clamp.low > 0 else ("Min", node.inputs[2])
            node.resize_inputs(2)
            node.replace_input_with(1, bound)


def _leave_outputs_in_float(editor: Editor) -> None:
    """Remove the roundings that no layer reads, since close scores would tie in 8 bits.

    A Conv's own stays, or the Conv would run in float. A Gemm can write floats from its integer sums.
    """
    needed: set[ir.Value | None] = set()
    for node in reversed(editor.graph):
        if node.op_type in PRODUCTS or needed.intersection(node.outputs):
            needed.update(node.inputs)
    for node in list(editor.graph):
        quantize = producer(node.inputs[0], Q) if node.op_type == DQ else None
        if quantize is None or node.outputs[0] in needed or (source := quantize.inputs[0]) is None:
            continue
        if (maker := source.producer()) and maker.op_type in CLAMPS:
            maker = maker.inputs[0].producer() if maker.inputs[0] else None
        if maker and maker.op_type != "Conv":
            editor.bypass(node, source)


def _pool_spatial_means(editor: Editor) -> None:
    """ONNX Runtime has an integer kernel for GlobalAveragePool, and none for ReduceMean."""
    for node in editor.graph:
        if node.op_type == "ReduceMean" and edit.attribute(node, "keepdims", 1):
            rank, axes = len(edit.dims(node.inputs[0])), constant(operand(node, 1))
            if rank == 4 and axes is not None and sorted(axes % rank) == [2, 3]:
                node.op_type = "GlobalAveragePool"
                node.resize_inputs(1)
                node.attributes.clear()


def _use_uint16(editor: Editor) -> None:
    """QNN's 16-bit tensors are unsigned, and each of its operators reads and writes one width."""
    for node in list(editor.graph):
        if node.op_type in (Q, DQ):
            for value in node.inputs:
                if (
                    value is not None
                    and value.dtype == ir.DataType.INT16
                    and (integers := constant(value)) is not None
                ):
                    _set_constant(value, (integers.astype(np.int32) + 32768).astype(np.uint16))
            if node.outputs[0].dtype == ir.DataType.INT16:
                node.outputs[0].dtype = ir.DataType.UINT16
            continue
        ports = {(node, i): Rounding.of(producer(value, DQ), DQ) for i, value in enumerate(node.inputs)}
        ports |= {(n, 0): Rounding.of(n, Q) for value in node.outputs for n in value.consumers()}
        widths = {port: own.zero_point.itemsize for port, own in ports.items() if own}
        for port, own in ports.items():
            # Over the whole type, since QNN drops the low bits of 16-bit sums.
            if own and widths[port] < max(widths.values()):
                Rounding.over(*own.range, np.uint16).insert(editor, *port)


def _offset_zero_points(editor: Editor) -> None:
    """Move each zero point off the middle of its type.

    RKNN takes such a tensor for symmetric, widens its scale by 128/127, and rounds it a second time.
    Weights move with their zero point, and keep their values. An activation loses its lowest step.
    """
    for node in editor.graph:
        points = constant(operand(node, 2)) if node.op_type == DQ else None
        if (
            points is None
            or points.itemsize > 1
            or (points != (128 if points.dtype == np.uint8 else 0)).any()
        ):
            continue
        for value in node.inputs[::2]:
            if value is not None and (integers := constant(value)) is not None:
                _set_constant(value, np.maximum(integers, np.iinfo(integers.dtype).min + 1) - 1)


def _set_constant(value: ir.Value, content: edit.Array) -> None:
    value.const_value = ir.tensor(np.asarray(content), name=value.name)
    value.dtype = value.const_value.dtype


# For each dialect, in order. RKNN keeps its clamps: without one, it may merge the layers around it.
REWRITES = {
    None: (_round_constants,),
    "onnxruntime": (_leave_outputs_in_float, _fold_clamps, _round_constants, _pool_spatial_means),
    "qnn": (_fold_clamps, _round_constants, _use_uint16),
    "rknn": (_round_constants, _offset_zero_points),
}
