"""A detector's answer and its label. Boxes are rows of left, top, right and bottom."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.data.framing import Framing
from bittrue.tasks.values import Answer

Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True, eq=False)
class Detections(Answer):
    """The best first."""

    boxes: Floats
    scores: Floats
    classes: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.scores)

    def __eq__(self, other: object) -> bool:
        fields = ("boxes", "scores", "classes")
        return all(np.array_equal(getattr(self, name), getattr(other, name, np.nan)) for name in fields)

    def only(self, rows: Any) -> Self:
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], classes=self.classes[rows])

    def placed(self, framing: Framing) -> Self:
        """From the input's pixels to the image's."""
        shift, scale, size = (np.tile(x[::-1], 2) for x in (framing.shift, framing.scale, framing.image))
        boxes = ((self.boxes - shift) / scale).clip(0, size).astype(np.float32)
        boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])
        return replace(self, boxes=boxes, scores=self.scores.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Objects:
    """What an image shows, with the model's class numbers."""

    boxes: Floats
    classes: NDArray[np.int64]
    crowds: NDArray[np.bool_]
    difficult: bool = False  # those are VOC's difficult objects, and not regions of many

    def __str__(self) -> str:
        digest = hashlib.sha256(b"".join(x.tobytes() for x in (self.boxes, self.classes, self.crowds)))
        return f"{len(self.classes)} objects x{digest.hexdigest()[:8]}"


def with_sizes(boxes: Floats) -> NDArray[np.float64]:
    """As COCO writes them: left, top, width and height."""
    wide = boxes.astype(np.float64)
    return np.hstack([wide[:, :2], wide[:, 2:] - wide[:, :2]])


def overlaps(first: Floats, second: Floats) -> Floats:
    """The intersection over union of each of the first with each of the second."""
    return overlap(first[:, None], second)


def overlap(first: Floats, second: Floats) -> Floats:
    a, b = (np.moveaxis(boxes.astype(np.float64), -1, 0) for boxes in (first, second))
    width, height = (np.maximum(np.minimum(a[i + 2], b[i + 2]) - np.maximum(a[i], b[i]), 0) for i in (0, 1))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height
    shares: Floats = width * height / np.maximum(union, 1e-30)
    return shares
