"""Which tensors are rounded, and which of them share one scale and zero point.

A rounding is placed where it buys speed: on what a layer reads, and on large feature maps between
layers. There is none inside a run of operators that the compiler fuses, or after the last layer.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir
from scipy.cluster.hierarchy import DisjointSet

from bittrue.quantizer.layers import activations, constant, name_of, shape_of

CLAMPS = {"Relu", "Clip"}
ELEMENTWISE = CLAMPS | {
    *(
        "Abs",
        "Add",
        "Div",
        "Elu",
        "Erf",
        "Exp",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "Log",
        "Max",
    ),
    *(
        "Min",
        "Mish",
        "Mul",
        "Neg",
        "Pow",
        "PRelu",
        "Reciprocal",
        "Selu",
        "Sigmoid",
        "Softplus",
        "Sqrt",
        "Sub",
    ),
    *("Sum", "Tanh"),
}
SLICES = {"Gather", "Slice", "Split"}
MOVES = SLICES | {
    *("Concat", "DepthToSpace", "Expand", "Flatten", "MaxPool", "Pad", "Reshape", "SpaceToDepth", "Squeeze"),
    *("Tile", "Transpose", "Unsqueeze"),
}
POOLS = {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMean", "ReduceSum"}

SMALL = 8192  # elements: up to here float costs no time
UNLIKE = 8  # the ratio of ranges past which a Concat's inputs are not forced to share a scale


@dataclass(frozen=True, eq=False)
class Site:
    """Tensors that hold the same values moved about, and so are rounded to one grid."""

    tensors: tuple[ir.Value, ...]
    table: tuple[ir.Node, ...] = ()  # the function of one value that is their only reader, if any

    @property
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
    limit = constant(node, 2) if node is not None and node.op_type == "Clip" else None
    return math.inf if limit is None else float(limit)


def find_sites(
    graph: ir.Graph,
    layers: Collection[ir.Node],
    spans: Mapping[str, float] | None = None,
    *,
    everywhere: bool = False,
) -> list[Site]:
    """The roundings of `graph`. `spans`, the width of each tensor's range, shows which Concats are uneven."""
    floats = [
        v for v in (*graph.inputs, *(v for n in graph for v in n.outputs)) if v.dtype == ir.DataType.FLOAT
    ]
    needed = {activations(node)[0] for node in layers}
    early = _before(graph, layers)
    tables: dict[ir.Value, tuple[ir.Node, ...]] = {}
    if everywhere:
        early = set(floats)
        needed |= {v for v in floats if (v.uses() or v.is_graph_output()) and not _only_read_by(v, CLAMPS)}
        worthwhile = set()
    else:
        worthwhile = {v for v in _materialized(graph, layers, tables) if v in early and _is_heavy(v)}

    shared = DisjointSet(floats)
    uneven: set[ir.Value] = set()
    for node in filter(is_move, graph):
        inputs = [v for v in _joined(node) if v in shared]
        outputs = [v for v in node.outputs if v in early and v in shared]
        if node.op_type in SLICES and uneven.intersection(inputs):
            continue
        widths = [spans[name_of(v)] for v in inputs if name_of(v) in spans] if spans else []
        if uneven.intersection(inputs) or (widths and max(widths) > UNLIKE * min(widths)):
            uneven.update(outputs)
        for value in (*inputs, *outputs) if outputs else ():
            shared.merge(value, outputs[0])

    order = {value: index for index, value in enumerate(floats)}
    groups = [
        tuple(sorted(group, key=order.__getitem__))
        for group in shared.subsets()
        if group & needed or (group & worthwhile and not group & uneven)
    ]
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
    return (
        readers[0]
        if len(readers) == 1 and readers[0].op_type in kinds and not value.is_graph_output()
        else None
    )


def _is_heavy(value: ir.Value) -> bool:
    shape = shape_of(value)
    pooled = all(n.op_type in POOLS and math.prod(shape_of(n.outputs[0])[2:]) == 1 for n in value.consumers())
    return math.prod(shape) > SMALL and not pooled


def _materialized(
    graph: ir.Graph, layers: Collection[ir.Node], tables: dict[ir.Value, tuple[ir.Node, ...]]
) -> set[ir.Value]:
    """The feature maps that reach memory after fusion. Fills `tables` with each one's elementwise reader."""
    stored: set[ir.Value] = set()
    fused: set[ir.Node] = set()
    for node in reversed(graph):  # backwards, so that an Add goes to the later of two layers
        if node not in layers:
            continue
        value = node.outputs[0]
        add = _only_read_by(value, {"Add"})
        if add and add not in fused and [shape_of(v) for v in activations(add)] == [shape_of(value)] * 2:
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
        if node in fused or node in layers or is_move(node) or len(shape_of(node.outputs[0])) != 4:
            continue
        # What only feeds more arithmetic stays float: a spelled-out normalization would not survive 8 bits.
        readers = {reader.op_type for reader in node.outputs[0].consumers()}
        if node.op_type not in ELEMENTWISE or not readers <= ELEMENTWISE | {"ReduceMean", "ReduceSum"}:
            stored.add(node.outputs[0])
    return {value for value in stored if len(shape_of(value)) > 2}


def _table(root: ir.Value) -> tuple[ir.Node, ...]:
    """The longest elementwise chain with scalar constants through which alone `root` is read."""
    chain: list[ir.Node] = []
    known, unread = {root}, [root]
    best: tuple[ir.Node, ...] = ()
    while ready := [
        node
        for value in unread
        for node in value.consumers()
        if node.op_type in ELEMENTWISE
        and node not in chain
        and all(
            v is None or v in known or (v.const_value is not None and v.const_value.size == 1)
            for v in node.inputs
        )
    ]:
        chain.append(ready[0])
        known.add(ready[0].outputs[0])
        unread = [
            v
            for v in (*unread, ready[0].outputs[0])
            if v.is_graph_output() or set(v.consumers()) - set(chain)
        ]
        if unread == [ready[0].outputs[0]]:
            best = tuple(chain)
    return best
