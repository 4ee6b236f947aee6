"""Measuring a quantized model against the float one, on samples that it was not fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue import noise
from bittrue.engines.base import Tensors
from bittrue.graph.edit import dims, nbytes
from bittrue.quantizer.layers import Floats, activations, name_of
from bittrue.quantizer.observing.samples import Samples
from bittrue.quantizer.observing.session import open_model
from bittrue.quantizer.placement import is_move

MAX_SQNR = 200.0  # dB: what equal tensors score, since JSON has no infinity
REFERENCE_BYTES = 1 << 28
LEADERS = 10  # the classes that have a chance of winning

sqnr = partial(noise.sqnr, limit=MAX_SQNR)


def energies(expected: NDArray[np.generic], actual: NDArray[np.generic]) -> tuple[float, float]:
    """The sums of squares of `expected` and of the error, where `expected` is finite."""
    wanted, got = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    if not (finite := np.isfinite(wanted)).all():
        wanted, got = wanted[finite], got[finite]
    return float(wanted @ wanted), float((got - wanted) @ (got - wanted))


@dataclass(frozen=True)
class Verdict:
    error: float  # dB: the typical sample's noise over the signal, before any final Softmax or Sigmoid
    ranking_error: float  # dB: the same in the gaps between a classifier's leading scores; else `error`
    sqnr: dict[str, float]  # dB, by output
    constant: list[str]  # the outputs that no longer depend on the input
    scores: Floats | None  # a classifier's output, as (sample, class)


class Judge:
    def __init__(self, model: ir.Model, samples: Samples, threads: int) -> None:
        self.threads = threads
        outputs = [value for value in model.graph.outputs if value.producer()]
        probes = list(dict.fromkeys(probe for value in outputs for probe in _unsquashed(value)))
        self.outputs, self.probes = [name_of(v) for v in outputs], [name_of(v) for v in probes]
        each = sum(4 * math.prod(dims(value)) for value in {*outputs, *probes})
        self.samples = samples.spread(max(REFERENCE_BYTES // max(each, 1), 2))
        self.classifier = is_classifier(model)
        self._ranks = self.classifier and list(map(nbytes, probes)) == list(map(nbytes, outputs))
        self.expected = self._run(model)
        self.scores = self._scores(self.expected)

    def __call__(self, model: ir.Model) -> Verdict:
        actual = self._run(model)
        pairs = list(zip(self.expected, actual, strict=True))
        energy = {name: np.array([energies(e[name], a[name]) for e, a in pairs]) for name in actual[0]}
        error = float(np.mean([_typical_error(energy[name]) for name in self.probes]))
        return Verdict(
            error,
            self._ranking_error(actual) if self._ranks else error,
            {name: sqnr(*energy[name].sum(axis=0)) for name in self.outputs},
            [name for name in self.outputs if _varies(self.expected, name) and not _varies(actual, name)],
            self._scores(actual),
        )

    def agreement(self, verdict: Verdict) -> float | None:
        """The share of samples that keep the float model's top class."""
        if self.scores is None or verdict.scores is None:
            return None
        return float(np.mean(self.scores.argmax(axis=1) == verdict.scores.argmax(axis=1)))

    def _run(self, model: ir.Model) -> list[Tensors]:
        run = open_model(model, self.outputs + self.probes, self.threads)
        return [run(feeds) for feeds in self.samples]

    def _scores(self, results: Sequence[Tensors]) -> Floats | None:
        return self._rows(results, self.outputs[0]) if self.classifier else None

    def _rows(self, results: Sequence[Tensors], name: str) -> Floats:
        batch = len(results[0][self.outputs[0]])
        rows = np.concatenate([result[name].reshape(batch, -1) for result in results])
        return rows[: len(self.samples.indices)]

    def _ranking_error(self, actual: Sequence[Tensors]) -> float:
        """An offset in all scores, or noise in hopeless classes, changes no answer but drowns what does."""
        sides = [self._rows(results, self.probes[0]) for results in (self.expected, actual)]
        leaders = np.argsort(-sides[0], axis=1)[:, :LEADERS]
        leading = (np.take_along_axis(side, leaders, axis=1) for side in sides)
        gaps = (scores - scores.mean(axis=1, keepdims=True) for scores in leading)
        return _typical_error(np.array(list(map(energies, *gaps))))


def is_classifier(model: ir.Model) -> bool:
    """Whether the model's one output is a row of scores for each sample."""
    output, *others = model.graph.outputs
    shape = dims(output)
    one_row = sum(size > 1 for size in shape[1:]) == 1 and shape[:1] == dims(model.graph.inputs[0])[:1]
    return one_row and not others and output.dtype is not None and output.dtype.is_floating_point()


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
