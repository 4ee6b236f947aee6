"""Getting every sample's prediction: from this machine's workers, from a cluster, or from an earlier run."""

import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bittrue.core.errors import BittrueError
from bittrue.core.text import printable
from bittrue.data.dataset import SampleError
from bittrue.evaluation.baseline import Entrant
from bittrue.evaluation.external_outputs import Returned
from bittrue.evaluation.meter import Meter
from bittrue.evaluation.predictions import PredictionsFile, fingerprint
from bittrue.evaluation.scorer import Job, Prediction, marked, predict, read_job
from bittrue.inference.pool import chunks
from bittrue.tasks import AnyTask, GroundTruth

_CLUSTER_CHUNK = 8


class UnreadableError(SampleError):
    """One that `skip_unreadable` would pass over."""

    switch = "skip_unreadable"


@dataclass(frozen=True)
class Collection:
    entrants: Sequence[Entrant]
    truth: GroundTruth[Any]
    returned: Returned | None  # in place of the first entrant's outputs
    log: PredictionsFile | None

    @property
    def task(self) -> AnyTask:
        return self.entrants[0].scorer.task

    @property
    def files(self) -> list[object]:
        """All that is read."""
        results = self.returned.results.paths if self.returned else []
        return [*(entrant.source for entrant in self.entrants), *self.truth.dataset.paths, *results]

    def resumed(self) -> list[Prediction]:
        """Those that an earlier run left in the log."""
        assert self.log
        done = []
        for row, earlier in self.log.read().items():
            fresh = self._read([row])[0].prediction if row in range(len(self.truth.labels)) else None
            if fresh is None or fresh.check != earlier.check:
                raise BittrueError(
                    f"{self.log.path}: sample {row} was scored with another model, recipe, label or data. "
                    "Leave out --resume to start again."
                )
            done.append(marked(earlier._replace(name=fresh.name, label=fresh.label), self.task))
        return done

    def complete(self, earlier: Sequence[Prediction], scheduler: str | None, skip: bool) -> list[Prediction]:
        """A prediction for every sample, in order."""
        done, rows = {prediction.row: prediction for prediction in earlier}, range(len(self.truth.labels))
        stream = self._stream([row for row in rows if row not in done], scheduler)
        try:
            with closing(stream), Meter(self.task, len(rows)) as meter:
                meter.add(earlier)
                for piece in stream:
                    if not skip and (error := next((p.error for p in piece if p.error), None)):
                        raise UnreadableError(error)
                    if self.log:
                        self.log.append(piece, done.values())
                    done.update((p.row, marked(p, self.task)) for p in piece)
                    meter.add(done[p.row] for p in piece)
        except (BittrueError, KeyboardInterrupt, SystemExit):
            if self.log and done:
                advice = "" if self.returned else " Continue with --resume."
                print(f"{printable(self.log.path)} keeps {len(done)} predictions.{advice}", file=sys.stderr)
            raise
        ordered = [done[row] for row in rows]
        if self.log:
            self.log.write(ordered)
        return ordered

    def _stream(self, rows: Sequence[int], scheduler: str | None) -> Generator[list[Prediction]]:
        batch = max(entrant.scorer.feeder.batch for entrant in self.entrants)
        if not scheduler:
            return self.entrants[0].scorer.pool.map(self._predict, chunks(rows, batch))
        from bittrue.evaluation.cluster import predict_on

        return predict_on(scheduler, self.entrants, map(self._read, chunks(rows, max(batch, _CLUSTER_CHUNK))))

    def _predict(self, rows: Sequence[int]) -> list[Prediction]:
        jobs, scorers = self._read(rows), [entrant.scorer for entrant in self.entrants]
        return (
            self.returned.join(jobs, predict(scorers[1:], jobs)) if self.returned else predict(scorers, jobs)
        )

    def _read(self, rows: Sequence[int]) -> list[Job]:
        return [read_job(self.truth, row, self._setup) for row in rows]

    @cached_property
    def _setup(self) -> bytes:
        return fingerprint(self.entrants) if self.log else b""
