"""Keeping each refinement only if held-out samples say that it helps."""

from dataclasses import dataclass, replace

from bittrue.quantizer.algorithms.bias import correct_biases
from bittrue.quantizer.algorithms.planner import Method, Planner, Precisions
from bittrue.quantizer.qdq.plan import Plan
from bittrue.quantizer.search.comparator import FloatComparator


@dataclass(frozen=True)
class Step:
    name: str
    gain_db: float  # how much it lowered the held-out error
    kept: bool


def tune(
    planner: Planner, comparator: FloatComparator, method: Method, precisions: Precisions
) -> tuple[Method, Plan, list[Step]]:
    """Start with all of `method`, since its parts help each other, and try leaving out one at a time."""
    if not planner.sites:  # layers with a scale for each row make their own choices
        method = replace(method, equalize=False)
        return method, planner.plan(method, precisions), []
    plans: dict[Method, Plan] = {}
    errors: dict[Method, float] = {}
    steps = []

    def better(name: str, with_it: Method, without: Method) -> Method:
        for trial in (with_it, without):
            if trial not in plans:
                plans[trial] = finished_plan(planner, trial, precisions)
                measured = comparator.of(plans[trial])
                errors[trial] = (measured.error + measured.ranking_error) / 2
        gain = errors[without] - errors[with_it]
        steps.append(Step(name, gain, gain > 0))
        return with_it if gain > 0 else without

    method = replace(method, mirror=bool(comparator.task and comparator.task.spatial))
    if method.equalize and planner.gains(method):
        method = better("equalization", method, replace(method, equalize=False))
    else:
        method = replace(method, equalize=False)
    if method.ranges == "mse" and not method.equalize:  # equalization needs their headroom
        method = better("error-minimizing ranges", method, replace(method, ranges="minmax"))
    method = better("compensated rounding", method, replace(method, compensate=False))
    if planner.gridded:
        method = better("bias correction", replace(method, correct=True), method)
    return method, plans[method], steps


def finished_plan(planner: Planner, method: Method, precisions: Precisions) -> Plan:
    plan = planner.plan(replace(method, correct=False), precisions)
    if not method.correct:
        return plan
    assert planner.samples is not None
    return correct_biases(planner.model, plan, planner.gains(method), planner.samples, planner.threads)
