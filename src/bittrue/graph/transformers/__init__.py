"""Attention, normalization and GELU, each rewritten from any exporter's spelling to one standard form."""

from collections.abc import Callable

import onnx_ir as ir
from onnx_ir.passes import common

from bittrue.graph.edit import Editor
from bittrue.graph.transformers.attention import Attention, find_attentions, standardize_attention
from bittrue.graph.transformers.gelu import standardize_gelu
from bittrue.graph.transformers.norms import Norm, find_norms, standardize_norms
from bittrue.graph.transformers.prune_tokens import compute_wanted_rows
from bittrue.graph.transformers.sharing import Sharing

__all__ = ["Attention", "Norm", "find_attentions", "find_norms", "standardize"]


def standardize(model: ir.Model, editor: Editor) -> None:
    """Every tensor has its shape, before and after."""

    def changes(rewrite: Callable[[Sharing], None]) -> bool:
        rewrite(writer := Sharing(editor))
        if writer.changed:
            common.RemoveUnusedNodesPass()(model)
            model.graph.sort()
        return writer.changed

    for rewrite in (standardize_gelu, standardize_norms, standardize_attention):
        changes(rewrite)
    if changes(compute_wanted_rows):
        changes(standardize_attention)  # fewer queries may have a plainer spelling
