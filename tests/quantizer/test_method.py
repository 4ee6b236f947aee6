"""Where roundings go, and what each step does."""

from dataclasses import replace

import graphs
import numpy as np
import onnx
import pytest
from quantized import fidelity, grids, network, outputs, quantize, runner, samples
from threadpoolctl import threadpool_limits

import bittrue
from bittrue.data import open_dataset
from bittrue.inference.sampling import Samples
from bittrue.quantizer.algorithms import weights as fitting
from bittrue.quantizer.calibration.histograms import Histogram
from bittrue.quantizer.calibration.variants import Variant
from bittrue.quantizer.search.candidate import Candidate
from bittrue.quantizer.search.comparator import FloatComparator


def test_the_default_beats_min_max():
    model = network()
    result = quantize(model)
    assert fidelity(model, result) > fidelity(model, quantize(model, effort="fast")) + 1
    assert {step.name for step in result.steps} >= {"equalization", "compensated rounding", "bias correction"}
    assert result.ok and not result.warnings


@pytest.mark.parametrize("name", ["equalization", "compensated rounding", "bias correction"])
def test_a_step_that_does_harm_is_left_out_of_the_model(monkeypatch, name):
    model, honest = network(), Candidate.plan.func
    switch = {"equalization": "equalize", "compensated rounding": "compensate", "bias correction": "correct"}
    sound = fidelity(model, quantize(model))

    def spoiled(candidate):
        plan = honest(candidate)
        if getattr(candidate.method, switch[name]):
            layer, (form, own) = next(iter(plan.layers.items()))
            plan.layers[layer] = form, replace(own, bias=own.bias + 1)
        return plan

    monkeypatch.setattr(Candidate.plan, "func", spoiled)
    result = quantize(model)
    (step,) = (step for step in result.steps if step.name == name)
    assert not step.kept and step.gain_db < -10
    assert fidelity(model, result) > sound - 4


def test_the_same_inputs_give_the_same_bytes_and_the_model_is_unchanged():
    model = network()
    first, second = (graphs.as_proto(quantize(model).model).SerializeToString() for _ in range(2))
    assert first == second
    assert model == network()


def test_no_number_of_threads_changes_a_bit(monkeypatch):
    """BLAS and ONNX Runtime divide this layer. A last bit seldom flips a weight, so floats count too."""
    text = "(float[1,60,12,12] x) => (float[] y) { a = Conv(x, w) r = Relu(a) y = Conv(r, u) }"
    model, honest = graphs.parse(text, w=(130, 60, 3, 3), u=(8, 130, 1, 1)), fitting.round_rows

    def written(blas, threads):
        seen = []
        monkeypatch.setattr(fitting, "round_rows", lambda *given: seen.append(honest(*given)) or seen[-1])
        with threadpool_limits(blas):
            result = bittrue.quantize(model, samples(model, 20), threads=threads)
        return graphs.as_proto(result.model), result.steps, [variance.tobytes() for _, variance in seen]

    assert written(1, 1) == written(2, 1) == written(1, 3)


def test_no_rounding_before_a_residual_add_or_on_the_scores():
    found = grids(quantize(network(32), effort="fast").model)
    assert set(found) == {"x", "ar", "br", "sum", "d", "both", "peak", "flat"}
    assert found["d"] == found["sum"] == found["both"] == found["flat"]


def test_a_table_is_rounded_on_both_sides_and_only_where_it_changes():
    model = graphs.parse(
        """(float[1,4,32,32] x) => (float[1,2,32,32] y) {
        a = Conv(x, w) gate = HardSigmoid<alpha=0.16666667>(a) h = Mul(a, gate) y = Conv(h, v) }""",
        w=np.float32(np.random.default_rng(0).normal(0, 8, (16, 4, 1, 1))),
        v=(2, 16, 1, 1),
    )
    found = grids(quantize(model, plain=True).model)
    assert set(found) == {"x", "a", "h"}
    scale, zero_point = found["a"]
    assert -int(zero_point) * scale == pytest.approx(-3, abs=0.2)


BETWEEN = {
    "relu": ("b = Relu(a)", True),
    "relu6": ("b = Clip(a, zero, six)", True),
    "leaky and pooled": ("l = LeakyRelu(a) b = AveragePool<kernel_shape=[2,2]>(l)", True),
    "residual": ("r = Relu(a) c = Conv(r, small) b = Add(a, c)", True),
    "gated": ("p = GlobalAveragePool(a) c = Conv(p, small) g = Sigmoid(c) b = Mul(a, g)", True),
    "concat": ("r = Relu(a) j = Concat<axis=1>(r, x) c = Conv(j, wide) b = Add(c, a)", True),
    "transposed": ("r = Relu(a) b = ConvTranspose(r, small)", True),
    "silu": ("g = Sigmoid(a) b = Mul(a, g)", False),
    "squared": ("b = Mul(a, a)", False),
    "shifted": ("r = Relu(a) b = Add(r, six)", False),
    "axes swapped": ("b = Transpose<perm=[0,2,1,3]>(a)", False),
    "clipped below": ("b = Clip(a, low, six)", False),
}


@pytest.mark.parametrize(("between", "rescaled"), BETWEEN.values(), ids=BETWEEN)
def test_equalization_leaves_the_float_function_as_it_was(between, rescaled):
    random = np.random.default_rng(0)
    spread = np.float32([4, 1, 0.3, 0.1, 0.03, 0.01]).reshape(6, 1, 1, 1)
    small = np.float32(random.normal(0, 0.3, (6, 6, 1, 1))) * spread / spread.swapaxes(0, 1)
    model = graphs.parse(
        f"(float[1,6,6,6] x) => (float[1,3,H,W] y) {{ a = Conv(x, w) {between} y = Conv(b, v) }}",
        w=np.float32(random.standard_normal((6, 6, 1, 1))) * spread,
        v=np.float32(random.standard_normal((3, 6, 1, 1))) / spread.swapaxes(0, 1),
        small=small.swapaxes(0, 1).copy() if "ConvTranspose" in between else small,
        wide=np.float32(random.normal(0, 0.3, (6, 12, 1, 1))) * spread,
        **{name: np.float32(value) for name, value in {"zero": 0, "six": 6, "low": -1}.items()},
    )
    result, data = quantize(model), samples(model)
    assert result.reference.graph.node("make_a").outputs[0].name == ("a.eq" if rescaled else "a")
    assert graphs.sqnr(outputs(result.reference, data), outputs(model, data)) > (
        50 if "Clip" in between else 100
    )
    if rescaled:
        assert fidelity(model, result) > fidelity(model, quantize(model, effort="fast")) + 10


def test_bias_correction_removes_the_offset_of_a_common_value():
    """Most inputs are 0.3 of a step, and round to zero."""
    model = graphs.parse(
        "(float[1,8,8,8] x) => (float[1,1,8,8] y) { y = Conv(x, w) }", w=np.ones((1, 8, 1, 1), "f")
    )
    data = np.full((30, 8, 8, 8), 0.3, np.float32)
    data[:, 0, 0, :2] = np.stack([np.full(30, 255), np.arange(30)], axis=1)
    result = quantize(model, data)
    assert result.steps[-1].name == "bias correction" and result.steps[-1].kept
    assert abs((outputs(result.model, data) - outputs(model, data)).mean()) < 0.05  # 2.4 without


@pytest.mark.parametrize("ranges", ["percentile", "kl"])
def test_counted_ranges_leave_out_a_stray_value(ranges):
    model = network()
    data = samples(model)
    data[:4, 0, 0, 0] = 30
    scale, _ = grids(quantize(model, data, ranges=ranges, percentile=99.5, effort="fast").model)["x"]
    assert 1.5 < 255 * scale < 8
    assert 255 * grids(quantize(model, data, ranges="minmax").model)["x"][0] == pytest.approx(31, abs=0.1)


def test_kl_keeps_a_flat_distribution_whole():
    histogram = Histogram((0, 1))
    histogram.add(np.random.default_rng(0).random(1 << 18, np.float32))
    assert histogram.kl() == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize(("precision", "least"), [("int8", 35), ("int16", 42), ("bf16", 42), ("fp32", 130)])
def test_every_precision_is_standard_onnx_and_compiles(precision, least):
    model = network()
    result = quantize(model, precision=precision)
    onnx.checker.check_model(graphs.as_proto(result.model), full_check=True)
    assert fidelity(model, result) > least
    x = samples(model, 1, seed=2)
    assert graphs.sqnr(runner(result.model).run({"x": x})["y"], outputs(result.model, x)) > 45


def test_layers_that_share_an_input_each_get_their_precision():
    model = network()
    result = quantize(model, layer_precision={"make_?": "int16", "make_d": "BF16", "y": "int8", "a": "fp32"})
    stored = {}
    for layer in result.layers:
        source = result.model.graph.node(layer.name).inputs[0].producer()
        stored[layer.name] = layer.precision, source and source.inputs[0].dtype.name
    assert stored == {
        "make_a": ("fp32", None),
        "make_b": ("int16", "INT16"),
        "make_c": ("int16", "INT16"),
        "make_d": ("bf16", "BFLOAT16"),
        "make_y": ("int8", "UINT8"),
    }
    x = samples(model, 1, seed=2)
    assert graphs.sqnr(runner(result.model).run({"x": x})["y"], outputs(model, x)) > 35


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        (
            "(float[1,4,5,5] x) => (float[1,6,7,7] y) { y = ConvTranspose<group=2>(x, w, b) }",
            {"w": (4, 3, 3, 3), "b": (6,)},
        ),
        (
            "(float[1,7,12] x) => (float[1,7,12] y) { a = MatMul(x, w) g = Gelu(a) y = MatMul(g, w) }",
            {"w": (12, 12)},
        ),
        (
            "(float[1,3,20] x) => (float[1,3,16] y) { a = Conv(x, w) t = Tanh(a) y = Conv(t, w) }",
            {"w": (3, 3, 3)},
        ),
    ],
    ids=["grouped ConvTranspose", "shared matrix", "1-D"],
)
def test_other_layers(text, weights):
    model = graphs.parse(text, **weights)
    result = quantize(model)
    assert {layer.precision for layer in result.layers} == {"int8"}
    assert fidelity(model, result) > 30


def test_the_comparator_tells_a_harmless_offset_from_errors_in_the_leading_scores():
    def scorer(bias):
        text = "(float[1,40] x) => (float[1,40] y) { y = Gemm(x, w, b) }"
        return bittrue.graph.load(graphs.parse(text, w=np.eye(40, dtype=np.float32), b=np.float32(bias)))

    data = np.float32(np.arange(40) + np.random.default_rng(0).uniform(-0.1, 0.1, (4, 40)))
    dataset = open_dataset(data, [bittrue.TensorInfo("x", (1, 40), data.dtype)])
    comparator = FloatComparator(Variant(scorer(np.zeros(40))), Samples(dataset, range(4)), 1)
    offset, swap = comparator(scorer(np.full(40, 5))), comparator(scorer([0] * 38 + [1, -1]))
    assert offset.error > swap.error + 20 and offset.ranking_error < -90
    assert swap.ranking_error == pytest.approx(10 * np.log10(2 / 82.5), abs=0.2)


@pytest.mark.parametrize("plain", [False, True])
def test_attention_scores_and_their_mask_are_not_rounded(plain):
    text = """(float[1,2,80,8] x) => (float[1,2,80,8] y) {
        q = MatMul(x, w) k = Transpose<perm=[0,1,3,2]>(x) scores = MatMul(q, k) masked = Add(scores, mask)
        shares = Softmax(masked) mixed = MatMul(shares, x) y = MatMul(mixed, w) }"""
    model = graphs.parse(text, w=(8, 8), mask=np.triu(np.full((80, 80), -3e38, np.float32), 1))
    result = quantize(model, plain=plain)
    rounded = {node.inputs[0].name for node in result.model.graph if node.op_type == "QuantizeLinear"}
    assert rounded and not {"scores", "masked", "shares"} & rounded and not result.warnings
