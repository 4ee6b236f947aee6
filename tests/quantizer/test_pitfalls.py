"""Faults that other quantizers have had."""

import tracemalloc

import graphs
import numpy as np
import pytest
from quantized import fidelity, grids, network, outputs, quantize, runner, samples

from bittrue.quantizer.observing.histograms import Histogram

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
