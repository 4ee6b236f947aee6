"""The bounds on weights that admit the fastest byte products. They change speed, never results.

The quantizer rounds weights to meet one, and the loader finds which they meet. A test holds the two equal.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Bound = Literal["octet", "quad", "pair", "none"]
# How many words of four weights are summed in the same two int16 lanes.
WORDS: dict[Bound, int] = {"octet": 4, "quad": 2, "pair": 1}

LANE_LIMIT = 128  # 255 * 128 is the most that an int16 lane holds


def lanes(length: int, bound: Bound) -> NDArray[np.intp]:
    """For each weight of a (ky, kx, channel) row, the int16 lane in which its product is summed."""
    k = np.arange(length)
    return k // (4 * WORDS[bound]) * 2 + k // 2 % 2


def tightest_bound(rows: NDArray[Any]) -> Bound:
    """The best bound met by integer weights with one (ky, kx, channel) row for each output."""
    padded = np.pad(rows.astype(np.int16), ((0, 0), (0, -rows.shape[1] % 16))).ravel()
    if padded.max() > 127:
        return "none"
    sums = [side[0::2] + side[1::2] for side in (np.maximum(padded, 0), np.maximum(-padded, 0))]
    met: Bound = "none"
    for bound in reversed(WORDS):  # each joins the lanes of two runs of the one before
        if max(side.max() for side in sums) > LANE_LIMIT:
            break
        words = (side.view(np.int32) for side in sums)  # two lanes at a time, too small to carry
        met, sums = bound, [(w[0::2] + w[1::2]).view(np.int16) for w in words if bound != "octet"]
    return met
