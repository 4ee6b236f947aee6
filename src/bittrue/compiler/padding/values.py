"""Bounds on what each tensor holds at its real positions and in its padding, whatever the real length."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator

import numpy as np
import onnx_ir as ir

from bittrue.compiler.padding.bounds import (
    ANY,
    FINITE,
    STRONG_MASK,
    WEAK_MASK,
    ZERO,
    Bounds,
    Leaf,
    bounds_of,
    multiply,
    union,
    unknown,
)
from bittrue.core.dims import is_mask
from bittrue.graph import expressions
from bittrue.graph.axes import Step, Trace, Track
from bittrue.graph.dataflow import downstream
from bittrue.graph.edit import attribute, constant, dims, operand
from bittrue.graph.expressions import Expression, Number
from bittrue.graph.passes.transformers import find_norms
from bittrue.graph.traits import GATHERS, SQUASHING, WITHIN_RANGE, Role, expression_of, traits_of

Region = frozenset[Track]  # the elements that are padding along these tracks, and real along the others
REAL: Region = frozenset()


def regions(tracks: Collection[Track]) -> Iterator[Region]:
    """All of them, from the real one."""
    for count in range(len(tracks) + 1):
        yield from map(frozenset, itertools.combinations(tracks, count))


def reach_of(step: Step) -> set[Track]:
    """The tracks along which an element of the result reads other positions than its own."""
    return step.mixed | {track for track in step.tracks if track.axis < 0}


class Values:
    """The inputs' padding is zero. At real positions, every tensor is taken to be finite."""

    def __init__(self, graph: ir.Graph, trace: Trace) -> None:
        self._trace, self._unscaled = trace, _unscaled(graph)
        self._known: dict[ir.Value | None, dict[Region, Bounds]] = {}
        for value in graph.inputs:
            self._known[value] = {r: ZERO if r else _typed(FINITE, value) for r in regions(trace.of(value))}

    def add(self, step: Step) -> None:
        known = {r: _typed(self._result(step, r), step.result) for r in regions(self._trace.of(step.result))}
        self._known[step.result] = known | {REAL: known[REAL].finite()}

    def operand(self, step: Step, index: int, region: Region) -> Bounds:
        """`region` is in the step's own tracks."""
        value, links = step.node.inputs[index], step.links.get(index, {})
        padded = frozenset(track for track, moved in links.items() if moved in region)
        if (values := constant(value)) is None:
            return self._known[value][padded & self._trace.of(value)]
        if not padded:
            if value not in self._known:
                self._known[value] = {REAL: Bounds.of(values)}
            return self._known[value][REAL]
        # Whatever the length, a padded position lies after the first, and after each real one.
        places = {t: t.positions(values.shape) - (t.size - self._trace.length) for t in links}
        first = functools.reduce(np.minimum, (places[track] for track in padded))
        last = functools.reduce(np.maximum, (places[track] for track in links.keys() - padded), np.array(0))
        return Bounds.of(values[np.broadcast_to(first > np.maximum(last, 0), values.shape)])

    def product(self, step: Step, region: Region) -> Bounds:
        return multiply(self.operand(step, 0, region), self.operand(step, 1, region))

    def is_masked(self, step: Step, region: Region, sign: int = 1) -> bool:
        """Whether the first operand lies so far below its real values there that they alone count."""
        limit = STRONG_MASK if step.node.inputs[0] in self._unscaled else WEAK_MASK
        here, real = (self.operand(step, 0, each) for each in (region, region - reach_of(step)))
        if sign < 0:
            here, real = here.negated(), real.negated()
        return not here.nan and here.depth <= limit < real.depth

    def _read(self, step: Step, index: int, region: Region) -> Bounds:
        """Of all that an element in `region` reads of an operand."""
        reach = reach_of(step)
        return union(self.operand(step, index, region - reach | part) for part in regions(reach))

    def _result(self, step: Step, region: Region) -> Bounds:
        node, traits = step.node, traits_of(step.node)
        if traits.formula:
            return self._elementwise(step, region)
        given = [self._read(step, at, region) for at, value in enumerate(node.inputs) if value is not None]
        match node.op_type:
            case "Cast":
                return given[0]
            case "QuantizeLinear" | "DequantizeLinear":
                return _converted(step, *given)
            case "Softmax":
                return self._softmax(step, region)
            case "Conv" | "Gemm" | "MatMul":
                reach = reach_of(step)
                terms = [self.product(step, region - reach | part) for part in regions(reach)] + given[2:]
                return ZERO if union(terms).point == 0 else unknown(terms)
            case "CumSum" | "ReduceSum" if given[0].is_finite:
                return Bounds(FINITE.low if given[0].low < 0 else 0, FINITE.high if given[0].high > 0 else 0)
            case name if name in GATHERS and not step.margins:
                return _looked_up(node, *given)
            case name if name in WITHIN_RANGE and given[0].is_finite:
                return given[0]
        if traits.role in (Role.MOVES, Role.PICKS) and step.result is node.outputs[0]:
            return self._moved(step, region, given)
        return given[0] if node.op_type == "Split" else unknown(given)

    def _elementwise(self, step: Step, region: Region) -> Bounds:
        leaves: dict[ir.Value | None, Expression] = {}
        for index, value in enumerate(step.node.inputs):
            if value is not None and value not in leaves:
                bounds = self.operand(step, index, region)
                leaves[value] = Leaf(bounds) if bounds.point is None else Number(bounds.point)
        return bounds_of(expression_of(step.node, leaves.__getitem__))

    def _softmax(self, step: Step, region: Region) -> Bounds:
        scores = self._read(step, 0, region)
        guarded = any(reader.op_type == "IsNaN" for reader in step.result.consumers())
        if scores.nan or scores.high == math.inf or (scores.high == -math.inf and not guarded):
            return ANY
        return ZERO if self.is_masked(step, region) else Bounds(0, 1)

    def _moved(self, step: Step, region: Region, given: list[Bounds]) -> Bounds:
        node, ends = step.node, {track: after for track, (_, after) in step.margins.items()}
        if any(ends.get(track, 0) < 0 for track in region):  # what was real may now be padding
            return unknown(self.operand(step, 0, part) for part in regions(step.tracks))
        past_the_start = any(ends.get(track) == 0 for track in region)
        if node.op_type == "Concat":
            return given[-1] if past_the_start else union(given)
        if node.op_type == "Pad":
            return union([given[0], ZERO if operand(node, 2) is None else self.operand(step, 2, REAL)])
        return given[0]


def _typed(bounds: Bounds, value: ir.Value) -> Bounds:
    assert value.dtype is not None
    return bounds.stored_as(value.dtype.numpy())


def _converted(step: Step, x: Bounds, scale: Bounds, zero: Bounds = ZERO) -> Bounds:
    if step.node.op_type == "DequantizeLinear":
        return bounds_of((Leaf(x) - Leaf(zero)) * Leaf(scale))
    limits = _typed(ANY, step.result)
    steps = expressions.nearest(Leaf(x) / Leaf(scale)) + Leaf(zero)
    return bounds_of(expressions.clip(steps, limits.low, limits.high))


def _looked_up(node: ir.Node, data: Bounds, indices: Bounds) -> Bounds:
    """A table's row for padding is often zeros."""
    table, index = constant(node.inputs[0]), indices.point
    if node.op_type != "Gather" or table is None or index is None:
        return data
    axis = attribute(node, "axis", 0)
    return Bounds.of(table.take(int(index), axis)) if abs(index) < dims(node.inputs[0])[axis] else data


def _unscaled(graph: ir.Graph) -> set[ir.Value]:
    """The tensors that grow with a float input, since nothing has normalized them."""
    floats = (value for value in graph.inputs if value.dtype and value.dtype.is_floating_point())
    sources = [value for value in floats if not is_mask(str(value.name))]
    norms = {norm.nodes[-1] for norm in find_norms(graph)} if sources else set()
    return downstream(graph, sources, lambda node: node in norms or node.op_type in SQUASHING)
