"""How much top-1 a classifier loses, with labels or without."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bittrue.tasks.classification.labels import confirmed
from bittrue.tasks.policy import Drop, DropEstimator, Policy
from bittrue.tasks.statistics import mean_points
from bittrue.tasks.task import GroundTruth, Inference

if TYPE_CHECKING:
    from bittrue.tasks.classification.task import Classification  # noqa: F401 - the base names it

LEADERS = 10  # classes that have a chance of winning
RIVALS = 5  # classes that may overtake the float model's answer
LEAST_LOSS = 0.25  # of a changed answer that has no label


class Top1Policy(Policy["Classification"]):
    answer, deciding = "top class", "the leading scores"

    def drop(self, reference: Sequence[Inference], ground_truth: GroundTruth[int] | None) -> DropEstimator:
        from scipy.special import softmax  # slow to import

        scores = np.stack(list(map(self.task.class_scores, reference)))
        probabilities = scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-3)

        def as_logits(values: NDArray[Any]) -> NDArray[np.float64]:
            wide = values.astype(np.float64)
            return np.log(np.maximum(wide, 1e-38)) if probabilities else wide

        rows, rivals = np.arange(len(scores))[:, None], np.argsort(-scores, axis=1, kind="stable")[:, :RIVALS]
        best, logits = (rows, rivals[:, :1]), as_logits(scores)[rows, rivals]
        # What each sample would lose by answering each class.
        if ground_truth is None:
            # A changed answer is often no worse. It costs what the float model's own confidence says.
            belief = softmax(as_logits(scores), axis=1)
            losses = np.maximum(belief[best] - belief, LEAST_LOSS)
            losses[best] = 0
        else:
            right = (np.arange(scores.shape[1]) == confirmed(ground_truth, scores)[:, None]).astype(
                np.float32
            )
            losses = right[best] - right

        def estimate(inferences: Sequence[Inference]) -> Drop:
            actual = np.stack(list(map(self.task.class_scores, inferences)))
            # Applying each sample's error to every other sample is far steadier than counting changes.
            errors = as_logits(actual[rows, rivals]) - logits
            each = losses[rows, rivals][rows, (logits[:, None] + errors).argmax(axis=2)].mean(axis=1)
            luck = each.std() / math.sqrt(len(each)) if ground_truth else 0  # labels may flatter it
            return Drop(
                *mean_points(losses[rows[:, 0], actual.argmax(axis=1)]), 100 * float(each.mean() + luck)
            )

        return estimate

    def decisive(self, expected: NDArray[Any], actual: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """An offset in all scores, or noise in hopeless classes, changes no answer but drowns what does."""
        if expected.size == 1:
            return expected, actual
        leaders = np.argsort(-expected)[:LEADERS]
        wanted, got = expected[leaders], actual[leaders]
        return wanted - wanted.mean(), got - got.mean()
