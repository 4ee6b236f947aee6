"""Removes nodes that do nothing at inference, and rewrites those that have a simpler form."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.graph.edit import attribute, constant, describe, dims, operand
from bittrue.graph.editor import Editor
from bittrue.graph.passes import decompose

# Operators that a sweep always removes.
REMOVED = frozenset(
    {"CastLike", "Constant", "Dropout", "Identity", "If", "Shape", "Size", "Trilu", *decompose.REMOVED}
)

# Inputs that stand for one number, which exporters often write with axes of size 1.
_SCALARS = {
    "Clip": (1, 2),
    "CumSum": (1,),
    "DequantizeLinear": (1, 2),
    "DFT": (1, 2),
    "OneHot": (1,),
    "Pad": (2,),
    "QuantizeLinear": (1, 2),
    "Range": (0, 1, 2),
    "STFT": (1, 3),
    "Trilu": (1,),
}
# Inputs that count as left out if they are empty.
_OPTIONAL = {"Pad": (2,), "Resize": (1, 2, 3), "Squeeze": (1,)}


def simplify(editor: Editor, node: ir.Node) -> bool:
    """Return True if `node` is gone."""
    source = operand(node, 0)
    if node.op_type == "Constant":
        tensor = ir.convenience.get_const_tensor(node.outputs[0])
        assert tensor is not None
        editor.replace(node, editor.constant(tensor.numpy(), "constant"))
    elif source is None:
        return False
    elif node.op_type in ("Shape", "Size"):
        shape = dims(source)[attribute(node, "start") : attribute(node, "end")]
        answer = np.array(shape if node.op_type == "Shape" else math.prod(shape), np.int64)
        editor.replace(node, editor.constant(answer, "constant"))
    elif node.op_type == "CastLike":
        like = node.inputs[1]
        assert like is not None and like.dtype is not None
        editor.replace(node, editor.cast(source, like.dtype))
    elif node.op_type == "Identity" or (node.op_type == "Cast" and attribute(node, "to") == source.dtype):
        editor.bypass(node, source)
    elif node.op_type == "Dropout":
        _remove_dropout(editor, node, source)
    elif node.op_type == "Trilu" and source.const_value is None:
        _choose_triangle(editor, node, source)
    else:
        _plain_operands(editor, node)
        return False
    return True


def _remove_dropout(editor: Editor, node: ir.Node, source: ir.Value) -> None:
    training = operand(node, 2)
    has_mask = any(mask.uses() or mask.is_graph_output() for mask in node.outputs[1:])
    if has_mask or (training is not None and ((flag := constant(training)) is None or flag.any())):
        raise BittrueError(f"{describe(node)} is in training mode. Export the model in evaluation mode.")
    editor.bypass(node, source)


def _choose_triangle(editor: Editor, node: ir.Node, source: ir.Value) -> None:
    assert source.dtype is not None
    (*_, rows, columns), given = dims(source), operand(node, 1)
    above = editor.op(
        "Sub",
        editor.constant(np.arange(columns), "columns", np.float32),
        editor.constant(np.arange(rows)[:, None], "rows", np.float32),
    )
    diagonal = editor.cast(given or editor.constant(0, "diagonal"), ir.DataType.FLOAT)
    kept = editor.op("GreaterOrEqual" if attribute(node, "upper", 1) else "LessOrEqual", above, diagonal)
    if source.dtype == ir.DataType.BOOL:
        editor.replace(node, editor.op("And", kept, source))
    else:
        editor.replace(
            node, editor.op("Where", kept, source, editor.constant(0, "zero", source.dtype.numpy()))
        )


def _plain_operands(editor: Editor, node: ir.Node) -> None:
    if node.op_type == "Concat" and (parts := [value for value in node.inputs if 0 not in dims(value)]):
        node.resize_inputs(len(parts))  # an empty part then has no reader, and needs no lowering
        for index, part in enumerate(parts):
            node.replace_input_with(index, part)
    for index, value in enumerate(node.inputs):
        if value is None or (array := constant(value)) is None:
            continue
        if array.size == 0 and index in _OPTIONAL.get(node.op_type, ()):
            node.replace_input_with(index, None)
        elif array.size == 1 and array.ndim and index in _SCALARS.get(node.op_type, ()):
            node.replace_input_with(index, editor.constant(array.reshape(()), f"{value.name}.scalar"))
            if "block_size" in node.attributes:  # one block is the whole tensor
                del node.attributes["block_size"]
    while node.inputs[-1] is None:  # ONNX's inference takes a blank input for a given one
        node.resize_inputs(len(node.inputs) - 1)
