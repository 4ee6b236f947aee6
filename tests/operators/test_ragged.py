"""Shapes that depend on the data, as exporters spell them, against ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest
from graphs import parse, reference, run_everywhere

import bittrue
from bittrue import BittrueError, Runner, compiler

N = 12
CONSTANTS = {
    **{f"i{n}": np.array([n]) for n in (0, 1, 2, 3, 4, 5, 6, 8)},
    **{f"m{n}": np.array([-n]) for n in (1, 2, 3)},
    **{f"s{n}": np.array(n) for n in (0, 1, 2, 3)},
    "last": np.array(-1),
    "most": np.array([2**63 - 1]),
    "least": np.array([-(2**63) + 1]),
    "half": np.float32(0.5),
    "iou": np.float32([0.3]),
    "pairs": np.array([-1, 2]),
    "column": np.array([-1, 1]),
    "zeros": np.array([0, 0, 0]),
    "blank": np.zeros((1, 5, 6), np.float32),
    "nothing": np.zeros(0, np.int64),
    "matrix": np.arange(20, dtype=np.float32).reshape(4, 5),
    "kernel": np.arange(6, dtype=np.float32).reshape(2, 1, 3),
    "first": np.array([[0]]),
}
NMS = "found = NonMaxSuppression(boxes, scores, i4, iou, half) "
CHOSEN = NMS + "at = Gather<axis=1>(found, s2) all = Squeeze(boxes, i0) rows = Gather(all, at) "
LIVE = "a = Sqrt(scores) t = ReduceMax<keepdims=0>(a) n = Cast<to=7>(t) "
MASKED = "all = Squeeze(boxes, i0) by = Squeeze(scores, i0) one = Gather(by, s0) mask = Greater(one, half) "

FORMS = {
    "rows of indices": "y = NonMaxSuppression(boxes, scores, i4, iou, half)",
    "any activation": CHOSEN + "soft = Softsign(rows) y = HardSwish(soft)",
    "layers on each row": CHOSEN + """
        wide = MatMul(rows, matrix) maps = Unsqueeze(wide, i1) c = Conv<pads=[1,1]>(maps, kernel)
        y = MaxPool<kernel_shape=[2]>(c) z = GlobalAveragePool(c)""",
    "scattered back": MASKED + """
        found = NonZero(mask) at = Transpose(found) rows = GatherND(all, at) twice = Add(rows, rows)
        y = ScatterND(all, at, twice) n = Shape(rows) each = Expand(at, n)
        z = ScatterElements<reduction="add">(all, each, rows)""",
    "batched_nms": MASKED + """
        rows = Compress<axis=0>(all, mask) best = Compress(one, mask) n = Size(rows) none = Equal(n, s0)
        at = If(none) <then_branch = t () => (p) { p = Identity(nothing) }, else_branch = e () => (q) {
            b = Unsqueeze(rows, i0) flat = Unsqueeze(best, i0) s = Unsqueeze(flat, i0)
            kept = NonMaxSuppression(b, s, most, iou) q = Gather<axis=1>(kept, s2) }>
        y = Gather(rows, at)""",
    "the first row, if there is one": CHOSEN + """
        n = Size(rows) any = Greater(n, s0)
        y = If(any) <then_branch = t () => (p) { p = Gather(rows, s0) },
                     else_branch = e () => (q) { q = Gather(all, s3) }>""",
    "centres": "y = NonMaxSuppression<center_point_box=1>(boxes, scores, most, iou, half)",
    "no thresholds": "y = NonMaxSuppression(boxes, scores, i3)",
    "the best few": NMS + """
        all = GatherND(scores, found) n = Shape(all) k = Min(n, i5) y, order = TopK(all, k)
        rows = Gather(found, order) z = Gather<axis=1>(rows, s1)""",
    "the worst few": NMS + """
        all = GatherND(scores, found) n = Shape(all) both = Concat<axis=0>(n, i3) k = ReduceMin(both)
        y, z = TopK<largest=0>(all, k)""",
    "tf2onnx": CHOSEN + """
        n = Shape(at) k = Min(n, i6) z = Cast<to=1>(k) cut = Slice(rows, i0, k) rest = Sub(i6, k)
        pads = Concat<axis=0>(i0, i0, rest, i0) y = Pad(cut, pads)""",
    "torchvision": """
        all = Squeeze(boxes, i0) by = Squeeze(scores, i0) best = ReduceMax<keepdims=0>(by, i0)
        label = ArgMax<keepdims=0>(by) mask = Greater(best, half) nz = NonZero(mask) at = Transpose(nz)
        b = GatherND(all, at) s = GatherND(best, at) l = GatherND(label, at) top = ReduceMax<keepdims=0>(b)
        lf = Cast<to=1>(l) shift = Mul(lf, top) shifts = Unsqueeze(shift, i1) apart = Add(b, shifts)
        b3 = Unsqueeze(apart, i0) s2d = Unsqueeze(s, i0) s3d = Unsqueeze(s2d, i0)
        found = NonMaxSuppression(b3, s3d, most, iou) third = Gather<axis=1>(found, i2)
        keep = Squeeze(third, i1) few = Slice(keep, i0, i5) y = Gather(b, few) z = Gather(l, few)""",
    "Ultralytics": MASKED + """
        nz = NonZero(mask) at = Transpose(nz) b = GatherND(all, at)
        nz2 = NonZero(mask) at2 = Transpose(nz2) s = GatherND(one, at2) sc = Reshape(s, column)
        n = Shape<end=1>(b) wide = Concat<axis=0>(n, i4) offset = Expand(sc, wide) moved = Add(b, offset)
        b3 = Unsqueeze(moved, i0) s2d = Unsqueeze(s, i0) s3d = Unsqueeze(s2d, i0)
        found = NonMaxSuppression(b3, s3d, most, iou) keep = Gather<axis=1>(found, s2)
        few = Slice(keep, i0, i5) kb = Gather(b, few) ks = Gather(sc, few)
        table = Concat<axis=-1>(kb, ks, ks) shape = Shape(table) m = Gather(shape, i0) rest = Sub(i5, m)
        torch = Concat<axis=0>(zeros, rest) two = Reshape(torch, pairs) back = Slice(two, m1, least, i0, m1)
        sides = Transpose(back) pads = Reshape(sides, m1) full = Pad(table, pads)
        update = Unsqueeze(full, i0) y = ScatterND(blank, first, update)""",
    "end to end, with no suppression": """
        flat = Flatten(scores) z, index = TopK(flat, i5) n = Constant<value_int=12>()
        box = Mod(index, n) label = Div(index, n) again = Mul(label, n) other = Sub(index, again)
        same = Max(box, other) at = Unsqueeze(same, m1) by = Concat<axis=0>(i1, i1, i4) each = Tile(at, by)
        y = GatherElements<axis=1>(boxes, each) w = Cast<to=6>(label)""",
    "two selections joined": CHOSEN + """
        by = Squeeze(scores, i0) one = Gather(by, s0) mask = Greater(one, half)
        more = Compress<axis=0>(all, mask) y = Concat<axis=0>(rows, all, more, rows)
        n = Shape<end=1>(y) z = Cast<to=1>(n)""",
    "filled up by Concat": CHOSEN + """
        cut = Slice(rows, i0, i5) n = Shape<end=1>(cut) rest = Sub(i5, n) shape = Concat<axis=0>(rest, i4)
        fill = ConstantOfShape<value=float[1]{-1}>(shape) y = Concat<axis=0>(cut, fill)""",
    "from the end": CHOSEN + """
        y = Slice(rows, m3, most) z = Slice(rows, m1, least, i0, m2) w = Slice(rows, i1, m1, i0, i2)""",
    "the last row": CHOSEN + "both = Concat<axis=0>(all, rows) y = Gather(both, last)",
    "padded by constants": CHOSEN + "pads = Concat<axis=0>(i2, i1, i3, m1) y = Pad(rows, pads, half)",
    "reduced": CHOSEN + """
        y = ReduceSum(rows, i0) z = ReduceMean(rows, i1) left, right = Split<axis=1, num_outputs=2>(rows)
        w = Reshape(right, m1)""",
    "counted": CHOSEN + "n = Size(at) y = Range(s1, n, s2) z = Mul(n, s3) w = Add(at, i1)",
    "as many as are asked for": LIVE + "k = Reshape(n, i1) y, z = TopK(scores, k)",
    "padded indices": NMS + """
        third = Slice(found, i2, i3, i1) flat = Squeeze(third, i1) narrow = Cast<to=6>(flat) n = Shape(narrow)
        rest = Sub(i8, n) real = Cast<to=1>(rest) some = Relu(real) after = Cast<to=7>(some)
        pads = Concat<axis=0>(i0, after) y = Pad(narrow, pads) z = Cast<to=6>(n)""",
    "in half precision": CHOSEN + """
        small = Cast<to=10>(rows) y = Add(small, small) edge = Gather<axis=1>(y, s0) n = Shape(edge)
        k = Min(n, i2) z, w = TopK(edge, k)""",
    "coordinates": "mask = Greater(scores, half) y = NonZero(mask)",
    "filtered twice": CHOSEN + """
        edge = Gather<axis=1>(rows, s0) mask = Less(edge, half) y = Compress<axis=0>(rows, mask)""",
}  # fmt: skip


def model_of(body, batch=1):
    outputs = [name for name in "yzw" if re.search(rf"\b{name}\b", body)]
    used = {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", body)}
    ports = f"(float[{batch},{N},4] boxes, float[{batch},3,{N}] scores) => ({', '.join(outputs)})"
    return parse(f"{ports} {{ {body} }}", **used)


def samples(batch=1):
    """From nothing selected to everything, on a coarse grid so that scores and overlaps tie."""
    random = np.random.default_rng(0)
    for top in (0.5, 0.55, 0.6, 0.7, 1, 2, 50):
        boxes = random.integers(0, 5, (batch, N, 4)) / 4
        scores = np.ceil(random.random((batch, 3, N)) * top * 16) / 16
        yield {"boxes": np.float32(boxes), "scores": np.float32(scores)}


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, 1e-6, strict=True, err_msg=name)


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_what_onnx_runtime_gives(form, caplog):
    model = model_of(FORMS[form])
    imported = compiler.load(model)
    assert not caplog.records, "the import was not checked"
    artifact = bittrue.compile(imported)
    assert len(compiler.load(imported).graph) <= len(imported.graph), "it was padded twice"
    with Runner(artifact) as runner:
        for feeds in samples():
            assert_same(runner.run(feeds), reference(model, feeds))
    run_everywhere(artifact, list(samples())[3])


@pytest.mark.parametrize("seed", range(12))
def test_random_indexing_gives_what_onnx_runtime_gives(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 5, random.integers(2, 5))
    axis, batch = random.integers(-len(shape), len(shape)), random.integers(len(shape) - 1)
    depth = random.integers(1, len(shape) - batch + 1)
    each, sizes = random.integers(1, shape + 1), shape[batch : batch + depth]
    each[axis] = 5
    feeds = {
        "x": np.float32(random.integers(-2, 3, shape[::-1])),
        "each": random.integers(-shape[axis], shape[axis], each, np.int32),
        "places": random.integers(-sizes, sizes, (*shape[:batch], *[3, 2][: seed % 3], depth)),
    }
    kinds = {"x": "float", "each": "int32", "places": "int64"}
    inputs = ", ".join(f"{kinds[name]}{list(x.shape)} {name}" for name, x in feeds.items())
    model = parse(
        f"""({inputs}) => (best, order, elements, rows) {{
            t = Transpose(x) best, order = TopK<axis={axis}, largest={seed % 2}>(t, k)
            elements = GatherElements<axis={axis}>(t, each)
            rows = GatherND<batch_dims={batch}>(t, places) }}""",
        k=random.integers(1, shape[axis] + 1, 1),
    )
    assert_same(Runner(bittrue.compile(model)).run(feeds), reference(model, feeds))


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_random_slices_of_a_varying_axis(step):
    random = np.random.default_rng(abs(step))
    bounds = [(a, b) for a, b in random.integers(-7, 8, (30, 2)).tolist() if range(6)[a:b:step]][:6]
    nodes = " ".join(f"y{i} = Slice(rows, a{i}, b{i}, axis, step)" for i in range(len(bounds)))
    outputs = ", ".join(f"y{i}" for i in range(len(bounds)))
    model = parse(
        f"(float[6] x) => ({outputs}) {{ mask = Cast<to=9>(x) rows = Compress(x, mask) {nodes} }}",
        **{f"{side}{i}": [n] for i, pair in enumerate(bounds) for side, n in zip("ab", pair, strict=True)},
        axis=[0],
        step=[step],
    )
    with Runner(bittrue.compile(model)) as runner:
        for count in range(7):
            feeds = {"x": np.float32(random.permutation(np.maximum(np.arange(6) + count - 5, 0)))}
            assert_same(runner.run(feeds), reference(model, feeds))


def test_a_batch_is_suppressed_sample_by_sample():
    model = model_of(FORMS["the best few"], batch=2)
    with Runner(bittrue.compile(model)) as runner:
        for feeds in samples(2):
            assert_same(runner.run(feeds), reference(model, feeds))


def test_an_output_is_stored_with_zeros_and_its_extent():
    model = model_of(CHOSEN + "y = Unsqueeze(rows, i0)")
    feeds = list(samples())[2]
    expected = reference(model, feeds)["y"]
    count = expected.shape[1]
    assert 0 < count < 12
    with Runner(bittrue.compile(model)) as runner:
        assert [(t.name, t.shape) for t in runner.outputs] == [("y", (1, 12, 4))]
        stored = runner.run(feeds, trim=False)
        own = np.full((1, 12, 4), 7, np.float32)
        assert np.shares_memory(runner.run(feeds, {"y": own})["y"], own)
    assert stored["y.extent"].tolist() == [1, count, 4]
    assert stored["y"].tobytes() == own.tobytes() == expected.tobytes() + bytes(16 * (12 - count))


def test_a_size_that_always_comes_out_the_same_needs_no_extent():
    with Runner(bittrue.compile(model_of(FORMS["tf2onnx"]))) as runner:
        assert ([t.shape for t in runner.outputs], runner.extents) == ([(6, 4), (1,)], [])


def test_dumps_of_the_file_and_of_the_artifact_compare(tmp_path):
    onnx.save(model_of(FORMS["the best few"]), path := tmp_path / "model.onnx")
    feeds = list(samples())
    np.savez(data := tmp_path / "data.npz", **{k: np.concatenate([f[k] for f in feeds]) for k in feeds[0]})
    artifact = bittrue.compile(path)
    for everything in (False, True):
        theirs, ours = (bittrue.run(source, data, all_tensors=everything) for source in (path, artifact))
        assert {"y", "y.extent"} <= theirs.tensors.keys()
        assert bittrue.compare(ours.tensors, theirs.tensors, exact=True, allow_absent=everything).ok
        assert bittrue.verify(artifact, data, outputs_only=not everything).ok


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (CHOSEN + "y = Softmax<axis=0>(rows)", r"Softmax \(it works along an axis"),
        (CHOSEN + "t = Transpose(rows) y = MatMul(rows, t)", r"MatMul \(two of its axes"),
        (CHOSEN + "t = Transpose(rows) y = MatMul(t, rows)", r"MatMul \(it works along an axis"),
        (CHOSEN + "y = DFT(rows)", r"DFT \(its input's shape depends"),
        (CHOSEN + "t = Transpose(rows) y = Reshape(t, m1)", r"Reshape \(it mixes an axis"),
        (CHOSEN + "y = Add(rows, all)", r"Add \(its inputs' shapes agree only"),
        (CHOSEN + "c = Unsqueeze(at, i1) y = Sub(c, at)", r"Sub \(two of its axes"),
        (
            LIVE + "y = NonMaxSuppression(boxes, a, n)",
            r"NonMaxSuppression \(its max_output_boxes_per_class must be constant",
        ),
        (LIVE + "k = Reshape(n, i1) y = Slice(a, i0, k)", r"Slice \(its output's shape depends"),
    ],
)
def test_what_has_no_capacity_is_refused_with_a_way_out(body, reason):
    model = model_of("boxes2 = Abs(boxes) " + re.sub(r"\bboxes\b", "boxes2", body))
    with pytest.raises(BittrueError, match=rf"{reason}.*'make_y'") as refusal:
        bittrue.compile(model)
    bittrue.compile(model, outputs=str(refusal.value).rpartition("--outputs ")[2].split(","))


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_a_detector_deploys_with_its_selection_in_float(precision, tmp_path):
    head = """features = Conv(image, weights) table = Reshape(features, cells)
        corners, logits = Split<axis=1, num_outputs=2>(table) boxes = Transpose<perm=[0,2,1]>(corners)
        scores = Sigmoid(logits)"""
    body = head + FORMS["the best few"]
    used = {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", body)}
    text = f"(float[1,3,3,4] image) => (y, z) {{ {body} }}"
    model = parse(text, weights=(7, 3, 1, 1), cells=np.array([1, 7, N]), **used)
    onnx.save(model, path := tmp_path / "model.onnx")
    images = np.random.default_rng(0).normal(size=(16, 3, 3, 4)).astype(np.float32)
    images[1::2] /= 50
    images[2] = 0  # no score passes
    deployed = bittrue.deploy(path, images, output=tmp_path / "out", precision=precision, effort="fast")
    assert (deployed.verification.ok, list(deployed.differences)) == (True, [])
    assert not [warning for warning in deployed.warnings if "ONNX Runtime" in warning]
    with Runner(deployed.files["artifact"]) as ours, Runner(deployed.files["qdq"]) as theirs:
        assert [len(ours.run({"image": images[i : i + 1]})["z"]) for i in (0, 2)] == [5, 0]
        for runner in (ours, theirs):
            best = runner.run({"image": images[:1]})["y"]
            np.testing.assert_allclose(best, reference(model, {"image": images[:1]})["y"], atol=0.03)
