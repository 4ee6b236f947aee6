"""What cannot be imported gets one message with the cause and the way out."""

import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest
from graphs import parse, reference

from bittrue import BittrueError, graph
from bittrue.core import limits
from bittrue.graph.passes import fold_affine

CONV = "(float[1,4,5,5] x) => (float[] y) { c = Conv(x, w) y = Mul(c, k) }"


def conv():
    return parse(CONV, w=(64, 4, 3, 3), k=(64, 1, 1))


def refusal(model, **options):
    with pytest.raises(BittrueError) as caught:
        graph.load(model, **options)
    return str(caught.value)


def test_one_message_lists_every_unsupported_operator():
    model = parse("""(float[4] x) => (float[] y) {
        r = Relu(x) a = Sin(r) b = local.Mine(a) s = Shape(b) n = Neg(s) c = Reshape(b, n)
        d = Identity(c) e = Sin(d) y = Cos(e) }""")
    assert refusal(model, supported={"Relu", "Reshape"}).splitlines()[1:] == [
        "  Sin: 'make_a', 'make_e'",
        "  local.Mine: 'make_b'",
        "  Cos: 'make_y'",
        "To compile the part before them, pass --outputs r",
    ]


@pytest.mark.parametrize(
    ("tail", "named"),
    [
        (
            "y = NonMaxSuppression(boxes, scores)",
            "NonMaxSuppression (its result is always empty)",
        ),
        (
            """m = ReduceMax<keepdims=0>(scores) c = Cast<to=9>(m) y = If(c) <
                then_branch = t () => (int64[] p) { p = ArgMax<keepdims=0>(boxes) },
                else_branch = e () => (int64[] q) { q = ArgMin(scores) }>""",
            "If (its branches give INT64 [4, 4] and INT64 [1, 4, 4])",
        ),
    ],
)
def test_the_suggested_outputs_cut_off_what_depends_on_data(tail, named):
    model = parse(f"(float[1,4,4] x) => (int64[] y) {{ boxes = Relu(x) scores = Sigmoid(x) {tail} }}")
    message = refusal(model)
    assert f"{named}: 'make_y'" in message
    outputs = message.rpartition("--outputs ")[2].split(",")
    assert {"boxes", "scores"} <= {value.name for value in graph.load(model, outputs=outputs).graph.outputs}


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("y = Relu(ghost)", 21, "nothing computes the tensor 'ghost'"),
        ("a = Relu(y) y = Relu(a)", 21, "damaged"),
        ("y = MaxPool<kernel_shape=[2], strides=[0]>(x)", 21, "positive"),
        ("y = MaxPool<kernel_shape=[9]>(x)", 21, "larger than its padded input"),
        ("y = Transpose<perm=[0,5,1]>(x)", 21, "'make_y' (Transpose) is not valid"),
        ("y = Add(x)", 21, "'make_y' (Add) is not valid"),
        ("y = Add(x, x)", 6, "opset 6"),
        ("y = Relu(x)", 99, "upgrade onnx"),
        ("t = Constant<value=bool {1}>() y = Dropout(x, , t)", 21, "training mode"),
        ("a = Constant<value_ints=[0,1,2,3,4,5]>() y = Unsqueeze(x, a)", 21, "9 axes"),
    ],
)
def test_invalid_graphs(text, opset, message):
    assert message in refusal(parse(f"(float[1,2,3] x) => (float[] y) {{ {text} }}", opset))


def test_missing_empty_and_foreign_files_are_named(tmp_path):
    path = tmp_path / "model.onnx"
    assert str(path) in refusal(path)
    whole = conv().SerializeToString()
    for content in (b"", b"<html>not found</html>", b"\x08\x07", whole[: len(whole) // 2]):
        path.write_bytes(content)
        assert refusal(path).count(str(path)) == 1


def test_a_file_with_changed_bytes_loads_or_is_refused(tmp_path):
    model = parse(
        """(float[1,2,5,5] x) => (float[] y) { p = Pad<pads=[0,0,1,1,0,0,1,1]>(x)
        c = Conv<strides=[2,2]>(p, w) s = Slice<starts=[1], ends=[3], axes=[3]>(c)
        r = Reshape(s, t) m = MatMul(r, k) y = Softmax(m) }""",
        9, w=(1, 2, 1, 1), t=np.int64([4, -1]), k=(2, 1),
    )  # fmt: skip
    random, path, refused = np.random.default_rng(0), tmp_path / "model.onnx", 0
    for _ in range(300):
        content = bytearray(model.SerializeToString())
        content[random.integers(len(content))] = random.choice([0, 1, 2, 7, 64, 127, 255])
        path.write_bytes(content)
        try:
            graph.load(path)
        except BittrueError:
            refused += 1
    assert 100 < refused < 300


@pytest.fixture
def external(tmp_path):
    """A model with its weights beside it, in a folder of its own."""
    (tmp_path / "own").mkdir()
    onnx.save(conv(), tmp_path / "own/model.onnx", save_as_external_data=True, location="weights.bin")
    return tmp_path / "own/model.onnx"


def test_external_weights_are_read(external, monkeypatch):
    monkeypatch.chdir(external.parent)
    feeds = {"x": np.ones((1, 4, 5, 5), np.float32)}
    actual = reference(graph.load("model.onnx"), feeds)["y"]
    np.testing.assert_allclose(actual, reference(conv(), feeds)["y"], atol=1e-4)


@pytest.mark.parametrize("how", ["parent", "absolute", "link", "missing", "short", "proto"])
def test_external_weights_come_whole_and_from_the_models_folder(external, how, monkeypatch):
    monkeypatch.chdir(external.parent)
    weights, outside = external.with_name("weights.bin"), external.parent.parent / "weights.bin"
    outside.write_bytes(weights.read_bytes())
    model = onnx.load(external, load_external_data=False)
    if how in ("parent", "absolute"):
        model.graph.initializer[0].external_data[0].value = (
            "../weights.bin" if how == "parent" else str(outside)
        )
        external.write_bytes(model.SerializeToString())
    if how in ("link", "missing"):
        weights.unlink()
    if how == "link":
        weights.symlink_to(outside)
    if how == "short":
        weights.write_bytes(b"1234")
    assert "the weight 'w' is stored in" in refusal(model if how == "proto" else "model.onnx")


def test_tiny_files_that_ask_for_too_much_are_refused_under_a_memory_cap(tmp_path):
    ports, huge = "(float[1] x) => (float[] y)", np.int64([1 << 20, 1 << 20])
    chain = " ".join(f"c{i + 1} = Add(c{i}, c{i})" for i in range(50))
    nested = "".join(
        f'<domain: "local", opset_import: ["": 21, "local": 1]> F{i} (p) => (q) '
        f"{{ t = local.F{i + 1}(p) q = local.F{i + 1}(t) }}"
        for i in range(40)
    )
    hollow = parse(f"{ports} {{ y = Add(x, w) }}", w=(1, 1))
    hollow.graph.initializer[0].dims[:] = huge
    models = [
        hollow,
        parse("(float[100000,100000] x) => (float[] y) { y = Relu(x) }"),
        parse(f"{ports} {{ y = Expand(x, s) }}", s=huge),
        parse(f"{ports} {{ c = ConstantOfShape(s) y = Add(x, c) }}", s=huge),
        parse(f"{ports} {{ c = ConstantOfShape(s) y = Add(x, c) }}", s=np.int64([200_000_000])),
        parse(f"{ports} {{ c0 = ConstantOfShape(s) {chain} y = Add(x, c50) }}", s=np.int64([30_000_000])),
        parse(f"{ports} {{ c = Range(a, b, a) y = Add(x, c) }}", a=np.float32(1), b=np.float32(1e12)),
        parse(f"{ports} {{ y = local.F0(x) }} {nested}"),
    ]
    for index, model in enumerate(models):
        onnx.save(model, tmp_path / f"{index}.onnx")
    script = """if True:
        import sys, bittrue.graph
        for path in sys.argv[1:]:
            try: bittrue.graph.load(path)
            except bittrue.BittrueError as error: print(error)
    """
    lines = subprocess.check_output(
        [sys.executable, "-c", script, *sorted(tmp_path.iterdir())],
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)),
    ).splitlines()
    assert ["limit" in line for line in lines] == [True] * len(models), lines


def test_too_many_nodes():
    model = parse("(float[1] x) => (float[] y) { y = Relu(x) }")
    model.graph.node.extend([model.graph.node[0]] * limits.MAX_NODES)
    assert "100,001 nodes" in refusal(model)


@pytest.mark.parametrize("tail", ["y = Identity(m)", "y = QuantizeLinear(m, s, z)", "y = ArgMax<axis=1>(m)"])
def test_the_check_catches_a_wrong_pass(monkeypatch, tail):
    kind = "uint8" if "Quantize" in tail else "int64" if "Arg" in tail else "float"
    model = parse(
        f"(float[1,4,9,9] x) => ({kind}[] y) {{ c = Conv(x, w) m = Mul(c, k) {tail} }}",
        w=(8, 4, 3, 3), k=(8, 1, 1), s=np.float32(0.1), z=np.uint8(128),
    )  # fmt: skip
    graph.load(model)
    monkeypatch.setattr(fold_affine, "_scaled", lambda node, weights, scale: weights)
    message = refusal(model)
    assert "'y' no longer matches the original" in message
    assert "the first to differ is node 'make_c'" in message


def test_the_check_catches_a_wrong_pass_between_token_ids_and_a_rounding(monkeypatch):
    text = """(int64[1,4] ids) => (uint8[] y) {
        x = Gather(table, ids) c = Conv(x, w) m = Mul(c, k) y = QuantizeLinear(m, s, z) }"""
    model = parse(text, table=(2, 9, 9), w=(8, 4, 3, 3), k=(8, 1, 1), s=np.float32(0.1), z=np.uint8(128))
    graph.load(model)
    monkeypatch.setattr(fold_affine, "_scaled", lambda node, weights, scale: weights)
    assert "the first to differ is node 'make_c'" in refusal(model)


def test_the_check_allows_for_a_model_that_magnifies_rounding(caplog):
    model = parse(
        "(float[1,4,9,9] x) => (float[] y) { c = Conv(x, w) m = Mul(c, k) y = Sin(m) }",
        w=(8, 4, 3, 3), k=np.float32(1e5),
    )  # fmt: skip
    assert [node.op_type for node in graph.load(model).graph] == ["Conv", "Sin"]
    assert not caplog.records
