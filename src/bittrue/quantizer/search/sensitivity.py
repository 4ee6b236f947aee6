"""Where the error comes from. Each source of noise is switched on alone, in one instrumented model."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.core.metrics import MAX_DB
from bittrue.core.progress import track
from bittrue.engines.base import Tensors
from bittrue.inference.loop import chunks
from bittrue.inference.padding import Padding
from bittrue.quantizer.calibration.session import open_model
from bittrue.quantizer.layers import name_of
from bittrue.quantizer.placement import SharedScaleGroup
from bittrue.quantizer.search.accuracy_check import EvidenceCollector
from bittrue.quantizer.search.candidate import WORK_SECONDS, Candidate
from bittrue.quantizer.search.comparator import Comparison, FloatComparator, energies, sqnr
from bittrue.quantizer.search.instrumented import SWITCHES, Source, instrument

RUNS = 12, 512  # the least and the most runs of the samples that a ranking may take
AMPLE_RUNS = 32  # with so many, more samples do more good than more runs
DOUBT = 0.25  # of the usual expected noise, that any source is taken to have besides its own

Block = tuple[Source, ...]


@dataclass(frozen=True)
class Sensitivity:
    layer: str
    alone_db: float  # the SQNR of the model's worst output when only this layer is quantized
    share: float  # of the noise of all layers alone
    accumulated_db: float  # the SQNR of this layer's output when all are


class Probe:
    """Runs a candidate with any of `sources` quantized and all else in float, on up to so many batches.

    It takes fewer where so many `runs`, or one for each source, would take over so many `seconds`.
    """

    def __init__(
        self,
        candidate: Candidate,
        sources: Sequence[Source],
        comparator: FloatComparator,
        batches: int,
        seconds: float = WORK_SECONDS,
        runs: int = 0,
    ) -> None:
        affordable = int(seconds / (candidate.float_seconds * (runs or len(sources))))
        self.comparator = comparator = comparator.on_few(min(max(affordable, 1), batches), weighty=True)
        plan = candidate.uncorrected.plan
        quantized, floats = map(comparator.written, (plan, candidate.in_float.plan))
        model = instrument(comparator.variant.model, plan, quantized, floats, sources)
        self._sources, self._session = sources, open_model(model, comparator.names, comparator.threads)

    def __call__(self, quantized: Collection[Source]) -> Comparison:
        return self.comparator.compare(self._run(quantized))

    def each(self, choices: Sequence[Collection[Source]]) -> Iterator[Comparison]:
        """Several at once, where the samples are fewer than the threads."""
        samples = self.comparator.samples
        workers = 1 if samples.state else -(-self.comparator.threads // len(samples))
        with ThreadPoolExecutor(workers) as pool:
            for some in chunks(choices, workers):
                yield from map(self.comparator.compare, pool.map(self._run, some))

    def _run(self, quantized: Collection[Source]) -> list[tuple[Tensors, Padding]]:
        switches = {SWITCHES: np.array([source in quantized for source in self._sources])}
        return list(self._session.run(self.comparator.samples, **switches))


def noise_shares(
    candidate: Candidate, sources: Sequence[Source], comparator: FloatComparator, batches: int, seconds: float
) -> dict[Source, float]:
    """Each source's share of the error. Noises add, so that is what promoting it would remove.

    Half of a share is of the outputs' noise, which is steady, and half of what the accuracy check judges.
    The runs are limited, so that time grows no faster than the model. So neighbouring sources of a kind are
    measured together, and divide their share by the noise that each is expected to give its own layer. The
    noisiest blocks are then halved.
    """
    probe = Probe(candidate, sources, comparator, batches, seconds, min(len(sources), AMPLE_RUNS))
    evidence = EvidenceCollector(probe.comparator)
    runs = int(np.clip(seconds / (candidate.float_seconds * len(probe.comparator.samples)), *RUNS))
    kinds = [[s for s in sources if isinstance(s, ir.Node) == weights] for weights in (False, True)]
    expected = {source: own for kind in kinds for source, own in _expected(candidate, kind).items()}

    def measure(blocks: Sequence[Block]) -> Iterator[tuple[Block, NDArray[np.float64]]]:
        for block, found in zip(blocks, probe.each(blocks), strict=True):
            yield block, np.nan_to_num([found.noise, evidence.harm(found)], posinf=0)

    def share(block: Block) -> float:
        return float(np.mean(harms[block] / total))

    if len(sources) <= runs:
        first: list[Block] = [(source,) for source in sources]
    else:
        counts = (max(runs * len(kind) * 2 // (3 * len(sources)), 1) for kind in kinds)
        first = [
            b for kind, count in zip(kinds, counts, strict=True) for b in _divided(kind, count, expected)
        ]
    harms = dict(track(measure(first), "Ranking the layers", len(first)))
    total = np.sum([*harms.values()], axis=0) + 1e-30
    for _ in track(
        range((runs - len(first)) // 2 if len(first) < len(sources) else 0), "Refining the ranking"
    ):
        noisiest = max((block for block in harms if len(block) > 1), key=share)
        harms |= measure(_divided(noisiest, 2, expected))
        del harms[noisiest]
    total = np.sum([*harms.values()], axis=0) + 1e-30
    return {
        source: share(block) * expected[source] / math.fsum(map(expected.__getitem__, block))
        for block in harms
        for source in block
    }


def _expected(candidate: Candidate, sources: Sequence[Source]) -> dict[Source, float]:
    """The noise that each adds to the layers that read it, as a share of their signal."""
    noises, found = candidate.noises, dict[Source, float]()
    for source in sources:
        if isinstance(source, SharedScaleGroup):
            readers = dict.fromkeys(node for value in source.tensors for node in value.consumers())
            if known := [noises[node].of_input for node in readers if node in noises]:
                found[source] = math.fsum(known)
        elif noise := noises.get(source):
            found[source] = noise.of_weights[noise.bound] + noise.of_input * (
                source in candidate.planner.by_rows
            )
    usual = float(np.median([*found.values()] or 0)) or 1
    return {source: found.get(source, usual) + DOUBT * usual for source in sources}


def _divided(sources: Sequence[Source], count: int, expected: Mapping[Source, float]) -> list[Block]:
    """Up to `count` blocks of neighbours, shorter where more noise is expected."""
    noise = np.array([expected[source] for source in sources])
    sizes = noise / noise.sum() + 1 / max(len(noise), 1)
    numbers = (np.cumsum(sizes) - sizes / 2) * count // 2
    runs = itertools.groupby(range(len(sources)), numbers.__getitem__)
    return [tuple(sources[index] for index in run) for _, run in runs]


def layer_sensitivities(candidate: Candidate, comparator: FloatComparator, batches: int) -> list[Sensitivity]:
    """Each layer, with the activations that are quantized for its sake. The most harmful come first."""
    planner, precisions, floats = candidate.planner, candidate.precisions, candidate.in_float.precisions
    if not planner.layers:
        return []
    alone: dict[ir.Node, list[Source]] = {}
    for node in planner.layers:
        groups = planner.group_precisions({**floats, node: precisions[node]})
        alone[node] = [node, *(group for group, precision in groups.items() if precision != "fp32")]
    sources = list(dict.fromkeys(source for own in alone.values() for source in own))
    probe = Probe(candidate, sources, comparator, batches)
    worst = [
        MAX_DB if precisions[node] == "fp32" else min(probe(own).sqnr.values())
        for node, own in track(alone.items(), "Measuring each layer", len(alone))
    ]
    noises = [10 ** (-db / 10) if db < MAX_DB else 0 for db in worst]
    rows = [
        Sensitivity(str(node.name), db, noise / (math.fsum(noises) or 1), total)
        for node, db, noise, total in zip(alone, worst, noises, _accumulated(candidate, probe), strict=True)
    ]
    return sorted(rows, key=lambda row: row.alone_db)


def _accumulated(candidate: Candidate, probe: Probe) -> list[float]:
    comparator = probe.comparator
    reference, quantized = (comparator.written(each.plan) for each in (candidate.in_float, candidate))
    outputs = {node.name: next(name_of(v) for v in node.outputs if v.name) for node in reference.graph}
    names = [outputs[node.name] for node in candidate.planner.layers]
    runs = (
        open_model(model, names, comparator.threads).run(comparator.samples)
        for model in (reference, quantized)
    )
    total = np.zeros((len(names), 2))
    for pair in zip(*runs, strict=True):
        expected, actual = (padding.zeroed(results) for results, padding in pair)
        total += [energies(expected[name], actual[name]) for name in names]
    return [sqnr(*row) for row in total]
