"""What every engine offers to `Runner`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bittrue.core.dims import Axes, Dim, Sizes
from bittrue.core.float_modes import default_float_modes
from bittrue.core.options import EngineName, Keyword, Loading

if TYPE_CHECKING:
    from bittrue.core.files import StrPath
    from bittrue.program import Artifact

Tensors = dict[str, NDArray[Any]]
T = TypeVar("T")

ONLY_OUTPUTS = "Leave out --all-tensors, or give `verify` --outputs-only"


@dataclass(frozen=True)
class TensorInfo:
    """A tensor as the ONNX model sees it.

    A quantized one is held as `stored_dtype`, and its value is (stored - zero_point) * scale.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float | None = None
    zero_point: int | None = None
    stored_dtype: np.dtype[Any] | None = None
    axes: Axes = ()  # for an input or output with named sizes: each axis's name, or None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @default_float_modes()
    def dequantize(self, stored: NDArray[Any]) -> NDArray[Any]:
        """The values that `stored` stands for."""
        if self.scale is None:
            return stored
        return np.asarray((stored.astype(np.float32) - (self.zero_point or 0)) * np.float32(self.scale))


@dataclass(frozen=True, kw_only=True)
class EngineOptions(Loading):
    """`Runner`'s keywords."""

    all_tensors: Annotated[bool, Keyword("`run` returns every tensor, not only the outputs.")] = False


@dataclass(frozen=True)
class _Source:
    source: Annotated["StrPath | Artifact | bytes", Keyword("A model's file, or an artifact or its bytes.")]


@dataclass(frozen=True)
class RunnerRequest(EngineOptions, _Source):
    """`Runner`'s arguments. `source` is in a base class, so that it comes before `engine`."""

    engine: EngineName = None


def unaliased(values: Mapping[str, T], aliases: Mapping[str, str]) -> dict[str, T]:
    return {aliases.get(name, name): value for name, value in values.items()}


def state_to_bytes(state: Tensors) -> bytes:
    """A state as the C runtime takes it."""
    return b"".join(array.tobytes() for array in state.values())


def state_from_bytes(content: bytearray, states: Sequence[TensorInfo]) -> Tensors:
    state, at = {}, 0
    for info in states:
        state[info.name] = np.ndarray(info.shape, info.dtype, content, at).copy()
        at += info.nbytes
    return state


class Engine(ABC):
    """One way to run a model. Built as `Engine(source, options)` from a path or an artifact's bytes."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    tensors: Sequence[TensorInfo] = ()  # with all_tensors: every tensor, in graph order
    states: Sequence[TensorInfo] = ()  # what it keeps between runs; it then has the three methods for that
    pairs: Mapping[str, str] = {}  # or the state that its model declares, and that `Runner` must keep for it
    dims: Sequence[Dim] = ()  # its named sizes; it then has `resize`, and starts at their greatest
    recipe: str | None = None  # the preprocessing recipe and the model's facts, as an artifact stores them
    isa: str | None = None  # the kernel set in use
    caveat: str | None = None  # what its results must say, such as that a simulator gave them
    tables: Mapping[str, int] = {}  # the rows of the table that an input indexes, where that is known
    aliases: Mapping[str, str] = {}  # other names for inputs and outputs
    device_seconds: float | None = None  # the latest run, as timed where it ran, if that was elsewhere

    @abstractmethod
    def run(self, feeds: Tensors, out: Tensors, *, raw: bool, timeout: float | None) -> Tensors:
        """Run once, and return the outputs, or all tensors, by name.

        `Runner` has checked names, shapes and types, and made the arrays contiguous. An engine may
        write into the arrays of `out`; `Runner` copies what it returns elsewhere.
        """

    def resize(self, sizes: Sizes) -> None:  # noqa: B027
        """Take these sizes from now on, and list its tensors at them. `Runner` has checked each."""

    def reset(self) -> None:  # noqa: B027
        """Set the state to zero."""

    def read_state(self) -> Tensors:
        return {}

    def restore_state(self, state: Tensors) -> None:  # noqa: B027
        """`Runner` has checked `state`, and put it in the order of `states`."""

    def close(self) -> None:  # noqa: B027 - most engines hold nothing to release
        """Release threads and processes."""
