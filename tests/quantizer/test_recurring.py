"""What the quantizer rounds in a model with state or a recurrent layer."""

import graphs
import numpy as np
import pytest
from quantized import grids

import bittrue

TAGGER = """(float[6, 1, 40] x) => (float[1, 5] y) {
    "", last = LSTM <hidden_size = 24, direction = "bidirectional"> (x, w, r)
    flat = Reshape(last, row)  y = MatMul(flat, head) }"""
# A spectrum, a layer on its sizes, and then a spelled-out cell.
DETECTOR = """(float[1, 64] x, float[1, 80] h) => (float[1, 80] y, float[1, 80] next) {
    bins = MatMul(x, basis)  sizes = Abs(bins)  mixed = MatMul(sizes, first)  features = Relu(mixed)
    news = MatMul(features, w)  past = MatMul(h, r)  both = Add(news, past)  next = Tanh(both)
    y = Add(news, h) }"""


def small(**shapes):
    random = np.random.default_rng(0)
    return {name: np.float32(random.normal(0, 0.06, shape)) for name, shape in shapes.items()}


def tagger():
    return graphs.parse(TAGGER, row=np.int64([1, -1]), **small(w=(2, 96, 40), r=(2, 96, 24), head=(48, 5)))


def quantized(model, **options):
    for node in model.graph.node:
        node.name = node.output[-1]
    if "state" in options:
        data = list(np.random.default_rng(0).standard_normal((2, 40, 1, 64), np.float32))
    else:
        data = [graphs.random_feeds(model, seed) for seed in range(10)]
    result = bittrue.quantize(model, data, threads=1, **options)
    return result, {layer.name: layer.precision for layer in result.layers}


def test_recurrent_weights_become_int8_in_standard_onnx():
    result, precisions = quantized(model := tagger(), sensitivity=True)
    assert precisions == {"last": "int16", "y": "fp32"}
    assert result.sensitivity[0].layer == "last"
    artifact, feeds = bittrue.compile(result), graphs.random_feeds(model, 99)
    assert artifact.select().ops[0].weights.dtype == np.int8
    actual = graphs.run_everywhere(artifact, feeds)["y"]
    assert graphs.sqnr(actual, graphs.reference(result.model, feeds)["y"]) > 80
    assert 35 < graphs.sqnr(actual, graphs.reference(model, feeds)["y"]) < 60


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"precision": "int8"}, {"last": "int16", "y": "int8"}),
        ({"layer_precision": {"last": "fp32", "y": "int16"}}, {"last": "fp32", "y": "int16"}),
        ({"plain": True}, {"y": "int8"}),
    ],
)
def test_the_user_has_the_last_word(options, expected):
    assert quantized(tagger(), **options)[1] == expected


def test_a_default_that_rounds_nothing_says_so():
    text = "(float[6, 1, 4] x) => (float[6, 1, 1, 3] y) { y = GRU <hidden_size = 3> (x, w, r) }"
    result, precisions = quantized(graphs.parse(text, w=(1, 9, 4), r=(1, 9, 3)))
    assert precisions == {"y": "fp32"}
    assert any(warning.startswith("every layer stays in fp32") for warning in result.warnings)


def test_the_parts_of_one_state_have_their_own_ranges():
    text = """(float[1, 64] x, float[2, 1, 64] s) => (float[1, 64] y, float[2, 1, 64] next) {
        h = Gather(s, zero)  c = Gather(s, one)  past = MatMul(h, r)  both = Add(x, past)  y = Tanh(both)
        total = Add(c, many)  a = Unsqueeze(y, first)  b = Unsqueeze(total, first)
        next = Concat <axis = 0> (a, b) }"""
    numbers = {"zero": np.int64(0), "one": np.int64(1), "first": np.int64([0]), "many": np.float32(100)}
    result, _ = quantized(graphs.parse(text, **numbers, **small(r=(64, 64))), state={"next": "s"})
    assert {name: float(scale) < 1e-3 for name, (scale, _) in grids(result.model).items()} == {"h": True}


def test_a_stream_keeps_its_spectrum_in_float_and_has_room_for_a_louder_signal():
    model = graphs.parse(DETECTOR, **small(basis=(64, 80), first=(80, 80), w=(80, 80), r=(80, 80)))
    result, precisions = quantized(model, state={"next": "h"})
    assert precisions == {"bins": "fp32", "mixed": "fp32", "news": "int16", "past": "int16"}
    runners = [bittrue.Runner(bittrue.compile(each, state={"next": "h"})) for each in (result.model, model)]
    loud = np.random.default_rng(1).standard_normal((20, 1, 64), np.float32) * 3
    assert graphs.sqnr(*([runner.run({"x": x})["y"] for x in loud] for runner in runners)) > 35
