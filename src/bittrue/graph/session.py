"""The one way to open ONNX Runtime: quiet, with its telemetry off, and with integer sums that are exact."""

import os
from typing import Literal

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads

import onnx
import onnxruntime
from google.protobuf.message import EncodeError

from bittrue.errors import BittrueError

onnxruntime.disable_telemetry_events()

# written: each node runs as it stands, which makes it a reference.
# simulated: float layers are optimized, and QDQ pairs only round. For measuring between steps in NumPy.
# deployed: as its own users run it.
Mode = Literal["written", "simulated", "deployed"]

_INTEGER_OPERATORS = (
    "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat", "QAttention", "QGemm", "QLinearConv",
    "QLinearMatMul",
)  # fmt: skip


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


def plain_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """The reference for a model's results."""
    return open_session(model, "written")


__all__ = ["onnxruntime", "open_session", "plain_session"]
