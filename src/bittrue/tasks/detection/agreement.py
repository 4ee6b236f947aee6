"""How far a detector's boxes are from the float model's, with no labels.

It stands for the share of mAP that is lost. A box weighs the square of its score: it is right that often, and
is ranked among boxes that are. The float model is itself far from the truth, so a small change is as often
for the better, and counts by its square too. A box that comes, goes or changes its class counts in full.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bittrue.tasks.detection.boxes import Detections, Floats, iou
from bittrue.tasks.policy import Drop

FAINT = 0.02  # a score that weighs next to nothing
OWN_ERROR = 0.2  # 1 - IoU between a good box and its object
MOST_ERROR = 0.5  # a box that is this much further off is wrong at every threshold
EMPTY = 0.25  # weight besides the boxes', so that one doubtful box does not decide
USUAL_MAP = 0.4  # turns a share of mAP into points

Candidates = tuple[Floats, Floats]  # every box before suppression, and its score for each class


class Change(NamedTuple):
    """In the weight of two models' boxes."""

    lost: float
    total: float

    @property
    def share(self) -> float:
        return max(0.0, round(self.lost / (self.total + EMPTY), 12))


def between_answers(answer: Detections, reference: Detections) -> Change:
    from scipy.optimize import linear_sum_assignment

    changes = [Change(0, 0)]
    for number in np.union1d(answer.classes, reference.classes):
        ours, theirs = (side.only(side.classes == number) for side in (answer, reference))
        a, b = (side.scores.astype(np.float64) for side in (ours, theirs))
        shared = _shared(a[:, None], b, ours.boxes[:, None], theirs.boxes)
        changes.append(_change(a, b, shared[linear_sum_assignment(-shared)]))
    return _summed(changes)


def between_candidates(answer: Candidates, reference: Candidates) -> Change:
    """Row against row. This is steadier: it does not matter which of two like boxes suppresses the other."""
    rows, classes = np.nonzero((answer[1] > FAINT) | (reference[1] > FAINT))
    a, b = (np.fmax(scores[rows, classes].astype(np.float64), 0) for _, scores in (answer, reference))
    return _change(a, b, _shared(a, b, answer[0][rows], reference[0][rows]))


def pooled_drop(changes: Sequence[Change]) -> Drop:
    """The points that a detector of `USUAL_MAP` would lose. As in mAP, the images pool their boxes."""
    return Drop.of_share(lambda drawn: _summed(drawn).share, changes, USUAL_MAP)


def _summed(changes: Sequence[Change]) -> Change:
    return Change(*map(sum, zip(*changes, strict=True)))


def _shared(a: Floats, b: Floats, first: Floats, second: Floats) -> Floats:
    """What is left of a pair's weight, a² + b². Their scores alone cost (a - b)²."""
    apart = np.where((first == second).all(axis=-1), 0, 1 - iou(first, second))  # they may have no area
    return np.asarray(2 * a * b * np.fmax(1 - (np.hypot(OWN_ERROR, apart) - OWN_ERROR) / MOST_ERROR, 0))


def _change(a: Floats, b: Floats, shared: Floats) -> Change:
    total = float(a @ a + b @ b)
    return Change(total - float(shared.sum()), total) if np.isfinite(total) else Change(1e30, 1e30)
