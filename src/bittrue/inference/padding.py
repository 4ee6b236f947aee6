"""Keeping padding out of statistics: the tokens that fill a text up, and the bars of a letterbox."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bittrue.engines.base import Tensors
from bittrue.inference.loop import Batch

Floats = NDArray[np.float32]


class Padding:
    """That of one batch. Its methods take any tensor that a model computes from the batch."""

    def __init__(self, batch: Batch) -> None:
        self._feeds, self._tokens = batch.feeds, batch.feeder.padding(batch.mask)

    def zeroed(self, tensors: Tensors) -> Tensors:
        """With zeros at padded tokens, which then add to neither signal nor noise."""
        return self._tokens.zeroed(tensors)

    def refilled(self, name: str, x: Floats) -> Floats:
        """With the values of real tokens, repeated, in place of those of padded ones."""
        if (where := self._tokens.real(name, x.shape)) is None:
            return x
        result = x.copy()
        result[~where] = np.resize(x[where], np.count_nonzero(~where))
        return result

    def real_rows(self, name: str, x: Floats) -> Floats:
        """Of a matrix that may have a row for each token."""
        where = self._tokens.real(name, x.shape)
        return x if where is None or not where.any() else x[where.any(axis=1)]

    def channel_means(self, name: str, x: Floats) -> Floats:
        """Along axis 1. A letterbox's bars are left out: their pixels all round alike, and are many."""
        x = self.refilled(name, x)
        if x.ndim == 4 and self._inside_bars:
            spans = zip(self._inside_bars, x.shape[2:], strict=True)
            rows, columns = (slice(int(start * size), math.ceil(end * size)) for (start, end), size in spans)
            x = x[:, :, rows, columns]
        means: Floats = x.reshape(*x.shape[:2], -1).mean(axis=(0, 2))
        return means

    @cached_property
    def _inside_bars(self) -> list[tuple[float, float]]:
        """The image's rows and its columns, as fractions. Empty if the batch holds no image."""
        x, *others = self._feeds.values()
        if others or x.ndim != 4 or min(x.shape[1], x.shape[3]) > 4:
            return []
        x = x if x.shape[1] <= 4 else np.moveaxis(x, 3, 1)
        differs = (x != x[:, :, -1:, -1:]).any(axis=(0, 1))
        if not differs.any():
            return []
        lines = differs.any(axis=1), differs.any(axis=0)
        return [(line.argmax() / len(line), 1 - line[::-1].argmax() / len(line)) for line in lines]
