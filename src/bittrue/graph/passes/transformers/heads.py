"""Expresses q, k and v as a Reshape and a Transpose of what a layer wrote, so that strides can give them.

Exporters merge the batch with the heads and repeat grouped heads, and either takes a copy.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from bittrue.core.limits import MAX_RANK
from bittrue.graph.axes import moves
from bittrue.graph.edit import Array, dims, scaling
from bittrue.graph.editor import Editor
from bittrue.graph.passes.transformers.masks import padded

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Heads:
    """An operand of a product, as `scale` times some elements of `source`."""

    value: ir.Value
    leading: Shape  # the product's axes before the last two
    source: ir.Value
    scale: float
    found: Array  # (all heads, rows, columns): the number of each element in `source`
    plain: bool  # it is already no more than a Transpose of a Reshape

    @staticmethod
    def of(value: ir.Value, leading: Shape, *, unscaled: bool) -> "Heads":
        source, scale, chain, steps = value, 1.0, list[ir.Node](), list[str]()
        while node := source.producer():
            if unscaled and (scaled := scaling(node)):
                source, scale = scaled[0], scale * scaled[1]
            elif moves.is_move(node, moves.SPREADS) and node.inputs[0]:
                source = node.inputs[0]
                chain.insert(0, node)
            else:
                break
            steps.insert(0, node.op_type)
        matrix = dims(value)[-2:]
        found = np.broadcast_to(moves.moved(moves.numbered(dims(source)), *chain), leading + matrix)
        plain = steps in ([], ["Reshape"], ["Transpose"], ["Reshape", "Transpose"])
        return Heads(value, leading, source, scale, found.reshape(-1, *matrix), plain)

    def emit(self, editor: Editor, leading: Shape) -> tuple[ir.Value, float]:
        """A tensor with axes that broadcast to `leading`, and the scale that it lacks."""
        found = self.found.reshape(leading + self.found.shape[1:])
        found = moves.collapsed(found, len(leading))
        if self.plain and dims(self.value) == found.shape:
            return self.value, 1.0
        strides = [int(found.take(min(1, n - 1), axis).flat[0]) for axis, n in enumerate(found.shape)]
        moving = iter(sorted((axis for axis, step in enumerate(strides) if step), key=lambda a: -strides[a]))
        order = [next(moving) if step else axis for axis, step in enumerate(strides)]
        stored = found.transpose(order)
        if moves.in_order(stored):
            return editor.transpose(
                editor.reshape(self.source, stored.shape), np.argsort(order).tolist()
            ), self.scale
        return with_leading_axes(editor, self.value, self.leading, leading), 1.0


def with_leading_axes(editor: Editor, value: ir.Value, old: Shape, new: Shape) -> ir.Value:
    """Matrices whose leading axes broadcast to `old`, with axes that broadcast to `new`."""
    own = padded(dims(value), len(old) + 2)
    found = moves.collapsed(np.broadcast_to(moves.numbered(own[:-2]), old).reshape(new))
    if found.size == math.prod(own[:-2]):
        return editor.reshape(value, found.shape + own[-2:])
    return editor.reshape(editor.op("Expand", value, editor.ints(old + own[-2:])), new + own[-2:])


def leading_axes(given: Shape, operands: Sequence[Heads]) -> Shape:
    """At least two axes: those `given`, split wherever an operand's heads are not evenly spaced."""
    cuts = {cut for each in operands for cut in _cuts(each.found[:, 0, 0])}
    axes: list[int] = []
    for index, size in enumerate(given):
        inner = math.prod(given[index + 1 :])
        edges = [
            inner * size,
            *sorted((cut for cut in cuts if inner < cut < inner * size), reverse=True),
            inner,
        ]
        if any(outer % cut for outer, cut in itertools.pairwise(edges)):
            return padded(given, 2)
        axes += [outer // cut for outer, cut in itertools.pairwise(edges)]
    return padded(tuple(axes) if len(axes) + 2 <= MAX_RANK else given, 2)


def _cuts(starts: Array) -> list[int]:
    """The counts of heads after which the distance between them changes."""
    if len(starts) < 3 or not (uneven := np.flatnonzero(np.diff(starts, 2))).size:
        return []
    run = int(uneven[0]) + 2
    return [run, *(run * cut for cut in _cuts(starts[::run]))]
