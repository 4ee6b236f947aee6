"""Faults that users of other tools have reported, from an ONNX model to the output bytes."""

import ml_dtypes
import numpy as np
import pytest
from graphs import parse, random_feeds, reference, sqnr

import bittrue
from bittrue.engines.native import isas

f32, u8, i8 = np.float32, np.uint8, np.int8


def run(model, x, *calibration, **options):
    """The output, which the simulator and every kernel set must agree on."""
    artifact = bittrue.compile(model, *calibration, **options)
    y = bittrue.Runner(artifact, "simulator").run({"x": x})["y"]
    for isa in isas():
        assert bittrue.Runner(artifact, isa=isa, threads=2).run({"x": x})["y"].tobytes() == y.tobytes(), isa
    return y


def integer_conv(shape, weights, attributes="group=1", scale=None, dtype="uint8"):
    """Scales of 1, so that a float output is the sum itself."""
    tail = "y = Identity(c)" if scale is None else "y = QuantizeLinear(c, s)"
    return parse(
        f"""({dtype}{list(shape)} x) => ({"float" if scale is None else "uint8"}[] y) {{
            a = DequantizeLinear(x, one) b = DequantizeLinear(w, one)
            c = Conv<{attributes}>(a, b) {tail} }}""",
        w=weights, one=f32(1), s=f32(scale or 1),
    )  # fmt: skip


@pytest.mark.parametrize("weight", [127, -127, -128])
@pytest.mark.parametrize(
    ("channels", "kernel", "groups", "stride"),
    [
        (3, 7, 1, 2),
        (64, 1, 1, 1),
        (32, 3, 1, 1),
        (32, 3, 1, 2),
        (32, 3, 32, 1),
        (32, 5, 32, 2),
        (32, 3, 2, 1),
    ],
)
def test_extreme_values_do_not_saturate(weight, channels, kernel, groups, stride):
    x = np.full((1, channels, 18, 18), 255, u8)
    weights = np.full((32, channels // groups, kernel, kernel), weight, i8)
    y = run(integer_conv(x.shape, weights, f"group={groups}, strides=[{stride},{stride}]"), x)
    assert np.unique(y) == [255 * weight * weights[0].size]


def test_a_sum_past_int32_does_not_wrap():
    x = np.full((1, 2048, 1, 2), 32767, np.int16)
    y = run(integer_conv(x.shape, np.full((2, 2048, 1, 1), 127, i8), dtype="int16"), x)
    np.testing.assert_allclose(y, 32767 * 127 * 2048, rtol=1e-6)


def test_fast_and_plain_kernels_agree_on_a_large_convolution():
    random = np.random.default_rng(0)
    x, weights = random.integers(0, 256, (1, 16, 45, 47), u8), random.integers(-127, 128, (33, 16, 3, 3), i8)
    model = integer_conv(x.shape, weights, "pads=[1,1,1,1]")
    y = run(model, x)
    assert y.size > 50_000
    np.testing.assert_array_equal(y, reference(model, {"x": x})["y"])


def test_a_sum_is_rounded_once():
    x = np.arange(8, dtype=u8).reshape(1, 1, 1, 8)
    y = run(integer_conv(x.shape, np.ones((1, 1, 1, 1), i8), scale=4), x)
    assert y.ravel().tolist() == [0, 0, 0, 1, 1, 1, 2, 2]


def test_ties_go_to_even_at_every_length():
    for length in range(1, 68):
        k = np.arange(length)
        model = parse(f"(float[{length}] x) => (uint8[] y) {{ y = QuantizeLinear(x, s) }}", s=f32(1))
        assert run(model, f32(k + 0.5)).tolist() == (k + k % 2).tolist()
        weights = (2 * k[:, None, None, None] + 1 - 64).clip(1).astype(i8)
        halves = run(integer_conv((1, 1, 1, 1), weights, scale=2), np.ones((1, 1, 1, 1), u8))
        assert halves.ravel().tolist() == np.rint(weights.ravel() / 2).tolist()


@pytest.mark.parametrize(("kernel", "stride"), [(50, 1), (1, 50), (50, 50)])
def test_a_kernel_or_stride_of_fifty(kernel, stride):
    random = np.random.default_rng(0)
    side = kernel + stride + 1
    x, weights = (
        random.integers(0, 8, (1, 2, side, side), u8),
        random.integers(-9, 9, (3, 2, kernel, kernel), i8),
    )
    model = integer_conv(x.shape, weights, f"strides=[{stride},{stride}]")
    np.testing.assert_array_equal(run(model, x), reference(model, {"x": x})["y"])


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_tiny_and_zero_weights_keep_their_bias(precision):
    weights = f32([1e-7, 0, 1]).repeat(4).reshape(3, 4, 1, 1)
    model = parse("(float[1,4,5,5] x) => (float[] y) { y = Conv(x, w, b) }", w=weights, b=f32([5, -3, 0]))
    samples = np.random.default_rng(0).standard_normal((8, 4, 5, 5), f32)
    y = run(model, samples[:1], samples, precision=precision)
    np.testing.assert_allclose(y[0, :2].reshape(2, -1).T, [[5, -3]] * 25, atol=0.05)


def test_padding_holds_the_zero_point():
    model = parse(
        "(float[1,2,6,6] x) => (float[] y) { y = Conv<pads=[1,1,1,1]>(x, w) }", w=np.ones((1, 2, 3, 3), f32)
    )
    samples = np.random.default_rng(0).uniform(-1, 3, (8, 2, 6, 6)).astype(f32)
    expected = reference(model, {"x": samples[:1]})["y"]
    np.testing.assert_allclose(run(model, samples[:1], samples), expected, atol=0.15)


def test_scores_survive_a_concat_with_boxes():
    model = parse(
        """(float[1,4,8,8] x) => (float[] y) { a = Conv(x, v) s = Sigmoid(a) boxes = Mul(s, k)
            b = Conv(x, w) scores = Sigmoid(b) y = Concat<axis=1>(boxes, scores) }""",
        v=(4, 4, 1, 1), w=(2, 4, 1, 1), k=f32(640),
    )  # fmt: skip
    samples = np.random.default_rng(0).standard_normal((16, 4, 8, 8), f32)
    assert (
        sqnr(run(model, samples[:1], samples)[:, 4:], reference(model, {"x": samples[:1]})["y"][:, 4:]) > 30
    )


def test_uneven_depthwise_channels_do_not_collapse():
    weights = (
        np.random.default_rng(0).standard_normal((7, 1, 3, 3), f32)
        * np.logspace(-6, 0, 7, dtype=f32)[:, None, None, None]
    )
    model = parse("(float[1,7,8,8] x) => (float[] y) { y = Conv<group=7>(x, w) }", w=weights)
    samples = np.random.default_rng(1).standard_normal((16, 7, 8, 8), f32)
    y, expected = run(model, samples[:1], samples)[0], reference(model, {"x": samples[:1]})["y"][0]
    assert min(map(sqnr, y, expected)) > 25


def test_no_window_starts_in_the_padding():
    attributes = "kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1, dilations=[1]"
    model = parse(f"(float[1,1,17] x) => (float[] y) {{ y = MaxPool<{attributes}>(x) }}", 12)
    assert run(model, np.arange(17, dtype=f32)[None, None]).ravel().tolist() == list(range(0, 17, 2))


@pytest.mark.parametrize(
    ("node", "expected"),
    [("Conv<{}>(x, w)", [2, 4, *range(6, 60, 3), 38, 40]), ("MaxPool<{}>(x)", [*range(2, 22), 20, 21])],
)
def test_same_padding_counts_dilation(node, expected):
    node = node.format('auto_pad="SAME_UPPER", kernel_shape=[3], dilations=[2]')
    model = parse(f"(float[1,1,22] x) => (float[] y) {{ y = {node} }}", w=np.ones((1, 1, 3), f32))
    assert run(model, np.arange(22, dtype=f32)[None, None]).ravel().tolist() == expected


def test_a_reshape_does_not_fix_the_batch():
    model = parse(
        "(float[1,2,4,4] x) => (float[] y) { c = Conv(x, w) r = Reshape(c, t) y = MatMul(r, m) }",
        w=(3, 2, 3, 3), t=np.int64([1, -1]), m=(12, 5),
    )  # fmt: skip
    samples = [random_feeds(model, seed)["x"] for seed in range(3)]
    singles = np.concatenate([run(model, x) for x in samples])
    assert run(model, np.concatenate(samples), batch=3).tobytes() == singles.tobytes()


def test_bf16_rounds_and_keeps_nan():
    model = parse("(float[4] x) => (float[] y) { h = Cast<to=16>(x) y = Cast<to=1>(h) }")
    y = run(model, np.uint32([0x3E89CCD5, 0x3F808000, 0x3F818000, 0x7F800001]).view(f32))
    assert y[:3].astype(ml_dtypes.bfloat16).view(np.uint16).tolist() == [0x3E8A, 0x3F80, 0x3F82]
    assert np.isnan(y[3])
