"""From a score for every class of every box to the few that a detector answers with."""

from collections import Counter
from typing import Any

import numpy as np

from bittrue.tasks.detection.boxes import Detections, Floats, overlap
from bittrue.tasks.detection.precision import MOST_BOXES
from bittrue.tasks.task import SHOWN

LEAST_SCORE = 0.001  # as detectors are scored on COCO
_MOST_CANDIDATES = 30_000  # for mAP, as in Ultralytics: a spoiled model has a million


def is_wanted(rank: Any, score: Any, least: float | None) -> Any:
    """An answer has the best hundred boxes, and all with a score of `least`. For mAP, all confident ones."""
    return (rank < MOST_BOXES) | (score >= (SHOWN if least is None else least))


def suppressed(boxes: Floats, scores: Floats, iou: float, least: float | None = None) -> Detections:
    """Greedy suppression within each class. Of equal scores, the earlier box and the lower class go first."""
    rows, classes = np.nonzero((scores > LEAST_SCORE) & np.isfinite(boxes).all(axis=1, keepdims=True))
    order = np.argsort(-scores[rows, classes], kind="stable")[: _MOST_CANDIDATES if least is None else None]
    rows, classes = rows[order], classes[order]
    found, alive = Detections(boxes[rows], scores[rows, classes], classes), np.ones(len(rows), bool)
    kept, counts = list[int](), Counter[int]()
    for index, number in enumerate(classes.tolist()):
        if not is_wanted(len(kept), found.scores[index], least):
            break
        if alive[index] and (least is not None or counts[number] < MOST_BOXES):
            kept.append(index)
            counts[number] += 1
            rivals = np.flatnonzero(alive & (classes == number))
            alive[rivals] = ~(overlap(found.boxes[index], found.boxes[rivals]) > iou)
    return found.only(np.array(kept, np.int64))
