"""How far a streamed model is from float. Its errors come back through its state, so it is held closer."""

from dataclasses import replace

import numpy as np

from bittrue.quantizer.observing.streams import StreamSamples
from bittrue.quantizer.searching.distance import STATES, Distance, Gauge
from bittrue.quantizer.searching.judge import Judge, Verdict
from bittrue.tasks.drift import LEAST_DB, Drift, drift_of

NEAR_DB = 32  # the margin over LEAST_DB is for streams that calibration did not see
SCORES_DB = 38  # where a threshold turns scores into decisions, of which few may change


def gauge_for(judge: Judge, min_sqnr: float | None) -> Gauge:
    streamed = isinstance(judge.samples, StreamSamples) and judge.samples.teacher.pairs
    return DriftGauge(judge, min_sqnr) if streamed else Gauge(judge)


class DriftGauge(Gauge):
    """A `min_sqnr` that the user has given takes the place of both limits."""

    def __init__(self, judge: Judge, min_sqnr: float | None) -> None:
        super().__init__(judge)
        assert isinstance(judge.samples, StreamSamples)
        self._ends = np.cumsum([len(stretch) for stretch in judge.samples.stretches()])[:-1]
        self._min_sqnr = min_sqnr

    def __call__(self, verdict: Verdict) -> Distance:
        usual = super().__call__(verdict)
        drifts = [self._drift(name, verdict) for name in self.judge.compared]
        if not (judged := [(self._level(d, d.judged_db), d) for d in drifts if d.judged_db is not None]):
            return usual
        level, worst = max(judged, key=lambda pair: (pair[0], -(pair[1].judged_db or 0)))
        if level < STATES.index(usual.state):
            return usual
        when = "late in the streams" if worst.late_db < worst.sqnr_db - 3 else "when streamed"
        return replace(usual, state=STATES[level], sqnr_db=worst.judged_db, part=f"{worst.name!r} {when}")

    def _level(self, drift: Drift, db: float) -> int:
        near = NEAR_DB if drift.changed is None else SCORES_DB
        limits = (near, LEAST_DB) if self._min_sqnr is None else (self._min_sqnr, self._min_sqnr)
        return sum(db < limit for limit in limits)

    def _drift(self, name: str, verdict: Verdict) -> Drift:
        actual, expected = (
            np.split(np.stack([results[name] for results in side]), self._ends)
            for side in (verdict.results, self.judge.expected)
        )
        return drift_of(name, zip(actual, expected, strict=True))
