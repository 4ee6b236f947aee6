"""runtime/include/bittrue.h, for ctypes."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import (
    POINTER,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bittrue.core.errors import BittrueError, NotFiniteError, RunTimeoutError
from bittrue.core.installed import needing_all
from bittrue.core.limits import MAX_PLANS, MAX_RANK
from bittrue.core.machine import library_path

_ERRORS = {6: RunTimeoutError, 8: NotFiniteError}
BFLOAT16 = 16
_CODES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 10: "f2"}
DTYPES: dict[int, np.dtype[Any]] = {number: np.dtype(code) for number, code in _CODES.items()}


class Sized(ctypes.Structure):
    """A struct that starts with its own size."""

    _fields_: ClassVar[Sequence[tuple[str, Any]]] = (("size", c_size_t),)

    def __init__(self, **fields: object) -> None:
        super().__init__(ctypes.sizeof(self), **fields)


class LoadOptions(Sized):
    _fields_ = (("model", c_char_p), ("isa", c_char_p))


class ModelInfo(Sized):
    _fields_ = (
        *((name, c_char_p) for name in ("name", "version", "recipe", "isa")),
        ("id", c_uint32),
        *((name, c_size_t) for name in ("inputs", "outputs", "tensors", "layers")),
        ("arena_bytes", c_size_t),
        ("weight_bytes", c_size_t),
        ("states", c_size_t),
        ("state_bytes", c_size_t),
        ("dims", c_size_t),
        ("plans", c_size_t),
    )


class TensorInfo(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("rank", c_size_t),
        ("shape", c_size_t * MAX_RANK),
        ("dtype", c_int),
        ("bytes", c_size_t),
        ("stored_dtype", c_int),
        ("stored_bytes", c_size_t),
        ("scale", c_float),
        ("zero_point", c_int32),
        ("dims", c_char_p * MAX_RANK),
    )


class DimInfo(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("count", c_size_t),
        ("values", c_size_t * MAX_PLANS),
        ("padded", c_size_t),
    )


class LayerInfo(Sized):
    _fields_ = (("name", c_char_p), ("kernel", c_char_p), ("macs", c_uint64), ("multiplies", c_uint64))


class ConvShape(Sized):
    _fields_ = (
        *((name, c_size_t) for name in ("batch", "groups", "inputs", "outputs")),
        *((name, c_size_t * 2) for name in ("out", "kernel", "strides", "dilations")),
    )


class RunnerOptions(Sized):
    _fields_ = (("threads", c_size_t),)


class RunnerInfo(Sized):
    _fields_ = (("bytes", c_size_t), ("plan", c_void_p))


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t))


class RunOptions(Sized):
    _fields_ = (
        ("timeout", c_double),
        ("tensors", POINTER(Buffer)),
        ("layer_seconds", POINTER(c_double)),
        ("quantized", c_size_t),
    )


class Frame(Sized):
    _fields_ = (
        ("format", c_int),
        *((name, c_size_t) for name in ("width", "height")),
        ("pixels", c_void_p),
        *((name, c_size_t) for name in ("bytes", "stride")),
        ("chroma", c_void_p),
        ("chroma_bytes", c_size_t),
    )


class ResizeOptions(Sized):
    _fields_ = (
        *((name, c_int) for name in ("filter", "format")),
        *((name, c_size_t) for name in ("width", "height", "left", "top", "columns", "rows", "stride")),
        ("scratch", Buffer),
    )


def library_file() -> Path:
    return library_path("bittrue.native", "bittrue")


@functools.cache
def library() -> ctypes.CDLL:
    lib = ctypes.CDLL(str(library_file()))
    lib.bt_last_error.restype = lib.bt_isa_name.restype = c_char_p
    lib.bt_model_free.restype = lib.bt_runner_free.restype = None
    lib.bt_isa_name.argtypes = [c_size_t]
    lib.bt_model_load.argtypes = [c_char_p, c_size_t, POINTER(LoadOptions), POINTER(c_void_p)]
    lib.bt_model_describe.argtypes = [c_void_p, POINTER(ModelInfo)]
    for name in (
        "model_input",
        "model_output",
        "model_state",
        "model_tensor",
        "runner_input",
        "runner_output",
    ):
        getattr(lib, f"bt_{name}").argtypes = [c_void_p, c_size_t, POINTER(TensorInfo)]
    lib.bt_model_layer.argtypes = [c_void_p, c_size_t, POINTER(LayerInfo)]
    lib.bt_runner_create.argtypes = [c_void_p, POINTER(RunnerOptions), POINTER(c_void_p)]
    lib.bt_model_dim.argtypes = [c_void_p, c_size_t, POINTER(DimInfo)]
    lib.bt_runner_describe.argtypes = [c_void_p, POINTER(RunnerInfo)]
    lib.bt_runner_resize.argtypes = [c_void_p, c_char_p, c_size_t]
    for function in (lib.bt_runner_read_state, lib.bt_runner_restore_state):
        function.argtypes = [c_void_p, c_void_p, c_size_t]
    lib.bt_run.argtypes = [
        c_void_p,
        POINTER(Buffer),
        c_size_t,
        POINTER(Buffer),
        c_size_t,
        POINTER(RunOptions),
    ]
    return lib


def check(status: int, origin: str) -> None:
    if status:
        raise _ERRORS.get(status, BittrueError)(f"{origin}: {text(library().bt_last_error())}")


def dtype(number: int) -> np.dtype[Any]:
    if number == BFLOAT16:
        with needing_all("a bfloat16 tensor"):
            import ml_dtypes  # running an artifact otherwise needs only NumPy

        brain_float: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return brain_float
    return DTYPES[number]


def text(value: bytes) -> str:
    return value.decode(errors="replace")
