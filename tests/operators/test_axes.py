"""Softmax, Resize and the norms, from ONNX: what they become, and that they agree with ONNX Runtime."""

import numpy as np
import pytest
from graphs import parse, reference

import bittrue
from bittrue.program import ops

LINEAR = 'Resize<mode="linear">(c, , twice)'
GROUPS = "g = Reshape(c, grouped) n = InstanceNormalization(g, two, other) r = Reshape(n, whole)"
CHANNELS = (
    "m = ReduceMean(c, one) d = Sub(c, m) s = Mul(d, d) v = ReduceMean(s, one) e = Add(v, eps) r = Sqrt(e)"
)


def compiled(body, height=9, width=11, precision="fp32", least=90):
    """The kinds of operator after the Conv, once the result has matched the float model's."""
    text = f"(float[2,3,{height},{width}] x) => (y) {{ c = Conv(x, w, b) {body} }}"
    model = parse(
        text,
        **{"w": (6, 3, 1, 1), "b": np.float32([40, 0, -3, 1, 1, 0]) / (1 if precision == "fp32" else 40)},
        **{
            "two": (2,),
            "other": (2,),
            "six": (6,),
            "gain": (6, 1, 1),
            "shift": (6, 1, 1),
            "eps": np.float32(1e-5),
        },
        **{"twice": np.float32([1, 1, 2, 3]), "one": np.int64([1]), "grouped": np.int64([0, 2, -1])},
        heads=np.int64([2, 2, 3, -1]),
        whole=np.int64([2, 6, height, width]),
    )
    x = np.random.default_rng(0).standard_normal((2, 3, height, width), np.float32)
    artifact = bittrue.compile(model, None if precision == "fp32" else x, precision=precision, effort="fast")
    truth = reference(model, {"x": x})["y"]
    found, simulated = (
        bittrue.Runner(artifact, *engine).run({"x": x})["y"] for engine in ([], ["simulator"])
    )
    assert found.tobytes() == simulated.tobytes()
    assert np.linalg.norm(found - truth) <= 10 ** (-least / 20) * np.linalg.norm(truth)
    kinds = [type(op) for op in artifact.select().ops]
    return kinds[kinds.index(ops.Conv) + 1 :]


@pytest.mark.parametrize(
    "body",
    [
        f"y = {LINEAR}",
        f"l = {LINEAR} y = Softmax<axis=1>(l)",
        f"l = {LINEAR} y = LogSoftmax<axis=1>(l)",
        f"l = {LINEAR} y = ArgMax<axis=1>(l)",
        f"l = {LINEAR} a = ArgMax<axis=1, keepdims=0>(l) y = Cast<to=6>(a)",
        f"l = {LINEAR} s = Softmax<axis=1>(l) y = Transpose<perm=[0,2,3,1]>(s)",
    ],
)
def test_a_resize_takes_in_what_follows(body):
    assert compiled(body) == [ops.Resize]


@pytest.mark.parametrize("axis", [0, 2, 3])
def test_a_softmax_across_pixels_stays_apart(axis):
    assert compiled(f"l = {LINEAR} y = Softmax<axis={axis}>(l)", 9, 2)[:2] == [ops.Resize, ops.Softmax]


def test_a_nearest_resize_is_one_copy():
    assert compiled("l = Resize(c, , twice) y = MaxPool<kernel_shape=[2,2]>(l)").count(ops.Copy) == 1


@pytest.mark.parametrize("size", [(9, 11), (80, 96), (83, 71)])
@pytest.mark.parametrize(
    "body",
    [
        "y = InstanceNormalization(c, six, six)",
        f"{GROUPS} m = Mul(r, gain) y = Add(m, shift)",
        f"{GROUPS} y = Relu(r)",
    ],
)
def test_norms_of_images(body, size):
    for precision, least in (("fp32", 80), ("int8", 25)):
        assert compiled(body, *size, precision, least).count(ops.Moments) == (size != (9, 11))


def test_a_norm_of_a_planar_input():
    for width in (256, 199):
        model = parse(f"(float[1,3,65,{width}] x) => (y) {{ y = InstanceNormalization(x, w, w) }}", w=(3,))
        x = np.random.default_rng(0).normal(50, 1, (1, 3, 65, width)).astype(np.float32)
        x[..., 0, 0] = 1e3  # each part is measured from its first value
        found = bittrue.Runner(bittrue.compile(model)).run({"x": x})["y"]
        np.testing.assert_allclose(found, reference(model, {"x": x})["y"], 1e-3, 1e-4)


def test_a_layer_norm_along_the_channels():
    kinds = compiled(f"{CHANNELS} n = Div(d, r) g = Mul(gain, n) y = Add(g, shift)")
    assert ops.Normalize in kinds and ops.Reduce not in kinds


@pytest.mark.parametrize(("precision", "least"), [("fp32", 90), ("int8", 20)])
def test_attention_among_pixels(precision, least):
    """As in YOLO11."""
    body = """h = Reshape(c, heads) q, k, v = Split<axis=2, num_outputs=3>(h) t = Transpose<perm=[0,1,3,2]>(q)
        s = MatMul(t, k) p = Softmax(s) u = Transpose<perm=[0,1,3,2]>(p) o = MatMul(v, u) y = Relu(o)"""
    kinds = compiled(body, 9, 11, precision, least)
    assert ops.Attention in kinds and ops.MatMul not in kinds
