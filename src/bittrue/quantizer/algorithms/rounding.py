"""Rounding a layer's weights to int8 so that its output changes least.

Each column's rounding error is passed on to the columns still to be rounded, in the measure that their
inputs are correlated: GPTQ (Frantar et al., 2022), in the form that needs one Cholesky factor and no inverse.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from bittrue.program.bounds import LANE_LIMIT
from bittrue.quantizer.layers import Floats

Lanes = NDArray[np.intp]  # for each column, the int16 lane in which its product is summed
BLOCK = 64


@dataclass(frozen=True)
class Feedback:
    """How rounding errors travel, for each group of a layer."""

    order: NDArray[np.intp]  # columns, as they are rounded
    gains: Floats  # [g, j, k]: how much of the j-th error is added to the k-th column, for j < k
    cost: Floats  # [g, k]: the output variance left by a unit error in the k-th

    @classmethod
    def of(cls, covariance: Floats) -> "Feedback":
        """`covariance` is (group, column, column), and positive definite."""
        diagonal = np.einsum("gkk->k", covariance)
        backwards = np.argsort(diagonal, kind="stable")  # so the columns of most variance are rounded first
        permuted = covariance.take(backwards, axis=1).take(backwards, axis=2)
        if len(permuted) == 1:  # NumPy would work in float64
            lower = scipy.linalg.cholesky(permuted[0].T, overwrite_a=True, check_finite=False).T[None]
        else:
            lower = np.linalg.cholesky(permuted).astype(np.float32)
        pivots = np.einsum("gkk->gk", lower).copy()
        lower /= pivots[:, None, :]
        return cls(backwards[::-1], lower[:, ::-1, ::-1], pivots[:, ::-1] ** 2)


def least_scales(rows: Floats, lanes: Lanes | None) -> Floats:
    """For each row, the least scale at which no weight and no lane overflows once rounded to nearest."""
    largest: Floats = np.abs(rows).max(axis=2) / 127
    if lanes is None:
        return largest
    size = np.bincount(lanes).max()
    members = np.full((lanes.max() + 1) * size, len(lanes))  # short lanes are filled from a column of zeros
    order = np.argsort(lanes, kind="stable")
    members[lanes[order] * size + np.arange(len(lanes)) - np.searchsorted(lanes[order], lanes[order])] = order
    padded = np.pad(rows, ((0, 0), (0, 0), (0, 1)))
    above, total = np.zeros((2, *rows.shape[:2], lanes.max() + 1), np.float32)
    for columns in members.reshape(-1, size).T:
        total += (weights := padded.take(columns, axis=2))
        above += np.maximum(weights, 0, out=weights)
    fullest: Floats = np.maximum(above, above - total).max(axis=2) / np.float32(LANE_LIMIT - (size - 1) / 2)
    return np.maximum(largest, fullest)


def round_rows(
    steps: Floats, lanes: Lanes | None, feedback: Feedback | None
) -> tuple[NDArray[np.int8], Floats]:
    """Round `steps`, the weights over their scales. A weight that would overfill its lane is clipped.

    With `feedback`, also returns the variance that this adds to each row's output.
    """
    if feedback is None:
        return np.rint(steps).clip(-127, 127).astype(np.int8), np.zeros(steps.shape[:2], np.float32)
    wanted = np.ascontiguousarray(steps.swapaxes(1, 2)[:, feedback.order])  # (group, column, row)
    groups, width, count = wanted.shape
    errors, rounded = np.zeros_like(wanted), np.empty(wanted.shape, np.int8)
    lane_of = [0] if lanes is None else lanes[feedback.order].tolist()
    above = np.full((max(lane_of) + 1, groups, count), LANE_LIMIT, np.float32)  # the room left in each lane
    below, variance = -above, np.zeros((groups, count), np.float32)
    for start in range(0, width, BLOCK):
        gains = np.ascontiguousarray(feedback.gains[:, : start + BLOCK, start : start + BLOCK].swapaxes(1, 2))
        block = wanted[:, start : start + BLOCK] + gains[:, :, :start] @ errors[:, :start]
        values = np.empty_like(block)
        for offset in range(block.shape[1]):
            k, aim = start + offset, block[:, offset]
            aim += (gains[:, offset, None, start:k] @ errors[:, start:k])[:, 0]
            value = np.rint(aim, out=values[:, offset])
            if lanes is None:
                np.minimum(np.maximum(value, -127, out=value), 127, out=value)
            else:
                least, most = below[lane_of[k]], above[lane_of[k]]
                np.maximum(value, np.maximum(least, -127), out=value)
                np.minimum(value, np.minimum(most, 127), out=value)
                most -= np.maximum(value, 0)
                least -= np.minimum(value, 0)
            np.subtract(wanted[:, k], value, out=errors[:, k])
        rounded[:, feedback.order[start : start + BLOCK]] = values
        block -= values
        variance += (feedback.cost[:, None, start : start + BLOCK] @ np.square(block, out=block))[:, 0]
    return rounded.swapaxes(1, 2), variance
