"""What the user must hear about a result."""

import shlex
from dataclasses import replace

from bittrue.quantizer.algorithms.planner import Planner, Precisions
from bittrue.quantizer.layers import name_of
from bittrue.quantizer.search.auto_precision import SelfCheck
from bittrue.quantizer.search.budget import Budget
from bittrue.quantizer.search.candidate import Candidate
from bittrue.quantizer.settings import Settings

MOSTLY = 0.5  # of the multiplies
IDLE = "--layer-precision"
NO_LAYERS = "the model has no Conv, Gemm or MatMul with constant weights to quantize."
ALL_FLOAT = (
    "every layer stays in fp32: in this recurrent model, each is too small to gain or reads the signal "
    "itself. To round them all the same, give --precision int16 or int8."
)


def idle_options(asked: Candidate, settings: Settings) -> list[str]:
    """The options that were given, and change nothing."""
    planner, precisions, calibrated = asked.planner, asked.precisions, asked.planner.samples is not None

    def decisions(precisions: Precisions) -> object:
        return [precisions[node] for node in planner.layers], planner.group_precisions(precisions)

    found, graph, given = [], planner.model.graph, settings.layer_precision or {}
    for glob, text in given.items():
        others = replace(settings, layer_precision={key: given[key] for key in given if key != glob})
        own = replace(settings, layer_precision={glob: text}).overrides(graph)
        layers = [node for node in own if node in planner.layers]
        without = others.precisions(graph, [*planner.layers, *planner.kept], calibrated=calibrated)
        if decisions(without) == decisions(precisions) and not (layers and settings.has_budget):
            cause = (
                "it matches no layer with float weights, and no other rounding depends on it. Name the Conv "
                "or Gemm before or after"
                if not layers
                else f"its layers are {text} without it"
                if all(precisions[node] == own[node] for node in layers)
                else "a later one overrides it. Put it last"
            )
            found.append(f"{IDLE} {glob}={text} changes nothing: {cause}.")
    if calibrated and not (settings.precision or given) and {*precisions.values()} == {"fp32"}:
        found.append(ALL_FLOAT)
    if settings.percentile != Settings.percentile and settings.ranges != "percentile":
        found.append("--percentile changes nothing without --ranges percentile.")
    if settings.ranges and "int8" not in precisions.values():
        found.append("--ranges changes nothing: it is for int8, and no layer is.")
    return found


def result_warnings(
    planner: Planner, check: SelfCheck, budget: Budget | None, settings: Settings
) -> list[str]:
    found = [] if planner.layers or planner.kept else [NO_LAYERS]
    peaks = planner.statistics.peaks
    rounded = {name_of(value) for group in planner.groups for value in group.tensors}
    broken = [n for n, own in peaks.items() if not own.finite and (n in rounded or not own.masked)]
    broken += [layer.input for layer, own in planner.rows.moments.items() if not own.finite]
    if broken:
        found.append(
            f"the float model computes NaN or infinite values in {broken[0]!r}; they were left out of the "
            "ranges. Check its weights and the preprocessing."
        )
    if check.after.state == "noisy" and not _allowed(budget):
        found.append(f"the result is noisy: {check.after}. Find the cause with --sensitivity.")
    if check.raised and check.macs_share > MOSTLY and not settings.states:  # with state, that is usual
        found.append(
            f"{check.macs_share:.0%} of the multiplies had to be promoted. Check the samples and their "
            "preprocessing; or, to trade accuracy for speed, give --max-drop or --plain."
        )
    return found


def failures(check: SelfCheck, budget: Budget | None, settings: Settings) -> list[str]:
    """The reasons why the result is not fit for use."""
    found = []
    if settings.rule.fails(check.after):
        found.append(f"the result is far from float: {check.after}. {_advice(check, settings)}")
    if budget and not budget.met:
        found.append(
            "the accuracy budget can't be met: the result is the finest mix of precisions that the search "
            "could choose. Loosen the budget, or use --precision fp32"
            + (" without --layer-precision." if settings.layer_precision else ".")
        )
    return found


def _allowed(budget: Budget | None) -> bool:
    """Whether the user has said what loss will do."""
    return budget is not None and budget.max_drop is not None


def _advice(check: SelfCheck, settings: Settings) -> str:
    if not check.advised:
        pinned = ", and what --layer-precision holds down" if settings.layer_precision else ""
        return f"Check the samples and their preprocessing{pinned}. Or use --precision fp32."
    given = [
        flag for flag, on in (("--plain", settings.plain), ("--effort fast", settings.effort == "fast")) if on
    ]
    flags = (f"--layer-precision {shlex.quote(f'{name}={to}')}" for name, to in check.advised.items())
    return (
        (f"Leave out {' and '.join(given)}, or promote" if given else "Promote")
        + f" these {len(check.advised)} layer(s), with {check.macs_share:.1%} of the multiplies: "
        + " ".join(flags)
    )
