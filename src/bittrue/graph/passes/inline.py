"""Inlines an If's branches, and operators that ONNX defines as functions."""

from collections.abc import Collection, Mapping
from typing import Any

import onnx
import onnx_ir as ir

from bittrue.graph.edit import OPSET, constant
from bittrue.graph.editor import Editor
from bittrue.graph.shapes import schema, type_proto


def has_subgraph(node: ir.Node) -> bool:
    return any(a.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS) for a in node.attributes.values())


def inline_branch(editor: Editor, node: ir.Node) -> bool:
    """Exporters branch on shapes, as in a squeeze that applies only if the size is 1."""
    if node.op_type != "If" or not has_subgraph(node) or (condition := constant(node.inputs[0])) is None:
        return False
    taken, dropped = (node.attributes[name].as_graph() for name in ("then_branch", "else_branch"))
    if not condition.item():
        taken, dropped = dropped, taken
    for part in dropped.all_nodes():
        part.resize_inputs(0)
    editor.replace(node, *copy_branch(editor, taken, {}))
    return True


def copy_branch(editor: Editor, branch: ir.Graph, meta: Mapping[str, Any]) -> list[ir.Value]:
    """Move a branch's nodes into the main graph, each with this `meta`. Returns its results."""
    copies: dict[ir.Value | None, ir.Value] = {}
    for name, weight in branch.initializers.items():
        assert weight.const_value is not None
        copies[weight] = editor.constant(weight.const_value.numpy(), name)
    for part in branch:
        inputs = [copies.get(value, value) for value in part.inputs]
        like: dict[str, Any] = {"outputs": len(part.outputs), "domain": part.domain, "version": part.version}
        copy = editor.node(part.op_type, inputs, part.attributes, part.name or part.op_type, **like)
        copy.meta.update(meta)
        for old, new in zip(part.outputs, copy.outputs, strict=True):
            copies[old] = new
    for old_value, new in copies.items():  # nested branches still read the originals
        assert old_value is not None
        for user, index in list(old_value.uses()):
            user.replace_input_with(index, new)
    for part in branch:
        part.resize_inputs(0)
    return [editor.op("Identity", copies.get(value, value)) for value in branch.outputs]


def has_definition(node: ir.Node) -> bool:
    found: Any = None if node.domain else schema(node.op_type, node.version or OPSET)
    return found is not None and (found.has_function or found.has_context_dependent_function)


def inline_definition(editor: Editor, node: ir.Node, allowed: Collection[str] | None = None) -> bool:
    """Replace `node` by the function that defines it, if there is one that uses only `allowed` operators."""
    definition = schema(node.op_type, node.version or OPSET)
    if definition is None or (body := _body(node, definition)) is None:
        return False
    if any(attribute.HasField("g") for part in body.node for attribute in part.attribute):
        return False
    if allowed is not None and any(part.op_type not in allowed for part in body.node):
        return False
    given = {
        name: ir.serde.deserialize_attribute(formal.default_value)
        for name, formal in definition.attributes.items()
        if formal.default_value.name
    } | dict(node.attributes)
    values = dict(zip(body.input, node.inputs, strict=False))
    for part in body.node:
        attributes = [ir.serde.deserialize_attribute(a) for a in part.attribute if not a.ref_attr_name]
        for reference in part.attribute:
            if (actual := given.get(reference.ref_attr_name)) is not None:
                attributes.append(ir.Attr(reference.name, actual.type, actual.value))
        inputs = [values.get(name) for name in part.input]
        copy = editor.node(
            part.op_type,
            inputs,
            {each.name: each for each in attributes},
            f"{node.name}>{part.op_type}",
            outputs=len(part.output),
            domain=part.domain,
            version=body.opset_import[0].version,
        )
        values.update(zip(part.output, copy.outputs, strict=True))
    wanted = zip(body.output, node.outputs, strict=False)
    editor.replace(node, *(editor.op("Identity", values.get(name) or node.inputs[0]) for name, _ in wanted))
    return True


def _body(node: ir.Node, definition: Any) -> onnx.FunctionProto | None:
    body: onnx.FunctionProto | None = definition.function_body if definition.has_function else None
    if definition.has_context_dependent_function:
        types = [type_proto(value).SerializeToString() for value in node.inputs]
        content = definition.get_context_dependent_function(
            ir.serde.serialize_node(node).SerializeToString(), types
        )
        body = onnx.FunctionProto.FromString(content) if content else None
    return body
