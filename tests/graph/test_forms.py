"""Ordinary models, in the less usual forms that ONNX and its users give them."""

import numpy as np
import onnx
import pytest
import quantized
from graphs import parse, random_feeds, reference, run_everywhere, sqnr
from onnx.numpy_helper import from_array

import bittrue
from bittrue import BittrueError, graph

f32, i64 = np.float32, np.int64
X = f32([1, 2, 3])


def run(model, x=X, **options):
    return {k: v.tolist() for k, v in bittrue.Runner(bittrue.compile(model, **options)).run({"x": x}).items()}


def sparse(indices, shape=(2, 3)):
    return onnx.helper.make_sparse_tensor(from_array(f32([5, 7]), "w"), from_array(i64(indices)), shape)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
@pytest.mark.parametrize("place", ["initializer", "constant"])
def test_a_sparse_weight(indices, place):
    model = parse("(float[3] x) => (float[] y) { y = Add(x, w) }")
    if place == "initializer":
        model.graph.sparse_initializer.append(sparse(indices))
    else:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], sparse_value=sparse(indices)))
    before = model.SerializeToString()
    assert run(model) == {"y": [[1, 7, 3], [1, 2, 10]]}
    assert model.SerializeToString() == before


@pytest.mark.parametrize(
    ("weight", "cause"), [(sparse([1, 6]), "damaged"), (sparse([1, 5], [1 << 40]), "limit")]
)
def test_a_sparse_weight_that_is_wrong_or_huge(weight, cause):
    model = parse("(float[3] x) => (float[] y) { y = Add(x, w) }")
    model.graph.sparse_initializer.append(weight)
    with pytest.raises(BittrueError, match=cause):
        graph.load(model)


@pytest.mark.parametrize(
    ("inner", "outer", "body", "expected"),
    [
        (13, 14, "r = Relu(p) q = Add(r, p)", [[[2, -1], [6, 0]]]),
        (21, 14, "q = Neg(p)", [[[-1, 1], [-3, 0]]]),
        (13, 18, "q = ReduceMean<axes=[1], keepdims=0>(p)", [[2, -0.5]]),
        (11, 13, "z = Sub(p, p) q = Softmax(z)", [[[0.25, 0.25], [0.25, 0.25]]]),
    ],
)
def test_a_function_means_what_its_own_opset_says(inner, outer, body, expected):
    function = f'<domain: "local", opset_import: ["": {inner}]> F (p) => (q) {{ {body} }}'
    model = parse(f"(float[1,2,2] x) => (float[] y) {{ y = local.F(x) }} {function}", outer)
    assert run(model, f32([[[1, -1], [3, 0]]])) == {"y": expected}


@pytest.fixture
def cache(tmp_path):
    """A model as Hugging Face's cache holds it."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    model = parse("(float[3] x) => (float[] y) { y = Add(x, w) }", w=f32([10, 20, 30]))
    onnx.save(model, snapshot / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    for name, blob in (("model.onnx", "a1"), ("data", "b2")):
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    return snapshot / "model.onnx"


def test_a_cache_of_links(cache):
    assert run(cache) == {"y": [11, 22, 33]}
    assert bittrue.Runner(cache, "onnxruntime").run({"x": X})["y"].tolist() == [11, 22, 33]


@pytest.mark.parametrize("how", ["link", "link in the cache", "path"])
def test_a_cache_lets_nothing_else_be_read(cache, tmp_path, how):
    blob, outside = tmp_path / "blobs/b2", tmp_path / "outside"
    if how == "path":
        model = onnx.load(cache, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = "../../../blobs/b2"
        cache.write_bytes(model.SerializeToString())
    else:
        blob.rename(outside)
        link = cache.with_name("data") if how == "link" else blob
        link.unlink(missing_ok=True)
        link.symlink_to(outside)
    with pytest.raises(BittrueError, match="the weight 'w' is stored in"):
        graph.load(cache)


def assert_compiles(model, precision):
    feeds = random_feeds(model)
    calibration = [feeds, *(random_feeds(model, seed) for seed in (1, 2, 3))]
    options = {} if precision == "fp32" else {"calibration": calibration, "effort": "fast"}
    artifact = bittrue.compile(model, **options)
    actual, expected = run_everywhere(artifact, feeds), reference(model, feeds)
    assert list(actual) == list(expected)
    assert all(sqnr(actual[name], expected[name]) > (100 if precision == "fp32" else 28) for name in actual)
    return artifact


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    ("outputs", "tail"),
    [
        ("y y", ""),
        ("c y c", ""),
        ("y a b", "a = Identity(y) b = Identity(y)"),
        ("a b", "a = Identity(c) b = Dropout(c)"),
        ("x y x", ""),
        ("a b y", "a = Identity(x) b = Identity(x)"),
        ("w y", ""),
        ("a b y", "a = Identity(w) b = Identity(w)"),
        ("a y", "a = Neg(w)"),
    ],
)
def test_any_tensor_may_be_an_output_any_number_of_times(outputs, tail, precision):
    ports = ", ".join(f"float[] {name}" for name in outputs.split())
    text = f"(float[1,2,5,5] x) => ({ports}) {{ c = Conv(x, w) y = Conv(c, w) {tail} }}"
    assert_compiles(parse(text, w=(2, 2, 3, 3)), precision)


SINGLES = {
    "clip": "z = Clip(c, zero, six)",
    "max and min": "m = Max(c, zero) z = Min(m, six)",
    "pad of zeros": "z = Pad(c, widths, zero)",
    "pad": "z = Pad(c, widths, six)",
    "affine": "m = Mul(c, six) z = Sub(six, m)",
    "hard swish": "a = Add(c, six) r = Clip(a, zero, six) m = Mul(c, r) z = Div(m, six)",
    "power": "z = Pow(c, two)",
    "slope": "z = PRelu(c, two)",
    "choice": "g = Greater(c, zero) z = Where(g, c, zero)",
}


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("name", SINGLES)
def test_a_constant_with_axes_of_size_one_is_a_scalar(name, precision):
    text = f"(float[1,2,48,48] x) => (float[] y) {{ c = Conv(x, w) {SINGLES[name]} y = Conv(z, v) }}"
    results = []
    for shape in ((), (1,), (1, 1, 1, 1)):
        numbers = {key: np.full(shape, n, f32) for key, n in (("zero", 0), ("two", 2), ("six", 6))}
        model = parse(text, w=(4, 2, 1, 1), v=(2, 4, 1, 1), widths=i64([0, 0, 1, 1] * 2), **numbers)
        data = {} if precision == "fp32" else {"calibration": quantized.samples(model, 4), "effort": "fast"}
        artifact = bittrue.compile(model, **data)
        y = bittrue.Runner(artifact).run(random_feeds(model))["y"]
        results.append(([type(op) for op in artifact.select().ops], y.tobytes()))
    assert results[0] == results[1] == results[2]


def test_a_matrix_with_axes_of_size_one_is_quantized():
    model = parse(
        "(float[4,8] x) => (float[] y) { m = MatMul(x, w) y = Add(m, b) }", w=(1, 1, 8, 5), b=(1, 1, 5)
    )
    ops = assert_compiles(model, "int8").select().ops
    assert [op.weights.dtype for op in ops if op.macs] == [np.int8]


def test_scales_and_a_range_with_axes_of_size_one():
    model = parse(
        """(float[3] x) => (float[] y) { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
            r = Range(a, b, a) y = Add(d, r) }""",
        s=f32([[2]]), z=np.uint8([[9]]), a=f32([10]), b=f32([40]),
    )  # fmt: skip
    assert run(model) == {"y": [10, 22, 34]}


@pytest.mark.parametrize(
    ("body", "rounded"),
    [
        ("h = Cast<to=10>(x) r = Cast<to=1>(h)", lambda x: x.astype(np.float16)),
        (
            "h = Cast<to=10>(x) t = Transpose(h) a = Abs(t) r = Cast<to=1>(a)",
            lambda x: abs(x.astype(np.float16)),
        ),
        ("h = CastLike(x, eye) r = CastLike(h, x)", lambda x: x.astype(np.float16)),
        ("h = Cast<to=6>(x) r = Cast<to=1>(h)", np.trunc),
        ("h = Cast<to=9>(x) r = Cast<to=1>(h)", lambda x: x != 0),
    ],
)
def test_a_cast_that_is_meant(body, rounded):
    model = parse(f"(float[4] x) => (float[] y) {{ {body} y = Sub(x, r) }}", eye=np.eye(4, dtype=np.float16))
    x = f32([0.1, -1.0003, 2049, 0])
    assert run(model, x) == {"y": (x - rounded(x)).tolist()}
