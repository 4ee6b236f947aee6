"""From a score for every class of every box to the few that a detector answers with."""

import numpy as np
from numpy.typing import NDArray

from bittrue.tasks.detection.boxes import Detections, Floats, overlaps

LEAST_SCORE, MOST_BOXES = 0.001, 100  # as detectors are scored on COCO
_BLOCK = 256


def suppressed(boxes: Floats, scores: Floats, iou: float) -> Detections:
    """Greedy suppression within each class. Of equal scores, the earlier box and the lower class go first."""
    rows, classes = np.nonzero((scores > LEAST_SCORE) & np.isfinite(boxes).all(axis=1, keepdims=True))
    values = scores[rows, classes]
    order, kept = np.argsort(-values, kind="stable"), np.zeros(0, np.int64)

    def hides(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.bool_]:
        close = overlaps(boxes[rows[first]], boxes[rows[second]]) > iou
        return close & np.equal.outer(classes[first], classes[second])

    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        block = block[~hides(kept, block).any(axis=0)]
        alive = np.ones(len(block), bool)
        for index, hidden in enumerate(np.triu(hides(block, block), 1)):
            if alive[index]:
                alive &= ~hidden
        kept = np.concatenate([kept, block[alive]])[:MOST_BOXES]
        if len(kept) == MOST_BOXES:
            break
    return Detections(boxes[rows[kept]], values[kept], classes[kept])
