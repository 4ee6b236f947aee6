"""Measuring a quantized model against the float one, on samples that it was not fitted to."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue import noise
from bittrue.data import Dataset
from bittrue.data.language.padding import Mask, blanked
from bittrue.data.streams.dataset import Streams
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.graph.edit import dims, nbytes
from bittrue.quantizer.layers import activations, name_of
from bittrue.quantizer.observing.masks import mask_in
from bittrue.quantizer.observing.samples import Samples
from bittrue.quantizer.observing.streams import StreamSamples, without_state
from bittrue.quantizer.placement import is_move
from bittrue.quantizer.searching.parts import Part, comparable, parts_of
from bittrue.tasks import AnyTask, Inference, Subject, find_task, inferences
from bittrue.tasks.values import by_sample

MAX_SQNR = 200.0  # dB: what equal tensors score, since JSON has no infinity
REFERENCE_BYTES = 1 << 28
LEAST_MASK = 5000  # a score may stand out from the others too, but not this far
TRIAL = 100  # batches, for a task that must see some outputs to know them

sqnr = partial(noise.sqnr, limit=MAX_SQNR)


def energies(expected: NDArray[np.generic], actual: NDArray[np.generic]) -> tuple[float, float]:
    """The sums of squares of `expected` and of the error, where `expected` is finite and no mask."""
    wanted, got = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    if not (finite := np.isfinite(wanted)).all():
        wanted, got = wanted[finite], got[finite]
    if (mask := mask_in(wanted, LEAST_MASK)) is not None and not mask.all():
        real = ~(mask & np.isclose(got, wanted, rtol=0.01))
        wanted, got = wanted[real], got[real]
    return float(wanted @ wanted), float((got - wanted) @ (got - wanted))


@dataclass(frozen=True)
class Verdict:
    error: float  # dB: the typical sample's noise over the signal, before any final Softmax or Sigmoid
    noise: float  # the same as a plain ratio, so that one spoilt head of many still shows
    ranking_error: float  # dB: the same in the part that decides the task's answers; else `error`
    sqnr: dict[str, float]  # dB, by output
    constant: list[str]  # the outputs that no longer depend on the input
    inferences: list[Inference]  # each sample's outputs
    results: list[Tensors]  # each batch's


class Judge:
    def __init__(self, model: ir.Model, samples: Samples, threads: int) -> None:
        self.threads, model = threads, without_state(model)
        outputs = [value for value in model.graph.outputs if value.producer()]
        self._comparable = comparable(model.graph)
        probes = list(dict.fromkeys(probe for value in self._comparable for probe in _unsquashed(value)))
        self.outputs, self.probes = [name_of(v) for v in outputs], [name_of(v) for v in probes]
        each = sum(4 * math.prod(dims(value)) for value in {*outputs, *probes, *self._comparable})
        self.samples = samples.spread(max(REFERENCE_BYTES // max(each, 1), 2))
        self.task = task_of(model, samples.dataset, threads)
        self._ranks = len(outputs) == 1 and list(map(nbytes, probes)) == list(map(nbytes, outputs))
        self.expected = self._run(model)
        self.reference = self._inferences(self.expected)

    def __call__(self, model: ir.Model) -> Verdict:
        actual = self._run(model)
        pairs = list(zip(self.expected, actual, strict=True))
        energy = {name: np.array([energies(e[name], a[name]) for e, a in pairs]) for name in actual[0]}
        errors = np.array([_typical_error(energy[name]) for name in self.probes])
        error = float(errors.mean())
        return Verdict(
            error,
            float(np.mean(10 ** (errors / 10))),
            self._ranking_error(self.task, actual) if self.task and self._ranks else error,
            {name: sqnr(*energy[name].sum(axis=0)) for name in self.outputs},
            [name for name in self.outputs if _varies(self.expected, name) and not _varies(actual, name)],
            self._inferences(actual),
            actual,
        )

    @property
    def compared(self) -> list[str]:
        """The tensors whose SQNR means something."""
        return [name_of(value) for value in self._comparable]

    def by_part(self, verdict: Verdict, tensors: Sequence[str]) -> dict[str, float]:
        """The SQNR of each quantity in these of the `compared` tensors."""
        found = {}
        for part in (part for name in tensors for part in self._parts[name]):
            pairs = zip(self.expected, verdict.results, strict=True)
            each = [energies(e[part.tensor][part.where], a[part.tensor][part.where]) for e, a in pairs]
            signal, error = np.mean(each, axis=0)
            found[part.name] = sqnr(part.signal or signal, error)
        return found

    @cached_property
    def _parts(self) -> dict[str, list[Part]]:
        return {name_of(value): list(parts_of(value, self.expected)) for value in self._comparable}

    def agreement(self, verdict: Verdict) -> float | None:
        """How much of the float model's answers the samples keep, from 0 to 1."""
        if (task := self.task) is None:
            return None
        pairs = zip(verdict.inferences, self.reference, strict=True)
        return float(np.mean([1 - task.distance(task.decode(a), task.decode(e)) for a, e in pairs]))

    def _run(self, model: ir.Model) -> list[Tensors]:
        results = list(self.samples.results(model, self.outputs + self.probes + self.compared, self.threads))
        return results if self._masks is None else list(map(blanked, results, self._masks))

    @cached_property
    def _masks(self) -> list[Mask | None] | None:
        """Of each batch, if the samples are text."""
        masks = map(self.samples.dataset.feeder.mask, self.samples)
        return None if (first := next(masks)) is None else [first, *masks]

    def _inferences(self, results: Sequence[Tensors]) -> list[Inference]:
        return inferences(results, self.samples.dataset, self.samples.indices)

    def _ranking_error(self, task: AnyTask, actual: Sequence[Tensors]) -> float:
        count, name = self.samples.dataset.feeder.batch, self.probes[0]
        sides = (
            [x for result in side for x in result[name].reshape(count, -1)]
            for side in (self.expected, actual)
        )
        parts = list(map(task.decisive, *sides))[: len(self.samples.indices)]
        return _typical_error(np.array([energies(*part) for part in parts]))


def task_of(model: ir.Model, dataset: Dataset, threads: int) -> AnyTask | None:
    """The task that explains all of the model's outputs."""
    outputs = [TensorInfo(name_of(v), dims(v), v.dtype.numpy()) for v in model.graph.outputs if v.dtype]
    if not all(value.producer() for value in model.graph.outputs):
        return None

    def trial() -> Iterator[Tensors]:
        rows = range(len(dataset))
        samples = StreamSamples.of(model, dataset) if isinstance(dataset, Streams) else Samples(dataset, rows)
        for results in samples.spread(TRIAL).results(model, [info.name for info in outputs], threads):
            yield from by_sample(results, dataset.feeder.batch)

    return find_task(Subject(outputs, dataset, trial, unaided=True))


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
