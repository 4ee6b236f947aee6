"""What the model's graph proved about an output, as it was stored when the model was loaded."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts

PROBABLE = ("probability", "softmax")
SLACK = 0.1  # rounding can take a probability this far outside 0..1


class MismatchError(Exception):
    """Why the outputs are not what the recipe says, and the way out."""


class NoTaskError(BittrueError):
    """No task reads these outputs. Only work that needs their answers has to stop."""


@dataclass(frozen=True)
class OutputFacts:
    """Nothing is known by default, as in an artifact that was built before there were facts."""

    runs: tuple[tuple[int, str], ...] = ()  # how many columns in a row hold each kind of number
    whole: str = "other"  # the kind, if all hold the same
    axis: int | None = None  # of the columns or channels, from the end
    classes: int | None = None  # how many values its index can take
    box: tuple[int, ...] = ()  # the axis and the first of four columns, which as a box would be:
    units: str | None = None
    corners: bool = False

    @classmethod
    def of(cls, facts: Facts, name: str) -> Self:
        try:
            stored: Mapping[str, Any] = facts.get("outputs", {}).get("proofs", {}).get(name, {})
            holds = stored.get("holds", "other")
            runs = tuple((int(count), kind) for count, kind in re.findall(r"([0-9]{1,8}) (\w+)", holds))
            axis, classes = (int(stored[key]) if key in stored else None for key in ("axis", "classes"))
            box, whole = tuple(map(int, stored.get("box", ()))), "other" if runs else holds
            return cls(runs, whole, axis, classes, box, stored.get("units"), bool(stored.get("corners")))
        except (AttributeError, TypeError, ValueError) as error:
            raise BittrueError(f"the model's facts on {name!r} are damaged. Build it again.") from error

    def columns(self, width: int) -> list[str]:
        if sum(count for count, _ in self.runs) != width:
            return [self.whole] * width
        return [kind for count, kind in self.runs for _ in range(count)]


def values_of(kinds: Collection[str], name: str = "") -> str | None:
    """The recipe's key `values`, as far as the graph or else the output's name settles it."""
    live = {*kinds} - {"constant"}
    if live and live <= {*PROBABLE}:
        return "probabilities"
    if live == {"linear"} or "logit" in name.lower():
        return "logits"
    return "probabilities" if re.search(r"(?<![a-z])prob(s|a|as|abilit\w*)?(?![a-z])", name.lower()) else None


def check_probabilities(scores: NDArray[Any], way_out: str, *, bounded: bool = False) -> None:
    """Where the graph has `bounded` them, only a coarse scale can take them past 1."""
    low, high = np.fmin.reduce(scores, None, initial=0), np.fmax.reduce(scores, None, initial=0)
    if low < -SLACK or (high > 1 + SLACK and not bounded):
        raise MismatchError(
            f"a score is {low if low < -SLACK else high:.3g}, and so no probability. {way_out}"
        )
