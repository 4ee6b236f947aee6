"""The model that `evaluate` measures another against."""

from dataclasses import replace
from typing import cast

from bittrue.data import RecipeLike, images
from bittrue.errors import BittrueError
from bittrue.files import suffix_of
from bittrue.validate.options import Options, Source, recipe_for
from bittrue.validate.running.pool import Pool
from bittrue.validate.scoring.scoring import Classifier


def inherited_options(baseline: Source, options: Options) -> Options:
    """The baseline runs here on its own engine, cut and shaped like the model if it can be."""
    keys = ("threads", "shapes", "outputs") if suffix_of(baseline) == ".onnx" else ("threads", "python")
    return cast(Options, {key: value for key, value in options.items() if key in (*keys, "preprocess")})


def baseline_classifier(
    pool: Pool, name: str, model: Classifier, preprocess: RecipeLike | None, scores: str | None
) -> Classifier:
    feeder = model.feeder
    if feeder.quantized:
        raise BittrueError("quantized samples fit only one model. Leave out --baseline, or give floats.")
    last = (
        images.layout_of(feeder.inputs[0].shape) == "nhwc"
        if feeder.channels_last is None
        else feeder.channels_last
    )
    layouts = {images.layout_of(inputs[0].shape) for inputs in (feeder.inputs, pool.runner.inputs)}
    feeder = replace(
        feeder,
        inputs=tuple(pool.runner.inputs),
        recipe=recipe_for(pool.runner, preprocess) or feeder.recipe,
        channels_last=last if len(layouts) > 1 else feeder.channels_last,
    )
    classifier = Classifier.of(pool, feeder, scores if len(pool.runner.outputs) > 1 else None, None, name)
    if classifier.classes != model.classes:
        raise BittrueError(
            f"{name} has {classifier.classes} classes and the model {model.classes}. They must match."
        )
    return classifier
