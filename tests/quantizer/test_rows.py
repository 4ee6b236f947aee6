"""A transformer's products round each row on a grid of its own, and its tables are int8."""

import graphs
import numpy as np
import pytest

import bittrue
from bittrue import BittrueError
from bittrue.program.bounds import tightest_bound
from bittrue.program.ops import Activation, Conv, Dense, Map
from bittrue.report.quantization import checks

WORDS, WIDTH, LENGTH = 1024, 32, 12
ACTIVATIONS = {
    "g = Gelu(f)": Activation.GELU,
    'g = Gelu<approximate="tanh">(f)': Activation.TANH_GELU,
    "g = Relu(f)": Activation.RELU,
    "sig = Sigmoid(f) g = Mul(f, sig)": Activation.SILU,
    "g = Softsign(f)": Activation.NONE,
    # Close to ReLU, but a logarithm or a division may rely on its floor.
    "floor = Constant<value_float=1e-6>() g = Max(f, floor)": Activation.NONE,
}


def encoder(activation="g = Gelu(f)", outlier=40.0, padding=0.0):
    """One block. Its norm makes two outlier channels, and `padding` is added to the vector of token 0."""
    random = np.random.default_rng(0)
    size = np.ones(WIDTH, np.float32)
    size[[3, 17]] = outlier
    table = np.float32(random.standard_normal((WORDS, WIDTH)) * random.uniform(0.2, 2, (WORDS, 1)))
    table[0, 5] += padding

    def matrix(inputs, outputs):
        return np.float32(random.standard_normal((inputs, outputs)) / np.sqrt(inputs))

    return graphs.parse(
        f"""(int64[1,{LENGTH}] input_ids, int64[1,{LENGTH}] attention_mask) => (float[] y) {{
        e = Gather(table, input_ids)
        x = LayerNormalization(e, size, centre)
        q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
        kt = Transpose<perm=[0,2,1]>(k) s = MatMul(q, kt) scaled = Mul(s, fifth)
        m = Cast<to=1>(attention_mask) off = Sub(one, m) far = Mul(off, huge) masked = Add(scaled, far)
        p = Softmax(masked) a = MatMul(p, v)
        o = MatMul(a, wo) r = Add(o, e)
        up = MatMul(r, w1) f = Add(up, b1) {activation}
        down = MatMul(g, w2) y = Add(r, down) }}""",
        table=table,
        size=size,
        centre=np.float32(random.standard_normal(WIDTH)),
        **{name: matrix(WIDTH, WIDTH) / size[:, None] for name in ("wq", "wk", "wv")},
        wo=matrix(WIDTH, WIDTH),
        w1=matrix(WIDTH, 80),
        b1=np.float32(random.standard_normal(80)),
        w2=matrix(80, WIDTH),
        fifth=np.float32(0.2),
        one=np.float32(1),
        huge=np.float32(-1e9),
    )


def sentences(count=40, seed=0):
    random = np.random.default_rng(seed)
    masks = np.int64(np.arange(LENGTH) < random.integers(4, LENGTH, (count, 1, 1)))
    return [{"input_ids": random.integers(1, WORDS, m.shape) * m, "attention_mask": m} for m in masks]


def quantize(model, **options):
    return bittrue.quantize(model, sentences(), threads=1, **options)


def fidelity(model, result):
    """On the tokens of new sentences."""
    sessions = [graphs.plain_session(graphs.as_proto(each)) for each in (result.model, model)]
    tokens = [[s.run(None, f)[0][f["attention_mask"] > 0] for f in sentences(8, seed=1)] for s in sessions]
    return graphs.sqnr(*map(np.concatenate, tokens))


def ops_of(result, kind, feeds=None):
    """The compiled operators, once they have given the simulator's bytes and nearly ONNX Runtime's values."""
    artifact, feeds = bittrue.compile(result.model), feeds or sentences(1, seed=2)[0]
    expected = graphs.reference(result.model, feeds)["y"]
    assert graphs.sqnr(graphs.run_everywhere(artifact, feeds)["y"], expected) > 48
    return [op for op in artifact.select().ops if isinstance(op, kind)]


@pytest.fixture(scope="module")
def default():
    return quantize(encoder())


@pytest.mark.parametrize(("spelling", "kind"), ACTIVATIONS.items())
def test_a_block_is_four_products_with_all_fused(spelling, kind):
    merged, mixing, up, down = ops_of(quantize(encoder(spelling), effort="fast"), Dense)
    assert merged.weights.shape == (3 * WIDTH, WIDTH)
    assert [op.activation for op in (merged, mixing, up, down)] == [0, 0, kind, 0]
    assert [bool(op.residual) for op in (merged, mixing, up, down)] == [False, True, False, True]


def test_outliers_move_into_the_weights(default):
    merged, *_ = ops_of(default, Dense)
    gain = merged.gain.values()
    assert gain[[3, 17]].max() < np.median(gain) / 10
    unsmoothed = fidelity(encoder(), quantize(encoder(), effort="fast"))
    assert fidelity(encoder(), default) > max(unsmoothed + 8, 33)
    assert default.ok and not default.warnings and default.self_check.after.state == "near"


def test_the_default_meets_bounds_for_avx2(default):
    bounds = [tightest_bound(op.weights.values()) for op in ops_of(default, Dense)]
    assert bounds.count("none") <= 1, bounds


def test_a_table_is_bytes_with_a_scale_for_each_row(default):
    assert [layer.row_scales for layer in default.layers] == [True] * 7
    integers, scales = (default.model.graph.initializers[f"table.{part}"] for part in ("q", "scale"))
    table = bittrue.graph.load(encoder()).graph.initializers["table"].const_value.numpy()
    error = integers.const_value.numpy() * scales.const_value.numpy() - table
    assert (np.abs(error).max(axis=1) <= np.abs(table).max(axis=1) / 253.9).all()
    assert len(bittrue.compile(default.model).to_bytes()) < 0.4 * encoder().ByteSize()


@pytest.mark.parametrize("options", [{}, {"plain": True}, {"plain": True, "ranges": "percentile"}])
def test_what_padding_holds_changes_no_decision(options):
    one, other = (quantize(encoder(outlier=1, padding=value), **options) for value in (0, 500))
    ours, theirs = (result.model.graph.initializers for result in (one, other))
    assert ours.keys() == theirs.keys()
    for name in (name for name in ours if not name.startswith("table")):
        assert np.array_equal(ours[name].const_value.numpy(), theirs[name].const_value.numpy()), name


@pytest.mark.parametrize("options", [{"plain": True}, {"target": "cvitek"}, {"precision": "int16"}])
def test_some_do_without(options):
    result = quantize(encoder(outlier=1), effort="fast", **options)
    assert not any(layer.row_scales for layer in result.layers)
    assert not any(isinstance(op, Dense) for op in bittrue.compile(result.model).select().ops)


@pytest.mark.parametrize("precision", ["int16", "bf16", "fp32"])
def test_one_of_a_merged_product_can_be_promoted(precision, tmp_path):
    result = quantize(encoder(outlier=1), layer_precision={"make_k": precision, "e": "fp32"})
    assert not result.warnings
    assert [layer.precision for layer in result.layers][:4] == ["fp32", "int8", precision, "int8"]
    merged, _ = ops_of(result, Dense | Conv)[:2]
    assert merged.weights.shape == (2 * WIDTH, WIDTH)
    result.save(tmp_path / "once.onnx")
    assert "quantized already" in quantize(tmp_path / "once.onnx").warnings[0]


def cancelling():
    """The second product takes the small difference of two large inputs, which no gain can save."""
    random = np.random.default_rng(0)
    common = np.float32(random.standard_normal((16, 8)) * 60)
    return graphs.parse(
        """(float[1,5,16] x) => (float[] y) {
        a = MatMul(x, near) large = MatMul(a, common) small = MatMul(a, own) more = Add(large, small)
        both = Concat<axis=2>(large, more) d = MatMul(both, difference) y = MatMul(d, last) }""",
        near=np.eye(16, dtype=np.float32),
        common=common,
        own=np.float32(random.standard_normal((16, 8)) / 4),
        difference=np.float32(np.concatenate([-np.eye(8), np.eye(8)])),
        last=np.float32(random.standard_normal((8, 6))),
    )


def test_the_self_check_promotes_the_product_that_spoils_a_model():
    data = np.float32(np.random.default_rng(1).standard_normal((40, 5, 16)))
    result = bittrue.quantize(cancelling(), data, threads=1, row_scales=["*"])
    check = result.self_check
    assert (check.before.state, check.after.state, result.ok) == ("far", "near", True)
    assert [layer.raised for layer in result.layers] == [False, False, False, True, False]
    assert [layer.row_scales for layer in result.layers] == [True, True, True, False, True]
    said = "\n".join(checks(result))
    assert "A scale for each row: 4 layer(s)" in said and "promoting 1 layer(s)" in said


def test_any_product_takes_it_when_asked_and_no_row_is_too_large_or_small():
    model = graphs.parse(
        "(float[1,3,20] x) => (float[] y) { a = MatMul(x, w) r = Relu(a) p = MatMul(r, u) y = Add(p, b) }",
        w=(20, 24),
        u=(24, 7),
        b=(7,),
    )
    data = np.float32(np.random.default_rng(1).standard_normal((20, 3, 20)))
    feeds = {"x": data[:1] * np.float32([1e-3, 0, 1e3])[:, None]}
    assert not ops_of(bittrue.quantize(model, data, effort="fast"), Dense, {"x": data[:1]})
    assert len(ops_of(bittrue.quantize(model, data, effort="fast", row_scales=["make_a"]), Dense, feeds)) == 1
    result = bittrue.quantize(model, data, effort="fast", row_scales=["*"])
    assert list(map(type, ops_of(result, Dense | Map, feeds))) == [Dense, Dense]
    actual, expected = (graphs.reference(each, feeds)["y"][0] for each in (result.model, model))
    assert graphs.sqnr(actual[2], expected[2]) > 30  # a thousand times what calibration saw
    assert np.abs(actual[:2] - expected[:2]).max() < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row_scales": ["nothing"]}, "--row-scales 'nothing' matches no node"),
        ({"row_scales": ["e"]}, "matches no Gemm or MatMul"),
        ({"row_scales": ["*"], "plain": True}, "cannot go with --plain"),
        ({"row_scales": ["*"], "target": "kneron"}, "cannot go with the target 'kneron'"),
    ],
)
def test_a_wish_that_cannot_be_met_is_refused(options, message):
    with pytest.raises(BittrueError, match=message):
        quantize(encoder(), **options)
