"""Getting every sample's prediction: from this machine's workers, from a cluster, or from an earlier run."""

import itertools
import statistics
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.extents import padded
from bittrue.core.progress import track
from bittrue.core.text import printable
from bittrue.data.dataset import SampleError
from bittrue.evaluation.external_outputs import ExternalOutputs
from bittrue.evaluation.predictions import PredictionsFile, fingerprint
from bittrue.evaluation.scorer import Job, Outputs, Prediction, Scorer, read_jobs, run_jobs, with_stats
from bittrue.inference.loop import chunks, jobs, map_jobs
from bittrue.tasks import AnyTask, GroundTruth
from bittrue.tasks.drift import DriftMeter

_CLUSTER_CHUNK = 8


class UnreadableError(SampleError):
    """One that `skip_unreadable` would pass over."""

    switch = "skip_unreadable"


class _Piece(NamedTuple):
    predictions: Sequence[Prediction]
    stacks: Sequence[
        Sequence[NDArray[Any]]
    ] = ()  # for each drift meter: the model's steps, and the baseline's


@dataclass(frozen=True)
class Collection:
    scorers: Sequence[Scorer]  # the model, and the baseline if there is one
    truth: GroundTruth[Any]
    external: ExternalOutputs | None  # in place of the model's own
    log: PredictionsFile | None
    drifts: Sequence[DriftMeter] = ()  # one for each of the model's outputs, or none

    @property
    def task(self) -> AnyTask:
        return self.scorers[0].task

    def resumed(self) -> list[Prediction]:
        """Those that an earlier run left in the log."""
        assert self.log
        done = []
        for row, earlier in self.log.read().items():
            fresh = self._read([row])[0] if row in range(len(self.truth.labels)) else None
            if fresh is None or fresh.check != earlier.check:
                raise BittrueError(
                    f"{self.log.path}: sample {row} was scored with another model, recipe, label or data. "
                    "Leave out --resume to start again."
                )
            done.append(earlier._replace(name=fresh.entry.title, label=fresh.label))
        return done

    def complete(self, earlier: Sequence[Prediction], scheduler: str | None, skip: bool) -> list[Prediction]:
        """A prediction for every sample, in order."""
        done, rows = {prediction.row: prediction for prediction in earlier}, range(len(self.truth.labels))
        pieces = self._pieces([row for row in rows if row not in done] if done else None, scheduler)

        def finished() -> Iterator[Prediction]:
            for predictions, stacks in pieces:
                if not skip and (error := next((p.error for p in predictions if p.error), None)):
                    raise UnreadableError(error)
                if self.log:
                    self.log.append(predictions, done.values())
                for drift, sides in zip(self.drifts, stacks, strict=False):
                    drift.add(*sides)
                yield from predictions

        try:
            with closing(pieces):
                every = itertools.chain(earlier, finished())
                for prediction in track(every, "Evaluating", len(rows), lambda: self._score(done.values())):
                    done[prediction.row] = with_stats(prediction, self.task)
        except (BittrueError, KeyboardInterrupt, SystemExit):
            if self.log and done:
                advice = "" if self.external else " Continue with --resume."
                print(f"{printable(self.log.path)} keeps {len(done)} predictions.{advice}", file=sys.stderr)
            raise
        ordered = [done[row] for row in rows]
        if self.log:
            self.log.write(ordered)
        return ordered

    def _score(self, done: Iterable[Prediction]) -> str:
        """So far, for the progress bar."""
        stats = [p.sample_stats[0] for p in done if p.sample_stats and self.truth.dataset.independent]
        estimates = self.task.aggregate(stats).estimates() if stats else {}
        return "  ".join(
            f"{self.task.metrics[key]} {value:.1%} ({low:.0%}-{high:.0%})"
            for key, (value, (low, high)) in estimates.items()
        )

    def _pieces(self, rows: Sequence[int] | None, scheduler: str | None) -> Generator[_Piece]:
        steps, batch = self.truth.dataset.steps, max(scorer.feeder.batch for scorer in self.scorers)
        if not scheduler:
            yield from map_jobs(self._predict, self.scorers[0].pool, steps, jobs(steps, rows, batch))
            return
        from bittrue.evaluation.cluster import predict_on

        work = map(self._read, jobs(steps, rows, max(batch, _CLUSTER_CHUNK)))
        with closing(predict_on(scheduler, self.scorers, work)) as finished:
            yield from map(_Piece, finished)

    def _predict(self, rows: Sequence[int]) -> Iterator[_Piece]:
        """Each step has its own answer, or else the whole sequence has one."""
        dataset, steps = self.truth.dataset, self.truth.dataset.steps
        running = self.scorers[1:] if self.external else self.scorers
        readers = [self.external.task] if self.external else []
        readers += [scorer.task for scorer in running]
        read = read_jobs(steps, rows, self.truth.labels if dataset is steps else (), self._setup)
        deciding, times = deque[Outputs](maxlen=None if dataset.averaged else 1), []
        with closing(run_jobs(running, read, steps.entries)) as results:
            for block in chunks(
                map(self.external.join, results) if self.external else results, self.scorers[0].block
            ):
                if dataset is steps:
                    yield _Piece([outputs.prediction(readers) for outputs in block], self._stacks(block))
                    continue
                if unreadable := next((outputs.job.error for outputs in block if outputs.job.error), None):
                    raise SampleError(unreadable)
                deciding += block
                times += [outputs.ms for outputs in block]
                yield _Piece((), self._stacks(block))
        if deciding:
            yield _Piece([self._pooled(deciding, times).prediction(readers)])

    def _pooled(self, deciding: Sequence[Outputs], times: Sequence[Sequence[float]]) -> Outputs:
        """For a whole sequence: the mean of its deciding steps' outputs, and the median time of a step."""
        last, dataset = deciding[-1], self.truth.dataset
        row, tensors = dataset.row_of_step(last.job.row), last.tensors
        if dataset.averaged:
            tensors = tuple(
                {name: np.asarray(np.mean([each[name] for each in side], 0, np.float32)) for name in side[0]}
                for side in zip(*(outputs.tensors for outputs in deciding), strict=True)
            )
        job = Job(row, dataset.entries[row], self.truth.labels[row], last.job.stored)
        return Outputs(job, last.decode_ms, tensors, tuple(map(statistics.median, zip(*times, strict=True))))

    def _stacks(self, block: Sequence[Outputs]) -> list[list[NDArray[Any]]]:
        if not self.drifts:
            return []
        sides = list(zip(*(outputs.tensors for outputs in block if outputs.tensors), strict=True))
        return [
            [np.stack([padded(each[info.name], info.shape) for each in side]) for side in sides]
            for info in self.scorers[0].pool.runner.outputs
        ]

    def _read(self, rows: Sequence[int]) -> list[Job]:
        return list(read_jobs(self.truth.dataset, rows, self.truth.labels, self._setup))

    @cached_property
    def _setup(self) -> bytes:
        return fingerprint(self.scorers) if self.log else b""
