"""Outputs whose size depends on the data.

Such an output is stored at its capacity, with zeros after its values. Another output, which has its name and
this suffix, holds its true shape.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

SUFFIX = ".extent"

Array = NDArray[Any]


def extents_among(names: Collection[str]) -> dict[str, str]:
    """For each output that has an extent, the extent's name."""
    return {name: name + SUFFIX for name in names if name + SUFFIX in names}


def trimmed(stored: Mapping[str, Array], extents: Mapping[str, str]) -> dict[str, Array]:
    """The outputs at their true shapes, and without the extents."""
    results = {name: array for name, array in stored.items() if name not in extents.values()}
    for name, extent in extents.items():
        results[name] = results[name][tuple(map(slice, stored[extent].tolist()))]
    return results


def padded(array: Array, shape: Sequence[int]) -> Array:
    """With zeros after it, up to `shape`. One that does not fit stays as it is."""
    if array.ndim != len(shape) or array.shape == tuple(shape) or np.greater(array.shape, shape).any():
        return array
    return np.pad(array, [(0, size - own) for size, own in zip(shape, array.shape, strict=True)])
