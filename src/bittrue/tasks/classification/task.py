"""The task of a model with a row of class scores."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.data import Dataset
from bittrue.data.feeder import squeezed
from bittrue.data.labels import as_classes, name_key
from bittrue.engines.base import TensorInfo
from bittrue.tasks.classification import labels, mistakes
from bittrue.tasks.classification.drop import Top1Drop
from bittrue.tasks.classification.ranking import TOP, Ranking, rank
from bittrue.tasks.names import given_names, stated_names, were_given
from bittrue.tasks.proofs import Proof
from bittrue.tasks.statistics import Estimate, Paired, wilson
from bittrue.tasks.task import Task
from bittrue.tasks.values import Finding, GroundTruth, Inference, Subject, Table

LEADERS = 10  # the classes that have a chance of winning

Hits = tuple[bool, bool]  # whether the label is first, and among the first five


def is_scores(info: TensorInfo, batch: int) -> bool:
    """Whether an output has one row of class scores for each sample."""
    if batch > 1 and info.shape[:1] != (batch,):
        return False
    return len(squeezed(info.shape[batch > 1 :])) == 1


def _may_name(dataset: Dataset, names: Sequence[str]) -> bool:
    """False for class folders in quite other words than these names, as synsets are."""
    plain = as_classes(dataset)
    known = {name_key(part) for name in names for part in (name, *name.split(","), name.partition(" ")[0])}
    return not plain.guessed_classes or not known.isdisjoint(map(name_key, plain.classes))


@dataclass(frozen=True)
class Classification(Task[Ranking, int, Hits]):
    needs = "one output of class scores"
    metrics: ClassVar[Mapping[str, str]] = {"top1": "top-1", "top5": "top-5"}
    columns = tuple(f"{title}{n + 1}" for title in ("top", "score") for n in range(TOP))
    kept = "top class"

    @classmethod
    def of(cls, subject: Subject) -> Self | None:
        facts = subject.dataset.feeder.facts
        found = [
            t for t in subject.candidates if is_scores(t, 1) and Proof.of(facts, t.name).whole != "index"
        ]
        if len(found) != 1 or (
            subject.unaided and (len(subject.outputs) > 1 or found[0].dtype.kind in "biu")
        ):
            return None
        return cls((found[0],))

    @property
    def classes(self) -> int:
        return math.prod(self.outputs[0].shape)

    @property
    def scope(self) -> str:
        return f"{self.classes} classes"

    @property
    def signature(self) -> str:
        return self.outputs[0].name

    def scores(self, inference: Inference) -> NDArray[Any]:
        """One for each class."""
        return inference.outputs[self.outputs[0].name].ravel()

    def read_labels(self, dataset: Dataset, offset: int) -> GroundTruth[int]:
        stated = self._stated(dataset, offset)
        dataset = as_classes(dataset, stated if stated and _may_name(dataset, stated) else ())
        if len(dataset.classes) == self.classes >= -offset and not dataset.named:
            # These are all of the model's classes, so the offset moves the labels and not the names.
            dataset = replace(dataset, classes=[*[""] * -offset, *dataset.classes[max(offset, 0) :]])
        numbers = [
            entry.label + offset if isinstance(entry.label, int) else None for entry in dataset.entries
        ]
        return GroundTruth(dataset, numbers, offset)

    def read_names(self, dataset: Dataset, offset: int) -> GroundTruth[int]:
        if names := given_names(dataset):
            offset = 0 if len(names) == self.classes else offset
            labels.check_count(names, self.classes, offset, labels.LIST)
        elif names := self._stated(dataset, 0):
            offset = 0
        else:
            dataset = self.read_labels(dataset, offset).dataset
            # Folders that are not all of the classes do not tell their numbers.
            names = list(dataset.classes) if len(dataset.classes) + offset == self.classes else []
        return GroundTruth(replace(dataset, classes=names), [None] * len(dataset), offset)

    def _stated(self, dataset: Dataset, offset: int) -> list[str]:
        """The model's own names, unless the user gives others."""
        names = [] if given_names(dataset) else stated_names(dataset, self.classes, offset)
        if names and were_given(dataset):
            labels.check_count(names, self.classes, offset, f"{labels.LIST} that the model was built with")
        return names if len(names) + offset == self.classes else []

    def check(self, truth: GroundTruth[int], skip: bool) -> None:
        labels.check(truth.dataset, self.classes, truth.offset, skip)

    def decode(self, inference: Inference) -> Ranking:
        return rank(self.scores(inference))

    def mark(self, answer: Ranking, label: int) -> Hits:
        return answer.best == label, label in answer.top

    def measure(self, marks: Sequence[Hits]) -> dict[str, float]:
        return {key: estimate.value for key, estimate in self.estimate(marks).items()}

    def estimate(self, marks: Sequence[Hits]) -> dict[str, Estimate]:
        counts = zip(self.metrics, map(sum, zip(*marks, strict=True)), strict=True)
        return {key: Estimate(hits / len(marks), wilson(hits, len(marks))) for key, hits in counts}

    def contrast(self, marks: Sequence[Hits], baseline: Sequence[Hits]) -> Paired:
        counts = Counter((ours[0], theirs[0]) for ours, theirs in zip(marks, baseline, strict=True))
        return Paired(counts[True, True], counts[True, False], counts[False, True], counts[False, False])

    def distance(self, answer: Ranking, reference: Ranking) -> float:
        return float(answer.best != reference.best)

    def drop(self, reference: Sequence[Inference], truth: GroundTruth[int] | None) -> Top1Drop:
        return Top1Drop(self.scores, reference, truth)

    def decisive(self, expected: NDArray[Any], actual: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """An offset in all scores, or noise in hopeless classes, changes no answer but drowns what does."""
        if expected.size == 1:
            return expected, actual
        leaders = np.argsort(-expected)[:LEADERS]
        wanted, got = expected[leaders], actual[leaders]
        return wanted - wanted.mean(), got - got.mean()

    def describe(self, answer: Ranking, truth: GroundTruth[int]) -> str:
        return truth.class_name(answer.best)

    def records(self, answer: Ranking, truth: GroundTruth[int], row: int) -> list[dict[str, Any]]:
        top = [
            {
                "class": number,
                "name": truth.class_name(number),
                "score": score if math.isfinite(score) else None,
            }
            for number, score in zip(answer.top, answer.scores, strict=True)
        ]
        return [{**(top[0] if top else dict.fromkeys(("class", "name", "score"))), "top": top}]

    def to_cells(self, answer: Ranking) -> list[str]:
        blanks = [""] * (TOP - len(answer.top))
        return [*map(str, answer.top), *blanks, *(f"{score:.9g}" for score in answer.scores), *blanks]

    def from_cells(self, cells: Sequence[str]) -> Ranking:
        top, scores = filter(None, cells[:TOP]), filter(None, cells[TOP:])
        return Ranking(tuple(map(int, top)), tuple(map(float, scores)))

    def mislabelling(self, answers: Sequence[Ranking], truth: GroundTruth[int]) -> Finding | None:
        return mistakes.label_offset(answers, truth, self.classes)

    def warnings(self, model: str, answers: Sequence[Ranking], truth: GroundTruth[int]) -> list[str]:
        bests = Counter(answer.best for answer in answers)
        if nans := bests[None]:
            return [f"{model} gave NaN scores for {nans} samples, which count as wrong."]
        if len(bests) == 1 and len(answers) >= 10 and len(set(truth.labels)) > 1:
            return [f"{model} gave class {answers[0].best} for every sample."]
        return []

    def details(
        self, answers: Sequence[Ranking], truth: GroundTruth[int]
    ) -> tuple[dict[str, Any], list[Table]]:
        worst = mistakes.worst_classes(answers, truth)
        rows = [(c.name, c.samples, f"{c.top1:.0%}", truth.class_name(c.mistaken_for)) for c in worst]
        table = Table("Worst classes", ("Class", ">Samples", ">Top-1", "Most often taken for"), rows)
        return {"worst_classes": list(map(asdict, worst))}, [table] if rows else []
