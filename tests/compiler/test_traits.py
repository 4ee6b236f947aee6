"""One row of the table is all that an elementwise operator needs."""

import numpy as np
import pytest
import quantized
from graphs import parse, reference, run_everywhere, sqnr

import bittrue
from bittrue.compiler.lowering import RULES
from bittrue.graph import expressions
from bittrue.graph.traits import TRAITS, Traits


def between_convs(body):
    text = f"(float[1,8,40,40] x) => (float[] y) {{ a = Conv(x, w) {body} y = Conv(z, w) }}"
    weights = np.random.default_rng(0).standard_normal((8, 8, 1, 1), np.float32) / 4
    return parse(text, w=weights, zero=np.float32(0), one=np.float32(1), gain=np.float32(8))


def compiled(model, least=25):
    """The tensors that int8 rounds, and the operators from the first Conv to the last."""
    samples = quantized.samples(model, 4)
    result = bittrue.quantize(model, samples, effort="fast")
    artifact, feeds = bittrue.compile(result), {"x": samples[:1]}
    assert sqnr(run_everywhere(artifact, feeds)["y"], reference(model, feeds)["y"]) > least
    rounded = [node.inputs[0].name for node in result.model.graph if node.op_type == "QuantizeLinear"]
    kinds = [type(op).__name__ for op in artifact.select().ops]
    return rounded, kinds[kinds.index("Conv") : len(kinds) - kinds[::-1].index("Conv")]


def test_every_operator_has_a_formula_or_a_rule():
    assert {name for name, traits in TRAITS.items() if not traits.formula} == set(RULES)


def test_a_new_row_is_placed_fused_and_run(monkeypatch):
    model = between_convs("t = Tanh(a) s = Sinh(t) z = Mul(s, a)")
    with pytest.raises(bittrue.BittrueError, match="Sinh"):
        bittrue.compile(model)
    monkeypatch.setitem(TRAITS, "Sinh", Traits(lambda x: (expressions.exp(x) - expressions.exp(-x)) / 2))
    assert compiled(model) == (["x", "a", "z"], ["Conv", "Conv"])


@pytest.mark.parametrize(
    "middle", ["Ceil(g)", "Floor(g)", "Round(g)", "Sign(g)", "Softsign(g)", "Mean(g, a, one)"]
)
def test_no_function_breaks_a_table(middle):
    model = between_convs(f"g = Mul(a, gain) s = {middle} z = Add(s, g)")
    rounded, kinds = compiled(model, least=20)
    assert "s" not in rounded
    assert kinds == ["Conv", "Conv"]


@pytest.mark.parametrize(
    "tail", ["s = Sum(b, a) z = Relu(s)", "s = Add(a, b) m = Max(s, zero) z = Min(m, one)"]
)
def test_a_residual_and_a_clamp_are_known_by_their_formulas(tail):
    assert compiled(between_convs(f"b = Conv(a, w) {tail}")) == (["x", "a", "z"], ["Conv"] * 3)
