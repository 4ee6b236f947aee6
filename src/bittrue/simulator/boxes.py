"""Divides an operator's work, so that its temporary arrays stay small whatever the size of its tensors."""

import itertools
from collections.abc import Iterator, Sequence

Box = tuple[slice, ...]

ELEMENTS = 1 << 20


def boxes(shape: Sequence[int], cost: int = 1) -> Iterator[Box]:
    """Cover `shape` with boxes that need about ELEMENTS values each, where one position needs `cost`."""
    budget, cuts = ELEMENTS // cost, []
    for size in reversed(shape):
        step = max(min(budget, size), 1)
        cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
        budget //= size
    return itertools.product(*reversed(cuts))
