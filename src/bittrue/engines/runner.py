"""One way to run a model, whatever executes it."""

from __future__ import annotations

import contextlib
import copy
import math
import os
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bittrue.core import facts
from bittrue.core.dims import Dims, Sizes, chosen, explained, greatest
from bittrue.core.errors import BittrueError, few
from bittrue.core.extents import extents_among, trimmed
from bittrue.core.files import StrPath, is_source_model, read_bytes, suffix_of
from bittrue.core.formats import naming_foreign
from bittrue.core.installed import needing_all
from bittrue.core.options import Importing, keywords, method_takes
from bittrue.engines.base import Engine, EngineOptions, RunnerRequest, TensorInfo, Tensors, unaliased
from bittrue.engines.feedback import with_state
from bittrue.engines.locks import RunLock
from bittrue.engines.native import LayerTime, NativeEngine

if TYPE_CHECKING:
    from bittrue.program import Artifact

# Each engine's class, which is imported on first use, and the suffix of the files that it is the default for.
ENGINES: dict[str, tuple[str, str | None]] = {
    "native": ("bittrue.engines.native:NativeEngine", ".btm"),
    "simulator": ("bittrue.engines.simulator:SimulatorEngine", None),
    "remote": ("bittrue.engines.remote:RemoteEngine", None),
    "onnxruntime": ("bittrue.engines.onnxruntime:OnnxRuntimeEngine", ".onnx"),
    "openvino": ("bittrue.engines.openvino:OpenVinoEngine", ".xml"),
    "litert": ("bittrue.engines.litert:LiteRtEngine", ".tflite"),
    "paddlelite": ("bittrue.engines.workers:PaddleLiteEngine", ".nb"),
    "mindspore": ("bittrue.engines.workers:MindSporeEngine", ".ms"),
    "qnn": ("bittrue.engines.workers:QnnEngine", None),
    "rknn": ("bittrue.engines.workers:RknnEngine", None),
}
MAX_THREADS = 256
_OWN_ENGINES = ("native", "simulator", "remote")  # those that run artifacts
_UNGUARDED = contextlib.nullcontext()
_CLOSED = "this runner is closed. Create another."


class Runner:
    """A loaded model, which serves one `run` at a time.

    The native engine and the simulator compile an ONNX or a .tflite file as it stands.

    A model that was compiled with `dims` may take several sizes, which the attribute `dims` lists. Each run
    follows its arrays. `inputs`, `outputs` and `tensors` are at `sizes`: the greatest, or those given here.

    `state` maps outputs to the inputs that they feed in the next run, where the model does not say so itself.
    The runner keeps those tensors, from zero, and lists them in `states`. It is then one stream.

    With `quantized`, an input that the model quantizes may also be given in its `stored_dtype`.
    """

    engine: str
    isa: str | None  # the kernel set in use
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    tensors: Sequence[TensorInfo]  # with `all_tensors`: every tensor, in graph order
    states: Sequence[TensorInfo]  # what it keeps from run to run
    extents: list[TensorInfo]  # the true shapes of outputs whose size depends on the data
    recipe: str | None  # the model's own, as TOML
    _quick: Callable[[object, Tensors | None], Tensors | None] | None

    @method_takes(RunnerRequest)
    def __init__(self, request: RunnerRequest) -> None:
        if not 1 <= request.threads <= MAX_THREADS:
            raise BittrueError(f"threads is {request.threads}. Choose from 1 to {MAX_THREADS}.")
        source, dims, options = (
            request.source,
            request.dims,
            EngineOptions(**keywords(EngineOptions, request)),
        )
        self._quantized = request.quantized
        self.engine = _engine_name(source, request.engine, request.via)
        self._engine: Engine = with_state(_open(self.engine, source, options), request.state)
        recipe, self.facts = facts.split(self._engine.recipe)
        self.states, self.dims = self._engine.states, explained(self._engine.dims, self.facts)
        self._sizing = RunLock()  # from choosing a run's sizes to its end
        self._list_tensors(greatest(self.dims))
        self._aliases = self._engine.aliases
        self.recipe, self.isa, self.caveat = recipe or None, self._engine.isa, self._engine.caveat
        self.tables = self._engine.tables
        self._find_quick()
        if dims and suffix_of(source) == ".btm":
            try:
                self.resize(dims)
            except BittrueError:
                self.close()
                raise

    def resize(self, dims: Dims) -> None:
        """List `inputs`, `outputs` and `tensors` at these sizes. `run` needs no such call."""
        sizes = self.sizes | chosen(self.dims, dims)
        with self._sizing:
            self._take(sizes)
            self._list_tensors(sizes)

    def run(
        self,
        feeds: Mapping[str, ArrayLike],
        out: Tensors | None = None,
        *,
        raw: bool = False,
        timeout: float | None = None,
        trim: bool = True,
    ) -> Tensors:
        """Run once, and return the outputs by name, or every tensor if `all_tensors` was set.

        `raw` returns quantized tensors in their `stored_dtype`. Results are written into the arrays of
        `out`, where it has them. `timeout` is in seconds.

        An output whose size depends on the data is cut to that size, unless `trim` is false or `all_tensors`
        was set. It then has its shape in `outputs`, with zeros after its values, and `extents` come too.

        With `states`, a run that fails leaves them as they were. NaN or infinity in a frame, or in the state
        that it gives, is a `NotFiniteError`.
        """
        if self._quick and not raw and timeout is None and (results := self._quick(feeds, out)):
            return results
        if timeout is not None and not timeout > 0:
            raise BittrueError(f"timeout is {timeout}. Give a positive number of seconds, or None.")
        with self._sizing if self.dims else _UNGUARDED:
            checked, out = self._checked(feeds), unaliased(out, self._aliases) if out else {}
            self._check_destinations(out, checked, raw)
            results = self._engine.run(checked, out, raw=raw, timeout=timeout)
        for name, array in out.items():
            if results[name] is not array:
                array[...] = results[name]
        results = results | out
        if trim and self._extents and not self.tensors:
            results = trimmed(results, self._extents)
        return _Aliased(results, self._aliases) if self._aliases else results

    def profile(self, feeds: Mapping[str, ArrayLike]) -> list[LayerTime]:
        """Run once, and time each layer."""
        with self._sizing:
            return self._native("profiling").profile(self._checked(feeds))

    def reset(self) -> None:
        """Start a new stream: set the state to zero."""
        self._open_engine().reset()

    def read_state(self) -> Tensors:
        """A copy of the state, by the names in `states`."""
        return self._open_engine().read_state()

    def restore_state(self, state: Mapping[str, ArrayLike]) -> None:
        """Carry on from what `read_state` gave, on any runner of this model."""
        names = [info.name for info in self.states]
        if not isinstance(state, Mapping) or set(state) != set(names):
            raise BittrueError(f"the model's state is {_listed(names)}. Pass a dict with an array for each.")
        arrays = {name: np.asarray(state[name]) for name in names}
        for info in self.states:
            _check(arrays[info.name], info, info.dtype)
        self._open_engine().restore_state(arrays)

    @property
    def memory(self) -> tuple[int, int]:
        """All the bytes of this runner with its arena, and of the model that it shares with its clones."""
        if isinstance(self._engine, _Closed) and self._engine.memory:
            return self._engine.memory
        return self._native("measuring memory").memory

    @property
    def device_seconds(self) -> float | None:
        """How long the latest run took on a remote device, without the time to reach it."""
        return self._engine.device_seconds

    def clone(self) -> Self:
        """A runner for another thread or stream, on the same copy of the weights. Its state is zero."""
        other = copy.copy(self)
        other._engine = self._native("cloning").clone()
        other._sizing = RunLock()
        other._find_quick()
        return other

    def close(self) -> None:
        """Release the threads, the device and the weights. Clones keep theirs."""
        engine, self._engine = self._engine, _Closed(self._engine)
        self._quick = None
        engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _list_tensors(self, sizes: Sizes) -> None:
        self.sizes, self.inputs, self.tensors = sizes, self._engine.inputs, self._engine.tensors
        ports = {info.name: info for info in self._engine.outputs}
        self._extents = {
            name: extent
            for name, extent in extents_among(ports).items()
            if ports[extent].shape == (len(ports[name].shape),) and ports[extent].dtype == np.int64
        }
        self.extents = [ports.pop(name) for name in self._extents.values()]
        self.outputs = list(ports.values()) if self.extents else self._engine.outputs

    def _take(self, sizes: Sizes) -> None:
        for dim in self.dims:
            dim.planned(sizes[dim.name])
        self._open_engine().resize(sizes)

    def _find_quick(self) -> None:
        quick = self._engine.quick if isinstance(self._engine, NativeEngine) and not self._extents else None
        self._quick = quick.run if quick else None

    def _open_engine(self) -> Engine:
        if isinstance(self._engine, _Closed):
            raise BittrueError(_CLOSED)
        return self._engine

    def _native(self, purpose: str) -> NativeEngine:
        if not isinstance(engine := self._open_engine(), NativeEngine):
            ways_out = {"remote": "Leave out --via", "simulator": "Use --engine native"}
            way_out = ways_out.get(
                self.engine, "Use --engine native on an artifact, an ONNX or a .tflite file"
            )
            raise BittrueError(f"{purpose} needs the native engine, not {self.engine}. {way_out}.")
        return engine

    def _checked(self, feeds: Mapping[str, ArrayLike]) -> Tensors:
        names = [info.name for info in self.inputs]
        if not isinstance(feeds, Mapping):
            raise BittrueError(
                f"the model's inputs are {_listed(names)}. Pass a dict with an array for each."
            )
        feeds = unaliased(feeds, self._aliases) if self._aliases else feeds
        if feeds.keys() != set(names):
            raise BittrueError(
                f"the model's inputs are {_listed(names)}, not {_listed(feeds)}. Pass an array for each."
            )
        checked = {name: np.asarray(feeds[name]) for name in names}
        if self.dims:
            self._take(self.sizes | _sizes_of(checked, self.inputs))
        for info in self._open_engine().inputs:
            array = checked[info.name]
            quantized = info.stored_dtype is not None and array.dtype == info.stored_dtype
            if quantized and array.dtype != info.dtype and not self._quantized:
                raise BittrueError(
                    f"{info.name!r} is {info.dtype}, but the array is {array.dtype}. Preprocess pixels as "
                    "the model expects. If these are quantized with the input's scale, give Runner "
                    "quantized=True."
                )
            _check(array, info, array.dtype if quantized else info.dtype)
            direct = array.flags.c_contiguous and array.flags.aligned
            checked[info.name] = array if direct else array.copy()
        return checked

    def _check_destinations(self, out: Tensors, feeds: Tensors, raw: bool) -> None:
        if not out:
            return
        known = {info.name: info for info in (*self._engine.tensors, *self._engine.outputs)}
        others = list(feeds.values())
        for name, array in out.items():
            if name not in known:
                raise BittrueError(
                    f"out has {name!r}, but the outputs are {_listed(o.name for o in self.outputs)}."
                )
            info = known[name]
            _check(array, info, info.stored_dtype if raw and info.stored_dtype is not None else info.dtype)
            if not array.flags.writeable or any(np.may_share_memory(array, other) for other in others):
                raise BittrueError(f"out[{name!r}] is read-only or overlaps another array. Pass a fresh one.")
            others.append(array)


class _Aliased(dict[str, NDArray[Any]]):
    """Results that also answer to their other names."""

    def __init__(self, results: Tensors, aliases: Mapping[str, str]) -> None:
        super().__init__(results)
        self._aliases = aliases

    def __missing__(self, name: str) -> NDArray[Any]:
        return self[self._aliases[name]]


class _Closed(Engine):
    """Takes an engine's place, so that its memory goes though the runner is still referenced."""

    def __init__(self, engine: Engine) -> None:
        self.device_seconds = engine.device_seconds
        self.memory: tuple[int, int] | None = getattr(engine, "memory", None)

    def run(self, feeds: Tensors, out: Tensors, *, raw: bool, timeout: float | None) -> Tensors:
        raise BittrueError(_CLOSED)


def _listed(names: Iterable[str]) -> str:
    return f"[{few(map(repr, names))}]"


def _sizes_of(feeds: Tensors, inputs: Sequence[TensorInfo]) -> Sizes:
    found: dict[str, tuple[int, str]] = {}
    for info in inputs:
        shape = feeds[info.name].shape
        for name, size in zip(info.axes, shape, strict=True) if len(shape) == len(info.axes) else ():
            if name and (first := found.setdefault(name, (size, info.name)))[0] != size:
                raise BittrueError(
                    f"{name} is {first[0]} in {first[1]!r}, and {size} in {info.name!r}. Give both one size."
                )
    return {name: size for name, (size, _) in found.items()}


def _check(array: NDArray[Any], info: TensorInfo, dtype: np.dtype[Any]) -> None:
    if array.shape != info.shape:
        way_out = "Transpose or reshape it" if array.size == math.prod(info.shape) else "Pass that shape"
        raise BittrueError(
            f"{info.name!r} has shape {info.shape}, but the array has {array.shape}. {way_out}."
        )
    if array.dtype != dtype:
        raise BittrueError(
            f"{info.name!r} is {dtype}, but the array is {array.dtype}. Convert it with astype."
        )


def _engine_name(source: StrPath | Artifact | bytes, engine: str | None, via: str | None) -> str:
    if via is not None:
        if engine not in (None, "native", "remote"):
            raise BittrueError(f"--via runs the model on a device, not on {engine}. Leave out one of them.")
        return "remote"
    by_suffix = {suffix: name for name, (_, suffix) in ENGINES.items() if suffix}
    if engine is None:
        engine = by_suffix.get(suffix_of(source))
    if engine is None:
        with naming_foreign(source):
            read_bytes(str(source))  # a wrong path is the likelier fault
            raise BittrueError(
                f"{source!s}: a model's name ends in {', '.join(by_suffix)}. Or name its --engine."
            )
    if engine not in ENGINES:
        raise BittrueError(f"there is no engine {engine!r}. Choose from {', '.join(ENGINES)}.")
    return engine


def _open(name: str, source: StrPath | Artifact | bytes, options: EngineOptions) -> Engine:
    with needing_all(f"the {name} engine"):
        create = pkgutil.resolve_name(ENGINES[name][0])
    suffix = suffix_of(source)
    if suffix == ".btm" and name not in _OWN_ENGINES:
        raise BittrueError(f"{name} cannot run an artifact. Use the engine native or simulator.")
    if suffix == ".btm" and (options.shapes or options.batch or options.outputs or options.constants):
        raise BittrueError("an artifact's shapes and outputs are fixed. Choose them when compiling it.")
    named = suffix in (".btm", ".onnx") and name in (*_OWN_ENGINES, "onnxruntime")
    if options.dims and not named:
        raise BittrueError(f"the {name} engine cannot fix this model's sizes by name. Use --shape for --dim.")
    if suffix == ".btm" and options.state:
        raise BittrueError("an artifact's state is fixed. Give --state when compiling it.")
    if is_source_model(source) and name in _OWN_ENGINES:
        with needing_all(f"compiling {source!s}"):
            source = _compiled(Path(str(source)), options)
    with naming_foreign(source) if name in _OWN_ENGINES else _UNGUARDED:
        engine: Engine = create(
            Path(source) if isinstance(source, str | os.PathLike) else content_of(source), options
        )
    return engine


def content_of(source: StrPath | Artifact | bytes) -> bytes:
    """The bytes of a model's file, or of an artifact in memory."""
    if isinstance(source, str | os.PathLike):
        return read_bytes(source)
    if isinstance(source, bytes | bytearray | memoryview):
        if source[:1] == b"\x08":
            raise BittrueError("these bytes look like ONNX, and not like an artifact. Give the file's path.")
        return bytes(source)
    if isinstance(source, int) or not hasattr(source, "to_bytes"):
        with naming_foreign(source):
            raise BittrueError(
                f"a model cannot be a {type(source).__name__}. Give a path, an Artifact or its bytes."
            )
    return source.to_bytes()


def _compiled(path: Path, options: EngineOptions) -> Artifact:
    from bittrue import compiler
    from bittrue.engines.planning import build_plans
    from bittrue.graph.shape_variants import load_variants
    from bittrue.program import Artifact

    model, variants = load_variants(compiler.load, path, **keywords(Importing, options))
    return Artifact([build_plans(model, variants, path.stem)])
