"""What one evaluation runs: the model, and the baseline that it is measured against."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple, cast

from bittrue.core.errors import BittrueError
from bittrue.core.files import suffix_of
from bittrue.data import Dataset, images
from bittrue.evaluation.options import Options, Source, name_of, recipe_for, runner_options
from bittrue.evaluation.scorer import Scorer
from bittrue.inference.pool import Pool
from bittrue.inference.sizing import fit_runner


class Entrant(NamedTuple):
    source: Source
    options: dict[str, Any]  # of its runners
    scorer: Scorer


def open_baseline(
    stack: ExitStack, source: Source, options: Options, model: Scorer, dataset: Dataset, chosen: str | None
) -> Entrant:
    name, settings = name_of(source), runner_options(options)
    if model.feeder.quantized:
        raise BittrueError("quantized samples fit only one model. Leave out --baseline, or give floats.")
    pool = stack.enter_context(Pool(source, settings, model.pool.workers))
    fit_runner(pool.runner, dataset, options.get("dims"))
    feeder, inputs = model.feeder, tuple(pool.runner.inputs)
    ours, theirs = (images.layout_of(side[0].shape) for side in (feeder.inputs, inputs))
    if ours != theirs and feeder.channels_last is None:
        feeder = replace(feeder, channels_last=ours == "nhwc")
    recipe = recipe_for(pool.runner, options.get("preprocess"))
    takes_frames = feeder.recipe and feeder.recipe.layout == "nhwc" and feeder.inputs[0].dtype == "uint8"
    if recipe is None and takes_frames and inputs[0].dtype.kind == "f":
        raise BittrueError(
            f"the model takes a camera's pixels, so its recipe does not fit {name}. "
            "Pass the recipe that it was compiled with as --baseline-preprocess."
        )
    recipe = recipe or feeder.recipe
    visual = dataset.entries[0].name.lower().endswith(images.SUFFIXES)
    if visual and recipe and recipe is feeder.recipe and recipe.layout and ours != theirs:
        raise BittrueError(
            f"{name} has another layout than the model, so the model's recipe does not fit it. "
            "Give its own with --baseline-preprocess."
        )
    dataset = replace(dataset, feeder=replace(feeder, inputs=inputs, recipe=recipe))
    scorer = Scorer.of(pool, dataset, chosen if len(pool.runner.outputs) > 1 else None, None, name)
    if scorer.task.scope != model.task.scope:
        raise BittrueError(
            f"{name} has {scorer.task.scope} and the model {model.task.scope}. They must match."
        )
    return Entrant(source, settings, scorer)


def own_options(source: Source, baseline: Source | None, options: Options) -> dict[str, Any]:
    """An artifact was cut and shaped when it was compiled. Its ONNX baseline still needs those options."""
    theirs = (
        ("shapes", "dims", "outputs", "constants", "state")
        if (suffix_of(source), suffix_of(baseline)) == (".btm", ".onnx")
        else ()
    )
    return {key: value for key, value in runner_options(options).items() if key not in theirs}


def inherited_options(baseline: Source, options: Options) -> Options:
    """The baseline runs here on its own engine, cut and shaped like the model if it can be."""
    keys = (
        ("threads", "shapes", "dims", "outputs", "constants", "state")
        if suffix_of(baseline) == ".onnx"
        else ("threads", "python")
    )
    return cast(Options, {key: value for key, value in options.items() if key in (*keys, "preprocess")})
