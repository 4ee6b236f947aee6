"""The accuracy check: gathering evidence on a candidate at each listed size, for the rule to judge.

Outputs that no task explains are measured a part at a time: one SQNR over boxes in pixels and scores would be
the boxes' alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.engines.base import Tensors
from bittrue.graph.edit import dims
from bittrue.graph.traits import PRODUCTS, RESHAPES
from bittrue.quantizer.layers import activations, name_of
from bittrue.quantizer.search.candidate import Candidate
from bittrue.quantizer.search.comparator import Comparison, FloatComparator, energies
from bittrue.tasks.drift import Drift, drift_of
from bittrue.verdict import Distance, Evidence, Loss, Rule, SampleErrors

UNLIKE = 8  # the ratio of sizes at which an output's columns are judged apart
FAINT = 0.25  # energy that scores have in each sample besides their own, so that finding nothing is no noise
SQUASHES = ("HardSigmoid", "Sigmoid", "Softmax")


@dataclass(frozen=True)
class Part:
    name: str  # for people
    tensor: str
    where: NDArray[np.bool_]
    floor: float  # `FAINT` for scores, and else 0


class EvidenceCollector:
    """Turns a comparison with float into the evidence that the rule takes."""

    def __init__(self, comparator: FloatComparator) -> None:
        self.comparator, task = comparator, comparator.task
        self._drop = task.policy.drop(comparator.reference, None) if task else None
        explained = (
            {info.name for info in task.outputs}
            if task and task.policy.can_judge(comparator.reference)
            else set()
        )
        rest = set(comparator.outputs) - explained if explained else set(comparator.compared)
        values = [value for value in comparator.comparable if value.name in rest]
        self._parts = [part for value in values for part in _parts_of(value, comparator.expected)]
        self._choices = [] if explained else _choices(comparator.model.graph)

    def __call__(self, measured: Comparison) -> Evidence:
        comparator, task = self.comparator, self.comparator.task
        deciding = task and task.policy.deciding and (task.policy.deciding, measured.deciding)
        changed = {
            name: float(np.mean(self._rows(measured.results, name) != self._rows(comparator.expected, name)))
            for name in self._choices
        }
        return Evidence(
            comparator.where,
            list(self._losses(measured)),
            deciding or None,
            {part.name: self._errors(part, measured) for part in self._parts},
            changed,
            list(self._drifts(measured)),
            {name: db for name, db in measured.sqnr.items() if name in comparator.compared},
            [name for name in measured.constant if name in comparator.compared],
        )

    def harm(self, measured: Comparison) -> float:
        """The error in what the evidence is about, as one figure that adds up over sources of noise."""
        if self._parts:
            errors = (self._errors(part, measured) for part in self._parts)
            return float(
                np.mean([10 ** (-db / 10) for each in errors for db, _ in each.by_band(typical=True)])
            )
        if (task := self.comparator.task) and task.policy.shows_every_error and self._drop:
            return max(self._drop(measured.inferences).expected, 0)
        return 10 ** (measured.ranking_error / 10)

    def _losses(self, measured: Comparison) -> Iterator[Loss]:
        if (task := self.comparator.task) and self._drop:
            points, margin, expected = self._drop(measured.inferences)
            expected = max(expected, 0)
            least = max(points - margin, task.policy.least(expected, len(measured.inferences)))
            yield Loss(task.metric_name, expected, min(least, expected), coarse=task.policy.coarse)

    def _errors(self, part: Part, measured: Comparison) -> SampleErrors:
        expected, actual = (
            self._rows(side, part.tensor, part.where) for side in (self.comparator.expected, measured.results)
        )
        signal, noise = np.array([energies(*pair) for pair in zip(expected, actual, strict=True)]).T
        finite = np.nan_to_num(expected, posinf=0, neginf=0)
        variation = np.square(finite - finite.mean(axis=0), dtype=np.float64).sum(axis=1)
        variation *= len(finite) / max(len(finite) - 1, 1)
        amplitudes = self.comparator.amplitudes[: len(signal)]
        if part.floor:  # scores count from their mean, since a guess of one half is never far off
            signal = np.square(finite - finite.mean(), dtype=np.float64).sum(axis=1)
        return SampleErrors(signal + part.floor, noise, amplitudes, variation + part.floor)

    def _rows(
        self, results: Sequence[Any], name: str, where: NDArray[np.bool_] | None = None
    ) -> NDArray[Any]:
        return self.comparator.rows([x[name] if where is None else x[name][where] for x in results], name)

    def _drifts(self, measured: Comparison) -> Iterator[Drift]:
        if lengths := self.comparator.samples.state_lengths:
            for name in self.comparator.compared:
                actual, expected = (
                    np.split(np.stack([results[name] for results in side]), np.cumsum(lengths)[:-1])
                    for side in (measured.results, self.comparator.expected)
                )
                yield drift_of(name, zip(actual, expected, strict=True))


class AccuracyCheck:
    """A candidate's distance from float. There is a comparator for each listed size, the greatest first."""

    def __init__(self, comparators: Sequence[FloatComparator], rule: Rule) -> None:
        self._collectors, self._rule = list(map(EvidenceCollector, comparators)), rule
        self._comparators = {each.where: each for each in comparators}
        self._known: WeakKeyDictionary[Candidate, Distance] = WeakKeyDictionary()
        self.greatest, self.batches = comparators[0], sum(len(each.samples) for each in comparators)

    def __call__(self, candidate: Candidate) -> Distance:
        if candidate not in self._known:
            evidence = (collect(collect.comparator.of(candidate)) for collect in self._collectors)
            self._known[candidate] = self._rule.distance(evidence)
        return self._known[candidate]

    def comparator_for(self, distance: Distance) -> FloatComparator:
        """That of the size at which it was found."""
        return self._comparators[distance.where]


def _choices(graph: ir.Graph) -> list[str]:
    """The outputs, if all come from an ArgMax. Beside scores, a choice among faint ones is no matter."""

    def chooses(value: ir.Value | None) -> bool:
        node = value.producer() if value else None
        passes = node is not None and node.op_type in ("Cast", "Identity", "Transpose", *RESHAPES)
        return node is not None and (
            chooses(node.inputs[0]) if passes else node.op_type in ("ArgMax", "ArgMin")
        )

    return [name_of(value) for value in graph.outputs] if all(map(chooses, graph.outputs)) else []


def _parts_of(value: ir.Value, expected: Sequence[Tensors]) -> Iterator[Part]:
    """Each tensor that a Concat put into `value`, with its small columns apart from its large ones."""
    tensor, origins = name_of(value), list[ir.Value]()
    values = np.stack([results[tensor] for results in expected]).astype(np.float32, copy=False)
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    labels, small = _origins(value, origins), _small_columns(values)
    for label, origin in enumerate(origins):
        own = labels == label
        name = repr(tensor) if len(origins) == 1 else f"{origin.name!r} in {tensor!r}"
        sides = {f"the small values of {name}": own & small, f"the large values of {name}": own & ~small}
        for text, where in (sides if all(map(np.any, sides.values())) else {name: own}).items():
            if where.any():
                scores = values[:, where].min() >= 0 and values[:, where].max() <= 1 and _is_squashed(origin)
                yield Part(text, tensor, where, FAINT * scores)


def _is_squashed(value: ir.Value) -> bool:
    """Whether it may hold scores: it is no float, or a Sigmoid or the like follows its last layer."""
    waiting, seen = [value], {value}
    while waiting:
        if (node := waiting.pop().producer()) and node.op_type not in PRODUCTS:
            if node.op_type in SQUASHES:
                return True
            waiting += (fresh := {*activations(node)} - seen)
            seen |= fresh
    return value.dtype != ir.DataType.FLOAT


def _origins(value: ir.Value, names: list[ir.Value]) -> NDArray[Any]:
    """For each element, the place in `names` of the tensor that it was moved from."""
    node = value.producer()
    inputs = [v for v in node.inputs if v is not None] if node else []
    if node and node.op_type == "Concat":
        return np.concatenate([_origins(v, names) for v in inputs], node.attributes.get_int("axis", 0))
    if node and node.op_type == "Transpose":
        return _origins(inputs[0], names).transpose(node.attributes.get_ints("perm"))
    if node and node.op_type in ("Identity", *RESHAPES):
        return _origins(inputs[0], names).reshape(dims(value))
    names.append(value)
    return np.full(dims(value), len(names) - 1, np.int32)


def _small_columns(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Of samples along axis 0: the columns below a gap in size, if they stand together or are scores.

    Others are channels that happen to be weak, and matter as little as they are large.
    """
    for axis in reversed(range(1, values.ndim)):
        others = tuple(a for a in range(values.ndim) if a != axis)
        sizes = np.abs(values).mean(axis=others, keepdims=True, dtype=np.float64)
        ranked = np.sort(sizes[sizes > 0])
        if len(gaps := np.flatnonzero(ranked[1:] > UNLIKE * ranked[:-1])):
            small = sizes <= ranked[gaps[-1]]
            together = np.count_nonzero(np.diff(small.ravel())) == 1
            if together or ((values >= 0) & (values <= 1)).all(where=small):
                return np.broadcast_to(small[0], values.shape[1:])
    return np.zeros(values.shape[1:], bool)
