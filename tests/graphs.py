"""Small ONNX models from text, and ONNX Runtime as their reference."""

import numpy as np
import onnx
import onnx_ir as ir
from programs import VIA

import bittrue
from bittrue.engines.native import isas
from bittrue.graph.session import plain_session


def parse(text, opset=21, **weights):
    """A model from ONNX's text syntax. A weight is an array, or a shape to fill with random floats."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} test {text}")
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        array = random.standard_normal(weight, np.float32) if isinstance(weight, tuple) else weight
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    for node in model.graph.node:
        node.name = node.name or f"make_{node.output[0]}"
    return model


def as_proto(model):
    return ir.to_proto(model) if isinstance(model, ir.Model) else model


def random_feeds(model, seed=0):
    random, feeds = np.random.default_rng(seed), {}
    for port in as_proto(model).graph.input:
        tensor = port.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [axis.dim_value for axis in tensor.shape.dim]
        values = random.integers(0, 256, shape) if dtype.kind in "iu" else random.standard_normal(shape)
        feeds[port.name] = np.asarray(values).astype(dtype)
    return feeds


def reference(model, feeds):
    """ONNX Runtime's outputs, by name."""
    session = plain_session(as_proto(model))
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, feeds), strict=True))


def sqnr(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return 10 * np.log10((np.sum(expected**2) + 1e-30) / (np.sum((actual - expected) ** 2) + 1e-60))


def run_everywhere(artifact, feeds):
    """The outputs, once every kernel set has given the simulator's bytes in every tensor."""
    simulated = bittrue.Runner(artifact, "simulator", all_tensors=True).run(feeds, raw=True)
    for threads, isa in [(2, None)] if VIA else enumerate(isas(), 1):
        with bittrue.Runner(artifact, isa=isa, threads=threads, via=VIA, all_tensors=True) as runner:
            native = runner.run(feeds, raw=True)
        assert [name for name in simulated if native[name].tobytes() != simulated[name].tobytes()] == []
    return bittrue.Runner(artifact).run(feeds)
