"""One way to quantize a model, as the searches pass it around."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from bittrue.quantizer.algorithms.bias import correct_biases
from bittrue.quantizer.algorithms.planner import Method, Planner, Precisions
from bittrue.quantizer.costs import seconds
from bittrue.quantizer.qdq.plan import Plan

# What one stage of a search should spend on inference, by the cost model. No clock may change a result.
WORK_SECONDS = 30


@dataclass(frozen=True, eq=False)
class Candidate:
    planner: Planner
    method: Method
    precisions: Precisions

    @cached_property
    def plan(self) -> Plan:
        planner, plan = self.planner, self.planner.plan(replace(self.method, correct=False), self.precisions)
        if not self.method.correct:
            return plan
        assert planner.samples is not None
        return correct_biases(
            planner.model, plan, planner.gains(self.method), planner.samples, planner.threads
        )

    def promoted(self, layers: Precisions) -> Self:
        return replace(self, precisions={**self.precisions, **layers}) if layers else self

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
    def float_seconds(self) -> float:
        """Roughly what it takes to try it on one batch."""
        return self.in_float.seconds
