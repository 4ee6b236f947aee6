"""Faults that other quantizers have had."""

import tracemalloc

import graphs
import numpy as np
import pytest
from quantized import fidelity, grids, integer_weights, network, outputs, quantize, runner, samples

import bittrue
from bittrue.quantizer.calibration.histograms import Histogram

EFFORTS = pytest.mark.parametrize("effort", ["fast", "default"])


def conv(weights, bias, attributes=""):
    shape = f"1,{weights.shape[1]},6,6"
    text = f"(float[{shape}] x) => (float[1,C,H,W] y) {{ y = Conv{attributes}(x, w, b) }}"
    return graphs.parse(text, w=np.float32(weights), b=np.float32(bias))


@EFFORTS
@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_a_large_bias_beside_tiny_weights_survives(effort, precision):
    weights = np.ones((2, 4, 1, 1))
    weights[0] = 1e-7
    model = conv(weights, [5, 0])
    result = quantize(model, effort=effort, precision=precision)
    y = runner(result.model).run({"x": samples(model, 1)})["y"]
    np.testing.assert_allclose(y[0, 0], 5, rtol=1e-4)


@EFFORTS
def test_a_channel_of_zeros_stays_zero(effort):
    weights = np.ones((2, 4, 1, 1))
    weights[0] = 0
    model = conv(weights, [0, 0])
    result = quantize(model, effort=effort)
    assert not outputs(result.model, samples(model, 2))[:, 0].any()
    assert fidelity(model, result) > 35


@EFFORTS
def test_black_images_give_finite_scales_and_a_warning(effort):
    result = quantize(network(), np.zeros((5, 3, 12, 12), np.float32), effort=effort)
    assert all(0 < scale < np.inf for scale, _ in grids(result.model).values())
    assert np.isfinite(outputs(result.model, samples(network(), 2))).all()
    assert any("blank" in warning for warning in result.warnings)


@EFFORTS
def test_padding_is_zero_and_not_the_least_value(effort):
    model = conv(np.ones((1, 2, 3, 3)), [0], "<pads=[1,1,1,1]>")
    data = samples(model, low=-1, high=3)
    result = quantize(model, data, effort=effort)
    y = runner(result.model).run({"x": data[:1]})["y"]
    np.testing.assert_allclose(y, outputs(model, data[:1]), atol=0.1)


@EFFORTS
@pytest.mark.parametrize(
    "ending",
    [
        "y = Slice(all, four, end, one)",
        "kept = Slice(all, four, end, one) other = Slice(all, nought, four, one) "
        "a = Conv(kept, eye) b = Conv(other, none) y = Add(a, b)",
    ],
    ids=["output", "inner"],
)
def test_scores_survive_a_concat_with_boxes(effort, ending):
    model = graphs.parse(
        f"""(float[1,4,48,48] x) => (float[1,4,48,48] y) {{
        boxes = Conv(x, wide) logits = Conv(x, w) scores = Sigmoid(logits)
        all = Concat<axis=1>(boxes, scores) {ending} }}""",
        wide=np.full((4, 4, 1, 1), 160, np.float32),
        w=(4, 4, 1, 1),
        eye=np.eye(4, dtype=np.float32)[..., None, None],
        none=np.zeros((4, 4, 1, 1), np.float32),
        **{name: np.int64([n]) for name, n in {"nought": 0, "one": 1, "four": 4, "end": 8}.items()},
    )
    assert fidelity(model, quantize(model, effort=effort)) > 35


def test_uneven_depthwise_channels_do_not_collapse():
    spread = np.logspace(-6, 0, 16, dtype=np.float32).reshape(16, 1, 1, 1)
    taps = np.float32(np.random.default_rng(0).standard_normal((16, 1, 3, 3)))
    model = graphs.parse(
        """(float[1,16,10,10] x) => (float[1,16,8,8] y) {
        a = Conv<group=16>(x, w) r = Relu(a) y = Conv(r, back) }""",
        w=taps * spread,
        back=np.eye(16, dtype=np.float32)[..., None, None] / spread,
    )
    assert fidelity(model, quantize(model)) > 30
    wrecked = quantize(model, effort="fast")
    assert not wrecked.ok
    assert "collapsed" in wrecked.warnings[-1]


def test_memory_does_not_grow_with_the_samples():
    model = conv(np.ones((2, 512, 1, 1)), [0, 0])
    data = samples(model, 1000)
    quantize(model, data[:4])  # what is imported on first use is not counted

    def peak(count):
        tracemalloc.start()
        quantize(model, data[:count])
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1000) < 1.25 * peak(100)


def test_a_percentile_counts_past_two_to_the_24():
    histogram = Histogram((0, 100))
    for _ in range(17):
        histogram.add(np.ones(1 << 20, np.float32))
    histogram.add(np.float32([1, 100, 100, 100]))
    assert histogram.counts.max() == 17 * 2**20 + 1
    assert histogram.percentile(100 * (1 - 3.5 / histogram.counts.sum()))[1] == pytest.approx(1, abs=0.03)
    assert histogram.percentile(100 * (1 - 2.5 / histogram.counts.sum()))[1] == 100


def both(model, result, data=None):
    """The lower SQNR of the QDQ file in ONNX Runtime, and of its artifact."""
    data = samples(model, 4, seed=1) if data is None else data
    compiled = runner(result.model)
    actual = np.concatenate([compiled.run({"x": x[None]})["y"] for x in data])
    return min(fidelity(model, result, data), graphs.sqnr(actual, outputs(model, data)))


@EFFORTS
@pytest.mark.parametrize("inside", [False, True], ids=["recipe", "in the model"])
def test_pixels_halfway_between_two_steps_round_alike_however_they_are_computed(effort, inside):
    pixels = np.float32(np.random.default_rng(0).integers(0, 256, (20, 3, 12, 12)))
    half, one = np.float32(127.5), np.float32(1)
    ways = pixels / half - one, (pixels - half) / half, pixels * (one / half) - one
    first = "d = Div(x, half) n = Sub(d, one)" if inside else "n = Identity(x)"
    text = f"(float[1,3,12,12] x) => (float[] y) {{ {first} y = Conv(n, w) }}"
    model = graphs.parse(text, w=(4, 3, 3, 3), half=half, one=one)
    ((scale, _),) = grids(quantize(model, pixels if inside else ways[0], effort=effort).model).values()
    assert scale == pytest.approx(2 / 255 * (1 + 2**-10), rel=1e-6)
    rounded = [np.rint(x / scale) for x in ways] + [np.rint(ways[0] * (one / scale))]
    assert all(np.array_equal(rounded[0], other) for other in rounded) and len(np.unique(rounded[0])) == 255


def test_pixels_that_lie_on_the_steps_stay_there():
    pixels = np.float32(np.random.default_rng(0).integers(0, 256, (20, 3, 12, 12)))
    assert grids(quantize(network(), pixels).model)["x"] == (1, 0)


POOL = "b = MaxPool<kernel_shape=[3,3], strides=[2,2]>(m)"
MASKED = {
    "Pad": f"m = Pad(a, pads, low) {POOL}",
    "Pad, then Relu": "m = Pad(a, pads, low) b = Relu(m)",
    "Pad above": "m = Pad(a, pads, high) n = Neg(m) b = MaxPool<kernel_shape=[3,3]>(n)",
    "Where": f"m = Where(keep, a, low) {POOL}",
    "Add": f"m = Add(a, mask) {POOL}",
    "Add, then moved": "s = Add(a, mask) m = Transpose<perm=[0,1,3,2]>(s) " + POOL,
    "Add, then Sigmoid": "m = Add(a, mask) t = Transpose<perm=[0,1,3,2]>(m) b = Sigmoid(t)",
    "Min": f"m = Min(a, roof) {POOL}",
    "Max": f"m = Max(a, low) {POOL}",
    "Concat": f"m = Concat<axis=2>(a, row) {POOL}",
    "computed": f"g = Greater(x, zero) k = Where(g, zero, low) j = Min(k, none) m = Max(a, j) {POOL}",
}


@pytest.mark.parametrize(("huge", "effort"), [(1e9, "default"), (np.inf, "fast"), (300, "fast")])
@pytest.mark.parametrize("between", MASKED.values(), ids=MASKED)
def test_a_huge_constant_sets_no_range(between, huge, effort):
    keep = np.ones((40, 40), bool)
    keep[::3, ::3] = False
    model = graphs.parse(
        f"(float[1,6,40,40] x) => (float[] y) {{ a = Conv(x, w) {between} y = Conv(b, w) }}",
        w=(6, 6, 1, 1),
        pads=np.int64([0, 0, 1, 1, 0, 0, 1, 1]),
        keep=keep,
        **{
            name: np.float32(value)
            for name, value in {
                "low": -huge,
                "high": huge,
                "zero": 0,
                "none": -huge,
                "mask": np.where(keep, 0, -huge),
                "roof": np.where(keep, huge, -huge),
                "row": np.full((1, 6, 1, 40), -huge),
            }.items()
        },
    )
    result = quantize(model, samples(model, 16), effort=effort)
    assert both(model, result) > 32 and not result.warnings
    if between == MASKED["Pad"]:
        assert grids(result.model)["m"] == grids(result.model)["b"]  # the pool stays on integers


def test_a_mask_in_an_output_does_not_flatter_its_sqnr():
    text = "(float[1,20] x) => (float[1,20] y) { a = Gemm(x, w) y = Where(keep, a, low) }"
    model = graphs.parse(text, w=(20, 20), keep=np.arange(20) > 3, low=np.float32(-1e9))
    assert 35 < quantize(model).measured.sqnr_db["y"] < 55


@pytest.mark.parametrize("shape", [(1,), (1, 1, 1, 1)])
@pytest.mark.parametrize(
    "between",
    [
        "b = Clip(a, zero, six)",
        "m = Max(a, zero) b = Min(m, six)",
        "s = Add(a, six) c = Clip(s, zero, six) m = Mul(a, c) b = Div(m, six)",
        "b = PRelu(a, six)",
        "r = Relu(a) b = Mul(r, six)",
        "p = Pad(a, pads, six) b = MaxPool<kernel_shape=[3,3]>(p)",
    ],
)
def test_constants_with_axes_of_size_1_are_quantized_as_scalars_are(between, shape):
    def compiled(shape):
        model = graphs.parse(
            f"(float[1,6,40,40] x) => (float[] y) {{ a = Conv(x, w) {between} y = Conv(b, w) }}",
            w=(6, 6, 1, 1),
            pads=np.int64([0, 0, 1, 1, 0, 0, 1, 1]),
            zero=np.zeros(shape, np.float32),
            six=np.full(shape, 6, np.float32),
        )
        result = quantize(model, samples(model, 8))
        return grids(result.model), runner(result.model).run({"x": samples(model, 1)})["y"].tobytes()

    assert compiled(shape) == compiled(())


PARTS = {
    "weights": "k = DequantizeLinear(q, step) b = Conv(r, k)",
    "uint8 weights": "k = DequantizeLinear(u, step, middle) b = Conv(r, k)",
    "whole layer": "k = DequantizeLinear(q, step) i = QuantizeLinear(r, scale) "
    "d = DequantizeLinear(i, scale) c = Conv(d, k) o = QuantizeLinear(c, scale, middle) "
    "b = DequantizeLinear(o, scale, middle)",
}


@EFFORTS
@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
def test_the_rest_of_a_partly_quantized_model_is_quantized(part, effort):
    q = np.int8(np.random.default_rng(0).integers(-127, 128, (32, 32, 3, 3)))
    model = graphs.parse(
        f"(float[1,4,20,20] x) => (float[] y) {{ a = Conv(x, w) r = Relu(a) {part} y = Conv(b, v) }}",
        w=(32, 4, 1, 1),
        v=(4, 32, 1, 1),
        q=q,
        u=np.uint8(q.astype(int) + 128),
        middle=np.uint8(128),
        step=np.float32(0.001),
        scale=np.float32(0.04),
    )
    result = quantize(model, effort=effort)
    assert list(bittrue.inspect(bittrue.compile(result)).models[0].macs_by_precision) == ["int8"]
    assert both(model, result) > 28 and ["partly" in warning for warning in result.warnings] == [True]
    middle = "make_c" if "c = " in part else "make_b"
    assert np.array_equal(integer_weights(result.model, middle).astype(int) - 128 * ("(u," in part), q)
    assert len(grids(result.model)) == 3  # nothing is rounded twice
    assert "quantized already" in quantize(result.model, samples(model)).warnings[0]


def test_a_layer_alone_has_the_sqnr_that_quantizing_it_alone_gives():
    """Each head leaves the other's output exact, which must not be averaged in."""
    text = """(float[1,4,8,8] x) => (float[] y, float[] z) { a = Conv(x, w) r = Relu(a)
        b = Conv(r, w) c = Conv(r, v) s = Sigmoid(c) y = Concat<axis=1>(b, s) z = Conv(r, v) }"""
    model = graphs.parse(text, w=(4, 4, 1, 1), v=(4, 4, 1, 1))
    rows = quantize(model, effort="fast", sensitivity=True).sensitivity
    for row in rows:
        only = quantize(model, effort="fast", precision="fp32", layer_precision={row.layer: "int8"})
        assert row.alone_db == pytest.approx(min(only.measured.sqnr_db.values())) and row.alone_db < 70
    assert len(rows) == 4 and sum(row.share for row in rows) == pytest.approx(1)
