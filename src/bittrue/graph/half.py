"""A model that computes in float16 computes in float32 instead, with Casts at its float16 ports."""

import onnx_ir as ir

from bittrue.graph.edit import Editor, attribute, set_attributes

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


def widen_float16(editor: Editor) -> None:
    graph = editor.graph
    for value in graph.initializers.values():
        if value.dtype == _HALF and value.const_value is not None and not value.is_graph_output():
            value.const_value = ir.Tensor(value.const_value.numpy().astype("float32"), name=value.name)
            value.dtype = _FLOAT

    for value in graph.inputs:
        uses = [use for use in value.uses() if use.node.op_type != "Cast"]
        if value.dtype == _HALF and uses:
            editor.after(None)
            widened = editor.op("Cast", value, to=int(_FLOAT))
            for user, index in uses:
                user.replace_input_with(index, widened)

    for node in list(graph):
        for value in node.outputs:
            is_port_cast = node.op_type == "Cast" and value.is_graph_output() and not value.uses()
            if node.op_type == "Cast" and value.dtype == _FLOAT:
                value.shape = None  # the next sweep removes it if it now does nothing
            if value.dtype != _HALF or is_port_cast:
                continue
            if attribute(node, "to") == _HALF:
                set_attributes(node, to=int(_FLOAT))
            value.type = value.shape = None  # so that the next sweep looks at the node again
            if value.is_graph_output():
                editor.after(node)
                port = editor.op("Cast", value, to=int(_HALF))
                port.name, value.name = value.name, editor.fresh(f"{value.name}.float")
                graph.outputs[graph.outputs.index(value)] = port
