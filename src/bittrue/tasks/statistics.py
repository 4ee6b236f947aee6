"""Metrics with 95% intervals, and paired tests of two models on the same samples."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Z = 1.959963984540054  # standard errors in half of a 95% interval
DRAWS = 400  # of a bootstrap


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class PairedTest:
    """A model's main metric minus its baseline's."""

    name: str
    samples: int
    difference: float
    drop: float  # the same as points lost
    interval: tuple[float, float]
    p_value: float
    counts: Mapping[str, int] = field(default_factory=dict)  # where samples are right or wrong

    @property
    def changes(self) -> str:
        return "{lost} became wrong and {gained} became right".format(**self.counts) if self.counts else ""

    @property
    def sentence(self) -> str:
        low, high = (100 * bound for bound in self.interval)
        span = f"95% interval {low:+.1f} to {high:+.1f}, p = {self.p_value:.2g}"
        if not self.difference:
            return f"{heading(self.name)} equals the baseline's ({span})."
        side = "above" if self.difference > 0 else "below"
        change = f"{heading(self.name)} is {abs(self.drop):.2f} points {side} the baseline"
        if self.p_value < 0.05:
            return f"{change}, and the difference is real: chance is unlikely to explain it ({span})."
        return f"{change}, which {self.samples:,} samples cannot tell from chance ({span})."

    def summary(self) -> dict[str, Any]:
        keys = ("difference", "interval", "p_value", "sentence")
        return {**self.counts, **{key: getattr(self, key) for key in keys}}


@dataclass
class Metrics:
    """Any metrics of some items, such as the samples' stats. Intervals come from a seeded bootstrap."""

    compute: Callable[[Any], dict[str, float]]  # of a draw of the items, with the main metric first
    items: Sequence[Any] | NDArray[Any]
    lowest: float = 0  # that a metric can be

    @cached_property
    def values(self) -> dict[str, float]:
        return self.compute(self.items)

    @property
    def value(self) -> float:
        return next(iter(self.values.values()))

    def estimates(self) -> dict[str, Estimate]:
        return {key: Estimate(value, self._interval(key)) for key, value in self.values.items()}

    def compare(self, baseline: "Metrics", name: str) -> PairedTest:
        """A paired bootstrap: each draw takes the same items for both models."""
        key, count, value = next(iter(self.values)), len(self.items), self.value - baseline.value
        drawn = _centred(self._drawn[key] - baseline._drawn[key], value)
        against = min(np.count_nonzero(~(drawn > 0)), np.count_nonzero(~(drawn < 0)))
        # However alike the draws, n samples can show no more than n coins that fall the same way.
        p_value = min(1.0, max(2 * (int(against) + 1) / (DRAWS + 1), 2.0 ** (1 - count)))
        return PairedTest(name, count, value, 0 - 100 * value, _percentiles(drawn), p_value)

    def _interval(self, key: str) -> tuple[float, float]:
        return _percentiles(_centred(self._drawn[key], self.values[key]).clip(self.lowest, 1))

    @cached_property
    def _drawn(self) -> dict[str, NDArray[np.float64]]:
        drawn = list(map(self.compute, self._draws()))
        return {key: np.array([each[key] for each in drawn], np.float64) for key in self.values}

    def _draws(self) -> Iterator[Any]:
        random, items = np.random.default_rng(0), self.items
        for rows in (random.integers(0, len(items), len(items)) for _ in range(DRAWS)):
            yield items[rows] if isinstance(items, np.ndarray) else [items[row] for row in rows]


class Means(Metrics):
    """Means over the samples. Where each is right or wrong, the intervals and the test need no bootstrap."""

    def __init__(self, keys: Sequence[str], sample_stats: Sequence[Any]) -> None:
        table = np.array(sample_stats, np.float64).reshape(len(sample_stats), -1)
        if table.shape[1] != len(keys) or not ((table >= 0) & (table <= 1)).all():
            raise ValueError(f"score must give a value from 0 to 1 for each of {', '.join(keys)}")
        super().__init__(lambda rows: dict(zip(keys, rows.mean(axis=0).tolist(), strict=True)), table)
        self._hits = {
            key: x == 1 for key, x in zip(keys, table.T, strict=True) if ((x == 0) | (x == 1)).all()
        }

    def compare(self, baseline: Metrics, name: str) -> PairedTest:
        key = next(iter(self.values))
        if not (isinstance(baseline, Means) and key in self._hits and key in baseline._hits):
            return super().compare(baseline, name)
        neither, lost, gained, both = np.bincount(
            2 * self._hits[key] + baseline._hits[key], minlength=4
        ).tolist()
        return mcnemar(name, both, gained, lost, neither)

    def _interval(self, key: str) -> tuple[float, float]:
        hits = self._hits.get(key)
        return super()._interval(key) if hits is None else wilson(int(hits.sum()), len(hits))


@lru_cache(4096)  # a thousand classes have few distinct counts
def wilson(hits: int, samples: int) -> tuple[float, float]:
    """Wilson's score interval, which holds near 0 and 1 too."""
    from scipy.stats import binomtest  # slow to import

    low, high = binomtest(hits, samples).proportion_ci(method="wilson")
    return float(low), float(high)


def mcnemar(name: str, both: int, gained: int, lost: int, neither: int) -> PairedTest:
    """McNemar's exact test. `gained` samples are right only in the model, and `lost` only in the baseline.

    The interval is Newcombe's for paired proportions (1998, method 10), which SciPy lacks.
    """
    from scipy.stats import binomtest

    n, ours, theirs = both + gained + lost + neither, both + gained, both + lost
    association: float = both * neither - gained * lost
    if association > 0:
        association = max(association - n / 2, 0)
    margins = ours * (n - ours) * theirs * (n - theirs)
    correlation = association / math.sqrt(margins) if margins else 0.0
    (our_low, our_high), (their_low, their_high) = wilson(ours, n), wilson(theirs, n)

    def combined(x: float, y: float) -> float:
        return math.sqrt(max(x * x - 2 * correlation * x * y + y * y, 0))

    difference = (gained - lost) / n
    low = difference - combined(ours / n - our_low, their_high - theirs / n)
    high = difference + combined(our_high - ours / n, theirs / n - their_low)
    p_value = float(binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0
    counts = {"both": both, "gained": gained, "lost": lost, "neither": neither}
    return PairedTest(name, n, difference, 100 * (lost - gained) / n, (low, high), p_value, counts)


def mean_points(losses: NDArray[Any]) -> tuple[float, float]:
    """The mean of losses of up to 1 as points, and the half-width of its interval."""
    spread = math.sqrt(float(np.square(losses - losses.mean()).sum()) + 1)  # as if one more had changed
    return 100 * float(losses.mean()), 196 * spread / len(losses)


def heading(name: str) -> str:
    """A metric's name at the start of a line: Top-1, but mAP."""
    return name[:1].upper() + name[1:] if name.partition(" ")[0].islower() else name


def _centred(drawn: NDArray[np.float64], value: float) -> NDArray[np.float64]:
    """A draw holds fewer distinct samples, which flatters a metric such as mAP. Only its spread is kept."""
    known = drawn[~np.isnan(drawn)]
    return drawn + (value - np.median(known)) if known.size else drawn


def _percentiles(drawn: NDArray[np.float64]) -> tuple[float, float]:
    """A draw can leave a metric undefined, as one without any object does."""
    known = drawn[~np.isnan(drawn)]
    low, high = np.percentile(known, [2.5, 97.5]) if known.size else (math.nan, math.nan)
    return float(low), float(high)
