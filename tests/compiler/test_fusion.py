"""Which layers are left after fusing. tests/operators checks their values on random graphs."""

import graphs
import numpy as np
import onnx
import pytest
import quantized

import bittrue
from bittrue.program.ops import Activation, Conv, Function, Map, Table

WEIGHTS = {"w": (8, 8, 1, 1), "v": (8, 8, 3, 3), "u": (8, 16, 1, 1)}


def layers(body, precision):
    """The operators between the input's conversion and the output's."""
    text = f"(float[1,8,64,64] x) => (float[] y) {{ a = Conv(x, w) {body} y = Conv(z, w) }}"
    model = graphs.parse(text, **{name: shape for name, shape in WEIGHTS.items() if f", {name})" in text})
    artifact = bittrue.compile(model, quantized.samples(model, 4), precision=precision, effort="fast")
    kinds = [type(op).__name__ for op in artifact.select().ops]
    return kinds[kinds.index("Conv") : len(kinds) - kinds[::-1].index("Conv")]


@pytest.mark.parametrize("precision", ["int8", "int16", "bf16", "fp32"])
def test_a_residual_and_a_clamp_join_the_conv(precision):
    assert layers("b = Conv<pads=[1,1,1,1]>(a, v) c = Add(b, a) z = Relu(c)", precision) == ["Conv"] * 3


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_convs_write_into_their_concat(precision):
    body = "b = Conv(a, w) c = Conv<pads=[1,1,1,1]>(a, v) d = Concat<axis=1>(b, c) z = Conv(d, u)"
    assert layers(body, precision) == ["Conv"] * 5


def test_a_chain_of_functions_is_one_table_or_one_map():
    body = "b = Softplus(a) c = Tanh(b) z = Mul(a, c)"
    assert layers(body, "int8") == ["Conv", "Conv"]
    assert layers(body, "fp32") == ["Conv", "Map", "Conv"]


def compiled(tmp_path, text, quantize=True, **weights):
    """The operators, after checking that they give about what ONNX Runtime does for the same file."""
    model = graphs.parse(text, **weights)
    samples = quantized.samples(model, 4)
    path = tmp_path / "model.onnx"
    if quantize:
        bittrue.quantize(model, samples, effort="fast").save(path)
    else:
        onnx.save(model, path)
    artifact = bittrue.compile(path)
    ours, theirs = (bittrue.Runner(each).run({"x": samples[:1]})["y"] for each in (artifact, path))
    assert np.linalg.norm(ours - theirs) < 5e-3 * np.linalg.norm(theirs)
    return artifact.select().ops


def between_convs(tmp_path, body, **weights):
    text = f"(float[1,8,40,40] x) => (float[] y) {{ a = Conv(x, w) {body} y = Conv(z, w) }}"
    ops = compiled(tmp_path, text, w=(8, 8, 1, 1), **weights)
    first, *_, last = (at for at, op in enumerate(ops) if isinstance(op, Conv))
    return ops[first:last]


@pytest.mark.parametrize("after", ["z = Identity(b)", "z = Add(b, a)"])
def test_prelu_joins_its_conv(tmp_path, after):
    _, conv = between_convs(tmp_path, f"c = Conv(a, w) b = PRelu(c, s) {after}", s=(8, 1, 1))
    assert conv.activation == Activation.LEAKY_RELU and bool(conv.residual) == ("Add" in after)


def test_a_prelu_whose_slope_varies_by_pixel_stays_a_map(tmp_path):
    assert [type(op) for op in between_convs(tmp_path, "z = PRelu(a, s)", s=(40, 40))] == [Conv, Map]


def test_a_batch_norm_and_its_relu_are_one_map(tmp_path):
    body = "b = Relu(a) c = BatchNormalization(b, g, s, m, v) z = Relu(c)"
    _, norm = between_convs(
        tmp_path, body, g=(8,), s=(8,), m=(8,), v=np.linspace(0.5, 2, 8, dtype=np.float32)
    )
    assert [function for function, _ in norm.formula()] == [Function.MUL, Function.ADD]


def test_gelu_joins_the_product_before_it(tmp_path):
    text = "(float[1,40,16] x) => (float[] y) { a = MatMul(x, w) b = Gelu(a) y = MatMul(b, v) }"
    ops = compiled(tmp_path, text, w=(16, 64), v=(64, 16))
    assert [op.activation for op in ops if isinstance(op, Conv)] == [Activation.GELU, Activation.NONE]


def test_a_function_of_one_byte_is_one_table_through_its_roundings(tmp_path):
    def rounded(name, grid):
        return f"{name}q = QuantizeLinear({name}, {grid}) {name}d = DequantizeLinear({name}q, {grid})"

    text = f"""(float[1,8,8,8] x) => (float[] y) {{
        {rounded("x", "s, z")} g = Sigmoid(xd) {rounded("g", "t, n")} m = Mul(xd, gd) {rounded("m", "s, z")}
        r = Tanh(md) {rounded("r", "t, n")} y = Identity(rd) }}"""
    ops = compiled(
        tmp_path, text, False, s=np.float32(0.03), t=np.float32(1 / 255), z=np.uint8(128), n=np.uint8(0)
    )
    assert [type(op) for op in ops] == [Map, Table, Map]


def test_a_map_transposes_its_own_result(tmp_path):
    text = "(float[1,300,20] x) => (float[] y) { a = Sigmoid(x) y = Transpose<perm=[0,2,1]>(a) }"
    assert len(compiled(tmp_path, text, False)) == 1


def test_a_pointwise_conv_takes_its_pixels_in_any_order(tmp_path):
    text = "(float[1,50,4,16] x) => (float[] y) { a = Transpose<perm=[0,3,2,1]>(x) y = Conv(a, w) }"
    assert [type(op) for op in compiled(tmp_path, text, False, w=(1, 16, 1, 1))] == [Conv, Map]


def test_maps_fill_a_transposed_concat(tmp_path):
    text = """(float[1,300,20] x) => (float[] y) {
        a = Tanh(x) b = LeakyRelu(x) c = Concat<axis=2>(a, x, b) y = Transpose<perm=[0,2,1]>(c) }"""
    assert {op.out.tensor.name for op in compiled(tmp_path, text, False)} == {"y"}


def test_squeeze_excite_divides_by_no_scale(tmp_path):
    body = "b = GlobalAveragePool(a) c = Conv(b, w) g = Sigmoid(c) z = Mul(a, g)"
    _, pool, *_, product = between_convs(tmp_path, body)
    assert pool.x.scale == product.out.scale == 1


def test_a_dynamically_quantized_conv_multiplies_integers(tmp_path):
    text = """(float[1,8,9,9] x) => (float[] y) {
        q, s, z = DynamicQuantizeLinear(x) a = ConvInteger<pads=[1,1,1,1]>(q, w, z) b = Cast<to=1>(a)
        t = Mul(s, scale) y = Mul(b, t) }"""
    weights = np.random.default_rng(0).integers(-60, 60, (4, 8, 3, 3), np.int8)
    ops = compiled(tmp_path, text, False, w=weights, scale=np.float32(0.01))
    assert [op.weights.dtype for op in ops if isinstance(op, Conv)] == [np.int8]
