"""One forward sweep: convert each node to the canonical opset, infer its shapes, and fold it if constant.

Shapes depend on folded values and folded values on shapes, so alternating two whole-graph passes would take
quadratic time. A rule that replaces a node puts the new ones after it, where the sweep meets them next.
"""

from collections.abc import Collection

import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.graph import shapes
from bittrue.graph.constants import advice
from bittrue.graph.edit import REASON, describe, is_static
from bittrue.graph.editor import Editor
from bittrue.graph.passes import contrib_ops, explicit_attributes, inline, simplify
from bittrue.graph.passes.decompose import decompose
from bittrue.graph.passes.fold_constants import fold_constant
from bittrue.graph.passes.qlinear_to_qdq import to_qdq
from bittrue.graph.passes.rebatch import Rebatcher
from bittrue.graph.passes.selections import Selections
from bittrue.graph.passes.upgrade_opset import upgrade_opset


def sweep(editor: Editor, supported: Collection[str] | None, rebatcher: Rebatcher | None = None) -> None:
    """Visit the nodes that have no shape yet. Those that cannot have one are left for `unsupported`."""
    selections = Selections(editor)
    for node in editor.graph:
        in_branch = selections.follow(node)
        inputs = [value for value in node.inputs if value is not None]
        if (node.outputs and is_static(node.outputs[0])) or not all(map(is_static, inputs)):
            continue
        editor.after(node)
        try:
            _visit(editor, node, supported, rebatcher, selections)
        except contrib_ops.FormError as error:
            node.meta[REASON] = str(error)
        except BittrueError:
            raise
        except Exception as error:  # any attribute or operand of a node from a file can be wrong
            given = ", ".join(f"{value.dtype} {value.shape}" for value in inputs) or "nothing"
            way_out = (in_branch and advice(editor.graph)) or (
                "If you gave --shape, --dim or --batch, try the model's own sizes, or export it again."
            )
            raise BittrueError(
                f"{describe(node)} is not valid for inputs of {given}: {str(error).strip()[:300]}\n{way_out}"
            ) from error
    selections.finish()


def _visit(
    editor: Editor,
    node: ir.Node,
    supported: Collection[str] | None,
    rebatcher: Rebatcher | None,
    selections: Selections,
) -> None:
    if contrib_ops.unfuse(editor, node) or to_qdq(editor, node) or node.domain:
        return
    if inline.inline_branch(editor, node) or selections.branch(node) or inline.has_subgraph(node):
        return
    if upgrade_opset(editor, node) or selections.measure(node) or simplify.simplify(editor, node):
        return
    explicit_attributes.resolve_window(node)
    if decompose(editor, node) or selections.visit(node):
        return
    if explicit_attributes.resolve_signal(editor, node):
        return
    if rebatcher:
        rebatcher.rewrite(editor, node)
    if explicit_attributes.resolve_size(editor, node):
        return
    shapes.infer(node)
    if fold_constant(editor, node):
        return
    if supported is not None and node.op_type not in supported:
        inline.inline_definition(editor, node, {*supported, *simplify.REMOVED})
