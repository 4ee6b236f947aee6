"""The task of a model that gives a text, or a pair of them, one number: a reranker or a regression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.text.inputs import roles_of
from bittrue.tasks.language.correlation import Correlated, Points, given_scores
from bittrue.tasks.values import Answer, GroundTruth, Inference, Subject

Mark = tuple[float, float]


@dataclass(frozen=True)
class Score(Answer):
    value: float


@dataclass(frozen=True)
class Relevance(Correlated[Score, float, Mark]):
    needs = "one score for a text"
    columns = ("score",)
    kept, deciding = "score", "the scores"

    @classmethod
    def of(cls, subject: Subject) -> Self | None:
        dataset, recipe = subject.dataset, subject.dataset.feeder.recipe
        keys = recipe and recipe.task
        found = [t for t in subject.candidates if math.prod(t.shape) == 1 and t.dtype.kind not in "biu"]
        if keys and keys.kind == "rank":
            if len(found) != 1:
                listed = ", ".join(f"{info.name!r} {info.shape}" for info in subject.outputs)
                raise BittrueError(
                    f"the [task] of {keys.origin} needs an output of one float a sample, but the model "
                    f"has {listed}. Change its kind, or choose with --scores."
                )
            return cls((found[0],))
        if (
            keys
            or len(found) != 1
            or not (recipe and recipe.tokenizer and roles_of(dataset.feeder.inputs, recipe))
        ):
            return None
        labels = {entry.label for entry in dataset.written.entries} - {None}
        two_classes = 0 < len(labels) <= 2 or dataset.written.labels is not None
        return None if two_classes and len(dataset.entries[0].texts) < 2 else cls((found[0],))

    @property
    def signature(self) -> str:
        return self.outputs[0].name

    def read_labels(self, dataset: Dataset, offset: int) -> GroundTruth[float]:
        return GroundTruth(dataset, given_scores(dataset))

    def read_names(self, dataset: Dataset, offset: int) -> GroundTruth[float]:
        return GroundTruth(dataset, [None] * len(dataset))

    def decode(self, inference: Inference) -> Score:
        return Score(float(inference.outputs[self.outputs[0].name].item()))

    def values(self, answer: Score) -> NDArray[Any]:
        return np.array([answer.value])

    def mark(self, answer: Score, label: float) -> Mark:
        return answer.value, label

    def points(self, marks: Sequence[Mark]) -> Points:
        return np.array(marks, np.float64).reshape(-1, 2)

    def distance(self, answer: Score, reference: Score) -> float:
        """The difference, over the larger score if that is above 1."""
        gap = abs(answer.value - reference.value) / max(abs(answer.value), abs(reference.value), 1)
        return gap if gap < 1 else 1.0

    def loss(self, distance: float) -> float:
        return 100 * distance**2  # errors that are noise cost a correlation their square

    def likeness(self, distances: Sequence[float]) -> str:
        mean, most = float(np.mean(distances)), max(distances)
        return f"The scores differ from the baseline's by {mean:.2%} on average, and {most:.2%} at most"

    def describe(self, answer: Score, truth: GroundTruth[float]) -> str:
        return f"{answer.value:.4f}"

    def records(self, answer: Score, truth: GroundTruth[float], row: int) -> list[dict[str, Any]]:
        return [{"score": answer.value if math.isfinite(answer.value) else None}]

    def to_cells(self, answer: Score) -> list[str]:
        return [repr(answer.value)]

    def from_cells(self, cells: Sequence[str]) -> Score:
        return Score(float(cells[0]))
