"""The C runtime, through its public interface."""

import copy
import ctypes
import itertools
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.dims import Dim, Sizes, greatest
from bittrue.core.errors import BittrueError
from bittrue.core.files import read_bytes
from bittrue.core.float_modes import default_float_modes
from bittrue.engines.base import Engine, EngineOptions, TensorInfo, Tensors, state_from_bytes, state_to_bytes
from bittrue.engines.locks import RunLock
from bittrue.engines.quick import QuickCall
from bittrue.native import capi

Buffers = ctypes.Array[capi.Buffer]


@dataclass(frozen=True)
class LayerTime:
    name: str
    kernel: str
    macs: int
    seconds: float


def isas() -> list[str]:
    """The kernel sets that this CPU can run, fastest first."""
    names = map(capi.library().bt_isa_name, itertools.count())
    return [capi.text(name) for name in itertools.takewhile(bool, names)]


def conv_method(shape: capi.ConvShape) -> str:
    """How the avx2 kernels run an 8-bit convolution: gemm, winograd or depthwise."""
    name = ctypes.c_char_p()
    capi.check(capi.library().bt_conv_method(ctypes.byref(shape), ctypes.byref(name)), "a layer")
    return capi.text(name.value or b"")


class Kernel(NamedTuple):
    """What the runtime chose for a layer."""

    layer: str
    name: str
    macs: int
    multiplies: int


class LoadedModel:
    """A bt_model, which lives as long as any engine holds it."""

    def __init__(self, content: bytes, origin: str, options: EngineOptions) -> None:
        lib = capi.library()
        self.origin, self.handle, self.info = origin, ctypes.c_void_p(), capi.ModelInfo()
        model, isa = (name.encode() if name else None for name in (options.model, options.isa))
        load = capi.LoadOptions(model=model, isa=isa)
        capi.check(lib.bt_model_load(content, len(content), load, self.handle), origin)
        weakref.finalize(self, lib.bt_model_free, self.handle).atexit = False
        capi.check(lib.bt_model_describe(self.handle, self.info), origin)

    @default_float_modes()
    def tensors(self, describe: Callable[..., int], count: int, of: object = None) -> list[TensorInfo]:
        """`of` is a runner or a plan to ask in the model's place."""
        found = []
        for index in range(count):
            info = capi.TensorInfo()
            capi.check(describe(of or self.handle, index, info), self.origin)
            stored = (info.scale, info.zero_point, capi.dtype(info.stored_dtype)) if info.scale else ()
            shape = tuple(info.shape[: info.rank])
            axes = tuple(name and capi.text(name) for name in info.dims[: info.rank])
            tensor = TensorInfo(capi.text(info.name), shape, capi.dtype(info.dtype), *stored)
            found.append(replace(tensor, axes=axes) if any(axes) else tensor)
        return found

    def dims(self) -> list[Dim]:
        found, info = [], capi.DimInfo()
        for index in range(self.info.dims):
            capi.check(capi.library().bt_model_dim(self.handle, index, info), self.origin)
            found.append(Dim(capi.text(info.name), tuple(info.values[: info.count]), bool(info.padded)))
        return found

    def describe(self, plan: int) -> capi.ModelInfo:
        capi.check(capi.library().bt_model_describe(plan, info := capi.ModelInfo()), self.origin)
        return info

    def layers(self, plan: int | None = None) -> list[Kernel]:
        found, info = [], capi.LayerInfo()
        for index in range((self.describe(plan) if plan else self.info).layers):
            capi.check(capi.library().bt_model_layer(plan or self.handle, index, info), self.origin)
            found.append(Kernel(capi.text(info.name), capi.text(info.kernel), info.macs, info.multiplies))
        return found


class NativeEngine(Engine):
    def __init__(self, source: Path | bytes, options: EngineOptions) -> None:
        lib = capi.library()
        content, origin = (source, "artifact") if isinstance(source, bytes) else (read_bytes(source), source)
        self._model = model = LoadedModel(content, str(origin), options)
        self._threads, self._quantized = options.threads, options.quantized
        self.inputs = model.tensors(lib.bt_model_input, model.info.inputs)
        self.outputs = model.tensors(lib.bt_model_output, model.info.outputs)
        self.states = model.tensors(lib.bt_model_state, model.info.states)
        if options.all_tensors:
            self.tensors = model.tensors(lib.bt_model_tensor, model.info.tensors)
        self.recipe = capi.text(model.info.recipe) or None
        self.isa = capi.text(model.info.isa)
        self.dims = model.dims()
        self._described = {tuple(greatest(self.dims).values()): (self.inputs, self.outputs, self.tensors)}
        self._create_runner()
        self.memory: tuple[int, int] = (self._runner_info().bytes, model.info.weight_bytes)

    def run(self, feeds: Tensors, out: Tensors, *, raw: bool, timeout: float | None) -> Tensors:
        if not self.tensors:
            outputs = {info.name: _destination(info, raw, out.get(info.name)) for info in self.outputs}
            self._run(feeds, outputs.values(), capi.RunOptions(timeout=timeout) if timeout else None)
            return outputs
        stored = [_destination(info, raw=True) for info in self.tensors]
        options = capi.RunOptions(timeout=timeout or 0, tensors=_point((capi.Buffer * len(stored))(), stored))
        self._run(feeds, [_destination(info, raw=False) for info in self.outputs], options)
        return {t.name: x if raw else t.dequantize(x) for t, x in zip(self.tensors, stored, strict=True)}

    def profile(self, feeds: Tensors) -> list[LayerTime]:
        layers = self._model.layers(self._runner_info().plan)
        seconds = (ctypes.c_double * len(layers))()
        outputs = [_destination(info, raw=False) for info in self.outputs]
        self._run(feeds, outputs, capi.RunOptions(layer_seconds=seconds))
        timed = zip(layers, seconds, strict=True)
        return [LayerTime(kernel.layer, kernel.name, kernel.macs, time) for kernel, time in timed]

    def resize(self, sizes: Sizes) -> None:
        lib, model = capi.library(), self._model
        for name, size in sizes.items():
            if size != self._sizes[name]:
                self._call(lib.bt_runner_resize, name.encode(), size)
                self._sizes[name] = size
        if (key := tuple(self._sizes.values())) not in self._described:
            plan = self._runner_info().plan
            self._described[key] = (
                model.tensors(lib.bt_runner_input, model.info.inputs, self._handle),
                model.tensors(lib.bt_runner_output, model.info.outputs, self._handle),
                model.tensors(lib.bt_model_tensor, model.describe(plan).tensors, plan)
                if self.tensors
                else (),
            )
        self.inputs, self.outputs, self.tensors = self._described[key]

    def reset(self) -> None:
        self._call(capi.library().bt_runner_reset)

    def read_state(self) -> Tensors:
        content = (ctypes.c_char * self._model.info.state_bytes)()
        self._call(capi.library().bt_runner_read_state, content, len(content))
        return state_from_bytes(bytearray(content), self.states)

    def restore_state(self, state: Tensors) -> None:
        content = state_to_bytes(state)
        self._call(capi.library().bt_runner_restore_state, content, len(content))

    def clone(self) -> Self:
        other = copy.copy(self)
        other._create_runner()
        other.resize({})  # its lists are still at this engine's sizes
        return other

    def close(self) -> None:
        with self._busy:
            self._free()
            self._handle.value = None  # which a quick call that waits for the lock then finds

    def _create_runner(self) -> None:
        self._handle, self._busy = ctypes.c_void_p(), RunLock()
        self._sources, self._targets = ((capi.Buffer * len(side))() for side in (self.inputs, self.outputs))
        options = capi.RunnerOptions(threads=self._threads)
        status = capi.library().bt_runner_create(self._model.handle, options, self._handle)
        capi.check(status, self._model.origin)
        self._free = weakref.finalize(self, capi.library().bt_runner_free, self._handle)
        self._free.atexit = False  # a daemon thread may still be running on it
        self._sizes = greatest(self.dims)
        quick = not (self.tensors or self.dims)
        self.quick = QuickCall(self._handle, self._busy, self.inputs, self.outputs) if quick else None

    def _runner_info(self) -> capi.RunnerInfo:
        self._call(capi.library().bt_runner_describe, info := capi.RunnerInfo())
        return info

    def _call(self, function: Callable[..., int], *arguments: object) -> None:
        with self._busy:
            self._require_open()
            status = function(self._handle, *arguments)
        capi.check(status, self._model.origin)

    def _require_open(self) -> None:
        if not self._free.alive:
            raise BittrueError("this runner is closed. Create another.")

    def _run(self, feeds: Tensors, outputs: Iterable[NDArray[Any]], options: capi.RunOptions | None) -> None:
        if self._quantized:
            options = options or capi.RunOptions()
            options.quantized = 1
        with self._busy:
            self._require_open()
            sources = _point(self._sources, [feeds[info.name] for info in self.inputs])
            targets = _point(self._targets, outputs)
            status = capi.library().bt_run(
                self._handle, sources, len(sources), targets, len(targets), options
            )
        capi.check(status, self._model.origin)


def _destination(info: TensorInfo, raw: bool, offered: NDArray[Any] | None = None) -> NDArray[Any]:
    if offered is not None and offered.flags.carray:
        return offered
    return np.empty(info.shape, info.stored_dtype if raw and info.stored_dtype is not None else info.dtype)


def _point(buffers: Buffers, arrays: Iterable[NDArray[Any]]) -> Buffers:
    for index, array in enumerate(arrays):
        buffer = buffers[index]
        buffer.data, buffer.bytes = array.ctypes.data, array.nbytes
    return buffers
