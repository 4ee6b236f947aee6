"""95% intervals for a metric, and for its difference between two models on the same samples."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Z = 1.959963984540054
DRAWS = 400  # of a bootstrap

M = TypeVar("M")


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float]


class Contrast(Protocol):
    """A model's metric minus its baseline's."""

    @property
    def difference(self) -> float: ...

    @property
    def drop(self) -> float:
        """The same as points lost."""

    @property
    def interval(self) -> tuple[float, float]: ...

    @property
    def p_value(self) -> float: ...

    @property
    def sentence(self) -> str: ...

    @property
    def changes(self) -> str:
        """What became of the answers that differ, if that can be said."""

    def summary(self) -> dict[str, Any]: ...


def mean_points(losses: ArrayLike) -> tuple[float, float]:
    """The mean of losses of up to 1 as points, and the half-width of its interval."""
    values = np.asarray(losses)
    spread = math.sqrt(float(np.square(values - values.mean()).sum()) + 1)  # as if one more had changed
    return 100 * float(values.mean()), 196 * spread / len(values)


def wilson(hits: int, samples: int) -> tuple[float, float]:
    """Wilson's score interval, which stays honest near 0 and 1."""
    centre = (hits + Z * Z / 2) / (samples + Z * Z)
    half = Z * math.sqrt(hits * (samples - hits) / samples + Z * Z / 4) / (samples + Z * Z)
    return (centre - half if hits else 0.0), (centre + half if hits < samples else 1.0)


@dataclass(frozen=True)
class Paired:
    """How many samples both models get right, only the model, only the baseline, and neither."""

    both: int
    gained: int
    lost: int
    neither: int

    @property
    def samples(self) -> int:
        return self.both + self.gained + self.lost + self.neither

    @property
    def difference(self) -> float:
        return (self.gained - self.lost) / self.samples

    @property
    def drop(self) -> float:
        return 100 * (self.lost - self.gained) / self.samples

    @property
    def interval(self) -> tuple[float, float]:
        """Newcombe's square-and-add interval for paired proportions (1998, method 10)."""
        n, ours, theirs = self.samples, self.both + self.gained, self.both + self.lost
        association: float = self.both * self.neither - self.gained * self.lost
        if association > 0:
            association = max(association - n / 2, 0)
        margins = ours * (n - ours) * theirs * (n - theirs)
        correlation = association / math.sqrt(margins) if margins else 0.0
        (our_low, our_high), (their_low, their_high) = wilson(ours, n), wilson(theirs, n)

        def combined(x: float, y: float) -> float:
            return math.sqrt(max(x * x - 2 * correlation * x * y + y * y, 0))

        below = combined(ours / n - our_low, their_high - theirs / n)
        above = combined(our_high - ours / n, theirs / n - their_low)
        return self.difference - below, self.difference + above

    @property
    def p_value(self) -> float:
        """McNemar's exact test, two-sided."""
        from scipy.special import bdtr

        return min(1.0, 2 * float(bdtr(min(self.gained, self.lost), self.gained + self.lost, 0.5)))

    @property
    def sentence(self) -> str:
        return _sentence(self, "top-1", self.samples)

    @property
    def changes(self) -> str:
        return f"{self.lost} became wrong and {self.gained} became right"

    def summary(self) -> dict[str, Any]:
        return asdict(self) | _figures(self)


def bootstrap(
    measure: Callable[[Sequence[M]], Mapping[str, float]], marks: Sequence[M], least: float = 0
) -> dict[str, Estimate]:
    """Percentile intervals for any metrics of a set of samples. The same marks give the same intervals."""
    drawn, estimates = [measure([marks[row] for row in rows]) for rows in _draws(len(marks))], {}
    for key, value in measure(marks).items():
        estimates[key] = Estimate(value, _span(_centred([d[key] for d in drawn], value).clip(least, 1)))
    return estimates


@dataclass(frozen=True)
class Resampled:
    """A paired bootstrap: each draw takes the same samples for both models."""

    name: str
    samples: int
    difference: float
    interval: tuple[float, float]
    p_value: float
    changes: str = ""

    @classmethod
    def between(cls, difference: Callable[[Sequence[int]], float], samples: int, name: str) -> Self:
        """`difference` is that on some rows, of which each may occur several times."""
        value = difference(range(samples))
        drawn = _centred([difference(rows) for rows in _draws(samples)], value)
        against = min(np.count_nonzero(~(drawn > 0)), np.count_nonzero(~(drawn < 0)))
        # However alike the draws, n samples can show no more than n coins that fall the same way.
        p_value = min(1.0, max(2 * (int(against) + 1) / (DRAWS + 1), 2.0 ** (1 - samples)))
        return cls(name, samples, value, _span(drawn), p_value)

    @property
    def drop(self) -> float:
        return 0 - 100 * self.difference

    @property
    def sentence(self) -> str:
        return _sentence(self, self.name, self.samples)

    def summary(self) -> dict[str, Any]:
        return _figures(self)


def heading(name: str) -> str:
    """A metric's name at the start of a line: Top-1, but mAP."""
    return name.capitalize() if name.islower() else name


def _draws(samples: int) -> Iterator[list[int]]:
    random = np.random.default_rng(0)
    return (random.integers(0, samples, samples).tolist() for _ in range(DRAWS))


def _centred(drawn: Sequence[float], value: float) -> NDArray[np.float64]:
    """A draw holds fewer distinct samples, which flatters a metric such as mAP. Only its spread is kept."""
    values = np.array(drawn, np.float64)
    known = values[~np.isnan(values)]
    return values + (value - np.median(known)) if known.size else values


def _span(drawn: ArrayLike) -> tuple[float, float]:
    """A draw can leave a metric undefined, as one without any object does."""
    values = np.asarray(drawn)[~np.isnan(drawn)]
    low, high = np.percentile(values, [2.5, 97.5]) if values.size else (math.nan, math.nan)
    return float(low), float(high)


def _figures(contrast: Contrast) -> dict[str, Any]:
    return {key: getattr(contrast, key) for key in ("difference", "interval", "p_value", "sentence")}


def _sentence(contrast: Contrast, name: str, samples: int) -> str:
    low, high = (100 * bound for bound in contrast.interval)
    span = f"95% interval {low:+.1f} to {high:+.1f}, p = {contrast.p_value:.2g}"
    if not contrast.difference:
        return f"{heading(name)} equals the baseline's ({span})."
    side = "above" if contrast.difference > 0 else "below"
    change = f"{heading(name)} is {abs(contrast.drop):.2f} points {side} the baseline"
    if contrast.p_value < 0.05:
        return f"{change}, and the difference is real: chance is unlikely to explain it ({span})."
    return f"{change}, which {samples:,} samples cannot tell from chance ({span})."
