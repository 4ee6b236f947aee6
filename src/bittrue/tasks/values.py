"""What passes between a task and those who use it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, NamedTuple, Self, TypeVar

from bittrue.data import Dataset
from bittrue.data.feeder import Stored
from bittrue.data.labels import short_name
from bittrue.engines.base import TensorInfo, Tensors

L = TypeVar("L")


@dataclass(frozen=True)
class Subject:
    """A model, as a task needs to see it to tell whether it is one of its own."""

    outputs: Sequence[TensorInfo]  # with the batch
    dataset: Dataset  # its feeder has the inputs and the recipe
    trial: Callable[[], Iterable[Tensors]]  # runs a few samples, and gives the outputs of each
    chosen: str | None = None  # --scores
    unaided: bool = False  # nobody has said what the outputs are, so the task must explain them all

    @property
    def candidates(self) -> list[TensorInfo]:
        """The outputs that a task may read, as they are for one sample."""
        batch = self.dataset.feeder.batch
        return [
            TensorInfo(info.name, info.shape if batch == 1 else (1, *info.shape[1:]), info.dtype)
            for info in self.outputs
            if self.chosen in (None, info.name) and (batch == 1 or info.shape[:1] == (batch,))
        ]


class Inference(NamedTuple):
    """What a model gave for one sample."""

    outputs: Tensors
    sample: Callable[[], Stored]  # reads it: boxes, for one, are placed by the image's own size


def by_sample(results: Tensors, batch: int) -> list[Tensors]:
    """One run's outputs for each sample of the batch."""
    if batch == 1:
        return [results]
    batched = {name: array for name, array in results.items() if array.shape[:1] == (batch,)}
    return [{name: array[row : row + 1] for name, array in batched.items()} for row in range(batch)]


def inferences(runs: Iterable[Tensors], dataset: Dataset, rows: Sequence[int]) -> list[Inference]:
    """Those of these rows of the dataset, from the results of their batches."""
    outputs = (each for results in runs for each in by_sample(results, dataset.feeder.batch))
    return [Inference(each, partial(dataset.read, row)) for row, each in zip(rows, outputs, strict=False)]


@dataclass(frozen=True)
class Answer:
    """What a sample's outputs say. Each task adds its own fields."""

    ms: float = field(default=math.nan, kw_only=True)  # of the inference, which a batch shares


@dataclass(frozen=True)
class GroundTruth(Generic[L]):
    """What is right for some samples of a dataset."""

    dataset: Dataset
    labels: Sequence[L | None]  # None for a sample that has none
    offset: int = 0  # --label-offset, which `labels` include

    def of(self, rows: Iterable[int]) -> Self:
        return replace(self, labels=[self.labels[row] for row in rows])

    def class_name(self, number: int | None) -> str:
        if number is None:
            return "none"
        label, names = number - self.offset, self.dataset.classes
        return short_name(names[label]) if 0 <= label < len(names) else str(number)


@dataclass(frozen=True)
class Finding:
    """A usual mistake whose correction raises the score."""

    cause: str  # such as "label offset", "color order", "normalization" or "layout"
    message: str
    value: float  # of the main metric, expected with the correction

    @property
    def top1(self) -> float:
        """A classifier's `value`."""
        return self.value


class Table(NamedTuple):
    """A part of the report. A header that starts with `>` marks a column of numbers."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
