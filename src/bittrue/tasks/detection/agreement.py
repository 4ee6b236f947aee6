"""How far a detector's boxes are from the float model's, with no labels.

It is made to be near the share of mAP that is lost. The float model's own boxes and scores are far from the
truth, so a small change is as often for the better, and counts by its square. A box that comes, goes or
changes its class counts in full, by its score. No threshold makes the figure jump.
"""

import numpy as np

from bittrue.tasks.detection.boxes import Detections, overlaps

FLOOR = 0.05  # a box weighs its score less this
OWN_ERROR = 0.2  # 1 - IoU between a good box and its object
MOST_ERROR = 0.5  # a box that is this much further off is wrong at every threshold
EMPTY = 0.25  # weight that a picture has besides its boxes, so that one faint box does not decide


def distance(answer: Detections, reference: Detections) -> float:
    from scipy.optimize import linear_sum_assignment

    first, second = (side.only(side.scores > FLOOR) for side in (answer, reference))
    a, b = (side.scores.astype(np.float64) - FLOOR for side in (first, second))
    same = (first.boxes[:, None] == second.boxes).all(axis=2)  # also if they have no area
    errors = np.hypot(OWN_ERROR, np.where(same, 0, 1 - overlaps(first.boxes, second.boxes))) - OWN_ERROR
    fits = np.maximum(1 - errors / MOST_ERROR, 0) * (first.classes[:, None] == second.classes)
    # A pair's weight is a + b. Of that, (a - b)² / (a + b) is lost to the scores, and this much is left.
    shared = fits * 4 * a[:, None] * b / (a[:, None] + b)
    total = a.sum() + b.sum()
    return max(
        0.0, round(float((total - shared[linear_sum_assignment(-shared)].sum()) / (total + EMPTY)), 12)
    )
