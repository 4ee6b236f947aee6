"""The running score of an evaluation, on standard error."""

import sys
import time
from collections.abc import Iterable
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from bittrue.validate.scoring.scoring import Prediction
from bittrue.validate.scoring.statistics import wilson

_LOG_SECONDS = 5


class Meter:
    """A bar at a terminal, and otherwise a line every few seconds."""

    def __init__(self, total: int) -> None:
        self._total, self._logged = total, time.monotonic()
        self._done = self._labelled = self._top1 = self._top5 = 0
        columns = (
            "Evaluating",
            BarColumn(20),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            "{task.description}",
        )
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("", total=total)

    def add(self, predictions: Iterable[Prediction]) -> None:
        for prediction in predictions:
            self._done += 1
            if prediction.answers and prediction.label is not None:
                self._labelled += 1
                self._top1 += prediction.answers[0].best == prediction.label
                self._top5 += prediction.label in prediction.answers[0].top
        text = ""
        if n := self._labelled:
            figures = [(k, hits / n, *wilson(hits, n)) for k, hits in ((1, self._top1), (5, self._top5))]
            text = "  ".join(f"top-{k} {p:.1%} ({low:.0%}-{high:.0%})" for k, p, low, high in figures)
        if sys.stderr.isatty():
            self._bar.update(self._task, completed=self._done, description=text)
        elif time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            print(f"{self._done}/{self._total}  {text}", file=sys.stderr)

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if sys.stderr.isatty():
            self._bar.stop()
