"""Which layers are left after fusing. tests/operators checks their values on random graphs."""

import graphs
import pytest
import quantized

import bittrue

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
