"""The task protocol: how a model's outputs are scored.

    outputs ─decode─▶ answer ─score, with the label─▶ sample stats ─aggregate─▶ metrics
                         └─distance, to the float model's answer─▶ agreement

A task must write `decode`. All else has a default, down to the intervals and the paired test. What only
the quantizer asks is in `policy.py`, and what only people see is in `presenter.py`.
"""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.dataset import Entry, SampleError
from bittrue.data.feeder import Stored
from bittrue.data.labels import attach, short_name
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.inference.loop import by_sample
from bittrue.tasks.policy import Policy
from bittrue.tasks.presenter import Presenter
from bittrue.tasks.statistics import Means, Metrics

A = TypeVar("A")  # an answer
L = TypeVar("L")  # a label. Its `str` is written to the predictions file, and must tell any two apart.
S = TypeVar("S")  # one sample's stats


@dataclass(frozen=True)
class ModelInfo:
    """What a task sees of a model, to decide whether it applies."""

    outputs: Sequence[TensorInfo]  # with the batch axis
    dataset: Dataset  # its feeder has the inputs and the recipe
    sample_outputs: Callable[[], Iterable[Tensors]] = tuple  # runs a few samples
    chosen: str | None = None  # --scores
    all_outputs: bool = False  # the task must explain every output, since the user chose none

    @property
    def candidates(self) -> list[TensorInfo]:
        """The outputs that a task may read, with their shapes for one sample."""
        batch = self.dataset.feeder.batch
        return [
            TensorInfo(info.name, info.shape if batch == 1 else (1, *info.shape[1:]), info.dtype)
            for info in self.outputs
            if self.chosen in (None, info.name) and (batch == 1 or info.shape[:1] == (batch,))
        ]

    @property
    def scalars(self) -> list[TensorInfo]:
        """The candidates that are one float."""
        return [t for t in self.candidates if math.prod(t.shape) == 1 and t.dtype.kind not in "biu"]

    @property
    def keys(self) -> TaskKeys | None:
        """The recipe's [task]."""
        return self.dataset.feeder.recipe.task if self.dataset.feeder.recipe else None

    def __str__(self) -> str:
        return ", ".join(f"{info.name!r} {info.shape}" for info in self.outputs)


class Inference(NamedTuple):
    """A model's outputs for one sample."""

    outputs: Tensors
    sample: Callable[[], Stored]  # reads the sample: boxes, for one, are scaled to its own size


def inferences(runs: Iterable[Tensors], dataset: Dataset, rows: Sequence[int]) -> list[Inference]:
    """Those of these rows of the dataset, from the results of their batches."""
    outputs = (each for results in runs for each in by_sample(results, dataset.feeder))
    return [Inference(each, partial(dataset.read, row)) for row, each in zip(rows, outputs, strict=False)]


@dataclass(frozen=True)
class GroundTruth(Generic[L]):
    """The labels of a dataset's samples. `dataset.classes` names the classes."""

    dataset: Dataset
    labels: Sequence[L | None]  # None for a sample that has none
    offset: int = 0  # --label-offset, which `labels` include

    @classmethod
    def unlabelled(cls, dataset: Dataset, offset: int = 0) -> Self:
        return cls(dataset, [None] * len(dataset), offset)

    @property
    def labelled(self) -> bool:
        return any(label is not None for label in self.labels)

    def subset(self, rows: Iterable[int]) -> Self:
        return replace(self, labels=[self.labels[row] for row in rows])

    def paired_with(self, answers: Sequence[A]) -> list[tuple[A, L]]:
        """Each answer that has a label, with it."""
        return [(a, label) for a, label in zip(answers, self.labels, strict=True) if label is not None]

    def class_name(self, number: int | None) -> str:
        if number is None:
            return "none"
        label, names = number - self.offset, self.dataset.classes
        return short_name(names[label]) if 0 <= label < len(names) else str(number)


class CsvFormat(NamedTuple):
    """An answer in the predictions file. `read` resumes a run, and raises ValueError for damaged cells."""

    columns: Sequence[str]
    write: Callable[[Any], list[str]]
    read: Callable[[Sequence[str]], Any]


def _json_cell(answer: Any) -> list[str]:
    """Text stays legible, but for the characters that would end the line."""
    text = json.dumps(answer, ensure_ascii=False)
    return [re.sub("[\x7f-\x9f\u2028\u2029\ud800-\udfff]", lambda c: f"\\u{ord(c[0]):04x}", text)]


@dataclass(frozen=True)
class Task(ABC, Generic[A, L, S]):
    """A task for one model. It is pickled to reach a cluster's workers."""

    outputs: tuple[TensorInfo, ...]  # those that it reads, with their shapes for one sample

    # JSON keys, and their names in a sentence. Each is a fraction, higher is better, and the first decides.
    metrics: ClassVar[Mapping[str, str]] = {"accuracy": "accuracy"}
    needs: ClassVar[str] = "other outputs"  # what `of` looks for, as in "one output of class scores"
    policy_type: ClassVar[type[Policy[Any]]] = Policy
    presenter_type: ClassVar[type[Presenter[Any]]] = Presenter
    csv: ClassVar[CsvFormat] = CsvFormat(("answer",), _json_cell, lambda cells: json.loads(cells[0]))

    @abstractmethod
    def decode(self, inference: Inference) -> A:
        """One sample's answer. All stay in memory, so keep it small."""

    def score(self, answer: A, label: L) -> Any:
        """One sample's stats. For the default `aggregate`, a value from 0 to 1 for each of `metrics`."""
        return answer == label

    def aggregate(self, sample_stats: Sequence[S]) -> Metrics:
        """The metrics of these samples. Override it where they are not means, as mAP is not."""
        return Means(list(self.metrics), sample_stats)

    def distance(self, answer: A, reference: A) -> float:
        """From 0 for the same answer to 1 for quite another. By default `reference` serves as the label."""
        label: Any = reference
        if self.sample_value(self.score(reference, label)) < 1 - 1e-6:
            raise BittrueError(
                f"{type(self).__name__}: an answer does not score 1 with itself as the label, so it cannot "
                "be compared with the float model's. Write distance(self, answer, reference)."
            )
        return 1 - self.sample_value(self.score(answer, label))

    @classmethod
    def of(cls, model: ModelInfo) -> Self | None:
        """The task for this model, or None if it is of another kind."""
        return cls(tuple(model.candidates)) if model.candidates else None

    def read_labels(self, dataset: Dataset, offset: int) -> GroundTruth[Any]:
        """By default each sample's label as text, from --labels or from its own line or row."""
        listed, labels, _, limit = dataset.written
        entries = dataset.entries if labels is None else attach(list(listed), labels, limit)[: len(dataset)]
        # A label with no place is a folder's name, and folders may only group the samples.
        given = [None if isinstance(e.label, str) and not e.place else e.label for e in entries]
        return GroundTruth(dataset, [None if label is None else str(label) for label in given])

    def check_labels(self, ground_truth: GroundTruth[L], skip: bool) -> None:
        """Raise if the labels cannot give a true score. With `skip`, unreadable samples need none."""
        if ground_truth.labelled:
            labelled_entries(ground_truth.dataset, ground_truth.labels, skip)

    def read_classes(self, dataset: Dataset, offset: int) -> GroundTruth[L]:
        """For `predict`: the classes' names, without the labels."""
        return GroundTruth.unlabelled(dataset)

    def with_min_score(self, min_score: float) -> Self:
        """For `predict`: the task whose answers hold all that has this score, and no more."""
        return self

    @property
    def scope(self) -> str:
        """What a baseline must have in common with the model, as in "10 classes"."""
        return self.needs

    # No task overrides the rest.

    @property
    def policy(self) -> Policy[Any]:
        return self.policy_type(self)

    def presenter(self, ground_truth: GroundTruth[L]) -> Presenter[Any]:
        return self.presenter_type(self, ground_truth)

    @property
    def metric(self) -> str:
        return next(iter(self.metrics))

    @property
    def metric_name(self) -> str:
        return self.metrics[self.metric]

    @property
    def signature(self) -> str:
        """All that decides the answers, so that a run resumes only with the same: the fields in its repr."""
        settings = [getattr(self, field.name) for field in fields(self)[1:] if field.repr]
        names = [info.name for info in self.outputs]
        return repr((*names, *settings)) if settings else " ".join(names)

    def output(self, inference: Inference) -> NDArray[Any]:
        """The first of `outputs`."""
        return inference.outputs[self.outputs[0].name]

    def sample_value(self, stats: S) -> float:
        """The main metric of one sample. It is 1 if there was nothing to get right."""
        return 1.0 if math.isnan(value := self.aggregate([stats]).value) else value


AnyTask = Task[Any, Any, Any]


def labelled_entries(dataset: Dataset, labels: Sequence[object], skip: bool) -> list[Entry]:
    """Raises for a sample with no label. With `skip`, an unreadable one is left for its reader to report."""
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
