"""Runs a model on whatever is behind a command: a board, an emulator or another Python."""

import contextlib
import json
import math
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core.dims import Dim, Sizes, greatest
from bittrue.core.errors import BittrueError, NotFiniteError, RunTimeoutError
from bittrue.core.files import StrPath, read_bytes
from bittrue.core.limits import MAX_RANK, MAX_TENSOR_BYTES
from bittrue.engines.base import (
    ONLY_OUTPUTS,
    Engine,
    EngineOptions,
    TensorInfo,
    Tensors,
    state_from_bytes,
    state_to_bytes,
)
from bittrue.engines.link import Link, as_text
from bittrue.engines.locks import RunLock
from bittrue.program import DTYPES

VERSION = b"1"
TEXT_BYTES = 1 << 16
DESCRIPTION_BYTES = 1 << 26
GRACE_SECONDS = 5.0  # past a run's timeout, for the device to finish a layer and say so
FAILURES = {"error": BittrueError, "timeout": RunTimeoutError, "value": NotFiniteError}
DTYPE_NAMES = {dtype.name: dtype for dtype in DTYPES.values()}


class RemoteEngine(Engine):
    """The host's side of docs/spec/remote-protocol.md."""

    def __init__(self, source: StrPath | bytes, options: EngineOptions) -> None:
        model = source if isinstance(source, bytes) else read_bytes(source)
        self._source = "the model" if isinstance(source, bytes) else str(source)
        self._all_tensors = options.all_tensors
        self._busy = RunLock()
        self._link = Link(self._command(options))
        try:
            self._load(model, options)
        except BaseException:
            self.close()
            raise

    def _command(self, options: EngineOptions) -> Sequence[str]:
        try:
            words = _words(options.via or "")
        except ValueError as error:
            raise BittrueError(f"--via: {error}. Quote the command as you would in a shell.") from error
        if not words:
            raise BittrueError('the remote engine needs a command. Pass --via "ssh board ./bittrue-run".')
        return words

    def _load(self, model: bytes, options: EngineOptions) -> None:
        self._link.send("hello", VERSION)
        if (version := self._answer("ready", TEXT_BYTES)) != VERSION:
            self._link.garbage(version)
        for setting, value in ("threads", options.threads), ("isa", options.isa), ("name", options.model):
            if value is not None:
                self._link.send(setting, str(value).encode())
        for name, shape in (options.shapes or {}).items():
            self._link.send("shape", f"{name}={','.join(map(str, shape))}".encode())
        self._link.send("load", model)
        try:
            answer = self._answer("model", DESCRIPTION_BYTES)
        except BittrueError as error:
            if self._source not in str(error):  # some runtimes crash on a damaged file
                error.add_note(f"It was loading {self._source}. Check that file too.")
            raise
        self.recipe, self.isa, self.caveat = self._describe(answer)
        self._sizes = greatest(self.dims)

    def _describe(self, answer: bytearray) -> list[str | None]:
        """Take the lists of a description, and return its recipe, its isa and its caveat."""
        try:
            described = json.loads(answer)
            self.inputs = [_tensor_info(t) for t in described["inputs"]]
            self.outputs = [_tensor_info(t) for t in described["outputs"]]
            self.states = [_tensor_info(t) for t in described.get("states", ())]
            self.dims = [_dim(each) for each in described.get("dims", ())]
            tensors = [_tensor_info(t) for t in described.get("tensors", ())]
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            self._link.garbage(answer)
        named = {name for info in self.inputs for name in info.axes if name}
        if not self.outputs or named != {dim.name for dim in self.dims}:
            self._link.garbage(answer)
        if self._all_tensors:
            if not tensors:
                raise BittrueError(f"{self._source}: this engine shows only outputs. {ONLY_OUTPUTS}.")
            self.tensors = tensors
        return [str(described.get(key) or "") or None for key in ("recipe", "isa", "caveat")]

    def resize(self, sizes: Sizes) -> None:
        with self._turn():
            for name, size in sizes.items():
                if size != self._sizes[name]:
                    self._link.send("dim", f"{name}={size}".encode())
                    self._describe(self._answer("model", DESCRIPTION_BYTES))
                    self._sizes[name] = size

    def run(self, feeds: Tensors, out: Tensors, *, raw: bool, timeout: float | None) -> Tensors:
        with self._turn():
            results = self._exchange(feeds, raw, timeout)
        if self._all_tensors and not raw:
            return {info.name: info.dequantize(results[info.name]) for info in self.tensors}
        return results

    def reset(self) -> None:
        self.restore_state({})

    def read_state(self) -> Tensors:
        if not self.states:
            return {}
        size = sum(info.nbytes for info in self.states)
        with self._turn():
            self._link.send("read", b"")
            if len(payload := self._answer("state", size)) != size:
                self._link.garbage(b"state %d\n" % len(payload))
        return state_from_bytes(payload, self.states)

    def restore_state(self, state: Tensors) -> None:
        if self.states:
            with self._turn():
                self._link.send("restore", state_to_bytes(state))
                self._seconds()

    def close(self) -> None:
        self._link.close()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._busy:
            try:
                yield
            except BittrueError:
                raise
            except BaseException:
                self.close()  # interrupted part way: the next request would read this one's answer
                raise

    def _exchange(self, feeds: Tensors, raw: bool, timeout: float | None) -> Tensors:
        want = "tensors" if self._all_tensors else "raw" if raw else "outputs"
        patience = None if timeout is None else timeout + GRACE_SECONDS
        for info in self.inputs:
            self._link.send("input", feeds[info.name].tobytes())
        self._link.send("run", f"{want} {timeout or 0:.9g}".encode())
        results = {
            info.name: self._tensor(info, stored=want != "outputs", patience=patience)
            for info in self.tensors or self.outputs
        }
        self.device_seconds = self._seconds()
        return results

    def _answer(self, kind: str, limit: int, patience: float | None = None) -> bytearray:
        got, payload = self._link.receive({kind: limit} | dict.fromkeys(FAILURES, TEXT_BYTES), patience)
        if got != kind:
            raise FAILURES[got](f"{self._source} on `{self._link.name}`: {as_text(payload)}")
        return payload

    def _tensor(self, info: TensorInfo, *, stored: bool, patience: float | None) -> NDArray[Any]:
        dtype = info.stored_dtype if stored and info.stored_dtype is not None else info.dtype
        size = math.prod(info.shape) * dtype.itemsize
        if len(payload := self._answer("tensor", size, patience)) != size:
            self._link.garbage(b"tensor %d\n" % len(payload))
        return np.frombuffer(payload, dtype).reshape(info.shape)

    def _seconds(self) -> float:
        payload = self._answer("done", TEXT_BYTES)
        if not payload.isdigit() or len(payload) > 20:
            self._link.garbage(payload)
        return int(payload) / 1e9


def _dim(fields: Any) -> Dim:
    values = sorted(map(int, fields["values"]))
    if min(values) < 1:
        raise ValueError("impossible size")
    return Dim(str(fields["name"]), tuple(values), bool(fields["padded"]))


def _words(command: str) -> list[str]:
    """As a shell splits it, except that on Windows a backslash is a part of a path."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", "" if sys.platform == "win32" else "\\"
    return list(lexer)


def _tensor_info(fields: Any) -> TensorInfo:
    shape, dtype = tuple(int(n) for n in fields["shape"]), DTYPE_NAMES[fields["dtype"]]
    if len(shape) > MAX_RANK or min(shape, default=1) < 0 or math.prod(shape) > MAX_TENSOR_BYTES:
        raise ValueError("impossible shape")
    axes = tuple(str(name) if name else None for name in fields.get("dims", ()))
    axes = axes if any(axes) and len(axes) == len(shape) else ()
    if not (scale := float(np.float32(fields.get("scale", 0)))):
        return TensorInfo(str(fields["name"]), shape, dtype, axes=axes)
    stored = DTYPE_NAMES[fields["stored_dtype"]]
    return TensorInfo(str(fields["name"]), shape, dtype, scale, int(fields["zero_point"]), stored, axes)
