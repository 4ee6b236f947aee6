"""A detector's answer, its label, and non-maximum suppression. A box is its left, top, right and bottom."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.data.image.framing import Framing
from bittrue.tasks.presenter import MIN_SCORE

Floats = NDArray[np.floating[Any]]

LEAST_SCORE = 0.001  # as detectors are scored on COCO
MOST_BOXES = 100  # of each class in an image; COCO ignores the rest
_MOST_CANDIDATES = 30_000  # for mAP, as in Ultralytics: a badly quantized model has a million


@dataclass(frozen=True, eq=False)
class Detections:
    """The best first."""

    boxes: Floats
    scores: Floats
    classes: NDArray[np.int64]
    extras: NDArray[Any] | None = None  # for each box: its keypoints, or its mask

    def __len__(self) -> int:
        return len(self.scores)

    def __eq__(self, other: object) -> bool:
        fields = ("boxes", "scores", "classes", "extras") if len(self) else ("scores",)
        return all(np.array_equal(getattr(self, name), getattr(other, name, np.nan)) for name in fields)

    def only(self, rows: Any) -> Self:
        extras = None if self.extras is None else self.extras[rows]
        return type(self)(self.boxes[rows], self.scores[rows], self.classes[rows], extras)

    def best(self, min_score: float | None) -> Self:
        """Of boxes in any order that need no suppression, those that an answer has."""
        found = self.only((self.scores > LEAST_SCORE) & np.isfinite(self.boxes).all(axis=1))
        found = found.only(np.argsort(-found.scores, kind="stable"))
        return found.only(_is_wanted(np.arange(len(found)), found.scores, min_score))

    def shifted(self, by: int) -> Self:
        return replace(self, classes=self.classes + by)

    def to_cells(self) -> list[str]:
        extras = np.zeros((len(self), 0)) if self.extras is None else self.extras
        rows = np.column_stack([self.classes, self.scores, self.boxes, extras])
        return [";".join(" ".join(f"{value:.9g}" for value in row) for row in rows)]

    @classmethod
    def from_cells(cls, cells: Sequence[str]) -> Self:
        rows = [box.split() for box in cells[0].split(";") if box]
        classes, values = np.hsplit(np.array(rows or np.zeros((0, 6)), np.float64), [1])
        scores, boxes, extras = np.hsplit(values.astype(np.float32), [1, 5])
        boxes = boxes.reshape(len(rows), 4)
        return cls(boxes, scores[:, 0], classes[:, 0].astype(np.int64), extras if extras.size else None)

    def in_image(self, framing: Framing) -> Self:
        """From the input's pixels to the image's."""
        shift, scale, size = (np.tile(x[::-1], 2) for x in (framing.shift, framing.scale, framing.image))
        boxes = ((self.boxes - shift) / scale).clip(0, size).astype(np.float32)
        boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])
        return replace(self, boxes=boxes, scores=self.scores.astype(np.float32))


class Candidates(NamedTuple):
    """Every box of a dense head, before suppression."""

    boxes: Floats
    scores: Floats  # for each class
    extras: Floats | None = None

    def at(self, rows: NDArray[np.int64], classes: NDArray[np.int64]) -> Detections:
        extras = None if self.extras is None else self.extras[rows]
        return Detections(self.boxes[rows], self.scores[rows, classes], classes, extras)


@dataclass(frozen=True, eq=False)
class Objects:
    """What an image shows, with the model's class numbers."""

    boxes: Floats
    classes: NDArray[np.int64]
    crowds: NDArray[np.bool_]
    difficult: bool = False  # those are VOC's difficult objects, and not regions of many
    extras: NDArray[Any] | None = None  # as in `Detections`
    areas: Floats | None = None  # with `sigmas`, they say how near a keypoint must be
    sigmas: tuple[float, ...] = ()

    def __str__(self) -> str:
        digest = hashlib.sha256(b"".join(x.tobytes() for x in (self.boxes, self.classes, self.crowds)))
        if self.extras is not None:
            digest.update(repr((self.extras.tolist(), np.asarray(self.areas).tolist(), self.sigmas)).encode())
        return f"{len(self.classes)} objects x{digest.hexdigest()[:8]}"


def with_sizes(boxes: Floats) -> NDArray[np.float64]:
    """As COCO writes them: left, top, width and height."""
    wide = boxes.astype(np.float64)
    return np.hstack([wide[:, :2], wide[:, 2:] - wide[:, :2]])


def iou(first: Floats, second: Floats) -> Floats:
    """Intersection over union, with broadcasting."""
    a, b = (np.moveaxis(boxes.astype(np.float64), -1, 0) for boxes in (first, second))
    width, height = (np.maximum(np.minimum(a[i + 2], b[i + 2]) - np.maximum(a[i], b[i]), 0) for i in (0, 1))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height
    shares: Floats = width * height / np.maximum(union, 1e-30)
    return shares


def _is_wanted(rank: Any, score: Any, min_score: float | None) -> Any:
    """An answer has the best hundred boxes, and all from `min_score`. For mAP, all confident ones."""
    return (rank < MOST_BOXES) | (score >= (MIN_SCORE if min_score is None else min_score))


def suppressed(candidates: Candidates, max_iou: float, min_score: float | None = None) -> Detections:
    """Greedy suppression within each class. Of equal scores, the earlier box and the lower class go first."""
    boxes, scores, _ = candidates
    rows, classes = np.nonzero((scores > LEAST_SCORE) & np.isfinite(boxes).all(axis=1, keepdims=True))
    order = np.argsort(-scores[rows, classes], kind="stable")[
        : _MOST_CANDIDATES if min_score is None else None
    ]
    rows, classes = rows[order], classes[order]
    found, alive = Detections(boxes[rows], scores[rows, classes], classes), np.ones(len(rows), bool)
    kept, counts = list[int](), Counter[int]()
    for index, number in enumerate(classes.tolist()):
        if not _is_wanted(len(kept), found.scores[index], min_score):
            break
        if alive[index] and (min_score is not None or counts[number] < MOST_BOXES):
            kept.append(index)
            counts[number] += 1
            rivals = np.flatnonzero(alive & (classes == number))
            alive[rivals] = ~(iou(found.boxes[index], found.boxes[rivals]) > max_iou)
    return candidates.at(rows[kept], classes[kept])
