"""Moving outlier channels from a product's input into its weights, after SmoothQuant (Xiao et al., 2023).

A gain on an input channel, taken back from its column of weights, changes nothing in float. But the largest
value of a row sets the step of all of it, in the input as in the weights. So the noise of the output is

    mean(input step ** 2) * sum(weights ** 2) + sum(weight step ** 2) * sum(input variance)

over 12, and the gains are those that make it least.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bittrue.quantizer.layers import Floats
from bittrue.quantizer.qdq.plan import Smoothing

POWER = 8  # of the norm that stands in for a row's largest value, and has a slope
ROUNDS = 24
STRENGTHS = (0, 0.5, 0.75, 1)  # powers of the gains
MOST = 4  # times the median gain: a channel that was quiet in the samples may not be so later
LEAST = 1 / 256
LEVELS = 90  # the steps up to a row's largest weight: a bound leaves fewer than 127
WEIGHT_ROWS = 768  # that stand for all

Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Noise:
    """What the output's noise depends on, but for the input's rows."""

    weights: Floats  # (output, input)
    variance: Floats  # of each input channel

    def of(self, x: Floats, gain: Floats) -> tuple[float, float]:
        """The noise of rounding `x * gain`, and of rounding the weights."""
        u, w = x * gain, self.weights / gain
        spans = u.max(axis=1, initial=0) - u.min(axis=1, initial=0)
        reaches = np.abs(w).max(axis=1)
        return (
            float(np.square(spans / 255, dtype=np.float64).mean() * np.square(w).sum(dtype=np.float64)),
            float(np.square(reaches / LEVELS, dtype=np.float64).sum() * (self.variance * gain**2).sum()),
        )


def smooth(rows: Floats, mean: Floats, variance: Floats, weights: Floats) -> Smoothing:
    """The gains are fitted to half of `rows`. The rest choose their strength, and whether to centre."""
    noise = Noise(weights[:: -(-len(weights) // WEIGHT_ROWS)], variance)
    half = len(rows) // 2
    if not (half and variance.any() and noise.weights.any()):
        return Smoothing()
    trials: dict[tuple[float, bool], float] = {}
    for centred in (False, True):
        x = rows - mean * centred
        gain = _fitted(x[:half], noise)
        trials |= {(s, centred): sum(noise.of(x[half:], gain**s)) for s in STRENGTHS}
    strength, centred = min(trials, key=trials.__getitem__)
    gain = _fitted(rows - mean * centred, noise) ** strength
    return Smoothing(gain if strength else None, -mean * gain if centred else None)


def _fitted(x: Floats, noise: Noise) -> Floats:
    """Each round raises the gain of a channel whose share in the noise would fall, and lowers the others."""
    values, weights = _powers(x), _powers(noise.weights)
    energy, variance = (
        np.square(noise.weights).sum(axis=0, dtype=np.float64),
        noise.variance.astype(np.float64),
    )
    gain = np.ones(x.shape[1])
    for index in range(ROUNDS):
        if index % 8 == 0:
            of_input, of_weights = noise.of(x, gain.astype(np.float32))
        falling = of_input * _shares(energy / gain**2) + of_weights * _peak_shares(weights, 1 / gain)
        rising = of_input * _peak_shares(values, gain) + of_weights * _shares(variance * gain**2)
        gain *= ((falling + 1e-300) / (rising + 1e-300)).clip(1e-6, 1e6) ** (1 / (POWER + 2))
        gain = (gain / np.median(gain)).clip(LEAST, MOST)
    return gain.astype(np.float32)


def _powers(x: Floats) -> Doubles:
    powers: Doubles = np.square(x / (np.abs(x).max() or 1), dtype=np.float64)
    for _ in range(POWER.bit_length() - 2):
        powers *= powers
    return powers


def _peak_shares(powers: Doubles, gain: Doubles) -> Doubles:
    """Each channel's part in the sum of the rows' squared peaks."""
    lifted = gain**POWER
    return _shares(lifted * ((powers @ lifted + 1e-200) ** (2 / POWER - 1) @ powers))


def _shares(parts: Doubles) -> Doubles:
    shares: Doubles = parts / (parts.sum() or 1)
    return shares
