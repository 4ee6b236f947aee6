"""The tasks of a model with a row of class scores, or with one score for two classes."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.feeder import squeezed
from bittrue.data.labels import as_classes
from bittrue.engines.base import TensorInfo
from bittrue.tasks.class_names import given_names, stated_names
from bittrue.tasks.classification import labels
from bittrue.tasks.output_facts import MismatchError, NoTaskError, OutputFacts, check_probabilities, values_of
from bittrue.tasks.policy import Drop, DropEstimator, Policy
from bittrue.tasks.presenter import Finding, Presenter, ReportTable
from bittrue.tasks.statistics import mean_points, wilson
from bittrue.tasks.task import CsvFormat, GroundTruth, Inference, ModelInfo, Task

TOP = 5
LEADERS = 10  # classes that have a chance of winning
RIVALS = 5  # classes that may overtake the float model's answer
LEAST_LOSS = 0.25  # of a changed answer that has no label
_SAY_VALUES = 'Give a recipe whose [task] has kind = "classify", and values = "logits" or "probabilities"'


@dataclass(frozen=True)
class Ranking:
    top: tuple[int, ...]  # best first; empty if a score is NaN
    scores: tuple[float, ...]

    @property
    def best(self) -> int | None:
        return self.top[0] if self.top else None

    def to_cells(self) -> list[str]:
        blanks = [""] * (TOP - len(self.top))
        return [*map(str, self.top), *blanks, *(f"{score:.9g}" for score in self.scores), *blanks]

    @classmethod
    def from_cells(cls, cells: Sequence[str]) -> Self:
        return cls(tuple(map(int, filter(None, cells[:TOP]))), tuple(map(float, filter(None, cells[TOP:]))))


def rank(scores: NDArray[Any]) -> Ranking:
    """Of equal scores the lowest index wins, so a tie is never a free hit."""
    values = scores.astype(np.float64).ravel()
    if np.isnan(values).any():
        return Ranking((), ())
    top = np.argsort(-values, kind="stable")[:TOP]
    return Ranking(tuple(top.tolist()), tuple(values[top].tolist()))


def is_scores(info: TensorInfo, batch: int) -> bool:
    """Whether an output has one row of class scores for each sample."""
    return (batch == 1 or info.shape[:1] == (batch,)) and len(squeezed(info.shape[batch > 1 :])) == 1


class _Policy(Policy["Classification"]):
    answer, deciding = "top class", "the leading scores"

    def drop(self, reference: Sequence[Inference], ground_truth: GroundTruth[int] | None) -> DropEstimator:
        from scipy.special import softmax  # slow to import

        scores = np.stack(list(map(self.task.class_scores, reference)))
        probabilities = scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-3)

        def as_logits(values: NDArray[Any]) -> NDArray[np.float64]:
            wide = values.astype(np.float64)
            return np.log(np.maximum(wide, 1e-38)) if probabilities else wide

        rows, rivals = np.arange(len(scores))[:, None], np.argsort(-scores, axis=1, kind="stable")[:, :RIVALS]
        best, logits = (rows, rivals[:, :1]), as_logits(scores)[rows, rivals]
        # What each sample would lose by answering each class.
        if ground_truth is None:
            # A changed answer is often no worse. It costs what the float model's own confidence says.
            belief = softmax(as_logits(scores), axis=1)
            losses = np.maximum(belief[best] - belief, LEAST_LOSS)
            losses[best] = 0
        else:
            right = (np.arange(scores.shape[1]) == labels.confirmed(ground_truth, scores)[:, None]).astype(
                np.float32
            )
            losses = right[best] - right

        def estimate(inferences: Sequence[Inference]) -> Drop:
            actual = np.stack(list(map(self.task.class_scores, inferences)))
            # Applying each sample's error to every other sample is far steadier than counting changes.
            errors = as_logits(actual[rows, rivals]) - logits
            each = losses[rows, rivals][rows, (logits[:, None] + errors).argmax(axis=2)].mean(axis=1)
            luck = each.std() / math.sqrt(len(each)) if ground_truth else 0  # labels may flatter it
            return Drop(
                *mean_points(losses[rows[:, 0], actual.argmax(axis=1)]), 100 * float(each.mean() + luck)
            )

        return estimate

    def decisive(self, expected: NDArray[Any], actual: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """An offset in all scores, or noise in hopeless classes, changes no answer but drowns what does."""
        if expected.size == 1:
            return expected, actual
        leaders = np.argsort(-expected)[:LEADERS]
        wanted, got = expected[leaders], actual[leaders]
        return wanted - wanted.mean(), got - got.mean()


@dataclass(frozen=True)
class ClassScore:
    label: int
    name: str
    samples: int
    top1: float
    mistaken_for: int | None


class _Presenter(Presenter["Classification"]):
    def describe(self, answer: Ranking) -> str:
        return self.ground_truth.class_name(answer.best)

    def records(self, answer: Ranking, row: int) -> list[dict[str, Any]]:
        top = [
            {"class": c, "name": self.ground_truth.class_name(c), "score": x if math.isfinite(x) else None}
            for c, x in zip(answer.top, answer.scores, strict=True)
        ]
        return [{**(top[0] if top else dict.fromkeys(("class", "name", "score"))), "top": top}]

    def warnings(self, model: str, answers: Sequence[Ranking]) -> list[str]:
        bests = Counter(answer.best for answer in answers)
        if nans := bests[None]:
            return [f"{model} gave NaN scores for {nans} samples, which count as wrong."]
        if len(bests) == 1 and len(answers) >= 10 and len(set(self.ground_truth.labels)) > 1:
            return [f"{model} gave class {answers[0].best} for every sample."]
        return []

    def details(self, answers: Sequence[Ranking]) -> tuple[dict[str, Any], list[ReportTable]]:
        worst, name = self.worst_classes(answers), self.ground_truth.class_name
        rows = [(c.name, c.samples, f"{c.top1:.0%}", name(c.mistaken_for)) for c in worst]
        table = ReportTable("Worst classes", ("Class", ">Samples", ">Top-1", "Most often taken for"), rows)
        return {"worst_classes": list(map(asdict, worst))}, [table] if rows else []

    def worst_classes(self, answers: Sequence[Ranking], count: int = 5) -> list[ClassScore]:
        """Ordered by the upper end of their intervals, so that a class with one sample is not first."""
        bests: dict[int, list[int | None]] = defaultdict(list)
        for answer, label in self.ground_truth.paired_with(answers):
            bests[label].append(answer.best)
        scores = []
        for c in sorted(bests, key=lambda c: (wilson(bests[c].count(c), len(bests[c]))[1], c)):
            if wrong := Counter(best for best in bests[c] if best != c):
                n, usual = len(bests[c]), wrong.most_common()[0][0]
                scores.append(ClassScore(c, self.ground_truth.class_name(c), n, 1 - wrong.total() / n, usual))
        return scores[:count]

    def label_offset(self, answers: Sequence[Ranking]) -> Finding | None:
        """Found if the answers are at a steady distance from the labels, which still fit when moved."""
        pairs, offset = self.ground_truth.paired_with(answers), self.ground_truth.offset
        hits = Counter(answer.best - label for answer, label in pairs if answer.best is not None)
        classes = range(self.task.classes)
        fitting = [by for by in (1, -1, -offset or 1) if all(label + by in classes for _, label in pairs)]
        if not fitting or self.ground_truth.dataset.named:  # names allow only one offset
            return None
        shift = max(fitting, key=hits.__getitem__)
        if (hits[shift] - hits[0]) / len(pairs) < 0.2 or hits[shift] < max(2 * hits[0], 3):
            return None
        top1 = hits[shift] / len(pairs)
        fix = f"with --label-offset {offset + shift}, top-1 would be {top1:.1%}"
        return Finding("label offset", f"The label offset looks wrong: {fix}.", top1)


@dataclass(frozen=True)
class Classification(Task[Ranking, int, tuple[bool, bool]]):
    needs = "one output of class scores"
    policy_type, presenter_type = _Policy, _Presenter
    metrics: ClassVar[Mapping[str, str]] = {"top1": "top-1", "top5": "top-5"}
    csv = CsvFormat(
        [f"{x}{n + 1}" for x in ("top", "score") for n in range(TOP)], Ranking.to_cells, Ranking.from_cells
    )

    @classmethod
    def of(cls, model: ModelInfo) -> Self | None:
        facts, rows = model.dataset.feeder.facts, [t for t in model.candidates if is_scores(t, 1)]
        found = [t for t in rows if OutputFacts.of(facts, t.name).whole != "index"]
        if len(found) != 1 or (
            model.all_outputs and (len(model.outputs) > 1 or found[0].dtype.kind in "biu")
        ):
            return None
        return cls((found[0],))

    @property
    def classes(self) -> int:
        return math.prod(self.outputs[0].shape)

    @property
    def scope(self) -> str:
        return f"{self.classes} classes"

    def class_scores(self, inference: Inference) -> NDArray[Any]:
        return self.output(inference).ravel()

    def decode(self, inference: Inference) -> Ranking:
        return rank(self.class_scores(inference))

    def score(self, answer: Ranking, label: int) -> tuple[bool, bool]:
        return answer.best == label, label in answer.top

    def distance(self, answer: Ranking, reference: Ranking) -> float:
        return float(answer.best != reference.best)

    def read_labels(self, dataset: Dataset, offset: int) -> GroundTruth[int]:
        return labels.read(dataset, self.classes, offset)

    def read_classes(self, dataset: Dataset, offset: int) -> GroundTruth[int]:
        return labels.read_names(dataset, self.classes, offset)

    def check_labels(self, ground_truth: GroundTruth[int], skip: bool) -> None:
        labels.check(ground_truth.dataset, self.classes, ground_truth.offset, skip)


@dataclass(frozen=True)
class Binary(Classification):
    """The score is class 1's. It wins above 0.5 if it is a probability, and above 0 if it is a logit."""

    logit: bool = False

    needs = "one float score for two classes"

    @classmethod
    def of(cls, model: ModelInfo) -> Self | None:
        if len(found := model.scalars) != 1 or (len(model.outputs) > 1 and model.chosen is None):
            return None
        dataset, keys, name = model.dataset, model.keys, found[0].name
        holds = OutputFacts.of(dataset.feeder.facts, name).whole
        declared = bool(keys and keys.kind == "classify")
        if not declared and not _allows_two_classes(dataset):
            return None
        # In calibration, folders may only group the samples.
        labelled = dataset.written.labels is not None or any(
            entry.label is not None and (not model.all_outputs or entry.place or not entry.path)
            for entry in dataset.written.entries
        )
        named = len(given_names(dataset) or stated_names(dataset, 2)) == 2
        if not (declared or labelled or named or values_of([], name) or holds == "probability"):
            if model.chosen is None:
                raise NoTaskError(
                    f"nothing says that the one number {name!r} is a class's score, so it is a regression's. "
                    f"Check it with `run` and `compare`. Or if it is a classifier's: {_SAY_VALUES}."
                )
            return None
        if (values := (keys and keys.values) or values_of([holds], name)) is None:
            error = BittrueError if declared or (labelled and not model.all_outputs) else NoTaskError
            raise error(f"nothing says whether {name!r} is a logit or a probability. {_SAY_VALUES}.")
        return cls((found[0],), values == "logits")

    @property
    def classes(self) -> int:
        return 2

    def class_scores(self, inference: Inference) -> NDArray[Any]:
        score = self.output(inference).item()
        return np.array([0 if self.logit else 1 - score, score])

    def decode(self, inference: Inference) -> Ranking:
        try:
            if not self.logit:
                check_probabilities(self.output(inference), _SAY_VALUES)
        except MismatchError as error:
            raise BittrueError(f"in the output {self.outputs[0].name!r}, {error}.") from error
        return super().decode(inference)


def _allows_two_classes(dataset: Dataset) -> bool:
    """Labels that are measurements rule out a classifier. Classes count from 0 or from 1."""
    given = {entry.label for entry in as_classes(dataset).entries} - {None}
    return len(given) <= 2 and all(x in (0, 1, 2) or not re.fullmatch(r"[-+0-9.e]+", str(x)) for x in given)
