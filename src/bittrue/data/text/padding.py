"""Which values of a tensor belong to padding. They mean nothing, and so count in no comparison."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.engines.base import Tensors

Mask = NDArray[np.bool_]  # (samples, tokens); false for padding

_FOR_EACH_TOKEN = re.compile(r"start|(?<![a-z])end|token", re.I)
_ROWS = re.compile(r"hidden|embed", re.I)


def real(name: str, shape: tuple[int, ...], mask: Mask | None, *, rows: bool = False) -> Mask | None:
    """Where a tensor holds no padding, or None if that is everywhere.

    An axis runs over the tokens if it has their number. Where several have, as in attention, all count,
    which leaves out too much and never too little. With `rows`, the last of three axes is a width.
    """
    if mask is None or mask.all():
        return None
    count, length = mask.shape
    if shape == mask.shape:  # or an embedding that happens to be as wide
        return mask if _FOR_EACH_TOKEN.search(name) else None
    if len(shape) == 2:
        return np.broadcast_to(mask.reshape(-1, 1), shape) if shape[0] == mask.size else None
    if len(shape) == 3 and shape[:2] == (length, count) and length != count:
        return np.broadcast_to(mask.T[..., None], shape)
    axes = [axis for axis in range(1, len(shape)) if shape[axis] == length]
    if not axes or shape[0] % count:
        return None
    masks, found = mask.repeat(shape[0] // count, axis=0), np.ones(shape, bool)
    for axis in axes[:1] if len(shape) == 3 and (rows or _ROWS.search(name)) else axes:
        found &= np.expand_dims(masks, [other for other in range(1, len(shape)) if other != axis])
    return found


def without_padding(name: str, array: NDArray[Any], mask: Mask | None) -> NDArray[Any]:
    """The values that count; in one row, if any were left out."""
    where = real(name, array.shape, mask)
    return array if where is None else array[where]


def blanked(tensors: Tensors, mask: Mask | None) -> Tensors:
    """Outputs, with zeros for their padding."""
    places = {name: real(name, array.shape, mask, rows=True) for name, array in tensors.items()}
    return {
        name: array if (where := places[name]) is None else np.where(where, array, array.dtype.type(0))
        for name, array in tensors.items()
    }
