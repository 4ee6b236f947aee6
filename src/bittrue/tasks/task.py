"""The protocol of a task. `eval`, the budget search and the report know no more of one than this.

    outputs ─decode─▶ answer ─mark, with the label─▶ mark ─measure, over all samples─▶ metrics
                         └─distance, to the float model's answer─▶ agreement

A metric need not be a mean: a mark is whatever `measure` needs of one sample, such as its matched boxes or
its confusion counts. Intervals and the paired comparison then come from drawing marks again.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from numpy.typing import NDArray
from PIL import Image

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.dataset import Entry, SampleError
from bittrue.engines.base import TensorInfo
from bittrue.tasks import drawing, statistics
from bittrue.tasks.statistics import Contrast, Estimate
from bittrue.tasks.values import Answer, Finding, GroundTruth, Inference, Subject, Table

A = TypeVar("A", bound=Answer)
L = TypeVar("L")  # a label. Its `str` stands in the predictions file, and must tell any two apart.
M = TypeVar("M")  # a mark

SHOWN = 0.25  # the least score of a box that people see


class Drop(Protocol):
    """The points of the main metric that a model loses to the float one, on the same samples."""

    def measured(self, actual: Sequence[Inference]) -> tuple[float, float]:
        """The loss on these samples, and the half-width of its 95% interval."""

    def expected(self, actual: Sequence[Inference]) -> float:
        """The loss to count on for other samples."""


@dataclass(frozen=True)
class Task(ABC, Generic[A, L, M]):
    """A task for one model. It travels to a cluster."""

    outputs: tuple[TensorInfo, ...]  # those that it reads, as they are for one sample

    needs: ClassVar[str]  # what `of` looks for: "one output of class scores"
    metrics: ClassVar[
        Mapping[str, str]
    ]  # JSON keys and their names in a sentence. The first is the main one.
    columns: ClassVar[Sequence[str]]  # an answer's, in the predictions file
    kept: ClassVar[str] = "answer"  # as in "98% keep their answer"
    deciding: ClassVar[str] = "the leading scores"  # what `decisive` picks
    good_enough: ClassVar[float] = 0.9  # above this main metric, no mistake is looked for
    noticeable: ClassVar[float] = 0  # a larger distance makes an answer another one
    placed: ClassVar[bool] = False  # answers lie on the image, and each is partly right

    @classmethod
    @abstractmethod
    def of(cls, subject: Subject) -> Self | None:
        """The task for this model, or None if it is of another kind."""

    @abstractmethod
    def read_labels(self, dataset: Dataset, offset: int) -> GroundTruth[L]:
        """Make sense of `dataset.written`."""

    @abstractmethod
    def decode(self, inference: Inference) -> A: ...

    @abstractmethod
    def mark(self, answer: A, label: L) -> M: ...

    @abstractmethod
    def measure(self, marks: Sequence[M]) -> dict[str, float]:
        """Each of `metrics` as a fraction, higher being better. A mark may occur several times."""

    @abstractmethod
    def distance(self, answer: A, reference: A) -> float:
        """How far an answer has moved: from 0 for the same to 1 for quite another."""

    @abstractmethod
    def describe(self, answer: A, truth: GroundTruth[L]) -> str:
        """A few words, to stand under the sample's image."""

    @abstractmethod
    def to_cells(self, answer: A) -> list[str]:
        """One for each of `columns`, on one line."""

    @abstractmethod
    def from_cells(self, cells: Sequence[str]) -> A:
        """The reverse, for resuming. Raises ValueError for damaged cells."""

    # What follows works for any task. Override it where one knows better.

    @property
    def metric(self) -> str:
        """The main metric's key."""
        return next(iter(self.metrics))

    @property
    def metric_name(self) -> str:
        return self.metrics[self.metric]

    @property
    def scope(self) -> str:
        """What a baseline must share with the model: "10 classes"."""
        return self.needs

    @property
    def signature(self) -> str:
        """All that decides its answers, for the digests in a predictions file."""
        return repr(self)

    def check(self, truth: GroundTruth[L], skip: bool) -> None:
        """Raise if the labels cannot give a true score. With `skip`, unreadable samples need none."""
        if any(label is not None for label in truth.labels):
            refuse_gaps(truth.dataset, truth.labels, skip)

    def estimate(self, marks: Sequence[M]) -> dict[str, Estimate]:
        return statistics.bootstrap(self.measurer(marks), range(len(marks)))

    def measurer(self, marks: Sequence[M]) -> Callable[[Sequence[int]], dict[str, float]]:
        """`measure` for any rows of these marks. An interval calls it 400 times."""
        return lambda rows: self.measure([marks[row] for row in rows])

    def contrast(self, marks: Sequence[M], baseline: Sequence[M]) -> Contrast:
        """The main metric of two models, on the same samples."""
        ours, theirs = self.measurer(marks), self.measurer(baseline)
        return statistics.Resampled.between(
            lambda rows: ours(rows)[self.metric] - theirs(rows)[self.metric], len(marks), self.metric_name
        )

    def credit(self, mark: M) -> float:
        """How right one sample is, from 0 to 1. It steers the diagnosis, and marks the report's images."""
        return 1.0 if math.isnan(value := self.measure([mark])[self.metric]) else value

    def drop(self, reference: Sequence[Inference], truth: GroundTruth[L] | None) -> Drop:
        """For the budget search. With a `truth`, every sample has a label."""
        return _MetricDrop(self, [self.decode(inference) for inference in reference], truth)

    def loss(self, distance: float) -> float:
        """The points of the main metric that answers at this mean distance may have lost."""
        return 100 * distance

    def likeness(self, distances: Sequence[float]) -> str:
        """Where no two answers are quite the same: how near these are to the baseline's, in a sentence."""
        return ""

    def change(self, answer: A, reference: A, truth: GroundTruth[L]) -> str:
        """A few words on how an answer has moved, to stand beside the sample's text."""
        return f"{self.describe(reference, truth)} → {self.describe(answer, truth)}"

    def decisive(self, expected: NDArray[Any], actual: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Of a sample's lone output, flat and before any Softmax or Sigmoid: the part that decides."""
        return expected, actual

    def mislabelling(self, answers: Sequence[A], truth: GroundTruth[L]) -> Finding | None:
        """A usual mistake in the labels, which explains a low score."""
        return None

    def warnings(self, model: str, answers: Sequence[A], truth: GroundTruth[L]) -> list[str]:
        return []

    def details(self, answers: Sequence[A], truth: GroundTruth[L]) -> tuple[dict[str, Any], list[Table]]:
        """Finer figures, such as each class's: as JSON keys, and as tables for people."""
        return {}, []

    def figures(self, marks: Sequence[M], truth: GroundTruth[L]) -> list[dict[str, Any]]:
        """For each class: `class`, `name`, how much of it the labels have, and some of `metrics`."""
        return []

    def read_names(self, dataset: Dataset, offset: int) -> GroundTruth[L]:
        """For showing answers: the classes' names, with or without the labels."""
        return self.read_labels(dataset, offset)

    def showing(self, least: float) -> Self:
        """For `predict`: the task whose answers lack nothing that has this score."""
        return self

    def sure(self, answer: A, least: float) -> A:
        """The part of an answer that has at least this score."""
        return answer

    def draw(self, image: Image.Image, answer: A, truth: GroundTruth[L], zoom: float) -> None:
        """On the sample's image, which has been resized by `zoom`."""
        drawing.legend(image, [(self.describe(answer, truth), drawing.colour_of(0))])

    def records(self, answer: A, truth: GroundTruth[L], row: int) -> list[dict[str, Any]]:
        """What `predict` writes as JSON."""
        return [dict(zip(self.columns, self.to_cells(answer), strict=True))]


@dataclass(frozen=True)
class _MetricDrop(Generic[A, L, M]):
    """With labels, the fall of the main metric. Without, how far the answers moved."""

    task: Task[A, L, M]
    reference: Sequence[A]
    truth: GroundTruth[L] | None

    def measured(self, actual: Sequence[Inference]) -> tuple[float, float]:
        answers = [self.task.decode(inference) for inference in actual]
        if self.truth is None:
            pairs = zip(answers, self.reference, strict=True)
            return statistics.mean_points([self.task.distance(*pair) for pair in pairs])
        ours, theirs = (
            [
                self.task.mark(a, label)
                for a, label in zip(side, self.truth.labels, strict=True)
                if label is not None
            ]
            for side in (answers, self.reference)
        )
        contrast = self.task.contrast(ours, theirs)
        low, high = contrast.interval
        return contrast.drop, 50 * (high - low)

    def expected(self, actual: Sequence[Inference]) -> float:
        drop, doubt = self.measured(actual)
        return drop + (doubt / statistics.Z if self.truth else 0)  # labels may flatter by luck


def refuse_gaps(dataset: Dataset, labels: Sequence[object], skip: bool) -> list[Entry]:
    """The samples that have a label. With `skip`, a raw file that has lost its end is left to the reader."""
    for row, (entry, label) in enumerate(zip(dataset.entries, labels, strict=True)):
        if label is None and (not skip or _readable(dataset, row)):
            raise BittrueError(f"{entry.where} has no label, though other samples do. Give it one.")
    return [entry for entry, label in zip(dataset.entries, labels, strict=True) if label is not None]


def _readable(dataset: Dataset, row: int) -> bool:
    try:
        dataset[row]
    except SampleError:
        return False
    return True
