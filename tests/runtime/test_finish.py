"""The loader takes shortcuts from sums to bytes where it proves them small. These are the edges."""

import numpy as np
import pytest
from programs import port, same_everywhere

from bittrue.program import constant
from bittrue.program.ops import Conv
from bittrue.program.tensors import FLOAT32, INT8, INT32, UINT8

REACH = 8 * 16 * 255  # of the products below


def bytes_of(extreme, multiplier, zero_point, residual_scale=None):
    """One channel of a Conv whose sums go from the bias to `extreme`, as its input goes from 0 to 255."""
    sign = np.sign(extreme)
    x, out = port("x", (1, 1, 256, 8), UINT8), port("y", (1, 1, 256, 16), UINT8, zero_point=zero_point)
    weights = constant(np.full((16, 1, 1, 8), 16 * sign), INT8)
    op = Conv("conv", out, x, weights, constant(np.full(16, multiplier), FLOAT32))
    op.bias = constant(np.full(16, extreme - sign * REACH), INT32)
    feeds = {"x": np.arange(256, dtype=UINT8).repeat(8).reshape(x.shape)}
    if residual_scale:
        op.residual = port("r", out.shape, UINT8, residual_scale)
        feeds["r"] = np.full(out.shape, 255, UINT8)
    return same_everywhere(op, **feeds)[0, 0, :, 0]


@pytest.mark.parametrize("size", [2**22 - 1, 2**22 + REACH - 1, 2**23 - 1, 2**23 + REACH - 1])
@pytest.mark.parametrize(("sign", "zero_point"), [(1, 0), (-1, 255)])
def test_sums_around_where_floats_stop_counting(size, sign, zero_point):
    assert bytes_of(sign * size, 254 / size, zero_point)[-1] == zero_point + sign * 254


@pytest.mark.parametrize("value", [32765, 32769, 65536 + 100])
@pytest.mark.parametrize("sign", [1, -1])
def test_values_around_the_end_of_int16_saturate(value, sign):
    assert (bytes_of(sign * 2 * value, 0.5, 128) == (255 if sign > 0 else 0)).all()


def test_a_residual_counts_toward_that_end():
    assert (bytes_of(REACH, 0.5, 0, residual_scale=100) == 255).all()
