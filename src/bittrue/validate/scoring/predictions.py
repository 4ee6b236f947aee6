"""The predictions file: a CSV that grows a row at a time, so that a stopped run can resume."""

import csv
import hashlib
import io
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from bittrue.data.text import read_text
from bittrue.errors import BittrueError
from bittrue.files import StrPath, replacing
from bittrue.text import printable
from bittrue.validate.options import Source, content_of
from bittrue.validate.scoring.scoring import TOP, Answer, Classifier, Prediction, Task

_ANSWER = [*(f"top{n + 1}" for n in range(TOP)), *(f"score{n + 1}" for n in range(TOP)), "ms"]


class PredictionsFile:
    def __init__(self, path: StrPath, models: int) -> None:
        self.path = Path(path)
        baseline = [f"baseline_{title}" for title in _ANSWER] * (models - 1)
        self._header = ["index", "sample", "label", *_ANSWER, *baseline, "decode_ms", "error", "check"]
        self._started = False

    def read(self) -> dict[int, Prediction]:
        """The finished rows of an earlier run. Samples that were unreadable get another try."""
        if not self.path.exists() or not self.path.stat().st_size:
            return {}
        text = read_text(self.path)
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
        with self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(_csv(map(self._cells, new)))

    def write(self, predictions: Iterable[Prediction]) -> None:
        with replacing(self.path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            file.write(_csv([self._header]))
            file.writelines(_csv([self._cells(prediction)]) for prediction in predictions)
        self._started = True

    def _cells(self, prediction: Prediction) -> list[object]:
        cells: list[object] = [prediction.row, _text(prediction.name), prediction.label]
        for answer in prediction.answers:
            blanks = [""] * (TOP - len(answer.top))
            cells += [
                *answer.top,
                *blanks,
                *(f"{score:.9g}" for score in answer.scores),
                *blanks,
                _ms(answer.ms),
            ]
        cells += [""] * (len(self._header) - 3 - len(cells))
        return [*cells, _ms(prediction.decode_ms), _text(prediction.error), prediction.check]

    def _parse(self, row: dict[str, str]) -> Prediction:
        answers = []
        for prefix in ("", "baseline_"):
            if f"{prefix}ms" in row:
                *cells, ms = (row[prefix + title] for title in _ANSWER)
                top, scores = filter(None, cells[:TOP]), filter(None, cells[TOP:])
                answers.append(Answer(tuple(map(int, top)), tuple(map(float, scores)), float(ms or "nan")))
        return Prediction(
            int(row["index"]), "", None, tuple(answers), float(row["decode_ms"] or "nan"), row["check"]
        )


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


def resumed(
    log: PredictionsFile, read: Callable[[Sequence[int]], list[Task]], total: int
) -> dict[int, Prediction]:
    done = {}
    for row, earlier in log.read().items():
        fresh = read([row])[0].prediction if 0 <= row < total else None
        if fresh is None or fresh.check != earlier.check:
            raise BittrueError(
                f"{log.path}: sample {row} was scored with another model, recipe, label or data. "
                "Leave out --resume to start again."
            )
        done[row] = earlier._replace(name=fresh.name, label=fresh.label)
    return done


def fingerprint(models: Sequence[tuple[Source, dict[str, Any]]], classifiers: Sequence[Classifier]) -> bytes:
    """Of all that decides the answers. Threads, workers and the batch size do not."""
    digest = hashlib.sha256()
    for (model, options), classifier in zip(models, classifiers, strict=True):
        feeder = classifier.feeder
        script = getattr(feeder.recipe and feeder.recipe.call, "source", "")
        shapes = [info.shape[1:] for info in feeder.inputs]
        settings = (
            feeder.recipe,
            script,
            feeder.channels_last,
            shapes,
            classifier.output.name,
            options.get("engine"),
            options.get("model"),
        )
        digest.update(content_of(model) + repr(settings).encode())
    return digest.digest()
