"""From samples to a classifier's five best classes."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bittrue.data import Dataset, join
from bittrue.data.dataset import Entry, SampleError, blaming
from bittrue.data.feeder import Feeder, Stored, squeezed
from bittrue.engines import TensorInfo, Tensors
from bittrue.errors import BittrueError
from bittrue.validate.running.pool import Pool, chunks

TOP = 5


class Answer(NamedTuple):
    top: tuple[int, ...]  # best first; empty if a score is NaN
    scores: tuple[float, ...]
    ms: float = math.nan  # of the inference, which a batch shares

    @property
    def best(self) -> int | None:
        return self.top[0] if self.top else None


class Prediction(NamedTuple):
    row: int
    name: str
    label: int | None  # the model's class: the offset is added
    answers: tuple[Answer, ...] = ()  # the model's, and the baseline's if there is one
    decode_ms: float = math.nan
    check: str = ""  # a digest of the models, the settings and the sample
    error: str = ""  # why there are no answers


def rank(scores: NDArray[Any], ms: float = math.nan) -> Answer:
    """Of equal scores the lowest index wins, so a tie is never a free hit."""
    values = scores.astype(np.float64).ravel()
    if np.isnan(values).any():
        return Answer((), (), ms)
    top = np.argsort(-values, kind="stable")[:TOP]
    return Answer(tuple(top.tolist()), tuple(values[top].tolist()), ms)


def is_scores(info: TensorInfo, batch: int) -> bool:
    """Whether an output has one row of class scores for each sample."""
    if batch > 1 and info.shape[:1] != (batch,):
        return False
    return len(squeezed(info.shape[batch > 1 :])) == 1


@dataclass(frozen=True)
class Classifier:
    pool: Pool
    feeder: Feeder
    output: TensorInfo
    timeout: float | None = None

    @staticmethod
    def of(pool: Pool, feeder: Feeder, name: str | None, timeout: float | None, source: str) -> "Classifier":
        outputs = pool.runner.outputs
        found = [info for info in outputs if name in (None, info.name) and is_scores(info, feeder.batch)]
        if len(found) != 1:
            listed = ", ".join(f"{info.name!r} {info.shape}" for info in outputs)
            way_out = "Choose one with --scores" if found or name else "Check it with `run` and `compare`"
            raise BittrueError(
                f"{source}: eval needs one output of class scores, and has {listed}. {way_out}."
            )
        return Classifier(pool, feeder, found[0], timeout)

    @property
    def classes(self) -> int:
        return math.prod(self.output.shape) // self.feeder.batch

    def answer(self, samples: Sequence[Tensors]) -> list[Answer]:
        answers = []
        for part in chunks(samples, self.feeder.batch):
            results, seconds = self.pool.run(join(part, self.feeder.batch), timeout=self.timeout)
            rows = results[self.output.name].reshape(self.feeder.batch, -1)[: len(part)]
            answers += [rank(row, seconds * 1e3) for row in rows]
        return answers


class Task(NamedTuple):
    """A sample that has been read, and needs nothing more from this machine."""

    prediction: Prediction
    entry: Entry
    stored: Stored | None  # None if reading failed


def read_task(dataset: Dataset, row: int, label: int | None, setup: bytes) -> Task:
    entry = dataset.entries[row]
    try:
        stored = dataset.read(row)
    except SampleError as error:
        return Task(Prediction(row, entry.name, label, error=str(error)), entry, None)
    digest = hashlib.sha256(setup + stored.digest() + str(label).encode()).hexdigest()
    return Task(Prediction(row, entry.name, label, check=f"x{digest[:11]}"), entry, stored)


def predict(classifiers: Sequence[Classifier], tasks: Sequence[Task]) -> list[Prediction]:
    """Decode the samples, once for each distinct recipe, and run every classifier on them."""
    predictions, decoded = [], []
    for prediction, entry, stored in tasks:
        if stored is not None:
            start = time.perf_counter()
            try:
                with blaming(entry):
                    feeds = [classifier.feeder(stored) for classifier in classifiers[:1]]
                    elapsed = time.perf_counter() - start
                    feeds += [
                        feeds[0] if _alike(c, classifiers[0]) else c.feeder(stored) for c in classifiers[1:]
                    ]
            except SampleError as error:
                prediction = prediction._replace(error=str(error))
            else:
                prediction = prediction._replace(decode_ms=elapsed * 1e3)
                decoded.append(feeds)
        predictions.append(prediction)
    columns = [iter(c.answer([feeds[i] for feeds in decoded])) for i, c in enumerate(classifiers)]
    return [p if p.error else p._replace(answers=tuple(map(next, columns))) for p in predictions]


def _alike(*pair: Classifier) -> bool:
    """Whether both decode a sample to the same arrays, whatever scales they then quantize with."""
    if any(classifier.feeder.quantized for classifier in pair):
        return False
    plain = [
        replace(c.feeder, inputs=tuple(TensorInfo(t.name, t.shape, t.dtype) for t in c.feeder.inputs))
        for c in pair
    ]
    calls = [feeder.recipe and feeder.recipe.call for feeder in plain]
    return plain[0] == plain[1] and calls[0] == calls[1]
