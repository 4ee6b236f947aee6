"""The table of rules, and what they share."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from bittrue.graph.editor import Editor
from bittrue.graph.traits import Rules

Results = dict[int, ir.Value]  # by the position of the output
Rule = Callable[[Editor, ir.Node], Results]
rule, default_domain_rule = Rules[Rule](), Rules[Rule]()


class FormError(Exception):
    """Why a node of a known operator cannot be rewritten."""


def rule_of(node: ir.Node) -> Rule | None:
    return {"com.microsoft": rule, "": default_domain_rule}.get(node.domain, Rules[Rule]()).get(node.op_type)


def unfuse(editor: Editor, node: ir.Node) -> bool:
    """Return True if `node` is gone."""
    if (expand := rule_of(node)) is None:
        return False
    results = expand(editor, node)
    used = {index: old for index, old in enumerate(node.outputs) if old.uses() or old.is_graph_output()}
    if missing := [old.name for index, old in used.items() if index not in results]:
        raise FormError(f"its output {missing[0]!r} is not supported")
    for index, old in used.items():
        if index:
            results[index].name = old.name
            old.replace_all_uses_with(results[index], replace_graph_outputs=True)
    editor.replace(node, results[0])
    return True


def number(editor: Editor, value: Any, like: ir.Value | None) -> ir.Value:
    assert like is not None and like.dtype is not None
    return editor.constant(value, "number", like.dtype.numpy())


def plus(editor: Editor, x: ir.Value | None, term: ir.Value | None) -> ir.Value:
    assert x is not None
    return x if term is None else editor.op("Add", x, term)
