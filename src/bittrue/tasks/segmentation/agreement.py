"""How far a segmenter's masks are from the float model's, with no labels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.tasks.segmentation.maps import Maps
from bittrue.tasks.segmentation.masks import Mask, Overlap, Totals, overlap
from bittrue.tasks.statistics import Resampled, Z
from bittrue.tasks.values import Inference

WEIGHTY = 0.05  # the share of a picture from which a class counts in full
PIXELS = 1 << 14  # of each map that are looked at


def distance(answer: Mask, reference: Mask) -> float:
    """1 - mIoU, in which the background counts as one class, and a speck for little."""
    _, both, either, _ = overlap(answer.classes, reference.classes)
    return float(
        np.average(1 - both / either, weights=np.minimum(either / (answer.height * answer.width), WEIGHTY))
    )


class BelievedDrop:
    """The mIoU that is lost if each pixel's class is as likely as the float model believes.

    Most pixels that change lie on an edge, where the new class is as likely as the old, and cost nothing.
    """

    def __init__(self, maps: Maps, reference: Sequence[Inference]) -> None:
        self._maps, self._step = maps, math.ceil(math.sqrt(math.prod(maps.size) / PIXELS))
        self._beliefs = [self._belief(inference) for inference in reference]
        self._own = self._totals(reference)
        # The many classes that are barely believed in would dilute the loss.
        self._said = np.unique([self._scores(inference).argmax(axis=0) for inference in reference])

    def measured(self, actual: Sequence[Inference]) -> tuple[float, float]:
        theirs = self._totals(actual)
        contrast = Resampled.between(
            lambda rows: self._miou(theirs, rows) - self._miou(self._own, rows), len(actual), "mIoU"
        )
        low, high = contrast.interval
        return contrast.drop, 50 * (high - low)

    def expected(self, actual: Sequence[Inference]) -> float:
        drop, doubt = self.measured(actual)
        return drop + doubt / Z

    def _miou(self, totals: Totals, rows: Sequence[int]) -> float:
        both, either = (counts[self._said] for counts in totals.of(rows)[1:3])
        return float(np.mean(both / np.maximum(either, 1e-9)))

    def _scores(self, inference: Inference) -> NDArray[np.float32]:
        scores = self._maps.scores(inference.outputs)[:, :: self._step, :: self._step]
        return scores.reshape(len(scores), -1)

    def _belief(self, inference: Inference) -> NDArray[np.float32]:
        scores = self._scores(inference)
        weights = np.exp(scores - scores.max(axis=0)) if self._maps.logits else scores.clip(1e-9)
        belief: NDArray[np.float32] = weights / weights.sum(axis=0)
        return belief

    def _totals(self, inferences: Sequence[Inference]) -> Totals:
        pairs = zip(inferences, self._beliefs, strict=True)
        return Totals([_expected(self._scores(x).argmax(axis=0), belief) for x, belief in pairs])


def _expected(answer: NDArray[Any], belief: NDArray[np.float32]) -> Overlap:
    classes, labelled = len(belief), belief.sum(axis=1, dtype=np.float64)
    both = np.bincount(answer, belief[answer, np.arange(len(answer))], classes)
    return Overlap(
        np.arange(classes), both, np.bincount(answer, minlength=classes) + labelled - both, labelled
    )
