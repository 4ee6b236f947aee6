"""The task of a reranker, or of a regression on tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.text.outputs import implies_ranking
from bittrue.tasks.correlation import CorrelationPolicy, CorrelationPresenter, CorrelationTask, given_scores
from bittrue.tasks.task import CsvFormat, GroundTruth, Inference, ModelInfo


@dataclass(frozen=True)
class Score:
    value: float

    @property
    def values(self) -> list[float]:
        return [self.value]


class _Policy(CorrelationPolicy):
    answer, deciding = "score", "the scores"

    def points_lost(self, distance: float) -> float:
        return 100 * distance**2  # errors that are noise cost a correlation their square


class _Presenter(CorrelationPresenter):
    def describe(self, answer: Score) -> str:
        return f"{answer.value:.4f}"

    def agreement(self, distances: Sequence[float]) -> str:
        mean, most = float(np.mean(distances)), max(distances)
        return f"The scores differ from the baseline's by {mean:.2%} on average, and {most:.2%} at most"

    def records(self, answer: Score, row: int) -> list[dict[str, Any]]:
        return [{"score": answer.value if math.isfinite(answer.value) else None}]


@dataclass(frozen=True)
class Reranking(CorrelationTask[Score, float, tuple[float, float]]):
    needs = "one score for a text"
    policy_type, presenter_type = _Policy, _Presenter
    csv = CsvFormat(("score",), lambda answer: [repr(answer.value)], lambda cells: Score(float(cells[0])))

    @classmethod
    def of(cls, model: ModelInfo) -> Self | None:
        keys, found = model.keys, model.scalars
        if keys and keys.kind == "rank" and len(found) != 1:
            raise BittrueError(
                f"the [task] of {keys.origin} needs an output of one float a sample, but the model "
                f"has {model}. Change its kind, or choose with --scores."
            )
        accepted = len(found) == 1 and (keys.kind == "rank" if keys else implies_ranking(model.dataset))
        return cls((found[0],)) if accepted else None

    def read_labels(self, dataset: Dataset, offset: int) -> GroundTruth[float]:
        return GroundTruth(dataset, given_scores(dataset))

    def decode(self, inference: Inference) -> Score:
        return Score(float(self.output(inference).item()))

    def score(self, answer: Score, label: float) -> tuple[float, float]:
        return answer.value, label

    def distance(self, answer: Score, reference: Score) -> float:
        """The difference, over the larger score if that is above 1."""
        gap = abs(answer.value - reference.value) / max(abs(answer.value), abs(reference.value), 1)
        return gap if gap < 1 else 1.0
