"""What the user must hear about a result."""

from bittrue.quantizer.fitting.planner import Planner
from bittrue.quantizer.result import Measurement
from bittrue.quantizer.searching.budget import Budget
from bittrue.quantizer.searching.judge import Verdict

COLLAPSED_DB, NOISY_DB = 3, 12
ENOUGH = 8  # samples, for their agreement to mean anything


def doubts(planner: Planner, measured: Measurement) -> list[str]:
    found = (
        [] if planner.layers else ["the model has no Conv, Gemm or MatMul with constant weights to quantize."]
    )
    if broken := [name for name, peaks in planner.statistics.peaks.items() if not peaks.finite]:
        found.append(
            f"the float model computes NaN or infinite values in {broken[0]!r}; they were left out of the "
            "ranges. Check its weights and the preprocessing."
        )
    return found + [
        f"output {name!r} is noisy: its SQNR is {db:.1f} dB. Find the cause with --sensitivity."
        for name, db in measured.sqnr_db.items()
        if COLLAPSED_DB <= db < NOISY_DB
    ]


def failures(verdict: Verdict, measured: Measurement, budget: Budget | None) -> list[str]:
    """The reasons why the result is not fit for use."""
    causes = {name: f"its SQNR is {db:.1f} dB" for name, db in verdict.sqnr.items() if db < COLLAPSED_DB}
    if measured.agreement is not None and measured.agreement < 0.5 and measured.samples >= ENOUGH:
        causes |= dict.fromkeys(
            verdict.sqnr, f"only {measured.agreement:.0%} of the samples keep their {measured.answer}"
        )
    causes |= dict.fromkeys(verdict.constant, "it is the same for every sample")
    found = [
        f"output {name!r} has collapsed: {cause}. Check the samples and their preprocessing, find the layers "
        "with --sensitivity, and raise them with --layer-precision, --max-drop or --min-sqnr."
        for name, cause in causes.items()
    ]
    if budget and not budget.met:
        found.append(
            "the accuracy budget can't be met: the result is the finest mix of precisions that the search "
            "could choose. Loosen the budget, or use --precision fp32."
        )
    return found
