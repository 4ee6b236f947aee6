"""The keyword arguments that this package's functions share, and what they open."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from bittrue.core.dims import Dims
from bittrue.data import Data, Dataset, Recipe, RecipeLike, open_samples
from bittrue.data.recipe import recipe_of
from bittrue.data.scale import scale_checked
from bittrue.data.text.fit import check_tokenizer
from bittrue.engines import Runner
from bittrue.inference.pool import Source as Source
from bittrue.inference.sizing import fit_runner
from bittrue.program import Artifact
from bittrue.tasks import validate_labels


class RunnerOptions(TypedDict, total=False):
    """As `Runner` takes them."""

    engine: str | None
    threads: int
    isa: str | None
    model: str | None
    via: str | None
    python: str | None
    shapes: Mapping[str, Sequence[int]] | None
    dims: Dims | None
    batch: int | None
    outputs: Sequence[str] | None
    constants: Mapping[str, Any] | None
    state: Mapping[str, str] | None
    quantized: bool


class Options(RunnerOptions, total=False):
    timeout: float | None
    preprocess: RecipeLike | None  # default: the recipe that the model carries
    limit: int | None
    channels_last: bool | None


def runner_options(options: Options) -> dict[str, Any]:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return {key: value for key, value in options.items() if key in RunnerOptions.__optional_keys__}


def recipe_for(runner: Runner, preprocess: RecipeLike | None) -> Recipe | None:
    return recipe_of(preprocess, runner.recipe)


def open_data(data: Data, runner: Runner, options: Options) -> Dataset:
    return scale_checked(validate_labels(samples_for(data, runner, options), runner.outputs), runner.inputs)


def samples_for(data: Data, runner: Runner, options: Options, **more: Any) -> Dataset:
    """With the labels as they were written, and unread."""
    preprocess = options.get("preprocess")
    fit_runner(runner, data, options.get("dims"))
    dataset = open_samples(
        data,
        runner.inputs,
        recipe=preprocess,
        carried=runner.recipe,
        limit=options.get("limit"),
        channels_last=options.get("channels_last"),
        quantized=options.get("quantized", False),
        outputs=runner.outputs,
        stateful=bool(runner.states),
        facts=runner.facts,
        **more,
    )
    if preprocess is None or isinstance(data, Dataset):
        return dataset
    doubts = check_tokenizer(dataset.feeder.recipe, runner.inputs, runner.tables, runner.recipe)
    return replace(dataset, remarks=[*doubts, *dataset.remarks])


def name_of(source: object) -> str:
    if isinstance(source, Artifact):
        return ", ".join(source.names)
    if isinstance(source, bytes | bytearray | memoryview):
        return "artifact"
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "arrays"
