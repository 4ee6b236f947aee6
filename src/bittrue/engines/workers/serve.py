"""The device's side of docs/remote-protocol.md, in front of a vendor's Python package.

    python serve.py paddlelite|mindspore

This script runs alone, on Python 3.7 or later with NumPy, and imports nothing from bittrue.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, BinaryIO, Iterator

import numpy as np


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


def package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ValueError(f"{error}. Pass --python with a Python that has this package.") from error


def describe(arrays: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, "shape": a.shape, "dtype": a.dtype.name} for name, a in arrays.items()]


class Device:
    def __init__(self, runtime: type[PaddleLite | MindSpore]) -> None:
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
        return [("model", json.dumps({"inputs": describe(inputs), "outputs": describe(outputs)}).encode())]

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
    device = Device(PaddleLite if sys.argv[1] == "paddlelite" else MindSpore)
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
