"""Mixed precision: one ranking of the layers to promote, and one loop that follows it as a policy says."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import onnx_ir as ir

from bittrue.program.bounds import Bound
from bittrue.quantizer.algorithms.planner import Precisions
from bittrue.quantizer.costs import model_seconds, seconds, widening_seconds
from bittrue.quantizer.placement import SharedScaleGroup
from bittrue.quantizer.search.candidate import WORK_SECONDS, Candidate
from bittrue.quantizer.search.comparator import FloatComparator
from bittrue.quantizer.search.instrumented import Source
from bittrue.quantizer.search.sensitivity import noise_shares
from bittrue.targets.profile import PRECISIONS, Precision

TRIALS = 4, 12  # the least and the most candidates that the loop may try
NEGLIGIBLE = 0.01  # the share of the model's time that is worth no further trial
# The share of an activation's 8-bit noise that 16 bits are taken to leave. It is more than their steps say,
# since noise that drowns a signal is measured as no more than that signal.
LEFT_IN_16 = 1 / 256


@dataclass(frozen=True)
class Promotion:
    """Giving the layers that read one tensor a finer precision, or one layer's weights another bound."""

    layers: Precisions
    time: float  # that it adds, as a share of the model's in int8
    macs: float  # the layers' share of the multiplies
    removes: Mapping[Source, float] = field(default_factory=dict)  # the part of each source's noise
    gain: float = 0  # the share of the model's noise that this comes to, once it is measured
    bounds: Mapping[ir.Node, Bound] = field(default_factory=dict)

    @property
    def worth(self) -> float:
        return math.inf if self.bounds and self.time <= 0 else self.gain / max(self.time, 1e-9)


@dataclass(frozen=True)
class Ranking:
    """The promotions of `start` to any of `precisions`. Nothing is measured until it is needed."""

    start: Candidate
    precisions: Collection[Precision]
    pinned: Collection[ir.Node]  # the layers whose precision the user chose
    comparator: FloatComparator
    batches: int = 4  # the most that each source's noise is measured on
    seconds: float = WORK_SECONDS  # that measuring may take
    rebounds: bool = False  # whether weight bounds are chosen anew
    earlier: "Ranking | None" = None  # of a coarser candidate, whose measurements serve again

    @cached_property
    def options(self) -> list[list[Promotion]]:
        """For each set of layers that is promoted together: its alternatives, the coarsest first."""
        planner, start = self.start.planner, self.start.precisions
        group_of = {value.name: group for group in planner.groups for value in group.tensors}
        together = defaultdict(list)
        for node, layer in planner.layers.items():
            if node not in self.pinned:
                together[group_of[layer.input] if node in planner.per_tensor else node].append(node)
        found = (
            [
                self._promotion(coarser, precision)
                for precision in sorted(self.precisions, key=PRECISIONS.index)
                if (coarser := [node for node in nodes if _finer(precision, start[node])])
            ]
            for nodes in together.values()
        )
        return list(filter(None, found))

    @cached_property
    def bound_options(self) -> list[list[Promotion]]:
        """For each layer whose bound matters: its alternatives, the tightest first."""
        planner, found = self.start.planner, []
        for node, noise in self.start.noises.items() if self.rebounds else ():
            if (layer := planner.per_tensor.get(node)) and len(noise.of_weights) > 1:
                now, own = seconds(layer, "int8", noise.bound), []
                for bound in noise.of_weights:
                    time = (seconds(layer, "int8", bound) - now) / self._totals[0]
                    own.append(Promotion({}, time, 0, {node: noise.removed_by(bound)}, bounds={node: bound}))
                found.append(own)
        return found

    @property
    def everything(self) -> Precisions:
        """Each layer in the finest precision that it can have."""
        return {node: precision for own in self.options for node, precision in own[-1].layers.items()}

    @cached_property
    def shares(self) -> dict[Source, float]:
        """Of the noise: for the quantized activations, and for each layer's weights."""
        planner = self.start.planner
        if earlier := self.earlier:
            widened = {group for group, own in self._groups.items() if own != earlier._groups[group]}
            return {s: share * (LEFT_IN_16 if s in widened else 1) for s, share in earlier.shares.items()}
        place = {value: index for index, node in enumerate(planner.model.graph) for value in node.outputs}
        sources: dict[Source, float] = {
            group: place.get(group.tensors[0], -1) for group, own in self._groups.items() if own != "fp32"
        }
        quantized = (node for node in planner.layers if self.start.precisions[node] != "fp32")
        sources |= {node: place[node.outputs[0]] - 0.5 for node in quantized}
        in_order = sorted(sources, key=sources.__getitem__)
        return noise_shares(self.start, in_order, self.comparator, self.batches, self.seconds)

    def steps(self) -> list[Promotion]:
        """Those that remove the most noise for their time first. A layer may go to int16, then fp32.

        Bounds start from the tightest, so the time that this saves can be spent elsewhere.
        """
        found = [step for own in self.options for step in self._steps(own, Promotion({}, 0, 0))]
        for tightest, *looser in self.bound_options:
            first = self._measured(tightest)
            found += [first, *self._steps(looser, first)]
        return sorted(found, key=lambda step: -step.worth)

    def _measured(self, option: Promotion) -> Promotion:
        return replace(option, gain=math.fsum(self.shares[s] * part for s, part in option.removes.items()))

    def _steps(self, options: Sequence[Promotion], last: Promotion) -> Iterator[Promotion]:
        """Each counts what it adds to the one before. An option is skipped for a finer one of more worth."""
        left = list(map(self._measured, options))
        while left:
            steps = [replace(each, time=each.time - last.time, gain=each.gain - last.gain) for each in left]
            best = max(reversed(range(len(left))), key=lambda index: steps[index].worth)
            yield steps[best]
            last, left = left[best], left[best + 1 :]

    def _promotion(self, nodes: Sequence[ir.Node], precision: Precision) -> Promotion:
        planner, start, layers = self.start.planner, self.start.precisions, dict.fromkeys(nodes, precision)
        after = planner.group_precisions({**start, **layers})
        widened = [group for group, before in self._groups.items() if after[group] != before]
        removes: dict[Source, float] = dict.fromkeys(widened, 1 if precision == "fp32" else 1 - LEFT_IN_16)
        for node in nodes:
            if precision != "int16":  # which keeps int8 weights
                removes[node] = 1
            elif node in planner.by_rows and node.op_type == "Gemm":
                removes[node] = 0.5  # smoothing has split its noise evenly between input and weights
            elif self.rebounds and (noise := self.start.noises.get(node)) and noise.bound != "none":
                removes[node] = noise.removed_by("none")
        own = [(planner.layers[node], start[node]) for node in nodes]
        time = math.fsum(seconds(layer, precision) - seconds(layer, before) for layer, before in own)
        time += math.fsum(widening_seconds(group) for group in widened if self._groups[group] == "int8")
        all_time, all_macs = self._totals
        return Promotion(layers, time / all_time, sum(layer.macs for layer, _ in own) / all_macs, removes)

    @cached_property
    def _groups(self) -> dict[SharedScaleGroup, Precision]:
        return self.start.planner.group_precisions(self.start.precisions)

    @cached_property
    def _totals(self) -> tuple[float, int]:
        layers = self.start.planner.layers
        return model_seconds(layers), sum(layer.macs for layer in layers.values())


@dataclass(frozen=True)
class Policy:
    """How far to follow a ranking."""

    allows: Callable[[Sequence[Promotion]], bool] = lambda steps: True  # if not, the last one is skipped
    enough: Callable[[Candidate], bool] | None = None  # None takes all that are allowed
    batches: int = 1  # that `enough` runs


def promote(ranking: Ranking, policy: Policy) -> list[Candidate]:
    """The cheapest candidate found that is enough, and then safer ones, up to all that the policy allows.

    `ranking.start` is known not to be enough.
    """
    ladder: list[Promotion] = []
    for step in ranking.steps():
        if policy.allows([*ladder, step]):
            ladder.append(step)

    def candidate(steps: Sequence[Promotion]) -> Candidate:
        bounds = {node: to for step in steps for node, to in step.bounds.items()}
        start = ranking.start.bounded(
            {n: to for n, to in bounds.items() if to != ranking.start.noises[n].bound}
        )
        return start.promoted({node: to for step in steps for node, to in step.layers.items()})

    found = [candidate(ladder)]
    if policy.enough is None or not ladder:
        return found
    affordable = int(WORK_SECONDS / (ranking.start.float_seconds * policy.batches))
    trials, low, high = min(max(affordable, TRIALS[0]), TRIALS[1]), 0, len(ladder)
    # Bisection on a log scale, since a few steps are usually enough.
    while trials and math.fsum(step.time for step in ladder[low + 1 : high]) > NEGLIGIBLE:
        trials, middle = trials - 1, min(round(math.sqrt((low + 1) * high)), high - 1)
        if policy.enough(trial := candidate(ladder[:middle])):
            high, found = middle, [trial, *found]
        else:
            low = middle
    # The last step may have made earlier ones needless.
    chosen = ladder[:high]
    costly = [step for step in chosen[:-1] if step.time > NEGLIGIBLE]
    for step in sorted(costly, key=lambda step: step.worth)[:trials]:
        trial = candidate(others := [each for each in chosen if each is not step])
        if trial.precisions != found[0].precisions and policy.enough(trial):
            chosen, found = others, [trial, *found]
    return found


def _finer(precision: Precision, other: Precision) -> bool:
    return PRECISIONS.index(precision) > PRECISIONS.index(other)
