"""Attention, from the form that the import gives it."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.lowering.builder import Builder, lowers_groups
from bittrue.compiler.lowering.sums import LONG_PRODUCT
from bittrue.core.limits import MAX_HEAD_ELEMENTS
from bittrue.graph import edit
from bittrue.graph.axes.moves import is_move, moved, numbered
from bittrue.graph.passes import transformers
from bittrue.graph.traits import RESHAPES
from bittrue.program import View
from bittrue.program.ops import Attention, Dense, Op
from bittrue.program.tensors import UINT8, dense_strides

FEW_KEYS = 1024  # of which even equal shares keep more bits than a byte's noise leaves


def _short_attentions(graph: ir.Graph) -> list[transformers.Attention]:
    """Any other runs as its parts."""

    def fits(found: transformers.Attention) -> bool:
        (*_, depth, keys), width = edit.dims(found.k), edit.dims(found.v)[-1]
        return max(keys, depth) <= LONG_PRODUCT and max(depth, width) * max(keys, 64) <= MAX_HEAD_ELEMENTS

    return list(filter(fits, transformers.find_attentions(graph)))


@lowers_groups(_short_attentions)
def attend(b: Builder, found: transformers.Attention) -> View:
    result = found.nodes[-1].outputs[0]
    out = b.tensor(edit.dims(result), _order_of_use(result), result.name)
    q, k, v = map(b.view, (found.q, found.k, found.v))
    rank, leading = len(k.shape), out.shape[:-2]
    operands = [q, k.transpose([*range(rank - 2), rank - 1, rank - 2]), v]
    views = [out, *(layout.broadcast(view, leading + view.shape[-2:]) for view in operands)]
    if found.mask is not None:
        views.append(layout.broadcast(b.view(found.mask), (*leading, q.shape[-2], k.shape[-1])))
    for target, queries, keys, values, *mask in _in_four_axes(views):
        b.ops.append(
            Attention(b.layer, target, queries, keys, values, mask[0] if mask else None, found.scale, 0)
        )
    return out


def use_integers(ops: Sequence[Op]) -> None:
    """Where its operands are bytes, or only integer layers read it, an attention's own integers lose less."""
    exact = {view.tensor for op in ops for view in op.reads() if not (isinstance(op, Dense) and view is op.x)}
    for op in ops:
        if isinstance(op, Attention):
            coarse = {op.q.dtype, op.k.dtype, op.v.dtype} == {UINT8} and op.k.shape[2] <= FEW_KEYS
            op.integer = int(coarse or op.out.tensor not in exact)


def _in_four_axes(views: list[View]) -> list[list[View]]:
    """As (batch, heads, rows, columns). If strides cannot give that, in several parts."""
    leading = views[0].shape[:-2]
    for split in range(len(leading), -1, -1) if len(leading) != 2 else [1]:
        sizes = math.prod(leading[:split]), math.prod(leading[split:])
        merged = [found for view in views if (found := layout.reshaped(view, sizes + view.shape[-2:]))]
        if len(merged) == len(views):
            return [merged]
    axis = min(range(len(leading)), key=leading.__getitem__)
    others = [other for other in range(len(leading) + 2) if other != axis]
    parts = ([layout.sliced(view, axis, range(at, at + 1)) for view in views] for at in range(leading[axis]))
    return [each for part in parts for each in _in_four_axes([view.transpose(others) for view in part])]


def _order_of_use(result: ir.Value) -> list[int]:
    """The order of its axes once the heads have been joined, so that joining them moves nothing."""
    shape, value, moves = edit.dims(result), result, []
    while (node := edit.sole_consumer(value)) and is_move(node, (*RESHAPES, "Transpose")):
        moves.append(node)
        value = node.outputs[0]
    final = moved(numbered(shape), *moves).ravel()
    steps = [int(np.argmax(final == stride)) for stride in dense_strides(shape)]
    return [*sorted(range(len(shape) - 1), key=lambda axis: (shape[axis] > 1, -steps[axis])), len(shape) - 1]
