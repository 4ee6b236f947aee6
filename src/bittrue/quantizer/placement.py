"""Which tensors are rounded, and which of them share one scale and zero point.

A rounding is placed where it buys speed: on what a layer reads, and on large feature maps between
layers. There is none inside a run of operators that the compiler fuses, or after the last layer.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir
from scipy.cluster.hierarchy import DisjointSet

from bittrue.graph.edit import constant, dims, operand
from bittrue.quantizer.layers import activations, name_of

# fmt: off
CLAMPS = {"Relu", "Clip"}
ELEMENTWISE = CLAMPS | {
    "Abs", "Add", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Max",
    "Min", "Mish", "Mul", "Neg", "Pow", "PRelu", "Reciprocal", "Selu", "Sigmoid", "Softplus", "Sqrt", "Sub",
    "Sum", "Tanh",
}
SLICES = {"Gather", "Slice", "Split"}
MOVES = SLICES | {
    "Concat", "DepthToSpace", "Expand", "Flatten", "MaxPool", "Pad", "Reshape", "SpaceToDepth", "Squeeze",
    "Tile", "Transpose", "Unsqueeze",
}
# fmt: on
POOLS = {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMean", "ReduceSum"}
ATTENTION = {"LogSoftmax", "MatMul", "Softmax", "Where"}  # these run in float, often beside a huge mask

SMALL = 8192  # elements: up to here float costs no time
UNLIKE = 8  # the ratio of ranges past which a Concat's inputs are not forced to share a scale


@dataclass(frozen=True, eq=False)
class Site:
    """Tensors that hold the same values moved about, and so are rounded to one grid."""

    tensors: tuple[ir.Value, ...]
    table: tuple[ir.Node, ...] = ()  # the function of one value that is their only reader, if any

    @cached_property
    def sources(self) -> list[ir.Value]:
        """The tensors in which values first appear."""
        return [
            value
            for value in self.tensors
            if (node := value.producer()) is None
            or node.op_type == "Pad"
            or not (is_move(node) and all(v in self.tensors for v in _joined(node)))
        ]


def is_move(node: ir.Node) -> bool:
    nearest = node.op_type == "Resize" and node.attributes.get_string("mode", "nearest") == "nearest"
    return nearest or node.op_type in MOVES


def ceiling(node: ir.Node | None) -> float:
    """The upper limit of a Clip."""
    limit = constant(operand(node, 2)) if node is not None and node.op_type == "Clip" else None
    return math.inf if limit is None else float(limit)


def find_sites(
    graph: ir.Graph,
    layers: Collection[ir.Node],
    spans: Mapping[str, float] | None = None,
    *,
    everywhere: bool = False,
) -> list[Site]:
    """The roundings of `graph`. `spans`, the width of each tensor's range, shows which Concats are uneven."""
    values = (*graph.inputs, *(value for node in graph for value in node.outputs))
    order = {value: index for index, value in enumerate(values) if value.dtype == ir.DataType.FLOAT}
    needed = {activations(node)[0] for node in layers}
    if everywhere:
        needed |= {v for v in order if (v.uses() or v.is_graph_output()) and not _only_read_by(v, CLAMPS)}
    early = set(order) if everywhere else _before(graph, layers)
    stored, tables = (set(), {}) if everywhere else _materialized(graph, layers)
    worthwhile = set(filter(_is_heavy, stored & early))

    shared = DisjointSet(order)
    uneven: set[ir.Value] = set()
    for node in filter(is_move, graph):
        inputs = [value for value in _joined(node) if value is not None and value in order]
        outputs = [value for value in node.outputs if value in early]
        if not outputs or (node.op_type in SLICES and uneven.intersection(inputs)):
            continue
        widths = [spans[name_of(value)] for value in inputs if spans and name_of(value) in spans]
        if uneven.intersection(inputs) or (widths and max(widths) > UNLIKE * min(widths)):
            uneven.update(outputs)
        for value in (*inputs, *outputs):
            shared.merge(value, outputs[0])

    kept = [g for g in shared.subsets() if g & needed or (g & worthwhile and not g & uneven)]
    groups = [tuple(sorted(group, key=order.__getitem__)) for group in kept]
    return [Site(group, tables.get(group[0], ())) for group in groups]


def _joined(node: ir.Node) -> list[ir.Value | None]:
    return list(node.inputs if node.op_type == "Concat" else node.inputs[:1])


def _before(graph: ir.Graph, layers: Collection[ir.Node]) -> set[ir.Value]:
    """The tensors on which some layer depends."""
    early: set[ir.Value] = set()
    for node in reversed(graph):
        if node in layers or early.intersection(node.outputs):
            early.update(activations(node))
    return early


def _only_read_by(value: ir.Value, kinds: Collection[str]) -> ir.Node | None:
    readers = value.consumers()
    alone = len(readers) == 1 and not value.is_graph_output()
    return readers[0] if alone and readers[0].op_type in kinds else None


def _is_heavy(value: ir.Value) -> bool:
    shape = dims(value)
    pooled = all(n.op_type in POOLS and math.prod(dims(n.outputs[0])[2:]) == 1 for n in value.consumers())
    return math.prod(shape) > SMALL and not pooled


def _materialized(
    graph: ir.Graph, layers: Collection[ir.Node]
) -> tuple[set[ir.Value], dict[ir.Value, tuple[ir.Node, ...]]]:
    """The feature maps that reach memory after fusion, and the table that reads each, if one does."""
    tables = {}
    stored: set[ir.Value] = set()
    fused: set[ir.Node] = set()
    for node in reversed(graph):  # backwards, so that an Add goes to the later of two layers
        if node not in layers:
            continue
        value = node.outputs[0]
        add = _only_read_by(value, {"Add"})
        if add and add not in fused and [dims(v) for v in activations(add)] == [dims(value)] * 2:
            fused.add(add)
            value = add.outputs[0]
        if clamp := _only_read_by(value, CLAMPS):
            fused.add(clamp)
            value = clamp.outputs[0]
        stored.add(value)
        if table := _table(value):
            tables[value] = table
            fused.update(table)
            stored.add(table[-1].outputs[0])
    for node in graph:
        if node in fused or node in layers or is_move(node) or len(dims(node.outputs[0])) != 4:
            continue
        # What only feeds more arithmetic stays float: a spelled-out normalization would not survive 8 bits.
        readers = {reader.op_type for reader in node.outputs[0].consumers()}
        if ATTENTION & {node.op_type, *readers}:
            continue
        if node.op_type not in ELEMENTWISE or not readers <= ELEMENTWISE | {"ReduceMean", "ReduceSum"}:
            stored.add(node.outputs[0])
    return {value for value in stored if len(dims(value)) > 2}, tables


def _table(root: ir.Value) -> tuple[ir.Node, ...]:
    """The longest elementwise chain with scalar constants through which alone `root` is read."""
    chain: list[ir.Node] = []
    known, unread = {root}, [root]
    best: tuple[ir.Node, ...] = ()

    def joins(node: ir.Node) -> bool:
        others = (constant(v) for v in node.inputs if v is not None and v not in known)
        return node.op_type in ELEMENTWISE and all(c is not None and c.size == 1 for c in others)

    while node := next((n for v in unread for n in v.consumers() if n not in chain and joins(n)), None):
        chain.append(node)
        known.add(result := node.outputs[0])
        unread = [v for v in (*unread, result) if v.is_graph_output() or set(v.consumers()) - set(chain)]
        if unread == [result]:
            best = tuple(chain)
    return best
