"""One forward sweep: lift each node to the canonical opset, find its shapes, and fold it if it is constant.

Shapes depend on folded values and folded values on shapes, so alternating two whole-graph passes would take
quadratic time. A rule that replaces a node puts the new ones after it, where the sweep meets them next.
"""

from collections.abc import Collection

import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.graph import expand, fold, fused, opset, qlinear, shapes, signals, simplify, sizes, windows
from bittrue.graph.batch import Rebatcher
from bittrue.graph.edit import Editor, describe, is_static
from bittrue.graph.refusals import REASON
from bittrue.graph.selecting import Selections


def sweep(editor: Editor, supported: Collection[str] | None, rebatcher: Rebatcher | None = None) -> None:
    """Visit the nodes that have no shape yet. Those that cannot have one are left for `refusals`."""
    selections = Selections(editor)
    for node in editor.graph:
        inputs = [value for value in node.inputs if value is not None]
        if (node.outputs and is_static(node.outputs[0])) or not all(map(is_static, inputs)):
            continue
        editor.after(node)
        try:
            _visit(editor, node, supported, rebatcher, selections)
        except fused.FormError as error:
            node.meta[REASON] = str(error)
        except BittrueError:
            raise
        except Exception as error:  # any attribute or operand of a node from a file can be wrong
            given = ", ".join(f"{value.dtype} {value.shape}" for value in inputs) or "nothing"
            raise BittrueError(
                f"{describe(node)} is not valid for inputs of {given}: {str(error).strip()[:300]}"
                "\nIf you gave --shape, --dim or --batch, try the model's own sizes, or export it again."
            ) from error
    selections.finish()


def _visit(
    editor: Editor,
    node: ir.Node,
    supported: Collection[str] | None,
    rebatcher: Rebatcher | None,
    selections: Selections,
) -> None:
    if fused.unfuse(editor, node) or qlinear.to_qdq(editor, node) or node.domain:
        return
    if expand.inline_branch(editor, node) or expand.has_subgraph(node):
        return
    if opset.lift(editor, node) or selections.measure(node) or simplify.simplify(editor, node):
        return
    if selections.visit(node):
        return
    windows.resolve(node)
    if signals.resolve(editor, node):
        return
    if rebatcher:
        rebatcher.rewrite(editor, node)
    if sizes.restate(editor, node):
        return
    shapes.infer(node)
    if fold.fold(editor, node):
        return
    if supported is not None and node.op_type not in supported:
        expand.inline_definition(editor, node, {*supported, *simplify.REMOVED})
