"""TFLite's recurrent layers, variables and loops, beside LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_models import Net, check

import bittrue
from bittrue.program.ops import Cell, Recur

RELU, RELU6, TANH = 1, 3, 4
INDEX, FLAG = {"dtype": "int32"}, {"dtype": "bool"}


def cell(net, parts="", dtype=None):
    """An LSTM's 17 weights for 5 inputs and 6 units, its two states for a batch of 2, and its norms."""
    width, first = 4 if "projection" in parts else 6, "coupled" in parts

    def gates(*shape, wanted=True, **keywords):
        return [net.weights(*shape, **keywords) if wanted and at >= first else None for at in range(4)]

    weights = [
        *gates(6, 5, dtype=dtype),
        *gates(6, width, dtype=dtype),
        *gates(6, wanted="peepholes" in parts)[:3],
    ]
    weights += gates(6, offset=3 if "growing" in parts else 0)
    weights += [net.weights(4, 6, size=1), net.weights(4)] if "projection" in parts else [None, None]
    states = [net.tensor((2, size), isVariable=True) for size in (width, 6)]
    return weights, states, gates(6, wanted="norms" in parts, size=1)


def lstm(net, steps, parts="", dtype=None, fused=TANH, **options):
    weights, states, norms = cell(net, parts, dtype)
    x = net.input(*((steps, 2, 5) if options.get("timeMajor") else (2, steps, 5)))
    options |= {"options": "UnidirectionalSequenceLSTM", "fusedActivationFunction": fused}
    return net.returns(net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *weights, *states, *norms, **options))


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        ("", {"cellClip": 10}),
        ("coupled", {"timeMajor": True}),
        ("peepholes", {"fused": RELU}),
        ("coupled peepholes", {}),
        ("peepholes growing", {"cellClip": 1.5}),
        ("projection", {"projClip": 0.3, "fused": RELU6}),
        ("norms", {}),
        ("norms coupled projection peepholes", {"timeMajor": True}),
    ],
)
def test_lstm_over_a_sequence(parts, options, tmp_path):
    check(lstm(Net(), 4, parts, **options), tmp_path, fresh=True)


def test_a_cell_that_reaches_its_bound(tmp_path):
    """The cell shows in the result only when it has fallen again, which takes longer without the bound."""
    net = lstm(Net(), 60, "growing", cellClip=10)
    for buffer in (net.graph.tensors[at].buffer for at in range(4)):
        net.model.buffers[buffer].data = (net.model.buffers[buffer].data.view(np.float32) * 3).view(np.uint8)
    (op,) = (op for op in check(net, tmp_path, fresh=True, within=1e-4).select().ops if isinstance(op, Recur))
    samples = net.random.uniform(-2, 2.5, (2, 60, 5)).astype(np.float32)
    assert op.cell == Cell.LSTM_BOUNDED and bittrue.verify(tmp_path / "model.tflite", samples).ok


def test_dynamic_range_lstm(tmp_path):
    check(lstm(Net(), 4, dtype="int8", asymmetricQuantizeInputs=True), tmp_path, fresh=True, within=0.02)


def test_integer_lstm(tmp_path):
    net = Net("int8")
    x, sides = net.input(2, 12, 5), [net.weights(6, size) for size in (5, 6) for _ in range(4)]
    h, c = (
        net.tensor((2, 6), span=(-1, 1), isVariable=True),
        net.tensor((2, 6), "int16", span=(-8, 8), isVariable=True),
    )
    inputs = [x, *sides, *[None] * 3, *(net.bias(6, x, w) for w in sides[:4]), None, None, h, c, *[None] * 4]
    more = {"intermediates": [*(net.tensor([0], "float32") for _ in range(4)), net.tensor([0], like=h)]}
    options = {"options": "UnidirectionalSequenceLSTM", "fusedActivationFunction": TANH, "cellClip": 10}
    y = net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, more=more, out={"like": h}, **options)
    check(net.returns(y), tmp_path, fresh=True)


@pytest.mark.parametrize("merged", [False, True])
def test_bidirectional_lstm(merged, tmp_path):
    net = Net()
    (forward, first, _), (backward, second, _) = cell(net), cell(net, "peepholes")
    inputs = [
        net.input(*((3, 2, 5) if merged else (2, 3, 5))),
        *forward,
        *backward,
        *first,
        *second,
        *[None] * 9,
    ]
    options = {
        "fusedActivationFunction": TANH,
        "mergeOutputs": merged,
        "timeMajor": merged,
        "count": 2 - merged,
    }
    y = net.op("BIDIRECTIONAL_SEQUENCE_LSTM", *inputs, options="BidirectionalSequenceLSTM", **options)
    check(net.returns(y), tmp_path, fresh=True)


def test_a_sequence_starts_afresh_in_both_engines_unless_its_state_is_asked_for(tmp_path):
    net = lstm(Net(), 3)
    names = [tensor.name for tensor in net.graph.tensors if tensor.isVariable]
    state = {f"{name}.next": name for name in names}
    check(net, tmp_path, runs=3, state=state)
    for engine in ("native", "litert"):
        for pairs in (None, state):
            with bittrue.Runner(tmp_path / "model.tflite", engine, state=pairs) as runner:
                feeds = {info.name: np.ones(info.shape, np.float32) for info in runner.inputs}
                first, second = ([*runner.run(feeds).values()] for _ in range(2))
                assert np.array_equal(first, second) == (pairs is None)
                runner.reset()
                assert np.array_equal(first, [*runner.run(feeds).values()])


def test_single_steps_keep_their_state(tmp_path):
    net = lstm(Net(), 1, cellClip=10)
    x, (weights, states, norms) = net.input(2, 5), cell(net, "projection")
    results = [net.op("LSTM", x, *weights, *states, *norms, options="LSTM", fusedActivationFunction=TANH)]
    inputs = x, net.weights(6, 5), net.weights(6, 6), net.weights(6), net.tensor((2, 6), isVariable=True)
    results.append(net.op("RNN", *inputs, options="RNN", fusedActivationFunction=RELU))
    inputs = x, net.weights(6, 5), net.weights(6, 4), net.weights(3), net.tensor((2, 24), isVariable=True)
    results.append(net.op("SVDF", *inputs, options="SVDF", rank=2, fusedActivationFunction=RELU))
    check(net.returns([*net.graph.outputs, *results]), tmp_path, runs=6)


def test_integer_svdf(tmp_path):
    net = Net("int8")
    x, taps = net.input(2, 5), net.weights(6, 4, dtype="int16", size=0.2)
    past = net.tensor((2, 24), "int16", span=(-8, 8), isVariable=True)
    inputs = x, net.weights(6, 5), taps, net.bias(3, past, taps), past
    check(
        net.returns(net.op("SVDF", *inputs, options="SVDF", rank=2, fusedActivationFunction=RELU)),
        tmp_path,
        runs=6,
    )


def test_rnn_over_a_sequence(tmp_path):
    net = Net()
    inputs = (
        net.input(2, 3, 5),
        net.weights(6, 5),
        net.weights(6, 6),
        net.weights(6),
        net.tensor((2, 6), isVariable=True),
    )
    y = net.op("UNIDIRECTIONAL_SEQUENCE_RNN", *inputs, options="SequenceRNN", fusedActivationFunction=TANH)
    check(net.returns(y), tmp_path, fresh=True)


@pytest.mark.parametrize(("dtype", "start"), [("float32", 0), ("float32", 2), ("int8", 40)])
def test_a_streaming_models_variables(dtype, start, tmp_path):
    def handle(net):
        return net.op(
            "VAR_HANDLE", options="VarHandle", sharedName="ring", out={"type": schema.TensorType.RESOURCE}
        )

    net = Net(dtype)
    first = Net(dtype, net)
    first.op(
        "ASSIGN_VARIABLE", handle(first), first.tensor((3, 2), data=[start] * 6, span=(-2, 2.5)), count=0
    )
    x = net.input(1, 2)
    net.op("CALL_ONCE", options="CallOnce", initSubgraphIndex=first.index, count=0)
    ring = handle(net)
    past = net.op("READ_VARIABLE", ring, out={"shape": (3, 2), "like": x})
    window = net.move("CONCATENATION", past, x, options="Concatenation")
    net.op("ASSIGN_VARIABLE", ring, net.move("SLICE", window, net.const([1, 0]), net.const([3, 2])), count=0)
    assert check(net.returns(window), tmp_path, steps=0, runs=5).select().pairs == {
        "ring.state.next": "ring.state"
    }


def test_litert_is_a_streams_baseline(tmp_path):
    path = lstm(Net(), 1).save(tmp_path / "model.tflite")
    (folder := tmp_path / "streams").mkdir()
    for number in range(2):  # so that both must reset between them
        np.save(folder / f"{number}.npy", np.random.default_rng(number).random((9, 2, 1, 5), np.float32))
    assert bittrue.evaluate(bittrue.compile(path), folder, baseline=path, min_sqnr=90).ok


def test_a_fixed_batch_can_grow(tmp_path):
    net = lstm(Net(), 12, cellClip=10)
    for tensor in net.graph.tensors:
        tensor.shape = [1, *tensor.shape[1:]] if tensor.shape[:1] == [2] else tensor.shape
    path = net.returns(net.op("RESHAPE", *net.graph.outputs, net.const([1, 72]))).save(
        tmp_path / "model.tflite"
    )
    assert bittrue.compile(path, batch=3).select().outputs[0].tensor.shape == (3, 72)


def loop(net, limit):
    """Adds rows of a matrix to a sum, and lists the sums, as Keras' recurrent layers do."""
    test, body = Net(parent=net), Net(parent=net)
    (count, *_), (at, rows, total, sums) = (
        [each.input(dtype="int32"), each.input(4, 3), each.input(3), each.input(4, 3)]
        for each in (test, body)
    )
    test.returns(test.op("LESS", count, test.const(limit), out=FLAG))
    total = body.op("TANH", body.op("ADD", total, body.op("GATHER", rows, at, options="Gather")))
    corner = body.op("PACK", at, body.const(0), options="Pack", valuesCount=2, out=INDEX)
    sums = body.op("DYNAMIC_UPDATE_SLICE", sums, body.op("EXPAND_DIMS", total, body.const(0)), corner)
    body.returns([body.op("ADD", at, body.const(1), out=INDEX), rows, total, sums])
    inputs = net.const(0), net.input(4, 3), net.weights(3), net.weights(4, 3)
    calls = {"condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    return net.op("WHILE", *inputs, options="While", out=[INDEX, {}, {}, {}], **calls)[2:]


def test_loops_and_calls(tmp_path):
    net = Net()
    results, x, branches = loop(net, 4), net.input(3), [Net(parent=net), Net(parent=net)]
    for branch, code in zip(branches, ("EXP", "NEG"), strict=True):
        branch.returns(branch.op(code, branch.input(3)))
    calls = {"thenSubgraphIndex": branches[0].index, "elseSubgraphIndex": branches[1].index}
    results += [net.op("IF", net.const([flag], "bool"), x, options="If", **calls) for flag in (False, True)]
    named = {
        "name": "some.layer",
        "compositeAttributes": [0],
        "decompositionSubgraphIndex": branches[0].index,
    }
    results.append(net.op("STABLEHLO_COMPOSITE", x, options="StableHLOComposite", **named))
    check(net.returns(results), tmp_path)


def test_an_endless_loop_is_refused(tmp_path):
    net = Net()
    test, body = Net(parent=net), Net(parent=net)
    test.input(3), test.returns(test.const(True, "bool")), body.returns(body.input(3))
    y = net.op("WHILE", net.input(3), options="While", condSubgraphIndex=1, bodySubgraphIndex=2)
    with pytest.raises(bittrue.BittrueError, match=r"WHILE \(it takes over 4,096 calls"):
        bittrue.compile(net.returns(y).save(tmp_path / "model.tflite"))
