"""SiLU and hard-swish see their sums unrounded, and their results have a gain for each channel."""

import graphs
import numpy as np
import pytest
from quantized import fidelity, grids, outputs, quantize, samples

import bittrue
from bittrue.program.ops import Activation, Conv

SPELLINGS = {
    "g = Sigmoid(a) b = Mul(a, g)": Activation.SILU,
    "n = Neg(a) e = Exp(n) d = Add(e, one) b = Div(a, d)": Activation.SILU,
    "b = HardSwish(a)": Activation.HARD_SWISH,
    "g = HardSigmoid<alpha=0.166667>(a) b = Mul(g, a)": Activation.HARD_SWISH,
    "s = Add(a, three) g = Clip(s, zero, six) m = Mul(a, g) b = Div(m, six)": Activation.HARD_SWISH,
    "g = HardSigmoid(a) b = Mul(a, g)": Activation.NONE,
    "g = Sigmoid(a) m = Mul(a, g) b = Min(m, big)": Activation.NONE,
    "b = Gelu(a)": Activation.NONE,
}
SPREAD = np.float32([30, 8, 2, 0.5, 0.1, 0.03]).reshape(6, 1, 1, 1)
DEPTHWISE = "y = Conv<group=6, pads=[1,1,1,1]>(b, v)"


def network(body):
    """A layer whose channels differ in range a thousandfold, and a depthwise one that evens them."""
    random = np.random.default_rng(0)
    numbers = {"zero": 0, "one": 1, "three": 3, "six": 6, "big": 1000}
    return graphs.parse(
        f"(float[1,6,40,40] x) => (float[] y) {{ a = Conv(x, w) {body} }}",
        w=np.float32(random.standard_normal((6, 6, 1, 1))) * SPREAD,
        u=np.float32(random.normal(0, 0.3, (6, 6, 1, 1))) * SPREAD / SPREAD.swapaxes(0, 1),
        v=np.float32(random.standard_normal((6, 1, 3, 3))) / SPREAD,
        grouped=np.int64([1, 2, 3, 40, 40]),
        flat=np.int64([1, 6, 40, 40]),
        **{name: np.float32(value) for name, value in numbers.items()},
    )


def convs_of(result, model):
    """The compiled Convs, once they have given the simulator's bytes and nearly ONNX Runtime's values."""
    artifact, feeds = bittrue.compile(result.model), {"x": samples(model, 1, seed=2)}
    expected = graphs.reference(result.model, feeds)["y"]
    assert graphs.sqnr(graphs.run_everywhere(artifact, feeds)["y"], expected) > 40
    return [op for op in artifact.select().ops if isinstance(op, Conv)]


@pytest.mark.parametrize(("body", "kind"), SPELLINGS.items())
def test_each_spelling_is_known_and_no_other_function(body, kind):
    model = network(f"{body} {DEPTHWISE}")
    result = quantize(model, effort="fast")
    assert ("a" in grids(result.model)) == (kind == Activation.NONE)
    assert convs_of(result, model)[0].activation == (Activation.SWISH if kind == Activation.SILU else kind)


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_a_residual_follows_the_activation(precision):
    model = network(f"r = HardSwish(a) c = Conv(r, u) g = Sigmoid(c) s = Mul(c, g) b = Add(r, s) {DEPTHWISE}")
    result = quantize(model, precision=precision)
    assert set(grids(result.model)) == {"x", "r", "b"}
    second = convs_of(result, model)[1]
    assert second.activation == (Activation.SWISH if precision == "int8" else Activation.SILU)
    assert second.residual


SHUFFLE = """r = HardSwish(a) p, q = Split<axis=1, num_outputs=2>(r) j = Concat<axis=1>(q, p)
    k = Reshape(j, grouped) t = Transpose<perm=[0,2,1,3,4]>(k) b = Reshape(t, flat)"""


@pytest.mark.parametrize("body", [next(iter(SPELLINGS)), "b = HardSwish(a)", SHUFFLE])
def test_gains_keep_the_float_function_and_save_the_small_channels(body):
    model = network(f"{body} {DEPTHWISE}")
    result, data = quantize(model), samples(model, 4)
    assert graphs.sqnr(outputs(result.reference, data), outputs(model, data)) > 100
    assert fidelity(model, result) > fidelity(model, quantize(model, plain=True)) + 6
    assert convs_of(result, model)[0].activation


@pytest.mark.parametrize(
    "options", [{"plain": True}, {"target": "kneron", "plain": True}, {"precision": "fp32"}]
)
def test_without_the_form_an_artifact_has_version_1(options):
    model = network(f"b = HardSwish(a) {DEPTHWISE}")
    result = quantize(model, **options)
    assert "Mul" not in {node.op_type for node in result.model.graph}
    assert bittrue.compile(result.model).to_bytes()[8] == 1


def test_a_mean_under_probabilities_is_not_rounded():
    text = "(float[1,4,4,600] x) => (float[] y) { a = Conv(x, w) p = Softmax<axis=1>(a) y = Conv(p, bins) }"
    model = graphs.parse(text, w=(16, 4, 1, 1), bins=np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1))
    assert set(grids(quantize(model, effort="fast").model)) == {"x"}
