"""Where only some rows of the last layer are read, such as the class token, it computes only those.

The Slice or Gather moves up through every node that computes its rows independently, as far as the
attention's queries.
"""

import heapq
import math
from dataclasses import dataclass

import onnx_ir as ir

from bittrue.graph.axes import axis_map, locate
from bittrue.graph.edit import attribute, constant, dims, operand, set_input, slice_ranges
from bittrue.graph.editor import Editor
from bittrue.graph.passes.transformers.attention import find_attentions
from bittrue.graph.passes.transformers.heads import Shape
from bittrue.graph.traits import ELEMENTWISE, REDUCTIONS, RESHAPES

SUFFIX = ".rows"  # a tensor with fewer rows is not the file's tensor, and must not be compared with it
# These stay valid with fewer rows, since no operand of theirs gives the number.
_PRUNABLE = (*ELEMENTWISE, *REDUCTIONS, "Concat", "LayerNormalization", "Softmax", "Split", "Transpose")


@dataclass(frozen=True)
class _Rows:
    """The part [:, taken, :] of a tensor that is seen as (any, count, inner), which no Reshape changes."""

    count: int
    inner: int
    taken: range

    def axis(self, shape: Shape) -> int | None:
        """The one axis that the count is a part of."""
        track = locate(shape, self.inner, self.count)
        return None if track is None else track.axis

    def shape(self, shape: Shape) -> Shape:
        axis = self.axis(shape)
        return tuple(n // self.count * len(self.taken) if at == axis else n for at, n in enumerate(shape))


Needs = dict[int, _Rows]  # of a node's inputs, by position. It needs all of any other.


def prune_tokens(editor: Editor) -> None:
    while _hoist_one(editor):
        editor.graph.sort()


def _hoist_one(editor: Editor) -> bool:
    graph = editor.graph
    products = {found.nodes[0] for found in find_attentions(graph)}
    order = {node: index for index, node in enumerate(graph)}
    for value in [value for node in graph for value in node.outputs] if products else ():
        consumers = value.consumers()
        if len(wanted := set(map(_rows_taken, consumers))) != 1 or (rows := wanted.pop()) is None:
            continue
        parts, needs = _traced(value, rows, order)
        if not products.isdisjoint(needs):
            _narrow(editor, parts, needs)
            for node in consumers:
                editor.after(node)
                editor.replace(node, editor.reshape(value, dims(node.outputs[0])))
            return True
    return False


def _rows_taken(node: ir.Node) -> _Rows | None:
    """The rows that a Gather or a Slice takes."""
    shape = dims(node.inputs[0])
    taken = [range(size) for size in shape]
    if node.op_type == "Slice":
        taken = slice_ranges(node)
    elif node.op_type == "Gather" and (indices := constant(node.inputs[1])) is not None and indices.size == 1:
        axis = attribute(node, "axis", 0)
        taken[axis] = taken[axis][indices.item() :][:1] if indices.item() >= -shape[axis] else range(0)
    axes = [axis for axis, size in enumerate(shape) if taken[axis] != range(size)]
    if len(axes) != 1 or not (rows := taken[axes[0]]) or rows.step < 0:
        return None
    return _Rows(shape[axes[0]], math.prod(shape[axes[0] + 1 :]), rows)


def _traced(
    last: ir.Value, rows: _Rows, order: dict[ir.Node, int]
) -> tuple[dict[ir.Value, _Rows], dict[ir.Node, Needs]]:
    """The tensors of which only a part is needed, and what their nodes then need, from the last back."""
    parts: dict[ir.Value, _Rows] = {}
    needs: dict[ir.Node, Needs] = {}
    nodes, first = list(order), last.producer()
    waiting = [] if first is None else [-order[first]]

    def wanted(value: ir.Value) -> _Rows | None:
        asked = {rows if value is last else needs.get(user, {}).get(index) for user, index in value.uses()}
        return asked.pop() if len(asked) == 1 and not value.is_graph_output() else None

    while waiting:
        node = nodes[-heapq.heappop(waiting)]
        found = {value: part for value in node.outputs if (part := wanted(value))}
        asked = [_needs(node, value, part) for value, part in found.items()]
        whole = len(found) == len(node.outputs) and all(each == asked[0] for each in asked)
        if node not in needs and whole and asked[0]:
            parts |= found
            needs[node] = asked[0]
            for index in asked[0]:
                if (value := node.inputs[index]) is not None and (source := value.producer()):
                    heapq.heappush(waiting, -order[source])
    return parts, needs


def _needs(node: ir.Node, result: ir.Value, rows: _Rows) -> Needs:
    """Empty unless the node can compute these rows alone."""
    shape = dims(result)
    if (axis := rows.axis(shape)) is None:
        return {}
    if node.op_type in RESHAPES:
        return {} if rows.axis(dims(node.inputs[0])) is None else {0: rows}
    needs = {}
    for index, source in _source_axes(node, result, axis).items():
        after = math.prod(dims(node.inputs[index])[source + 1 :])
        needs[index] = _Rows(rows.count, rows.inner // math.prod(shape[axis + 1 :]) * after, rows.taken)
    return needs


def _source_axes(node: ir.Node, result: ir.Value, axis: int) -> dict[int, int]:
    """The axis of each input that runs along `axis` of the result, if the node keeps its rows independent."""
    if node.op_type == "Slice":
        whole = slice_ranges(node)[axis] == range(dims(node.inputs[0])[axis])
        return {0: axis} if whole and _is_forward(node) else {}
    rows_of_product = node.op_type in ("Gemm", "MatMul") and axis == len(dims(result)) - 2
    idle_split = node.op_type == "Split" and len(node.outputs) == 1  # its one size may be the number of rows
    if idle_split or not (rows_of_product or node.op_type in _PRUNABLE):
        return {}
    mapping = axis_map(node, result)
    if axis in mapping.mixed or axis in mapping.margins:
        return {}
    return {
        index: at
        for index, labels in mapping.labels.items()
        for at, label in enumerate(labels)
        if label == axis and dims(node.inputs[index])[at] > 1
    }


def _is_forward(node: ir.Node) -> bool:
    """Whether a Slice that takes all of an axis would take all of a shorter one."""
    steps = constant(operand(node, 4))
    return steps is None or bool((steps > 0).all())


def _narrow(editor: Editor, parts: dict[ir.Value, _Rows], needs: dict[ir.Node, Needs]) -> None:
    for node, asked in reversed(needs.items()):
        editor.after(node)
        for index, rows in asked.items():
            if (value := node.inputs[index]) is not None and value not in parts:
                node.replace_input_with(index, _taken(editor, value, rows))
        for value in node.outputs:
            value.shape = ir.Shape(parts[value].shape(dims(value)))
            value.name = editor.fresh(f"{value.name}{SUFFIX}")
        if node.op_type in RESHAPES:
            node.op_type = "Reshape"
            node.attributes.clear()
            set_input(node, 1, editor.ints(dims(node.outputs[0])))


def _taken(editor: Editor, value: ir.Value, rows: _Rows) -> ir.Value:
    shape = dims(value)
    axis = rows.axis(shape)
    assert axis is not None
    if shape[axis] != rows.count:
        value, axis = (
            editor.reshape(value, (math.prod(shape) // (rows.count * rows.inner), rows.count, rows.inner)),
            1,
        )
    bounds = (editor.ints([each]) for each in (rows.taken.start, rows.taken.stop, axis, rows.taken.step))
    return editor.reshape(editor.op("Slice", value, *bounds), rows.shape(shape))
