"""A TFLite graph's tensors and operators, and the views through which ONNX's axes are found in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Shape = tuple[int, ...]
Piece = tuple[int, int]  # a size and a stride

NHWC = (0, 2, 3, 1)


class Quantization(NamedTuple):
    bits: int  # 8 or 16, always signed
    scale: float
    zero_point: int = 0

    @classmethod
    def over(cls, low: float, high: float, bits: int) -> "Quantization":
        """For a constant, whose values are all known."""
        low, high = min(low, 0), max(high, 0)
        if bits == 16:
            return cls(16, max(-low, high) / 32767 or 1)
        scale = (high - low) / 255 or 1
        return cls(8, scale, round(-low / scale) - 128)

    @classmethod
    def fixed(cls, low: float, high: float, bits: int) -> "Quantization":
        """As TFLite prescribes for a bounded function."""
        if bits == 16:
            return cls(16, max(-low, high) / 32768)
        return cls(8, scale := (high - low) / 256, round(-low / scale) - 128)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"int{self.bits}")

    @property
    def limits(self) -> tuple[float, float]:
        steps = np.iinfo(self.dtype)
        return (steps.min - self.zero_point) * self.scale, (steps.max - self.zero_point) * self.scale

    def widened(self, bits: int) -> "Quantization":
        """One that holds all of these values exactly."""
        return self if bits == self.bits else Quantization(16, self.scale / 128)

    def narrowed(self) -> "Quantization":
        """One of 8 bits with this range."""
        if self == SCORES:
            return Quantization.fixed(0, 1, 8)
        return self if self.bits == 8 else Quantization(8, self.scale * 256)

    def stored(self, values: ArrayLike) -> NDArray[Any]:
        steps, rounded = np.iinfo(self.dtype), np.rint(np.asarray(values, np.float64) / self.scale)
        return np.asarray(np.clip(rounded + self.zero_point, steps.min, steps.max), self.dtype)


SCORES = Quantization.fixed(0, 1, 16)  # what an int16 LOGISTIC or SOFTMAX gives


@dataclass(eq=False)
class Tensor:
    name: str
    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    data: NDArray[Any] | None = None
    scales: NDArray[Any] | None = None  # of weights or a bias, along `axis`
    axis: int = 0

    @classmethod
    def of(cls, name: str, shape: Sequence[int], quantization: Quantization | None) -> "Tensor":
        return cls(name, tuple(shape), quantization.dtype if quantization else np.dtype("f4"), quantization)

    @classmethod
    def constant(cls, name: str, values: ArrayLike, quantization: Quantization | None) -> "Tensor":
        data = quantization.stored(values) if quantization else np.asarray(values, np.float32)
        return cls(name, data.shape, data.dtype, quantization, data)

    @classmethod
    def indices(cls, name: str, values: ArrayLike) -> "Tensor":
        data = np.asarray(values, np.int32)
        return cls(name, data.shape, data.dtype, None, data)

    def like(self, name: str, shape: Sequence[int]) -> "Tensor":
        return Tensor(name, tuple(shape), self.dtype, self.quantization)


@dataclass(frozen=True, eq=False)
class Operator:
    code: str  # a key of BUILTINS
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    options: dict[str, Any]


@dataclass(frozen=True)
class View:
    """An ONNX tensor. Its elements, in their order, are those of `tensor` that `pieces` walk through.

    So reshapes and transposes cost nothing until an operator needs an order that the tensor lacks.
    """

    tensor: Tensor
    shape: Shape
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, tensor: Tensor, shape: Sequence[int], order: Sequence[int] | None = None) -> "View":
        """`tensor` holds the axes of `shape` in this order."""
        order = list(range(len(shape)) if order is None else order)
        strides = {axis: math.prod(shape[a] for a in order[at + 1 :]) for at, axis in enumerate(order)}
        return cls(tensor, tuple(shape), _merged([(size, strides[a]) for a, size in enumerate(shape)]))

    @property
    def quantization(self) -> Quantization | None:
        return self.tensor.quantization

    @property
    def is_dense(self) -> bool:
        return len(self.pieces) < 2

    def reshaped(self, shape: Sequence[int]) -> "View":
        return replace(self, shape=tuple(shape))

    def transposed(self, perm: Sequence[int]) -> "View | None":
        """None if an axis ends in the middle of a piece that it does not divide."""
        if (axes := self._by_axis()) is None:
            return None
        pieces = _merged([piece for axis in perm for piece in axes[axis]])
        return View(self.tensor, tuple(self.shape[axis] for axis in perm), pieces)

    def is_stored_as(self, order: Sequence[int]) -> bool:
        return (moved := self.transposed(order)) is not None and moved.is_dense

    def order(self) -> Shape:
        """The order of its axes that moves the least. Channels are last wherever that is free."""
        rank, axes = len(self.shape), self._by_axis()
        if rank == 4 and self.is_stored_as(NHWC):
            return NHWC
        if axes is None or self.is_dense:
            return tuple(range(rank))
        return tuple(sorted(range(rank), key=lambda a: -max((s for _, s in axes[a]), default=math.inf)))

    def order_ending_in(self, last: int) -> Shape:
        return (*(axis for axis in self.order() if axis != last), last)

    def positions(self) -> NDArray[np.int64]:
        """Where each element is in the tensor."""
        steps = np.ix_(*(np.arange(size) * stride for size, stride in self.pieces))
        return np.asarray(sum(steps), np.int64).reshape(self.shape)

    def _by_axis(self) -> list[list[Piece]] | None:
        waiting, axes = list(self.pieces), []
        for left in self.shape:
            own = []
            while left > 1:
                size, stride = waiting.pop(0)
                taken = min(size, left)
                if size % taken or left % taken:
                    return None
                if taken < size:
                    waiting.insert(0, (size // taken, stride))
                own.append((taken, stride * size // taken))
                left //= taken
            axes.append(own)
        return axes


def aligned(shape: Shape, other: Shape) -> Shape:
    """With as many axes as `other`, as broadcasting sees it."""
    return (*[1] * (len(other) - len(shape)), *shape)


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def _merged(pieces: Sequence[Piece]) -> tuple[Piece, ...]:
    merged: list[Piece] = []
    for size, stride in pieces:
        if merged and merged[-1][1] == size * stride:
            merged[-1] = merged[-1][0] * size, stride
        elif size > 1:
            merged.append((size, stride))
    return tuple(merged)
