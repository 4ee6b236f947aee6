"""What was measured of a build beside its float model, on one set of samples."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.metrics import MAX_DB, sqnr
from bittrue.inference.sampling import bands
from bittrue.tasks.drift import Drift

Floats = NDArray[np.float64]

WORST = 0.02  # the share of the samples that may be unlucky
SILENCE = 1e-6  # of the mean signal: the least that any sample is held to


@dataclass(frozen=True)
class SampleErrors:
    """One quantity in the outputs. Each array has a value for each sample."""

    signal: Floats  # the float model's energy
    noise: Floats  # the error's
    amplitudes: Floats  # of the inputs
    variation: Floats | None = None  # the part of `signal` that differs from the mean sample

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        columns = zip(*(vars(piece).values() for piece in pieces), strict=True)
        return cls(*(None if any(x is None for x in c) else np.concatenate(c) for c in columns))  # type: ignore[arg-type]

    def by_band(self, *, typical: bool = False) -> Iterator[tuple[float, bool]]:
        """The SQNR of each group of equally loud samples, and whether louder ones exist.

        A pooled figure would be the loud samples' alone. The `typical` one averages amplitudes.
        """
        for band, rows in self._groups():
            noise = np.sqrt(self.noise[rows]).mean() ** 2 if typical else self.noise[rows].mean()
            yield sqnr(self._signal(rows), noise, MAX_DB), band > 0

    @property
    def worst_db(self) -> float:
        """The worst samples' SQNR. An output near zero by chance counts with the signal of its like."""
        each = np.zeros(len(self.noise))
        for _, rows in self._groups():
            signals = np.maximum(self.signal[rows], self._signal(rows))
            each[rows] = [sqnr(*pair, MAX_DB) for pair in zip(signals, self.noise[rows], strict=True)]
        return float(np.quantile(each, WORST, method="lower"))

    @property
    def varying_db(self) -> float | None:
        """The SQNR of what varies between the samples, if more does than float32's own rounding."""
        if self.variation is None or not self.variation.mean() > 1e-11 * self.signal.mean():
            return None
        return sqnr(self.variation.mean(), self.noise.mean(), MAX_DB)

    def _groups(self) -> Iterator[tuple[int, NDArray[np.bool_]]]:
        numbers = bands(self.amplitudes)
        return ((int(band), numbers == band) for band in np.unique(numbers))

    def _signal(self, rows: NDArray[np.bool_]) -> float:
        return max(float(self.signal[rows].mean()), SILENCE * float(self.signal.mean()))


@dataclass(frozen=True)
class Loss:
    """Points of a task's metric that the build loses to float."""

    metric: str
    points: float
    least: float  # what is left of that after allowing for chance
    labelled: bool = False  # or estimated from how the answers moved
    coarse: bool = False  # an estimate that is two to three times the true loss


@dataclass(frozen=True)
class Evidence:
    where: str = ""  # what sets these samples apart, as in "at time=16"
    losses: Sequence[Loss] = ()  # the most direct one last
    deciding: tuple[str, SampleErrors] | None = None  # what decides the task's answers
    parts: Mapping[str, SampleErrors] = field(default_factory=dict)  # what no task explains
    changed: Mapping[str, float] = field(default_factory=dict)  # the share of each output's choices
    drifts: Sequence[Drift] = ()  # of a model with state
    sqnr_db: Mapping[str, float] = field(default_factory=dict)  # of each output, pooled
    constant: Sequence[str] = ()  # the outputs that no longer depend on the input

    @classmethod
    def joined(cls, pieces: Sequence[Self], counts: Sequence[int]) -> Self:
        """From that of consecutive groups of `counts` samples."""

        def mean(values: Iterable[float]) -> float:
            return float(np.average(list(values), weights=counts))

        first, losses = pieces[0], []
        for alike in zip(*(piece.losses for piece in pieces), strict=True):
            points, margins = mean(x.points for x in alike), [x.points - x.least for x in alike]
            margin = math.hypot(*np.multiply(margins, counts)) / sum(counts)
            losses.append(Loss(alike[0].metric, points, points - margin, alike[0].labelled, alike[0].coarse))
        names = dict.fromkeys(name for piece in pieces for name in piece.parts)
        deciding = [piece.deciding[1] for piece in pieces if piece.deciding]
        return cls(
            first.where,
            losses,
            first.deciding and (first.deciding[0], SampleErrors.joined(deciding)),
            {n: SampleErrors.joined([p.parts[n] for p in pieces if n in p.parts]) for n in names},
            {name: mean(p.changed[name] for p in pieces) for name in first.changed},
            [drift for piece in pieces for drift in piece.drifts],
            {n: sqnr(1, mean(10 ** (-p.sqnr_db[n] / 10) for p in pieces), MAX_DB) for n in first.sqnr_db},
            [name for name in first.constant if all(name in piece.constant for piece in pieces)],
        )
