"""The task of a model that gives each text a vector."""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.feeder import Feeder
from bittrue.data.recipe import Recipe
from bittrue.data.task_keys import TaskKeys
from bittrue.data.text.conventions import Conventions, stated
from bittrue.data.text.inputs import required_roles
from bittrue.data.text.outputs import embedding_among
from bittrue.tasks.language.correlation import Correlated, Points, given_scores
from bittrue.tasks.language.pooling import cosine, pooled
from bittrue.tasks.values import Answer, GroundTruth, Inference, Subject


@dataclass(frozen=True, eq=False)
class Vector(Answer):
    values: NDArray[np.float32]


class Half(NamedTuple):
    """The label of one text of a pair."""

    pair: int
    score: float

    def __str__(self) -> str:
        return repr(self.score)


_SAY_POOLING = 'say kind = "embed" and pooling = "mean", "cls", "max" or "last" in the recipe\'s [task]'
_ASSUMED = (
    f"nothing states how the model pools its tokens, so their mean is taken. To settle it, {_SAY_POOLING}."
)

Mark = tuple[Half, NDArray[np.float32]]


@dataclass(frozen=True)
class Pairs(GroundTruth[Half]):
    def of(self, rows: Iterable[int]) -> Self:
        """A text whose partner is not among the rows has no label."""
        chosen = list(rows)
        others, entries = set(chosen), self.dataset.entries
        whole = [row + (-1 if entries[row].side else 1) in others for row in chosen]
        return replace(
            self, labels=[self.labels[r] if w else None for r, w in zip(chosen, whole, strict=True)]
        )


@dataclass(frozen=True)
class Embedding(Correlated[Vector, Half, Mark]):
    feeder: Feeder = field(repr=False)
    pooling: str
    normalize: bool
    assumed: bool = False  # nothing states the pooling
    fault: str | None = None  # why the pooling may serve to measure noise, but not to give embeddings

    needs = "a text's embedding"
    columns = ("embedding",)
    kept, deciding = "direction", "the embeddings"

    @classmethod
    def of(cls, subject: Subject) -> Self | None:
        feeder = subject.dataset.feeder
        keys = feeder.recipe and feeder.recipe.task
        if (found := embedding_among(subject.candidates, feeder.inputs, feeder.recipe, feeder.facts)) is None:
            if keys and keys.kind == "embed":
                raise _misfit(subject, keys)
            return None
        recipe, known = feeder.recipe or Recipe(), stated(feeder.recipe, feeder.facts)
        normalize = keys.normalize if keys and keys.normalize is not None else known.get("normalize", True)
        if pooling := "none" if len(found.shape) == 2 else keys and keys.pooling:
            return cls((found,), feeder, pooling, normalize)
        fault = _pooling_fault(Conventions(required_roles(feeder.inputs, recipe), recipe, known))
        return cls((found,), feeder, known.get("pooling", "mean"), normalize, "pooling" not in known, fault)

    def vouch(self) -> None:
        """Raises unless these are the embeddings that the model's makers meant."""
        if self.fault:
            raise BittrueError(f"{self.fault}. Export the model with its pooling; or {_SAY_POOLING}.")

    @property
    def scope(self) -> str:
        return f"embeddings of {self.outputs[0].shape[-1]} values"

    @property
    def signature(self) -> str:
        return repr((self.outputs[0].name, self.pooling, self.normalize))

    def read_labels(self, dataset: Dataset, offset: int) -> Pairs:
        dataset = self.read_names(dataset, offset).dataset
        if dataset.entries[0].side is not None:
            scores = enumerate(given_scores(dataset))
            return Pairs(dataset, [None if score is None else Half(row // 2, score) for row, score in scores])
        if dataset.written.labels is not None or any(entry.label is not None for entry in dataset.entries):
            doubt = (
                f"the labels of {dataset.source} are not used: the model gives embeddings, which are scored "
                'on pairs of texts. If it is a classifier, say kind = "classify" in the recipe\'s [task].'
            )
            dataset = replace(dataset, doubts=[*dataset.doubts, doubt])
        return Pairs(dataset, [None] * len(dataset))

    def read_names(self, dataset: Dataset, offset: int) -> Pairs:
        self.vouch()
        if self.assumed:
            dataset = replace(dataset, remarks=[*dataset.remarks, _ASSUMED])
        return Pairs(dataset, [None] * len(dataset))

    def decode(self, inference: Inference) -> Vector:
        rows = inference.outputs[self.outputs[0].name]
        rows = rows.reshape(-1, rows.shape[-1])
        if self.pooling != "none" and (mask := self.feeder.mask(self.feeder(inference.sample()))) is not None:
            rows = rows[mask[0, : len(rows)]]
        return Vector(pooled(rows, self.pooling, self.normalize))

    def values(self, answer: Vector) -> NDArray[Any]:
        return answer.values

    def mark(self, answer: Vector, label: Half) -> Mark:
        return label, answer.values

    def points(self, marks: Sequence[Mark]) -> Points:
        """A text whose partner is missing counts for nothing."""
        ordered = sorted(marks, key=lambda mark: mark[0])
        found = [(cosine(a, b), one.score) for (one, a), (other, b) in pairwise(ordered) if one == other]
        return np.array(found, np.float64).reshape(-1, 2)

    def distance(self, answer: Vector, reference: Vector) -> float:
        gap = 1 - cosine(answer.values, reference.values)
        return 1.0 if math.isnan(gap) else min(max(gap, 0.0), 1.0)

    def likeness(self, distances: Sequence[float]) -> str:
        mean, least = 1 - float(np.mean(distances)), 1 - max(distances)
        return f"The embeddings' cosine to the baseline's is {mean:.5f} on average, and {least:.5f} at least"

    def change(self, answer: Vector, reference: Vector, truth: GroundTruth[Half]) -> str:
        return f"cosine {cosine(answer.values, reference.values):.5f}"

    def describe(self, answer: Vector, truth: GroundTruth[Half]) -> str:
        return (
            f"{len(answer.values)} values, sha256 {hashlib.sha256(answer.values.tobytes()).hexdigest()[:8]}"
        )

    def records(self, answer: Vector, truth: GroundTruth[Half], row: int) -> list[dict[str, Any]]:
        return [{"embedding": [x if math.isfinite(x) else None for x in _shortest(answer.values)]}]

    def to_cells(self, answer: Vector) -> list[str]:
        return [json.dumps(_shortest(answer.values), separators=(",", ":"))]

    def from_cells(self, cells: Sequence[str]) -> Vector:
        return Vector(np.array(json.loads(cells[0]), np.float32).reshape(self.outputs[0].shape[-1]))


def _pooling_fault(rules: Conventions) -> str | None:
    known = rules.stated
    if "lacking" in known:
        return str(known["lacking"])
    if rules.prefix and known.get("pools_prefix") is False:
        return "the model leaves the prefix out of its pooling (include_prompt), which bittrue cannot"
    if "pooling" not in known and (known.get("decoder") or rules.stated_side == "left"):
        return "the model is a decoder or pads on the left, and nothing states how it pools its tokens"
    return None


def _shortest(values: NDArray[np.float32]) -> list[float]:
    """Nine digits are enough to give a float32 back."""
    return [float(f"{value:.9g}") for value in values.tolist()]


def _misfit(subject: Subject, keys: TaskKeys) -> BittrueError:
    listed = ", ".join(f"{info.name!r} {info.shape}" for info in subject.outputs)
    rows, vectors = "(batch, tokens, width)", "(batch, width)"
    shape = f"{rows} or {vectors}" if keys.pooling is None else vectors if keys.pooling == "none" else rows
    return BittrueError(
        f"the [task] of {keys.origin} needs a model that takes token ids and has a float output of {shape}, "
        f"but this has {listed}. Change its kind or pooling."
    )
