"""How far a detector's boxes are from the float model's, with no labels.

It stands for the share of mAP that is lost. A box weighs the square of its score: it is right that often, and
is ranked among boxes that are. The float model is itself far from the truth, so a small change is as often
for the better, and counts by its square too. A box that comes, goes or changes its class counts in full.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bittrue.tasks.detection.boxes import Candidates, Detections, Floats, iou
from bittrue.tasks.policy import Drop

FAINT = 0.02  # a score that weighs next to nothing
OWN_ERROR = 0.2  # 1 - IoU between a good box and its object
MOST_ERROR = 0.5  # a box that is this much further off is wrong at every threshold
EMPTY = 0.25  # weight besides the boxes', so that one doubtful box does not decide
USUAL_MAP = 0.4  # turns a share of mAP into points

# For each pair of rows: how much further the first is expected to be from the truth than the second.
AddedError = Callable[[Detections, Detections], Floats]


class Change(NamedTuple):
    """In the weight of two models' boxes."""

    lost: float
    total: float

    @property
    def share(self) -> float:
        return max(0.0, round(self.lost / (self.total + EMPTY), 12))


def added_by(overlap: Floats) -> Floats:
    """The error that is added by a change which leaves this IoU."""
    return np.asarray(np.hypot(OWN_ERROR, 1 - overlap) - OWN_ERROR)


def box_error(ours: Detections, theirs: Detections) -> Floats:
    return _box_error(ours.boxes, theirs.boxes)


def between_answers(answer: Detections, reference: Detections, error: AddedError = box_error) -> Change:
    """The boxes decide which rows are pairs."""
    from scipy.optimize import linear_sum_assignment

    a, b = (side.scores.astype(np.float64) for side in (answer, reference))
    pairs = [np.zeros((2, 0), np.int64)]
    for number in np.intersect1d(answer.classes, reference.classes):
        ours, theirs = (np.flatnonzero(side.classes == number) for side in (answer, reference))
        shared = _shared(
            a[ours, None], b[theirs], _box_error(answer.boxes[ours, None], reference.boxes[theirs])
        )
        rows, columns = linear_sum_assignment(-shared)
        pairs.append(np.array([ours[rows], theirs[columns]]))
    ours, theirs = np.hstack(pairs)
    return _change(a, b, _shared(a[ours], b[theirs], error(answer.only(ours), reference.only(theirs))))


def between_candidates(answer: Candidates, reference: Candidates, error: AddedError = box_error) -> Change:
    """Row against row. This is steadier: it does not matter which of two like boxes suppresses the other."""
    rows, classes = np.nonzero((answer.scores > FAINT) | (reference.scores > FAINT))
    ours, theirs = answer.at(rows, classes), reference.at(rows, classes)
    a, b = (np.fmax(side.scores.astype(np.float64), 0) for side in (ours, theirs))
    # Only the boxes of faint pairs are compared, since a badly quantized model has a million.
    errors, clear = box_error(ours, theirs), np.flatnonzero(np.minimum(a, b) > FAINT)
    errors[clear] = error(ours.only(clear), theirs.only(clear))
    return _change(a, b, _shared(a, b, errors))


def pooled_drop(changes: Sequence[Change]) -> Drop:
    """The points that a detector of `USUAL_MAP` would lose. As in mAP, the images pool their boxes."""
    return Drop.of_share(lambda drawn: _summed(drawn).share, changes, USUAL_MAP)


def _summed(changes: Sequence[Change]) -> Change:
    return Change(*map(sum, zip(*changes, strict=True)))


def _box_error(first: Floats, second: Floats) -> Floats:
    return added_by(np.where((first == second).all(axis=-1), 1, iou(first, second)))  # they may have no area


def _shared(a: Floats, b: Floats, error: Floats) -> Floats:
    """What is left of a pair's weight, a² + b². Their scores alone cost (a - b)²."""
    return np.asarray(2 * a * b * np.fmax(1 - error / MOST_ERROR, 0))


def _change(a: Floats, b: Floats, shared: Floats) -> Change:
    total = float(a @ a + b @ b)
    return Change(total - float(shared.sum()), total) if np.isfinite(total) else Change(1e30, 1e30)
