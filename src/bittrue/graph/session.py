"""The one way to open ONNX Runtime: quiet, with its telemetry off, and with integer sums that are exact."""

import copy
import itertools
import os
from collections.abc import Container, Iterable, Iterator
from typing import Literal

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads

import onnx
import onnx_ir as ir
import onnxruntime
from google.protobuf.message import EncodeError

from bittrue.core.errors import BittrueError
from bittrue.graph.edit import Array

onnxruntime.disable_telemetry_events()

# written: each node runs as it stands, which makes it a reference.
# simulated: float layers are optimized, and QDQ pairs only round. For measuring between steps in NumPy.
# deployed: as its own users run it.
Mode = Literal["written", "simulated", "deployed"]

_INTEGER_OPERATORS = (
    "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat", "QAttention",
    "QGemm", "QLinearConv", "QLinearMatMul",
)  # fmt: skip
_READ_INT8 = ("DequantizeLinear", *_INTEGER_OPERATORS)


def open_session(
    model: onnx.ModelProto, mode: Mode, threads: int = 1, name: str = "the model"
) -> onnxruntime.InferenceSession:
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if mode == "simulated":
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    else:
        options.add_session_config_entry("session.x64quantprecision", "1")  # its fast int8 saturates on AVX2
        model = _unshared(model)
    if mode == "written":
        # The switch to exact integer kernels is itself an optimization.
        integer = any(node.op_type in _INTEGER_OPERATORS for node in model.graph.node)
        options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if integer else levels.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
    try:
        content = model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise BittrueError(
            f"{name}: onnxruntime could not load it: it is over 2 GiB. Take a part with --outputs."
        ) from error
    try:
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # its exceptions share no other base
        raise BittrueError(f"{name}: onnxruntime could not load it: {error}") from error


def _unshared(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with a copy of each int8 constant for each node that reads it.

    For exact sums, ONNX Runtime converts int8 weights to uint8, and fails if it meets the same ones twice.
    """
    if not any(node.op_type in _READ_INT8 for graph in _graphs(model.graph) for node in graph.node):
        return model
    model = copy.deepcopy(model)
    suffixes = (f"/bittrue.copy{number}" for number in itertools.count())
    for graph in _graphs(model.graph):
        constants = {tensor.name: tensor for tensor in graph.initializer}
        constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
        weights = {name: x for name, x in constants.items() if x.data_type == onnx.TensorProto.INT8}
        dequantizers = {node.output[0]: node for node in graph.node if _dequantizes(node, weights)}
        # It would itself copy a DequantizeLinear for each reader.
        repeats = _repeated_reads(graph.node, dequantizers, {output.name for output in graph.output})
        for position, node, index in reversed(repeats):
            twin = copy.deepcopy(dequantizers[node.input[index]])
            node.input[index] += next(suffixes)
            twin.name = twin.output[0] = node.input[index]
            graph.node.insert(position, twin)
        readers = [n for n in graph.node if n.op_type in _INTEGER_OPERATORS or _dequantizes(n, weights)]
        for _, node, index in _repeated_reads(readers, weights, set()):
            (tensor := graph.initializer.add()).CopyFrom(weights[node.input[index]])
            node.input[index] += next(suffixes)
            tensor.name = node.input[index]
    return model


def _dequantizes(node: onnx.NodeProto, names: Container[str]) -> bool:
    return node.op_type == "DequantizeLinear" and node.input[0] in names


def _repeated_reads(
    nodes: Iterable[onnx.NodeProto], names: Container[str], read: set[str]
) -> list[tuple[int, onnx.NodeProto, int]]:
    """The position, the node and the input's index of each read of one of `names` that is not the first."""
    found = []
    for position, node in enumerate(nodes):
        for index, name in enumerate(node.input):
            if name in names and name in read:
                found.append((position, node, index))
            read.add(name)
    return found


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from _graphs(attribute.g)


def make_inputs(graph: ir.Graph, weights: Iterable[ir.Value]) -> dict[str, Array]:
    """Turn initializers of `graph` or its branches into inputs, and return their feeds.

    ONNX Runtime reads an input in place, and copies an initializer three times.
    """
    feeds = {}
    for value in list(weights):
        assert isinstance(value.graph, ir.Graph) and value.name and value.const_value is not None
        feeds[value.name] = value.const_value.numpy()
        graph.inputs.append(value.graph.initializers.pop(value.name))
        value.const_value = None
    return feeds


def plain_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """The reference for a model's results."""
    return open_session(model, "written")


__all__ = ["make_inputs", "onnxruntime", "open_session", "plain_session"]
