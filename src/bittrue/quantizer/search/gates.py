"""Gating an activation only where the noise that it removes is worth its time."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bittrue.core.progress import track
from bittrue.graph.edit import dims
from bittrue.program.ops import Activation
from bittrue.quantizer.algorithms.channels import coupled, gains_of
from bittrue.quantizer.algorithms.planner import Method, Planner
from bittrue.quantizer.placement import SharedScaleGroup, Swish
from bittrue.quantizer.search.accuracy_check import EvidenceCollector
from bittrue.quantizer.search.candidate import Candidate
from bittrue.quantizer.search.comparator import FloatComparator
from bittrue.quantizer.search.instrumented import Source
from bittrue.quantizer.search.sensitivity import Probe

MACS_PER_ELEMENT = 128  # multiply-adds that take an NPU about as long as writing one element
NEGLIGIBLE = 0.03  # the share of the model's time under which everything is gated
LEAST_WORTH = 0.5  # the share of the noise that gates must remove, over that of the time that they add
BLOCKS = 16, 48  # the least and the most runs of neighbouring gates that are measured
BLOCKS_IN_BUDGET = 8
BATCHES = 4


def choose_gates(start: Candidate, comparator: FloatComparator) -> Method:
    """Quantizes only the tensors of one block of gates at a time, with their gains and without.

    A block is kept if the outputs' noise or what the accuracy check judges says that it pays,
    and the best come first in any budget.
    """
    planner, equalizer = start.planner, start.planner.equalizer
    ids = {swish: gains_of([swish.source], equalizer.channels) for swish in equalizer.gateable}
    sets = coupled(ids)  # a swish without a gate would fix the gains that it shares
    times = [_time(planner, swishes) for swishes in sets]
    if math.fsum(times) <= NEGLIGIBLE:
        return start.method
    budget = planner.rules.silu_gate_budget or math.inf
    count = np.clip(BLOCKS_IN_BUDGET * math.fsum(times) / budget, *BLOCKS)
    middles = (np.cumsum(times) - np.divide(times, 2)) * count // math.fsum(times)
    runs = itertools.groupby(range(len(sets)), middles.__getitem__)
    blocks = [tuple(swish for index in run for swish in sets[index]) for _, run in runs]

    def touched(block: Collection[Swish]) -> set[SharedScaleGroup]:
        own = np.concatenate([ids[swish] for swish in block])
        return {g for g in planner.groups if np.isin(gains_of(g.sources, equalizer.channels), own).any()}

    # The last layers' results are left out: what is clipped there would count, though a Sigmoid discards it.
    hidden = [group for group in planner.groups if group.tensors[0] in planner.hidden]
    sources: list[Source] = [*hidden, *planner.layers]
    without = replace(start, method=replace(start.method, compensate=False, ungated=frozenset(ids)))
    gated, plain = (Probe(each, sources, comparator, BATCHES) for each in (start, without))
    evidence = EvidenceCollector(gated.comparator)

    def harm(probe: Probe, quantized: Collection[Source]) -> NDArray[np.float64]:
        found = probe(quantized)
        return np.array([found.noise, evidence.harm(found)])

    total = harm(gated, sources) + 1e-30

    def worth(block: Sequence[Swish]) -> float:
        groups = touched(block)
        removed = np.max((harm(plain, groups) - harm(gated, groups)) / total)
        return float(removed / max(_time(planner, block), 1e-9))

    worths = {block: worth(block) for block in track(blocks, "Choosing where to gate")}
    ungated: list[Swish] = []
    for block in sorted(blocks, key=worths.__getitem__, reverse=True):
        time = _time(planner, [swish for swish in block if swish.kind == Activation.SILU])
        if worths[block] >= LEAST_WORTH and time <= budget:
            budget -= time
        else:
            ungated += block
    return replace(start.method, ungated=frozenset(ungated))


def _time(planner: Planner, swishes: Sequence[Swish]) -> float:
    """What their gates add, as a share of the model's time."""
    rules, layers = planner.rules, planner.per_tensor.values()
    costs = {Activation.SILU: rules.silu_gate_cost, Activation.HARD_SWISH: rules.hard_swish_gate_cost}
    total = sum(math.prod(dims(layer.node.outputs[0])) + layer.macs / MACS_PER_ELEMENT for layer in layers)
    shapes = ((costs[swish.kind], dims(swish.source)) for swish in swishes)
    return sum((cost + rules.gate_cost_per_channel * own[1]) * math.prod(own) for cost, own in shapes) / total
