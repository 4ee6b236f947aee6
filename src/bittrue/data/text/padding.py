"""Which values of a tensor belong to padding. They mean nothing, and so count in no comparison."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core.layouts import SAMPLES, TOKENS, Layouts, factors
from bittrue.engines.base import Tensors

Mask = NDArray[np.bool_]  # (samples, tokens); false for padding


@dataclass(frozen=True)
class TokenPadding:
    """The padding of one batch or of several in a row. A tensor has some only where the graph proves so."""

    mask: Mask | None = None
    layouts: Layouts | None = None
    batch: int = 1

    def real(self, name: str, shape: tuple[int, ...]) -> NDArray[np.bool_] | None:
        """Where a tensor holds no padding, or None if that is everywhere."""
        layout = (self.layouts or {}).get(name, ())
        if self.mask is None or TOKENS not in layout or self.mask.all():
            return None
        layout = layout if SAMPLES in layout else (SAMPLES, *layout)
        batch, (count, length) = 1 if layout[0] == SAMPLES else self.batch, self.mask.shape
        sizes = (-(-count // batch), *factors(layout, batch, length))
        if math.prod(sizes) != math.prod(shape):
            return None
        filled = np.pad(self.mask, ((0, -count % batch), (0, 0)), "edge")  # as a short batch is
        step, *indices = np.indices(sizes, sparse=True)
        rows, found = step * batch + indices[layout.index(SAMPLES)], np.ones(sizes, bool)
        for kind, tokens in zip(layout, indices, strict=True):
            if kind == TOKENS:
                found &= filled[rows, tokens]
        return found.reshape(shape)

    def removed(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        """The values that count; in one row, if any were left out."""
        where = self.real(name, array.shape)
        return array if where is None else array[where]

    def zeroed(self, tensors: Tensors) -> Tensors:
        places = {name: self.real(name, array.shape) for name, array in tensors.items()}
        return {
            name: array if (where := places[name]) is None else np.where(where, array, array.dtype.type(0))
            for name, array in tensors.items()
        }
