"""Where only some rows of the last layer are read, such as the class token, it computes only those.

The choice of rows moves up through every node that treats rows apart, as far as the attention's queries.
"""

import heapq
import math
from dataclasses import dataclass

import onnx_ir as ir

from bittrue.graph.edit import attribute, constant, dims, operand, set_input
from bittrue.graph.selecting.streams import ELEMENTWISE
from bittrue.graph.slices import selection
from bittrue.graph.transformers.attention import find_attentions
from bittrue.graph.transformers.heads import Shape
from bittrue.graph.transformers.places import RESHAPES
from bittrue.graph.transformers.sharing import Sharing

SUFFIX = ".rows"  # a tensor with fewer rows is not the file's tensor, and must not be compared with it
_ELEMENTWISE = (*ELEMENTWISE, "Elu", "Gelu", "HardSigmoid", "HardSwish", "Mish", "PRelu")


@dataclass(frozen=True)
class _Rows:
    """The part [:, taken, :] of a tensor that is seen as (any, count, inner), which no Reshape changes."""

    count: int
    inner: int
    taken: range

    def axis(self, shape: Shape) -> int | None:
        """The one axis that the count is a part of."""
        for axis in range(len(shape)):
            after = math.prod(shape[axis + 1 :])
            if self.inner % after == 0 and after * shape[axis] % (self.count * self.inner) == 0:
                return axis
        return None

    def shape(self, shape: Shape) -> Shape:
        axis = self.axis(shape)
        return tuple(n // self.count * len(self.taken) if at == axis else n for at, n in enumerate(shape))


Needs = dict[int, _Rows]  # of a node's inputs, by position. It needs all of any other.


def compute_wanted_rows(w: Sharing) -> None:
    while _move_a_choice(w):
        w.editor.graph.sort()


def _move_a_choice(w: Sharing) -> bool:
    graph = w.editor.graph
    products = {found.nodes[0] for found in find_attentions(graph)}
    order = {node: index for index, node in enumerate(graph)}
    for value in [value for node in graph for value in node.outputs] if products else ():
        choices = value.consumers()
        if len(wanted := set(map(_chosen, choices))) != 1 or (rows := wanted.pop()) is None:
            continue
        parts, needs = _traced(value, rows, order)
        if not products.isdisjoint(needs):
            _narrow(w, parts, needs)
            for node in choices:
                w.editor.after(node)
                w.replace(node, w.reshape(value, dims(node.outputs[0])))
            return True
    return False


def _chosen(node: ir.Node) -> _Rows | None:
    """The rows that a Gather or a Slice takes."""
    shape = dims(node.inputs[0])
    taken = [range(size) for size in shape]
    if node.op_type == "Slice":
        taken = selection(node)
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
    for index, source in _axes(node, axis, len(shape)).items():
        after = math.prod(dims(node.inputs[index])[source + 1 :])
        needs[index] = _Rows(rows.count, rows.inner // math.prod(shape[axis + 1 :]) * after, rows.taken)
    return needs


def _axes(node: ir.Node, axis: int, rank: int) -> dict[int, int]:
    """The axis of each input that runs along `axis` of the result, if the node treats its rows apart."""
    inputs = {index: dims(value) for index, value in enumerate(node.inputs) if value is not None}
    aligned = {index: axis - rank + len(shape) for index, shape in inputs.items()}
    broadcast = {index: at for index, at in aligned.items() if at >= 0 and inputs[index][at] > 1}
    own = attribute(node, "axis", 0 if node.op_type == "Split" else -1) % rank
    match node.op_type:
        case "LayerNormalization" if axis < own:
            return broadcast
        case "Concat" if axis != own:
            return aligned
        case "Softmax" | "Split" if axis != own:
            return {0: axis}
        case "Slice" if selection(node)[axis] == range(inputs[0][axis]) and _is_forward(node):
            return {0: axis}
        case "ReduceMean" if len(inputs[0]) == rank:  # an axis that it reduces is left with one row
            return {0: axis}
        case "Transpose":
            return {0: attribute(node, "perm", range(rank)[::-1])[axis]}
        case "Gemm" if axis == 0 and not attribute(node, "transA") and 2 not in broadcast:
            return {0: 0}
        case "MatMul" if axis == rank - 2 and min(map(len, inputs.values())) >= 2:
            return {0: aligned[0]}
    return broadcast if node.op_type in _ELEMENTWISE else {}


def _is_forward(node: ir.Node) -> bool:
    """Whether a Slice that takes all of an axis would take all of a shorter one."""
    steps = constant(operand(node, 4))
    return steps is None or bool((steps > 0).all())


def _narrow(w: Sharing, parts: dict[ir.Value, _Rows], needs: dict[ir.Node, Needs]) -> None:
    for node, asked in reversed(needs.items()):
        w.editor.after(node)
        for index, rows in asked.items():
            if (value := node.inputs[index]) is not None and value not in parts:
                node.replace_input_with(index, _taken(w, value, rows))
        for value in node.outputs:
            value.shape = ir.Shape(parts[value].shape(dims(value)))
            value.name = w.editor.fresh(f"{value.name}{SUFFIX}")
        if node.op_type in RESHAPES:
            node.op_type = "Reshape"
            node.attributes.clear()
            set_input(node, 1, w.ints(dims(node.outputs[0])))


def _taken(w: Sharing, value: ir.Value, rows: _Rows) -> ir.Value:
    shape = dims(value)
    axis = rows.axis(shape)
    assert axis is not None
    if shape[axis] != rows.count:
        value, axis = (
            w.reshape(value, (math.prod(shape) // (rows.count * rows.inner), rows.count, rows.inner)),
            1,
        )
    bounds = (w.ints([each]) for each in (rows.taken.start, rows.taken.stop, axis, rows.taken.step))
    return w.reshape(w.op("Slice", value, *bounds), rows.shape(shape))
