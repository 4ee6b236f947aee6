"""Trying each refinement, and keeping those that held-out samples do not speak against."""

from dataclasses import dataclass, replace

from bittrue.quantizer.bias import correct_biases
from bittrue.quantizer.judge import Judge
from bittrue.quantizer.planner import Method, Planner, Precisions
from bittrue.quantizer.writer import Plan, write


@dataclass(frozen=True)
class Step:
    name: str
    gain_db: float  # how much it lowered the held-out error
    kept: bool


def tune(
    planner: Planner, judge: Judge, method: Method, precisions: Precisions, *, choose_ranges: bool
) -> tuple[Method, Plan, list[Step]]:
    plan = planner.plan(method, precisions)
    error = judge(write(planner.model, plan)).error
    steps = []
    for name in ("error-minimizing ranges", "equalization")[: 2 * choose_ranges] + (
        "compensated rounding",
        "bias correction",
    ):
        trial = {
            "error-minimizing ranges": replace(method, ranges="mse"),
            "equalization": replace(method, equalize=True),
            "compensated rounding": replace(method, compensate=True),
            "bias correction": replace(method, correct=True),
        }[name]
        candidate = finished_plan(planner, trial, precisions)
        gain = error - judge(write(planner.model, candidate)).error
        steps.append(Step(name, gain, gain > 0))
        if gain > 0:
            method, plan, error = trial, candidate, error - gain
    return method, plan, steps


def finished_plan(planner: Planner, method: Method, precisions: Precisions) -> Plan:
    plan = planner.plan(replace(method, correct=False), precisions)
    if not method.correct:
        return plan
    assert planner.samples is not None
    return correct_biases(planner.model, plan, planner.gains(method), planner.samples, planner.threads)
