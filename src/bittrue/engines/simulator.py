"""The NumPy simulator as an engine."""

from pathlib import Path

import numpy as np

from bittrue.engines.base import Engine, EngineOptions, TensorInfo, Tensors
from bittrue.engines.native import LoadedModel
from bittrue.files import read_bytes
from bittrue.program import Artifact, Port, Tensor
from bittrue.simulator import simulate


class SimulatorEngine(Engine):
    def __init__(self, source: Path | bytes, options: EngineOptions) -> None:
        content, origin = (source, "artifact") if isinstance(source, bytes) else (read_bytes(source), source)
        LoadedModel(content, str(origin), EngineOptions(model=options.model))  # the one check of operators
        self._program = program = Artifact.from_bytes(content).select(options.model)
        self.inputs = [_port_info(port) for port in program.inputs]
        self.outputs = [_port_info(port) for port in program.outputs]
        self._traced = program.activations() if options.all_tensors else []
        self.tensors = [_tensor_info(tensor) for tensor in self._traced]
        self.recipe, self.pairs = program.recipe or None, program.pairs

    def run(self, feeds: Tensors, out: Tensors, *, raw: bool, timeout: float | None) -> Tensors:
        if self._traced:
            stored = simulate(self._program, feeds, [tensor.whole() for tensor in self._traced], timeout)
            return {t.name: x if raw else t.dequantize(x) for t, x in zip(self.tensors, stored, strict=True)}
        ports = self._program.outputs
        views = [port.stored if raw and port.stored else port.tensor.whole() for port in ports]
        results = simulate(self._program, feeds, views, timeout)
        return {info.name: x.reshape(info.shape) for info, x in zip(self.outputs, results, strict=True)}


def _port_info(port: Port) -> TensorInfo:
    stored = (port.stored.scale, port.stored.zero_point, port.stored.dtype) if port.stored else ()
    return TensorInfo(port.tensor.name, port.tensor.shape, port.tensor.dtype, *stored)


def _tensor_info(tensor: Tensor) -> TensorInfo:
    if not tensor.scale:
        return TensorInfo(tensor.name, tensor.shape, tensor.dtype)
    stored = (tensor.scale, tensor.zero_point, tensor.dtype)
    return TensorInfo(tensor.name, tensor.shape, np.dtype(np.float32), *stored)
