"""Attention, normalization and GELU, each rewritten from any exporter's pattern to one standard form."""

from collections.abc import Callable

import onnx_ir as ir
from onnx_ir.passes import common

from bittrue.graph.editor import Editor
from bittrue.graph.passes.transformers.attention import (
    Attention,
    find_attentions,
    put_values_last,
    standardize_attention,
)
from bittrue.graph.passes.transformers.gelu import standardize_gelu
from bittrue.graph.passes.transformers.norms import Norm, find_norms, standardize_norms
from bittrue.graph.passes.transformers.prune_tokens import prune_tokens

__all__ = ["Attention", "Norm", "find_attentions", "find_norms", "standardize"]


def standardize(model: ir.Model, editor: Editor) -> None:
    """Every tensor has its shape, before and after."""

    def changes(rewrite: Callable[[Editor], None]) -> bool:
        rewrite(reusing := Editor(editor, "reuse"))
        if reusing.changed:
            common.RemoveUnusedNodesPass()(model)
            model.graph.sort()
        return reusing.changed

    for rewrite in (standardize_gelu, standardize_norms, put_values_last, standardize_attention):
        changes(rewrite)
    if changes(prune_tokens):
        changes(standardize_attention)  # fewer queries may have a simpler form
