"""The self-check: measuring a plan against float, and raising the fewest layers that bring it near."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import onnx_ir as ir

from bittrue.core.progress import track
from bittrue.quantizer.algorithms.planner import Method, Planner, Precisions
from bittrue.quantizer.costs import seconds
from bittrue.quantizer.qdq.plan import Plan
from bittrue.quantizer.search.ablation import finished_plan
from bittrue.quantizer.search.comparator import FloatComparator
from bittrue.quantizer.search.gauge import Gauges
from bittrue.quantizer.search.selective_int16 import refine
from bittrue.quantizer.search.sensitivity import noise_alone
from bittrue.quantizer.settings import Settings
from bittrue.targets.profile import PRECISIONS, Precision
from bittrue.verdict import STATES, Distance

PROBING = 3  # batches on which one layer's noise is measured
SECOND_THOUGHTS = 8  # the most layers that are tried in their old precision again


@dataclass(frozen=True)
class SelfCheck:
    samples: int
    held_out: int  # how many of them the quantizer was not fitted to
    before: Distance
    after: Distance  # the result's
    raised: dict[str, Precision] = field(default_factory=dict)  # by layer
    advised: dict[str, Precision] = field(default_factory=dict)  # what would mend it, and was not done
    macs_share: float = 0  # of the layers in either
    time_factor: float = 1  # what raising those does to the layers' time, roughly

    @property
    def extent(self) -> str:
        if self.held_out < self.samples:
            return f"{self.samples} sample(s), {self.held_out or 'none'} of them held out"
        return f"{self.samples} held-out samples"


@dataclass(frozen=True)
class Mend:
    raises: Precisions
    plan: Plan
    distance: Distance


def self_check(
    planner: Planner, method: Method, start: Precisions, gauge: Gauges, plan: Plan, settings: Settings
) -> tuple[SelfCheck, Mend | None]:
    """`plan` is the one for `start`. Returns the finding, and any mend to take in its place."""
    assert planner.samples is not None
    before, rows = gauge(plan), gauge.greatest.samples.indices
    check = SelfCheck(len(rows), len({*rows} - {*planner.samples.indices}), before, before)
    if not settings.seeks_mend:
        return check, None

    def costed(raises: Precisions) -> tuple[SelfCheck, dict[str, Precision]]:
        share, factor = _cost(planner, start, raises)
        names = {str(node.name): precision for node, precision in raises.items()}
        return replace(check, macs_share=share, time_factor=factor), names

    method, taken = _refined(planner, method, start, gauge, plan, settings) or (method, None)
    raised, now = (taken.raises, taken.distance) if taken else ({}, before)

    def found(finest: Precision) -> Mend | None:
        return _find_mend(planner, method, {**start, **raised}, gauge, now, settings, finest)

    finest = max(planner.rules.precisions, key=PRECISIONS.index)
    if now.state != "near" and settings.mends and (mend := found(finest)):
        taken = replace(mend, raises={**raised, **mend.raises})
    if taken:
        check, names = costed(taken.raises)
        return replace(check, after=taken.distance, raised=names), taken
    # Every target can leave a layer to the CPU, but only the user can decide to.
    if before.state == "far" and not (settings.mends and finest == "fp32") and (mend := found("fp32")):
        check, names = costed(mend.raises)
        return replace(check, advised=names), None
    return check, None


def _refined(
    planner: Planner, method: Method, start: Precisions, gauge: Gauges, before: Plan, settings: Settings
) -> tuple[Method, Mend] | None:
    """For boxes and masks, on the CPUs whose costs are known. Kept if it lowers the error."""
    task, rules = gauge.greatest.task, planner.rules
    suits = rules.fused_activations and rules.precisions == PRECISIONS and not planner.kept
    if not (task and task.spatial and settings.mends and suits):
        return None
    if not (found := refine(planner, method, start, gauge.greatest, settings.overrides(planner.model.graph))):
        return None
    method, raises = found
    plan = finished_plan(planner, method, {**start, **raises})
    better = gauge.greatest.of(before).error > gauge.greatest.of(plan).error
    return (method, Mend(raises, plan, gauge(plan))) if better else None


def _find_mend(
    planner: Planner,
    method: Method,
    start: Precisions,
    gauge: Gauges,
    before: Distance,
    settings: Settings,
    finest: Precision,
) -> Mend | None:
    """The fewest layers found whose raising does as well as raising all, if that does any good."""
    pinned = settings.overrides(planner.model.graph)
    free = [n for n in planner.layers if n not in pinned and _finer(finest, start[n])]
    if not free:
        return None

    def measured(raises: Precisions, method: Method) -> Mend:
        plan = finished_plan(planner, method, {**start, **raises})
        return Mend(raises, plan, gauge(plan))

    rough = replace(method, correct=False)  # correcting biases takes longer than all the rest of a trial

    @cache
    def level(*nodes: ir.Node, precision: Precision = finest) -> int:
        return STATES.index(measured(dict.fromkeys(nodes, precision), rough).distance.state)

    best = level(*free)
    if best >= STATES.index(before.state):
        return None
    probe = gauge.worst(before).on_few(PROBING)
    ranked = _ranked(planner, rough, start, free, probe, finest)
    chosen = ranked[
        : bisect.bisect_left(range(len(ranked)), True, 1, key=lambda n: level(*ranked[:n]) <= best)
    ]
    for node in chosen[-2::-1][:SECOND_THOUGHTS]:
        if level(*(others := [n for n in chosen if n is not node])) <= best:
            chosen = others
    wide = "int16" in planner.rules.precisions and all(start[node] == "int8" for node in chosen)
    precision = "int16" if wide and level(*chosen, precision="int16") <= best else finest
    raises: Precisions = dict.fromkeys(chosen, precision)
    mend = measured(raises, method)
    return mend if STATES.index(mend.distance.state) <= best else measured(raises, rough)


def _cost(planner: Planner, start: Precisions, raises: Precisions) -> tuple[float, float]:
    """The raised layers' share of the multiplies, and the factor by which all layers' time grows."""
    before, after = (
        math.fsum(seconds(layer, precisions[node]) for node, layer in planner.layers.items())
        for precisions in (start, {**start, **raises})
    )
    macs = {node: layer.macs for node, layer in planner.layers.items()}
    return sum(macs[node] for node in raises) / sum(macs.values()), after / before


def _finer(precision: Precision, other: Precision) -> bool:
    return PRECISIONS.index(precision) > PRECISIONS.index(other)


def _ranked(
    planner: Planner,
    method: Method,
    start: Precisions,
    nodes: Sequence[ir.Node],
    probe: FloatComparator,
    finest: Precision,
) -> list[ir.Node]:
    """By noise for the time that raising takes. Each also costs the mean, for converting its tensors."""
    extra = {
        n: max(seconds(planner.layers[n], finest) - seconds(planner.layers[n], start[n]), 1e-12)
        for n in nodes
    }
    usual = math.fsum(extra.values()) / len(nodes)
    worth = {
        node: noise_alone(planner, probe, method, node, start[node]) / (extra[node] + usual)
        for node in track(nodes, "Finding the layers to raise")
    }
    return sorted(nodes, key=worth.__getitem__, reverse=True)
