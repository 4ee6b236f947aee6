"""The default's two policies: promoting what costs little, and what the accuracy check demands."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import onnx_ir as ir

from bittrue.quantizer.search.accuracy_check import AccuracyCheck
from bittrue.quantizer.search.candidate import WORK_SECONDS, Candidate
from bittrue.quantizer.search.comparator import FloatComparator
from bittrue.quantizer.search.promotion import Policy, Promotion, Ranking, promote
from bittrue.quantizer.settings import Settings
from bittrue.targets.profile import PRECISIONS, Precision
from bittrue.verdict import STATES, Distance


class Limits(NamedTuple):
    """On the promotions that no check demands."""

    time: float  # the share that may be added
    worth: float  # the share of the noise that each must remove, over that of the time that it adds
    runs: int = 0  # the least inferences that the ranking gets, unless they take over `WORK_SECONDS`
    macs: float = 0.15  # the share of the multiplies that may leave int8


USUAL = Limits(0.03, 1.5)
SPATIAL = Limits(0.13, 0.5, 96)  # boxes and masks show every error, and one image may hold few
FRAGILE = SPATIAL._replace(time=0.25, macs=0.185)
LEAST_GAIN = 0.003  # the share of the noise that is worth a second precision, however cheap
CLEAN_DB = 36  # an error this far under the signal is worth no time
RANKING = 8  # the most batches that the layers are ranked on

MOST_POINTS = 2  # of the task's metric that a model may be expected to lose, once it needs promotions


@dataclass(frozen=True)
class SelfCheck:
    samples: int
    held_out: int  # how many of them the quantizer was not fitted to
    before: Distance
    after: Distance  # the result's
    raised: dict[str, Precision] = field(default_factory=dict)  # the layers that were promoted
    advised: dict[str, Precision] = field(default_factory=dict)  # those that should be, and were not
    macs_share: float = 0  # of the layers in either
    time_factor: float = 1  # what promoting those does to the layers' time, roughly

    @property
    def extent(self) -> str:
        if self.held_out < self.samples:
            return f"{self.samples} sample(s), {self.held_out or 'none'} of them held out"
        return f"{self.samples} held-out samples"


def self_check(start: Candidate, check: AccuracyCheck, settings: Settings) -> tuple[Candidate, SelfCheck]:
    """The candidate to use in place of `start`, and how both did in the accuracy check."""
    planner, chosen, advised = start.planner, start, start
    assert planner.samples is not None
    before, allowed = check(start), planner.rules.precisions
    pinned = settings.overrides(planner.model.graph)
    if settings.searches and settings.promotes:
        # A slow model is ranked once, and thoroughly if the check will need that.
        once = 3 * start.brief_seconds > WORK_SECONDS and before.state != "near"
        brief = max(start.brief_seconds, _limits(check.greatest).runs * start.float_seconds)
        seconds = WORK_SECONDS if once else min(brief, WORK_SECONDS)
        comparator = check.comparator_for(before) if once else check.greatest
        ranking = Ranking(start, ["int16"], pinned, comparator, RANKING, seconds, rebounds=True)
        chosen = _promote_cheap_layers(ranking, check.greatest)
        chosen = _promote_until_near(chosen, check, allowed, pinned, ranking if once else None)
    # Every target can leave a layer to the CPU, but only the user can decide to.
    tried_float = settings.promotes and "fp32" in allowed
    if settings.searches and chosen is start and before.state == "far" and not tried_float:
        advised = _promote_until_near(start, check, {*allowed, "fp32"}, pinned)

    def names(candidate: Candidate) -> dict[str, Precision]:
        return {str(node.name): precision for node, precision in candidate.changes_from(start).items()}

    rows = check.greatest.samples.rows
    held_out = len({*rows} - {*planner.samples.rows})
    result = SelfCheck(len(rows), held_out, before, check(chosen), names(chosen), names(advised))
    if changed := (dearer := chosen if advised is start else advised).changes_from(start):
        macs = {node: layer.macs for node, layer in planner.layers.items()}
        share = sum(macs[node] for node in changed) / sum(macs.values())
        result = replace(result, macs_share=share, time_factor=dearer.seconds / start.seconds)
    return chosen, result


def _limits(comparator: FloatComparator) -> Limits:
    if not (comparator.task and comparator.task.policy.shows_every_error):
        return USUAL
    return FRAGILE if comparator.task.policy.fragile else SPATIAL


def _promote_cheap_layers(ranking: Ranking, comparator: FloatComparator) -> Candidate:
    """A few activations and weights make most of the error, and some of those cost little time.

    This is for the CPUs whose costs are known. It is kept if it lowers the error, or saves enough time.
    """
    start = ranking.start
    planner, rules = start.planner, start.planner.rules
    if not (rules.fused_activations and rules.precisions == PRECISIONS) or planner.kept:
        return start
    limits, before = _limits(comparator), comparator.of(start)
    if limits is USUAL and max(10 * math.log10(before.noise or 1e-30), before.ranking_error) < -CLEAN_DB:
        return start

    def affordable(steps: Sequence[Promotion]) -> bool:
        time, macs = math.fsum(step.time for step in steps), math.fsum(step.macs for step in steps)
        return time <= limits.time and macs <= limits.macs

    def pays(steps: Sequence[Promotion]) -> bool:
        *earlier, last = steps
        left = 1 - math.fsum(step.gain for step in earlier)
        large = bool(last.bounds) or last.gain >= LEAST_GAIN * left
        return large and last.worth >= limits.worth * left and affordable(steps)

    if not (ranking.bound_options or any(map(affordable, ranking.options))):
        return start
    (found,) = promote(ranking, Policy(pays))
    added = 10 ** ((comparator.of(found).overall - before.overall) / 10) - 1
    saved = 1 - found.bounded_seconds / start.bounded_seconds
    return found if added < limits.worth * max(saved, 0) else start


def _promote_until_near(
    start: Candidate,
    check: AccuracyCheck,
    precisions: Collection[Precision],
    pinned: Collection[ir.Node],
    earlier: Ranking | None = None,
) -> Candidate:
    """The cheapest promotions found that do as well in the check as promoting all, if that does any good."""

    def level(candidate: Candidate) -> int:
        return STATES.index(check(candidate).state)

    ranking = Ranking(
        start.uncorrected, precisions, pinned, check.comparator_for(check(start)), earlier=earlier
    )
    if not (level(start) and ranking.options):
        return start
    best = check(ranking.start.promoted(ranking.everything))
    if STATES.index(best.state) >= level(start):
        return start

    def enough(trial: Candidate) -> bool:
        # A high SQNR alone can pass the check, which is no reason to stop while answers still change.
        sound = best.state != "near" or (check(trial).points or 0) <= max(MOST_POINTS, best.points or 0)
        return sound and level(trial) <= STATES.index(best.state)

    found, *_ = promote(ranking, Policy(enough=enough, batches=check.batches))
    corrected = start.promoted(found.precisions) if start.method.correct else found
    return corrected if enough(corrected) else found
