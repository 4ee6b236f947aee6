"""The tasks of a model with a row of class scores, or with one score for two classes."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.feeder import squeezed
from bittrue.data.labels import as_classes
from bittrue.engines.base import TensorInfo
from bittrue.tasks.class_names import given_names, stated_names
from bittrue.tasks.classification import labels
from bittrue.tasks.classification.policy import Top1Policy
from bittrue.tasks.classification.presenter import ClassPresenter
from bittrue.tasks.output_facts import MismatchError, NoTaskError, OutputFacts, check_probabilities, values_of
from bittrue.tasks.task import CsvFormat, GroundTruth, Inference, ModelInfo, Task

TOP = 5
_SAY_VALUES = 'Give a recipe whose [task] has kind = "classify", and values = "logits" or "probabilities"'


@dataclass(frozen=True)
class Ranking:
    top: tuple[int, ...]  # best first; empty if a score is NaN
    scores: tuple[float, ...]

    @property
    def best(self) -> int | None:
        return self.top[0] if self.top else None

    def to_cells(self) -> list[str]:
        blanks = [""] * (TOP - len(self.top))
        return [*map(str, self.top), *blanks, *(f"{score:.9g}" for score in self.scores), *blanks]

    @classmethod
    def from_cells(cls, cells: Sequence[str]) -> Self:
        return cls(tuple(map(int, filter(None, cells[:TOP]))), tuple(map(float, filter(None, cells[TOP:]))))


def rank(scores: NDArray[Any]) -> Ranking:
    """Of equal scores the lowest index wins, so a tie is never a free hit."""
    values = scores.astype(np.float64).ravel()
    if np.isnan(values).any():
        return Ranking((), ())
    top = np.argsort(-values, kind="stable")[:TOP]
    return Ranking(tuple(top.tolist()), tuple(values[top].tolist()))


def is_scores(info: TensorInfo, batch: int) -> bool:
    """Whether an output has one row of class scores for each sample."""
    return (batch == 1 or info.shape[:1] == (batch,)) and len(squeezed(info.shape[batch > 1 :])) == 1


@dataclass(frozen=True)
class Classification(Task[Ranking, int, tuple[bool, bool]]):
    needs = "one output of class scores"
    metrics: ClassVar[Mapping[str, str]] = {"top1": "top-1", "top5": "top-5"}
    csv = CsvFormat(
        [f"{x}{n + 1}" for x in ("top", "score") for n in range(TOP)], Ranking.to_cells, Ranking.from_cells
    )

    @classmethod
    def of(cls, model: ModelInfo) -> Self | None:
        facts, rows = model.dataset.feeder.facts, [t for t in model.candidates if is_scores(t, 1)]
        found = [t for t in rows if OutputFacts.of(facts, t.name).whole != "index"]
        if len(found) != 1 or (
            model.all_outputs and (len(model.outputs) > 1 or found[0].dtype.kind in "biu")
        ):
            return None
        return cls((found[0],))

    @property
    def classes(self) -> int:
        return math.prod(self.outputs[0].shape)

    @property
    def scope(self) -> str:
        return f"{self.classes} classes"

    def class_scores(self, inference: Inference) -> NDArray[Any]:
        return self.output(inference).ravel()

    def decode(self, inference: Inference) -> Ranking:
        return rank(self.class_scores(inference))

    def score(self, answer: Ranking, label: int) -> tuple[bool, bool]:
        return answer.best == label, label in answer.top

    def distance(self, answer: Ranking, reference: Ranking) -> float:
        return float(answer.best != reference.best)

    def read_labels(self, dataset: Dataset, offset: int) -> GroundTruth[int]:
        return labels.read(dataset, self.classes, offset)

    def read_classes(self, dataset: Dataset, offset: int) -> GroundTruth[int]:
        return labels.read_names(dataset, self.classes, offset)

    def check_labels(self, ground_truth: GroundTruth[int], skip: bool) -> None:
        labels.check(ground_truth.dataset, self.classes, ground_truth.offset, skip)

    @property
    def policy(self) -> Top1Policy:
        return Top1Policy(self)

    def presenter(self, ground_truth: GroundTruth[int]) -> ClassPresenter:
        return ClassPresenter(self, ground_truth)


@dataclass(frozen=True)
class Binary(Classification):
    """The score is class 1's. It wins above 0.5 if it is a probability, and above 0 if it is a logit."""

    logit: bool = False

    needs = "one float score for two classes"

    @classmethod
    def of(cls, model: ModelInfo) -> Self | None:
        if len(found := model.scalars) != 1 or (len(model.outputs) > 1 and model.chosen is None):
            return None
        dataset, keys, name = model.dataset, model.keys, found[0].name
        holds = OutputFacts.of(dataset.feeder.facts, name).whole
        declared = bool(keys and keys.kind == "classify")
        if not declared and not _allows_two_classes(dataset):
            return None
        # In calibration, folders may only group the samples.
        labelled = dataset.written.labels is not None or any(
            entry.label is not None and (not model.all_outputs or entry.place or not entry.path)
            for entry in dataset.written.entries
        )
        named = len(given_names(dataset) or stated_names(dataset, 2)) == 2
        if not (declared or labelled or named or values_of([], name) or holds == "probability"):
            if model.chosen is None:
                raise NoTaskError(
                    f"nothing says that the one number {name!r} is a class's score, so it is a regression's. "
                    f"Check it with `run` and `compare`. Or if it is a classifier's: {_SAY_VALUES}."
                )
            return None
        if (values := (keys and keys.values) or values_of([holds], name)) is None:
            error = BittrueError if declared or (labelled and not model.all_outputs) else NoTaskError
            raise error(f"nothing says whether {name!r} is a logit or a probability. {_SAY_VALUES}.")
        return cls((found[0],), values == "logits")

    @property
    def classes(self) -> int:
        return 2

    def class_scores(self, inference: Inference) -> NDArray[Any]:
        score = self.output(inference).item()
        return np.array([0 if self.logit else 1 - score, score])

    def decode(self, inference: Inference) -> Ranking:
        try:
            if not self.logit:
                check_probabilities(self.output(inference), _SAY_VALUES)
        except MismatchError as error:
            raise BittrueError(f"in the output {self.outputs[0].name!r}, {error}.") from error
        return super().decode(inference)


def _allows_two_classes(dataset: Dataset) -> bool:
    """Labels that are measurements rule out a classifier. Classes count from 0 or from 1."""
    given = {entry.label for entry in as_classes(dataset).entries} - {None}
    return len(given) <= 2 and all(x in (0, 1, 2) or not re.fullmatch(r"[-+0-9.e]+", str(x)) for x in given)
