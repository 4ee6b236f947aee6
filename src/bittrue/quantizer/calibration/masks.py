"""Huge constants that stand for "nothing here", as a Pad of -1e9 before a MaxPool does, or an attention mask.

A range that held one would leave no step for the real values. So a tensor that holds one is not rounded.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.graph.edit import constant

LEAST = 16  # the smallest magnitude that a mask has
GAP = 8  # and how many times it exceeds every real value


def mask_in(x: NDArray[Any], least: float = LEAST) -> NDArray[np.bool_] | None:
    """Where `x` has values that lie far from all others, if it has any."""
    size = np.abs(x)
    peak = size.max(initial=0)
    if not peak >= least:
        return None
    far: NDArray[np.bool_] = size >= peak / 2
    return None if np.any(~far & (size > peak / GAP)) else far


def suspects(graph: ir.Graph, layers: Collection[ir.Node]) -> set[ir.Value]:
    """The tensors that a large constant can reach without passing through a layer's weights."""
    reached: set[ir.Value] = set()
    for node in graph:
        inputs = node.inputs[2:] if node in layers else node.inputs
        if any(value in reached or _is_large(value) for value in inputs):
            reached.update(node.outputs)
    return reached


def _is_large(value: ir.Value | None) -> bool:
    values = constant(value)
    return values is not None and values.dtype.kind == "f" and bool(np.any(np.abs(values) >= LEAST))
