"""Each spelling of attention, a norm or GELU becomes one operator, and gives ONNX Runtime's answers."""

import numpy as np
import onnx_ir as ir
import pytest
from graphs import parse, reference, sqnr

import bittrue
from bittrue import compiler
from bittrue.program import ops

f32, i64 = np.float32, np.int64
LOWEST = np.finfo(f32).min
CONSTANTS = {
    **{"zero": f32(0), "half": f32(0.5), "one": f32(1), "two": f32(2), "three": f32(3), "eps": f32(1e-5)},
    **{"lowest": LOWEST, "ninf": f32(-np.inf), "mild": f32(-2), "root2": f32(2**0.5), "less": f32(-0.5)},
    **{"cubic": f32(0.044715), "slope": f32((2 / np.pi) ** 0.5), "i0": i64(0), "i1": i64(1)},
    **{"apart": i64([2, 5, 4, 4]), "merged": i64([8, 5, 4]), "whole": i64([2, 5, 16])},
    **{"heads": i64([2, 4, 5, 4]), "square": i64([2, 4, 5, 5]), "squares": i64([8, 5, 5])},
    **{"keyed": i64([2, 1, 1, 5]), "queried": i64([2, 1, 5, 1]), "last": i64([-1]), "second": i64([1])},
    **{"pairs": i64([2, 5, 2, 1, 4]), "twice": i64([2, 5, 2, 2, 4]), "fourth": i64([4])},
    **{"wq": (16, 16), "wk": (16, 16), "wv": (16, 16), "wo": (16, 16), "narrow": (16, 8), "other": (16, 8)},
    **{"gain": (16,), "shift": (16,), "bias": (1, 4, 5, 5), "table": (9, 16), "ones": np.ones((5, 5), bool)},
}
FEEDS = {
    "x": np.random.default_rng(1).standard_normal((2, 5, 16), f32) / 2,
    "mask": i64([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]),
}
HEADS = " ".join(
    f"{n}0 = MatMul(x, w{n}) {n}1 = Reshape({n}0, apart) {n} = Transpose<perm=[0,2,1,3]>({n}1)" for n in "qkv"
)
SCORES = f"{HEADS} kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt)"
FLAGS = "row = Reshape(mask, keyed) wide = Expand(row, square) keep = Cast<to=9>(wide)"
JOIN = "t = Transpose<perm=[0,2,1,3]>(o) j = Reshape(t, whole) y = MatMul(j, wo)"
END = f"p = Softmax(z) o = MatMul(p, v) {JOIN}"
SQUARE = "a = Reshape(mask, keyed) b = Reshape(mask, queried) both = Mul(a, b) hide = Equal(both, i0)"


def built(body, opset=21, feeds=FEEDS):
    """The program, once it agrees with ONNX Runtime and a second import has changed nothing."""
    text = f"(float[2,5,16] x, int64[2,5] mask) => (float[] y) {{ {body} }}"
    model = parse(text, opset, **CONSTANTS)
    imported = compiler.load(model)
    assert ir.to_proto(compiler.load(imported)).graph.node == ir.to_proto(imported).graph.node
    artifact = bittrue.compile(imported)
    assert sqnr(bittrue.Runner(artifact).run(feeds)["y"], reference(model, feeds)["y"]) > 90
    return artifact.programs[0]


def only(program, kind):
    return [op for op in program.ops if isinstance(op, kind)]


# The body, and how many values its mask needs.
ATTENTIONS = {
    "no mask": (f"{SCORES} z = Div(s, two) {END}", None),
    "a mask of nothing": (f"{SCORES} m = Where(ones, zero, lowest) z = Add(s, m) {END}", None),
    "integer mask arithmetic": (
        f"{SCORES} r = Reshape(mask, keyed) n = Sub(i1, r) f = Cast<to=1>(n) m = Mul(f, lowest) "
        f"h = Mul(half, s) z = Add(m, h) {END}", 10,
    ),
    "both sides scaled, with a guard": (
        f"{HEADS} {FLAGS} kt = Transpose<perm=[0,1,3,2]>(k) a = Mul(q, half) b = Mul(kt, half) "
        "s = MatMul(a, b) m = Where(keep, zero, ninf) z = Add(s, m) u = Softmax(z) n = IsNaN(u) "
        f"p = Where(n, zero, u) o = MatMul(p, v) {JOIN}", 10,
    ),
    "a fill after a bias, and then a scale": (
        f"{SCORES} {FLAGS} b = Sub(s, bias) w = Where(keep, b, ninf) z = Div(w, three) {END}", 200,
    ),
    "causal": (
        f"{SCORES} {FLAGS} c = Trilu<upper=0>(keep) z = Where(c, s, lowest) {END}", 50,
    ),
    "queries with no keys are uniform": (f"{SCORES} {SQUARE} z = Where(hide, lowest, s) {END}", 50),
    "or are zeroed": (
        f"{SCORES} {SQUARE} z = Where(hide, lowest, s) u = Softmax(z) p = Where(hide, zero, u) "
        f"o = MatMul(p, v) {JOIN}", 50,
    ),
    "heads merged with the batch": (
        f"{HEADS} {FLAGS} a = Reshape(q, merged) b = Reshape(k, merged) c = Reshape(v, merged) "
        "bt = Transpose<perm=[0,2,1]>(b) s = MatMul(a, bt) m = Where(keep, zero, lowest) "
        "n = Reshape(m, squares) z = Add(s, n) p = Softmax(z) r = MatMul(p, c) "
        f"o = Reshape(r, heads) {JOIN}", 10,
    ),
    "grouped heads": (
        "q0 = MatMul(x, wq) q1 = Reshape(q0, apart) q = Transpose<perm=[0,2,1,3]>(q1) "
        "k0 = MatMul(x, narrow) k1 = Reshape(k0, pairs) k2 = Expand(k1, twice) k3 = Reshape(k2, apart) "
        "v0 = MatMul(x, other) v1 = Reshape(v0, pairs) v2 = Expand(v1, twice) v3 = Reshape(v2, apart) "
        "kt = Transpose<perm=[0,2,3,1]>(k3) v = Transpose<perm=[0,2,1,3]>(v3) s = MatMul(q, kt) "
        f"z = Add(s, bias) {END}", 100,
    ),
    "the operator": (f"{HEADS} {FLAGS} o = Attention(q, k, v, keep) {JOIN}", 10),
}  # fmt: skip


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_one_operator_over_views(name):
    body, mask_size = ATTENTIONS[name]
    program = built(body, 23 if name == "the operator" else 21)
    assert {type(op) for op in program.ops} <= {ops.Attention, ops.Conv, ops.Map}
    assert {op.mask and op.mask.tensor.size for op in only(program, ops.Attention)} == {mask_size}
    assert not any(op.integer for op in only(program, ops.Attention))


@pytest.mark.parametrize(
    "body",
    [
        f"{SCORES} {FLAGS} z = Where(keep, s, mild) {END}",
        f"{SCORES} z = Tanh(s) {END}",
        f"{SCORES} p = Softmax<axis=2>(s) o = MatMul(p, v) {JOIN}",
        f"{SCORES} {FLAGS} u = Softmax(s) n = Not(keep) p = Where(n, zero, u) o = MatMul(p, v) {JOIN}",
        f"{SCORES} z = Mul(s, half) u = Softmax(z) r = Sqrt(q) c = ReduceSum(r, last) n = IsNaN(c) "
        f"p = Where(n, zero, u) o = MatMul(p, v) {JOIN}",
    ],
)
def test_what_only_resembles_attention_runs_as_its_parts(body):
    assert not only(built(body), ops.Attention)


def test_layers_share_a_mask_that_each_spells_out():
    layer = "r# = Reshape(mask, keyed) c# = Cast<to=9>(r#) s# = MatMul(@, kt) z# = Where(c#, s#, lowest) "
    layer += "p# = Softmax(z#) o# = MatMul(p#, v) "
    layers = layer.replace("#", "a").replace("@", "q") + layer.replace("#", "").replace("@", "oa")
    first, second = only(built(f"{HEADS} kt = Transpose<perm=[0,1,3,2]>(k) {layers} {JOIN}"), ops.Attention)
    assert first.mask == second.mask


CENTRE = "m = ReduceMean(x, last) c = Sub(x, m)"
VARIANCE = "v = ReduceMean(s, last) e = Add(eps, v)"


@pytest.mark.parametrize(
    ("body", "centered"),
    [
        (f"{CENTRE} s = Pow(c, two) {VARIANCE} r = Sqrt(e) n = Div(c, r) y = Add(n, shift)", 1),
        (f"{CENTRE} d = Sub(x, m) s = Mul(c, c) {VARIANCE} r = Pow(e, less) y = Mul(r, d)", 1),
        (f"s = Pow(x, two) {VARIANCE} r = Sqrt(e) i = Div(one, r) n = Mul(x, i) y = Mul(gain, n)", 0),
        ("y = RMSNormalization(x, gain)", 0),
        ("y = LayerNormalization(x, gain)", 1),
        (f"{CENTRE} s = Pow(c, two) {VARIANCE} r = Sqrt(e) y = Div(x, r)", None),
        (f"s = Pow(x, two) {VARIANCE} y = Div(x, e)", None),
    ],
)  # fmt: skip
def test_norms(body, centered):
    program = built(body, 23)
    assert [op.centered for op in only(program, ops.Normalize)] == [centered] * (centered is not None)
    assert bool(only(program, ops.Reduce)) == (centered is None)


@pytest.mark.parametrize(
    ("body", "form"),
    [
        ("a = Div(x, root2) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)", "none"),
        ("a = Div(x, root2) b = Erf(a) c = Add(one, b) d = Mul(half, x) y = Mul(d, c)", "none"),
        (
            "a = Pow(x, three) b = Mul(a, cubic) c = Add(x, b) d = Mul(slope, c) e = Tanh(d) f = Add(e, one) "
            "g = Mul(f, half) y = Mul(x, g)",
            "tanh",
        ),
        ("a = Div(x, two) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)", None),
    ],
)
def test_gelu(body, form):
    model = compiler.load(parse(f"(float[9] x) => (float[] y) {{ {body} }}", **CONSTANTS))
    assert [n.attributes.get_string("approximate") for n in model.graph] == ([form] if form else [None] * 5)


@pytest.mark.parametrize(
    ("choice", "rows"),
    [
        ("y = Gather<axis=1>(e, i0)", 1),
        ("y = Gather<axis=1>(e, last)", 1),
        ("y = Slice(e, second, fourth, second)", 3),
        ("a = Gather<axis=1>(e, i0) b = Gather<axis=1>(e, i1) y = Add(a, b)", 5),
        ("a = Softmax<axis=1>(e) y = Gather<axis=1>(a, i0)", 5),
        ("y = Gather<axis=2>(e, i0)", 5),
    ],
)
def test_the_last_layer_computes_only_the_rows_that_are_read(choice, rows):
    layer = f"{SCORES} {SQUARE} w = Add(s, bias) z = Where(hide, lowest, w) {END}".replace(" y =", " u =")
    layer = layer.replace(" a =", " a0 =").replace(" b =", " b0 =").replace("Mul(a, b)", "Mul(a0, b0)")
    rest = "r = Add(u, x) n = LayerNormalization(r, gain) g = Gelu(n) h = MatMul(g, wq) e = Add(h, n)"
    program = built(f"{layer} {rest} {choice}")
    assert only(program, ops.Attention)[0].q.shape[2] == rows
    assert sorted(op.out.size // 32 for op in only(program, ops.Conv)) == [rows] * 3 + [5, 5]


def test_positions_are_counted_from_token_ids():
    body = "p = Equal(mask, i1) n = Not(p) f = Cast<to=6>(n) c = CumSum(f, i1) m = Mul(c, f) "
    body += "w = Cast<to=7>(m) a = Add(w, i1) y = Gather(table, a)"
    built(body, feeds=FEEDS | {"mask": i64([[7, 2**40, 1, -3, 1], [2**24 + 1, 0, 9, 1, 1]])})


def test_arithmetic_on_integers_of_unknown_size_is_refused():
    with pytest.raises(bittrue.BittrueError, match="it computes on int64"):
        built("a = Mul(mask, mask) b = Min(a, fourth) y = Gather(table, b)")


def test_a_new_batch_repeats_the_class_token():
    model = parse("(float[1,3,4] x) => (float[] y) { y = Concat<axis=1>(token, x) }", token=(1, 1, 4))
    x = np.arange(36, dtype=f32).reshape(3, 1, 3, 4)
    together = bittrue.Runner(bittrue.compile(model, batch=3)).run({"x": x[:, 0]})["y"]
    np.testing.assert_array_equal(together, [reference(model, {"x": each})["y"][0] for each in x])
