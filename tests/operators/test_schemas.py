"""Operators that are made of others, over their whole schemas, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from graphs import parse, random_feeds, reference, run_everywhere, sqnr

import bittrue
from bittrue import BittrueError, Runner

f32 = np.float32


def matches(model, feeds=None, least=110, like=None, **options):
    feeds, artifact = feeds or random_feeds(model), bittrue.compile(model, **options)
    actual, expected = run_everywhere(artifact, feeds), reference(like or model, feeds)
    assert {name: sqnr(actual[name], y) > least for name, y in expected.items()} == dict.fromkeys(
        actual, True
    )
    return artifact


def calibrates(model, least=25, like=None, **options):
    """The int8 artifact, once it is near ONNX Runtime on a new sample."""
    samples = [random_feeds(model, seed) for seed in range(1, 17)]
    return matches(model, None, least, like, calibration=samples, effort="fast", **options)


def precisions(artifact):
    return {name for name, macs in artifact.inspection.models[0].macs_by_precision.items() if macs}


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bchw,bkc->bkhw", [(2, 3, 4, 5), (2, 6, 3)]),
        ("bmchw,bnmc->bmhwn", [(1, 2, 3, 4, 5), (1, 6, 2, 3)]),
        ("ij,jK->Ki", [(2, 3), (3, 4)]),
        (" b a ", [(2, 3)]),
        ("ij->ij", [(2, 3)]),
        ("ij->", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji,j->ij", [(3, 2, 3), (2,)]),
        ("iii->i", [(3, 3, 3)]),
        ("i,i", [(5,), (5,)]),
        ("i,j->ji", [(2,), (3,)]),
        (",i->i", [(), (3,)]),
        ("...ij,...jk", [(4, 1, 2, 3), (1, 5, 3, 2)]),
        ("a...,a->...", [(2, 3, 4), (2,)]),
        ("ij,ij->i", [(1, 3), (4, 3)]),
        ("abc,cd->a", [(2, 3, 4), (4, 5)]),
        ("bi,bj,oij->bo", [(2, 3), (2, 4), (5, 3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    names = "xuv"[: len(shapes)]
    ports = [f"float{list(shape) or ''} {name}" for name, shape in zip(names, shapes, strict=True)]
    node = f'=> (y) {{ y = Einsum<equation="{equation}">({", ".join(names)}) }}'
    matches(parse(f"({', '.join(ports)}) {node}"))
    matches(parse(f"({ports[-1]}) {node}", 12, **dict(zip(names[:-1], shapes, strict=False))))


@pytest.mark.parametrize("call", ['"bchw,bkc->bkhw">(x, w)', '"bkc,bchw->bkhw">(w, x)'])
def test_an_einsum_with_a_constant_is_a_layer(call):
    model = parse(f"(float[1,16,5,5] x) => (y) {{ y = Einsum<equation={call} }}", w=(1, 7, 16))
    assert precisions(calibrates(model)) == {"int8"}
    x = np.random.default_rng(0).standard_normal((3, 16, 5, 5), f32)
    expected = np.concatenate([reference(model, {"x": each[None]})["y"] for each in x])
    assert sqnr(Runner(bittrue.compile(model, batch=3)).run({"x": x})["y"], expected) > 110


@pytest.mark.parametrize("equation", ["ijk,jk->i", "ij,jk->iz", "ij,jk->ii", "ij", "ij,kj->i"])
def test_a_wrong_equation_names_its_node(equation):
    model = parse(f'(float[2,3] x) => (y) {{ y = Einsum<equation="{equation}">(x, w) }}', w=(3, 4))
    with pytest.raises(BittrueError, match=r"'make_y' \(Einsum\) is not valid"):
        bittrue.compile(model)


@pytest.mark.parametrize(("attributes", "opset"), [("p=1, axis=0", 11), ("axis=1", 21), ("p=2", 22)])
def test_lp_normalization(attributes, opset):
    model = parse(f"(float[3,4,5] x) => (y) {{ y = LpNormalization<{attributes}>(x) }}", opset)
    x = random_feeds(model)["x"]
    x[:, 0], x[0] = 0, 0
    matches(model, {"x": x})


@pytest.mark.parametrize("name", ["Sin", "Cos"])
def test_sine_and_cosine_keep_their_accuracy_for_many_turns(name):
    x = f32(np.random.default_rng(0).uniform(-1, 1, 4096) * np.logspace(-6, 8, 4096))
    x[:5] = np.inf, -np.inf, np.nan, 1e20, -3e38
    y = run_everywhere(bittrue.compile(parse(f"(float[4096] x) => (y) {{ y = {name}(x) }}")), {"x": x})["y"]
    assert np.isnan(y[:3]).all() and (np.abs(y[3:]) <= 1).all()
    np.testing.assert_allclose(y[5:], getattr(np, name.lower())(x[5:].astype(float)), 0, 4e-7)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("indices", ["int32", "int64", "constant", "repeated"])
def test_scatter_elements(reduction, axis, indices):
    shape = (2, 3, 5)
    at = np.random.default_rng(1).integers(-3, 3, (2, 3, 1) if indices == "repeated" else shape)
    at = at.astype(np.int32 if indices == "int32" else np.int64)
    port = "" if indices == "constant" else f", {at.dtype}{list(at.shape)} at"
    model = parse(
        f"""(float[3,4,5] x, float[2,3,5] new {port}) => (y) {{
            all = Expand(at, shape)
            y = ScatterElements<axis={axis}, reduction="{reduction}">(x, all, new) }}""",
        shape=np.int64(shape), **{} if port else {"at": at},
    )  # fmt: skip
    matches(model, random_feeds(model) | ({"at": at} if port else {}), 300)


def test_the_old_scatter_checks_its_indices():
    model = parse("(float[4] x, int64[2] at) => (y) { y = Scatter(x, at, new) }", 10, new=(2,))
    artifact = matches(model, {"x": np.ones(4, f32), "at": np.int64([3, 0])})
    with pytest.raises(BittrueError, match="index 4 is outside"):
        Runner(artifact).run({"x": np.ones(4, f32), "at": np.int64([4, 0])})


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_with_its_batch_first_calibrates(kind, gates):
    layer = f'{kind}<hidden_size=8, direction="bidirectional", layout='
    random = np.random.default_rng(0)
    weights = {name: f32(random.normal(0, 0.3, (2, 8 * gates, n))) for name, n in (("w", 6), ("r", 8))}
    ports = "(float[3,5,6] x, float[3,2,8] h) => (y, last)"
    model = parse(f"{ports} {{ y, last = {layer}1>(x, w, r, , , h) }}", **weights)
    twin = parse(
        f"""{ports} {{ a = Transpose<perm=[1,0,2]>(x) b = Transpose<perm=[1,0,2]>(h)
            c, d = {layer}0>(a, w, r, , , b)
            y = Transpose<perm=[2,0,1,3]>(c) last = Transpose<perm=[1,0,2]>(d) }}""",
        **weights,
    )
    matches(model, least=100, like=twin)
    artifact = calibrates(model, like=twin, layer_precision={"make_y": "int8"})
    assert precisions(artifact) == {"int16"}


@pytest.mark.parametrize("shape", [(2, 3, 16), (2, 2, 3, 8)])
@pytest.mark.parametrize("positions", [[2], 4, [[5, 0, 1], [6, 2, 2]]])
@pytest.mark.parametrize(("turned", "width"), [(0, 4), (4, 2), (4, 4)])
def test_rotary_embedding(shape, positions, turned, width):
    model = parse(
        f"""(float{list(shape)} x, int64{list(np.shape(positions)) or ""} at) => (y) {{
            y = com.microsoft.RotaryEmbedding<num_heads=2, rotary_embedding_dim={turned},
                interleaved={len(shape) % 2}>(x, at, cosines, sines) }}""",
        cosines=(7, width), sines=(7, width),
    )  # fmt: skip
    matches(model, random_feeds(model) | {"at": np.array(positions)})


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (3, 5), (5, 5), (5, 3)])
def test_causal_attention(queries, keys):
    model = parse(f"""(float[2,{queries},8] q, float[2,{keys},8] k, float[2,{keys},8] v) => (y) {{
        y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v) }}""")
    matches(model)


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("size", [(2, 1, 3, 4), (2, 1, 2, 3, 4)])
def test_affine_grid(corners, size):
    ports = f"(float[2,{len(size) - 2},{len(size) - 1}] x) => (y)"
    matches(parse(f"{ports} {{ y = AffineGrid<align_corners={corners}>(x, size) }}", size=np.int64(size)))


def by_channel(body, dtype, zero, **weights):
    scale = np.random.default_rng(1).uniform(0.02, 0.08, 8).astype(f32)
    return parse(
        f"""(float[1,8,9,9] x) => (y) {{
            q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) {body} }}""",
        s=scale, z=np.broadcast_to(zero, 8).astype(dtype), **weights,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("dtype", "zero", "precision"),
    [
        (np.int8, 0, "int8"),
        (np.uint8, 100, "int8"),
        (np.uint8, range(90, 170, 10), "int16"),
        (np.int16, 3, "fp32"),
    ],
)
@pytest.mark.parametrize("outputs", [8, 16])
def test_a_depthwise_layer_takes_a_scale_for_each_input_channel(dtype, zero, precision, outputs):
    random = np.random.default_rng(0)
    model = by_channel(
        "k = DequantizeLinear<axis=0>(w, ws) y = Conv<group=8, pads=[1,1,1,1]>(d, k, b)", dtype, zero,
        w=random.integers(-127, 128, (outputs, 1, 3, 3), np.int8), b=(outputs,),
        ws=random.uniform(0.001, 0.01, outputs).astype(f32),
    )  # fmt: skip
    assert precisions(matches(model)) == {precision}


def test_any_other_reader_gets_the_real_values():
    model = by_channel("y = Conv(d, w)", np.uint8, range(90, 170, 10), w=(4, 8, 1, 1))
    matches(model)
    assert precisions(calibrates(model)) == {"int8"}


BRANCHES = """(float[1,16] x) => (y, n) {
    a = MatMul(x, w) first = Gather<axis=1>(x, zero) high = Greater(first, level)
    y, n = If(high) <
        then_branch = t () => (p, i) { r = Relu(a) p = MatMul(r, v) i = Identity(huge) },
        else_branch = e () => (q, j) {
            j = ArgMax<axis=1, keepdims=0>(x) low = Less(first, under)
            q = If(low) <then_branch = u () => (g) { g = Neg(a) },
                         else_branch = f () => (h) { h = Tanh(a) }> }>
}"""


def test_an_if_follows_its_condition():
    model = parse(BRANCHES, w=(16, 16), v=(16, 16), zero=0, level=f32(0), under=f32(-1), huge=[2**60 + 1])
    x = random_feeds(model)["x"]
    for x[0, 0] in (1, -0.5, -2):
        artifact = matches(model, {"x": x})
        assert Runner(artifact).run({"x": x})["n"] == reference(model, {"x": x})["n"]
    assert "int8" in precisions(calibrates(model, 20))


def test_a_branch_that_is_not_taken_cannot_stop_the_run():
    model = parse(
        """(float[4] x, int64 at) => (y) { inside = Less(at, n) y = If(inside) <
            then_branch = t () => (p) { p = Gather(x, at) },
            else_branch = e () => (q) { q = Identity(other) }> }""",
        n=4, other=f32(9),
    )  # fmt: skip
    for at in (2, 4, 10**12):
        artifact = matches(model, {"x": f32([1, 2, 3, 4]), "at": np.array(at)})
    with pytest.raises(BittrueError, match="index -5 is outside"):
        Runner(artifact).run({"x": f32([1, 2, 3, 4]), "at": np.array(-5)})


def test_branches_may_differ_in_length():
    model = parse("""(float[3,2] x) => (y) { s = ReduceSum<keepdims=0>(x) c = Greater(s, zero) y = If(c) <
        then_branch = t () => (p) { p = Concat<axis=0>(x, x) },
        else_branch = e () => (q) { q = Neg(x) }> }""", zero=f32(0))  # fmt: skip
    for sign in (1, -1):
        matches(model, {"x": np.arange(6, dtype=f32).reshape(3, 2) * sign})


@pytest.mark.parametrize("other", ["Reshape(x, five)", "ReduceSum<keepdims=0>(x)"])
def test_a_branch_that_cannot_compile_can_be_left_out(other):
    model = parse(
        f"""(float[4] x, int64 sr) => (y) {{ c = Equal(sr, rate) y = If(c) <
            then_branch = t () => (p) {{ p = Neg(x) }}, else_branch = e () => (q) {{ q = {other} }}> }}""",
        rate=16000, five=[5],
    )  # fmt: skip
    with pytest.raises(BittrueError, match="make that a constant: --const sr=16000"):
        bittrue.compile(model)


def dynamically_quantized(model, folder, **options):
    from onnxruntime.quantization import quantize_dynamic

    onnx.save(model, folder / "float.onnx")
    quantize_dynamic(folder / "float.onnx", folder / "dynamic.onnx", **options)
    return onnx.load(folder / "dynamic.onnx")


@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_lstm(direction, per_channel, tmp_path):
    random, ways = np.random.default_rng(0), 1 + (direction != "forward")
    model = parse(
        f"""(int64[30,2] ids) => (float[30,{ways},2,48] y, float[{ways},2,48] h) {{
            x = Gather(table, ids) y, h = LSTM<hidden_size=48, direction="{direction}">(x, w, r, b) }}""",
        table=(256, 48), b=(ways, 384),
        **{name: f32(random.normal(0, 0.2, (ways, 192, 48))) for name in "wr"},
    )  # fmt: skip
    dynamic = dynamically_quantized(model, tmp_path, per_channel=per_channel)
    assert "DynamicQuantizeLSTM" in [node.op_type for node in dynamic.graph.node]
    assert precisions(matches(dynamic, least=30)) == {"int16"}
    assert precisions(calibrates(dynamic, like=model)) == {"int16"}


def test_a_dynamically_quantized_model_calibrates(tmp_path):
    model = parse(
        """(float[1,8,12,12] x) => (float[1,10] y) {
            a = Conv<pads=[1,1,1,1]>(x, w, b) r = Relu(a) c = Conv(r, v) f = Flatten(c) y = MatMul(f, m) }""",
        w=(16, 8, 3, 3), b=(16,), v=(4, 16, 1, 1), m=(576, 10),
    )  # fmt: skip
    artifact = calibrates(dynamically_quantized(model, tmp_path), like=model)
    assert precisions(artifact) == {"int8"}
    assert "dequantized and then calibrated" in artifact.warnings[0]
    assert len(artifact.to_bytes()) < 1.1 * len(calibrates(model).to_bytes())


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize(
    ("mode", "sizes", "opset"),
    [
        ("bilinear", [5, 7], 16), ("bicubic", [2, 6], 16), ("nearest", [5, 4], 20), ("cubic", [6, 5], 22),
        ("linear", [3, 4, 2], 20), ("nearest", [3, 4, 5], 22),
    ],
)  # fmt: skip
def test_grid_sample(padding, corners, mode, sizes, opset):
    grid = [2, *[6, 5, 3][: len(sizes)], len(sizes)]
    attributes = f'mode="{mode}", padding_mode="{padding}", align_corners={corners}'
    model = parse(
        f"(float{[2, 3, *sizes]} x, float{grid} g) => (y) {{ y = GridSample<{attributes}>(x, g) }}", opset
    )
    feeds = random_feeds(model)
    feeds["g"][0] = np.round(feeds["g"][0] * 4) / 2  # on the edges, and between pixels
    matches(model, feeds, 105)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 1, 3])
@pytest.mark.parametrize(("origin", "opset"), [("", 10), ("", 16), ("output_half_pixel", 21)])
def test_roi_align(mode, ratio, origin, opset):
    model = parse(
        f"""(float[2,5,9,12] x, float[20,4] boxes, int64[20] at) => (y) {{
            y = RoiAlign<mode="{mode}", sampling_ratio={ratio}, output_height=3, output_width=2,
                spatial_scale=0.5
                {origin and f', coordinate_transformation_mode="{origin}"'}>(x, boxes, at) }}""",
        opset,
    )
    random = np.random.default_rng(0)
    starts, lengths = random.uniform(-8, 20, (20, 2)), random.choice([0, 0.5, 3, 11, 40], (20, 2))
    boxes = f32(np.hstack([starts, starts + lengths]))
    matches(model, random_feeds(model) | {"boxes": boxes, "at": random.integers(2, size=20)})


def test_sampled_feature_maps_calibrate():
    model = parse(
        """(float[1,8,24,24] x, float[1,20,20,2] g) => (y, z, u) {
            c = Conv(x, w) r = Relu(c) t = Tanh(g) s = GridSample(r, t) y = Conv(s, v)
            b = RoiAlign<output_height=7, output_width=7>(r, boxes, at) z = Conv(b, v)
            l = Resize<mode="cubic">(r, , twice) u = Conv(l, v) }""",
        w=(32, 8, 1, 1), v=(4, 32, 1, 1), boxes=f32([[1, 2, 9, 20]]), at=[0], twice=f32([1, 1, 2, 2]),
    )  # fmt: skip
    assert precisions(calibrates(model)) == {"int8"}


@pytest.mark.parametrize(
    "origin", ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize(
    "attributes",
    [
        'mode="cubic"', 'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1', 'mode="cubic", antialias=1',
        'mode="linear", antialias=1', 'mode="linear", antialias=1, exclude_outside=1',
    ],
)  # fmt: skip
def test_cubic_and_antialiased_resize(origin, attributes):
    resize = f'Resize<{attributes}, coordinate_transformation_mode="{origin}">'
    model = parse(
        f"""(float[2,3,11,20] x) => (y, z) {{ y = {resize}(x, , scales) z = {resize}(x, , , sizes) }}""",
        scales=f32([1, 1, 2.5, 0.45]), sizes=[2, 3, 3, 20],
    )  # fmt: skip
    matches(model, least=100)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("outside", [0.0, 7.5])
def test_crop_and_resize(mode, outside):
    model = parse(
        f"""(float[1,2,9,8] x) => (y) {{ y = Resize<mode="{mode}", extrapolation_value={outside},
            coordinate_transformation_mode="tf_crop_and_resize">(x, roi, , sizes) }}""",
        roi=f32([0, 0, -0.2, 0.3, 1, 1, 0.7, 1.3]), sizes=[1, 2, 6, 11],
    )  # fmt: skip
    matches(model, least=100)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_tells_every_integer_apart(dtype, largest):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    x = random.choice(dtype([limits.min, 0, limits.max - 3]), (30, 2)) + random.integers(
        4, size=(30, 2), dtype=dtype
    )
    node = f"y, at = TopK<axis=0, largest={largest}>(x, k)"
    model = parse(f"({limits.dtype}[30,2] x) => (y, at) {{ {node} }}", k=[17])
    np.testing.assert_equal(run_everywhere(bittrue.compile(model), {"x": x}), reference(model, {"x": x}))


def test_an_lstm_on_unsorted_packed_sequences():
    model = parse(
        """(float[6,3,8] x, int64[3] lengths) => (y, last) {
            sorted, order = TopK(lengths, three) counts = Cast<to=6>(sorted)
            by_length = Gather<axis=1>(x, order)
            all = LSTM<hidden_size=8>(by_length, w, r, , counts)
            back = ScatterElements(zeros, order, places) y = Gather<axis=2>(all, back)
            ends = Sub(lengths, one) last = Gather(y, ends) }""",
        w=(1, 32, 8), r=(1, 32, 8), three=[3], one=1, zeros=[0, 0, 0], places=[0, 1, 2],
    )  # fmt: skip
    samples = [random_feeds(model, seed) | {"lengths": np.roll([2, 6, 4], seed)} for seed in range(9)]
    matches(model, samples[0], 100)
    artifact = matches(model, samples[0], 25, calibration=samples[1:], precision="int8")
    assert precisions(artifact) == {"int16"}
    # No rounding can reorder the lengths, so the outputs themselves are compared with float.
    assert artifact.quantized["model"].measured.sqnr_db.keys() == {"y", "last"}


def test_layers_after_a_selection_stay_in_float_since_no_check_sees_them():
    model = parse(
        """(float[1,8,24,24] x) => (y) {
            c = Conv(x, w) flat = Reshape(c, rows) best, at = TopK(flat, k) y = Gemm(best, v) }""",
        w=(32, 8, 1, 1), v=(20, 4), rows=[32, -1], k=[20],
    )  # fmt: skip
    layers = bittrue.quantize(model, [random_feeds(model)] * 4).layers
    assert [layer.precision == "fp32" for layer in layers] == [False, True]
