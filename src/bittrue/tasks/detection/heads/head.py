"""What every head offers, and what it has to go by."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from bittrue.data.framing import Pair
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.tasks.detection.boxes import Detections, Floats
from bittrue.tasks.detection.suppression import suppressed

DEFAULT_IOU = 0.65
MOST_FRACTION = 4  # a box may reach past its picture, but no model's boxes all end within four pixels


class Evidence(NamedTuple):
    outputs: Sequence[TensorInfo]
    size: Pair  # of the input
    trial: Sequence[Tensors]  # the outputs of a few samples, or of none


class Head(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """Of the outputs that it reads."""

    @property
    def classes(self) -> int | None:
        """How many, if the outputs tell."""

    @property
    def gaps(self) -> bool:
        """Whether such models keep the gaps of the labels' ids in their class numbers."""

    @property
    def typical(self) -> bool:
        """Whether the outputs are as the family's own, and not merely readable."""

    def __call__(self, outputs: Tensors) -> Detections:
        """In the input's pixels."""


class Dense(ABC):
    """A head that gives every box, and leaves the choice among them to us."""

    iou: float
    gaps = False

    @abstractmethod
    def candidates(self, outputs: Tensors) -> tuple[Floats, Floats]:
        """The boxes, and each one's score for each class."""

    def __call__(self, outputs: Tensors) -> Detections:
        return suppressed(*self.candidates(outputs), self.iou)
