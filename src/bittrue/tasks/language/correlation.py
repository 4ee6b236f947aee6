"""What embeddings and rerankers share: people's scores, and how well a model's order follows theirs."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.dataset import Entry
from bittrue.data.labels import attach
from bittrue.data.text.columns import as_number
from bittrue.tasks import statistics
from bittrue.tasks.statistics import Contrast, Estimate
from bittrue.tasks.task import Drop, Task
from bittrue.tasks.values import Answer, GroundTruth, Inference

A = TypeVar("A", bound=Answer)
L = TypeVar("L")
M = TypeVar("M")

Points = NDArray[np.float64]  # a row for each scored item: the model's value, and the given score


@dataclass(frozen=True)
class Correlated(Task[A, L, M]):
    """Intervals draw the scored items again. For embeddings those are pairs, and not samples."""

    metrics: ClassVar[Mapping[str, str]] = {"spearman": "Spearman", "pearson": "Pearson"}

    @abstractmethod
    def points(self, marks: Sequence[M]) -> Points: ...

    @abstractmethod
    def values(self, answer: A) -> NDArray[Any]:
        """The answer as a vector."""

    def check(self, truth: GroundTruth[L], skip: bool) -> None:
        if all(label is None for label in truth.labels):
            return
        super().check(truth, skip)
        scores = zip(truth.dataset.entries, given_scores(truth.dataset), strict=True)
        distinct = {score for entry, score in scores if entry.side != 0} - {None}  # of whole pairs
        if len(distinct) < 2:
            raise BittrueError(
                f"{truth.dataset.source}: these samples have no two scores that differ, and so no order to "
                "follow. Give more, or leave out the scores."
            )

    def measure(self, marks: Sequence[M]) -> dict[str, float]:
        return _correlations(self.points(marks))

    def estimate(self, marks: Sequence[M]) -> dict[str, Estimate]:
        points = self.points(marks)
        return statistics.bootstrap(lambda rows: _correlations(points[list(rows)]), range(len(points)), -1)

    def contrast(self, marks: Sequence[M], baseline: Sequence[M]) -> Contrast:
        ours, theirs = self.points(marks), self.points(baseline)
        return statistics.Resampled.between(
            lambda rows: _spearman(ours[list(rows)]) - _spearman(theirs[list(rows)]), len(ours), "Spearman"
        )

    def drop(self, reference: Sequence[Inference], truth: GroundTruth[L] | None) -> Drop:
        if truth is not None:
            return super().drop(reference, truth)
        return _Noise(lambda inference: self.values(self.decode(inference)), reference)

    def warnings(self, model: str, answers: Sequence[A], truth: GroundTruth[L]) -> list[str]:
        values = [self.values(answer) for answer in answers]
        if broken := sum(not np.isfinite(each).all() for each in values):
            return [f"{model} gave NaN or infinite values for {broken} samples."]
        same = len(values) >= 10 and all(np.array_equal(each, values[0]) for each in values)
        return [f"{model} gave the same answer for every sample."] * same


class _Noise:
    """Without scores: the correlation that is lost to noise, which is half of its share of the signal.

    The signal is what tells samples apart. Some models give all texts nearly the same vector.
    """

    def __init__(self, values: Callable[[Inference], NDArray[Any]], reference: Sequence[Inference]) -> None:
        self._values = values
        self._wanted = wanted = self._stacked(reference)
        self._signal = float(wanted.var(axis=0).sum() or np.square(wanted[0]).sum() or 1)

    def measured(self, actual: Sequence[Inference]) -> tuple[float, float]:
        errors = np.square(self._stacked(actual) - self._wanted).sum(axis=1)
        points = np.fmin(50 * errors / self._signal, 100)
        return float(points.mean()), statistics.Z * float(points.std()) / math.sqrt(len(points))

    def expected(self, actual: Sequence[Inference]) -> float:
        return self.measured(actual)[0]

    def _stacked(self, inferences: Sequence[Inference]) -> NDArray[np.float64]:
        return np.stack(list(map(self._values, inferences))).astype(np.float64)


def given_scores(dataset: Dataset) -> list[float | None]:
    """Of each sample, from its line or from --labels. The two texts of a pair share one."""
    listed, labels, _, limit = dataset.written
    items = [entry for entry in listed if entry.side != 1]
    if labels is not None:
        items = attach(items, labels, limit and sum(entry.side != 1 for entry in listed[:limit]))
    scores = [_score(entry) for entry in items]
    places = np.cumsum([entry.side != 1 for entry in dataset.entries]) - 1
    return [scores[place] for place in places]


def _score(entry: Entry) -> float | None:
    if entry.label is None:
        return None
    if (score := as_number(str(entry.label))) is None:
        raise BittrueError(
            f"{entry.place or entry.where}: the score {entry.label!r} is not a number. Give one; or if the "
            'model is a classifier, say kind = "classify" in the recipe\'s [task].'
        )
    return score


def _correlations(points: Points) -> dict[str, float]:
    return {"spearman": _spearman(points), "pearson": _pearson(points)}


def _spearman(points: Points) -> float:
    from scipy.stats import rankdata  # slow to import

    return _pearson(rankdata(points, axis=0)) if len(points) > 1 else math.nan


def _pearson(points: NDArray[Any]) -> float:
    """NaN where the scores have no order. A model that gives one value for all has no correlation."""
    if len(points) < 2 or not np.isfinite(points).all() or not np.ptp(points[:, 1]):
        return math.nan
    return float(np.corrcoef(points, rowvar=False)[0, 1]) if np.ptp(points[:, 0]) else 0.0
