"""How much top-1 a classifier loses, with labels or without."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bittrue.errors import BittrueError
from bittrue.quantizer.layers import Floats

RIVALS = 5  # classes that may overtake the float model's answer
LEAST_LOSS = 0.25  # of a changed answer that has no label


class Drop:
    """Losses in points of top-1, against the float model's `scores`."""

    def __init__(self, scores: Floats, labels: Sequence[int] | None) -> None:
        self._probabilities = bool(scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-3))
        self._logits = self._as_logits(scores)
        self._rows = np.arange(len(scores))
        self._ranked = np.argsort(-scores, axis=1, kind="stable")[:, :RIVALS]
        self.labelled = labels is not None
        answers = self._rows, self._ranked[:, 0]
        if labels is None:
            # A changed answer is often no worse. It costs what the float model's own confidence says.
            belief = softmax(self._logits, axis=1)
            self._losses = np.maximum(belief[answers][:, None] - belief, LEAST_LOSS)
            self._losses[answers] = 0
        else:
            right = (np.arange(scores.shape[1]) == np.array(labels)[:, None]).astype(np.float32)
            self._losses = right[answers][:, None] - right

    def measured(self, scores: Floats) -> tuple[float, float]:
        """The loss on these samples, and the half-width of its 95% interval."""
        losses = self._losses[self._rows, scores.argmax(axis=1)]
        spread = math.sqrt(float(np.square(losses - losses.mean()).sum()) + 1)  # as if one more had changed
        return 100 * float(losses.mean()), 196 * spread / len(losses)

    def expected(self, scores: Floats) -> float:
        """The loss if any sample's error could befall any other: far steadier than counting changes."""
        logits, losses = (np.take_along_axis(x, self._ranked, axis=1) for x in (self._logits, self._losses))
        errors = np.take_along_axis(self._as_logits(scores), self._ranked, axis=1) - logits
        each = np.take_along_axis(losses, (logits[:, None] + errors).argmax(axis=2), axis=1).mean(axis=1)
        doubt = each.std() / math.sqrt(len(each)) if self.labelled else 0  # labels may flatter by luck
        return 100 * float(each.mean() + doubt)

    def _as_logits(self, scores: Floats) -> NDArray[np.float64]:
        wide = scores.astype(np.float64)
        return np.log(np.maximum(wide, 1e-38)) if self._probabilities else wide


def checked_labels(labels: Sequence[int], offset: int, scores: Floats, source: str) -> list[int]:
    """The labels as the model's classes, unless the float model shows that they are not."""
    classes, answers = np.array(labels) + offset, scores.argmax(axis=1)
    hits = {shift: float(np.mean(classes + shift == answers)) for shift in (0, 1, -1)}
    best = max(hits, key=hits.__getitem__)
    if classes.min() >= 0 and classes.max() < scores.shape[1] and hits[0] >= max(hits[best] / 2, 0.1):
        return [int(label) for label in classes]
    remedy = (
        f"Pass --label-offset {offset + best}"
        if hits[best] > 2 * hits[0]
        else "Check them, --classes and --preprocess"
    )
    raise BittrueError(
        f"{source}: the labels run from {min(labels)} to {max(labels)}, and the float model, which has "
        f"{scores.shape[1]} classes, matches {hits[0]:.0%} of them. {remedy}."
    )
