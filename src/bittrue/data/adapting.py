"""The same samples for another model: a baseline, or the same one at smaller sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from bittrue.core import stated
from bittrue.core.errors import BittrueError
from bittrue.data.dataset import Dataset
from bittrue.data.feeder import Feeder, Stored
from bittrue.data.image import images
from bittrue.data.recipe import Recipe, RecipeLike, recipe_of
from bittrue.engines import Runner
from bittrue.engines.base import TensorInfo, Tensors

D = TypeVar("D", bound=Dataset)


@dataclass(frozen=True, kw_only=True)
class _Cutting(Feeder):
    greatest: Feeder

    def __call__(self, stored: Stored) -> Tensors:
        if stored.texts:  # a shorter text still ends in its special tokens, and may be padded on the left
            return super().__call__(stored)
        feeds = self.greatest(stored)
        return {i.name: np.array(feeds[i.name][tuple(map(slice, self.shape(i)))]) for i in self.inputs}


def resized(dataset: D, inputs: Sequence[TensorInfo]) -> D:
    """Each sample keeps the start of every axis that has shrunk."""
    own: dict[str, Any] = {field.name: getattr(dataset.feeder, field.name) for field in fields(Feeder)}
    own["inputs"] = tuple(inputs)
    if (recipe := dataset.feeder.text_recipe).tokenizer:
        own["recipe"] = replace(recipe, truncate=True)
    return replace(dataset, feeder=_Cutting(**own, greatest=dataset.feeder))


def fed_to(dataset: Dataset, runner: Runner, name: str, given: RecipeLike | None) -> Dataset:
    """A model's samples, as its baseline takes them. `name` and the `given` recipe are the baseline's."""
    feeder, inputs, facts = dataset.feeder, tuple(runner.inputs), runner.facts
    ours, theirs = (images.layout_of(side[0].shape) for side in (feeder.inputs, inputs))
    if ours != theirs and feeder.channels_last is None:
        feeder = replace(feeder, channels_last=ours == "nhwc")
    takes_pixels = feeder.image_recipe.layout == "nhwc" and feeder.inputs[0].dtype == "uint8"
    if given is None and feeder.recipe and stated.origin_of(facts) and stated.are_alike(facts, feeder.facts):
        # What the user put in place of the model's statement holds for the file that it was built from.
        if not (stated.origin_of(feeder.facts) or takes_pixels):
            given = feeder.recipe
        elif feeder.recipe.task:
            given = Recipe(task=feeder.recipe.task)
    recipe = recipe_of(given, runner.recipe, facts)
    if recipe is None and takes_pixels and inputs[0].dtype.kind == "f":
        raise BittrueError(
            f"the model takes a camera's pixels, so its recipe does not fit {name}. "
            "Pass the recipe that it was compiled with as --baseline-preprocess."
        )
    recipe = recipe or feeder.recipe
    if recipe is feeder.recipe and feeder.image_recipe.layout and ours != theirs and dataset.uses_recipe:
        raise BittrueError(
            f"{name} has another layout than the model, so the model's recipe does not fit it. "
            "Give its own with --baseline-preprocess."
        )
    return replace(dataset, feeder=replace(feeder, inputs=inputs, recipe=recipe))
