"""Each precision agrees with ONNX Runtime, and the runtime with the simulator."""

import os
from unittest import mock

import numpy as np
import onnx
import pytest
from graphs import as_proto, random_feeds, reference, run_everywhere, sqnr
from random_graphs import random_graph

import bittrue
from bittrue.program import ops
from bittrue.quantizer import placement

SEEDS = range(*map(int, os.environ.get("BITTRUE_SEEDS", "0:36").split(":")))


def slack(expected):
    """What float32 arithmetic in another order explains."""
    return 2e-5 * np.abs(expected[np.abs(expected) < 1e3]).max(initial=0.05) + 1e-5 * np.abs(expected)


def has_swish(op):
    if isinstance(op, ops.Map):
        return any(function == ops.Function.QUICK_SWISH for function, _ in op.formula())
    return getattr(op, "activation", None) == ops.Activation.SWISH


def assert_rounds_as_written(model, artifact, feeds):
    """Each rounding is to the nearest step of what ONNX Runtime computes from our earlier ones.

    A rounding that falls the other way would otherwise spread, and a tolerance for that would hide faults.
    """
    ours = {k: v.astype(np.float32) for k, v in bittrue.Runner(artifact, all_tensors=True).run(feeds).items()}
    narrow = {tensor.name for tensor in artifact.select().activations() if tensor.dtype != np.float32}
    proto, feeds, checks, unseen = as_proto(model), dict(feeds), {}, set()
    for node in model.graph:
        source, result = node.inputs[0], node.outputs[0]
        if unseen.intersection(node.inputs):
            unseen.update(node.outputs)
        if node.op_type not in ("QuantizeLinear", "Cast") or result.dtype.numpy() == np.float32:
            continue
        if (name := next((v.name for v in (result, source) if v.name in narrow), None)) is None:
            unseen.add(result)  # fused away, or a move that rounds nothing
            continue
        unseen.discard(result)
        checks[source.name] = ours[name], [v.const_value.numpy() for v in node.inputs[1:]], source in unseen
        widened = result.consumers()[0].outputs[0].name
        proto.graph.node.remove(next(each for each in proto.graph.node if widened in each.output))
        proto.graph.input.append(onnx.helper.make_tensor_value_info(widened, 1, ours[name].shape))
        feeds[widened] = ours[name]
    for port in model.graph.outputs:
        checks.setdefault(port.name, (ours[port.name], None, port in unseen))
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in checks)

    quick = any(map(has_swish, artifact.select().ops))
    for name, want in reference(proto, feeds).items():
        actual, grid, may_flip = checks[name]
        half_step = 0 if grid is None else grid[0] / 2 if grid else np.abs(want) * 2**-8
        if grid:
            ends = np.iinfo(grid[1].dtype)
            want = want.clip(*(grid[0] * (end - int(grid[1])) for end in (ends.min, ends.max)))
        with np.errstate(all="ignore"):
            allowed = half_step + slack(want) * (30 if quick else 1)  # the swish is within 5.5e-4 of SiLU
            wrong = (actual != want) & ~(np.abs(actual - want) <= allowed)
        assert wrong.sum() <= may_flip * (1 + wrong.size // 50), name


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed):
    model = random_graph(seed)
    feeds = random_feeds(model, seed)
    expected = reference(model, feeds)
    for name, actual in run_everywhere(bittrue.compile(model), feeds).items():
        assert actual.shape == expected[name].shape, name
        assert (np.abs(actual - expected[name]) <= slack(expected[name])).all(), name

    calibration = [feeds, *(random_feeds(model, seed + offset) for offset in (1, 2, 3))]
    names = [node.name for node in bittrue.graph.load(model).graph]
    mixed = {name: ("int16", "bf16", "fp32")[(seed + at) % 3] for at, name in enumerate(names[::3])}
    for precision, layers in (("bf16", None), ("int16", None), ("int8", None), ("int8", mixed)):
        options = {"precision": precision, "layer_precision": layers, "effort": "fast"}
        with mock.patch.object(placement, "SMALL", 0):  # round as in a large model, which makes tables
            quantized = bittrue.quantize(model, calibration, **options)
        artifact = bittrue.compile(quantized)
        outputs = run_everywhere(artifact, feeds)
        assert_rounds_as_written(quantized.model, artifact, feeds)
        if precision == "int16":  # no graph here is so touchy, unless a huge constant has set a range
            assert min(sqnr(outputs[name], want) for name, want in expected.items()) > 12
