"""Opens a file in each peer's runtime, and races calls. Import it before those runtimes."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# ruff: noqa: E402 - these two lines must come before the imports
sys.modules["openvino_telemetry"] = None  # OpenVINO and NNCF report usage through it
os.environ["NNCF_CI"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

TURN_SECONDS = 0.08
REST_SECONDS = 0.06  # lets the last runtime's threads stop spinning

Run = Callable[[dict], list]  # from feeds to outputs
Calls = dict[str, Callable[[], object]]


def onnx_runtime(path: Path, threads: int, dims: dict[str, int] | None = None) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for size in (dims or {}).items():
        options.add_free_dimension_override_by_name(*size)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def open_vino(path: Path, threads: int, precision: str | None = None, shape: list[int] | None = None) -> Run:
    """`precision` is that of the float layers, and `shape` that of every input."""
    import openvino

    model = (core := openvino.Core()).read_model(path)
    if shape:
        model.reshape({port.any_name: shape for port in model.inputs})
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple())


def has_bfloat16() -> bool:
    import openvino

    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def litert(path: Path, threads: int, feeds: dict) -> Callable[[], object]:
    """A call of LiteRT with XNNPACK. Its ports stay int8 and channels-last, which spares it some work."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    stored = {}
    for port in interpreter.get_input_details():
        x, (scale, zero_point) = feeds[port["name"]], port["quantization"]
        x = x if x.shape == tuple(port["shape"]) else np.moveaxis(x, 1, -1)
        if scale:
            limits = np.iinfo(port["dtype"])
            x = np.clip(np.rint(x / scale) + zero_point, limits.min, limits.max)
        stored[port["index"]] = np.ascontiguousarray(x, port["dtype"])
    outputs = [port["index"] for port in interpreter.get_output_details()]

    def call() -> list:
        for index, x in stored.items():
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return call


@dataclass(frozen=True)
class Race:
    times: dict[str, np.ndarray]  # each runtime's milliseconds in each of its rounds

    @property
    def fastest(self) -> str:
        """Of the peers that ran every round."""
        rounds = len(self.times["bittrue"])
        peers = [peer for peer, ms in self.times.items() if peer != "bittrue" and len(ms) == rounds]
        return min(peers, key=lambda peer: np.median(self.times[peer]))

    @property
    def quartiles(self) -> np.ndarray:
        """Of the fastest peer's time over ours in the same round."""
        return np.quantile(self.times[self.fastest] / self.times["bittrue"], [0.25, 0.5, 0.75])

    @property
    def ratio(self) -> float:
        return self.quartiles[1]

    def ms(self, runtime: str) -> str:
        return f"{np.median(self.times[runtime]):#.3g}".rstrip(".") if runtime in self.times else ""

    def __str__(self) -> str:
        return "{1:.2f} ({0:.2f} to {2:.2f})".format(*self.quartiles)


def race(calls: Calls, rounds: int) -> Race:
    """Each round gives every runtime one short turn, so that they all meet the same noise.

    A peer that takes twice as long as the fastest one leaves after the first round.
    """
    times, order = {runtime: [turn(call)] for runtime, call in calls.items()}, np.random.default_rng(0)
    best = min(ms[0] for runtime, ms in times.items() if runtime != "bittrue")
    staying = [runtime for runtime, ms in times.items() if runtime == "bittrue" or ms[0] < 2 * best]
    for _ in range(rounds - 1):
        for runtime in order.permutation(staying):
            times[runtime].append(turn(calls[runtime]))
    return Race({runtime: np.array(ms) for runtime, ms in times.items()})


def turn(call: Callable[[], object]) -> float:
    """The median milliseconds of a call, once it is warm."""
    time.sleep(REST_SECONDS)
    call()
    times, end = [], time.perf_counter() + TURN_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def heading(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}, ms"


def row(*cells: str, header: bool = False) -> None:
    """Prints a row of a Markdown table."""
    line = f"| {' | '.join(cells)} |"
    print(f"\n{line}\n{'|---' * len(cells)}|" if header else line, flush=True)
