"""Outputs with a row for each cell of several grids, in whatever layout and order they were exported."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from bittrue.data.feeder import squeezed
from bittrue.data.image.framing import Pair
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.tasks.detection.boxes import Floats
from bittrue.tasks.detection.heads.head import HeadInfo
from bittrue.tasks.output_facts import MismatchError

_STRIDES = (2, 4, 8, 16, 32, 64, 128)
_COINCIDENCE = 200  # so few rows may be as many as some grids' cells by chance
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


def chosen(found: Iterable[Levels], keys: TaskKeys, model: HeadInfo, extra: int) -> Levels | None:
    """The layout that the recipe, the graph or the shapes give, or else the family's own.

    A row has `extra` columns besides the classes'.
    """

    def support(levels: Levels) -> tuple[int, ...]:
        parts = [(part, model.facts_of(part.name)) for level in levels for part in level]
        traced = [(bool(p.runs), (p.axis != -1) == part.transposed) for part, p in parts if p.axis]
        return (
            sum(runs and agrees for runs, agrees in traced),
            levels[0][0].rows > _COINCIDENCE and any(strides_of(levels, model.size, n) for n in (1, 3)),
            sum(part.width for part in levels[0]) == model.named + extra and model.named > 0,
            sum(agrees for _, agrees in traced) if len(parts) > 1 else 0,
            len({part.transposed for part, _ in parts}) == 1,
            levels[0][0].transposed == (keys.head == "yolov8"),
        )

    if keys.class_axis:
        first = keys.class_axis == "first"
        found = (levels for levels in found if max(levels[0], key=lambda p: p.width).transposed == first)
    return max(found, key=support, default=None)


def boxes_first(
    level: Sequence[Part],
    eligible: Sequence[Part],
    keys: TaskKeys,
    model: HeadInfo,
    usual: Sequence[Part] = (),
) -> tuple[Part, ...]:
    """`eligible` parts are wide enough to be the boxes, and `usual` ones as wide as they mostly are."""
    order = [info.name for info in model.tensors]
    left = sorted(eligible, key=lambda part: order.index(part.name))
    if keys.columns:
        left = [left[0 if keys.columns.index("box") < keys.columns.index("score") else -1]]
    for narrowed in (
        [part for part in left if model.facts_of(part.name).whole != "probability"],
        [part for part in left if sum(p.width for p in level if p != part) == model.named],
        [part for part in left if not re.search("score|cls|class|conf|logit|prob", part.name, re.I)],
        [part for part in left if re.search("box|reg|dis|loc", part.name, re.I)],
        usual,
    ):
        left = [part for part in left if part in narrowed] or left
    if len(left) > 1:
        raise MismatchError(
            f"cannot tell whether {left[0].name!r} or {left[1].name!r} holds the boxes. "
            'Set columns = ["box", "score"] for the first, or columns = ["score", "box"]'
        )
    return (left[0], *(part for part in level if part != left[0]))


def kinds_of(levels: Levels, model: HeadInfo) -> list[str]:
    """What each column holds, at every level."""
    each = [[kind for p in level for kind in model.facts_of(p.name).columns(p.width)] for level in levels]
    return [kinds[0] if len({*kinds}) == 1 else "other" for kinds in zip(*each, strict=True)]


def on_grids(levels: Levels, size: Pair) -> bool:
    """Whether the rows are a feature pyramid's. One grid alone may have as many by chance, as 100 or 300."""
    return any({16, 32} <= {*(strides_of(levels, size, anchors) or ())} for anchors in (1, 3))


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


def _grid(size: Pair, stride: int) -> Pair:
    return -(-size[0] // stride), -(-size[1] // stride)


def names(levels: Levels) -> list[str]:
    return [part.name for level in levels for part in level]
