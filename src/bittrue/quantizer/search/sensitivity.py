"""Where the error comes from. Each source of noise is switched on alone, in one instrumented model."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.core.metrics import MAX_DB
from bittrue.core.progress import track
from bittrue.quantizer.calibration.session import open_model
from bittrue.quantizer.layers import name_of
from bittrue.quantizer.search.accuracy_check import EvidenceCollector
from bittrue.quantizer.search.candidate import WORK_SECONDS, Candidate
from bittrue.quantizer.search.comparator import Comparison, FloatComparator, energies, sqnr
from bittrue.quantizer.search.instrumented import SWITCHES, Source, instrument

RUNS = 32, 512  # the least and the most runs of the samples that a ranking may take


@dataclass(frozen=True)
class Sensitivity:
    layer: str
    alone_db: float  # the SQNR of the model's worst output when only this layer is quantized
    share: float  # of the noise of all layers alone
    accumulated_db: float  # the SQNR of this layer's output when all are


class Probe:
    """Runs a candidate with any of `sources` quantized and all else in float, on up to so many batches."""

    def __init__(
        self, candidate: Candidate, sources: Sequence[Source], comparator: FloatComparator, batches: int
    ) -> None:
        affordable = int(WORK_SECONDS / (candidate.float_seconds * len(sources)))
        self.comparator = comparator = comparator.on_few(min(max(affordable, 1), batches))
        plan = candidate.uncorrected.plan
        quantized, floats = map(comparator.written, (plan, candidate.in_float.plan))
        model = instrument(comparator.variant.model, plan, quantized, floats, sources)
        self._sources, self._session = sources, open_model(model, comparator.names, comparator.threads)

    def __call__(self, quantized: Collection[Source]) -> Comparison:
        switches = {SWITCHES: np.array([source in quantized for source in self._sources])}
        return self.comparator.compare(self._session.run(self.comparator.samples, **switches))


def noise_shares(
    candidate: Candidate, sources: Sequence[Source], comparator: FloatComparator, batches: int
) -> dict[Source, float]:
    """Each source's share of the error. Noises add, so that is what promoting it would remove.

    Half of a share is of the outputs' noise, which is steady, and half of what the accuracy check judges.
    The number of runs has a limit, so that time grows only with the model's size. Past it, neighbouring
    sources are measured together, and the noisiest groups are then halved.
    """
    probe = Probe(candidate, sources, comparator, batches)
    evidence = EvidenceCollector(probe.comparator)
    affordable = WORK_SECONDS / (candidate.float_seconds * len(probe.comparator.samples))
    runs = int(np.clip(affordable, *RUNS))

    def harm(group: range) -> NDArray[np.float64]:
        found = probe({sources[index] for index in group})
        return np.nan_to_num([found.noise, evidence.harm(found)], posinf=0)

    def share(group: range) -> float:
        return float(np.mean(harms[group] / total))

    first = _divided(range(len(sources)), len(sources) if len(sources) <= runs else runs // 2)
    harms = {group: harm(group) for group in track(first, "Ranking the layers")}
    total = np.sum([*harms.values()], axis=0) + 1e-30
    for _ in track(
        range((runs - len(first)) // 2 if len(first) < len(sources) else 0), "Refining the ranking"
    ):
        noisiest = max((group for group in harms if len(group) > 1), key=share)
        harms |= {half: harm(half) for half in _divided(noisiest, 2)}
        del harms[noisiest]
    total = np.sum([*harms.values()], axis=0) + 1e-30
    return {sources[index]: share(group) / len(group) for group in harms for index in group}


def _divided(whole: range, count: int) -> list[range]:
    return [whole[len(whole) * part // count : len(whole) * (part + 1) // count] for part in range(count)]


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
