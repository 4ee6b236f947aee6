"""RNN, GRU and LSTM with each of their options, against ONNX Runtime."""

import graphs
import numpy as np
import onnx
import pytest

import bittrue

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(kind, sizes=(5, 3, 7, 6), given="b h c", wanted="y yh yc", integer=False, **attributes):
    """`sizes` are the steps, the batch, the inputs and the units."""
    steps, batch, inputs, units = sizes
    ways, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * units
    random = np.random.default_rng(0)
    shapes = {
        "w": (ways, rows, inputs),
        "r": (ways, rows, units),
        "b": (ways, 2 * rows),
        "p": (ways, 3 * units),
    }
    weights = {
        name: np.float32(random.normal(0, 1 / np.sqrt(units), shape)) for name, shape in shapes.items()
    }
    slots = ["b", "n", "h", "c", "p"][: 5 if kind == "LSTM" else 3]
    operands = ["x", "w", "r", *(name if name in given.split() else "" for name in slots)]
    results = [name if name in wanted.split() else "" for name in ["y", "yh", "yc"][: 2 + (kind == "LSTM")]]
    nodes = [onnx.helper.make_node(kind, operands, results, "layer", hidden_size=units, **attributes)]
    for name in "wr" if integer else "":
        weights[f"{name}s"] = scale = np.float32(random.uniform(1, 2, rows) / 40 / np.sqrt(units))
        weights[f"{name}q"] = np.int8(np.rint(weights.pop(name) / scale[:, None]).clip(-128, 127))
        nodes.insert(0, onnx.helper.make_node("DequantizeLinear", [f"{name}q", f"{name}s"], [name], axis=1))
    order = slice(None, None, -1 if attributes.get("layout") else 1)
    state = [*(ways, batch)[order], units]
    ports = {"x": (1, [*(steps, batch)[order], inputs]), "n": (6, [batch]), "h": (1, state), "c": (1, state)}
    graph = onnx.helper.make_graph(
        nodes,
        "test",
        [onnx.helper.make_tensor_value_info(name, *port) for name, port in ports.items() if name in operands],
        [onnx.helper.make_tensor_value_info(name, 1, None) for name in results if name],
        [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 14)])


def agrees(model, least=105, **given):
    feeds = graphs.random_feeds(model) | given
    actual = graphs.run_everywhere(bittrue.compile(model), feeds)
    for name, expected in graphs.reference(model, feeds).items():
        assert graphs.sqnr(actual[name], expected) > least, name


OPTIONS = {"direction": "bidirectional", "given": "b n h c p"}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"direction": "reverse", "wanted": "yh yc"}),
        ("LSTM", {"given": "", "wanted": "y", "sizes": (60, 1, 20, 40), "direction": "bidirectional"}),
        ("LSTM", {"given": "b c p", "clip": 0.7}),
        ("LSTM", {"input_forget": 1}),
        ("GRU", {"linear_before_reset": 1, "sizes": (2, 53, 3, 4), "direction": "bidirectional"}),
        ("GRU", {"clip": 0.7, "sizes": (4, 2, 5, 37)}),
        ("RNN", {"activations": ["Relu"], "clip": 1.5}),
    ],
)
def test_each_option(kind, options):
    agrees(layer(kind, **options))


@pytest.mark.parametrize("kind", GATES)
def test_sequences_end_at_their_lengths(kind):
    agrees(layer(kind, (14, 4, 3, 5), **OPTIONS), n=np.int32([14, 0, 3, 13]))


def test_lengths_may_be_cast_from_int64_as_for_a_packed_sequence():
    text = """(float[4, 2, 3] x, int64[2] n) => (float[4, 1, 2, 5] y) {
        lengths = Cast <to = 6> (n)  y = RNN <hidden_size = 5> (x, w, r, , lengths) }"""
    agrees(graphs.parse(text, w=(1, 5, 3), r=(1, 5, 5)), n=np.int64([2, 4]))


@pytest.mark.parametrize(
    ("activations", "alpha", "beta"),
    [
        ("HardSigmoid ScaledTanh Softsign Sigmoid Elu LeakyRelu", [0.3, 0.9, 0.8, 0.1], [0.4, 1.2]),
        ("Softsign Softplus Affine Tanh ThresholdedRelu Relu", [0.5, 0.2], [0.1]),
    ],
)
def test_each_activation(activations, alpha, beta):
    functions = {"activations": activations.split(), "activation_alpha": alpha, "activation_beta": beta}
    agrees(layer("LSTM", direction="bidirectional", **functions))


def test_the_batch_may_come_first():
    feeds = graphs.random_feeds(model := layer("LSTM", direction="bidirectional"))
    flipped = bittrue.compile(layer("LSTM", direction="bidirectional", layout=1))
    actual = bittrue.Runner(flipped).run({name: x.swapaxes(0, 1) for name, x in feeds.items()})
    for name, expected in graphs.reference(model, feeds).items():
        assert graphs.sqnr(actual[name], np.moveaxis(expected, -2, 0)) > 105


@pytest.mark.parametrize(("kind", "sizes"), [("LSTM", (9, 1, 601, 40)), ("GRU", (3, 7, 5, 19))])
def test_integer_weights_lose_only_the_sixteenth_bit_of_each_row(kind, sizes):
    model = layer(kind, sizes, integer=True, direction="bidirectional")
    assert bittrue.inspect(bittrue.compile(model)).models[0].macs_by_precision.keys() == {"int16"}
    agrees(model, least=70)


@pytest.mark.parametrize("integer", [False, True])
def test_special_values_are_the_same_everywhere_and_stay_in_their_sequence(integer):
    model = layer("LSTM", (2, 6, 3, 5), given="", integer=integer)
    x = np.ones((2, 6, 3), np.float32) * np.float32([np.nan, np.inf, 3e38, 1e-42, -0.0, 1])[:, None]
    y = graphs.run_everywhere(bittrue.compile(model), {"x": x})["yh"][0]
    assert np.isnan(y[0]).all()
    assert np.isfinite(y[3:]).all()


@pytest.mark.parametrize("engine", ["native", "simulator"])
def test_a_length_past_the_end_is_refused(engine):
    model = layer("GRU", given="n")
    with pytest.raises(
        bittrue.BittrueError, match=r"layer: a sequence has the length 6\. Give one from 0 to 5"
    ):
        bittrue.Runner(bittrue.compile(model), engine).run(
            graphs.random_feeds(model) | {"n": np.int32([1, 6, 2])}
        )
