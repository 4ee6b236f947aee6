"""Tensors, and the strided views through which operators read and write them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Shape = tuple[int, ...]

# By ONNX's type numbers, which the file format and the C interface share.
DTYPES: dict[int, np.dtype[Any]] = {
    1: np.dtype(np.float32),
    2: np.dtype(np.uint8),
    3: np.dtype(np.int8),
    4: np.dtype(np.uint16),
    5: np.dtype(np.int16),
    6: np.dtype(np.int32),
    7: np.dtype(np.int64),
    10: np.dtype(np.float16),
    16: np.dtype(ml_dtypes.bfloat16),
}
FLOAT32, UINT8, INT8, UINT16, INT16, INT32, INT64, FLOAT16, BFLOAT16 = DTYPES.values()


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(eq=False)
class Tensor:
    """A block of memory. `shape` is the ONNX shape, and memory holds its axes in the order `perm`."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    perm: Shape
    scale: float = 0.0  # 0 unless quantized. For reports: operators use their views' scales.
    zero_point: int = 0
    data: NDArray[Any] | None = None  # a constant's values
    offset: int = 0  # bytes from the start of the arena

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def whole(self) -> "View":
        """All of the tensor, with its axes in ONNX's order."""
        stored = dense_strides([self.shape[axis] for axis in self.perm])
        strides = tuple(stored[self.perm.index(axis)] for axis in range(len(self.shape)))
        return View(self, self.shape, strides, 0, self.scale or 1.0, self.zero_point)


@dataclass(frozen=True)
class View:
    """Elements of a tensor. An integer among them stands for (stored - zero_point) * scale."""

    tensor: Tensor
    shape: Shape
    strides: Shape  # in elements, as is the offset
    offset: int = 0
    scale: float = 1.0
    zero_point: int = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tensor.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether the elements follow each other in row-major order."""
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    def of(self, memory: NDArray[Any]) -> NDArray[Any]:
        """These elements of the tensor's memory, in place."""
        width = self.dtype.itemsize
        strides = [stride * width for stride in self.strides]
        return np.ndarray(
            self.shape, self.dtype, memory.reshape(-1).view(np.uint8), self.offset * width, strides
        )

    def values(self) -> NDArray[Any]:
        """A constant's stored values."""
        if self.tensor.data is None:
            raise ValueError(f"{self.tensor.name!r} is not a constant")
        return self.of(self.tensor.data)

    def transpose(self, perm: Sequence[int]) -> Self:
        shape, strides = (tuple(sizes[axis] for axis in perm) for sizes in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> View:
    data = np.asarray(values, dtype, order="C")
    return Tensor("", data.dtype, data.shape, tuple(range(data.ndim)), data=data).whole()
