"""Keeping each step of the method only if it lowers the error on held-out samples."""

from dataclasses import dataclass, replace
from functools import cache

from bittrue.quantizer.algorithms.planner import Method
from bittrue.quantizer.search.candidate import Candidate
from bittrue.quantizer.search.comparator import FloatComparator
from bittrue.quantizer.search.gates import choose_gates

CHANCE_DB = 0.3  # a step that nearly always helps is kept unless it does more harm than this
LEAST_BATCHES = 3
TRIALS = 8  # that the stage's time is divided among, counting the making of each as one more


@dataclass(frozen=True)
class Step:
    name: str
    gain_db: float  # how much it lowered the held-out error
    kept: bool


def tune(start: Candidate, comparator: FloatComparator) -> tuple[Candidate, list[Step]]:
    """Start with all of the method, since its parts help each other, and try leaving out one at a time."""
    planner, method = start.planner, start.method
    if not planner.groups:  # layers with a scale for each row make their own choices
        return replace(start, method=replace(method, equalize=False)), []
    affordable = int(start.brief_seconds / (TRIALS * start.float_seconds or 1))
    few = cache(lambda: comparator.on_few(max(affordable, LEAST_BATCHES)))
    # On fewer samples, chance would decide. An NPU's steps often do harm, so those are always tried.
    tries = affordable >= LEAST_BATCHES or planner.rules.round_everything
    trials: dict[Method, Candidate] = {}
    errors: dict[Method, float] = {}
    steps = []

    def better(name: str, with_it: Method, without: Method, chance_db: float = 0) -> Method:
        if not tries:
            return with_it
        for trial in (with_it, without):
            if trial not in trials:
                trials[trial] = replace(start, method=trial)
                errors[trial] = few().of(trials[trial]).overall
        gain = errors[without] - errors[with_it]
        steps.append(Step(name, gain, gain > -chance_db))
        return with_it if steps[-1].kept else without

    method = replace(method, flip_signs=bool(comparator.task and comparator.task.policy.shows_every_error))
    if method.ranges == "mse" and planner.rules.round_everything:
        method = better("ignoring outlier samples", replace(method, trim=True), method)
    if method.equalize and planner.gains(method):
        method = choose_gates(replace(start, method=method), comparator)
        method = better("equalization", method, replace(method, equalize=False))
    else:
        method = replace(method, equalize=False)
    if method.ranges == "mse" and not method.equalize:  # equalization needs their headroom
        method = better("error-minimizing ranges", method, replace(method, ranges="minmax", trim=False))
    method = better("compensated rounding", method, replace(method, compensate=False), CHANCE_DB)
    if planner.per_tensor:
        method = better("bias correction", replace(method, correct=True), method)
    return trials.get(method) or replace(start, method=method), steps
