"""95% intervals for an accuracy and for the difference of two on the same samples."""

import math
from dataclasses import dataclass

Z = 1.959963984540054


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
        low, high = (100 * bound for bound in self.interval)
        span = f"95% interval {low:+.1f} to {high:+.1f}, p = {self.p_value:.2g}"
        points = f"{abs(100 * self.difference):.2f} points"
        if self.gained == self.lost:
            return f"Top-1 equals the baseline's ({span})."
        change = f"Top-1 is {points} {'above' if self.gained > self.lost else 'below'} the baseline"
        if self.p_value < 0.05:
            return f"{change}, and the difference is real: chance is unlikely to explain it ({span})."
        return f"{change}, which {self.samples:,} samples cannot tell from chance ({span})."
