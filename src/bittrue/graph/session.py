"""ONNX Runtime, quiet and with its telemetry off."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads

import onnxruntime

onnxruntime.disable_telemetry_events()


def plain_session(model: bytes) -> onnxruntime.InferenceSession:
    """A session that runs each node as it is written, on one thread, with exact integer kernels."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
