"""Opening the samples that a command runs a model on, and sizing the model to them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bittrue.core.dims import Dims, Sizes
from bittrue.core.facts import earlier_failure
from bittrue.core.options import Running
from bittrue.data import Data, Dataset, listing, open_samples
from bittrue.data.arrays import read_arrays
from bittrue.data.dataset import ARRAY_SUFFIXES
from bittrue.data.scale import scale_checked
from bittrue.data.text.fit import check_tokenizer, uses_stated_tokenizer
from bittrue.engines import Runner
from bittrue.program import Artifact
from bittrue.tasks import validate_labels


def open_data(data: Data, runner: Runner, options: Running) -> Dataset:
    """For a command that needs no labels."""
    return validate_labels(samples_for(data, runner, options), runner.outputs)


def samples_for(data: Data, runner: Runner, options: Running, **more: Any) -> Dataset:
    """With the labels as they were written, and unread. Its warnings start with those of the model."""
    fit_runner(runner, data, options.dims)
    dataset = open_samples(
        data,
        runner.inputs,
        recipe=options.preprocess,
        carried=runner.recipe,
        limit=options.limit,
        channels_last=options.channels_last,
        quantized=options.quantized,
        outputs=runner.outputs,
        stateful=bool(runner.states),
        facts=runner.facts,
        **more,
    )
    if isinstance(data, Dataset):  # whoever opened it has checked it
        return dataset
    warnings = model_warnings(runner)
    if options.preprocess is not None or uses_stated_tokenizer(dataset):
        recipe = dataset.feeder.recipe
        warnings += check_tokenizer(recipe, runner.inputs, runner.tables, runner.recipe, runner.facts)
    return scale_checked(
        replace(dataset, sample_warnings=[*warnings, *dataset.sample_warnings]), runner.inputs
    )


def model_warnings(runner: Runner) -> list[str]:
    """What every command that runs this model must say."""
    return earlier_failure(runner.facts)


def fit_runner(runner: Runner, data: Data, given: Dims | None) -> None:
    """Resize it as --dim says, and otherwise to the samples, if they are arrays.

    `given` may hold names that only a baseline has.
    """
    if runner.dims:
        own = {name: value for name, value in (given or {}).items() if name in runner.sizes}
        runner.resize({**_sizes_in(data, runner), **own})


def _sizes_in(data: Data, runner: Runner) -> Sizes:
    """The named sizes that arrays show, after the axis along which their samples lie."""
    shapes, dims = _shapes_of(data), {dim.name: dim for dim in runner.dims}
    sizes: Sizes = {}
    for info in runner.inputs:
        others = [shape for name, shape in shapes.items() if name != "labels"]
        shape = shapes.get(info.name, others[0] if len(others) == len(runner.inputs) == 1 else ())
        if len(shape) < len(info.shape) - 1:
            continue
        axes = list(zip(info.axes[:0:-1], info.shape[:0:-1], shape[::-1], strict=False))
        if all(name or size == own for name, own, size in axes):  # and not pixels, for a recipe
            # Texts may end in more padding than the model takes, and their reader cuts that off.
            sizes |= {
                n: min(size, dims[n].values[-1]) if dims[n].padded else size for n, _, size in axes if n
            }
    return sizes


def _shapes_of(data: Data) -> dict[str, tuple[int, ...]]:
    if isinstance(data, Dataset):
        return {info.name: info.shape for info in data.feeder.inputs}
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        is_array = path.suffix.lower() in ARRAY_SUFFIXES and not listing.PATTERN.search(path.name)
        return {name: array.shape for name, array in read_arrays(path).items()} if is_array else {}
    arrays = data if isinstance(data, Mapping) else {"": data}
    return {name: array.shape for name, array in arrays.items() if isinstance(array, np.ndarray)}


def name_of(source: object) -> str:
    if isinstance(source, Artifact):
        return ", ".join(source.names)
    if isinstance(source, bytes | bytearray | memoryview):
        return "artifact"
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "arrays"
