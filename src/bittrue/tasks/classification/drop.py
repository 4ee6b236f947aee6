"""How much top-1 a classifier loses, with labels or without."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.tasks.classification.labels import confirmed
from bittrue.tasks.statistics import mean_points
from bittrue.tasks.values import GroundTruth, Inference

RIVALS = 5  # classes that may overtake the float model's answer
LEAST_LOSS = 0.25  # of a changed answer that has no label


class Top1Drop:
    """Losses in points of top-1, against the float model's `reference`."""

    def __init__(
        self,
        scores_of: Callable[[Inference], NDArray[Any]],
        reference: Sequence[Inference],
        truth: GroundTruth[int] | None,
    ) -> None:
        from scipy.special import softmax  # slow to import

        self._scores_of = scores_of
        scores = self._scores(reference)
        self._probabilities = bool(scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-3))
        self._logits = self._as_logits(scores)
        self._rows = np.arange(len(scores))
        self._ranked = np.argsort(-scores, axis=1, kind="stable")[:, :RIVALS]
        self._labelled = truth is not None
        answers = self._rows, self._ranked[:, 0]
        if truth is None:
            # A changed answer is often no worse. It costs what the float model's own confidence says.
            belief = softmax(self._logits, axis=1)
            self._losses = np.maximum(belief[answers][:, None] - belief, LEAST_LOSS)
            self._losses[answers] = 0
        else:
            right = (np.arange(scores.shape[1]) == confirmed(truth, scores)[:, None]).astype(np.float32)
            self._losses = right[answers][:, None] - right

    def measured(self, actual: Sequence[Inference]) -> tuple[float, float]:
        return mean_points(self._losses[self._rows, self._scores(actual).argmax(axis=1)])

    def expected(self, actual: Sequence[Inference]) -> float:
        """The loss if any sample's error could befall any other: far steadier than counting changes."""
        logits, losses = (np.take_along_axis(x, self._ranked, axis=1) for x in (self._logits, self._losses))
        errors = np.take_along_axis(self._as_logits(self._scores(actual)), self._ranked, axis=1) - logits
        each = np.take_along_axis(losses, (logits[:, None] + errors).argmax(axis=2), axis=1).mean(axis=1)
        doubt = each.std() / math.sqrt(len(each)) if self._labelled else 0  # labels may flatter by luck
        return 100 * float(each.mean() + doubt)

    def _scores(self, inferences: Sequence[Inference]) -> NDArray[Any]:
        return np.stack([self._scores_of(inference) for inference in inferences])

    def _as_logits(self, scores: NDArray[Any]) -> NDArray[np.float64]:
        wide = scores.astype(np.float64)
        return np.log(np.maximum(wide, 1e-38)) if self._probabilities else wide
