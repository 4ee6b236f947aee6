"""The TFLite writer's operators, run in LiteRT, against ONNX Runtime."""

import os
import re

import numpy as np
import pytest
from graphs import parse, random_feeds, reference, sqnr
from random_graphs import Builder, random_graph
from tflite_files import operators, written

import bittrue

pytest.importorskip("ai_edge_litert")

SEEDS = range(*map(int, os.environ.get("BITTRUE_SEEDS", "0:24").split(":")))
STEPS = [
    step for step in Builder.STEPS if step not in (Builder.recur, Builder.scatter, Builder.masked_softmax)
]


def cnn(body, **weights):
    """`body` takes `c`, which a Conv gives, to `t`, which another reads."""
    text = f"(float[1,3,12,12] x) => (float[?,?,?,?] y) {{ c = Conv(x, w, b)\n {body}\n y = Conv(t, v) }}"
    return parse(text, **{"w": (8, 3, 3, 3), "b": (8,), "v": (4, 8, 1, 1)} | weights)


def closeness(model, folder, **options):
    """The SQNR of the file's worst output and of the QDQ model's, both against float; and the file."""
    samples = [random_feeds(model, seed) for seed in range(4)]
    result, path = written(model, samples, folder, **options)
    outputs = list(filter(None, options.get("outputs", ()))) or None
    want = reference(bittrue.graph.load(model, outputs=outputs), samples[0])
    sides = bittrue.Runner(path).run(samples[0]), reference(result.model, samples[0])
    assert list(sides[0]) == list(want)
    return *(min(sqnr(side[name], want[name]) for name in want) for side in sides), path


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_is_as_near_float_as_its_qdq_model(seed, tmp_path):
    """Where an operator is refused, the cut that the message advises must work."""
    model, options = random_graph(seed, 6, STEPS), {}
    try:
        closeness(model, tmp_path, precision="fp32")
    except bittrue.BittrueError as error:
        assert "cannot be written as TFLite" in str(error)
        if not (cut := re.search(r"pass --outputs (\S+)", str(error))):
            return
        options = {"outputs": cut[1].split(",")}
    # LogSoftmax stops at -16 in int8. The kernels' own roundings cost a few dB.
    most = 5 if any(node.op_type == "LogSoftmax" for node in model.graph.node) else 33
    for precision, enough in (("fp32", 80), ("int8", most), ("int16", most + 7)):
        ours, theirs, _ = closeness(model, tmp_path, precision=precision, **options)
        assert ours > min(theirs, enough) - 6, precision


SLOPES, GAINS = np.linspace(-0.2, 0.6, 8, dtype="f4").reshape(8, 1, 1), np.linspace(0.5, 2, 8, dtype="f4")
BY_FOUR = np.float32([1, 1, 4, 4])
ACTIVATIONS = "Elu", "Erf", "Gelu", "HardSwish", "Mish", "Selu", "Softplus", "Softsign"
BODIES = {
    **{kind: (f"t = {kind}(c)", {}) for kind in ACTIVATIONS},
    "PRelu": ("t = PRelu(c, k)", {"k": SLOPES}),
    "LayerNorm": (
        "p = Transpose<perm=[0,2,3,1]>(c) n = LayerNormalization(p, k, k) t = Transpose<perm=[0,3,1,2]>(n)",
        {"k": GAINS},
    ),
    "InstanceNorm": ("t = InstanceNormalization<epsilon=3.0>(c, k, k)", {"k": GAINS}),
    "GroupNorm": ("t = GroupNormalization<num_groups=2>(c, k, k)", {"k": GAINS}),
    "LRN": ("t = LRN<size=3, alpha=0.01>(c)", {}),
    "ceil_mode": ("t = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(c)", {}),
    "groups": ("t = Conv<group=2, pads=[1,1,1,1]>(c, k)", {"k": (8, 4, 3, 3)}),
    "upsampling": ("t = ConvTranspose<group=8, strides=[2,2], pads=[1,1,1,1]>(c, k)", {"k": (8, 1, 4, 4)}),
    "bilinear": ('t = Resize<mode="linear">(c, , k)', {"k": BY_FOUR}),
    "nearest": ("t = Resize(c, , k)", {"k": BY_FOUR**2}),
    "attention": (
        "m = ReduceMean(c, k) g = GlobalAveragePool(c) h = HardSigmoid(g) s = Mul(c, h) t = Add(s, m)",
        {"k": np.int64([1])},
    ),
}


@pytest.mark.parametrize("precision", ["int8", "int16"])
@pytest.mark.parametrize("name", BODIES)
def test_an_operator_between_layers_runs_on_integers_and_on_an_ethos_u(name, precision, tmp_path):
    pytest.importorskip("ethosu.vela")
    body, weights = BODIES[name]
    ours, theirs, path = closeness(cnn(body, **weights), tmp_path, precision=precision, target="ethos-u55")
    assert ours > min(theirs, 45) - (7 if "Pool<" in body else 2)  # TFLite's keeps its input's scale
    assert not any(op.in_float for op in operators(path))
    assert [op.code for op in operators(path)].count("TRANSPOSE") == 1  # the output's
    report = bittrue.estimate(path, target="ethos-u55").vela
    assert (report.partitions, report.cpu_operators) == (1, {})


def test_attention_stays_on_an_ethos_u55_when_the_layers_are_int16(tmp_path):
    pytest.importorskip("ethosu.vela")
    model = cnn("s = Mul(c, k) p = Softmax(s) t = MatMul(p, c)", k=np.float32(0.2))
    ours, _, path = closeness(model, tmp_path, precision="int16", target="ethos-u55")
    assert ours > 22 and bittrue.estimate(path, target="ethos-u55").vela.cpu_operators == {}


def test_a_norm_is_precise_for_quiet_and_loud_pixels_alike(tmp_path):
    model = parse(
        "(float[1,40,32] x) => (float[1,40,32] y) { y = LayerNormalization(x, k) }", k=np.ones(32, "f4")
    )
    x = random_feeds(model)["x"] * np.geomspace(0.05, 1, 40, dtype="f4")[:, None]
    result, path = written(model, [{"x": x}], tmp_path)
    got, want = bittrue.Runner(path).run({"x": x})["y"], reference(result.model, {"x": x})["y"]
    assert min(map(sqnr, got[0], want[0])) > 30


def test_a_uint8_input_becomes_int8_and_an_argmax_gives_classes(tmp_path):
    model = parse(
        """(uint8[1,3,8,8] x) => (int64[1,6,6] y) {
            f = Cast<to=1>(x) s = Sub(f, k) c = Conv(s, w) y = ArgMax<axis=1, keepdims=0>(c) }""",
        k=np.float32(128),
        w=(5, 3, 3, 3),
    )
    samples = [random_feeds(model, seed) for seed in range(8)]
    _, path = written(model, samples, tmp_path)
    assert [op.code for op in operators(path)] == ["SUB", "CONV_2D", "ARG_MAX"]
    assert np.mean([bittrue.Runner(path).run(x)["y"] == reference(model, x)["y"] for x in samples]) > 0.95


def test_a_detector_with_no_nms_picks_its_best_rows(tmp_path):
    model = parse(
        """(float[1,3,6,6] x) => (float[1,5,4] y, int64[1,5] rows) {
            c = Conv(x, w) f = Reshape(c, shape) p = Transpose<perm=[0,2,1]>(f)
            best = ReduceMax<keepdims=0>(p, last) top, rows = TopK(best, k)
            u = Unsqueeze(rows, last) i = Tile(u, counts) y = GatherElements<axis=1>(p, i) }""",
        w=(4, 3, 1, 1),
        **{"shape": [1, 4, 36], "last": [-1], "k": [5], "counts": [1, 1, 4]},
    )
    feeds = random_feeds(model)
    result, path = written(model, [feeds], tmp_path)
    got, want = bittrue.Runner(path).run(feeds), reference(result.model, feeds)
    assert got["rows"].tolist() == want["rows"].tolist()
    assert sqnr(got["y"], want["y"]) > 40


@pytest.mark.parametrize("target", ["tflite", "ethos-u55", "ethos-u85"])
def test_boxes_and_scores_keep_their_precision_in_one_output(target, tmp_path):
    pytest.importorskip("ethosu.vela")
    model = parse(
        """(float[1,3,8,8] x) => (float[1,7,64] y) {
            a = Conv(x, w) b = Reshape(a, sides) c = Transpose<perm=[0,2,1,3]>(b) d = Softmax<axis=1>(c)
            e = Conv(d, bins) f = Reshape(e, four) boxes = Mul(f, stride)
            g = Conv(x, v) h = Reshape(g, three) scores = Sigmoid(h) y = Concat<axis=1>(boxes, scores) }""",
        **{"w": (64, 3, 1, 1), "v": (3, 3, 1, 1), "stride": np.float32(32)},
        **{"sides": [1, 4, 16, 64], "four": [1, 4, 64], "three": [1, 3, 64]},
        bins=np.arange(16, dtype="f4").reshape(1, 16, 1, 1),
    )
    feeds = random_feeds(model)
    _, path = written(model, [feeds], tmp_path, target=target)
    got, want = bittrue.Runner(path).run(feeds)["y"][0], reference(model, feeds)["y"][0]
    assert min(sqnr(got[:4], want[:4]), sqnr(got[4:], want[4:])) > 33
    if target != "tflite":
        report = bittrue.estimate(path, target=target).vela
        assert (report.partitions, report.warnings) == (1, [])
        assert not report.cpu_operators.keys() & {"CONV_2D", "SOFTMAX", "LOGISTIC"}
