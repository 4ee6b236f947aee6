"""From samples to a task's answers."""

import contextlib
import hashlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from bittrue import tasks
from bittrue.core.errors import BittrueError
from bittrue.data import Dataset, join
from bittrue.data.dataset import Entry, SampleError, blaming
from bittrue.data.feeder import Feeder, Stored
from bittrue.engines import Runner, TensorInfo, Tensors
from bittrue.inference.pool import Pool, chunks, own_length
from bittrue.tasks import AnyTask, GroundTruth, Inference, ModelInfo, by_sample

_TRIAL = 100  # samples, for a task that must see some outputs to know them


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


def marked(prediction: Prediction, task: AnyTask) -> Prediction:
    if prediction.label is None:
        return prediction
    return prediction._replace(
        sample_stats=tuple(task.score(a, prediction.label) for a in prediction.answers)
    )


class Decoded(NamedTuple):
    feeds: Tensors
    stored: Stored


@dataclass(frozen=True)
class Scorer:
    """A running model, with its way of taking samples and of giving answers."""

    pool: Pool
    feeder: Feeder
    task: AnyTask
    timeout: float | None = None

    @staticmethod
    def of(pool: Pool, dataset: Dataset, chosen: str | None, timeout: float | None, name: str) -> "Scorer":
        if pool.runner.states:
            raise BittrueError(f"{name} has state, and this answers each sample alone. Stream it with `run`.")
        subject = subject_of(pool.runner, dataset, chosen, timeout)
        if (task := tasks.find_task(subject, needed=True)) is None:
            listed = ", ".join(f"{info.name!r} {info.shape}" for info in subject.outputs)
            usable = [t.name for t in subject.outputs if tasks.find_task(replace(subject, chosen=t.name))]
            way_out = (
                f"Choose with --scores: {' or '.join(usable)}"
                if usable
                else "Check it with `run` and `compare`; or for a detector, try a preset such as yolov8"
            )
            raise BittrueError(f"{name} has {listed}, but an answer needs {tasks.needs()}. {way_out}.")
        return Scorer(pool, dataset.feeder, task, timeout)

    def answer(self, samples: Sequence[Decoded]) -> tuple[list[Any], list[float]]:
        answers, times, batch = [], [], self.feeder.batch
        for part in chunks(samples, batch):
            feeds = own_length(self.pool.runner, self.feeder, join([sample.feeds for sample in part], batch))
            results, seconds = self.pool.run(feeds, timeout=self.timeout)
            for sample, outputs in zip(part, by_sample(results, batch), strict=False):
                answers.append(answer_to(self.task, outputs, sample.stored))
                times.append(seconds * 1e3)
        return answers, times


def answer_to(task: AnyTask, outputs: Tensors, stored: Stored) -> Any:
    return task.decode(Inference(outputs, lambda: stored))


def subject_of(
    runner: Runner, dataset: Dataset, chosen: str | None = None, timeout: float | None = None
) -> ModelInfo:
    def trial() -> Iterator[Tensors]:
        batch, samples = dataset.feeder.batch, trial_samples(dataset)
        while part := list(islice(samples, batch)):
            yield from by_sample(runner.run(join(part, batch), timeout=timeout), batch)

    # The samples may have been opened for another model, as a baseline's are.
    facts = {**dataset.feeder.facts, "outputs": runner.facts.get("outputs", {})}
    own = replace(dataset, feeder=replace(dataset.feeder, facts=facts))
    return ModelInfo(runner.outputs, own, trial, chosen)


def trial_samples(dataset: Dataset) -> Iterator[Tensors]:
    """Some from all over the dataset. Scoring reports those that cannot be read."""
    for row in range(0, len(dataset), math.ceil(len(dataset) / _TRIAL)):
        with contextlib.suppress(SampleError):
            yield dataset[row].feeds


class Job(NamedTuple):
    """A sample that has been read, and needs nothing more from this machine."""

    prediction: Prediction
    entry: Entry
    stored: Stored | None  # None if reading failed


def read_job(truth: GroundTruth[Any], row: int, setup: bytes) -> Job:
    entry, label = truth.dataset.entries[row], truth.labels[row]
    try:
        stored = truth.dataset.read(row)
    except SampleError as error:
        return Job(Prediction(row, entry.title, label, error=str(error)), entry, None)
    digest = hashlib.sha256(setup + stored.digest() + str(label).encode()).hexdigest()
    return Job(Prediction(row, entry.title, label, check=f"x{digest[:11]}"), entry, stored)


def predict(scorers: Sequence[Scorer], jobs: Sequence[Job]) -> list[Prediction]:
    """Decode the samples, once for each distinct recipe, and run every model on them."""
    predictions, decoded = [], []
    for prediction, entry, stored in jobs:
        if stored is not None:
            start = time.perf_counter()
            try:
                with blaming(entry):
                    feeds = [scorer.feeder(stored) for scorer in scorers[:1]]
                    elapsed = time.perf_counter() - start
                    feeds += [feeds[0] if _alike(s, scorers[0]) else s.feeder(stored) for s in scorers[1:]]
            except SampleError as error:
                prediction = prediction._replace(error=str(error))
            else:
                prediction = prediction._replace(decode_ms=elapsed * 1e3)
                decoded.append([Decoded(each, stored) for each in feeds])
        predictions.append(prediction)
    found = [s.answer([sample[i] for sample in decoded]) for i, s in enumerate(scorers)]
    answers, times = [iter(each) for each, _ in found], [iter(each) for _, each in found]
    return [
        p if p.error else p._replace(answers=tuple(map(next, answers)), ms=tuple(map(next, times)))
        for p in predictions
    ]


def _alike(*pair: Scorer) -> bool:
    """Whether both decode a sample to the same arrays, whatever scales they then quantize with."""
    if any(scorer.feeder.quantized for scorer in pair):
        return False
    plain = [
        replace(s.feeder, inputs=tuple(TensorInfo(t.name, t.shape, t.dtype) for t in s.feeder.inputs))
        for s in pair
    ]
    calls = [feeder.recipe and feeder.recipe.call for feeder in plain]
    return plain[0] == plain[1] and calls[0] == calls[1]
