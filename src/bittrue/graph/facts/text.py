"""What a model states, and what its graph proves, about its text.

data/text/conventions.py draws the conclusions, since they also depend on the recipe and the tokenizer.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.core.hub import stated_about_text
from bittrue.graph.dataflow import readers

_SPECIAL_ROWS = 8  # of a table, among which one may be kept for padding


def settle(model: ir.Model, folder: Path | None, stored: Mapping[str, Any]) -> Mapping[str, Any]:
    tokens = [
        value
        for value in model.graph.inputs
        if value.dtype and value.dtype.is_integer() and value.shape and len(value.shape) == 2
    ]
    if stored or not tokens:
        return stored
    return {
        **(stated_about_text(folder) if folder else {}),
        "reads_last": any(map(_takes_last, model.graph)),
        "inputs": {str(value.name): _uses(value) for value in tokens},
    }


def _uses(value: ir.Value) -> dict[str, Any]:
    """`compared`: the ids that it is tested for. `looked_up`: its values only choose rows of tables.

    If it indexes a learned table: the number of `rows`, and which of the first are `blank`.
    """
    compared, tables, looked_up = set[int](), [], True
    for node, place in readers(value):
        if node.op_type == "Gather" and place == 1:
            table = _constant(node.inputs[0])
            tables += [table] if table is not None and table.ndim == 2 else []
        elif node.op_type not in ("Shape", "Size"):
            looked_up = False
            other = _constant(node.inputs[1 - place]) if node.op_type == "Equal" else None
            if other is not None and len(ids := np.unique(other)) == 1 and 0 <= ids[0] < 1 << 31:
                compared.add(int(ids[0]))
    uses: dict[str, Any] = {"compared": sorted(compared), "looked_up": looked_up}
    if tables and not any((table[:1] == 1).all() for table in tables):  # as a rotary embedding's cosines
        blank = np.flatnonzero(~tables[0][:_SPECIAL_ROWS].astype(bool).any(axis=1))
        uses |= {"rows": len(tables[0]), "blank": blank.tolist()}
    return uses


def _constant(value: ir.Value | None) -> NDArray[Any] | None:
    while value is not None and (node := value.producer()) and node.op_type in ("Cast", "DequantizeLinear"):
        value = node.inputs[0]
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def _takes_last(node: ir.Node) -> bool:
    """Whether it takes a fixed last row of (batch, tokens, width), as in `hidden[:, -1]`."""
    if node.op_type not in ("Gather", "Slice") or (rows := node.inputs[0]) is None or len(node.inputs) < 2:
        return False
    if (rows.shape and len(rows.shape) != 3) or (rows.dtype and not rows.dtype.is_floating_point()):
        return False
    if (starts := _constant(node.inputs[1])) is None:
        return False
    if node.op_type == "Gather":
        places = [(node.attributes.get_int("axis", 0), starts.item())] if starts.size == 1 else []
    else:
        axes, steps = map(_constant, [*node.inputs[3:], None, None][:2])
        backwards = steps is not None and (steps < 0).any()
        places = [] if backwards else [*zip(range(3) if axes is None else axes, starts, strict=False)]
    length = rows.shape[1] if rows.shape else None
    lasts = (-1, length - 1) if isinstance(length, int) and length > 1 else (-1,)
    return any(axis in (1, -2) and start in lasts for axis, start in places)
