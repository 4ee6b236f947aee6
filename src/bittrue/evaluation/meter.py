"""The running score of an evaluation, on standard error."""

import sys
import time
from collections.abc import Iterable
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from bittrue.evaluation.scorer import Prediction
from bittrue.tasks import AnyTask

_LOG_SECONDS, _BAR_SECONDS = 5, 0.2
_PATIENCE = 20  # times as long as the score took to work out, before it is worked out again


class Meter:
    """A bar at a terminal, and otherwise a line every few seconds."""

    def __init__(self, task: AnyTask, total: int, scored: bool) -> None:
        self._task, self._total, self._done = task, total, 0
        self._scored = scored  # or only count: an interval needs independent rows
        self._sample_stats: list[Any] = []
        self._period = _BAR_SECONDS if sys.stderr.isatty() else _LOG_SECONDS
        self._due = time.monotonic() + self._period
        columns = (
            "Evaluating",
            BarColumn(20),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            "{task.description}",
        )
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._line = self._bar.add_task("", total=total)

    def add(self, predictions: Iterable[Prediction]) -> None:
        for prediction in predictions:
            self._done += 1
            self._sample_stats += prediction.sample_stats[:1] if self._scored else ()
        self._bar.update(self._line, completed=self._done)
        if (start := time.monotonic()) < self._due:
            return
        estimates = self._task.aggregate(self._sample_stats).estimates() if self._sample_stats else {}
        text = "  ".join(
            f"{self._task.metrics[key]} {value:.1%} ({low:.0%}-{high:.0%})"
            for key, (value, (low, high)) in estimates.items()
        )
        self._due = start + max(self._period, _PATIENCE * (time.monotonic() - start))
        if sys.stderr.isatty():
            self._bar.update(self._line, description=text)
        else:
            print(f"{self._done}/{self._total}  {text}", file=sys.stderr)

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if sys.stderr.isatty():
            self._bar.stop()
