"""The device's side of docs/spec/remote-protocol.md, in front of a vendor's Python package.

    python serve.py paddlelite|mindspore|qnn|rknn

This script runs alone, on Python 3.7 or later with NumPy, and imports nothing from bittrue.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Iterator

import numpy as np

QNN_INSTALL = "pip install onnxruntime-qnn"
RKNN_INSTALL = f"pip install -r {Path(__file__).with_name('rknn.txt')} && pip install --no-deps rknn-toolkit2"


class PaddleLite:
    def __init__(self, model: bytes, threads: int, shapes: dict[str, list[int]]) -> None:
        lite = package("paddlelite.lite")
        config = lite.MobileConfig()
        config.set_model_from_buffer(model)
        if threads > 1:
            if not hasattr(config, "set_threads"):
                raise ValueError("this build of Paddle Lite runs on one thread. Leave out --threads.")
            config.set_threads(threads)
        self.predictor = lite.create_paddle_predictor(config)
        self.inputs = {}
        for index, name in enumerate(self.predictor.get_input_names()):
            if name not in shapes:
                raise ValueError(f"an .nb file does not tell its shapes. Pass --shape {name}=SIZES.")
            dtype = self.predictor.get_input(index).precision().name.lower().replace("fp", "float")
            self.inputs[name] = np.zeros(shapes[name], dtype)

    def run(self, arrays: list[Any]) -> dict[str, Any]:
        for index, array in enumerate(arrays):
            self.predictor.get_input(index).from_numpy(array)
        self.predictor.run()
        names = self.predictor.get_output_names()
        return {name: self.predictor.get_output(index).numpy() for index, name in enumerate(names)}


class MindSpore:
    def __init__(self, model: bytes, threads: int, shapes: dict[str, list[int]]) -> None:
        lite = package("mindspore_lite")
        context = lite.Context()
        context.target = ["cpu"]
        context.cpu.thread_num = threads
        self.model = lite.Model()
        with tempfile.TemporaryDirectory() as folder:  # it loads only from a file
            path = Path(folder) / "model.ms"
            path.write_bytes(model)
            self.model.build_from_file(str(path), lite.ModelType.MINDIR_LITE, context)
        self.ports = self.model.get_inputs()
        if shapes:
            self.model.resize(self.ports, [shapes.get(port.name, port.shape) for port in self.ports])
        self.inputs = {}
        for port in self.ports:
            if min(port.shape, default=0) < 0:
                raise ValueError(f"an input has a dynamic shape. Fix it with --shape {port.name}=SIZES.")
            self.inputs[port.name] = np.zeros(port.shape, port.dtype.name.lower())

    def run(self, arrays: list[Any]) -> dict[str, Any]:
        for port, array in zip(self.ports, arrays):
            port.set_data_from_numpy(array)
        return {tensor.name: tensor.get_data_to_numpy() for tensor in self.model.predict(self.ports)}


class Qnn:
    def __init__(self, model: bytes, threads: int, shapes: dict[str, list[int]]) -> None:
        qnn, ort = package("onnxruntime_qnn", QNN_INSTALL), package("onnxruntime", QNN_INSTALL)
        one_thread(threads, "QNN")
        ort.disable_telemetry_events()
        ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
        devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
        npus = [each for each in devices if each.device.type == ort.OrtHardwareDeviceType.NPU]
        options = ort.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        settings = {"backend_path": qnn.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
        options.add_provider_for_devices(npus or devices, settings)
        try:
            self.session = ort.InferenceSession(model, options, enable_fallback=False)
        except Exception as error:  # its exceptions share no other base
            raise ValueError(
                f"QNN cannot put all of it on the NPU: {error}\n"
                "Quantize with --target qnn, and cut off what QNN lacks with --outputs."
            ) from error
        self.inputs = {
            port.name: np.zeros(port.shape, np.float32 if port.type == "tensor(float)" else port.type[7:-1])
            for port in self.session.get_inputs()
        }
        if not npus:
            self.caveat = f"Run by the HTP emulator of onnxruntime-qnn {qnn.__version__}, and not on silicon."

    def run(self, arrays: list[Any]) -> dict[str, Any]:
        names = [port.name for port in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, dict(zip(self.inputs, arrays)))))


class Rknn:
    CHIP = "rk3588"
    OPTIMIZATION = 2  # the default, 3, merges layers and changes scales, which can ruin a QDQ model

    def __init__(self, model: bytes, threads: int, shapes: dict[str, list[int]]) -> None:
        api, onnx = package("rknn.api", RKNN_INSTALL), package("onnx", RKNN_INSTALL)
        one_thread(threads, "RKNN's simulator")
        graph = onnx.load_from_string(model).graph
        constants = {tensor.name for tensor in graph.initializer}
        self.inputs = {}
        for port in graph.input:
            if port.name not in constants:
                kind = port.type.tensor_type
                shape = [size.dim_value for size in kind.shape.dim]
                self.inputs[port.name] = np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
        self.names = [port.name for port in graph.output]
        self.rknn = rknn = api.RKNN()
        with in_scratch_folder():  # it loads only from a file, and leaves others where it runs
            Path("model.onnx").write_bytes(model)
            try:
                if (
                    rknn.config(target_platform=self.CHIP, optimization_level=self.OPTIMIZATION)
                    or rknn.load_onnx("model.onnx")
                    or self.build()
                    or rknn.init_runtime()
                ):
                    raise ValueError("a step failed")
            except ValueError as error:  # its text is a whole traceback
                cause = str(error).strip().splitlines()[-1]
                raise ValueError(f"RKNN cannot build it: {cause}\nQuantize with --target rknn.") from error
        version = importlib.import_module("importlib.metadata").version("rknn-toolkit2")
        self.caveat = f"Run by the {self.CHIP} simulator of RKNN-Toolkit2 {version}, and not on silicon."

    def build(self) -> Any:
        return self.rknn.build(do_quantization=False)

    def run(self, arrays: list[Any]) -> dict[str, Any]:
        # "nchw" means that no axes are moved, whatever they are.
        return dict(zip(self.names, self.rknn.inference(arrays, data_format=["nchw"] * len(arrays))))


RUNTIMES = {"paddlelite": PaddleLite, "mindspore": MindSpore, "qnn": Qnn, "rknn": Rknn}


def one_thread(threads: int, runtime: str) -> None:
    if threads > 1:
        raise ValueError(f"{runtime} has no setting for threads. Leave out --threads.")


@contextmanager
def in_scratch_folder() -> Iterator[None]:
    before = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(before)


def package(name: str, install: str = "") -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        how = f" To make one, run in a new environment: {install}" if install else ""
        raise ValueError(f"{error}. Pass --python with a Python that has this package.{how}") from error


def describe(arrays: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, "shape": a.shape, "dtype": a.dtype.name} for name, a in arrays.items()]


class Device:
    def __init__(self, runtime: Any) -> None:
        self.runtime = runtime
        self.threads = 1
        self.shapes: dict[str, list[int]] = {}
        self.inputs: list[bytes] = []

    def answer(self, kind: str, payload: bytes) -> list[tuple[str, bytes]]:
        if kind == "hello":
            return [("ready", b"1")]
        if kind == "load":
            return self.load(payload)
        if kind == "run":
            return self.run()
        if kind == "threads":
            self.threads = int(payload)
        elif kind == "shape":
            name, _, sizes = payload.decode().rpartition("=")
            self.shapes[name] = [int(size) for size in sizes.split(",")]
        elif kind == "input":
            self.inputs.append(payload)
        else:
            raise ValueError(f"this worker does not know the message {kind!r}.")
        return []

    def load(self, model: bytes) -> list[tuple[str, bytes]]:
        self.model = self.runtime(model, self.threads, self.shapes)
        inputs = self.model.inputs
        for name in self.shapes.keys() - inputs.keys():
            raise ValueError(f"--shape: no input is named {name!r}. The inputs are {list(inputs)}.")
        outputs = self.model.run(list(inputs.values()))  # their shapes are known only after a run
        ports = {"inputs": describe(inputs), "outputs": describe(outputs)}
        return [("model", json.dumps({**ports, "caveat": getattr(self.model, "caveat", "")}).encode())]

    def run(self) -> list[tuple[str, bytes]]:
        payloads, self.inputs = self.inputs, []
        like = self.model.inputs.values()
        arrays = [np.frombuffer(data, a.dtype).reshape(a.shape) for data, a in zip(payloads, like)]
        start = time.perf_counter_ns()
        outputs = self.model.run(arrays)
        elapsed = time.perf_counter_ns() - start
        return [*(("tensor", array.tobytes()) for array in outputs.values()), ("done", b"%d" % elapsed)]


def messages(stream: BinaryIO) -> Iterator[tuple[str, bytes]]:
    for header in iter(stream.readline, b""):
        kind, length = header.split()
        yield kind.decode(), stream.read(int(length))


def main() -> None:
    # These packages print to standard output, so the protocol gets a private copy of it.
    host = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # QNN and RKNN both load ONNX Runtime
    device = Device(RUNTIMES[sys.argv[1]])
    for kind, payload in messages(sys.stdin.buffer):
        try:
            answers = device.answer(kind, payload)
        except (RuntimeError, ValueError, TypeError) as error:
            answers = [("error", str(error).encode())]
        for word, data in answers:
            host.write(b"%s %d\n%s" % (word.encode(), len(data), data))
        host.flush()


if __name__ == "__main__":
    main()
