"""Finds the few strided views that a table of positions amounts to."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bittrue.compiler import layout
from bittrue.program import View

Places = NDArray[np.int64]
Box = tuple[range, ...]

MOST_ELEMENTS = 1 << 20  # for which a table is worth making
_SOURCE = 1 << 40  # a place is a source's number times this, plus an element's offset in its tensor


def places(view: View, source: int = 0) -> Places:
    """Where each element of the view is, marked as coming from this source."""
    table = np.array(source * _SOURCE + view.offset, np.int64)
    for size, stride in zip(view.shape, view.strides, strict=True):
        table = table[..., None] + np.arange(size) * stride
    return table


def pieces(table: Places, sources: Sequence[View], most: int) -> list[tuple[Box, View]] | None:
    """Boxes that cover `table`, each with the view of a source that it holds. None past `most` boxes."""
    found: list[tuple[Box, View]] = []
    waiting = [tuple(map(range, table.shape))]
    while waiting:
        if len(found) + len(waiting) > most:
            return None
        box = waiting.pop()
        part = np.asarray(table[tuple(slice(side.start, side.stop) for side in box)])
        if cut := _first_break(part):
            axis, at = cut
            waiting += [(*box[:axis], side, *box[axis + 1 :]) for side in (box[axis][at:], box[axis][:at])]
            continue
        source, offset = divmod(first := int(part.flat[0]), _SOURCE)
        strides = [int(part.take(min(1, n - 1), axis).flat[0]) - first for axis, n in enumerate(part.shape)]
        found.append((box, replace(sources[source], shape=part.shape, strides=tuple(strides), offset=offset)))
    return found


def boxed(view: View, box: Box) -> View:
    for axis, side in enumerate(box):
        view = layout.sliced(view, axis, side)
    return view


def _first_break(part: Places) -> tuple[int, int] | None:
    """An axis and an index at which to cut a table that is not one view."""
    rows = {axis: np.moveaxis(part, axis, 0).reshape(n, -1) for axis, n in enumerate(part.shape) if n > 1}
    steps = {axis: np.diff(row, axis=0) for axis, row in rows.items()}
    for axis, step in steps.items():  # between two sources
        if (jumps := (np.abs(step) > _SOURCE // 2).any(axis=1)).any():
            return axis, int(jumps.argmax()) + 1
    for axis, step in steps.items():  # at another stride
        if (changes := (step != step[0]).any(axis=1)).any():
            return axis, int(changes.argmax()) + 1
    return next(((axis, 1) for axis, step in steps.items() if (step != step[0, 0]).any()), None)
