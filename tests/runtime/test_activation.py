"""SiLU and hard-swish on a Conv's sums."""

import numpy as np
import pytest
from programs import artifact_of, port, random_port, random_values, same_everywhere
from scipy.special import expit

from bittrue.compiler.shortcuts import SWISH_SLOPE
from bittrue.program import constant
from bittrue.program.ops import CONV_ACTIVATIONS, Activation, Conv
from bittrue.program.tensors import FLOAT32, INT8, INT16, INT32, UINT8

KINDS = [Activation.SILU, Activation.HARD_SWISH]
# Outputs, kernel, inputs in a group, and the input's channels: a product, a depthwise layer and Winograd.
LAYERS = [(3, 1, 8, 8), (70, 1, 8, 8), (44, 3, 1, 44), (64, 3, 64, 64)]
NARROW = [(4, 3, 3, 3), (8, 3, 3, 3), (8, 3, 1, 8)]  # these do two pixels as one


def of_floats(kind, x, gain=1):
    out, one = port("y", (1, 1, len(x), 1), FLOAT32), constant([1], FLOAT32)
    op = Conv("conv", out, port("x", out.shape, FLOAT32), constant(np.ones((1, 1, 1, 1)), FLOAT32), one)
    op.activation, op.gain = kind, constant([gain], FLOAT32)
    assert artifact_of(op).to_bytes()[8] == (2 if kind in KINDS else 4)
    return same_everywhere(op, x=np.float32(x).reshape(out.shape)).ravel()


def test_the_swish_is_near_silu():
    x = np.concatenate([np.linspace(-80, 80, 20001), [-1e30, 1e30]]).astype(np.float32).astype(np.float64)
    error = np.abs(of_floats(Activation.SWISH, x, SWISH_SLOPE) - x * expit(x))
    assert (error <= 5.5e-4 * np.abs(np.maximum(x, -1.28) * expit(np.maximum(x, -1.28)))).all()


def test_they_are_near_the_true_functions():
    x = np.linspace(-80, 80, 20001, dtype=np.float32).astype(np.float64)
    np.testing.assert_allclose(of_floats(Activation.SILU, x), x * expit(x), rtol=1.1e-4)
    np.testing.assert_allclose(of_floats(Activation.HARD_SWISH, x), x * np.clip(x + 3, 0, 6) / 6, 2e-7, 3e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_extreme_values(kind):
    y = of_floats(kind, [np.nan, np.inf, 3e38, 0, -1e9, -np.inf, 1e-42])
    np.testing.assert_allclose(y[:5], [np.nan, np.inf, 3e38, 0, 0], atol=1e-20)


EXTRAS = ["none", "residual", "int16", "words", "offset", "clamp", "table", "large", "huge"]


@pytest.mark.parametrize("shape", LAYERS + NARROW, ids=str)
@pytest.mark.parametrize("extra", EXTRAS)
def test_every_kernel_set_gives_the_simulators_bytes(shape, extra):
    kind = CONV_ACTIVATIONS[1 + ((LAYERS + NARROW).index(shape) + EXTRAS.index(extra)) % 6]
    (outputs, side, inputs, channels), rng = shape, np.random.default_rng(sum(shape))
    dtype, slack = INT16 if extra in ("int16", "words") else UINT8, 0 if shape in NARROW else 3
    x = port("x", (1, 16 + side, 17 + side, channels), UINT8, zero_point=120)
    out = port("y", (1, 17, 18, outputs), dtype, zero_point=40, slack=slack)
    weights = constant(rng.integers(-40, 40, (outputs, side, side, inputs)), INT8)
    multiplier = constant(rng.uniform(-1, 1, outputs) / 500 / side / inputs**0.5, FLOAT32)
    op = Conv("conv", out, x, weights, multiplier, bias=constant(rng.integers(-99, 99, outputs), INT32))
    gain = rng.uniform(-20, 90, outputs)
    gain[0] *= {"huge": 1e36, "large": 1e9}.get(extra, 1)
    if kind == Activation.LEAKY_RELU:  # whose gain is only a slope
        op.multiplier, gain = constant(multiplier.values() * 50), gain / 50
    if kind == Activation.SWISH:
        op.multiplier, gain = constant(multiplier.values() * 50), gain / 1e5
    op.activation, op.gain = kind, constant(gain, FLOAT32)
    feeds = {"x": random_values(rng, x)}
    if extra in ("residual", "int16"):
        op.residual = random_port(rng, "r", out.shape, dtype, slack=2 * slack)
        feeds["r"] = random_values(rng, op.residual)
    if extra == "offset":
        op.offset = constant(rng.normal(0, 1, outputs), FLOAT32)
    if extra == "clamp":
        op.low, op.high = -5.0, 150.0
    if extra == "table":
        op.table = constant(rng.permutation(256), UINT8)
    assert len(np.unique(same_everywhere(op, **feeds))) > 20
