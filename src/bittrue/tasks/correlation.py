"""What embeddings and rerankers share: graded labels, and how well a model's values correlate with them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.dataset import Entry
from bittrue.data.labels import attach
from bittrue.data.text.columns import as_number
from bittrue.tasks.policy import Drop, DropEstimator, Policy
from bittrue.tasks.presenter import Presenter
from bittrue.tasks.statistics import Metrics, Z
from bittrue.tasks.task import A, AnyTask, GroundTruth, Inference, L, S, Task


@dataclass(frozen=True)
class CorrelationTask(Task[A, L, S]):
    """Its answers have `values`, a vector."""

    metrics: ClassVar[Mapping[str, str]] = {"spearman": "Spearman", "pearson": "Pearson"}

    def aggregate(self, sample_stats: Sequence[Any]) -> Metrics:
        """From the model's value and the given score of each item."""
        return Metrics(_correlations, np.array(sample_stats, np.float64).reshape(-1, 2), lowest=-1)

    def check_labels(self, ground_truth: GroundTruth[L], skip: bool) -> None:
        super().check_labels(ground_truth, skip)
        dataset = ground_truth.dataset
        scores = zip(dataset.entries, given_scores(dataset), strict=True) if ground_truth.labelled else ()
        if scores and len({score for entry, score in scores if entry.side != 0} - {None}) < 2:
            raise BittrueError(
                f"{dataset.source}: these samples have no two scores that differ, and so no order to "
                "follow. Give more, or leave out the scores."
            )


class CorrelationPolicy(Policy[AnyTask]):
    def unlabelled_drop(self, reference: Sequence[Inference]) -> DropEstimator:
        """Noise costs a correlation half of its power over the signal's.

        The signal is the variance between samples, since some models give all nearly the same vector.
        """

        def stacked(inferences: Sequence[Inference]) -> NDArray[np.float64]:
            return np.stack([self.task.decode(each).values for each in inferences]).astype(np.float64)

        def estimate(actual: Sequence[Inference]) -> Drop:
            each = np.fmin(50 * np.square(stacked(actual) - wanted).sum(axis=1) / signal, 100)
            return Drop(points := float(each.mean()), Z * float(each.std()) / math.sqrt(len(each)), points)

        wanted = stacked(reference)
        signal = float(wanted.var(axis=0).sum() or np.square(wanted[0]).sum() or 1)
        return estimate


class CorrelationPresenter(Presenter[AnyTask]):
    def warnings(self, model: str, answers: Sequence[Any]) -> list[str]:
        if broken := sum(not np.isfinite(answer.values).all() for answer in answers):
            return [f"{model} gave NaN or infinite values for {broken} samples."]
        if len(answers) >= 10 and all(np.array_equal(x.values, answers[0].values) for x in answers):
            return [f"{model} gave the same answer for every sample."]
        return []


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


def _correlations(points: NDArray[np.float64]) -> dict[str, float]:
    from scipy.stats import rankdata  # slow to import

    ranks = rankdata(points, axis=0) if len(points) > 1 else points
    return {"spearman": _pearson(ranks), "pearson": _pearson(points)}


def _pearson(points: NDArray[Any]) -> float:
    """NaN where the scores have no order. A model that gives one value for all has no correlation."""
    if len(points) < 2 or not np.isfinite(points).all() or not np.ptp(points[:, 1]):
        return math.nan
    return float(np.corrcoef(points, rowvar=False)[0, 1]) if np.ptp(points[:, 0]) else 0.0
