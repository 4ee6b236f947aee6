"""`bittrue.tokenize` and `bittrue.embed_texts`: from strings to a model's inputs, and to its embeddings."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.float_modes import default_float_modes
from bittrue.data import Dataset, RecipeLike, join
from bittrue.engines import Runner, Tensors
from bittrue.evaluation.options import Source, samples_for
from bittrue.evaluation.scorer import subject_of
from bittrue.inference.pool import chunks, own_length
from bittrue.tasks import inferences
from bittrue.tasks.embedding.task import Embedding


@default_float_modes()
def tokenize(
    texts: str | Sequence[str | tuple[str, str]], model: Runner | Source, recipe: RecipeLike | None = None
) -> Tensors:
    """The inputs that every command makes of a text, or of a list of texts or pairs: a row for each.

    They are padded to the longest text if the model takes that length, and else to the model's own. A text
    that is empty, or cut as the recipe asks, gets a `UserWarning`. `recipe` defaults to the model's.
    """
    with _opened(texts, model, recipe) as (runner, dataset):
        return own_length(runner, dataset.feeder, join([sample.feeds for sample in dataset], len(dataset)))


@default_float_modes()
def embed_texts(
    texts: str | Sequence[str], model: Runner | Source, recipe: RecipeLike | None = None
) -> NDArray[np.float32]:
    """A text's embedding, or a row for each of a list, pooled as the recipe's [task] says.

    An artifact gives the same bytes on every machine, whatever other texts are in the list.
    """
    with _opened(texts, model, recipe) as (runner, dataset):
        if (task := Embedding.of(subject_of(runner, dataset))) is None:
            listed = ", ".join(f"{info.name!r} {info.shape}" for info in runner.outputs)
            raise BittrueError(
                f'the model has {listed}, and no embedding. If that is one, say kind = "embed" in the '
                "recipe's [task]; or use `predict`."
            )
        task.check_pooling()
        feeder, rows = dataset.feeder, range(len(dataset))
        vectors = []
        for part in chunks(rows, feeder.batch):
            feeds = own_length(runner, feeder, join([dataset[row].feeds for row in part], feeder.batch))
            vectors += [task.decode(each).values for each in inferences([runner.run(feeds)], dataset, part)]
    return vectors[0] if isinstance(texts, str) else np.stack(vectors)


@contextmanager
def _opened(
    texts: str | Sequence[str | tuple[str, str]], model: Runner | Source, recipe: RecipeLike | None
) -> Iterator[tuple[Runner, Dataset]]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    if not listed or not isinstance(listed[0], str | tuple | list):
        raise BittrueError("there is no text. Give a string, or a list of one or more.")
    runner = model if isinstance(model, Runner) else Runner(model)
    try:
        dataset = samples_for(listed, runner, {"preprocess": recipe})
        for message in dataset.warnings:
            warnings.warn(message, stacklevel=5)  # past two generators' wrappers
        yield runner, dataset
    finally:
        if runner is not model:
            runner.close()
