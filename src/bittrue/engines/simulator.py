"""The NumPy simulator as an engine."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core import facts
from bittrue.core.dims import Sizes, shape_at
from bittrue.core.files import read_bytes
from bittrue.engines.base import Engine, EngineOptions, TensorInfo, Tensors
from bittrue.engines.native import LoadedModel
from bittrue.program import Artifact, Port, Tensor
from bittrue.simulator import simulate


class SimulatorEngine(Engine):
    def __init__(self, source: Path | bytes, options: EngineOptions) -> None:
        content, origin = (source, "artifact") if isinstance(source, bytes) else (read_bytes(source), source)
        LoadedModel(content, str(origin), EngineOptions(model=options.model))  # the one check of operators
        self._model = model = Artifact.from_bytes(content).select(options.model)
        self._all_tensors, self.dims = options.all_tensors, model.dims
        self.recipe, self.pairs = facts.join(model.recipe, model.facts), model.pairs
        self.resize(model.sizes)

    def resize(self, sizes: Sizes) -> None:
        self._program = program = self._model.plan_for(sizes)
        self.inputs = [_port_info(port, sizes) for port in program.inputs]
        self.outputs = [_port_info(port, sizes) for port in program.outputs]
        self._traced = program.activations() if self._all_tensors else []
        self.tensors = [_tensor_info(tensor) for tensor in self._traced]

    def run(self, feeds: Tensors, out: Tensors, *, raw: bool, timeout: float | None) -> Tensors:
        feeds = {port.tensor.name: _padded(feeds[port.tensor.name], port) for port in self._program.inputs}
        if self._traced:
            stored = simulate(self._program, feeds, [tensor.whole() for tensor in self._traced], timeout)
            return {t.name: x if raw else t.dequantize(x) for t, x in zip(self.tensors, stored, strict=True)}
        ports = self._program.outputs
        views = [port.stored if raw and port.stored else port.tensor.whole() for port in ports]
        results = zip(ports, self.outputs, simulate(self._program, feeds, views, timeout), strict=True)
        return {
            info.name: np.asarray(x.reshape(port.tensor.shape)[_corner(info.shape)], order="C")
            for port, info, x in results
        }


def _corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


def _padded(feed: NDArray[Any], port: Port) -> NDArray[Any]:
    zero = port.stored.zero_point if port.stored and feed.dtype == port.stored.dtype else 0
    padded = np.full(port.tensor.shape, zero, feed.dtype)
    padded[_corner(feed.shape)] = feed
    return padded


def _port_info(port: Port, sizes: Sizes) -> TensorInfo:
    stored = (port.stored.scale, port.stored.zero_point, port.stored.dtype) if port.stored else ()
    shape = shape_at(port.tensor.shape, port.axes, sizes)
    return replace(TensorInfo(port.tensor.name, shape, port.tensor.dtype, *stored), axes=port.axes)


def _tensor_info(tensor: Tensor) -> TensorInfo:
    if not tensor.scale:
        return TensorInfo(tensor.name, tensor.shape, tensor.dtype)
    stored = (tensor.scale, tensor.zero_point, tensor.dtype)
    return TensorInfo(tensor.name, tensor.shape, np.dtype(np.float32), *stored)
