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
            fitter = _Fitter(groups, channels, peaks)
            fits = list(map(fitter.gains, strengths))
            trials = [fitter.ranges(gains, weights) for gains in fits]
            best = int(np.argmin([sum(error for _, error in trial) for trial in trials]))
            ranges |= {group: limits for group, (limits, _) in zip(groups, trials[best], strict=True)}
            table[fitter.ids] = fits[best][-1]
        found = {name: table[own] for name, own in channels.items() if (table[own] != 1).any()}
        return Equalized(found | {name: sign * found.get(name, 1) for name, sign in signs.items()}, ranges)


class _Fitter:
    """Fits the gains of groups that share some: without each fold of the samples, and then with all."""

    def __init__(
        self, groups: Sequence[SharedScaleGroup], channels: Channels, peaks: Mapping[str, MinMaxObserver]
    ) -> None:
        self._groups, self._peaks = groups, peaks
        self._ceilings = {name_of(v): ceiling(v.producer()) for group in groups for v in group.sources}
        own = {
            name: channels.get(name, np.zeros(peaks[name].low.shape[1], np.intp)) for name in self._ceilings
        }
        self.ids = np.unique(np.concatenate([[0], *own.values()]))
        self._places = {name: np.searchsorted(self.ids, ids) for name, ids in own.items()}
        self._fold = np.arange(len(peaks[name_of(groups[0].sources[0])].low)) % FOLDS
        # A lone sample has only itself.
        self._seen = (self._fold != np.arange(FOLDS + 1)[:, None]) | (len(self._fold) == 1)
        self._extents: dict[tuple[str, float], tuple[Floats, Floats]] = {}

    def gains(self, strength: Strength) -> Floats:
        """As (fit, place in `ids`)."""
        power, margin, skew, two_sided = strength
        share = np.zeros((FOLDS + 1, len(self.ids)), np.float32)
        for group in self._groups:
            extents = {}
            for name in map(name_of, group.sources):
                top, mean = self._extent(name, 1 if name in two_sided else skew)
                extents[name] = np.minimum(top + margin * (top - mean), self._ceilings[name])
            widest = np.max([extent.max(axis=1, keepdims=True) for extent in extents.values()], axis=0)
            for name, extent in extents.items():
                places = self._places[name] + len(self.ids) * np.arange(FOLDS + 1)[:, None]
                own = extent / np.clip(widest, 1e-30, self._ceilings[name])
                np.maximum.at(share.ravel(), places.ravel(), own.ravel())
        share[:, 0] = 1
        for row in share:
            if not row.all():
                row[row == 0] = np.median(row[row > 0])  # a channel that never fired may yet
        return np.asarray(np.maximum(share, 1 / MAX_GAIN) ** -power, np.float32)

    def ranges(self, gains: Floats, weights: Mapping[str, Floats]) -> list[tuple[Range, float]]:
        """Each group's, and its error, where a sample takes the gains that were fitted without it."""

        def held_out(name: str) -> Peaks:
            own, fits = self._peaks[name], gains[:, self._places[name]]
            applied = fits[self._fold]
            return Peaks(own.low * applied, own.high * applied, weights[name] / fits[-1] ** 2, own.plane)

        return [least_error(group, [held_out(name_of(v)) for v in group.sources]) for group in self._groups]

    def _extent(self, name: str, skew: float) -> tuple[Floats, Floats]:
        """The greatest and the mean of the samples' peaks, as (fit, channel)."""
        if (name, skew) not in self._extents:
            each = np.maximum(self._peaks[name].high, -skew * self._peaks[name].low)
            self._extents[name, skew] = (
                np.stack([each[seen].max(axis=0) for seen in self._seen]),
                np.stack([each[seen].mean(axis=0) for seen in self._seen]),
            )
        return self._extents[name, skew]
