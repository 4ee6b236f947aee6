"""Every way to run a Conv gives the simulator's bytes."""

import dataclasses
import math

import numpy as np
import pytest
from programs import kernel_of, port, random_port, random_values, same_everywhere

from bittrue.engines.native import conv_method, isas
from bittrue.native.capi import ConvShape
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
        kernel, groups, inputs, outputs = (
            pick((3, 3), (5, 5), kernel),
            pick(8, 32, 400, rng.integers(2, 90)),
            1,
            1,
        )
    elif (
        family == "mobile"
    ):  # depthwise windows that have methods of their own, at sizes that take several tasks
        kernel, strides = pick((3, 3), (3, 3), (5, 5), (7, 7), (3, 4)), pick((1, 1), (1, 1), (2, 2), (1, 2))
        groups, inputs, outputs, size = pick(8, 24, 58, 144, 200), 1, 1, rng.integers(0, (36, 70))
    elif family == "sequence":
        kernel, size, pads = (
            (1, rng.integers(2, 64)),
            (rng.integers(2), rng.integers(300)),
            pads * (1, 11, 0, 11),
        )
        groups, inputs, outputs = pick(4, 8, 20, 80, 150), 1, 1
    elif family == "deep":  # several passes over a row, whole panels, and enough pixels to skip zeros in
        kernel, groups, size = pick((1, 1), (3, 3), (1, 2)), 1, rng.integers(3, 9, 2) * strides
        inputs, outputs = (
            pick(272, 2100, rng.integers(260, 700)) // math.prod(kernel) + 128,
            pick(64, 128, 150),
        )
        inputs = pick(inputs, inputs // 16 * 16, inputs // 16 * 16)
    elif family == "wide":  # several tiles across
        kernel, size = pick((1, 3), (3, 3), (2, 5)), (rng.integers(3), rng.integers(520, 1200) * strides[1])
        groups, inputs, outputs = pick((1, 4, 9), (1, 3, 20), (24, 1, 1), (70, 1, 1))
    elif family == "spread":  # windows that leave most of the input unread, or lie wholly in the padding
        strides, dilations, pads = rng.integers(1, 9, 2), rng.integers(1, 12, 2), rng.integers(0, 30, 4)
        groups, inputs, outputs = pick((1, 5, 9), (2, 8, 3), (20, 1, 1))
    elif family == "narrow":  # half a vector of channels
        kernel, strides, dilations = pick((3, 3), (2, 5)), pick((1, 1), (1, 1), (2, 2)), (1, 1)
        groups, inputs, outputs = pick((1, 3, 8), (1, 8, 8), (8, 1, 1), (8, 1, 1), (4, 1, 1))
        size[1] += (size[1] // strides[1] + 1) % 2 * strides[1]  # an even width
    elif family == "folded":  # several pixels in a vector
        kernel, strides, dilations = pick((1, 1), (3, 3), (2, 5)), pick((1, 1), (1, 1), (2, 2)), (1, 1)
        groups, inputs, outputs = 1, pick(3, 8, 12, 16), pick(1, 2, 3, 4, 12, 20)
        size[1] = pick(23, 23, 29, 1199) * strides[1]
    elif family == "tall":  # tiles of several rows, and of a part of the width
        kernel, strides, dilations = pick((3, 3), (5, 4)), pick((1, 1), (1, 1), (2, 2)), (1, 1)
        groups, inputs, outputs = pick((1, 3, 16), (1, 8, 8), (1, 3, 40), (1, 4, 3), (3, 4, 4))
        size = rng.integers((3, 150), (20, 450)) * strides
    elif family == "grouped":  # several groups in a vector, whose last may overlap the one before
        groups, inputs, outputs = pick(2, 5, 13, 32), pick(1, 2, 4, 8, 24), pick(2, 3, 4, 8)
    elif family == "gemv":
        kernel, strides, dilations, groups = pick((1, 1), (2, 3)), (1, 1), (1, 1), 1
        inputs, outputs = rng.integers(2100, 2200) // math.prod(kernel), rng.integers(505, 1100)
        size, pads = (0, 0), (0, 0, 0, 0)
    elif family == "atrous":  # Winograd on each phase, and on each group
        kernel, strides, dilations = (3, 3), (1, 1), pick((1, 1), (2, 2), (4, 4), (3, 1), (1, 5), (6, 6))
        groups, inputs, outputs = pick((1, 64, 64), (2, 48, 56), (3, 70, 36))
        size, pads = rng.integers(22, 45, 2), pick(pads, np.tile(dilations, 2))
    elif family == "winograd":
        kernel, strides, dilations, groups = (3, 3), (1, 1), (1, 1), 1
        inputs, outputs = rng.integers(16, 100), rng.integers(48, 140)
        size = pick(rng.integers(12, 30, 2), (10, 125), rng.integers(4, 12, 2))

    extent = (np.array(kernel) - 1) * dilations + 1
    size = np.maximum(extent + size - pads[:2] - np.array(pads[2:]), 1)
    out_size = (size + pads[:2] + np.array(pads[2:]) - extent) // strides + 1
    batch, channels, shape = pick(1, 1, 2), groups * outputs, (groups * outputs, *kernel, inputs)
    if family == "gemv":
        batch = 1
    elif family == "winograd" and size.max() < 14:  # several images in a tile
        batch = pick(3, 7, 11)
    x_type = (
        UINT8
        if family in ("winograd", "atrous", "narrow")
        else pick(UINT8, UINT8, UINT8, INT16, FLOAT32, BFLOAT16)
    )
    if family == "mobile":
        x_type = pick(x_type, x_type, FLOAT32)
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


FAMILIES = {
    "any": 40,
    "pointwise": 30,
    "stem": 30,
    "depthwise": 40,
    "mobile": 30,
    "sequence": 20,
    "winograd": 20,
    "folded": 30,
    "grouped": 24,
    "gemv": 10,
    "tall": 16,
    "atrous": 16,
    "deep": 16,
    "wide": 12,
    "spread": 16,
    "narrow": 24,
}


@pytest.mark.parametrize(
    ("family", "seed"), [(name, i) for name, count in FAMILIES.items() for i in range(count)]
)
def test_random_convolutions(family, seed):
    rng = np.random.default_rng([seed, len(family), ord(family[0])])
    op = random_conv(rng, family)
    views = [view for view in (op.x, op.residual) if view]
    feeds = {view.tensor.name: random_values(rng, view, seed % 8 == 0) for view in views}
    if family in ("deep", "gemv") and seed % 4:  # as after a ReLU
        op.x = dataclasses.replace(op.x, zero_point=0)
        if op.x.dtype.kind not in "iu":
            op.offset = constant(rng.normal(size=op.out.shape[3]), FLOAT32)
        feeds["x"][rng.random(feeds["x"].shape) < 0.9] = 0
    same_everywhere(op, **feeds)


@needs_avx2
@pytest.mark.parametrize(("zero_point", "kernel"), [(0, "gemv i16"), (3, "gemm i16")])
def test_a_large_layer_of_one_pixel_reads_only_the_weights_of_inputs_that_are_not_zero(zero_point, kernel):
    rng = np.random.default_rng(0)
    weights = rng.integers(-128, 128, (600, 1, 1, 1801))
    op, x = exact_sums(weights)
    op.x = port("x", x.shape, UINT8, zero_point=zero_point)
    assert kernel_of(op, "avx2", x=x) == kernel
    for values in 0 * x, x * (rng.random(x.shape) < 0.5):
        expected = weights.reshape(600, -1) @ (values.ravel().astype(int) - zero_point)
        assert (same_everywhere(op, x=values).ravel() == expected).all()


@pytest.mark.parametrize(
    ("weight", "offset", "expected"),
    [(np.inf, 1.0, np.nan), (1e-30, None, 0.0), (1e-30, -0.0, 0.0), (1e-30, 0.0, 0.0)],
)
def test_a_float_zero_is_skipped_only_where_that_cannot_show(weight, offset, expected):
    """The first product underflows to -0. The zeros after it make that +0, or NaN against an infinity."""
    x, out = port("x", (1, 1, 32, 64), FLOAT32), port("y", (1, 1, 32, 64), FLOAT32)
    op = Conv(
        "conv", out, x, constant(np.full((64, 1, 1, 64), weight), FLOAT32), constant(np.ones(64), FLOAT32)
    )
    op.offset = None if offset is None else constant(np.full(64, offset), FLOAT32)
    values = np.zeros(x.shape, FLOAT32)
    values[..., 0] = -1e-30
    assert same_everywhere(op, x=values).tobytes() == np.full(out.shape, expected, FLOAT32).tobytes()


@pytest.mark.parametrize(
    "bias", [-(1 << 30), -(1 << 23), -(1 << 22), 1 << 22, (1 << 23) - 256, 1 << 23, 1 << 30]
)
def test_sums_at_the_edge_of_a_pivot_give_their_own_value(bias):
    x, out = port("x", (1, 1, 256, 1), UINT8), port("y", (1, 1, 256, 1), UINT8)
    multiplier = np.float32(100.5 / (bias + 127) if bias > 0 else 0.5)
    op = Conv("conv", out, x, constant(np.ones((1, 1, 1, 1)), INT8), constant([multiplier], FLOAT32))
    op.bias = constant([bias], INT32)
    expected = np.rint((bias + np.arange(256)).astype(np.float32) * multiplier).clip(0, 255)
    assert (same_everywhere(op, x=np.arange(256, dtype=UINT8).reshape(x.shape)).ravel() == expected).all()


@pytest.mark.parametrize("channels", [4, 8])
def test_a_long_window_over_half_a_vector_of_channels(channels):
    rng = np.random.default_rng(channels)
    x, out = port("x", (1, 1, 308, channels), UINT8), port("y", (1, 1, 300, channels), INT32)
    values, weights = rng.integers(0, 256, x.shape, UINT8), rng.integers(-127, 128, (channels, 1, 9, 1))
    op = Conv("conv", out, x, constant(weights, INT8), constant(np.ones(channels), FLOAT32))
    expected = [np.correlate(values[0, 0, :, c], weights[c].ravel()) for c in range(channels)]
    assert (expected == same_everywhere(op, x=values)[0, 0].T).all()


def test_dead_channels_give_their_one_value_beside_live_ones():
    """The last has a bias as huge as theirs, but its values straddle a tie."""
    bias = np.array([0, -(1 << 29), 1 << 29, 1 << 29, 1 << 24, 50, -50, 201 << 17])
    multiplier = np.float32([0.5, 1e-7, 1e-7, 1e-6, 1e-5, 0.5, 0.5, 2**-18])
    x, weights = np.arange(256, dtype=UINT8).reshape(1, 1, 256, 1), np.array([1, 127, -127, 9, 1, 1, 1, -127])
    for count in 7, 8:
        out, w = port("y", (1, 1, 256, count), UINT8), constant(weights[:count].reshape(-1, 1, 1, 1), INT8)
        op = Conv("conv", out, port("x", x.shape, UINT8, zero_point=128), w, constant(multiplier[:count]))
        op.bias = constant(bias[:count], INT32)
        expected = np.rint((bias + (x - 128.0) * weights).astype(np.float32) * multiplier).clip(0, 255)
        assert (same_everywhere(op, x=x) == expected[..., :count]).all()


@needs_avx2
@pytest.mark.parametrize(
    ("side", "inputs", "groups", "stride", "method"),
    [
        (28, 64, 1, 1, "winograd"),
        (7, 64, 1, 1, "gemm"),
        (28, 64, 1, 2, "gemm"),
        (28, 8, 1, 1, "gemm"),
        (28, 1, 64, 1, "depthwise"),
    ],
)
def test_the_quantizer_is_told_the_method_that_the_loader_picks(side, inputs, groups, stride, method):
    reach = (side - 1) * stride + 3
    x, out = port("x", (1, reach, reach, inputs * groups), UINT8), port("y", (1, side, side, 64), UINT8)
    weights, multiplier = constant(np.full((64, 3, 3, inputs), 25), INT8), constant(np.zeros(64), FLOAT32)
    op = Conv("conv", out, x, weights, multiplier, strides=(stride, stride))
    axes = {"out": (side, side), "kernel": (3, 3), "strides": op.strides, "dilations": (1, 1)}
    assert (
        conv_method(ConvShape(batch=1, groups=groups, inputs=inputs, outputs=64 // groups, **axes)) == method
    )
    assert kernel_of(op, "avx2", x=np.zeros(x.shape, UINT8)).split()[0] == method


@needs_avx2
@pytest.mark.parametrize(("dilation", "groups"), [(2, 1), (5, 1), (1, 2)])
def test_dilated_and_grouped_layers_run_by_winograd(dilation, groups):
    rng = np.random.default_rng(0)
    x, out = port("x", (1, 37, 38, 64 * groups), UINT8), port("y", (1, 37, 38, 128), INT32)
    weights = constant(rng.integers(-25, 26, (128, 3, 3, 64)), INT8)
    op = Conv("conv", out, x, weights, constant(np.ones(128), FLOAT32))
    op.dilations, op.pads = (dilation,) * 2, (dilation,) * 4
    values = rng.integers(0, 256, x.shape).astype(UINT8)
    assert kernel_of(op, "avx2", x=values) == "winograd i16"
    same_everywhere(op, x=values)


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
    assert kernel_of(op, "avx2", x=x) == kernel
    assert (same_everywhere(op, x=x) == np.float32(sign * 255 * 127 * 9 * inputs)).all()


@pytest.mark.parametrize(("stored", "zero"), [(-127, 0), (-128, 0), (-28, 100), (127, 0)])
def test_the_largest_products_of_centred_bytes(stored, zero):
    op, x = exact_sums(np.full((1, 1, 1, 8), stored))
    op.weight_zero = constant([zero], INT8)
    op.x = port("x", x.shape, UINT8, zero_point=128)
    assert same_everywhere(op, x=0 * x).item() == 8 * -128 * (stored - zero)
