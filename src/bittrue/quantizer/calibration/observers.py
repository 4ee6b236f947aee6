"""Calibration statistics, gathered in a fixed amount of memory however many samples there are."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from scipy.linalg import blas

from bittrue.core.progress import track
from bittrue.engines.base import Tensors
from bittrue.graph.edit import constant, dims
from bittrue.inference.padding import Padding
from bittrue.inference.sampling import Samples
from bittrue.quantizer.calibration.session import open_model
from bittrue.quantizer.layers import Floats, Layer, find_layers, name_of

BUCKETS = 96  # samples whose peaks are kept apart; later ones are merged into these
HUGE = 1e15  # counts as infinite: sums of its square would overflow
VALUES = 1024  # of each tensor that are kept, to see whether they lie on a lattice
MAX_CHANNELS = 8192  # a wider tensor counts as one channel
MAX_COLUMNS = 5000  # a wider layer gets no covariance
COVARIANCE_BYTES = 1 << 30  # for all layers together; the narrowest come first
MOST_UNSEEN = 64  # and so does one with this many columns for each position that the samples give
SIGNAL_ROWS = 32  # of a layer's weights, that stand for all
KEPT_ROWS = 1024  # of the input of a product that has a scale for each row
LEAST_MASK, MASK_GAP = 16, 8  # the least magnitude of a mask, and how many times it exceeds every real value


def channels_of(value: ir.Value) -> int:
    shape = dims(value)
    return shape[1] if len(shape) > 1 and shape[1] <= MAX_CHANNELS else 1


def mask_in(x: NDArray[Any], least: float = LEAST_MASK) -> NDArray[np.bool_] | None:
    """Where `x` has values that lie far from all others, if it has any.

    Such a mask stands for "nothing here", as a Pad of -1e9 before a MaxPool does. A range that held it would
    leave no step for the real values.
    """
    size = np.abs(x)
    peak = size.max(initial=0)
    if not peak >= least:
        return None
    far: NDArray[np.bool_] = size >= peak / 2
    return None if np.any(~far & (size > peak / MASK_GAP)) else far


def _may_hold_masks(graph: ir.Graph, layers: Collection[ir.Node]) -> set[ir.Value]:
    """The tensors that a large constant can reach without passing through a layer's weights."""
    reached: set[ir.Value] = set()
    for node in graph:
        inputs = node.inputs[2:] if node in layers else node.inputs
        if any(value in reached or _is_large(value) for value in inputs):
            reached.update(node.outputs)
    return reached


def _is_large(value: ir.Value | None) -> bool:
    values = constant(value)
    return values is not None and values.dtype.kind == "f" and bool(np.any(np.abs(values) >= LEAST_MASK))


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
        self._shift, self._sum, self._squares, self._nonzero = np.zeros((4, groups, width), np.float32)
        self._signal = 0.0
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
        self._nonzero += np.count_nonzero(columns, axis=2)
        columns -= self._shift[..., None]
        rows = self.layer.rows()
        some = rows[:, :: -(-rows.shape[1] // SIGNAL_ROWS)]
        self._signal += float(np.square(some @ columns[..., ::4]).mean(dtype=np.float64)) * columns.shape[2]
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

    @property
    def nonzero(self) -> Floats:
        """The share of each column's values that rounding can change."""
        return self._nonzero / np.float32(self.count)

    @property
    def signal(self) -> float:
        """Roughly the variance of the layer's results, averaged over its channels."""
        return self._signal / self.count

    def covariance(self) -> Floats | None:
        if self._products is None:
            return None
        covariance: Floats = self._sum[:, :, None] * (self._sum[:, None, :] / np.float32(-self.count))
        covariance += self._products
        covariance /= self.count
        return covariance


class RowMoments(Moments):
    """The moments of a product's input, its extremes, and some of its rows in the order of their samples."""

    def __init__(self, layer: Layer, samples: int, *, full: bool) -> None:
        super().__init__(layer, samples, full=full)
        self.limits, self.finite = (0.0, 0.0), True
        self._kept: list[Floats] = []
        self._share, self._owed = KEPT_ROWS / samples, 0.0

    def add(self, x: Floats) -> None:
        low, high = float(x.min()), float(x.max())
        if not (high < HUGE and low > -HUGE):
            self.finite = False
            return self.add(np.where(np.abs(x) < HUGE, x, 0))
        self.limits = min(self.limits[0], low), max(self.limits[1], high)
        order = self._random.permutation(len(x))
        self._owed += self._share
        self._kept.append(x[order[: (count := int(np.ceil(self._owed)))]])
        self._owed -= count
        return self._add_columns(x[order[: self._each]].T[None])

    @property
    def rows(self) -> Floats:
        return np.concatenate(self._kept)


@dataclass
class Statistics:
    peaks: dict[str, MinMaxObserver] = field(default_factory=dict)  # by tensor name
    moments: dict[Layer, Moments] = field(default_factory=dict)
    rows: dict[Layer, RowMoments] = field(default_factory=dict)


def calibrate(
    model: ir.Model,
    samples: Samples,
    tensors: Iterable[ir.Value],
    threads: int,
    layers: Collection[Layer] = (),
    products: Collection[Layer] = (),
    *,
    thorough: bool = False,
) -> Statistics:
    """One pass of the float model: the peaks of `tensors`, and the rows that `products` read.

    If `thorough`, also the moments of `layers`, and the covariances of both.
    """
    reached, count = _may_hold_masks(model.graph, find_layers(model.graph)), len(samples)
    plain = [layer for layer in layers if thorough and not layer.transposed]
    found = Statistics(
        {name_of(v): MinMaxObserver(v, count, suspect=v in reached) for v in tensors},
        {x: Moments(x, count, full=fits) for x, fits in _covariances_fit(plain, count)},
        {x: RowMoments(x, count, full=thorough and fits) for x, fits in _covariances_fit(products, count)},
    )
    session = open_model(model, [*found.peaks, *(layer.input for layer in products)], threads)

    def observe(index: int, raw: Tensors, padding: Padding) -> None:
        results = {n: peaks.add(index, padding.refilled(n, raw[n])) for n, peaks in found.peaks.items()}
        for layer, moments in found.moments.items():
            moments.add(results[layer.input])
        for layer, rows in found.rows.items():
            rows.add(padding.real_rows(layer.input, raw[layer.input]))
        raw.clear()  # or a large model's tensors would stay until the next sample's are there too

    for index, (raw, padding) in enumerate(track(session.run(samples), "Calibrating", count)):
        observe(index, raw, padding)
    for moments in (*found.moments.values(), *found.rows.values()):
        moments.finish()
    return found


def _covariances_fit(layers: Iterable[Layer], batches: int) -> Iterator[tuple[Layer, bool]]:
    """Each layer, the narrowest first, and whether there are memory and data for its covariance."""
    left = COVARIANCE_BYTES
    for layer in sorted(layers, key=lambda layer: layer.weights[0].size):
        width, positions = layer.weights[0].size, batches * layer.macs // layer.weights.size
        useful = width <= min(MAX_COLUMNS, MOST_UNSEEN * positions)
        left -= 4 * layer.groups * width**2 * useful
        yield layer, useful and left > 0
