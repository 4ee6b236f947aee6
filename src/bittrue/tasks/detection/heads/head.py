"""The base of the heads, and the formats of their scores and boxes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

import numpy as np

from bittrue.core.facts import Facts
from bittrue.data.image.framing import Pair
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.tasks.detection.boxes import Candidates, Detections, Floats, suppressed
from bittrue.tasks.output_facts import MismatchError, OutputFacts, check_probabilities
from bittrue.tasks.presenter import MIN_SCORE

DEFAULT_IOU = 0.65
_MOST_FRACTION = 2  # no model's boxes all end within two pixels of the corner
_FAR = 2  # a box's centre is never this many sides from the image's
_MANY = 16  # of this many logits, some lie outside 0..1


class HeadInfo(NamedTuple):
    """What is known of a detector, to choose the format of its head by."""

    tensors: Sequence[TensorInfo]  # the outputs
    size: Pair  # of the input
    facts: Facts
    named: int = 0  # how many classes have names
    extra: int = 0  # columns that end each row: keypoints, or a mask's coefficients

    def facts_of(self, name: str) -> OutputFacts:
        return OutputFacts.of(self.facts, name)


class ScoreFormat(NamedTuple):
    """What a head's scores are."""

    logits: bool
    certain: bool  # the graph bounds them, or the recipe calls them logits

    @classmethod
    def of(cls, stated: str | None, found: str | None) -> "ScoreFormat":
        logits = (stated or found) == "logits"
        return cls(logits, stated == "logits" if logits else found == "probabilities")

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(1 / (1 + np.exp(-scores.clip(-80, 80)))) if self.logits else scores

    def check(self, scores: Floats, way_out: str) -> None:
        if not self.logits:
            check_probabilities(
                scores, f'If they are logits, set values = "logits"; {way_out}', bounded=self.certain
            )
        elif not self.certain and scores.size >= _MANY and ((scores >= 0) & (scores <= 1)).all():
            raise MismatchError(
                "the scores pass no sigmoid, yet all lie in 0..1. "
                'Set values = "probabilities" or values = "logits"'
            )


class BoxFormat(NamedTuple):
    """How four columns make a box."""

    order: str
    fractions: bool
    size: Pair
    proved: bool = False  # the graph proves the units

    @classmethod
    def of(cls, order: str, stated: str | None, traced: str | None, usual: str, size: Pair) -> "BoxFormat":
        units = stated or traced or usual
        return cls(order, units == "fractions", size, units == traced)

    @property
    def unit(self) -> tuple[int, int]:
        return self.size[::-1] if self.fractions else (1, 1)

    def __call__(self, columns: Floats) -> Floats:
        """Corners, in the input's pixels."""
        first, second = columns[:, :2], columns[:, 2:]
        if self.order == "yxyx":
            first, second = first[:, ::-1], second[:, ::-1]
        elif self.order == "xywh":
            second = first + second
        elif self.order == "cxcywh":
            first, second = first - second / 2, first + second / 2
        boxes = np.hstack([first, second])
        return boxes * (self.unit * 2) if self.fractions else boxes

    def check(self, columns: Floats, scores: Floats) -> None:
        """Only boxes that people would see count, since nothing trains the others."""
        shown = columns[(scores >= MIN_SCORE) & np.isfinite(columns).all(axis=1) & columns.any(axis=1)]
        if not len(shown):
            return
        boxes, sides = self(shown), np.array(self.size[::-1])
        if (boxes[:, 2:] - boxes[:, :2] < -0.05 * np.abs(boxes).max()).any():
            raise MismatchError(
                f"read as {self.order}, a box's width or height is negative. "
                'If it has another form, set order to "xyxy", "yxyx", "xywh" or "cxcywh"'
            )
        if self.proved:
            return
        if not self.fractions and boxes.max() < _MOST_FRACTION < sides.min() / 4:
            raise MismatchError('the boxes end within two pixels of the corner. Set units = "fractions"')
        if (np.abs((boxes[:, :2] + boxes[:, 2:]) / 2 / sides - 0.5) > _FAR).any():
            way_out = (
                'Set units = "pixels"'
                if self.fractions
                else "Check the head, its columns and the input's size"
            )
            raise MismatchError(f"a box lies far outside the image, at {boxes.max():.0f}. {way_out}")


def units_of(known: OutputFacts, axis: int, start: int, kinds: Sequence[str]) -> str | None:
    """Those that the graph proves for the four columns from `start`."""
    if known.box == (axis, start):
        return known.units
    return "fractions" if {*kinds} == {"probability"} else None


@dataclass(frozen=True)
class Head(ABC):
    names: Sequence[str]  # of the outputs that it reads
    classes: int | None  # how many, if the outputs tell
    score_format: ScoreFormat
    _: KW_ONLY
    gaps: bool = False  # such models keep the gaps of the labels' ids in their class numbers
    typical: bool = True  # the outputs are as the family's own, and not merely readable
    extra: int = field(default=0, repr=False)  # as in `HeadInfo`

    @property
    def unit(self) -> tuple[int, int]:
        """What turns the model's x and y into the input's pixels."""
        return 1, 1

    @abstractmethod
    def check(self, outputs: Tensors) -> None:
        """Raises MismatchError if these values refute a part of the format that the graph did not prove."""

    @abstractmethod
    def __call__(self, outputs: Tensors, min_score: float | None = None) -> Detections:
        """In the input's pixels, and with all from `min_score`."""


@dataclass(frozen=True)
class DenseHead(Head):
    """A head that gives every box, and leaves non-maximum suppression to us."""

    iou: float | None

    @abstractmethod
    def candidates(self, outputs: Tensors) -> Candidates:
        """Every row."""

    def __call__(self, outputs: Tensors, min_score: float | None = None) -> Detections:
        return suppressed(self.candidates(outputs), self.iou or DEFAULT_IOU, min_score)
