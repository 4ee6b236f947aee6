"""Opening the samples that a command runs a model on."""

import os
from dataclasses import replace
from typing import Any

from bittrue.core.facts import earlier_failure
from bittrue.core.options import Running
from bittrue.data import Data, Dataset, open_samples
from bittrue.data.scale import scale_checked
from bittrue.data.text.fit import check_tokenizer
from bittrue.engines import Runner
from bittrue.inference.sizing import fit_runner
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
    if options.preprocess is not None:
        warnings += check_tokenizer(dataset.feeder.recipe, runner.inputs, runner.tables, runner.recipe)
    return scale_checked(
        replace(dataset, sample_warnings=[*warnings, *dataset.sample_warnings]), runner.inputs
    )


def model_warnings(runner: Runner) -> list[str]:
    """What every command that runs this model must say."""
    return earlier_failure(runner.facts)


def name_of(source: object) -> str:
    if isinstance(source, Artifact):
        return ", ".join(source.names)
    if isinstance(source, bytes | bytearray | memoryview):
        return "artifact"
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "arrays"
