"""--camera: the artifact takes uint8 pixels, channels last, and does the recipe's arithmetic itself."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.facts import stored_facts
from bittrue.data import Dataset
from bittrue.data.feeder import Feeder
from bittrue.data.image.framing import in_pixels
from bittrue.data.image.images import geometry
from bittrue.data.recipe import ImageRecipe, recipe_of
from bittrue.engines import TensorInfo
from bittrue.graph import RECIPE_KEY
from bittrue.graph.camera import take_pixels
from bittrue.graph.edit import dims
from bittrue.graph.shape_variants import ShapeVariants


def check_camera(
    model: ir.Model, order: str, variants: ShapeVariants | None = None
) -> tuple[ImageRecipe, str, tuple[int, ...]]:
    """Return the model's recipe and layout, and the shape of the camera's pixels."""
    if order not in ("rgb", "bgr", "gray"):
        raise BittrueError(f"--camera {order}: give the camera's colour order: rgb, bgr or gray.")
    if variants and not variants.is_single:
        raise BittrueError("--camera resizes every frame to one size. Give each --dim one value.")
    if len(model.graph.inputs) != 1:
        raise BittrueError(f"--camera needs a model with one input, not {len(model.graph.inputs)}.")
    own = recipe_of(None, model.metadata_props.get(RECIPE_KEY), stored_facts(model.metadata_props))
    (recipe := ImageRecipe.of(own)).check_steps()
    if own is None or recipe.function:
        raise BittrueError(
            "--camera needs the mean and std to fold in. Pass --preprocess a preset or a .toml."
        )
    (port,) = model.graph.inputs
    assert port.name is not None and port.dtype is not None
    layout, channels, height, width = geometry(TensorInfo(port.name, dims(port), port.dtype.numpy()), recipe)
    if (channels == 1) != (order == "gray"):
        raise BittrueError(
            f"--camera {order}: the input {port.name!r} has {channels} channel(s). "
            f"Use --camera {'gray' if channels == 1 else 'rgb or bgr'}."
        )
    return recipe, layout, (dims(port)[0], height, width, channels)


def with_camera(model: ir.Model, order: str) -> ir.Model:
    recipe, layout, shape = check_camera(model, order)
    result = take_pixels(
        model,
        shape,
        channels_first=layout == "nchw",
        swap_colours=order not in ("gray", recipe.color or "rgb"),
        mean=recipe.mean,
        std=recipe.std,
    )
    result.metadata_props[RECIPE_KEY] = _geometry_only(recipe, order, shape).to_toml()
    return result


def as_frames(dataset: Dataset, model: ir.Model, order: str) -> Dataset:
    """The samples of `model`, as `with_camera(model, order)` takes them."""
    recipe, _, shape = check_camera(model, order)
    if dataset.feeder.original(dataset.read(0)) is None:
        raise BittrueError(
            f"--camera: {dataset.source} holds the model's own inputs, and the artifact will take pixels. "
            "Give images as --eval."
        )
    if given := dataset.feeder.recipe:  # the model's copy only names the code of a user's task
        recipe = replace(recipe, task=given.task)
    pixels = TensorInfo(dataset.feeder.inputs[0].name, shape, np.dtype(np.uint8))
    feeder = Feeder(
        (pixels,), _geometry_only(recipe, order, shape), only_images=True, facts=dataset.feeder.facts
    )
    return replace(dataset, feeder=feeder)


def _geometry_only(recipe: ImageRecipe, order: str, shape: tuple[int, ...]) -> ImageRecipe:
    """What is left for the caller to do, in the form that the C library reads."""
    sized = in_pixels(recipe, (shape[1], shape[2]))
    return replace(sized, color=order, mean=(0.0,), std=(1.0,), layout="nhwc")
