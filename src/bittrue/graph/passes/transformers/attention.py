"""Attention becomes these nodes, of which those in brackets may be absent:

    MatMul(q, k), Mul(scale), [Add(mask)], Softmax, [IsNaN, Where], MatMul(v)

IsNaN and Where give zeros for a query whose keys are all masked by minus infinity.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import (
    attribute,
    constant,
    dims,
    operand,
    other_input,
    permutation,
    producer,
    same_value,
    scalar,
    scaling,
    sole_consumer,
)
from bittrue.graph.editor import Editor
from bittrue.graph.passes.transformers.heads import Heads, Shape, leading_axes, with_leading_axes
from bittrue.graph.passes.transformers.masks import Masks
from bittrue.graph.traits import RESHAPES

_HUGE = -1e9  # a score that is added to this, or to less, is lost in the rounding
_STEPS = 12  # the most between the first product and the Softmax


@dataclass(frozen=True)
class Attention:
    """The standard form. Its operands have two or more leading axes, which broadcast."""

    q: ir.Value  # (..., m, d)
    k: ir.Value  # (..., d, n)
    v: ir.Value  # (..., n, any width)
    mask: ir.Value | None  # broadcasts to (..., m, n)
    scale: float
    nodes: tuple[ir.Node, ...]  # the last gives the result


@dataclass(frozen=True)
class _Match:
    first: ir.Node  # the product of q and k
    steps: list[tuple[ir.Node, ir.Value]]  # from there to the Softmax: each node, and its input of scores
    softmax: ir.Node
    guard: ir.Node | None  # a Where that puts zeros among the probabilities
    last: ir.Node  # the product with v


def find_attentions(graph: ir.Graph) -> list[Attention]:
    return [standard for node in graph if (found := _match(node)) and (standard := _standard(found))]


def standardize_attention(editor: Editor) -> None:
    masks = Masks(editor)
    for node in list(editor.graph):
        if found := _match(node):
            editor.after(found.last)
            _rewrite(editor, masks, found)


def put_values_last(editor: Editor) -> None:
    """Convolutional networks write v p' where transformers write p v. The first is (p v')'."""
    for softmax in [node for node in editor.graph if node.op_type == "Softmax"]:
        shares, turn = softmax.outputs[0], sole_consumer(softmax.outputs[0])
        swap = [*range((rank := len(dims(shares))) - 2), rank - 1, rank - 2]
        if turn is None or turn.op_type != "Transpose" or list(permutation(turn)) != swap:
            continue
        last = sole_consumer(turn.outputs[0])
        if last is None or not _is_product(last) or last.inputs[1] is not turn.outputs[0]:
            continue
        if last.inputs[0] is not last.inputs[1] and len(dims(last.inputs[0])) == rank:
            editor.after(last)
            mixed = editor.op("MatMul", shares, editor.op("Transpose", last.inputs[0], perm=swap))
            editor.replace(last, editor.op("Transpose", mixed, perm=swap))


def _standard(s: _Match) -> Attention | None:
    steps, (q, k), (weights, v) = [node for node, _ in s.steps], s.first.inputs, s.last.inputs
    if [node.op_type for node in steps] not in (["Mul"], ["Mul", "Add"]) or not (scaled := scaling(steps[0])):
        return None
    guard = [] if s.guard is None else [producer(s.guard.inputs[0], "IsNaN"), s.guard]
    if None in guard or weights is not (s.guard or s.softmax).outputs[0]:
        return None
    if s.guard and not _guards_empty_rows(s, s.guard):
        return None
    assert q is not None and k is not None and v is not None
    nodes = (s.first, *steps, s.softmax, *filter(None, guard), s.last)
    return Attention(q, k, v, other_input(*s.steps[1]) if steps[1:] else None, scaled[1], nodes)


def _match(softmax: ir.Node) -> _Match | None:
    if softmax.op_type != "Softmax" or (value := softmax.outputs[0]).dtype != ir.DataType.FLOAT:
        return None
    shape = dims(value)
    if len(shape) < 2 or 0 in shape or attribute(softmax, "axis", -1) not in (-1, len(shape) - 1):
        return None
    guard = None
    readers = [node for node in value.consumers() if node.op_type != "IsNaN"]
    if len(readers) == 1 and readers[0].op_type == "Where" and not value.is_graph_output():
        guard = readers[0]
        if guard.inputs[2] is not value or scalar(guard.inputs[1]) != 0 or dims(guard.outputs[0]) != shape:
            return None
        value = guard.outputs[0]
    while (last := sole_consumer(value)) is not None and last.op_type in RESHAPES:
        value = last.outputs[0]
    if last is None or not _is_product(last) or last.inputs[0] is not value or dims(value)[-2:] != shape[-2:]:
        return None
    if dims(last.outputs[0])[:-1] != dims(value)[:-1] or not (
        scores := _scores(softmax.inputs[0], shape, _STEPS)
    ):
        return None
    return _Match(*scores, softmax, guard, last)


def _is_product(node: ir.Node) -> bool:
    shapes = map(dims, node.inputs)
    return node.op_type == "MatMul" and all(len(shape) >= 2 and 0 not in shape for shape in shapes)


def _scores(
    value: ir.Value | None, shape: Shape, depth: int
) -> tuple[ir.Node, list[tuple[ir.Node, ir.Value]]] | None:
    """The product that `value` comes from, and the steps between them."""
    if value is None or not depth or (node := value.producer()) is None or sole_consumer(value) is None:
        return None
    if dims(value)[-2:] != shape[-2:] or math.prod(dims(value)) != math.prod(shape):
        return None
    if _is_product(node):
        return node, []
    sources: list[ir.Value | None] = []
    if node.op_type in (*RESHAPES, "Add", "Sub"):
        sources += node.inputs[: 1 + (node.op_type == "Add")]
    elif scaled := scaling(node):
        sources.append(scaled[0])
    elif node.op_type == "Where":
        sources += [node.inputs[index] for index in (1, 2) if _is_huge(node.inputs[3 - index])]
    for source in sources:
        if source is not None and (found := _scores(source, shape, depth - 1)):
            return found[0], [*found[1], (node, source)]
    return None


def _is_huge(value: ir.Value | None) -> bool:
    return (values := constant(value)) is not None and bool((values <= _HUGE).all())


def _rewrite(editor: Editor, masks: Masks, s: _Match) -> None:
    fills = [node for node, scores in s.steps if node.op_type == "Where" and node.inputs[2] is scores]
    # Zeros where the keys were masked are what minus infinity gives, with a guard.
    zeroed = [node for node in fills if s.guard and _same_condition(masks, node, s.guard)]
    if s.guard and not zeroed and not _guards_empty_rows(s, s.guard):
        return
    q, k, v = (
        Heads.of(value, dims(node.outputs[0])[:-2], unscaled=node is s.first)
        for node, index in ((s.first, 0), (s.first, 1), (s.last, 1))
        if (value := node.inputs[index]) is not None
    )
    leading = leading_axes(dims(s.softmax.outputs[0])[:-2], (q, k, v))
    (queries, of_q), (keys, of_k), (values, _) = (each.emit(editor, leading) for each in (q, k, v))
    if np.broadcast_shapes(dims(queries)[:-2], dims(keys)[:-2]) != leading:
        return
    scale, mask = _mask(editor, masks, s, leading, zeroed)

    scores = editor.op("Mul", editor.op("MatMul", queries, keys), editor.floats(scale * of_q * of_k))
    weights = editor.op("Softmax", scores if mask is None else editor.op("Add", scores, mask), axis=-1)
    if s.guard and mask is not None:
        weights = editor.op("Where", editor.op("IsNaN", weights), editor.floats(0), weights)
    result = editor.op("MatMul", weights, values)
    if result is not s.last.outputs[0]:
        merged = editor.reshape(result, dims(s.last.outputs[0]))
        editor.replace(s.last, merged, heir=result)
        # To merge the heads with the batch, only to part them again, would take a copy.
        if merged is not result and (parting := sole_consumer(merged)) and parting.op_type == "Reshape":
            parting.replace_input_with(0, result)
            parting.replace_input_with(1, editor.ints(dims(parting.outputs[0])))


def _mask(
    editor: Editor, masks: Masks, s: _Match, leading: Shape, zeroed: list[ir.Node]
) -> tuple[float, ir.Value | None]:
    """The steps, as one factor on the scores and one term that is added to them."""

    def term(node: ir.Node, value: ir.Value | None) -> ir.Value:
        assert value is not None
        return masks.smallest(
            with_leading_axes(editor, masks.smallest(value), dims(node.outputs[0])[:-2], leading)
        )

    scale, mask = 1.0, None
    for node, scores in s.steps:
        if scaled := scaling(node):
            scale *= scaled[1]
            mask = mask and editor.op("Mul", mask, editor.floats(scaled[1]))
        elif node.op_type in ("Add", "Sub"):
            other = term(node, other_input(node, scores))
            other = editor.op("Neg", other) if node.op_type == "Sub" else other
            mask = other if mask is None else editor.op("Add", mask, other)
        elif node.op_type == "Where":
            kept = mask or editor.floats(0)
            sides = [kept if side is scores else term(node, side) for side in node.inputs[1:]]
            sides[0] = editor.floats(-np.inf) if node in zeroed else sides[0]
            mask = editor.op("Where", term(node, node.inputs[0]), *sides)
    mask = mask and masks.smallest(mask)
    fixed = constant(mask)
    return scale, None if fixed is not None and not fixed.any() else mask


def _same_condition(masks: Masks, first: ir.Node, second: ir.Node) -> bool:
    a, b = first.inputs[0], second.inputs[0]
    assert a is not None and b is not None
    return dims(first.outputs[0]) == dims(second.outputs[0]) and same_value(
        masks.smallest(a), masks.smallest(b)
    )


def _guards_empty_rows(s: _Match, guard: ir.Node) -> bool:
    """Whether it puts zeros just where every key is masked: PyTorch and ONNX each have a test for that."""
    condition = guard.inputs[0]
    if test := producer(condition, "IsNaN"):
        return test.inputs[0] is s.softmax.outputs[0]
    mask = other_input(*s.steps[-1]) if s.steps and s.steps[-1][0].op_type == "Add" else None
    if (flags := constant(condition)) is not None:
        fixed = constant(mask)
        empty = False if fixed is None else np.isneginf(np.atleast_1d(fixed)).all(-1, keepdims=True)
        return bool((flags == empty).all())
    if (test := producer(condition, "Equal")) is None or scalar(test.inputs[1]) != -np.inf:
        return False
    if (peak := producer(test.inputs[0], "ReduceMax")) is None or not attribute(peak, "keepdims", 1):
        return False
    axes = constant(operand(peak, 1))
    return peak.inputs[0] in (mask, s.softmax.inputs[0]) and axes is not None and axes.tolist() == [-1]
