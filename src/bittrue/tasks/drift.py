"""How far a stream's outputs are from another model's, and how that changes with time."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core.metrics import MAX_DB, ErrorStats, sqnr

PARTS = 60  # of the longest stream, in a curve
FAINT = 0.25  # the least energy that a frame of scores counts for, so that finding nothing is no noise
_BLOCK = 1 << 16  # values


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
    """From each stream's actual and expected frames."""
    pairs = list(streams)
    meter = DriftMeter(name, [len(expected) for _, expected in pairs])
    for actual, expected in pairs:
        block = max(_BLOCK // max(expected[0].size, 1), 1)
        for start in range(0, len(expected), block):
            meter.add(actual[start : start + block], expected[start : start + block])
    return meter.finish()


class DriftMeter:
    """Keeps one number for each frame of streams of these lengths."""

    def __init__(self, name: str, lengths: Sequence[int]) -> None:
        self._name, self._lengths, self._errors = name, lengths, ErrorStats()
        self._noises: list[NDArray[np.float64]] = []
        self._peak, self._values, self._changed = 0.0, 0, 0
        self._scores, self._integers = True, False
        self._first = self._sum = self._squares = np.zeros(
            1
        )  # of each value's distance from the first frame's

    def add(self, actual: NDArray[Any], expected: NDArray[Any]) -> None:
        """The next frames, along the first axis."""
        self._integers = expected.dtype.kind in "biu" and expected.dtype != np.int16  # which is sound
        a, e = (x.astype(np.float64).reshape(len(x), -1) for x in (actual, expected))
        self._noises.append(self._errors.add(a, e, len(e))[1])
        finite = np.nan_to_num(e, posinf=0, neginf=0)
        self._first = self._first if self._values else finite[0]
        self._sum = self._sum + (finite - self._first).sum(axis=0)
        self._squares = self._squares + np.square(finite - self._first).sum(axis=0)
        self._peak = max(self._peak, float(e.max()))
        self._scores &= bool(((e >= 0) & (e <= 1)).all())
        self._values += e.size
        self._changed += int(np.count_nonzero(a != e if self._integers else (a > 0.5) != (e > 0.5)))

    def finish(self) -> Drift:
        noises = np.concatenate(self._noises)
        streams = np.split(noises, np.cumsum(self._lengths)[:-1])
        signal, whole = self._errors.signal / len(noises), float(noises.mean())
        ends = [each[len(each) * 3 // 4 :] for each in streams]
        late = max(float(np.concatenate(ends).mean()), float(max(ends, key=len).mean()))
        # An output that is always tiny may be no score at all, so its own peak bounds the allowance.
        counted = max(signal, min(FAINT, self._peak**2)) if self._scores else signal
        varying = float((self._squares / len(noises) - (self._sum / len(noises)) ** 2).sum())
        varies = varying > 1e-11 * signal and not (self._scores or self._integers)
        return Drift(
            self._name,
            sqnr(signal, whole, MAX_DB),
            sqnr(signal, late, MAX_DB),
            None if self._integers else sqnr(counted, max(whole, late), MAX_DB),
            self._errors.max_error,
            self._changed / self._values if self._scores or self._integers else None,
            *_curve(streams, self._values // len(noises)),
            sqnr(varying, whole, MAX_DB) if varies else None,
        )


def _curve(noises: Sequence[NDArray[np.float64]], width: int) -> tuple[list[int], list[float]]:
    length = math.ceil(max(map(len, noises)) / PARTS)
    parts = np.concatenate([np.arange(len(each)) // length for each in noises])
    errors = np.sqrt(np.bincount(parts, np.concatenate(noises)) / np.bincount(parts) / width)
    return [part * length for part in range(len(errors))], errors.tolist()
