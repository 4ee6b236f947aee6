"""`bittrue.tokenize` and `bittrue.embed_texts`: from strings to a model's inputs, and to its embeddings."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.float_modes import default_float_modes
from bittrue.core.options import Running
from bittrue.data import Dataset, RecipeLike
from bittrue.engines import Runner, Tensors
from bittrue.evaluation.opening import samples_for
from bittrue.evaluation.scorer import model_info
from bittrue.inference import Batch, Pool, Source, infer
from bittrue.inference.loop import each_row, join
from bittrue.tasks import Inference
from bittrue.tasks.embedding.task import Embedding


@default_float_modes()
def tokenize(
    texts: str | Sequence[str | tuple[str, str]], model: Runner | Source, recipe: RecipeLike | None = None
) -> Tensors:
    """The inputs that every command makes of a text, or of a list of texts or pairs: a row for each.

    They are padded to the longest text if the model takes that length, and else to the model's own. A text
    that is empty, or cut as the recipe asks, gets a `UserWarning`. `recipe` defaults to the model's.
    """
    with _opened(texts, model, recipe) as (pool, dataset):
        feeds = join([feeds for _, feeds in each_row(dataset)], len(dataset))
        return Batch(range(len(dataset)), feeds, dataset.feeder).unpadded() if pool.unpadded else feeds


@default_float_modes()
def embed_texts(
    texts: str | Sequence[str], model: Runner | Source, recipe: RecipeLike | None = None
) -> NDArray[np.float32]:
    """A text's embedding, or a row for each of a list, pooled as the recipe's [task] says.

    An artifact gives the same bytes on every machine, whatever other texts are in the list.
    """
    with _opened(texts, model, recipe) as (pool, dataset):
        if (task := Embedding.of(model_info(pool, dataset))) is None:
            listed = ", ".join(f"{info.name!r} {info.shape}" for info in pool.runner.outputs)
            raise BittrueError(
                f'the model has {listed}, and no embedding. If that is one, say kind = "embed" in the '
                "recipe's [task]; or use `predict`."
            )
        task.check_pooling()
        vectors = [
            task.decode(Inference(outputs, partial(dataset.read, row))).values
            for step in infer(pool, dataset)
            for row, outputs in zip(step.rows, step.by_sample(), strict=True)
        ]
    return vectors[0] if isinstance(texts, str) else np.stack(vectors)


@contextmanager
def _opened(
    texts: str | Sequence[str | tuple[str, str]], model: Runner | Source, recipe: RecipeLike | None
) -> Iterator[tuple[Pool, Dataset]]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    if not listed or not isinstance(listed[0], str | tuple | list):
        raise BittrueError("there is no text. Give a string, or a list of one or more.")
    with Pool(model) as pool:
        pool.skip_padding()
        dataset = samples_for(listed, pool.runner, Running(preprocess=recipe))
        for message in dataset.warnings:
            warnings.warn(message, stacklevel=5)  # past two generators' wrappers
        yield pool, dataset
