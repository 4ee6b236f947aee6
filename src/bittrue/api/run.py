"""`run`: a model's results for some samples."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Unpack

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.core.extents import padded
from bittrue.core.files import StrPath, refuse_overwrite
from bittrue.core.float_modes import default_float_modes
from bittrue.core.progress import track
from bittrue.data import Data, Dataset, join
from bittrue.data.audio.dataset import Streams
from bittrue.data.text.inputs import roles_of
from bittrue.data.text.padding import Mask, blanked
from bittrue.engines import TensorInfo, Tensors
from bittrue.evaluation.options import Options, Source, open_data, runner_options
from bittrue.evaluation.results import Run
from bittrue.evaluation.streams.running import each_stream
from bittrue.inference.pool import Pool, chunks, own_length
from bittrue.tasks.classification.task import is_scores, rank

MAX_RESULT_BYTES = 1 << 32


@default_float_modes()
def run(
    source: Source,
    data: Data,
    output: StrPath | None = None,
    *,
    all_tensors: bool = False,
    raw: bool = False,
    workers: int | None = 1,
    **options: Unpack[Options],
) -> Run:
    """Run the model on each sample, and save the results to `output` as .npz."""
    with Pool(source, runner_options(options) | {"all_tensors": all_tensors}, workers) as pool:
        dataset = open_data(data, pool.runner, options)
        inputs = [source, *dataset.paths]
        if output is not None:
            refuse_overwrite(output, *inputs)
        infos = pool.runner.tensors or [*pool.runner.outputs, *pool.runner.extents]
        collector = Collector(dataset, infos)
        batch, how = dataset.feeder.batch, {"raw": raw, "timeout": options.get("timeout"), "trim": False}

        def infer(rows: Sequence[int]) -> tuple[Tensors, float]:
            feeds = join([dataset[row].feeds for row in rows], batch)
            if all_tensors or not dataset.entries[0].texts:
                return pool.run(feeds, **how)
            results, seconds = pool.run(own_length(pool.runner, dataset.feeder, feeds), **how)
            whole = {info.name: padded(results[info.name], info.shape) for info in infos}
            return blanked(whole, dataset.feeder.mask(feeds)), seconds

        milliseconds = []
        steps = chunks(range(len(dataset)), batch)
        runs: Iterator[tuple[Tensors, float]] = pool.map(infer, steps)
        if isinstance(dataset, Streams):
            runs = itertools.chain.from_iterable(each_stream(pool, dataset, **how))
        for results, seconds in track(runs, "Running", len(steps)):
            collector.add(results)
            milliseconds += [seconds * 1e3] * batch
    tensors = collector.finish()
    scales = {info.name: (info.scale, info.zero_point or 0) for info in infos if raw and info.scale}
    scores = [info.name for info in pool.runner.outputs if is_scores(info, batch) and info.name in tensors]
    top = [rank(row).top for row in tensors[scores[0]].reshape(len(dataset), -1)] if len(scores) == 1 else []
    names = [entry.name for entry in dataset.entries]
    saved = None if output is None else str(output)
    times, mask = milliseconds[: len(names)], padding_of(dataset)
    result = Run(tensors, scales, names, times, top, saved, dataset.warnings, inputs, mask, dataset.lengths)
    if output is not None:
        result.save(output)
    return result


def padding_of(dataset: Dataset) -> Mask | None:
    """The mask of all samples, if they are texts and any has padding."""
    if roles_of(dataset.feeder.inputs, dataset.feeder.recipe) is None:
        return None
    masks = [mask for sample in dataset if (mask := dataset.feeder.mask(sample.feeds)) is not None]
    return np.concatenate(masks) if any(not mask.all() for mask in masks) else None


class Collector:
    """Joins the results of each inference: along the batch axis, or a new one for tensors without it."""

    def __init__(self, dataset: Dataset, infos: Sequence[TensorInfo]) -> None:
        self._samples, self._batch = len(dataset), dataset.feeder.batch
        self._steps = math.ceil(self._samples / self._batch)
        self._names = [info.name for info in infos]
        self._stacks: Tensors = {}
        self._step = 0
        size = self._steps * sum(math.prod(info.shape) * info.dtype.itemsize for info in infos)
        if size > MAX_RESULT_BYTES:
            raise BittrueError(
                f"the results of {self._samples} samples would take {size:,} bytes; the limit is "
                f"{MAX_RESULT_BYTES:,}. Take fewer with --limit."
            )

    def add(self, results: Tensors) -> None:
        for name in self._names:
            array = results[name]
            if name not in self._stacks:
                self._stacks[name] = np.empty((self._steps, *array.shape), array.dtype)
            if array.shape != self._stacks[name].shape[1:]:
                raise BittrueError(
                    f"the shape of {name!r} depends on the sample. Cut before it with --outputs."
                )
            self._stacks[name][self._step] = array
        self._step += 1

    def finish(self) -> Tensors:
        joined = {}
        for name, stack in self._stacks.items():
            if stack.shape[1:2] == (self._batch,):
                joined[name] = stack.reshape(self._steps * self._batch, *stack.shape[2:])[: self._samples]
            else:
                joined[name] = stack[0, ...] if self._steps == 1 else stack
        return joined
