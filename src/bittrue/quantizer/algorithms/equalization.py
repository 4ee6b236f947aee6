"""Cross-layer equalization of activations: a gain for each channel, so that each fills its tensor's range.

A channel is multiplied by its gain in the layers that write it and divided by it in those that read it,
which leaves the float model's outputs as they were. SiLU and hard-swish do not commute with a gain. Our
runtime multiplies their results at no cost. On other targets, see `gating`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.quantizer.algorithms import sign_flip
from bittrue.quantizer.algorithms.channels import Channels, coupled, gain_count, gains_of, tie_channels
from bittrue.quantizer.algorithms.ranges import Peaks, least_error
from bittrue.quantizer.calibration.observers import MinMaxObserver
from bittrue.quantizer.layers import Floats, Layer, name_of
from bittrue.quantizer.params import Range
from bittrue.quantizer.placement import SharedScaleGroup, Swish, ceiling

FOLDS = 4
MAX_GAIN = 1e6
# Each is (power, margin): gain = (a channel's peak + margin * (that peak - its mean peak)) ** -power.
STRENGTHS = [(0.0, 0.0), (0.5, 0.0), (0.75, 0.5), (1.0, 1.0), (1.0, 0.3)]
# Channels share a zero point, and SiLU and hard-swish dip only a little under it. So with them, the range may
# be this many times longer above zero than below.
SKEWS = (1.0, 2.5, 6.0)


class Strength(NamedTuple):
    power: float
    margin: float
    skew: float
    two_sided: Collection[str]  # the tensors that take no skew


class Equalized(NamedTuple):
    gains: dict[str, Floats]  # by tensor
    ranges: dict[SharedScaleGroup, Range]  # that go with them


@dataclass(frozen=True)
class Equalizer:
    graph: ir.Graph
    layers: Mapping[ir.Node, Layer]
    groups: Collection[SharedScaleGroup]
    peaks: Mapping[str, MinMaxObserver]
    multiplied: Collection[ir.Value]  # the activations' results that get their gains from a Mul
    gateable: Sequence[Swish]
    everywhere: bool  # the target quantizes every result

    @cached_property
    def channels(self) -> Channels:
        """With every activation gated that can be."""
        return self._tied(self.gateable)

    def _tied(self, gated: Collection[Swish]) -> Channels:
        quantized = {value for group in self.groups for value in group.tensors}
        return tie_channels(
            self.graph, self.layers, quantized, set(self.multiplied), gated, everywhere=self.everywhere
        )

    @cached_property
    def importance(self) -> dict[str, Floats]:
        """How much an error in each measured channel matters, judged by the weights that read it."""
        channels = self.channels
        by_gain = np.zeros(gain_count(channels), np.float32)
        for layer in self.layers.values():
            if layer.input in channels:
                energy = np.square(layer.rows()).sum(axis=1).reshape(-1, layer.taps).sum(axis=1)
                np.add.at(by_gain, channels[layer.input], energy / (energy.mean() + 1e-30))
        by_gain[0] = 1
        weights = {}
        for name, own in self.peaks.items():
            extents = np.maximum(own.high, -own.low).max(axis=0)
            weight = by_gain[channels[name]] if name in channels else np.ones_like(extents)
            # No channel is quite ignored, since other operators may read it too.
            typical = np.mean(weight * (extents / (extents.max() + 1e-30)) ** 2)
            weights[name] = weight + np.float32(0.05 * typical + 1e-30)
        return weights

    def __call__(
        self, peaks: Mapping[str, MinMaxObserver], ungated: Collection[Swish], *, flip_signs: bool
    ) -> Equalized:
        """A channel may go further on a new sample than it did in calibration. So a strength is judged,
        and the range is set, on peaks whose gains were fitted without them."""
        gated = [swish for swish in self.gateable if swish not in ungated]
        channels = self._tied(gated) if ungated else self.channels
        # A gate's source reaches far below zero, and so says nothing about its result's sign or skew.
        sources = {name_of(swish.source) for swish in gated}
        others = {name: own for name, own in peaks.items() if name not in sources}
        signs = sign_flip.choose_signs(self.graph, channels, others) if flip_signs else {}
        peaks, weights = sign_flip.flipped(peaks, signs), self.importance
        skewed = gains_of((*self.multiplied, *(swish.result for swish in gated)), channels)
        ids = {group: gains_of(group.sources, channels) for group in self.groups}

        table, ranges = np.ones(gain_count(channels), np.float32), dict[SharedScaleGroup, Range]()
        for groups in coupled(ids):
            skews = SKEWS if any(np.isin(ids[group], skewed).any() for group in groups) else SKEWS[:1]
            strengths = [
                Strength(*pair, skew, sources)
                for pair in STRENGTHS
                for skew in (skews if pair[0] else skews[:1])
            ]
            trials = [_cross_validate(groups, channels, peaks, weights, strength) for strength in strengths]
            best = int(np.argmin([sum(error for _, error in trial) for trial in trials]))
            ranges |= {group: limits for group, (limits, _) in zip(groups, trials[best], strict=True)}
            own, gains = _fit(groups, channels, peaks, strengths[best], slice(None))
            table[own] = gains
        found = {name: table[own] for name, own in channels.items() if (table[own] != 1).any()}
        return Equalized(found | {name: sign * found.get(name, 1) for name, sign in signs.items()}, ranges)


def _fit(
    groups: Sequence[SharedScaleGroup],
    channels: Channels,
    peaks: Mapping[str, MinMaxObserver],
    strength: Strength,
    samples: slice | NDArray[np.bool_],
) -> tuple[NDArray[np.intp], Floats]:
    """The gains that `groups` take, in order, and their values as fitted on `samples`."""
    power, margin, skew, two_sided = strength
    ids, shares = [np.zeros(1, np.intp)], [np.ones(1)]
    for group in groups:
        extents = {}
        for value in group.sources:
            own = peaks[name_of(value)]
            each = np.maximum(own.high, -(1 if name_of(value) in two_sided else skew) * own.low)[samples]
            top = each.max(axis=0)
            extents[value] = np.minimum(top + margin * (top - each.mean(axis=0)), ceiling(value.producer()))
        widest = max(float(extent.max()) for extent in extents.values())
        for value, extent in extents.items():
            if name_of(value) in channels:
                ids.append(channels[name_of(value)])
                shares.append(extent / max(min(widest, ceiling(value.producer())), 1e-30))
    unique, inverse = np.unique(np.concatenate(ids), return_inverse=True)
    share = np.zeros(len(unique))
    np.maximum.at(share, inverse, np.concatenate(shares))
    share[share == 0] = np.median(share[share > 0])  # a channel that never fired may yet
    return unique, (np.maximum(share, 1 / MAX_GAIN) ** -power).astype(np.float32)


def _cross_validate(
    groups: Sequence[SharedScaleGroup],
    channels: Channels,
    peaks: Mapping[str, MinMaxObserver],
    weights: Mapping[str, Floats],
    strength: Strength,
) -> list[tuple[Range, float]]:
    fold = np.arange(len(peaks[name_of(groups[0].sources[0])].low)) % FOLDS
    ids, gains = _fit(groups, channels, peaks, strength, slice(None))
    others = [(fold != k) | (len(fold) == 1) for k in range(FOLDS)]  # a lone sample has only itself
    unseen = np.stack([_fit(groups, channels, peaks, strength, samples)[1] for samples in others])

    def held_out(name: str) -> Peaks:
        own = peaks[name]
        index = np.searchsorted(ids, channels.get(name, np.zeros(own.low.shape[1], np.intp)))
        applied = unseen[:, index][fold]
        return Peaks(own.low * applied, own.high * applied, weights[name] / gains[index] ** 2, own.plane)

    return [least_error(group, [held_out(name_of(value)) for value in group.sources]) for group in groups]
