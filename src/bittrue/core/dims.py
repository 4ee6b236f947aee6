"""Sizes that have names, and the values that a compiled model takes for them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral

from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts
from bittrue.core.limits import MAX_PLANS

Dims = Mapping[str, int | Sequence[int]]  # --dim: a value, or several, for each symbolic size
Sizes = dict[str, int]
Axes = tuple[str | None, ...]  # the name of each axis of an input or output; empty if none has one

UNPADDED = "unpadded"  # the section of a model's facts that says why a size takes only its listed values


@dataclass(frozen=True)
class Dim:
    """A named size of a compiled model."""

    name: str
    values: tuple[int, ...]  # those that have plans, from the least
    padded: bool  # whether it takes every value up to the greatest, or only those
    reason: str = field(default="", compare=False)  # why it is not padded, if the model says

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.values))
        if self.padded:
            return f"{self.name}: any size from 1 to {self.values[-1]}, padded to {listed}"
        if self.values[-1] == len(self.values):
            return f"{self.name}: only {listed}"
        return f"{self.name}: only {listed}, since {self.reason or 'padding could change an answer'}"

    def planned(self, size: int) -> int:
        """The value of the smallest plan that takes `size`."""
        if size in self.values or (self.padded and 0 < size < self.values[-1]):
            return next(value for value in self.values if value >= size)
        if self.padded:
            raise BittrueError(
                f"{self.name} is {size}, but the model takes from 1 to {self.values[-1]}. "
                "Cut the input, or compile with a greater --dim."
            )
        why = f", since {self.reason}" if self.reason else ""
        raise BittrueError(
            f"{self.name} is {size}, but the model takes only {', '.join(map(str, self.values))}{why}. "
            "Give such an input, or list its size in --dim."
        )


def explained(dims: Iterable[Dim], facts: Facts) -> list[Dim]:
    return [replace(dim, reason=str(facts.get(UNPADDED, {}).get(dim.name, ""))) for dim in dims]


def listed(dims: Dims | None) -> dict[str, tuple[int, ...]]:
    """Each name's values, from the least."""
    lists = {}
    for name, given in (dims or {}).items():
        values = list(given) if isinstance(given, Iterable) else [given]
        if not values or not all(isinstance(n, Integral) and type(n) is not bool and n > 0 for n in values):
            raise BittrueError(f"--dim {name}={given!r}: give whole sizes from 1, as in {name}=16,32,64.")
        lists[name] = tuple(sorted(set(map(int, values))))
    if (count := math.prod(map(len, lists.values()))) > MAX_PLANS:
        raise BittrueError(
            f"--dim asks for {count} plans, one for each combination, and the limit is {MAX_PLANS}. "
            "List fewer sizes."
        )
    return lists


def chosen(dims: Sequence[Dim], given: Dims | None) -> Sizes:
    """What --dim means for a compiled model. Of several values it takes the greatest."""
    sizes, names = {name: values[-1] for name, values in listed(given).items()}, [dim.name for dim in dims]
    for name in sizes:
        if name not in names:
            way_out = (
                f"Its names are {', '.join(map(repr, names))}"
                if names
                else "Its shapes are fixed: leave it out"
            )
            raise BittrueError(f"--dim: the compiled model has no size named {name!r}. {way_out}.")
    return sizes


def is_mask(name: str) -> bool:
    """Whether an input of this name tells values from padding."""
    return "mask" in name.lower()


def greatest(dims: Sequence[Dim]) -> Sizes:
    return {dim.name: dim.values[-1] for dim in dims}


def shape_at(shape: Sequence[int], axes: Axes, sizes: Mapping[str, int]) -> tuple[int, ...]:
    names = axes or [None] * len(shape)
    return tuple(sizes.get(name, n) if name else n for n, name in zip(shape, names, strict=True))
