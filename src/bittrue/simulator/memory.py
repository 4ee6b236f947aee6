"""Reading and writing tensors, as stored values or as the float32 numbers that they stand for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.program import Tensor, View

Floats = NDArray[np.float32]
Index = tuple[slice | NDArray[Any], ...]


class Memory:
    """Gives each tensor its own array, so that a fault in the memory plan cannot hide here too."""

    def __init__(self) -> None:
        self._arrays: dict[Tensor, NDArray[Any]] = {}

    def __getitem__(self, view: View) -> NDArray[Any]:
        tensor = view.tensor
        if tensor.data is not None:
            return view.values()
        if tensor not in self._arrays:
            self._arrays[tensor] = np.zeros(tensor.size, tensor.dtype)
        return view.of(self._arrays[tensor])

    def __setitem__(self, view: View, stored: NDArray[Any]) -> None:
        self[view][...] = stored.reshape(view.shape)

    def release(self, tensor: Tensor) -> None:
        self._arrays.pop(tensor, None)

    def load(self, view: View, part: Index = ()) -> Floats:
        return decode(self[view][(*part, ...)], view)

    def store(self, view: View, values: Floats, part: Index = ()) -> None:
        if view.dtype.kind in "iu":
            values = values / np.float32(view.scale)
        target = self[view][(*part, ...)]
        target[...] = encode(values, view.dtype, view.zero_point).reshape(target.shape)


def decode(stored: NDArray[Any], view: View) -> Floats:
    values = stored.astype(np.float32)
    if view.dtype.kind in "iu":
        return (values - np.float32(view.zero_point)) * np.float32(view.scale)
    return values


def encode(values: Floats, dtype: np.dtype[Any], zero_point: int) -> NDArray[Any]:
    """Round to `dtype`, to nearest even."""
    if dtype.kind not in "iu":
        return np.where(np.isnan(values), np.float32(np.nan), values).astype(dtype)
    limits = np.iinfo(dtype)
    # The largest 32-bit and 64-bit integers are not float32 numbers, so stop at the one below.
    high = limits.max - zero_point if dtype.itemsize <= 2 else np.nextafter(np.float32(limits.max), 0)
    clamped = np.clip(np.where(np.isnan(values), np.float32(0), values), limits.min - zero_point, high)
    return np.asarray(np.rint(clamped) + np.float32(zero_point)).astype(dtype)
