"""How far a segmenter's masks are from the float model's, with no labels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.tasks.segmentation.maps import Maps
from bittrue.tasks.segmentation.masks import Mask, Overlap, Totals, overlap
from bittrue.tasks.statistics import bootstrap
from bittrue.tasks.values import Inference

WEIGHTY = 0.05  # the share of an image from which a class counts in full
SPECK = 0.5  # the same over all images, as a share of one
USUAL_MIOU = 0.6  # turns a share of mIoU into points
PIXELS = 1 << 14  # of each map that are looked at


def distance(answer: Mask, reference: Mask) -> float:
    """1 - mIoU, in which the background counts as one class, and a speck for little."""
    _, both, either, _ = overlap(answer.classes, reference.classes)
    return float(
        np.average(1 - both / either, weights=np.minimum(either / (answer.height * answer.width), WEIGHTY))
    )


class BelievedDrop:
    """The points of mIoU that a model of `USUAL_MIOU` would lose.

    A pixel that changes costs the float model's belief in its old class, less that in its new one. Most lie
    on an edge, where the two are as likely, and cost nothing.
    """

    def __init__(self, maps: Maps, reference: Sequence[Inference]) -> None:
        self._maps, self._step = maps, math.ceil(math.sqrt(math.prod(maps.size) / PIXELS))
        self._beliefs = [self._belief(inference) for inference in reference]

    def measured(self, actual: Sequence[Inference]) -> tuple[float, float]:
        pairs = zip(actual, self._beliefs, strict=True)
        totals = Totals([_believed(self._scores(x).argmax(axis=0), belief) for x, belief in pairs])
        speck = SPECK * self._beliefs[0].shape[1]

        def lost(rows: Sequence[int]) -> dict[str, float]:
            _, both, either, _ = totals.of(rows)
            weights = np.minimum(either, speck)
            return {"share": float(np.average(1 - both / np.maximum(either, 1e-9), weights=weights))}

        share, (low, high) = bootstrap(lost, range(len(actual)))["share"]
        return 100 * USUAL_MIOU * share, 50 * USUAL_MIOU * (high - low)

    def expected(self, actual: Sequence[Inference]) -> float:
        return self.measured(actual)[0]

    def _scores(self, inference: Inference) -> NDArray[np.float32]:
        scores = self._maps.scores(inference.outputs)[:, :: self._step, :: self._step]
        return scores.reshape(len(scores), -1)

    def _belief(self, inference: Inference) -> NDArray[np.float32]:
        scores = self._scores(inference)
        weights = np.exp(scores - scores.max(axis=0)) if self._maps.logits else scores.clip(1e-9)
        belief: NDArray[np.float32] = weights / weights.sum(axis=0)
        return belief


def _believed(answer: NDArray[Any], belief: NDArray[np.float32]) -> Overlap:
    own, classes = belief.argmax(axis=0), len(belief)
    regret = belief.max(axis=0) - belief[answer, np.arange(len(answer))]
    areas = np.bincount(own, minlength=classes)
    taken, given = (np.bincount(side, regret, classes) for side in (own, answer))
    return Overlap(np.arange(classes), areas - taken, areas + given, areas)
