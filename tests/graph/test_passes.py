"""Each pass leaves the expected operators, and ONNX Runtime gets the same answers from them."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from graphs import parse, random_feeds, reference
from onnx.reference import ReferenceEvaluator

from bittrue import graph

f32, i64 = np.float32, np.int64
IMAGE = "(float[1,4,7,9] x) => (float y)"
NORM = {"g": (6,), "o": (6,), "m": (6,), "v": np.linspace(0.5, 2, 6, dtype=f32)}
RANDOM = np.random.default_rng(0)
QUANTIZED = {"s": f32(0.02), "z": np.uint8(120), "t": f32([0.3]), "u": np.uint8([100])}


def integers(*shape, dtype=np.int8):
    return RANDOM.integers(-100, 100, shape).astype(dtype)


def case(body, operators, opset=21, ports=IMAGE, **weights):
    # The parser reads `float y` as a scalar, and `float[] y` as any shape.
    text = f"{ports.replace(' y)', '[] y)')} {{ {body} }}"
    return parse(text, opset, **weights), operators.split()


CASES = {
    "batch norm": case(
        "c = Conv(x, w) y = BatchNormalization<spatial=1>(c, g, o, m, v)", "Conv", 7, w=(6, 4, 3, 3), **NORM
    ),
    "batch norm after a grouped ConvTranspose": case(
        "c = ConvTranspose<group=2>(x, w, o) y = BatchNormalization(c, g, o, m, v)",
        "ConvTranspose", w=(4, 3, 2, 2), **NORM,
    ),
    "affine chain": case(
        "c = Conv(x, w) d = Mul(k, c) e = Sub(k, d) f = Div(e, s) h = Sub(f, s) y = Add(h, k)",
        "Conv", w=(6, 4, 1, 1), k=(6, 1, 1), s=f32(3),
    ),
    "a constant along the width stays": case(
        "c = Conv(x, w) y = Add(c, k)", "Conv Add", w=(9, 4, 1, 1), k=(9,)
    ),
    "a constant over x stays": case("c = Conv(x, w) y = Div(s, c)", "Conv Div", w=(9, 4, 1, 1), s=f32(3)),
    "a result used twice stays": case(
        "c = Conv(x, w) d = Add(c, s) y = Mul(c, d)", "Conv Add Mul", w=(6, 4, 1, 1), s=f32(3)
    ),
    "shared weights": case(
        "c = Conv(x, w) d = Mul(c, s) y = Conv(d, w)", "Conv Conv", w=(4, 4, 1, 1), s=f32(3)
    ),
    "zero pad": case(
        "p = Pad<pads=[0,0,1,0,0,0,2,3]>(x) y = Conv<pads=[1,1,0,0]>(p, w)", "Conv", 9, w=(2, 4, 3, 3)
    ),
    "pad with axes": case(
        "p = Pad(x, n, , a) y = Conv(p, w)", "Conv", w=(2, 4, 3, 3), n=i64([1, 2]), a=i64([-1])
    ),
    "pad of ones stays": case(
        "p = Pad<pads=[0,0,1,1,0,0,1,1], value=1.0>(x) y = Conv(p, w)", "Pad Conv", 9, w=(2, 4, 3, 3)
    ),
    "matmul": case(
        "p = MatMul(x, w) q = Add(b, p) y = Mul(q, q)", "Reshape Gemm Reshape Mul", w=(9, 5), b=(5,)
    ),
    "matmul of a vector": case(
        "y = MatMul(x, w)", "Reshape Gemm Reshape", ports="(float[9] x) => (float y)", w=(9, 5)
    ),
    "gemm": case(
        "p = Gemm<transA=1, alpha=0.5, beta=2.0>(x, w, b) y = Mul(p, b)",
        "Transpose Gemm", ports="(float[9,3] x) => (float y)", w=(9, 5), b=(1, 5),
    ),
    "gemm with a full addend": case(
        "y = Gemm<beta=2.0>(x, w, b)", "Gemm Add", ports="(float[3,9] x) => (float y)", w=(9, 5), b=(3, 5)
    ),
    "shape arithmetic": case(
        "s = Shape(x) n = Gather(s, i) u = Unsqueeze<axes=[0]>(n) t = Concat<axis=0>(u, r) y = Reshape(x, t)",
        "Reshape", 9, i=i64(1), r=i64([-1]),
    ),
    "integer division truncates": case(
        "q = Div(a, b) y = Gather(x, q)", "Gather", a=i64([-1]), b=i64([2])
    ),
    "arange by NonZero": case(
        "n = NonZero(k) y = Gather<axis=1>(x, n)", "Gather", k=np.ones(3, f32)
    ),
    "dropout and identity": case("d = Dropout<ratio=0.5>(x) r = Relu(d) y = Identity(r)", "Relu", 7),
    "input as output": case("y = Identity(x)", "Reshape"),
    "old softmax": case("y = Softmax<axis=2>(x)", "Reshape Softmax Reshape", 11),
    "old softmax of one axis": case(
        "p = GlobalAveragePool(x) y = Softmax(p)", "GlobalAveragePool Softmax", 7
    ),
    "old clip": case("y = Clip<max=0.5>(x)", "Clip", 7),
    "old reduce": case("r = ReduceMean<axes=[2]>(x) y = Squeeze<axes=[2]>(r)", "ReduceMean Squeeze", 11),
    "old split": case("a, b = Split<axis=1>(x) y = Sub(a, b)", "Split Sub", 11),
    "upsample": case("y = Upsample<scales=[1.0,1.0,1.5,3.0]>(x)", "Resize", 7),
    "linear upsample": case('y = Upsample<mode="linear">(x, k)', "Resize", 9, k=f32([1, 1, 2, 2.5])),
    "old resize down": case("y = Resize(x, k)", "Resize", 10, k=f32([1, 1, 0.6, 0.7])),
    "resize with empty inputs": case("y = Resize(x, e, e, n)", "Resize", 11, e=f32([]), n=i64([1, 4, 9, 20])),
    "old group norm": case(
        "y = GroupNormalization<num_groups=2>(x, g, b)", "GroupNormalization", 18, g=(2,), b=(2,)
    ),
    "newer opset": case("c = Conv(x, w) y = Cast<to=1, round_mode=\"up\">(c)", "Conv", 24, w=(2, 4, 1, 1)),
    "newer operator": case("y = Swish<alpha=2.0>(x)", "Mul Sigmoid Mul", 24),
    "constant branch": case(
        """r = Size(x) c = Greater(r, n) y = If(c) <
            then_branch = a () => (float[] p) { k = Constant<value_float=2.0>() p = Mul(x, k) },
            else_branch = b () => (float[] q) { q = Sin(x) }>""",
        "Mul", n=i64(5),
    ),
    "nested branches": case(
        """r = Size(x) c = Greater(r, n) y = If(c) <
            then_branch = a () => (float[] p) { s = Neg(x) p = If(c) <
                then_branch = d () => (float[] u) { u = Mul(s, x) },
                else_branch = e () => (float[] v) { v = Cos(s) }> },
            else_branch = b () => (float[] q) { q = Sin(x) }>""",
        "Neg Mul", n=i64(5),
    ),
    "resized constant": case(
        'n = Shape(x) r = Resize<mode="cubic">(k, , , n) y = Add(x, r)', "Add", k=(1, 4, 3, 3)
    ),
    "float16": case(
        "c = Conv(x, w) y = Relu(c)", "Cast Conv Relu Cast",
        ports="(float16[1,4,3,3] x) => (float16 y)", w=RANDOM.random((2, 4, 1, 1)).astype(np.float16),
    ),
    "float16 inside": case(
        "h = Cast<to=10>(x) c = Conv(h, w) y = Cast<to=1>(c)", "Conv", w=np.ones((2, 4, 1, 1), np.float16)
    ),
    "a rounding to float16 stays": case("h = Cast<to=10>(x) r = Relu(h) y = Cast<to=1>(r)", "Cast Cast Relu"),
    "bf16 pair stays": case("h = Cast<to=16>(x) y = Cast<to=1>(h)", "Cast Cast"),
    "fake-quantized weights": case(
        "q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z) c = Conv(x, d) y = Mul(c, s)",
        "DequantizeLinear Conv Mul", w=(2, 4, 1, 1), **QUANTIZED,
    ),
    "transposed quantized weights": case(
        "d = DequantizeLinear<axis=0>(w, k) t = Transpose(d) r = Unsqueeze(t, a) y = MatMul(x, r)",
        "DequantizeLinear MatMul", w=integers(5, 9), k=f32([1, 2, 3, 4, 5]), a=i64([0]),
    ),
    "QLinearConv": case(
        "y = QLinearConv<pads=[1,1,1,1]>(x, s, z, w, k, n, t, u, b)",
        "DequantizeLinear DequantizeLinear DequantizeLinear Conv QuantizeLinear",
        ports="(uint8[1,4,7,9] x) => (uint8 y)", w=integers(3, 4, 3, 3), k=f32([0.011, 0.023, 0.031]),
        n=np.int8(0), b=integers(3, dtype=np.int32) * 90, **QUANTIZED,
    ),
    "QGemm": case(
        "y = com.microsoft.QGemm<transB=1, alpha=0.7>(x, s, z, w, k, n, b)",
        "DequantizeLinear DequantizeLinear DequantizeLinear Gemm",
        ports="(uint8[2,9] x) => (float y)", w=integers(3, 9), k=f32([0.011, 0.023, 0.031]),
        n=np.int8([0, 0, 0]), b=integers(3, dtype=np.int32) * 90, **QUANTIZED,
    ),
    "QLinear pool, channels last": case(
        "y = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)",
        "DequantizeLinear Transpose GlobalAveragePool Transpose QuantizeLinear",
        ports="(uint8[1,7,9,4] x) => (uint8 y)", **QUANTIZED,
    ),
    "QLinearConcat": case(
        "y = com.microsoft.QLinearConcat<axis=1>(t, u, x, s, z, x, t, u)",
        "DequantizeLinear DequantizeLinear Concat QuantizeLinear",
        ports="(uint8[2,9] x) => (uint8 y)", **QUANTIZED,
    ),
}  # fmt: skip


def assert_same(original, loaded, run=reference):
    feeds = random_feeds(original)
    expected, actual = run(original, feeds), reference(loaded, feeds)
    assert [value.name for value in loaded.graph.outputs] == list(expected)
    for value in loaded.graph.outputs:
        want = expected[value.name]
        assert (value.shape, value.dtype.numpy()) == (want.shape, want.dtype)
        step = 1 if want.dtype.kind in "iu" else 2e-3 * np.abs(want).max()
        np.testing.assert_allclose(actual[value.name].astype(float), want, atol=step)


def by_the_standard(model, feeds):
    return {"y": ReferenceEvaluator(model).run(None, feeds)[0]}


@pytest.mark.parametrize("name", CASES)
def test_pass(name, caplog):
    original, operators = CASES[name]
    before = original.SerializeToString()
    loaded = graph.load(original)
    assert [node.op_type for node in loaded.graph] == operators
    assert not caplog.records
    assert_same(original, loaded)

    proto = ir.to_proto(loaded)
    onnx.checker.check_model(proto, full_check=True)
    assert [(entry.domain, entry.version) for entry in proto.opset_import] == [("", 21)]
    assert ir.to_proto(graph.load(loaded)) == proto == ir.to_proto(loaded)
    assert original.SerializeToString() == before


def test_a_folded_layer_keeps_its_name_and_takes_the_last_tensor_name():
    model, _ = case(
        "c = Conv(x, w) n = BatchNormalization(c, g, o, m, v) y = Relu(n)", "", w=(6, 4, 3, 3), **NORM
    )
    conv = graph.load(model).graph[0]
    assert (conv.name, conv.outputs[0].name) == ("make_c", "n")


def test_local_functions_are_inlined():
    model = parse("""(float[3] x) => (float[3] y) { a = local.Twice(x) y = local.Twice(a) }
        <domain: "local", opset_import: ["": 21]> Twice (p) => (q) { q = Add(p, p) }""")
    loaded = graph.load(model)
    assert [node.op_type for node in loaded.graph] == ["Add", "Add"]
    assert reference(loaded, {"x": f32([1, 2, 3])})["y"].tolist() == [4, 8, 12]


def test_an_unsupported_operator_becomes_its_supported_parts():
    model, _ = case("y = Softsign(x)", "")
    loaded = graph.load(model, supported={"Abs", "Add", "Div"})
    assert [node.op_type for node in loaded.graph] == ["Abs", "Add", "Div"]
    assert_same(model, loaded)


@pytest.mark.parametrize("seed", range(25))
def test_slices_fuse(seed):
    random = np.random.default_rng(seed)
    operands, expected = {}, np.arange(30 * 40, dtype=f32).reshape(30, 40)
    x = expected
    for index in range(3):
        axis, step = int(random.integers(2)), int(random.choice([1, 2, 3, -1, -2]))
        start, end = random.choice([0, 1, -99]), random.choice([-1, 99])
        start, end = (start, end) if step > 0 else (end, start)
        expected = expected[(slice(None),) * axis + (slice(start, end, step),)]
        operands |= {
            f"{name}{index}": i64([v]) for name, v in zip("beas", (start, end, axis - 2, step), strict=True)
        }
    model = parse(
        """(float[30,40] x) => (float[] y) {
            p = Slice(x, b0, e0, a0, s0) q = Slice(p, b1, e1, a1, s1) y = Slice(q, b2, e2, a2, s2) }""",
        **operands,
    )
    loaded = graph.load(model)
    assert len(loaded.graph) == 1 or not expected.size
    np.testing.assert_array_equal(reference(loaded, {"x": x})["y"], expected)


@pytest.mark.parametrize("opset", [12, 19, 22])
@pytest.mark.parametrize("op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,"])
@pytest.mark.parametrize("width", [17, 18])
def test_no_window_starts_in_the_padding(op, width, opset):
    model = parse(
        f"""(float[1,1,17,{width}] x) => (float[] y) {{
            y = {op} kernel_shape=[2,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x) }}""",
        opset,
    )
    loaded = graph.load(model)
    assert loaded.graph.outputs[0].shape == (1, 1, 9, {17: 9, 18: 10}[width])
    assert_same(model, loaded)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("size", "stride", "dilation"), [(22, 1, 2), (22, 2, 1), (7, 2, 2), (9, 5, 1)])
def test_same_padding(mode, size, stride, dilation):
    attributes = f'auto_pad="{mode}", strides=[{stride},1], dilations=[{dilation},1], kernel_shape=[3,2]'
    model = parse(
        f"(float[1,1,{size},4] x) => (float[] y) {{ y = Conv<{attributes}>(x, w) }}", w=(1, 1, 3, 2)
    )
    loaded = graph.load(model)
    assert loaded.graph.outputs[0].shape == (1, 1, -(-size // stride), 4)
    assert_same(model, loaded, by_the_standard)


@pytest.mark.parametrize(
    "attributes",
    ['auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', "output_shape=[14,18]", "output_shape=[16,20]"],
)
def test_transposed_padding(attributes):
    model, _ = case(f"y = ConvTranspose<strides=[2,2], {attributes}>(x, w)", "", w=(4, 2, 3, 3))
    loaded = graph.load(model)
    assert not {"auto_pad", "output_shape"} & set(loaded.graph[0].attributes)
    assert_same(model, loaded)


def test_an_empty_tensor_in_a_batch_does_not_stop_the_import():
    body = "(float[4,3] x) => (float[4,0] y) { y = Slice(x, far, far, axis) }"
    model = graph.load(parse(body, far=np.int64([9]), axis=np.int64([1])))
    assert list(model.graph.outputs[0].shape) == [4, 0]
