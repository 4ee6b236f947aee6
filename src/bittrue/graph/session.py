"""ONNX Runtime, quiet and with its telemetry off."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads

import onnx
import onnxruntime

onnxruntime.disable_telemetry_events()


def plain_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """A session that runs each node as it is written, on one thread, with exact integer kernels."""
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    # The default int8 kernels saturate on AVX2, and the switch to exact ones is itself an optimization.
    is_integer = any(node.op_type in ("QGemm", "QLinearConv", "QLinearMatMul") for node in model.graph.node)
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if is_integer else levels.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    content = model.SerializeToString()
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)


__all__ = ["onnxruntime", "plain_session"]
