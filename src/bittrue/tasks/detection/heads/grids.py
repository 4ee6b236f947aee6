"""Outputs with a row for each cell of several grids, in whatever layout and order they were exported."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from bittrue.data.feeder import squeezed
from bittrue.data.framing import Pair
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.tasks.detection.boxes import Floats

_STRIDES = (2, 4, 8, 16, 32, 64, 128)
_RUNS = [_STRIDES[start:stop] for start in range(5) for stop in range(start + 1, len(_STRIDES) + 1)]


class Part(NamedTuple):
    """An output, seen as a table."""

    name: str
    rows: int
    width: int
    transposed: bool  # its columns come first, as channels do in NCHW

    def read(self, outputs: Tensors) -> Floats:
        values = outputs[self.name].astype(np.float32, copy=False)
        return values.reshape(self.width, self.rows).T if self.transposed else values.reshape(self.rows, -1)


Levels = tuple[tuple[Part, ...], ...]  # the finest grid first; the parts of each stand side by side


def arrangements(outputs: Sequence[TensorInfo], size: Pair) -> Iterator[Levels]:
    """Each way to read all outputs as one table. Many outputs are taken to share a layout."""
    if not outputs or any(len(info.shape) < 2 or 0 in info.shape for info in outputs):
        return
    few = len(outputs) <= 3
    for layouts in itertools.product((False, True), repeat=len(outputs) if few else 1):
        found = [_part(info, layout, size) for info, layout in zip(outputs, itertools.cycle(layouts))]
        if not all(found):
            continue
        parts = sorted(filter(None, found), key=lambda part: (-part.rows, part.width))
        levels = tuple(tuple(level) for _, level in itertools.groupby(parts, lambda part: part.rows))
        if len({tuple(part.width for part in level) for level in levels}) == 1:
            yield levels


def _part(info: TensorInfo, transposed: bool, size: Pair) -> Part | None:
    """None if its rows would be a map, but no stride's."""
    shape = info.shape[1:] if len(info.shape) > 2 and info.shape[0] == 1 else info.shape
    width, rows = (shape[0], shape[1:]) if transposed else (shape[-1], shape[:-1])
    if len(squeezed(rows)) > 1 and squeezed(rows) not in [_grid(size, stride) for stride in _STRIDES]:
        return None
    return Part(info.name, math.prod(rows), width, transposed)


def table(levels: Levels, outputs: Tensors) -> Floats:
    return np.vstack([np.hstack([part.read(outputs) for part in level]) for level in levels])


def strides_of(levels: Levels, size: Pair, anchors: int = 1) -> tuple[int, ...] | None:
    """Those whose grids have these rows: one grid for each level, or all in one."""
    rows = [level[0].rows for level in levels]
    for run in _RUNS:
        counts = [anchors * math.prod(_grid(size, stride)) for stride in run]
        if rows in (counts, [sum(counts)]):
            return run
    return None


@cache
def cells(strides: tuple[int, ...], size: Pair) -> tuple[Floats, Floats]:
    """For each row: its cell's column and row, and its stride."""
    places = [np.indices(_grid(size, stride), np.float32).reshape(2, -1)[::-1].T for stride in strides]
    return np.vstack(places), np.repeat(np.array(strides, np.float32), list(map(len, places)))[:, None]


def cell_count(size: Pair) -> int:
    """For messages: that of the usual strides."""
    return len(cells((8, 16, 32), size)[0])


def are_logits(scores: Floats) -> bool:
    """No rounding takes a probability this far below 0. One scale for boxes and scores can pass 1."""
    return bool((scores < -0.5).any())


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-logits.clip(-80, 80))))


def _grid(size: Pair, stride: int) -> Pair:
    return -(-size[0] // stride), -(-size[1] // stride)
