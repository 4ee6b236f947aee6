"""The loop that runs a model on samples.

A sample is a sequence of steps: one for an image or a text, and one for each frame of a stream. Each step is
a row of the dataset. The loop decodes rows, joins them into batches, starts each sequence from a fresh state,
and spreads the work over threads. Results come in order, and few of them are held at a time.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.data.dataset import Dataset, Entry
from bittrue.data.feeder import Feeder
from bittrue.data.text.padding import Mask
from bittrue.engines.base import Tensors
from bittrue.inference.models import Model, Run

T = TypeVar("T")
Rows = Sequence[int]

HELD_BYTES = 1 << 28  # of results that wait to be consumed. One sequence may take a sixteenth.
_STEP_BYTES = 512  # what Python's objects add to a step's values


@dataclass(slots=True)
class Batch:
    """The inputs of one inference. A short batch is filled with copies of its last row."""

    rows: Rows
    feeds: Tensors
    feeder: Feeder

    @property
    def mask(self) -> Mask | None:
        """True for tokens and false for padding. None if the model takes no text."""
        return self.feeder.mask(self.feeds)

    def unpadded(self) -> Tensors:
        """The feeds without the padding that all of their texts end in."""
        if (mask := self.mask) is None or not mask.any():
            return self.feeds
        length = mask.nonzero()[1].max() + 1
        return {name: array[:, :length] for name, array in self.feeds.items()}


@dataclass(slots=True)
class Step(Batch):
    """One inference. Its `feeds` include the state, if the model reports that."""

    outputs: Tensors
    seconds: float

    def by_sample(self) -> list[Tensors]:
        """The outputs of each row."""
        return by_sample(self.outputs, self.feeder)[: len(self.rows)]


def infer(
    model: Model,
    dataset: Dataset,
    rows: Rows | None = None,
    decoded: Mapping[int, Tensors] = {},
    busy_bytes: int = 0,
) -> Generator[Step]:
    """Run the model on these rows, or on all. Consecutive frames of one stream carry the state along.

    `decoded` may hold the feeds of all those rows, which are then not read again.
    """

    def steps(job: Rows) -> Iterator[Step]:
        feeds = ((row, decoded[row]) for row in job) if decoded else dataset.decoded(job)
        return run_batches(model, job[0], batched(dataset.feeder, feeds), dataset.entries)

    feed_bytes = sum(info.nbytes for info in dataset.feeder.inputs)
    return map_jobs(steps, model, dataset, jobs(dataset, rows, dataset.feeder.batch), feed_bytes, busy_bytes)


def batches(dataset: Dataset, rows: Rows | None = None) -> Iterator[Batch]:
    """What `infer` would feed a model."""
    return chain.from_iterable(_batches(dataset, job) for job in jobs(dataset, rows, dataset.feeder.batch))


def each_row(dataset: Dataset) -> Iterator[tuple[int, Tensors]]:
    """The number and feeds of each, not joined into batches."""
    return chain.from_iterable(map(dataset.decoded, jobs(dataset, None, 1)))


def jobs(dataset: Dataset, rows: Rows | None, batch: int) -> Iterable[Rows]:
    """The groups of rows that can run independently: each sequence, or `batch` samples of one step each."""
    rows = range(len(dataset)) if rows is None else rows
    return chunks(rows, batch) if dataset.independent else dataset.sequences(rows)


def map_jobs(
    function: Callable[[Rows], Iterable[T]],
    model: Model,
    dataset: Dataset,
    work: Iterable[Rows],
    extra_bytes: int = 0,
    busy_bytes: int = 0,
) -> Generator[T]:
    """The results of `function` for each job, chained in order.

    `function` is called on this thread and should return a lazy iterator, which one of the model's threads
    exhausts. A job whose results are too large to hold is run here instead, as they are consumed.
    The results of a step take about as much as its outputs, and `extra_bytes`. Up to `busy_bytes` are held,
    where less would leave a thread idle.
    """
    batch = dataset.feeder.batch
    executor, held = ThreadPoolExecutor(model.threads), 0
    pending: deque[tuple[Future[list[T]], int]] = deque()
    try:
        for job in work:
            size = -(-len(job) // batch) * (model.output_bytes + extra_bytes + _STEP_BYTES)
            limit = max(HELD_BYTES, min(size * model.threads, busy_bytes))
            inline = model.threads == 1 or size > limit // (2 if dataset.independent else 16)
            while pending and (inline or held + size > limit or len(pending) > 4 * model.threads):
                held -= pending[0][1]
                yield from pending.popleft()[0].result()
            if inline:
                yield from function(job)
            else:
                pending.append((executor.submit(_listed, function(job)), size))
                held += size
        while pending:
            yield from pending.popleft()[0].result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)  # a hung device ends when its pool closes


def run_batches(
    model: Model, first_row: int, inputs: Iterable[Batch], entries: Sequence[Entry] = ()
) -> Iterator[Step]:
    """Run one job's batches in turn. `entries` name the step at which a model with state fails."""
    return _steps(model, model.start(first_row), iter(inputs), entries)


def _steps(
    model: Model, started: AbstractContextManager[Run], inputs: Iterator[Batch], entries: Sequence[Entry]
) -> Iterator[Step]:
    if (first := next(inputs, None)) is None:  # decoded before a worker is taken, which can infer meanwhile
        return
    with started as run:
        for batch in chain([first], inputs):
            try:
                state, outputs, seconds = run(batch.unpadded() if model.unpadded else batch.feeds)
            except BittrueError as error:
                if not (entries and model.stateful):
                    raise
                raise type(error)(f"{entries[batch.rows[0]].name}: {error}") from error
            feeds = batch.feeds | state if state else batch.feeds
            yield Step(batch.rows, feeds, batch.feeder, outputs, seconds)


def batched(feeder: Feeder, samples: Iterable[tuple[int, Tensors]]) -> Iterator[Batch]:
    """From each row's number and feeds."""
    if (size := feeder.batch) == 1:
        return (Batch((row,), feeds, feeder) for row, feeds in samples)
    return (
        Batch([row for row, _ in part], join([feeds for _, feeds in part], size), feeder)
        for part in chunks(samples, size)
    )


def join(feeds: Sequence[Tensors], size: int) -> Tensors:
    """A batch of `size` rows, filled with copies of the last."""
    rows = [*feeds, *[feeds[-1]] * (size - len(feeds))]
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def by_sample(outputs: Tensors, feeder: Feeder) -> list[Tensors]:
    """The reverse of `join`. Tensors without the batch axis are left out."""
    if (size := feeder.batch) == 1:
        return [outputs]
    split = {name: array for name, array in outputs.items() if feeder.is_batched(name, array.shape)}
    return [{name: array[row : row + 1] for name, array in split.items()} for row in range(size)]


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def _batches(dataset: Dataset, job: Rows) -> Iterator[Batch]:
    return batched(dataset.feeder, dataset.decoded(job))


def _listed(items: Iterable[T]) -> list[T]:
    return list(items)
