"""Every way to run a Conv gives the simulator's bytes."""

import numpy as np
import pytest
from programs import kernel_of, port, random_port, random_values, same_everywhere

from bittrue.engines.native import isas
from bittrue.program import bounds, constant
from bittrue.program.ops import Conv
from bittrue.program.tensors import BFLOAT16, FLOAT32, INT8, INT16, INT32, UINT8

needs_avx2 = pytest.mark.skipif("avx2" not in isas(), reason="this CPU has no AVX2")


def random_conv(rng, family):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    kernel, strides, dilations = rng.integers(1, 6, 2), rng.integers(1, 4, 2), pick((1, 1), (1, 1), (2, 3))
    groups, inputs, outputs = pick(1, 1, 2, 3), rng.integers(1, 40), rng.integers(1, 80)
    size, pads = rng.integers(0, 20, 2), rng.integers(0, 4, 4)
    if family == "pointwise":
        kernel, strides, pads, inputs = (1, 1), (1, 1), (0, 0, 0, 0), pick(8, 16, 24, 7, 1096)
    elif family == "stem":
        kernel, groups, inputs = pick((3, 3), (7, 7), (10, 4)), 1, pick(1, 3, 3, 12)
    elif family == "depthwise":
        kernel, groups, inputs, outputs = pick((3, 3), (5, 5), kernel), pick(8, 32, rng.integers(2, 90)), 1, 1
    elif family == "winograd":
        kernel, strides, dilations, groups = (3, 3), (1, 1), (1, 1), 1
        inputs, size = rng.integers(16, 50), pick(rng.integers(10, 30, 2), (10, 125))

    extent = (np.array(kernel) - 1) * dilations + 1
    size = np.maximum(extent + size - pads[:2] - np.array(pads[2:]), 1)
    out_size = (size + pads[:2] + np.array(pads[2:]) - extent) // strides + 1
    batch, channels, shape = pick(1, 1, 2), groups * outputs, (groups * outputs, *kernel, inputs)
    x_type = UINT8 if family == "winograd" else pick(UINT8, UINT8, UINT8, INT16, FLOAT32, BFLOAT16)
    x = random_port(rng, "x", (batch, *size, groups * inputs), x_type, pick(0, 0, 5))
    out_shape, out_type = (batch, *out_size, channels), pick(UINT8, UINT8, UINT8, INT16, FLOAT32, BFLOAT16)
    out = random_port(rng, "y", out_shape, out_type, pick(0, 3))

    multiplier = rng.uniform(0.5, 2, channels) / np.sqrt(np.prod(shape[1:]))
    if x_type.kind in "iu":
        limit = pick(16, 32, 64, 128)  # within the octet, quad and pair bounds, and none
        weights = constant(rng.integers(-limit, limit, shape), INT8)
        op = Conv("conv", out, x, weights, constant(multiplier / limit / x_type.itemsize**8, FLOAT32))
        op.bias = pick(None, constant(rng.integers(-5000, 5000, channels), INT32))
        op.weight_zero = pick(None, None, constant(rng.integers(-100, 100, channels), INT8))
    else:
        weights = constant(rng.normal(size=shape), pick(FLOAT32, BFLOAT16))
        op = Conv("conv", out, x, weights, constant(multiplier, FLOAT32))
    op.strides, op.dilations, op.pads = (tuple(map(int, part)) for part in (strides, dilations, pads))
    op.offset = pick(None, None, None, constant(rng.normal(size=channels), FLOAT32))
    op.residual = pick(None, None, random_port(rng, "r", out_shape, pick(UINT8, UINT8, FLOAT32), pick(0, 2)))
    op.table = pick(None, constant(rng.permutation(256), UINT8)) if out_type == UINT8 else None
    op.low, op.high = pick((-np.inf, np.inf), (0.0, np.inf), (-20.5, 33.5))
    return op


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("family", ["any", "pointwise", "stem", "depthwise", "winograd"])
def test_random_convolutions(family, seed):
    rng = np.random.default_rng([seed, len(family), ord(family[0])])
    op = random_conv(rng, family)
    views = [view for view in (op.x, op.residual) if view]
    same_everywhere(op, **{view.tensor.name: random_values(rng, view, seed % 8 == 0) for view in views})


def exact_sums(weights, size=1):
    """A Conv of bytes whose int32 output is its sums, and an input of all 255."""
    outputs, height, width, inputs = weights.shape
    x = port("x", (1, size + height - 1, size + width - 1, inputs), UINT8)
    out = port("y", (1, size, size, outputs), INT32)
    op = Conv("conv", out, x, constant(weights, INT8), constant(np.ones(outputs), FLOAT32))
    return op, np.full(x.shape, 255, UINT8)


@needs_avx2
@pytest.mark.parametrize(
    ("row", "bound"),
    [
        ([127, 1, -128, 0, 0, -128, 64, 64], "octet"),
        ([16, 16, -16, -16] * 4 + [100, 0, 0, -100, 0, 28, -28, 0], "octet"),
        ([16, 16, 0, 0] * 3 + [16, 17, 0, 0], "quad"),
        ([0, 0, -64, 0, 0, 0, 0, 0, 0, 0, 0, -65], "quad"),
        ([64, 0, 0, 0, 0, 65, 0, 0], "pair"),
        ([0, 0, -64, 0, 0, 0, -65, 0], "pair"),
        ([0, 100, 100, 0, 0, 0, 0, 0], "octet"),
        ([64, 64, -64, -64, 64, 64, -64, -64], "pair"),
        ([127, 2, 0, 0, 0, 0, 0, 0], "none"),
        ([0, 0, 0, 0, 0, 0, -128, -1], "none"),
    ],
)
def test_the_loader_and_the_quantizer_agree_on_the_bounds(row, bound):
    weights = np.array([0] * 1024 + row).reshape(1, 1, 1, -1)
    op, x = exact_sums(weights)
    assert bounds.tightest_bound(weights.reshape(1, -1)) == bound
    assert kernel_of(op, "avx2", x=x) == f"gemm {'i16' if bound == 'none' else bound}"
    for keep in (weights > 0, weights < 0):  # each side of a lane at its worst
        assert same_everywhere(op, x=x * keep).item() == 255 * (weights * keep).sum()


@needs_avx2
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("inputs", "kernel"), [(115, "winograd i16"), (116, "gemm i16")])
def test_winograd_is_exact_up_to_its_limit_and_unused_past_it(inputs, kernel, sign):
    op, x = exact_sums(np.full((32, 3, 3, inputs), 127 * sign), size=10)
    assert bounds.takes_winograd((3, 3), (1, 1), (1, 1), 1, inputs, (10, 10))
    assert kernel_of(op, "avx2", x=x) == kernel
    assert (same_everywhere(op, x=x) == np.float32(sign * 255 * 127 * 9 * inputs)).all()
