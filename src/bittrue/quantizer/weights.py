"""One layer's integer weights and bias: their scales, their lane bound and their rounding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.program import bounds
from bittrue.program.bounds import Bound
from bittrue.quantizer.calibration import Moments
from bittrue.quantizer.grids import legal_scale
from bittrue.quantizer.layers import Floats, Layer, shape_of
from bittrue.quantizer.rounding import Feedback, Lanes, reach, round_rows
from bittrue.targets.profile import Rules

# Seconds for 10^9 multiply-adds on one AVX2 core. Only the ratios matter.
PACE: dict[Bound, float] = {"none": 1 / 65, "pair": 1 / 90, "quad": 1 / 110}
DEPTHWISE_PACE = 1 / 15
WINOGRAD_PACE = 1 / 150
BIAS_LIMIT = 1 << 30  # half of int32 is left for the products

DAMP = 0.1
SHRINK = 1


@dataclass(frozen=True)
class Weights:
    """A layer's constants. With `scales`, `rows` are integers."""

    rows: NDArray[Any]
    bias: Floats
    scales: Floats | None = None  # (group, row)


@dataclass(frozen=True)
class Inputs:
    """What is known of the columns that a layer multiplies, after equalization."""

    step: float  # the scale of the input
    moments: Moments | None
    gains: Floats  # (group, column)


def takes_bound(layer: Layer) -> bool:
    return not layer.transposed and not _is_depthwise(layer) and not _is_winograd(layer)


def seconds(layer: Layer, bound: Bound) -> float:
    """A rough time for the layer in int8."""
    pace = DEPTHWISE_PACE if _is_depthwise(layer) else WINOGRAD_PACE if _is_winograd(layer) else PACE[bound]
    return layer.macs * 1e-9 * pace


def _is_depthwise(layer: Layer) -> bool:
    return layer.groups > 1 and layer.weights.shape[1] == 1


def _is_winograd(layer: Layer) -> bool:
    geometry = layer.weights.shape[2:], layer.ints("strides", 1), layer.ints("dilations", 1), layer.groups
    return bounds.takes_winograd(*geometry, layer.weights.shape[1], shape_of(layer.node.outputs[0])[2:])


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
    doubt = 0.003 + DAMP * diagonal.shape[1] / inputs.moments.count
    diagonal += doubt * (diagonal + diagonal.mean(axis=1, keepdims=True)) + inputs.step**2 / 12
    return Feedback.of(covariance)


def noise(layer: Layer, rows: Floats, inputs: Inputs, feedback: Feedback | None, bound: Bound) -> float:
    """The variance that rounding under `bound` adds to the output, over what rounding the input adds."""
    assert inputs.moments is not None
    cost = inputs.moments.variance * inputs.gains**2 + inputs.step**2 / 12
    if feedback is not None:
        cost = feedback.cost
    added = (reach(rows, lanes_of(layer, bound)) ** 2 * cost.sum(axis=1, keepdims=True)).sum(dtype=np.float64)
    return float(added / (np.square(rows).sum(dtype=np.float64) * inputs.step**2 + 1e-300))


def quantize_weights(
    layer: Layer, floats: Weights, inputs: Inputs, rules: Rules, *, compensate: bool, price: float | None
) -> Weights:
    """Round `floats`. `price` is the noise that a second saved is worth; None asks for no lane bound."""
    rows = floats.rows
    feedback = feedback_for(inputs) if compensate else None
    bound: Bound = "none"
    if price is not None and inputs.moments is not None and takes_bound(layer):
        bound = min(PACE, key=lambda b: noise(layer, rows, inputs, feedback, b) + price * seconds(layer, b))
    lanes = lanes_of(layer, bound)
    largest_bias = np.abs(floats.bias).reshape(-1, *rows.shape[:2]).max(axis=0)
    least = np.maximum(
        reach(rows, lanes) * (SHRINK if feedback and lanes is not None else 1),
        largest_bias / (inputs.step * BIAS_LIMIT),
    )
    scales = legal_scale(least if rules.per_channel else np.full_like(least, least.max()), rules)
    integers = round_rows(rows / scales[..., None], lanes, feedback)
    bias = floats.bias
    if inputs.moments is not None:
        error = integers * scales[..., None] - rows
        bias = bias - (error @ (inputs.moments.mean * inputs.gains)[..., None]).ravel()
    return Weights(integers, bias, scales)
