"""Seeded stand-ins for a model's inputs, where there are no samples."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core.dims import is_mask


def random_inputs(
    ports: Iterable[tuple[str, Sequence[int], np.dtype[Any]]], *, index: int = 0, index_bytes: int = 4
) -> dict[str, NDArray[Any]]:
    """Values for each (name, shape, type). Floats are normal, and a mask hides nothing.

    Integers of `index_bytes` or more may be indices, for which few values are safe, so they all are `index`.
    Narrower ones span their type, but for zero, since they may be divisors.
    """
    random, feeds = np.random.default_rng(0), {}
    for name, shape, dtype in ports:
        values: NDArray[Any]
        if dtype.kind == "b" or is_mask(name):
            values = np.ones(shape)
        elif dtype.kind not in "iu":
            values = random.standard_normal(shape, np.float32)
        elif dtype.itemsize >= index_bytes:
            values = np.full(shape, index)
        else:
            values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
            values = np.where(values == 0, 1, values)
        feeds[name] = np.asarray(values).astype(dtype)
    return feeds
