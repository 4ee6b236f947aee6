"""A classifier's answer: its five best classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.tasks.values import Answer

TOP = 5


@dataclass(frozen=True)
class Ranking(Answer):
    top: tuple[int, ...]  # best first; empty if a score is NaN
    scores: tuple[float, ...]

    @property
    def best(self) -> int | None:
        return self.top[0] if self.top else None


def rank(scores: NDArray[Any]) -> Ranking:
    """Of equal scores the lowest index wins, so a tie is never a free hit."""
    values = scores.astype(np.float64).ravel()
    if np.isnan(values).any():
        return Ranking((), ())
    top = np.argsort(-values, kind="stable")[:TOP]
    return Ranking(tuple(top.tolist()), tuple(values[top].tolist()))
