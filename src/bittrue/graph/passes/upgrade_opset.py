"""Converts one node to the canonical opset.

ONNX's own converter needs a whole graph with known shapes, which do not exist before constants are folded.
"""

import math

import numpy as np
import onnx
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.graph.edit import (
    OPSET,
    Array,
    attribute,
    constant,
    describe,
    dims,
    operand,
    set_attributes,
    set_input,
)
from bittrue.graph.editor import Editor
from bittrue.graph.passes.inline import inline_definition
from bittrue.graph.shapes import scaled, schema

OLDEST_OPSET = 7

# Attributes that became inputs, by the input's position.
_NOW_INPUTS = {
    "Clip": {"min": 1, "max": 2},
    "Pad": {"pads": 1, "value": 2},
    "Slice": {"starts": 1, "ends": 2, "axes": 3},
    "Split": {"split": 1},
    "Squeeze": {"axes": 1},
    "TopK": {"k": 1},
    "Unsqueeze": {"axes": 1},
}


def upgrade_opset(editor: Editor, node: ir.Node) -> bool:
    """Return True if other nodes took this one's place."""
    version = node.version or OPSET
    own = schema(node.op_type, version)
    if version == OPSET or own is None:
        return False
    newest = onnx.defs.onnx_opset_version()
    oldest = schema(node.op_type, OLDEST_OPSET)
    if version > newest or (oldest and own.since_version < oldest.since_version):
        raise BittrueError(
            f"{describe(node)} is from opset {version}, and opsets {OLDEST_OPSET} to {newest} can be read. "
            "Export the model with one of those" + (", or upgrade onnx." if version > newest else ".")
        )
    replaced = _from_newer(editor, node, own) if version > OPSET else _from_older(editor, node, version)
    node.version = OPSET
    return replaced


def _from_newer(editor: Editor, node: ir.Node, own: onnx.defs.OpSchema) -> bool:
    """Later opsets add operators, attributes and types. Shape inference refuses the types."""
    if (canonical := schema(node.op_type)) is None:
        return inline_definition(editor, node)
    if node.op_type == "Gemm" and len(dims(node.inputs[0])) != 2:  # opset 29 allows any rank
        return inline_definition(editor, node)
    for name in set(node.attributes) - set(canonical.attributes):
        if name in ("output_dtype", "precision"):  # of Q and DQ, where the scale's type used to decide
            neutral = attribute(node, name) in (0, getattr(node.inputs[1], "dtype", None))
        else:
            default = ir.serde.deserialize_attribute(own.attributes[name].default_value)
            neutral = attribute(node, name) == default.value
        if neutral:
            del node.attributes[name]
        elif inline_definition(editor, node):
            return True
        else:
            raise BittrueError(
                f"{describe(node)}: the attribute {name}={attribute(node, name)!r} is not supported. "
                f"Export the model with opset {OPSET}."
            )
    return False


def _from_older(editor: Editor, node: ir.Node, version: int) -> bool:
    moved = {"axes": 1} if node.op_type.startswith("Reduce") else _NOW_INPUTS.get(node.op_type, {})
    for name, index in moved.items():
        if name in node.attributes:
            value, data = node.attributes.pop(name).value, node.inputs[0]
            assert data is not None and data.dtype is not None
            with np.errstate(over="ignore"):  # float32's limits as the bounds of a float16 Clip
                array = np.asarray(value, data.dtype.numpy()) if isinstance(value, float) else None
            array = np.array(value, np.int64, ndmin=1) if array is None else array
            set_input(node, index, editor.constant(array, f"{node.name}.{name}"))

    match node.op_type:
        case "Softmax" | "LogSoftmax" | "Hardmax" if version < 13:
            return flattening_softmax(editor, node)
        case "Upsample" | "Resize" if version < 11:
            return _asymmetric_resize(editor, node)
        case "DFT" if version < 20:  # its axis was an attribute, with another default
            set_input(node, 2, editor.constant(attribute(node, "axis", 1), f"{node.name}.axis", np.int64))
            set_attributes(node, axis=None)
        case "GridSample":  # before opset 20, it had two axes and said so
            set_attributes(node, mode=attribute(node, "mode", "linear").removeprefix("bi"))
        case "RoiAlign" if version < 16:
            set_attributes(node, coordinate_transformation_mode="output_half_pixel")
        case "Split" if operand(node, 1) is None:
            set_attributes(node, num_outputs=len(node.outputs))
        case "BatchNormalization" if attribute(node, "spatial", 1) or len(dims(node.inputs[1])) == 1:
            set_attributes(node, spatial=None)
        case "GroupNormalization":  # its scale and bias were per group
            repeats = dims(node.inputs[0])[1] // attribute(node, "num_groups")
            for index in (1, 2):
                if (per_group := constant(node.inputs[index])) is None:
                    raise ValueError(f"before opset {OPSET}, its scale and bias must be constants")
                editor.reserve(per_group.nbytes * repeats, node)
                set_input(node, index, editor.constant(per_group.repeat(repeats), f"{node.name}.affine"))
    return False


def flattening_softmax(editor: Editor, node: ir.Node) -> bool:
    """Before opset 13, these worked over all the axes from `axis` on."""
    source, shape = node.inputs[0], dims(node.inputs[0])
    assert source is not None
    first = range(len(shape))[attribute(node, "axis", 1)]
    spanned = [axis for axis in range(first, len(shape)) if shape[axis] != 1]
    if len(spanned) <= 1:
        set_attributes(node, axis=spanned[0] if spanned else first)
        return False
    rows = editor.reshape(source, (math.prod(shape[:first]), math.prod(shape[first:])))
    result = editor.op(node.op_type, rows, axis=1)
    editor.replace(node, editor.reshape(result, shape), heir=result)
    return True


def _asymmetric_resize(editor: Editor, node: ir.Node) -> bool:
    """Nearest was unspecified then. ONNX Runtime rounds up on an axis that shrinks, and otherwise down."""
    scales = operand(node, 1)
    if "scales" in node.attributes:
        scales = editor.constant(node.attributes.pop("scales").value, f"{node.name}.scales", np.float32)
    node.op_type = "Resize"
    set_input(node, 1, None)
    set_input(node, 2, scales)
    factors, mode = constant(scales), attribute(node, "mode", "nearest").replace("bilinear", "linear")
    shrinks = factors is not None and factors.min() < 1
    if mode == "nearest" and factors is not None and shrinks and factors.max() > 1:
        _gather_nearest(editor, node, factors)  # one Resize cannot round both ways
        return True
    set_attributes(
        node,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil" if shrinks else "floor",
    )
    return False


def _gather_nearest(editor: Editor, node: ir.Node, scales: Array) -> None:
    result, old = node.inputs[0], dims(node.inputs[0])
    assert result is not None
    for axis, (size, scale) in enumerate(zip(scaled(old, scales), scales, strict=True)):
        if scale != 1:
            editor.reserve(8 * size, node)
            at = (np.ceil if scale < 1 else np.floor)(np.arange(size, dtype=np.float32) / scale)
            indices = editor.constant(at.clip(max=old[axis] - 1), f"{node.name}.indices", np.int64)
            result = editor.op("Gather", result, indices, axis=axis)
    editor.replace(node, result)
