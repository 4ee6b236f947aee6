"""An LSTM whose cell state is bounded, as TFLite's are.

ONNX has no such attribute, so the graph has an LSTM for each step and a Clip between. They become one Recur.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.lowering.builder import Builder, lowers_groups
from bittrue.compiler.lowering.recurrences import recurrent
from bittrue.compiler.lowering.weights import Weights
from bittrue.graph.edit import dims, operand, producer, scalar, slice_ranges
from bittrue.program import View
from bittrue.program.ops import Cell, Recur


@dataclass(frozen=True)
class Steps:
    nodes: list[ir.Node]  # the LSTMs, the Clips, and the Concat of the hidden states
    layers: list[ir.Node]
    bound: float


def _find(graph: ir.Graph) -> list[Steps]:
    return [steps for node in graph if node.op_type == "Concat" and (steps := _joined_by(node))]


def _joined_by(concat: ir.Node) -> Steps | None:
    layers = [node for value in concat.inputs if (node := producer(value, "LSTM"))]
    if len(layers) < 2 or list(concat.inputs) != [
        node.outputs[1] for node in layers if len(node.outputs) > 1
    ]:
        return None
    clips = [clip for node in layers[1:] if (clip := producer(operand(node, 6), "Clip"))]
    bounds = {(scalar(operand(clip, 1)), scalar(operand(clip, 2))) for clip in clips}
    if len(clips) < len(layers) - 1 or len(bounds) > 1:
        return None
    (low, high), first = bounds.pop(), layers[0]
    chained = all(
        (after.inputs[5], clip.inputs[0]) == tuple(before.outputs[1:]) and _is_alike(after, first)
        for (before, after), clip in zip(itertools.pairwise(layers), clips, strict=True)
    )
    plain = not {"clip", "direction", "input_forget", "layout"} & {*first.attributes} and not operand(
        first, 4
    )
    if not (high and low == -high < 0 and chained and plain and dims(concat.outputs[0])[0] == len(layers)):
        return None
    return Steps([*layers, *clips, concat], layers, high) if _are_even_slices(layers) else None


def _is_alike(node: ir.Node, first: ir.Node) -> bool:
    """Whether it has the same attributes and weights."""
    mine, theirs = ({key: each.value for key, each in n.attributes.items()} for n in (node, first))
    return mine == theirs and all(_is_same(operand(node, at), operand(first, at)) for at in (1, 2, 3, 4, 7))


def _is_same(first: ir.Value | None, second: ir.Value | None) -> bool:
    if first is second:
        return True
    a, b = Weights.of(first), Weights.of(second)
    return bool(a and b and np.array_equal(a.values, b.values) and np.array_equal(a.real(), b.real()))


def _are_even_slices(layers: Sequence[ir.Node]) -> bool:
    """Whether their inputs are single steps of one tensor, evenly spaced."""
    cuts = [cut for node in layers if (cut := producer(node.inputs[0], "Slice"))]
    taken = list(map(slice_ranges, cuts))
    sources = {(cut.inputs[0], len(steps), *rest) for cut, (steps, *rest) in zip(cuts, taken, strict=True)}
    gaps = {after[0].start - before[0].start for before, after in itertools.pairwise(taken)}
    return len(cuts) == len(layers) and len(sources) == len(gaps) == len(taken[0][0]) == 1


@lowers_groups(_find)
def bounded_lstm(b: Builder, steps: Steps) -> View:
    """The first step's Recur, made to run through them all."""
    count, (first, second, *_) = len(steps.layers), steps.layers
    b.layer = first.name or b.layer
    recurrent(b, first)
    op = b.ops.pop()
    assert isinstance(op, Recur)
    stride = b.view(second.inputs[0]).offset - op.x.offset
    x = replace(op.x, shape=(count, *op.x.shape[1:]), strides=(stride, *op.x.strides[1:]))
    out = b.tensor((count + Cell.LSTM.states, *op.out.shape[1:]))
    b.ops.append(replace(op, out=out, x=x, cell=Cell.LSTM_BOUNDED, clip=steps.bound))
    return b.reshape(layout.sliced(out, 0, range(count)), dims(steps.nodes[-1].outputs[0]))
