"""Whole networks: every tensor is the same everywhere, and each layer agrees with ONNX Runtime."""

import numpy as np
import onnx
import pytest

import bittrue
from bittrue import Runner
from bittrue.data import open_dataset
from bittrue.engines.native import isas
from bittrue.graph.session import onnxruntime

MODELS = ["resnet18", "resnet50", "mobilenet_v1_025", "mobilenet_v2", "efficientnet_lite0", "squeezenet"]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=MODELS)
def quantized(request, shared, real_model, tmp_path_factory):
    """A QDQ file, and the feeds of a photograph that did not calibrate it."""
    images, recipe = shared / "data" / "imagenet" / "calib", shared / "models" / f"{request.param}.toml"
    path = tmp_path_factory.mktemp("real") / "model.onnx"
    bittrue.quantize(real_model(request.param), images, preprocess=recipe, effort="fast", limit=4).save(path)
    return path, open_dataset(images, Runner(path).inputs, recipe=recipe)[50].feeds


def test_every_tensor_is_identical_on_every_kernel_set_and_thread_count(quantized, tmp_path):
    path, feeds = quantized
    bittrue.compile(path).save(artifact := tmp_path / "model.btm")
    expected = Runner(artifact, "simulator", all_tensors=True).run(feeds, raw=True)
    assert len(expected) > 20
    for isa in isas():
        for threads in (1, 2, 3):
            actual = Runner(artifact, isa=isa, threads=threads, all_tensors=True).run(feeds, raw=True)
            assert [name for name in expected if actual[name].tobytes() != expected[name].tobytes()] == []


def test_each_layer_is_within_one_step_of_onnx_runtime_on_the_same_inputs(quantized, tmp_path):
    path, feeds = quantized
    model = onnx.load(path)
    rounded = [node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    ours = Runner(path, "native", outputs=rounded).run(feeds)

    # Cut the graph at every rounding, so that each layer starts from our values and not from its own.
    for node in model.graph.node:
        node.input[:] = [f"{name}.ours" if name in ours else name for name in node.input]
    for name, x in ours.items():
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(f"{name}.ours", onnx.TensorProto.UINT8, x.shape)
        )
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, x.shape))
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    theirs = session.run(rounded, feeds | {f"{name}.ours": x for name, x in ours.items()})

    assert len(rounded) > 15
    for name, expected in zip(rounded, theirs, strict=True):
        steps = np.abs(ours[name].astype(int) - expected)
        assert steps.max() <= 1 and (steps > 0).sum() <= 2 + steps.size / 100, name
