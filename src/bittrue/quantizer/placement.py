"""Which activations are quantized, and which of them share one scale and zero point.

A QDQ pair goes where it buys speed: on what a layer reads, and on large feature maps between layers.
There is none inside a run of operators that the compiler fuses, or after the last layer. For a target
with `round_everything`, every result has one, except in a detector's tail. `gating` handles those
inside SiLU and hard-swish.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir
from scipy.cluster.hierarchy import DisjointSet

from bittrue.compiler.activations import activation_of
from bittrue.graph.dataflow import after_selection
from bittrue.graph.edit import constant, dims, per_channel
from bittrue.graph.expressions import Expression
from bittrue.graph.traits import Epilogue, Operand, Role, expression_of, operand_of, traits_of
from bittrue.program.ops import Activation
from bittrue.quantizer.layers import activations, name_of

SMALL = 8192  # elements: up to here float costs no time
UNLIKE = 8  # the ratio of ranges past which a Concat's inputs are not forced to share a scale
NORMS = ("BatchNormalization", "GroupNormalization", "InstanceNormalization")
LONGEST_SPELLING = 6  # nodes, of SiLU or hard-swish

Activated = Mapping[ir.Node, tuple[ir.Node, ...]]  # layers, and the nodes that spell the activation of each


@dataclass(frozen=True, eq=False)
class SharedScaleGroup:
    """Tensors that hold the same values moved about, and so share a scale and zero point."""

    tensors: tuple[ir.Value, ...]
    table: tuple[ir.Node, ...] = ()  # the elementwise function that is their only reader, if any

    @cached_property
    def sources(self) -> list[ir.Value]:
        """The tensors that are computed, and not just moved from others of the group."""
        return [
            value
            for value in self.tensors
            if (node := value.producer()) is None
            or node.op_type == "Pad"
            or not (is_move(node) and all(v in self.tensors for v in _joined(node)))
        ]


@dataclass(frozen=True, eq=False)
class Swish:
    """SiLU or hard-swish, however it is spelled: `source` times a gate in 0..1."""

    kind: Activation
    source: ir.Value
    nodes: tuple[ir.Node, ...]

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    @property
    def inside(self) -> list[ir.Value]:
        return [node.outputs[0] for node in self.nodes[:-1]]


def is_move(node: ir.Node) -> bool:
    return traits_of(node).role in (Role.MOVES, Role.PICKS)


def ceiling(node: ir.Node | None) -> float:
    """The upper limit of a Clip or its like."""
    return Epilogue.of(expression_of(node)).high if node is not None and traits_of(node).exact else math.inf


def find_activated(layers: Collection[ir.Node]) -> Activated:
    """The layers that apply SiLU, hard-swish or PReLU to their unrounded sums."""
    chains = {node: table_of(node.outputs[0]) for node in layers if node.op_type == "Conv"}
    found = {node: chain for node, chain in chains.items() if chain and activation_of(_formula(chain))}
    for node in chains:
        result = node.outputs[0]
        after = _elementwise_reader(result)
        if after and after.op_type == "PRelu" and not chains[node]:  # a table serves a single slope
            found |= {} if per_channel(after.inputs[1], dims(result), 1) is None else {node: (after,)}
    return found


def find_swishes(graph: ir.Graph) -> list[Swish]:
    found: dict[ir.Node, Swish] = {}
    for node in graph:
        if (swish := _swish_ending_in(node)) and found.keys().isdisjoint(swish.nodes):
            found[node] = swish
    return list(found.values())


def _swish_ending_in(last: ir.Node) -> Swish | None:
    """Grows a chain backwards, by elementwise nodes whose results nothing else reads."""
    chain: tuple[ir.Node, ...] = ()
    node: ir.Node | None = last
    while node is not None and traits_of(node).formula and len(chain) < LONGEST_SPELLING:
        chain = (node, *chain)
        read = list(
            dict.fromkeys(v for each in chain for v in activations(each) if v.producer() not in chain)
        )
        if (
            len(read) == 1
            and dims(read[0]) == dims(last.outputs[0])
            and (own := activation_of(_formula(chain)))
        ):
            return Swish(own[0], read[0], chain)
        node = next((value.producer() for value in read if is_read_only_by(value, chain)), None)
    return None


def is_read_only_by(value: ir.Value, nodes: Collection[ir.Node]) -> bool:
    return not value.is_graph_output() and all(node in nodes for node in value.consumers())


def float_tail(graph: ir.Graph, layers: Collection[ir.Node]) -> set[ir.Value]:
    """What follows the last layers, where their results are joined or cut apart as boxes and scores are."""
    early = before_layers(graph, layers)
    late = DisjointSet(value for node in graph for value in node.outputs if value not in early)
    mixed: set[ir.Value] = set()
    for node in graph:
        if node not in layers and (own := [v for v in (*node.outputs, *node.inputs) if v and v in late]):
            for value in own:
                late.merge(value, own[0])
            mixed.update(own if node.op_type == "Concat" else ())
    for value in late:
        picking = (node for node in value.consumers() if traits_of(node).role == Role.PICKS)
        if sum(len(node.outputs) for node in picking) > 1:
            mixed.add(value)
    results = [_clamped(node.outputs[0]) for node in layers if node.outputs[0] in late]
    tails = (late.subset(value) for value in results)
    return {value for tail in tails if not tail.isdisjoint(mixed) for value in tail}.difference(results)


def _clamped(value: ir.Value) -> ir.Value:
    return _clamped(value.consumers()[0].outputs[0]) if _is_clamped(value) else value


def _formula(chain: tuple[ir.Node, ...]) -> Expression:
    known: dict[ir.Value, Expression] = {}
    for node in chain:
        known[node.outputs[0]] = expression_of(node, lambda v: known.get(v) or operand_of(v))
    return known[chain[-1].outputs[0]]


def find_groups(
    graph: ir.Graph,
    layers: Collection[ir.Node],
    spans: Mapping[str, float] | None = None,
    *,
    everywhere: bool = False,
    activated: Activated | None = None,
    states: Collection[ir.Value] = (),
) -> list[SharedScaleGroup]:
    """The tensors to quantize. `spans`, the width of each one's range, shows which Concats are uneven."""
    values = (*graph.inputs, *(value for node in graph for value in node.outputs))
    order = {value: index for index, value in enumerate(values) if value.dtype == ir.DataType.FLOAT}
    # What follows a selection holds indices and counts, so it is rounded only where a layer needs it.
    for value in after_selection(graph) - before_layers(graph, layers):
        order.pop(value, None)
    if everywhere:
        for value in float_tail(graph, layers).union(*(swish.inside for swish in find_swishes(graph))):
            order.pop(value, None)
    needed = {activations(node)[0] for node in layers}
    if everywhere:
        needed |= {v for v in order if (v.uses() or v.is_graph_output()) and not _is_clamped(v)}
    early = set(order) if everywhere else before_layers(graph, layers)
    stored, tables = (set(), {}) if everywhere else _materialized(graph, layers, activated or {})
    worthwhile = set(filter(_is_large, stored & early))

    shared = DisjointSet(order)
    uneven = set(states)  # one may pack unlike things, such as an LSTM's bounded and unbounded halves
    for node in filter(is_move, graph):
        inputs = [value for value in _joined(node) if value is not None and value in order]
        outputs = [value for value in node.outputs if value in early]
        if not outputs or (traits_of(node).role == Role.PICKS and uneven.intersection(inputs)):
            continue
        widths = [spans[name_of(value)] for value in inputs if spans and name_of(value) in spans]
        if uneven.intersection(inputs) or (widths and max(widths) > UNLIKE * min(widths)):
            uneven.update(outputs)
        for value in (*inputs, *outputs):
            shared.merge(value, outputs[0])

    kept = [g for g in shared.subsets() if g & needed or (g & worthwhile and not g & uneven)]
    groups = [tuple(sorted(group, key=order.__getitem__)) for group in kept]
    return [SharedScaleGroup(group, tables.get(group[0], ())) for group in groups]


def _joined(node: ir.Node) -> list[ir.Value | None]:
    return list(node.inputs if node.op_type == "Concat" else node.inputs[:1])


def before_layers(graph: ir.Graph, layers: Collection[ir.Node]) -> set[ir.Value]:
    """The tensors on which some layer depends."""
    early: set[ir.Value] = set()
    for node in reversed(graph):
        if node in layers or early.intersection(node.outputs):
            early.update(activations(node))
    return early


def _elementwise_reader(value: ir.Value) -> ir.Node | None:
    """The one node that reads `value`, if it has a formula."""
    readers = value.consumers()
    alone = len(readers) == 1 and not value.is_graph_output()
    return readers[0] if alone and traits_of(readers[0]).formula else None


def _is_clamped(value: ir.Value) -> bool:
    epilogue = Epilogue.of(expression_of(node)) if (node := _elementwise_reader(value)) else None
    return epilogue is not None and epilogue.terms == (Operand(value),)


def _epilogue(result: ir.Value, taken: Collection[ir.Node]) -> list[ir.Node]:
    """The nodes that are fused into the layer with this result: a residual Add, and then a clamp."""
    chain: list[ir.Node] = []
    known: dict[ir.Value, Expression] = {}
    value = result
    while (node := _elementwise_reader(value)) and node not in taken:
        value = node.outputs[0]
        known[value] = expression_of(node, lambda v: known.get(v) or operand_of(v))
        epilogue = Epilogue.of(known[value])
        tensors = [term.value for term in epilogue.terms if isinstance(term, Operand)]
        alike = all(dims(v) == dims(value) and v.const_value is None for v in tensors)
        if not (epilogue.suits_conv and alike):
            break
        chain.append(node)
    return chain


def _is_large(value: ir.Value) -> bool:
    shape = dims(value)
    pooled = all(
        traits_of(n).role == Role.POOLS and math.prod(dims(n.outputs[0])[2:]) == 1 for n in value.consumers()
    )
    return math.prod(shape) > SMALL and not pooled


def _materialized(
    graph: ir.Graph, layers: Collection[ir.Node], activated: Activated
) -> tuple[set[ir.Value], dict[ir.Value, tuple[ir.Node, ...]]]:
    """The feature maps that reach memory after fusion, and the table that reads each, if one does."""
    tables = {}
    stored: set[ir.Value] = set()
    fused: set[ir.Node] = set()
    for node in reversed(graph):  # backwards, so that an Add goes to the later of two layers
        if node not in layers:
            continue
        epilogue = [*activated.get(node, ())]
        epilogue += _epilogue([node, *epilogue][-1].outputs[0], fused)
        fused.update(epilogue)
        value = [node, *epilogue][-1].outputs[0]
        stored.add(value)
        if table := table_of(value):
            tables[value] = table
            fused.update(table)
            stored.add(table[-1].outputs[0])
    for node in graph:
        if node in fused or node in layers or is_move(node) or len(dims(node.outputs[0])) != 4:
            continue
        # What only feeds more arithmetic stays float: a spelled-out normalization would not survive 8 bits.
        own, *readers = map(traits_of, (node, *node.outputs[0].consumers()))
        if any(traits.role == Role.ATTENDS for traits in (own, *readers)):
            continue
        ends_in_map = own.formula or node.op_type in NORMS
        if not ends_in_map or not all(traits.formula or traits.normalizes for traits in readers):
            stored.add(node.outputs[0])
    return {value for value in stored if len(dims(value)) > 2}, tables


def table_of(root: ir.Value) -> tuple[ir.Node, ...]:
    """The longest elementwise chain with scalar constants through which alone `root` is read."""
    chain: list[ir.Node] = []
    known, unread = {root}, [root]
    best: tuple[ir.Node, ...] = ()

    def joins(node: ir.Node) -> bool:
        others = (constant(v) for v in node.inputs if v is not None and v not in known)
        return bool(traits_of(node).formula) and all(c is not None and c.size == 1 for c in others)

    while node := next((n for v in unread for n in v.consumers() if n not in chain and joins(n)), None):
        chain.append(node)
        known.add(result := node.outputs[0])
        unread = [v for v in (*unread, result) if not is_read_only_by(v, chain)]
        if unread == [result] and result.dtype == ir.DataType.FLOAT:
            best = tuple(chain)
    return best
