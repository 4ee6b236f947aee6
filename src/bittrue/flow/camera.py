"""--camera: the artifact takes uint8 pixels, channels last, and does the recipe's arithmetic itself."""

from dataclasses import replace

import onnx_ir as ir

from bittrue.data import Recipe
from bittrue.data.images import geometry
from bittrue.engines import TensorInfo
from bittrue.errors import BittrueError
from bittrue.graph import RECIPE_KEY
from bittrue.graph.camera import take_pixels
from bittrue.graph.edit import dims


def check_camera(model: ir.Model, order: str) -> tuple[Recipe, str, tuple[int, ...]]:
    """Return the model's recipe and layout, and the shape of the camera's pixels."""
    if order not in ("rgb", "bgr", "gray"):
        raise BittrueError(f"--camera {order}: give the camera's colour order: rgb, bgr or gray.")
    if len(model.graph.inputs) != 1:
        raise BittrueError(f"--camera needs a model with one input, not {len(model.graph.inputs)}.")
    text = model.metadata_props.get(RECIPE_KEY)
    if text is None or (recipe := Recipe.from_toml(text)).function:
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
    geometry_only = replace(recipe, color=order, mean=(0.0,), std=(1.0,), layout="nhwc")
    result.metadata_props[RECIPE_KEY] = geometry_only.to_toml()
    return result
