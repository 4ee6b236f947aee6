"""Results on streams, for the terminal and the page."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bittrue.evaluation.streams.evaluation import StreamEvaluation
from bittrue.report import views
from bittrue.report.terminal import table, warnings
from bittrue.tasks.drift import Drift
from bittrue.tasks.statistics import heading

_CHARTS = 6  # outputs, the worst first


class Column(NamedTuple):
    name: str
    value: float
    text: str
    marked: bool = False


class Chart(NamedTuple):
    name: str
    caption: str
    columns: list[Column]


def charts(drifts: Sequence[Drift], frame_seconds: float | None) -> list[Chart]:
    """The error against time, for the outputs that have any."""
    found = []
    for drift in sorted((drift for drift in drifts if drift.max_error), key=lambda drift: drift.late_db)[
        :_CHARTS
    ]:
        top = max(filter(math.isfinite, drift.errors), default=1)
        columns = [
            Column(
                f"{frame * frame_seconds:.1f} s" if frame_seconds else f"frame {frame}",
                min(error, top or 1),
                f"{error:.3g}",
                not math.isfinite(error),
            )
            for frame, error in zip(drift.frames, drift.errors, strict=True)
        ]
        caption = f"{drift.sqnr_db:.1f} dB in all, {drift.late_db:.1f} dB in the last quarter"
        found.append(Chart(drift.name, caption, columns))
    return found


def figures(result: StreamEvaluation) -> list[tuple[str, str, str]]:
    """(what, the model's, the baseline's)."""
    rows = []
    if result.metric:
        values = [f"{value:.2%}" for value in result.values]
        rows.append((heading(result.metric), values[0], "".join(values[1:])))
    if result.flips is not None:
        rows.append(("Answers that change", f"{result.flips:.2%}", ""))
    worst = sorted(result.drifts, key=lambda drift: drift.sqnr_db)[:4]
    return rows + [(f"SQNR of {drift.name}, streamed", f"{drift.sqnr_db:.1f} dB", "") for drift in worst]


def drift_table(drifts: Sequence[Drift]) -> Any:
    return table(
        ("Output", ">SQNR dB", ">Last quarter", ">Max error", ">Decisions changed"),
        [
            (
                d.name,
                f"{d.sqnr_db:.1f}",
                f"{d.late_db:.1f}",
                f"{d.max_error:.3g}",
                "-" if d.changed is None else f"{d.changed:.2%}",
            )
            for d in drifts
        ],
    )


def evaluation(result: StreamEvaluation) -> Iterator[Any]:
    metric = [f">{heading(result.metric)}"] if result.metric else []
    rows = [[model, views.ms(ms)] for model, ms in zip(result.models, result.median_ms, strict=True)]
    for row, value in zip(rows, result.values, strict=False):
        row.append(f"{value:.2%}")
    yield table(("Model", ">A frame", *metric), rows)
    if result.drifts:
        yield ""
        yield drift_table(result.drifts)
    yield from warnings(result.warnings)
    yield result.verdict
