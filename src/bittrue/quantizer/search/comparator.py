"""Measuring a quantized model against the float one, on samples that it was not fitted to."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.backends import formats
from bittrue.core import metrics
from bittrue.core.metrics import MAX_DB, ErrorStats
from bittrue.core.state import stored_pairs
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.graph.dataflow import incomparable
from bittrue.graph.edit import dims, nbytes
from bittrue.inference.padding import Padding
from bittrue.inference.sampling import Samples, all_samples
from bittrue.quantizer.calibration.observers import mask_in
from bittrue.quantizer.calibration.session import open_model
from bittrue.quantizer.calibration.variants import Variant
from bittrue.quantizer.layers import activations, name_of
from bittrue.quantizer.placement import is_move
from bittrue.quantizer.qdq.plan import Plan
from bittrue.quantizer.qdq.transfer import transfer
from bittrue.quantizer.qdq.writer import write
from bittrue.quantizer.search.candidate import Candidate
from bittrue.targets.profile import Profile
from bittrue.tasks import AnyTask, Inference, ModelInfo, find_task, inferences
from bittrue.verdict import SampleErrors

REFERENCE_BYTES = 1 << 28
LEAST_MASK = 5000  # a score may stand out from the others too, but not this far
TRIAL = 100  # batches, for a task that must see some outputs to know them

sqnr = partial(metrics.sqnr, limit=MAX_DB)


def energies(expected: NDArray[np.generic], actual: NDArray[np.generic]) -> tuple[float, float]:
    """The sums of squares of `expected` and of the error, where `expected` is finite and no mask."""
    small = float(expected.min(initial=0)) > -LEAST_MASK and float(expected.max(initial=0)) < LEAST_MASK
    mask = None if small else mask_in(np.where(np.isfinite(expected), expected, 0), LEAST_MASK)
    if mask is not None and not mask.all():
        real = ~(mask & np.isclose(actual, expected, rtol=0.01))
        expected, actual = expected[real], actual[real]
    (stats := ErrorStats(where_finite=True)).add(actual, expected)
    return stats.signal, stats.noise


@dataclass(frozen=True)
class Comparison:
    error: float  # dB: the typical sample's noise over the signal, before any final Softmax or Sigmoid
    noise: float  # the same as a plain ratio, so that one bad head of many still shows
    ranking_error: float  # dB: the same in the part that decides the task's answers; else `error`
    deciding: SampleErrors  # likewise, for each sample
    sqnr: dict[str, float]  # dB, by output
    constant: list[str]  # the outputs that no longer depend on the input
    inferences: list[Inference]  # each sample's outputs
    results: list[Tensors]  # each batch's

    @property
    def overall(self) -> float:
        """dB: what candidates are compared by."""
        return (self.error + self.ranking_error) / 2


class FloatComparator:
    """Holds the float model's results on as many of the samples as `REFERENCE_BYTES` allows.

    Given a `target` with a file format of its own, it measures that file in the runtime that it is for.
    """

    def __init__(
        self,
        variant: Variant,
        samples: Samples,
        threads: int,
        target: Profile | None = None,
        like: "FloatComparator | None" = None,
    ) -> None:
        self._target = target if target and target.backend.format else None
        self.variant, self.where, self.threads = variant, variant.where, threads
        self.model = model = _without_state(variant.model)
        self._given, samples = samples, variant.fitted(samples)
        outputs = [value for value in model.graph.outputs if value.producer()]
        self.comparable = _comparable(model.graph)
        probes = list(dict.fromkeys(probe for value in self.comparable for probe in _unsquashed(value)))
        self.outputs, self.probes = [name_of(v) for v in outputs], [name_of(v) for v in probes]
        self.names = list(dict.fromkeys(self.outputs + self.probes + self.compared))
        self.samples = samples.spread(capacity(model)).in_memory()
        self.task: AnyTask | None = like.task if like else _task_of(model, samples, threads)
        self._ranks = len(outputs) == 1 and list(map(nbytes, probes)) == list(map(nbytes, outputs))
        self.expected = self._zeroed(open_model(model, self.names, threads).run(self.samples))
        self.reference = self._inferences(self.expected)
        self._latest: list[tuple[Candidate, Comparison]] = []

    def __call__(self, model: ir.Model) -> Comparison:
        if self._target:
            with formats.session(model, self._target, self.names) as call:
                return self.of_function(call)
        return self.compare(open_model(model, self.names, self.threads).run(self.samples))

    def of(self, candidate: Candidate) -> Comparison:
        known = [pair for pair in self._latest if pair[0] is candidate]
        if not known:  # the one before is kept too, since a search often returns to it
            self._latest = [*self._latest[-1:], (candidate, self(self.written(candidate.plan)))]
        return (known or self._latest)[-1][1]

    def of_function(self, call: Callable[[Tensors], Tensors]) -> Comparison:
        """`call` gives `names` for a batch's feeds."""
        return self.compare((step.outputs, Padding(step)) for step in self.samples.run(call))

    def written(self, plan: Plan) -> ir.Model:
        """The model at this size, with a plan that was made at the greatest."""
        return transfer(plan, self.variant.model) if self.where else write(self.variant.model, plan)

    def on_few(self, batches: int, *, weighty: bool = False) -> "FloatComparator":
        """Measuring the QDQ model, whatever the target. `weighty` samples count most in the task's metric."""
        few = self._given.spread(batches)
        if weighty and self.task and np.ptp(weights := list(map(self.task.policy.weight, self.reference))):
            best = np.argsort(np.negative(weights), kind="stable")[: len(few.rows)]
            few = replace(few, rows=sorted(self.samples.rows[index] for index in best))
        if few.rows == self._given.rows and not self._target:
            return self
        return FloatComparator(self.variant, few, self.threads, like=self)

    def compare(self, results: Iterable[tuple[Tensors, Padding]]) -> Comparison:
        actual = self._zeroed(results)
        pairs = list(zip(self.expected, actual, strict=True))
        energy = {name: np.array([energies(e[name], a[name]) for e, a in pairs]) for name in self.names}
        errors = np.array([_typical_error(energy[name]) for name in self.probes])
        error = float(errors.mean())
        deciding = self._deciding(actual)
        return Comparison(
            error,
            float(np.mean(10 ** (errors / 10))),
            _typical_error(deciding) if self.task and self._ranks else error,
            SampleErrors(deciding[:, 0], deciding[:, 1], self.amplitudes),
            {name: sqnr(*energy[name].sum(axis=0)) for name in self.outputs},
            [name for name in self.outputs if _varies(self.expected, name) and not _varies(actual, name)],
            self._inferences(actual),
            actual,
        )

    @property
    def compared(self) -> list[str]:
        """The tensors whose SQNR means something."""
        return [name_of(value) for value in self.comparable]

    def agreement(self, found: Comparison) -> float | None:
        """How much of the float model's answers the samples keep, from 0 to 1."""
        if (task := self.task) is None:
            return None
        pairs = zip(found.inferences, self.reference, strict=True)
        return float(np.mean([1 - task.distance(task.decode(a), task.decode(e)) for a, e in pairs]))

    @cached_property
    def amplitudes(self) -> NDArray[np.float64]:
        return np.array([self.samples.amplitude(index) for index in self.samples.rows])

    def rows(self, batches: Sequence[NDArray[Any]], name: str) -> NDArray[Any]:
        """A row for each sample, of values of the tensor `name`. One with no batch axis counts for each."""
        count = (feeder := self.samples.dataset.feeder).batch
        apart = feeder.is_batched(name, self.expected[0][name].shape) and not batches[0].size % count
        rows = [x.reshape(count, -1) if apart else np.tile(x.reshape(1, -1), (count, 1)) for x in batches]
        return np.concatenate(rows)[: len(self.samples.rows)]

    def _zeroed(self, results: Iterable[tuple[Tensors, Padding]]) -> list[Tensors]:
        """Copies, since a result of ONNX Runtime keeps all of its session's memory alive."""
        return [padding.zeroed({name: own[name].copy() for name in self.names}) for own, padding in results]

    def _inferences(self, results: Sequence[Tensors]) -> list[Inference]:
        return inferences(results, self.samples.dataset, self.samples.rows)

    def _deciding(self, actual: Sequence[Tensors]) -> NDArray[np.float64]:
        """Each sample's signal and noise in what decides its answer, before any final Softmax or Sigmoid."""
        total = np.zeros((len(self.samples.rows), 2))
        if self.task and (self._ranks or not self.task.policy.shows_every_error):
            for name in self.probes:
                sides = (self.rows([x[name] for x in side], name) for side in (self.expected, actual))
                for pair, sums in zip(zip(*sides, strict=True), total, strict=True):
                    sums += energies(*(self.task.policy.decisive(*pair) if self._ranks else pair))
        return total


def capacity(model: ir.Model) -> int:
    """The batches whose results fit in memory."""
    compared = _comparable(model.graph)
    kept = {*model.graph.outputs, *compared, *(probe for value in compared for probe in _unsquashed(value))}
    size = sum(4 * math.prod(dims(value)) for value in kept if value.producer())
    return max(REFERENCE_BYTES // max(size, 1), 2)


def _comparable(graph: ir.Graph) -> list[ir.Value]:
    """The outputs; but for those that a selection has reordered, what it chose from."""
    chosen = incomparable(graph)
    sources = [v for node in graph if not chosen.isdisjoint(node.outputs) for v in activations(node)]
    found = [v for v in dict.fromkeys((*graph.outputs, *sources)) if v.producer() and v not in chosen]
    return found or [v for v in graph.outputs if v.producer()]


def _without_state(model: ir.Model) -> ir.Model:
    """A model whose outputs are those that a caller receives. It still computes the others."""
    if not (pairs := stored_pairs(model.metadata_props)):
        return model
    model = model.clone()
    model.graph.outputs[:] = [value for value in model.graph.outputs if value.name not in pairs]
    return model


def _task_of(model: ir.Model, samples: Samples, threads: int) -> AnyTask | None:
    """The task that explains all of the model's outputs."""
    outputs = [TensorInfo(name_of(v), dims(v), v.dtype.numpy()) for v in model.graph.outputs if v.dtype]
    if not all(value.producer() for value in model.graph.outputs):
        return None

    def trial() -> Iterator[Tensors]:
        session = open_model(model, [info.name for info in outputs], threads)
        for step in all_samples(samples.dataset, samples.state).spread(TRIAL).run(session, threads):
            yield from step.by_sample()

    return find_task(ModelInfo(outputs, samples.dataset, trial, all_outputs=True))


def _typical_error(energy: NDArray[np.float64]) -> float:
    """From each sample's signal and noise. Averaging amplitudes keeps one bad sample from deciding."""
    return -sqnr(energy[:, 0].mean(), np.sqrt(energy[:, 1]).mean() ** 2)


def _varies(results: Sequence[Tensors], name: str) -> bool:
    return any(not np.array_equal(results[0][name], result[name]) for result in results[1:])


def _unsquashed(output: ir.Value) -> list[ir.Value]:
    """What `output` is made of. Errors there are steadier, and boxes do not drown scores."""
    found, waiting, seen = [], [output], {output}
    while waiting:
        value = waiting.pop()
        node = value.producer()
        squashes = node is not None and node.op_type in ("Softmax", "LogSoftmax", "Sigmoid", "ArgMax", "Cast")
        parts = [v for v in activations(node) if v.producer()] if node and (squashes or is_move(node)) else []
        found += [] if parts else [value]
        waiting += [part for part in parts if part not in seen]
        seen.update(parts)
    return found
