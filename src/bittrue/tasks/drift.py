"""How far a stream's outputs are from another model's, and how that changes with time."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core import metrics
from bittrue.core.metrics import MAX_DB

PARTS = 60  # of the longest stream, in a curve
FAINT = 0.25  # the least energy that a frame of scores counts for, so that finding nothing is no noise


@dataclass(frozen=True)
class Drift:
    """One output, over whole streams."""

    name: str
    sqnr_db: float
    late_db: float  # the same signal over the error in the last quarter of the streams, the longest by itself
    judged_db: float | None  # the lower of the two, with an allowance for faint scores; None for classes
    max_error: float
    changed: float | None  # the share of scores that cross one half, or of integers that differ
    frames: list[int]  # where each part of the curve starts, counted from the start of a stream
    errors: list[float]  # the root mean square error in each part
    varying_db: float | None = None  # of what differs from the mean frame; None for scores and classes

    def holds(self, least_db: float) -> bool:
        return self.judged_db is None or self.judged_db >= least_db


def drift_of(name: str, streams: Iterable[tuple[NDArray[Any], NDArray[Any]]]) -> Drift:
    """From each stream's actual and expected frames. Only one stream is held at a time."""
    tally = DriftTally(name)
    for actual, expected in streams:
        tally.add(actual, expected)
    return tally.finish()


class DriftTally:
    def __init__(self, name: str) -> None:
        self._name, self._noises = name, list[NDArray[np.float64]]()
        self._signal = self._max_error = self._peak = 0.0
        self._values = self._changed = 0
        self._scores, self._integers = True, False
        self._first = self._sum = self._squares = np.zeros(
            1
        )  # of each value's distance from the first frame's

    def add(self, actual: NDArray[Any], expected: NDArray[Any]) -> None:
        """A whole stream, with its frames along the first axis."""
        self._integers = expected.dtype.kind in "biu" and expected.dtype != np.int16  # which is sound
        a, e = (x.astype(np.float64).reshape(len(x), -1) for x in (actual, expected))
        with np.errstate(all="ignore"):
            errors = np.where((a == e) | (np.isnan(a) & np.isnan(e)), 0, np.abs(a - e))
            errors[np.isnan(errors)] = np.inf
            self._noises.append(np.square(errors).sum(axis=1))
        self._signal += float(np.square(e[np.isfinite(e)]).sum())
        finite = np.nan_to_num(e, posinf=0, neginf=0)
        self._first = self._first if self._values else finite[0]
        self._sum = self._sum + (finite - self._first).sum(axis=0)
        self._squares = self._squares + np.square(finite - self._first).sum(axis=0)
        self._max_error = max(self._max_error, float(errors.max()))
        self._peak = max(self._peak, float(e.max()))
        self._scores &= bool(((e >= 0) & (e <= 1)).all())
        self._values += e.size
        self._changed += int(np.count_nonzero(a != e if self._integers else (a > 0.5) != (e > 0.5)))

    def finish(self) -> Drift:
        noises = np.concatenate(self._noises)
        signal, whole = self._signal / len(noises), float(noises.mean())
        ends = [each[len(each) * 3 // 4 :] for each in self._noises]
        late = max(float(np.concatenate(ends).mean()), float(max(ends, key=len).mean()))
        # An output that is always tiny may be no score at all, so its own peak bounds the allowance.
        counted = max(signal, min(FAINT, self._peak**2)) if self._scores else signal
        varying = float((self._squares / len(noises) - (self._sum / len(noises)) ** 2).sum())
        varies = varying > 1e-11 * signal and not (self._scores or self._integers)
        return Drift(
            self._name,
            metrics.sqnr(signal, whole, MAX_DB),
            metrics.sqnr(signal, late, MAX_DB),
            None if self._integers else metrics.sqnr(counted, max(whole, late), MAX_DB),
            self._max_error,
            self._changed / self._values if self._scores or self._integers else None,
            *_curve(self._noises, self._values // len(noises)),
            metrics.sqnr(varying, whole, MAX_DB) if varies else None,
        )


def _curve(noises: Sequence[NDArray[np.float64]], width: int) -> tuple[list[int], list[float]]:
    length = math.ceil(max(map(len, noises)) / PARTS)
    parts = np.concatenate([np.arange(len(each)) // length for each in noises])
    errors = np.sqrt(np.bincount(parts, np.concatenate(noises)) / np.bincount(parts) / width)
    return [part * length for part in range(len(errors))], errors.tolist()
