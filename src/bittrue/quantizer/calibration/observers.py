"""One pass over the samples that keeps a fixed amount of memory, however many there are."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from scipy.linalg import blas

from bittrue.core.progress import track
from bittrue.graph.edit import dims
from bittrue.inference.sampling import Samples
from bittrue.quantizer.calibration.masks import mask_in, suspects
from bittrue.quantizer.calibration.session import open_model
from bittrue.quantizer.layers import Floats, Layer, find_layers, name_of

BUCKETS = 96  # samples whose peaks are kept apart; later ones are merged into these
HUGE = 1e15  # counts as infinite: sums of its square would overflow
VALUES = 1024  # of each tensor that are kept, to see whether they lie on a lattice
MAX_CHANNELS = 8192  # a wider tensor counts as one channel
MAX_COLUMNS = 5000  # a wider layer gets no covariance
COVARIANCE_BYTES = 1 << 30  # for all layers together; the narrowest come first


def channels_of(value: ir.Value) -> int:
    shape = dims(value)
    return shape[1] if len(shape) > 1 and shape[1] <= MAX_CHANNELS else 1


class MinMaxObserver:
    """Each sample's least and greatest value in each channel of one tensor, with zero always included."""

    def __init__(self, value: ir.Value, samples: int, *, suspect: bool = False) -> None:
        self.low, self.high = np.zeros((2, min(samples, BUCKETS), channels_of(value)), np.float32)
        self.plane = math.prod(dims(value)) // channels_of(value)
        self.finite, self.masked, self._suspect = True, False, suspect
        self.values = np.zeros(0, np.float32)  # a few of them, none zero

    def add(self, index: int, x: Floats) -> Floats:
        """Returns `x`, with zero for whatever is not finite."""
        self.masked = self.masked or (self._suspect and mask_in(x) is not None)
        channels = self.low.shape[1]
        planes = x.reshape(len(x) if channels > 1 else 1, channels, -1)
        low, high = planes.min(axis=(0, 2), initial=0), planes.max(axis=(0, 2), initial=0)
        if not (high.max() < HUGE and low.min() > -HUGE):
            self.finite = False
            return self.add(index, np.where(np.abs(x) < HUGE, x, 0))
        bucket = index % len(self.low)
        np.minimum(self.low[bucket], low, out=self.low[bucket])
        np.maximum(self.high[bucket], high, out=self.high[bucket])
        if len(self.values) < VALUES:
            some = x.flat[np.random.default_rng(index).integers(0, x.size, min(x.size, VALUES // 4))]
            self.values = np.concatenate([self.values, some[some != 0]])
        return x

    def widen(self, other: "MinMaxObserver") -> None:
        """To the same samples' peaks at another size, where the channels may be others."""
        alike = other.low.shape == self.low.shape
        np.minimum(self.low, other.low if alike else other.low.min(), out=self.low)
        np.maximum(self.high, other.high if alike else other.high.max(), out=self.high)
        self.finite, self.masked = self.finite and other.finite, self.masked or other.masked

    @property
    def span(self) -> float:
        return float(self.high.max() - self.low.min())


class Moments:
    """The mean, variance and, if `full`, covariance of the columns that a layer multiplies."""

    def __init__(self, layer: Layer, samples: int, *, full: bool) -> None:
        groups, _, width = layer.rows().shape
        self.layer, self.count = layer, 0
        wanted = min(max(6 * width, 256, (1 << 22) // (groups * width)), 6144)  # positions, from all samples
        self._each = -(-wanted // samples)
        self._random = np.random.default_rng(0)
        self._waiting: list[Floats] = []
        self._shift, self._sum, self._squares = (np.zeros((groups, width), np.float32) for _ in range(3))
        self._products = np.zeros((groups, width, width), np.float32) if full else None

    def add(self, x: Floats) -> None:
        self._add_columns(self.layer.columns(x, self._each, self._random))

    def _add_columns(self, columns: Floats) -> None:
        self._waiting.append(columns)
        if sum(part.shape[2] for part in self._waiting) >= 192:  # BLAS is slow on fewer
            self._flush()

    def finish(self) -> None:
        self._flush()
        if self._products is not None and len(self._products) == 1:
            self._products[0] += np.tril(self._products[0], -1).T

    def _flush(self) -> None:
        if not self._waiting:
            return
        columns = np.concatenate(self._waiting, axis=2)
        self._waiting = []
        if not self.count:  # without a shift, float32 loses the variance of a nearly constant channel
            self._shift = columns.mean(axis=2)
        columns -= self._shift[..., None]
        self.count += columns.shape[2]
        self._sum += columns.sum(axis=2)
        self._squares += np.einsum("gkn,gkn->gk", columns, columns)
        if self._products is not None and len(columns) == 1:  # in place, and the lower triangle only
            blas.ssyrk(1, columns[0].T, 1, self._products[0].T, trans=1, overwrite_c=1)
        elif self._products is not None:
            self._products += columns @ columns.swapaxes(1, 2)

    @property
    def mean(self) -> Floats:
        return self._shift + self._sum / np.float32(self.count)

    @property
    def variance(self) -> Floats:
        variance: Floats = np.maximum(self._squares / self.count - (self._sum / self.count) ** 2, 0)
        return variance

    def covariance(self) -> Floats | None:
        if self._products is None:
            return None
        covariance: Floats = self._sum[:, :, None] * (self._sum[:, None, :] / np.float32(-self.count))
        covariance += self._products
        covariance /= self.count
        return covariance


@dataclass
class Statistics:
    peaks: dict[str, MinMaxObserver] = field(default_factory=dict)  # by tensor name
    moments: dict[Layer, Moments] = field(default_factory=dict)


def calibrate(
    model: ir.Model, samples: Samples, tensors: Iterable[ir.Value], layers: Collection[Layer], threads: int
) -> Statistics:
    """Measure the peaks of `tensors` and the moments of `layers` in the float model."""
    reached = suspects(model.graph, find_layers(model.graph))
    statistics = Statistics(
        {name_of(v): MinMaxObserver(v, len(samples), suspect=v in reached) for v in tensors}
    )
    room = COVARIANCE_BYTES
    for layer in sorted(layers, key=lambda layer: layer.weights[0].size):
        if not layer.transposed:
            width = layer.weights[0].size
            room -= 4 * layer.groups * width**2
            statistics.moments[layer] = Moments(layer, len(samples), full=room > 0 and width <= MAX_COLUMNS)
    session = open_model(model, statistics.peaks, threads)
    for index, (raw, padding) in enumerate(track(session.run(samples), "Calibrating", len(samples))):
        results = {n: peaks.add(index, padding.refilled(n, raw[n])) for n, peaks in statistics.peaks.items()}
        for layer, moments in statistics.moments.items():
            moments.add(results[layer.input])
    for moments in statistics.moments.values():
        moments.finish()
    return statistics
