"""Choosing the range that an activation is quantized to."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.program.ops import Activation
from bittrue.quantizer.algorithms.channels import splits_channels
from bittrue.quantizer.calibration.observers import MinMaxObserver, channels_of
from bittrue.quantizer.calibration.session import open_nodes
from bittrue.quantizer.layers import Floats, name_of
from bittrue.quantizer.params import Range
from bittrue.quantizer.placement import SharedScaleGroup, Swish, ceiling, is_move, is_read_only_by, table_of

# A clipped peak counts as this share of its channel and this many values besides. Clipping hits the
# strongest features, all in one direction, so it does far more harm than its squared error says.
CLIPPED_SHARE, CLIPPED_COUNT = 1 / 32, 30
FLAT = 0.002  # a function that moves less than this is taken to be constant
# Below these an 8-bit gate is shut. A logistic in steps of 1/256 rounds to 0 from -6.24 down.
SHUT = {Activation.SILU: -6.4, Activation.HARD_SWISH: -3.0}
OUTLIER = 1.2  # times the upper quartile of the samples' peaks
STRETCHES = 0.95 ** np.arange(-16, 24)  # the limits tried, as multiples of the furthest peak


@dataclass(frozen=True)
class Peaks:
    """One tensor's peaks as (sample, channel), and the weight of a squared error in each channel."""

    low: Floats
    high: Floats
    weight: Floats
    plane: int


def extremes(
    group: SharedScaleGroup, peaks: Mapping[str, MinMaxObserver], gains: Mapping[str, Floats] | None = None
) -> Range:
    names = map(name_of, group.sources)
    ends = [end * (gains or {}).get(n, 1) for n in names for end in (peaks[n].low, peaks[n].high)]
    return min(float(end.min()) for end in ends), max(float(end.max()) for end in ends)


def _extremes(seen: Sequence[MinMaxObserver | Peaks]) -> Range:
    return min(float(each.low.min()) for each in seen), max(float(each.high.max()) for each in seen)


def fitted(
    model: ir.Model,
    group: SharedScaleGroup,
    peaks: Mapping[str, MinMaxObserver],
    weights: Mapping[str, Floats],
) -> Range:
    """The error-minimizing range of a group that has no gains."""
    low, high = _useful_range(model, group.tensors[0], group.table, extremes(group, peaks))
    names = [name_of(value) for value in group.sources]
    tensors = [
        Peaks(np.maximum(peaks[n].low, low), np.minimum(peaks[n].high, high), weights[n], peaks[n].plane)
        for n in names
    ]
    limits, _ = least_error(group, tensors)
    return max(limits[0], low), min(limits[1], high)


def least_error(group: SharedScaleGroup, tensors: Sequence[Peaks]) -> tuple[Range, float]:
    """The range with the least rounding and clipping error together, and that error."""
    low, high = _extremes(tensors)
    limit = max(ceiling(value.producer()) for value in group.sources)
    given = any(value.is_graph_input() for value in group.tensors)  # such as pixels, which end where they end
    stretches = np.ones(1) if given else STRETCHES
    lows, highs = low * stretches, np.minimum(high * stretches, max(limit, 0))
    error = np.subtract.outer(lows, highs) ** 2 / (12 * 255**2)
    error *= sum(float((e.high > e.low).sum(axis=0) @ e.weight) * e.plane for e in tensors)
    for e in tensors:
        count = CLIPPED_COUNT + CLIPPED_SHARE * e.plane
        error += count * np.add.outer(_clipped(-e.low, e.weight, -lows), _clipped(e.high, e.weight, highs))
    i, j = np.unravel_index(error.argmin(), error.shape)
    return (float(lows[i]), float(highs[j])), float(error[i, j])


def _clipped(peaks: Floats, weight: Floats, ends: NDArray[np.float64]) -> NDArray[np.float64]:
    """The weighted squares of what each end cuts off the peaks."""
    far = np.flatnonzero(peaks > ends.min())
    x, w = peaks.take(far).astype(np.float64), weight[far % len(weight)]
    passed = np.searchsorted(ends[::-1], x)  # how many ends lie under each peak
    m0, m1, m2 = (np.bincount(passed, own, len(ends) + 1)[:0:-1].cumsum() for own in (w, w * x, w * x * x))
    # Past the furthest peak lies about one more, at a distance like the gaps between the top samples.
    top = np.sort(peaks.max(axis=1))[::-1][: len(peaks) // 4 + 2]
    gap = max(float(top.mean() - top[-1]), 1e-30)
    unseen = 2 * gap**2 * np.exp(-np.maximum(ends - top[0], 0) / gap) * (w.mean() if len(w) else 0)
    return np.asarray(m2 - 2 * m1 * ends + m0 * ends**2 + unseen)


def without_outliers(peaks: MinMaxObserver) -> MinMaxObserver:
    """Scales down the samples whose peaks stand out. Clipping those few leaves finer steps for all others."""
    result = copy.copy(peaks)

    def trimmed(side: Floats) -> Floats:
        tops = np.abs(side).max(axis=1, keepdims=True)
        limit = OUTLIER * np.quantile(tops, 0.75)
        return np.asarray(side * limit / np.maximum(tops, limit), np.float32) if limit else side

    result.low, result.high = trimmed(peaks.low), trimmed(peaks.high)
    return result


def skip_discarded(model: ir.Model, peaks: Mapping[str, MinMaxObserver], swishes: Collection[Swish]) -> None:
    """Clip each tensor's peaks to the values that its readers tell apart."""
    floors = {
        swish.source: SHUT[swish.kind] for swish in swishes if is_read_only_by(swish.source, swish.nodes)
    }

    @cache
    def reach(value: ir.Value, limits: Range) -> Floats:
        """How far below and above zero each channel matters."""
        readers, (low, high) = value.consumers(), (-math.inf, math.inf)
        if value in floors:
            low = floors[value]
        elif table := table_of(value):
            low, high = _useful_range(model, value, table, limits)
        elif readers and not value.is_graph_output() and all(map(is_move, readers)):
            each = []
            for node in readers:
                parts = np.concatenate([reach(v, limits) for v in node.outputs])
                apart = splits_channels(node)
                each.append(parts if apart else np.tile(parts.max(axis=0), (channels_of(value), 1)))
            return np.asarray(np.max(each, axis=0))
        return np.tile(np.array([-low, high], np.float32), (channels_of(value), 1))

    values = ir.convenience.create_value_mapping(model.graph)
    for name, own in peaks.items():
        below, above = reach(values[name], _extremes([own])).T
        own.low, own.high = np.maximum(own.low, -below), np.minimum(own.high, above)


def _useful_range(model: ir.Model, value: ir.Value, table: Sequence[ir.Node], limits: Range) -> Range:
    """Where the function that reads `value` still changes, as hard-swish does only above -3."""
    if not table:
        return -math.inf, math.inf
    x, output = np.linspace(*limits, 2048, dtype=np.float32), table[-1].outputs[0]
    y = open_nodes(model, table, [output], 1)({name_of(value): x})[name_of(output)].ravel()
    if not np.isfinite(y).all():
        return -math.inf, math.inf
    flat = min(np.ptp(y) / 2048, FLAT)
    first, last = np.argmax(np.abs(y - y[0]) > flat), np.argmax(np.abs(y - y[-1])[::-1] > flat)
    low = min(float(x[first - 1]), 0) if first > 8 else -math.inf
    return low, max(float(x[-last]), 0) if last > 8 else math.inf
