"""One layer's integer weights and bias: their lane bound, their scales and their rounding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bittrue.program import bounds
from bittrue.program.bounds import Bound
from bittrue.quantizer.algorithms.rounding import Feedback, Lanes, least_scales, round_rows
from bittrue.quantizer.calibration.observers import Moments
from bittrue.quantizer.costs import BOUNDED, seconds
from bittrue.quantizer.layers import Floats, Layer
from bittrue.quantizer.params import legal_scale
from bittrue.quantizer.qdq.plan import BIAS_LIMIT, Noise, Weights
from bittrue.targets.profile import Rules

SEARCH_WORK = 1 << 29  # multiply-adds that one layer may spend on trying scales
SOME_ROWS = 256  # that stand for all in choosing a bound
# The scales tried, over the least that clips nothing. Those under 1 clip the fullest lanes.
STRETCHES = np.array(
    [1.01, 0.98, 1.03, 0.96, 1, 0.93, 1.05, 0.88, *np.linspace(0.975, 1.12, 22), 0.8, 0.6], np.float32
)


@dataclass(frozen=True)
class Inputs:
    """What is known of the columns that a layer multiplies."""

    step: float  # the scale of the input
    moments: Moments | None  # before equalization
    gains: Floats  # (group, column)


def quantize_weights(
    layer: Layer, floats: Weights, inputs: Inputs, rules: Rules, *, compensate: bool, price: float | Bound
) -> Weights:
    """Round `floats`. `price` is what a second is worth, in the input's rounding noise; or else the bound."""
    feedback = feedback_for(inputs) if compensate else None
    noise = expected_noise([layer], floats.rows, inputs, feedback, price) if inputs.moments else None
    bound = noise.bound if noise else "none"
    depthwise = layer.groups > 1 and floats.rows.shape[1] == layer.weights.shape[1] == 1
    if rules.pair_bound and bound == "none" and not (depthwise or layer.transposed):
        bound = "pair"
    return replace(round_weights(floats, inputs, rules, lanes_of(layer, bound), feedback), noise=noise)


def round_weights(
    floats: Weights,
    inputs: Inputs,
    rules: Rules,
    lanes: Lanes | None = None,
    feedback: Feedback | None = None,
) -> Weights:
    rows = floats.rows
    least = least_scales(rows, lanes)[..., None]  # (group, row, try)
    if feedback and rules.per_channel and not rules.power_of_two:
        least = least * STRETCHES[: max(SEARCH_WORK // (rows.size * (rows.shape[2] + 128)), 1)]
    largest_bias = np.abs(floats.bias).reshape(-1, *rows.shape[:2], 1).max(axis=0)
    least = np.maximum(least, largest_bias / np.float32(inputs.step * BIAS_LIMIT))
    scales = legal_scale(least if rules.per_channel else np.full_like(least, least.max()), rules)

    steps = rows[:, :, None] / scales[..., None]
    integers, variances = round_rows(steps.reshape(len(rows), -1, rows.shape[2]), lanes, feedback)
    tries = (variances.reshape(scales.shape) * scales.astype(np.float64) ** 2).argmin(axis=2)
    best = (*np.indices(tries.shape), tries)
    integers, scales = integers.reshape(steps.shape)[best], scales[best]

    bias = floats.bias
    if inputs.moments is not None:
        error = integers * scales[..., None] - rows
        bias = bias - (error @ (inputs.moments.mean * inputs.gains)[..., None]).ravel()
    return Weights(integers, bias, scales)


def lanes_of(layer: Layer, bound: Bound) -> Lanes | None:
    """The kernels read a row tap by tap; ours run channel by channel."""
    if bound == "none":
        return None
    return bounds.lanes(layer.weights[0].size, bound).reshape(layer.taps, -1).T.ravel()


def feedback_for(inputs: Inputs) -> Feedback | None:
    if inputs.moments is None or (covariance := inputs.moments.covariance()) is None:
        return None
    covariance *= inputs.gains[:, :, None]
    covariance *= inputs.gains[:, None, :]
    diagonal = np.einsum("gkk->gk", covariance)
    # Few positions for many columns show correlations that new samples won't have.
    damping = 0.003 + 0.2 * diagonal.shape[1] / inputs.moments.count
    diagonal += damping * (diagonal + diagonal.mean(axis=1, keepdims=True)) + inputs.step**2 / 12
    return Feedback.of(covariance)


def expected_noise(
    layers: Sequence[Layer], rows: Floats, inputs: Inputs, feedback: Feedback | None, price: float | Bound
) -> Noise:
    """Given a price, it weighs the time that each bound saves against the noise of its coarser scales.

    `rows` are those of all `layers`, which run as one.
    """
    moments, first = inputs.moments, layers[0]
    assert moments is not None
    every = -(-rows.shape[1] // SOME_ROWS)
    some, cost = rows[:, ::every], moments.variance * inputs.gains**2 + inputs.step**2 / 12
    if feedback:  # its damping stands for what the samples did not show, and can exceed all the variance
        cost = np.minimum(feedback.cost, cost[:, feedback.order])
    per_row = cost.sum(axis=1, keepdims=True, dtype=np.float64)
    of_weights = {
        bound: float(
            (np.square(least_scales(some, lanes_of(first, bound)), dtype=np.float64) * per_row).sum()
        )
        for bound in ([price] if isinstance(price, str) else BOUNDED)
    }
    energy = np.square(some, dtype=np.float64).sum(axis=1) * inputs.step**2

    def total(bound: Bound) -> float:
        time = math.fsum(seconds(layer, "int8", bound) for layer in layers)
        return of_weights[bound] + float(energy.sum()) * float(price) * time

    bound = price if isinstance(price, str) else min(of_weights, key=total)
    # The rows may hold the gains of the results, which the signal lacks.
    plain = np.square(first.rows()[:, ::every], dtype=np.float64).mean()
    scaled = np.square(some * inputs.gains[:, None], dtype=np.float64).mean()
    signal = 12 * moments.signal * some[..., 0].size * scaled / (plain or 1) or math.inf
    shares = {each: noise / signal for each, noise in of_weights.items()}
    return Noise(float((energy * moments.nonzero).sum() / signal), shares, bound)
