"""Percentile and KL ranges, from a second pass that counts each group's values."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from scipy.special import rel_entr

from bittrue.core.progress import track
from bittrue.inference.sampling import Samples
from bittrue.quantizer.calibration.session import open_model
from bittrue.quantizer.layers import Floats, name_of
from bittrue.quantizer.params import Range
from bittrue.quantizer.placement import SharedScaleGroup

BINS = 4096


class Histogram:
    def __init__(self, limits: Range) -> None:
        self.limits = limits if limits[1] > limits[0] else (0.0, 1.0)
        self.edges = np.linspace(*self.limits, BINS + 1)
        self.counts: NDArray[np.int64] = np.zeros(BINS, np.int64)
        self.zeros = 0

    def add(self, x: Floats) -> None:
        self.counts += np.histogram(x.astype(np.float64), BINS, self.limits)[0]
        self.zeros += x.size - int(np.count_nonzero(x))

    def percentile(self, percent: float) -> Range:
        """Leave out at most 100 - `percent` percent of the values at each end."""
        tail = self.counts.sum() * (1 - percent / 100)
        first, last = (
            np.searchsorted(counts.cumsum(), tail, "right") for counts in (self.counts, self.counts[::-1])
        )
        return min(float(self.edges[first]), 0), max(float(self.edges[BINS - last]), 0)

    def kl(self) -> Range:
        """The threshold on magnitudes at which 8 bits lose the least information."""
        low, high = self.limits
        origin = min(int(-low / (high - low) * BINS), BINS - 1)
        counts = self.counts.astype(np.float64)
        counts[origin] = max(counts[origin] - self.zeros, 0)  # zero is exact at every scale
        spans = {(max(origin - k, 0), min(origin + k, BINS)) for k in range(256, BINS + 1, 32)}
        first, last = min(sorted(spans, key=lambda s: s[0] - s[1]), key=lambda s: _divergence(counts, *s))
        return min(float(self.edges[first]), 0), max(float(self.edges[last]), 0)


def _divergence(counts: NDArray[np.float64], first: int, last: int) -> float:
    kept = counts[first:last]
    clipped = kept.copy()
    clipped[0] += counts[:first].sum()
    clipped[-1] += counts[last:].sum()
    level = np.arange(len(kept)) * 256 // len(kept)
    spread = (np.bincount(level, kept) / np.maximum(np.bincount(level, clipped > 0), 1))[level]
    spread = np.where(clipped > 0, np.maximum(spread, 1e-4), 0)
    # Dividing by all the counts, and not by those kept, makes a range that keeps one spike a bad one.
    return float(rel_entr(clipped, spread).sum() / max(counts.sum(), 1))


def counted_ranges(
    model: ir.Model,
    samples: Samples,
    extremes: Mapping[SharedScaleGroup, Range],
    method: Literal["percentile", "kl"],
    percent: float,
    threads: int,
) -> dict[SharedScaleGroup, Range]:
    histograms = {group: Histogram(limits) for group, limits in extremes.items()}
    sources = {name_of(value): group for group in extremes for value in group.sources}
    session = open_model(model, sources, threads)
    for results, padding in track(session.run(samples), "Counting values", len(samples)):
        for name, group in sources.items():
            histograms[group].add(padding.refilled(name, results[name]))
    return {group: h.kl() if method == "kl" else h.percentile(percent) for group, h in histograms.items()}
