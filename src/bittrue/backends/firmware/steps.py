"""Encodes operators as the words of runtime/firmware/step.h, and asks the C planner what each one needs."""

import ctypes
import functools
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.core.float_modes import default_float_modes
from bittrue.core.machine import library_path
from bittrue.program import Tensor, View, writer
from bittrue.program.ops import OPS, Op
from bittrue.program.tensors import DTYPES

ALIGNMENT = 16  # of the arena, and of each block in it or among the constants
_TYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
_Listener = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_uint64)


class Place(IntEnum):
    ARENA = 1
    CONSTANTS = 2
    PORT = 3


class _Event(IntEnum):
    """What runtime/firmware/planner.c reports while it prepares a step."""

    ALLOCATED = 0
    PACKED = 1
    PRECOMPUTED = 2
    FOUND_GEMM = 3
    FOUND_DEPTHWISE = 4
    SCRATCH = 5
    REPACKED = 6


class Kernel(NamedTuple):
    kind: str  # "gemm" or "depthwise"
    input: np.dtype[Any]
    weights: np.dtype[Any]

    @property
    def symbol(self) -> str:
        """The name of its descriptor in C."""
        return f"{self.kind}_{self.input.name}_{self.weights.name}"


class ConstantPool:
    """Blocks of constants, concatenated and deduplicated."""

    def __init__(self) -> None:
        self.content = bytearray()
        self._placed: dict[bytes, int] = {}

    def add(self, block: bytes) -> int:
        if block not in self._placed:
            self._placed[block] = len(self.content)
            self.content += block.ljust(aligned(len(block)), b"\0")
        return self._placed[block]

    def add_tensor(self, tensor: Tensor) -> int:
        assert tensor.data is not None
        return self.add(tensor.data.tobytes())


@dataclass
class Step:
    op: Op
    reads: list[View]  # the operands that the device holds: not those that were packed
    recorded: list[bytes | int] = field(default_factory=list)  # packed blocks and precomputed values
    scratch_bytes: int = 0  # with its plan, which is smaller on a device with shorter pointers
    kernels: set[Kernel] = field(default_factory=set)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def encode(op: Op, operator: int, place: Callable[[View], tuple[Place, int]]) -> list[int]:
    packed = writer.parameters_of(op)
    parameters = struct.unpack(f"<{len(packed) // 4}I", packed)
    words = [operator, len(op.views()), len(parameters), *parameters]
    for view in op.views():
        if view is None:
            words.append(0)
            continue
        space, where = place(view)
        (scale,) = struct.unpack("<I", struct.pack("<f", view.scale))
        strides = [stride if size > 1 else 0 for size, stride in zip(view.shape, view.strides, strict=True)]
        words += [space | _TYPE_NUMBERS[view.dtype] << 8 | len(view.shape) << 16, where, view.offset]
        words += [scale, view.zero_point, *view.shape, *strides]
    return [word % 2**32 for word in words]


@default_float_modes()
def prepare(op: Op) -> Step:
    """Run the operator's own `prepare`, as the device will."""
    pool, step = ConstantPool(), Step(op, op.reads())
    events: list[tuple[int, int, ctypes.Array[ctypes.c_char] | None]] = []

    def place(view: View) -> tuple[Place, int]:
        return (
            (Place.ARENA, 0) if view.tensor.data is None else (Place.CONSTANTS, pool.add_tensor(view.tensor))
        )

    def listen(event: int, value: int) -> int | None:
        block = ctypes.create_string_buffer(value) if event <= _Event.PACKED else None
        events.append((event, value, block))
        return None if block is None else ctypes.addressof(block)

    words = encode(op, OPS.index(type(op)), place)
    constants = ctypes.create_string_buffer(bytes(pool.content))
    if _planner().bt_plan_step((ctypes.c_uint32 * len(words))(*words), constants, _Listener(listen)):
        raise BittrueError(f"layer {op.name} is too large for firmware. Use a smaller --shape or --batch.")
    for event, value, block in events:
        if event in (_Event.ALLOCATED, _Event.SCRATCH):
            step.scratch_bytes += aligned(value)
        elif event in (_Event.PACKED, _Event.PRECOMPUTED):
            step.recorded.append(value if block is None else block.raw)
        elif event in (_Event.FOUND_GEMM, _Event.FOUND_DEPTHWISE):
            kind = "gemm" if event == _Event.FOUND_GEMM else "depthwise"
            step.kernels.add(Kernel(kind, DTYPES[value >> 8], DTYPES[value & 0xFF]))
        elif step.recorded:
            step.reads = [v for i, v in enumerate(op.views()) if v and i and not value >> i & 1]
    return step


def runtime_sources() -> Path:
    """They are installed beside the planner that was built from them."""
    return _library().parent / "runtime"


def _library() -> Path:
    return library_path("bittrue.backends.firmware", "planner")


@functools.cache
def _planner() -> ctypes.CDLL:
    return ctypes.CDLL(str(_library()))
