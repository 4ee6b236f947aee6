"""One layer's integer weights and bias: their lane bound, their scales and their rounding."""

from dataclasses import dataclass

import numpy as np

from bittrue.program import bounds
from bittrue.program.bounds import Bound
from bittrue.quantizer.algorithms.rounding import Feedback, Lanes, least_scales, round_rows
from bittrue.quantizer.calibration.observers import Moments
from bittrue.quantizer.costs import BOUNDED, seconds
from bittrue.quantizer.layers import Floats, Layer
from bittrue.quantizer.params import legal_scale
from bittrue.quantizer.qdq.plan import BIAS_LIMIT, Weights
from bittrue.targets.profile import Rules

SEARCH_WORK = 1 << 29  # multiply-adds that one layer may spend on trying scales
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
    layer: Layer, floats: Weights, inputs: Inputs, rules: Rules, *, compensate: bool, price: float | None
) -> Weights:
    """Round `floats`. `price` is what a second is worth, in the input's rounding noise; None for no bound."""
    feedback = feedback_for(inputs) if compensate else None
    bound = "none" if price is None else _cheapest_bound(layer, floats.rows, inputs, feedback, price)
    depthwise = layer.groups > 1 and floats.rows.shape[1] == layer.weights.shape[1] == 1
    if rules.pair_bound and bound == "none" and not (depthwise or layer.transposed):
        bound = "pair"
    return round_weights(floats, inputs, rules, _lanes(layer, bound), feedback)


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


def _lanes(layer: Layer, bound: Bound) -> Lanes | None:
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


def _cheapest_bound(
    layer: Layer, rows: Floats, inputs: Inputs, feedback: Feedback | None, price: float
) -> Bound:
    """Weigh the time that each bound saves against the noise that its coarser scales add to the output."""
    assert inputs.moments is not None
    cost = feedback.cost if feedback else inputs.moments.variance * inputs.gains**2 + inputs.step**2 / 12
    per_row = cost.sum(axis=1, keepdims=True, dtype=np.float64)
    input_noise = np.square(rows).sum(dtype=np.float64) * inputs.step**2

    def total(bound: Bound) -> float:
        noise = (least_scales(rows, _lanes(layer, bound)) ** 2 * per_row).sum()
        return float(noise + input_noise * price * seconds(layer, "int8", bound))

    return min(BOUNDED, key=total)
