"""What the user must hear about a result."""

from dataclasses import replace

from bittrue.quantizer.fitting.planner import Planner, Precisions
from bittrue.quantizer.layers import name_of
from bittrue.quantizer.result import Measurement
from bittrue.quantizer.searching.budget import Budget
from bittrue.quantizer.searching.judge import Verdict
from bittrue.quantizer.settings import Settings

COLLAPSED_DB, NOISY_DB = 3, 12
ENOUGH = 8  # samples, for their agreement to mean anything
IDLE = "--layer-precision"
NO_LAYERS = "the model has no Conv, Gemm or MatMul with constant weights to quantize."


def idle_options(
    planner: Planner, settings: Settings, precisions: Precisions, *, calibrated: bool
) -> list[str]:
    """The options that were given, and change nothing."""

    def decisions(precisions: Precisions) -> object:
        return [precisions[node] for node in planner.layers], planner.site_precisions(precisions)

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
    if settings.percentile != Settings.percentile and settings.ranges != "percentile":
        found.append("--percentile changes nothing without --ranges percentile.")
    if settings.ranges and "int8" not in precisions.values():
        found.append("--ranges changes nothing: it is for int8, and no layer is.")
    return found


def doubts(planner: Planner, measured: Measurement) -> list[str]:
    found = [] if planner.layers or planner.kept else [NO_LAYERS]
    peaks = planner.statistics.peaks
    rounded = {name_of(value) for site in planner.sites for value in site.tensors}
    if broken := [n for n, own in peaks.items() if not own.finite and (n in rounded or not own.masked)]:
        found.append(
            f"the float model computes NaN or infinite values in {broken[0]!r}; they were left out of the "
            "ranges. Check its weights and the preprocessing."
        )
    return found + [
        f"output {name!r} is noisy: its SQNR is {db:.1f} dB. Find the cause with --sensitivity."
        for name, db in measured.sqnr_db.items()
        if COLLAPSED_DB <= db < NOISY_DB
    ]


def failures(verdict: Verdict, measured: Measurement, budget: Budget | None, settings: Settings) -> list[str]:
    """The reasons why the result is not fit for use."""
    causes = {name: f"its SQNR is {db:.1f} dB" for name, db in verdict.sqnr.items() if db < COLLAPSED_DB}
    if measured.agreement is not None and measured.agreement < 0.5 and measured.samples >= ENOUGH:
        causes |= dict.fromkeys(
            verdict.sqnr, f"only {measured.agreement:.0%} of the samples keep their {measured.answer}"
        )
    causes |= dict.fromkeys(verdict.constant, "it is the same for every sample")
    budgets = " or --min-sqnr" if measured.agreement is None else ", --max-drop or --min-sqnr"
    found = [
        f"output {name!r} has collapsed: {cause}. Check the samples and their preprocessing, find the layers "
        f"with --sensitivity, and raise them with --layer-precision{budgets}."
        for name, cause in causes.items()
    ]
    if budget and not budget.met:
        found.append(
            "the accuracy budget can't be met: the result is the finest mix of precisions that the search "
            "could choose. Loosen the budget, or use --precision fp32"
            + (" without --layer-precision." if settings.layer_precision else ".")
        )
    return found
