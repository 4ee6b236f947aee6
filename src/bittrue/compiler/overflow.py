"""Proofs that integer sums fit int32, whatever the input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.program.tensors import View


def sums_fit(x: View, weights: NDArray[Any], zero: NDArray[Any], bias: NDArray[Any] | None = None) -> bool:
    """Whether every output channel's sum does. `weights` has the channels on its first axis."""
    centred = weights.reshape(len(weights), -1).astype(np.int16) - zero[:, None]
    positive = centred.clip(min=0).sum(axis=1, dtype=np.int64)
    negative = centred.clip(max=0).sum(axis=1, dtype=np.int64)
    limits, total = np.iinfo(x.dtype), np.iinfo(np.int32)
    low, high = limits.min - x.zero_point, limits.max - x.zero_point
    start = 0 if bias is None else bias
    largest, smallest = start + high * positive + low * negative, start + low * positive + high * negative
    return bool(largest.max() <= total.max and smallest.min() >= total.min)
