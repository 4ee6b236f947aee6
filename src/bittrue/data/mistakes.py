"""The usual mistakes in preparing images, each with the change to the input that would undo it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bittrue.data.dataset import Dataset
from bittrue.data.feeder import Feeder
from bittrue.data.image import images
from bittrue.data.recipe import PRESETS, ImageRecipe

_CONVENTIONS = ("torchvision", "tensorflow", "caffe", "unit", "pixels")

Array = NDArray[Any]


class Mistake(NamedTuple):
    cause: str
    advice: str
    undo: Callable[[Array], Array] | None = None
    parts: int = 1  # the faults that it combines


def possible_mistakes(dataset: Dataset, rows: Sequence[int]) -> Iterator[Mistake]:
    """None unless the one input is shaped like an image. `rows` are some readable samples."""
    feeder = dataset.feeder
    info, recipe = feeder.inputs[0], feeder.image_recipe if dataset.uses_recipe else None
    layout = (recipe and recipe.layout) or images.layout_of(info.shape)
    if len(feeder.inputs) > 1 or layout is None or len(info.shape) != 4 or feeder.whole:
        return
    axis = 1 if layout == "nchw" else 3
    if recipe is None or recipe.function:
        yield from _layouts(feeder, axis, recipe.function if recipe else None)
        recipe = None
    yield from _colors(axis, recipe, [dataset[row].feeds[info.name] for row in rows])


def _colors(axis: int, recipe: ImageRecipe | None, samples: Sequence[Array]) -> Iterator[Mistake]:
    """The order of the channels, and each usual normalization."""
    colored = samples[0].shape[axis] == 3
    how = f'Set color = "{_other(recipe.color)}" in the recipe' if recipe else "Reverse the channels"
    swapped = Mistake("color order", f"The color order looks wrong (RGB against BGR). {how}")
    if samples[0].dtype.kind != "f":  # pixels or quantized values: only their order can be tried
        if colored:
            yield swapped._replace(undo=lambda x: np.flip(x, axis))
        return

    def moments(convention: ImageRecipe, order: str | None) -> list[Array]:
        """Mean and std along the channel axis, for channels in this order."""
        step = 1 if (convention.color or "rgb") == (order or "rgb") else -1
        arrays = [np.array(values, np.float32)[::step] for values in (convention.mean, convention.std)]
        return [a.reshape(-1, *[1] * (3 - axis)) if colored else a.mean() for a in arrays]

    def misfit(convention: ImageRecipe) -> float:
        """How far from 0..255 the samples would be, had this convention made them."""
        mean, std = moments(convention, convention.color)
        pixels = [sample * std + mean for sample in samples]
        return abs(min(float(x.min()) for x in pixels)) + abs(max(float(x.max()) for x in pixels) - 255)

    current = recipe or min((PRESETS[name] for name in _CONVENTIONS), key=misfit)
    order = current.color or "rgb"
    mean, std = moments(current, order)

    def redone(new_mean: Array, new_std: Array, swap: bool) -> Callable[[Array], Array]:
        return lambda x: (np.flip(x * std + mean, axis if swap else ()) - new_mean) / new_std

    if colored:
        yield swapped._replace(undo=redone(mean, std, swap=True))
    for name in _CONVENTIONS:
        for new_order in (order, _other(order)) if colored else (order,):
            new_mean, new_std = moments(PRESETS[name], new_order)
            if np.allclose(new_mean, mean, atol=1.5) and np.allclose(new_std, std, rtol=0.02):
                continue
            listed = ([round(value, 3) for value in a.ravel().tolist()] for a in (new_mean, new_std))
            keys = "mean = {}, std = {}".format(*listed)
            if swap := new_order != order:
                keys += f', color = "{new_order}"'
            advice = f"The normalization looks wrong. Use that of the preset {name!r} ({keys})"
            yield Mistake("normalization", advice, redone(new_mean, new_std, swap), 1 + swap)


def _other(order: str | None) -> str:
    return "rgb" if order == "bgr" else "bgr"


def _layouts(feeder: Feeder, axis: int, function: str | None) -> Iterator[Mistake]:
    """Memory read in the wrong order, and images on their side."""
    shape = (1, *feeder.inputs[0].shape[1:])
    other, flag = ((0, 2, 3, 1), "--channels-last") if axis == 1 else ((0, 3, 1, 2), "--channels-first")
    rows, columns = (2, 3) if axis == 1 else (1, 2)
    if shape[axis] > 1 and feeder.channels_last == (axis == 1) and not function:
        advice = f"The layout looks wrong. Leave out {flag}"
        yield Mistake("layout", advice, lambda x: x.transpose(other).reshape(shape))
    elif shape[axis] > 1:
        advice = f"The layout looks wrong. Pass {flag} (or, if arrays were reshaped, transpose them)"
        if function:  # the flag is for arrays and raw tensors
            advice = f"The layout looks wrong. In {function}, transpose the pixels where it reshapes them"
        stored, back = [shape[i] for i in other], np.argsort(other).tolist()
        yield Mistake("layout", advice, lambda x: x.reshape(stored).transpose(back))
    if shape[rows] == shape[columns]:
        advice = "The layout looks wrong. Swap height and width"
        yield Mistake("layout", advice, lambda x: x.swapaxes(rows, columns))
