"""`bittrue.preprocess`: a recipe, applied to one image."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.core.float_modes import default_float_modes
from bittrue.data.dataset import Entry, blaming
from bittrue.data.feeder import Feeder, as_image
from bittrue.data.image import images, orientation
from bittrue.data.image.frames import Frame
from bittrue.data.recipe import ImageRecipe, Recipe, RecipeLike, recipe_of
from bittrue.engines import Runner, TensorInfo

Source = StrPath | Image.Image | NDArray[np.uint8]


@default_float_modes()
def preprocess(
    picture: Source,
    model: Runner | StrPath | TensorInfo | tuple[int, ...],
    recipe: RecipeLike | None = None,
    *,
    format: str | None = None,
) -> NDArray[Any]:
    """The input that every command makes of an image: a file, a Pillow image or RGB pixels.

    `model` may also be its input, or the shape of a float32 one. `recipe` defaults to the model's own.
    With `format`, `picture` is a camera's frame: an array of rgb, bgr, gray or nv12 bytes.
    """
    if isinstance(model, str | os.PathLike):
        with Runner(model) as runner:
            return preprocess(picture, runner, recipe, format=format)
    if isinstance(model, Runner):
        if len(model.inputs) != 1:
            raise BittrueError(f"the model has {len(model.inputs)} inputs. Pass the one that takes images.")
        return preprocess(
            picture, model.inputs[0], recipe_of(recipe, model.recipe, model.facts), format=format
        )
    info = model if isinstance(model, TensorInfo) else TensorInfo("input", tuple(model), np.dtype(np.float32))
    if recipe is None:
        raise BittrueError("the model carries no recipe. Pass one: a .toml file or a preset's name.")
    loaded = ImageRecipe.of(Recipe.load(recipe))
    with blaming(Entry(os.fspath(picture) if isinstance(picture, str | os.PathLike) else "the image", None)):
        opened = _opened(picture, loaded) if format is None else Frame(np.asarray(picture), format)
        return Feeder((info,), loaded).from_image(opened, info)


def _opened(image: Source, recipe: ImageRecipe) -> Image.Image | Frame:
    if isinstance(image, str | os.PathLike):
        return images.decode(images.read(Path(image)), recipe.exif)
    if isinstance(image, Image.Image):
        tags = dict(getattr(image, "tag_v2", {}))
        return images.as_rgb(orientation.loaded(image, recipe.exif), image.format, tags)
    pixels = np.asarray(image)
    if pixels.dtype == np.uint8 and pixels.shape[2:] == (3,):  # also with one row or column
        return Frame(pixels, "rgb")
    if pixels.dtype != np.uint8 or (found := as_image(pixels)) is None:
        raise ValueError(f"it is {pixels.dtype} {pixels.shape}. Give uint8 of (height, width, 3)")
    return found
