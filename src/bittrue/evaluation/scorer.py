"""From stored samples to each model's answers."""

import hashlib
import itertools
import math
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bittrue import tasks
from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.dataset import Entry, SampleError, blaming
from bittrue.data.feeder import Feeder, Stored
from bittrue.engines import TensorInfo, Tensors
from bittrue.evaluation.opening import name_of
from bittrue.inference import Pool
from bittrue.inference.loop import batched, chunks, run_batches
from bittrue.tasks import AnyTask, Inference, ModelInfo

_TRIAL = 100  # samples, for a task that must see some outputs to know them
_BLOCK_BYTES, _BLOCK_STEPS = 1 << 22, 256


class Prediction(NamedTuple):
    row: int
    name: str
    label: Any  # as the task read it, or None
    answers: tuple[Any, ...] = ()  # the model's, and the baseline's if there is one
    decode_ms: float = math.nan
    check: str = ""  # a digest of the models, the settings and the sample
    error: str = ""  # why there are no answers
    sample_stats: tuple[Any, ...] = ()  # of each answer, if there is a label
    ms: tuple[float, ...] = ()  # of each answer's inference, which a batch shares


def with_stats(prediction: Prediction, task: AnyTask) -> Prediction:
    if prediction.label is None:
        return prediction
    return prediction._replace(
        sample_stats=tuple(task.score(a, prediction.label) for a in prediction.answers)
    )


class Job(NamedTuple):
    """A row that has been read, and needs nothing more from this machine."""

    row: int
    entry: Entry
    label: Any
    stored: Stored | None
    check: str = ""
    error: str = ""  # why it cannot be read or decoded


class Outputs(NamedTuple):
    """What the models gave for one row."""

    job: Job
    decode_ms: float = math.nan
    tensors: tuple[Tensors, ...] = ()
    ms: tuple[float, ...] = ()

    def prediction(self, readers: Sequence[AnyTask]) -> Prediction:
        """With the answers that each model's task reads in them."""
        row, entry, label, stored, check, error = self.job
        answers: tuple[Any, ...] = ()
        if stored is not None:
            inferences = (Inference(each, lambda: stored) for each in self.tensors)
            answers = tuple(task.decode(each) for task, each in zip(readers, inferences, strict=True))
        return Prediction(row, entry.title, label, answers, self.decode_ms, check, error, ms=self.ms)


@dataclass(frozen=True)
class Scorer:
    """A running model, with its way of taking samples and of giving answers."""

    pool: Pool
    feeder: Feeder
    task: AnyTask

    @staticmethod
    def of(pool: Pool, dataset: Dataset, chosen: str | None) -> "Scorer":
        """For a model that answers each row alone. `chosen` is --scores."""
        name = name_of(pool.source)
        if pool.stateful:
            raise BittrueError(f"{name} has state, and this answers each sample alone. Stream it with `run`.")
        info = model_info(pool, dataset, chosen)
        if (task := tasks.find_task(info, needed=True)) is None:
            usable = [t.name for t in info.outputs if tasks.find_task(replace(info, chosen=t.name))]
            way_out = (
                f"Choose with --scores: {' or '.join(usable)}"
                if usable
                else "Check it with `run` and `compare`; or for a detector, try a preset such as yolov8"
            )
            raise BittrueError(f"{name} has {info}, but an answer needs {tasks.needs()}. {way_out}.")
        return Scorer(pool, dataset.feeder, task)

    @property
    def block(self) -> int:
        """The steps that it runs before another model does, so that it is timed with warm caches."""
        size = self.pool.output_bytes + sum(info.nbytes for info in self.feeder.inputs)
        return min(_BLOCK_BYTES // (size + 1) + 2, _BLOCK_STEPS)

    def outputs(
        self, samples: Iterable[tuple[int, Tensors]], entries: Sequence[Entry] = ()
    ) -> Generator[tuple[Tensors, float]]:
        """Each row's outputs and milliseconds, from its number and feeds."""
        for steps in chunks(run_batches(self.pool, 0, batched(self.feeder, samples), entries), self.block):
            yield from ((outputs, step.seconds * 1e3) for step in steps for outputs in step.by_sample())


def model_info(pool: Pool, dataset: Dataset, chosen: str | None = None) -> ModelInfo:
    def trial() -> Iterator[Tensors]:
        # A few at a time, since most tasks look at only the first. No runner is held between them.
        batches = batched(dataset.feeder, trial_samples(dataset.steps))
        for some in chunks(batches, _TRIAL if pool.stateful else 3):
            yield from [outputs for step in run_batches(pool, 0, some) for outputs in step.by_sample()]

    # The samples may have been opened for another model, as a baseline's are.
    facts = {**dataset.feeder.facts, "outputs": pool.runner.facts.get("outputs", {})}
    own = replace(dataset, feeder=replace(dataset.feeder, facts=facts))
    return ModelInfo(pool.runner.outputs, own, trial, chosen)


def trial_samples(dataset: Dataset) -> Iterator[tuple[int, Tensors]]:
    """Some from all over the dataset. Scoring reports those that cannot be read."""
    for row in range(0, len(dataset), math.ceil(len(dataset) / _TRIAL)):
        with suppress(SampleError):
            yield row, dataset[row].feeds


def read_jobs(
    dataset: Dataset, rows: Sequence[int], labels: Sequence[Any] = (), setup: bytes = b""
) -> Iterator[Job]:
    """With the digest of a `setup`, each has its own for the predictions file."""
    samples = dataset.stored(rows)
    for row in rows:
        entry, label = dataset.entries[row], labels[row] if labels else None
        try:
            stored = next(samples)
        except SampleError as error:
            yield Job(row, entry, label, None, error=str(error))
            continue
        digest = setup and hashlib.sha256(setup + stored.digest() + str(label).encode()).hexdigest()
        yield Job(row, entry, label, stored, f"x{digest[:11]!s}" if digest else "")


def run_jobs(
    scorers: Sequence[Scorer], jobs: Iterable[Job], entries: Sequence[Entry] = ()
) -> Generator[Outputs]:
    """Decode the rows, once for each distinct recipe, and run every model on them in turn."""
    feeders = [
        s.feeder if s is scorers[0] or not _alike(s.feeder, scorers[0].feeder) else None for s in scorers
    ]
    own, *copies = itertools.tee((_decoded(job, feeders) for job in jobs), 1 + len(scorers))

    def samples(column: int) -> Iterator[tuple[int, Tensors]]:
        return ((job.row, feeds[column]) for job, _, feeds in copies[column] if feeds)

    with ExitStack() as stack:  # an error must give the runners back
        columns = [
            stack.enter_context(closing(s.outputs(samples(i), entries))) for i, s in enumerate(scorers)
        ]
        for job, decode_ms, feeds in own:
            yield Outputs(job, decode_ms, *zip(*map(next, columns), strict=True)) if feeds else Outputs(job)


def predict(scorers: Sequence[Scorer], jobs: Iterable[Job]) -> list[Prediction]:
    return [outputs.prediction([s.task for s in scorers]) for outputs in list(run_jobs(scorers, jobs))]


def _decoded(job: Job, feeders: Sequence[Feeder | None]) -> tuple[Job, float, list[Tensors]]:
    """The first model's decoding time, and each model's feeds. One without a feeder takes the first's."""
    feeds: list[Tensors] = []
    if job.stored is None or not feeders:
        return job, math.nan, feeds
    start, elapsed = time.perf_counter(), 0.0
    try:
        with blaming(job.entry):
            for feeder in feeders:
                feeds.append(feeder(job.stored) if feeder else feeds[0])
                elapsed = elapsed or time.perf_counter() - start
    except SampleError as error:
        return job._replace(stored=None, error=str(error)), math.nan, []
    return job, elapsed * 1e3, feeds


def _alike(*pair: Feeder) -> bool:
    """Whether both decode a sample to the same arrays, whatever scales they then quantize with."""
    if any(feeder.quantized for feeder in pair):
        return False
    plain = [replace(f, inputs=tuple(TensorInfo(t.name, t.shape, t.dtype) for t in f.inputs)) for f in pair]
    calls = [feeder.image_recipe.call for feeder in plain]
    return plain[0] == plain[1] and calls[0] == calls[1]
