"""The options that a refusal suggests work when they are given."""

import re
import shlex

import numpy as np
import onnx
import pytest
from graphs import parse

import bittrue
from bittrue import BittrueError


def refusal(model, **options):
    with pytest.raises(BittrueError) as caught:
        bittrue.compile(model, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("tail", "opset", "expected"),
    [
        ("g = Greater(r, k) y = Unique(g)", 21, "r"),
        ("d = Cast<to=11>(r) s = Tan(d) y = Cast<to=7>(s)", 21, "r"),
        ("h = Hardmax<axis=1>(r) y = Cast<to=7>(h)", 11, "r"),  # the import puts a Reshape before it
        ("a = ArgMax(r) b = Div(a, a) y = Unique(b)", 21, "a"),
        ("a = ArgMax(r) y = Div(a, a)", 21, "a"),
        ("s = Softmax(r) a = ArgMax(s) b = Div(a, a) c = Cast<to=1>(b) y = ArgMin(c)", 21, "a"),
        ("c = Cast<to=10>(r) n = Neg(c) a = ArgMax(n) y = Div(a, a)", 21, "a"),
        ("s = Sigmoid(x) y = Greater(r, s)", 21, "r,s"),
        ("s = Sigmoid(x) g = Less(r, s) n = Not(g) y = Unique(n)", 21, "r,s"),
    ],
)
def test_the_suggested_outputs_compile(tail, opset, expected, tmp_path):
    kind = "bool" if "y = Greater" in tail else "int64"
    model = parse(f"(float[2,3,4] x) => ({kind}[] y) {{ r = Relu(x) {tail} }}", opset, k=np.float32(1))
    onnx.save(model, path := tmp_path / "model.onnx")
    assert shlex.split(refusal(path).rpartition("--outputs")[2]) == [expected]
    artifact = bittrue.compile(path, outputs=expected.split(","))
    assert ",".join(bittrue.Runner(artifact).run({"x": np.ones((2, 3, 4), np.float32)})) == expected


def test_a_name_that_the_option_cannot_carry_is_passed_over():
    model = parse('(float[3] x) => (int64[] y) { "it\'s" = Relu(x) "a,b" = Neg("it\'s") y = Unique("a,b") }')
    assert shlex.split(refusal(model).rpartition("--outputs")[2]) == ["it's"]


def test_no_outputs_are_suggested_if_none_would_work():
    model = parse("(float[3] x) => (int64[] y) { g = IsNaN(x) y = Unique(g) }")
    assert "--outputs" not in refusal(model)


def test_the_suggested_outputs_work_beside_the_shape_of_an_input_that_they_drop():
    model = parse("(float[3] x, float[A,B] k) => (float[] y) { r = Relu(x) y = PRelu(r, s) s = Tan(k) }")
    shapes = {"k": (1, 3)}
    assert refusal(model, shapes=shapes).endswith("--outputs r")
    assert [
        port.name for port in bittrue.Runner(bittrue.compile(model, shapes=shapes, outputs=["r"])).inputs
    ] == ["x"]


def test_one_message_asks_for_every_missing_shape():
    model = parse('(float[N,H] x, float[N,W] "my k") => (float[] y) { y = Concat<axis=1>(x, "my k") }')
    words = shlex.split(refusal(model).rpartition("or with")[2].rstrip(".").replace("SIZE", "5"))
    shapes = {word.split("=")[0]: [*map(int, re.findall(r"\d+", word))] for word in words[1::2]}
    assert bittrue.Runner(bittrue.compile(model, shapes=shapes)).outputs[0].shape == (1, 10)
