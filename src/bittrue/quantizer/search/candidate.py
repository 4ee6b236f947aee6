"""One way to quantize a model, as the searches pass it around."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import onnx_ir as ir

from bittrue.program.bounds import Bound
from bittrue.quantizer.algorithms.planner import Method, Planner, Precisions
from bittrue.quantizer.costs import seconds
from bittrue.quantizer.qdq.plan import Noise, Plan

# What one stage of a search should spend on inference, by the cost model. No clock may change a result.
WORK_SECONDS = 30
BRIEF_RUNS = 16  # of a model that takes a second


@dataclass(frozen=True, eq=False)
class Candidate:
    planner: Planner
    method: Method
    precisions: Precisions

    @cached_property
    def plan(self) -> Plan:
        planner, plan = self.planner, self.planner.plan(replace(self.method, correct=False), self.precisions)
        return planner.corrector(plan, planner.gains(self.method)) if self.method.correct else plan

    def promoted(self, layers: Precisions) -> Self:
        return replace(self, precisions={**self.precisions, **layers}) if layers else self

    def bounded(self, bounds: Mapping[ir.Node, Bound]) -> Self:
        return replace(self, method=replace(self.method, bounds=tuple(bounds.items()))) if bounds else self

    @cached_property
    def noises(self) -> dict[ir.Node, Noise]:
        """Of the layers for which it is known."""
        plan = self.planner.plan(self.uncorrected.method, self.precisions)
        found = (*plan.layers.items(), *plan.by_rows.items())
        return {layer.node: weights.noise for layer, (_, weights) in found if weights.noise}

    def changes_from(self, other: Self) -> Precisions:
        return {node: own for node, own in self.precisions.items() if own != other.precisions[node]}

    @property
    def uncorrected(self) -> Self:
        """Without bias correction, which takes longer than all the rest of a trial."""
        return replace(self, method=replace(self.method, correct=False)) if self.method.correct else self

    @property
    def in_float(self) -> Self:
        """The float model with the same equalized tensors."""
        return self.uncorrected.promoted(dict.fromkeys(self.precisions, "fp32"))

    @property
    def seconds(self) -> float:
        """The layers' time, by the cost model."""
        return math.fsum(seconds(layer, self.precisions[node]) for node, layer in self.planner.layers.items())

    @property
    def bounded_seconds(self) -> float:
        """The same by the bounds that the weights meet, which takes rounding them."""
        return math.fsum(
            seconds(layer, self.precisions[node], noise.bound if (noise := self.noises.get(node)) else "none")
            for node, layer in self.planner.layers.items()
        )

    @property
    def float_seconds(self) -> float:
        """Roughly what it takes to try it on one batch."""
        return self.in_float.seconds

    @property
    def brief_seconds(self) -> float:
        """What a stage that nobody asked for should spend: more for a larger model, but fewer runs."""
        return min(BRIEF_RUNS * math.sqrt(self.float_seconds), WORK_SECONDS)
