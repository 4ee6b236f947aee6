"""Results on streams, for the terminal and the page."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from bittrue.report.terminal import table
from bittrue.tasks.drift import Drift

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
