"""A model that computes in float16 computes in float32 instead.

Its float16 ports stay, behind Casts. So does the rounding of a Cast to float16, which may be meant.
"""

import onnx_ir as ir

from bittrue.graph.edit import set_attributes, sole_consumer
from bittrue.graph.editor import Editor
from bittrue.graph.traits import PRODUCTS

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


def widen_float16(editor: Editor) -> None:
    graph = editor.graph
    for value in graph.initializers.values():
        if value.dtype == _HALF and value.const_value is not None and not value.is_graph_output():
            value.const_value = ir.Tensor(value.const_value.numpy().astype("float32"), name=value.name)
            value.dtype = _FLOAT

    for value in graph.inputs:
        if value.dtype == _HALF:
            _widen_for_readers(editor, value)

    for node in list(graph):
        for value in node.outputs:
            if node.op_type == "Cast" and value.dtype == _FLOAT:
                value.shape = None  # the next sweep removes it if it now does nothing
            if value.dtype != _HALF:
                continue
            if node.op_type == "Cast":
                if not _only_enters_layers(node):
                    _widen_for_readers(editor, value)
                    continue
                set_attributes(node, to=int(_FLOAT))
            value.type = value.shape = None  # so that the next sweep looks at the node again
            if value.is_graph_output():
                editor.after(node)
                port = editor.cast(value, _HALF)
                port.name, value.name = value.name, editor.fresh(f"{value.name}.float")
                graph.outputs[graph.outputs.index(value)] = port


def _widen_for_readers(editor: Editor, value: ir.Value) -> None:
    if uses := [use for use in value.uses() if use.node.op_type != "Cast"]:
        editor.after(value.producer())
        widened = editor.cast(value, _FLOAT)
        for user, index in uses:
            user.replace_input_with(index, widened)


def _only_enters_layers(cast: ir.Node) -> bool:
    """Whether the Cast is only how a converted model starts: nothing can see both sides of its rounding."""
    source, result = cast.inputs[0], cast.outputs[0]
    assert source is not None
    layers = all(node.op_type in PRODUCTS for node in result.consumers())
    return layers and not result.is_graph_output() and sole_consumer(source) is cast
