"""A fault that is planted in a build after its self-check makes `deploy` exit 1."""

import importlib
from dataclasses import replace

import graphs
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from tiny import cli_json

DEPLOY = importlib.import_module("bittrue.api.deploy")


def random_model(random):
    """Convolutions over time, with sizes that are often equal. Half end as classifiers."""
    lengths = sorted(random.choice([8, 16, 32], 2, replace=False).tolist())
    channels = random.choice([8, 16], random.integers(2, 5)).tolist()
    lines, weights, last = [], {}, "x"
    for index, (wide, narrow) in enumerate(zip(channels[1:], channels, strict=False)):
        weights[f"w{index}"] = np.float32(random.standard_normal((wide, narrow, 3)) / np.sqrt(2 * narrow))
        activation = random.choice(["Relu", "Tanh", "Identity"])
        lines += [f"c{index} = Conv<pads=[1,1]>({last}, w{index})", f"a{index} = {activation}(c{index})"]
        last = f"a{index}"
    if classifies := random.random() < 0.5:
        lines += [f"m = ReduceMean<keepdims=0>({last}, axes)", "y = Gemm(m, v)"]
        v = random.standard_normal((channels[-1], 8))
        weights |= {"axes": np.int64([2]), "v": np.float32(v - v.mean(axis=0))}
    else:
        lines += [f"y = Conv({last}, v)"]
        weights["v"] = np.float32(random.standard_normal((8, channels[-1], 1)))
    output = "1,8" if classifies else "1,8,time"
    text = f"(float[1,{channels[0]},time] x) => (float[{output}] y) {{ {' '.join(lines)} }}"
    offsets = random.standard_normal((160, channels[0], 1))
    data = np.float32(offsets + random.standard_normal((160, channels[0], lengths[1])))
    return graphs.parse(text, **weights), lengths, data


def wrong_scale(model, _):
    """The first layer's weights, in half of their channels."""
    scale = next(node for node in model.graph if node.op_type == "Conv").inputs[1].producer().inputs[1]
    values = scale.const_value.numpy().copy()
    values[::2] *= 8
    scale.const_value = ir.tensor(values, name=scale.name)


def one_bad_size(model, lengths):
    if model.graph.inputs[0].shape[2] == lengths[0]:
        wrong_scale(model, lengths)


def noise_on_some(model, _):
    """Added to the output of about one sample in eight."""
    proto, shape = ir.to_proto(model), list(model.graph.outputs[0].shape)
    added = graphs.parse(
        """(float[] x, float[] clean) => (float[] y) {
        first = Slice(x, zeros, ones)\n sum = ReduceSum<keepdims=0>(first)\n high = Greater(sum, limit)
        on = Cast<to=1>(high)\n extra = Mul(on, noise)\n y = Add(clean, extra) }""",
        zeros=np.int64([0, 0, 0]),
        ones=np.int64([1, 1, 1]),
        limit=np.float32(1.6),
        noise=np.float32(20 * np.cos(np.arange(np.prod(shape)) * 2.4)).reshape(shape),
    )
    next(node for node in proto.graph.node if "y" in node.output).output[0] = "clean"
    proto.graph.node.extend(added.graph.node)
    proto.graph.initializer.extend(added.graph.initializer)
    return ir.from_proto(onnx.shape_inference.infer_shapes(proto))


@pytest.mark.parametrize("fault", [None, wrong_scale, one_bad_size, noise_on_some])
@pytest.mark.parametrize("seed", range(4))
def test_deploy_fails_exactly_when_a_fault_is_planted(tmp_path, monkeypatch, seed, fault):
    model, lengths, data = random_model(np.random.default_rng(seed))
    honest = DEPLOY.quantize_loaded

    def spoil(built):
        built = ir.from_proto(ir.to_proto(built))
        return fault(built, lengths) or built

    def faulty(*arguments):
        result = honest(*arguments)
        return replace(result, model=spoil(result.model), variants=result.variants.then(spoil))

    if fault:
        monkeypatch.setattr(DEPLOY, "quantize_loaded", faulty)
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "calibration.npy", data[:80])
    np.save(tmp_path / "unseen.npy", data[80:])
    summary = cli_json(
        *("deploy", tmp_path / "model.onnx", "--calib", tmp_path / "calibration.npy", "-o", tmp_path / "out"),
        *("--dim", f"time={lengths[0]},{lengths[1]}", *["--eval", tmp_path / "unseen.npy"] * (seed % 2)),
        status=1 if fault else 0,
    )
    assert summary["verified"]
    assert not summary["differences"]
    assert any(x in summary["verdict"] for x in ("far from float", "its self-check had")) == bool(fault)
