"""The predictions file: a CSV that grows a row at a time, so that a stopped run can resume."""

import csv
import hashlib
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import cast

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, parts_of, replacing, writing
from bittrue.core.text import printable
from bittrue.data.recipe import ImageRecipe, Recipe
from bittrue.data.tables import read_text
from bittrue.engines.runner import content_of
from bittrue.evaluation.scorer import Prediction, Scorer
from bittrue.inference import Source
from bittrue.tasks import AnyTask

MAX_BYTES = (1 << 31) - 1
# Every recipe's digest names these. A later key counts only where it is set, so that older files resume.
_FIRST_KEYS = (
    *("resize", "crop", "crop_fraction", "letterbox", "fill", "interpolation"),
    *("color", "mean", "std", "layout", "function"),
)


class PredictionsFile:
    def __init__(self, path: StrPath, task: AnyTask, models: int) -> None:
        self.path, self._task, self._prefixes = Path(path), task, ("", "baseline_")[:models]
        answers = [prefix + title for prefix in self._prefixes for title in (*task.csv.columns, "ms")]
        self._header = ["index", "sample", "label", *answers, "decode_ms", "error", "check"]
        self._started = False

    def read(self) -> dict[int, Prediction]:
        """The finished rows of an earlier run. Samples that were unreadable get another try."""
        if not self.path.exists() or not self.path.stat().st_size:
            return {}
        text = read_text(self.path, MAX_BYTES)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))  # a mask is one cell
        reader = csv.DictReader(text[: text.rfind("\n") + 1].splitlines())  # a kill can cut the last row
        try:
            if reader.fieldnames != self._header:
                raise ValueError("its columns are not this run's")
            rows = [self._parse(row) for row in reader if not row["error"]]
        except (ValueError, TypeError, csv.Error) as error:
            raise BittrueError(
                f"{self.path} line {reader.line_num}: cannot resume: {error}. Leave out --resume."
            ) from error
        return {prediction.row: prediction for prediction in rows}

    def append(self, new: Iterable[Prediction], earlier: Iterable[Prediction]) -> None:
        if not self._started:
            self.write(earlier)
        with writing(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(_csv(map(self._cells, new)))

    def write(self, predictions: Iterable[Prediction]) -> None:
        with replacing(self.path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            file.write(_csv([self._header]))
            file.writelines(_csv([self._cells(prediction)]) for prediction in predictions)
        self._started = True

    def _cells(self, prediction: Prediction) -> list[object]:
        label = _text(prediction.label) if isinstance(prediction.label, str) else prediction.label
        cells: list[object] = [prediction.row, _text(prediction.name), label]
        for answer, ms in zip(prediction.answers, prediction.ms, strict=True):
            cells += [*self._task.csv.write(answer), _ms(ms)]
        cells += [""] * (len(self._header) - 3 - len(cells))
        return [*cells, _ms(prediction.decode_ms), _text(prediction.error), prediction.check]

    def _parse(self, row: dict[str, str]) -> Prediction:
        columns, read = self._task.csv.columns, self._task.csv.read
        answers = tuple(read([row[prefix + title] for title in columns]) for prefix in self._prefixes)
        times = tuple(float(row[f"{prefix}ms"] or "nan") for prefix in self._prefixes)
        decode_ms = float(row["decode_ms"] or "nan")
        return Prediction(int(row["index"]), "", None, answers, decode_ms, row["check"], ms=times)


def _csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _ms(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.3f}"


def _text(value: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _spelled(recipe: Recipe | None) -> str:
    if recipe is None:
        return "None"
    if recipe.task and recipe.task.normalize is None:  # the task's signature has what was settled
        recipe = replace(recipe, task=replace(recipe.task, normalize=True))
    later = [f.name for f in fields(recipe) if f.compare and getattr(recipe, f.name) != f.default]
    values = {key: getattr(ImageRecipe.of(recipe), key) for key in _FIRST_KEYS}
    values |= {key: getattr(recipe, key) for key in later}
    return f"Recipe({', '.join(f'{key}={value!r}' for key, value in values.items())})"


def fingerprint(scorers: Sequence[Scorer]) -> bytes:
    """Of all that decides the answers. Threads, workers and the batch size do not."""
    digest = hashlib.sha256()
    for scorer in scorers:
        source, options, feeder = cast(Source, scorer.pool.source), scorer.pool.options, scorer.feeder
        script = getattr(feeder.image_recipe.call, "source", "")
        reading = (
            _Verbatim(_spelled(feeder.recipe)),
            script,
            feeder.channels_last,
            [info.shape[1:] for info in feeder.inputs],
        )
        settings = (*reading, scorer.task.signature, options.engine, options.model)
        digest.update(content_of(source) + repr(settings).encode())
        for name, value in sorted((options.constants or {}).items()):
            digest.update(repr((name, np.asarray(value).tolist())).encode())
        for part in filter(Path.is_file, parts_of(source) if isinstance(source, str | Path) else ()):
            with part.open("rb") as weights:
                digest.update(hashlib.file_digest(weights, "sha256").digest())
    return digest.digest()
