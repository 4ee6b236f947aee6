"""Numbers that follow from how many elements a selection found.

Each is kept as a table with an entry for every possible count. So its largest value is known, and so is it
that `n + (10 - n)` is always 10.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import Array


class UnboundedError(Exception):
    """Why a node's result cannot be given a capacity."""


@dataclass(frozen=True, eq=False)
class CountTable:
    count: ir.Value  # a float32 scalar
    entries: Array  # along its first axis, by the count


Size = int | CountTable


def combine(function: Callable[..., Array | int], *sizes: Size) -> Size:
    """`function` of the sizes, entry by entry."""
    counts = {size.count for size in sizes if isinstance(size, CountTable)}
    if len(counts) > 1:
        raise UnboundedError("it mixes the counts of two selections")
    entries = np.asarray(
        function(*(size.entries if isinstance(size, CountTable) else size for size in sizes))
    )
    return int(entries.flat[0]) if (entries == entries.flat[0]).all() else CountTable(counts.pop(), entries)


def capacity(size: Size) -> int:
    return int(size.entries.max()) if isinstance(size, CountTable) else size


def same(a: Size, b: Size) -> bool:
    return combine(np.equal, a, b) == 1


def broadcast(shapes: Sequence[Sequence[Size]]) -> list[Size]:
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and not same(size, result[axis]):
                raise UnboundedError("its inputs' shapes agree only for some data")
    return result
