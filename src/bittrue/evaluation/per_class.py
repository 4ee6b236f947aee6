"""Each class's figures, of the model and of its baseline."""

from collections.abc import Sequence
from typing import Any

from bittrue.tasks import AnyTask, ReportTable
from bittrue.tasks.statistics import heading

Figures = list[dict[str, Any]]


def joined(sides: Sequence[Figures], task: AnyTask) -> Figures:
    """The model's rows. Each gets the baseline's metrics, if that has the class."""
    theirs = {row["class"]: row for side in sides[1:] for row in side}
    return [
        row | {"baseline": {k: v for k, v in theirs[row["class"]].items() if k in task.metrics}}
        if row["class"] in theirs
        else row
        for row in sides[0]
    ]


def tables(rows: Figures, task: AnyTask) -> list[ReportTable]:
    """The classes of which the labels have most come first."""
    if not rows:
        return []
    metrics = [key for key in task.metrics if key in rows[0]]
    amount = next(key for key in rows[0] if key not in ("class", "name", *metrics))
    beside = [task.metric] * any("baseline" in row for row in rows)
    headers = ["Class", f">{amount.capitalize()}", *(f">{heading(task.metrics[key])}" for key in metrics)]
    cells = [
        [
            row["name"],
            f"{row[amount]:,}",
            *(f"{row[key]:.1%}" for key in metrics),
            *(f"{row['baseline'][key]:.1%}" if "baseline" in row else "-" for key in beside),
        ]
        for row in sorted(rows, key=lambda row: -row[amount])
    ]
    return [
        ReportTable("Classes", [*headers, *(f">Baseline's {task.metrics[key]}" for key in beside)], cells)
    ]
