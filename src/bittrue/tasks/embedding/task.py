"""The task of a model that gives each sample a vector."""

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
from bittrue.data.text.conventions import stated
from bittrue.data.text.outputs import embedding_among, pooling_fault
from bittrue.tasks.correlation import CorrelationPolicy, CorrelationPresenter, CorrelationTask, given_scores
from bittrue.tasks.statistics import Metrics
from bittrue.tasks.task import CsvFormat, GroundTruth, Inference, ModelInfo

_SAY_POOLING = 'say kind = "embed" and pooling = "mean", "cls", "max" or "last" in the recipe\'s [task]'


@dataclass(frozen=True, eq=False)
class Vector:
    values: NDArray[np.float32]

    def to_list(self) -> list[float]:
        """Nine digits are enough to give a float32 back."""
        return [float(f"{value:.9g}") for value in self.values.tolist()]


class PairLabel(NamedTuple):
    """The label that both samples of a pair have."""

    pair: int
    score: float

    def __str__(self) -> str:
        return repr(self.score)


class Pairs(GroundTruth[PairLabel]):
    def subset(self, rows: Iterable[int]) -> Self:
        """A sample whose partner is not among the rows has no label."""
        chosen, entries = dict.fromkeys(rows), self.dataset.entries
        labels: Any = [
            self.labels[r] if r + (-1 if entries[r].side else 1) in chosen else None for r in chosen
        ]
        return replace(self, labels=labels)


class _Policy(CorrelationPolicy):
    answer, deciding = "direction", "the embeddings"


class _Presenter(CorrelationPresenter):
    def describe(self, answer: Vector) -> str:
        digest = hashlib.sha256(answer.values.tobytes()).hexdigest()
        return f"{len(answer.values)} values, sha256 {digest[:8]}"

    def change(self, answer: Vector, reference: Vector) -> str:
        return f"cosine {cosine(answer.values, reference.values):.5f}"

    def agreement(self, distances: Sequence[float]) -> str:
        mean, least = 1 - float(np.mean(distances)), 1 - max(distances)
        return f"The embeddings' cosine to the baseline's is {mean:.5f} on average, and {least:.5f} at least"

    def records(self, answer: Vector, row: int) -> list[dict[str, Any]]:
        return [{"embedding": [x if math.isfinite(x) else None for x in answer.to_list()]}]


@dataclass(frozen=True)
class Embedding(CorrelationTask[Vector, PairLabel, tuple[PairLabel, Vector]]):
    feeder: Feeder = field(repr=False)
    pooling: str
    normalize: bool
    assumed: bool = field(default=False, repr=False)  # nothing states the pooling
    fault: str | None = field(default=None, repr=False)  # why it can measure noise, but give no embeddings

    needs = "a text's embedding"
    policy_type, presenter_type = _Policy, _Presenter

    @classmethod
    def of(cls, model: ModelInfo) -> Self | None:
        feeder, keys = model.dataset.feeder, model.keys
        if (found := embedding_among(model.candidates, feeder.inputs, feeder.recipe, feeder.facts)) is None:
            if not (keys and keys.kind == "embed"):
                return None
            rows, vectors = "(batch, tokens, width)", "(batch, width)"
            shape = {None: f"{rows} or {vectors}", "none": vectors}.get(keys.pooling, rows)
            raise BittrueError(
                f"the [task] of {keys.origin} needs a model that takes token ids and has a float output of "
                f"{shape}, but this has {model}. Change its kind or pooling."
            )
        known = stated(feeder.recipe, feeder.facts)
        normalize = keys.normalize if keys and keys.normalize is not None else known.get("normalize", True)
        if pooling := "none" if len(found.shape) == 2 else keys and keys.pooling:
            return cls((found,), feeder, pooling, normalize)
        fault = pooling_fault(feeder.inputs, feeder.recipe, feeder.facts)
        return cls((found,), feeder, known.get("pooling", "mean"), normalize, "pooling" not in known, fault)

    def check_pooling(self) -> None:
        """Raises unless these are the embeddings that the model's makers meant."""
        if self.fault:
            raise BittrueError(f"{self.fault}. Export the model with its pooling; or {_SAY_POOLING}.")

    @property
    def scope(self) -> str:
        return f"embeddings of {self.outputs[0].shape[-1]} values"

    @property
    def csv(self) -> CsvFormat:  # type: ignore[override]
        return CsvFormat(
            ("embedding",),
            lambda answer: [json.dumps(answer.to_list(), separators=(",", ":"))],
            lambda cells: Vector(
                np.array(json.loads(cells[0]), np.float32).reshape(self.outputs[0].shape[-1])
            ),
        )

    def read_labels(self, dataset: Dataset, offset: int) -> Pairs:
        dataset = self.read_classes(dataset, offset).dataset
        if dataset.entries[0].side is not None:
            scores = enumerate(given_scores(dataset))
            return Pairs(dataset, [None if x is None else PairLabel(row // 2, x) for row, x in scores])
        if dataset.written.labels is not None or any(entry.label is not None for entry in dataset.entries):
            warning = (
                f"the labels of {dataset.source} are not used: the model gives embeddings, which are scored "
                'on pairs of texts. If it is a classifier, say kind = "classify" in the recipe\'s [task].'
            )
            dataset = replace(dataset, label_warnings=[*dataset.label_warnings, warning])
        return Pairs.unlabelled(dataset)

    def read_classes(self, dataset: Dataset, offset: int) -> Pairs:
        self.check_pooling()
        if self.assumed:
            remark = "nothing states how the model pools its tokens, so their mean is taken. To settle it"
            dataset = replace(
                dataset, sample_warnings=[*dataset.sample_warnings, f"{remark}, {_SAY_POOLING}."]
            )
        return Pairs.unlabelled(dataset)

    def decode(self, inference: Inference) -> Vector:
        rows = self.output(inference).reshape(-1, self.outputs[0].shape[-1])
        if self.pooling != "none" and (mask := self.feeder.mask(self.feeder(inference.sample()))) is not None:
            rows = rows[mask[0, : len(rows)]]
        return Vector(pooled(rows, self.pooling, self.normalize))

    def score(self, answer: Vector, label: PairLabel) -> tuple[PairLabel, Vector]:
        return label, answer

    def aggregate(self, sample_stats: Sequence[tuple[PairLabel, Vector]]) -> Metrics:
        """The items are pairs. A sample whose partner is missing counts for nothing."""
        neighbours = pairwise(sorted(sample_stats, key=lambda stats: stats[0]))
        return super().aggregate(
            [(cosine(a.values, b.values), x.score) for (x, a), (y, b) in neighbours if x == y]
        )

    def distance(self, answer: Vector, reference: Vector) -> float:
        gap = 1 - cosine(answer.values, reference.values)
        return 1.0 if math.isnan(gap) else min(max(gap, 0.0), 1.0)


def pooled(rows: NDArray[Any], pooling: str, normalize: bool) -> NDArray[np.float32]:
    """The tokens' rows as one vector, the same on every machine. See docs/spec/preprocessing.md."""
    wide = rows.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        if not len(wide):
            vector = np.zeros(wide.shape[1])
        elif pooling == "mean":
            vector = np.cumsum(wide, axis=0)[-1] / len(wide)
        else:
            vector = wide.max(axis=0) if pooling == "max" else wide[-1 if pooling == "last" else 0]
        if normalize:
            vector = vector / (np.sqrt(_dot(vector, vector)) or 1)
        return (vector + 0.0).astype(np.float32)  # the maximum of 0 and -0 may be either


def cosine(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Two zero vectors are alike, and one is unlike any other."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        size = np.sqrt(_dot(a, a) * _dot(b, b))
        return float(_dot(a, b) / size) if size else float(np.array_equal(a, b))


def _dot(a: NDArray[np.float64], b: NDArray[np.float64]) -> Any:
    """NumPy's `sum` and `dot` add in an order that follows the CPU. `cumsum` adds from first to last."""
    return np.cumsum(a * b)[-1]
