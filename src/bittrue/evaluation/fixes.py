"""The usual mistakes in preparing images, each as a change to the input that would undo it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bittrue.data import PRESETS, Dataset, Recipe, images
from bittrue.engines import TensorInfo

_CONVENTIONS = ("torchvision", "tensorflow", "caffe", "unit", "pixels")

Change = Callable[[NDArray[Any]], NDArray[Any]]


class Cure(NamedTuple):
    cause: str
    advice: str
    change: Change
    compound: bool = False  # it undoes two mistakes


def cures_for(dataset: Dataset, info: TensorInfo, samples: Sequence[NDArray[Any]]) -> list[Cure]:
    axis = 1 if images.layout_of(info.shape) == "nchw" else 3
    shape, colour = (1, *info.shape[1:]), info.shape[axis] == 3
    recipe = dataset.feeder.recipe if dataset.read(0).image is not None else None
    cures = []
    if recipe is None or recipe.function:
        cures += _layouts(shape, axis, dataset.feeder.channels_last, recipe.function if recipe else None)
        recipe = None
    if samples[0].dtype.kind != "f":  # pixels or quantized values: only their order can be tried
        return [*cures, *[_colour_order(recipe, lambda x: np.flip(x, axis))] * colour]

    def moments(convention: Recipe, order: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Mean and std along the channel axis, for channels in this order."""
        arrays = [np.array(values, np.float32) for values in (convention.mean, convention.std)]
        if (convention.color or "rgb") != order:
            arrays = [array[::-1] for array in arrays]
        mean, std = (a.reshape(-1, *[1] * (3 - axis)) if colour else a.mean() for a in arrays)
        return mean, std

    def misfit(convention: Recipe) -> float:
        """How far from 0..255 the samples would be, had this convention made them."""
        mean, std = moments(convention, convention.color or "rgb")
        pixels = [sample * std + mean for sample in samples]
        return abs(min(float(x.min()) for x in pixels)) + abs(max(float(x.max()) for x in pixels) - 255)

    current = recipe or min((PRESETS[name] for name in _CONVENTIONS), key=misfit)
    order = current.color or "rgb"
    mean, std = moments(current, order)

    def redone(new_mean: NDArray[Any], new_std: NDArray[Any], swap: bool) -> Change:
        return lambda x: (np.flip(x * std + mean, axis if swap else ()) - new_mean) / new_std

    if colour:
        cures.append(_colour_order(recipe, redone(mean, std, swap=True)))
    for name in _CONVENTIONS:
        preset = PRESETS[name]
        own = preset.color or "rgb"
        for new_order in dict.fromkeys(
            [order, own] if colour and name not in ("unit", "pixels") else [order]
        ):
            new_mean, new_std = moments(preset, new_order)
            if np.allclose(new_mean, mean, atol=1.5) and np.allclose(new_std, std, rtol=0.02):
                continue
            keys = [
                f"{key} = {[round(v, 3) for v in a.ravel().tolist()]}"
                for key, a in (("mean", new_mean), ("std", new_std))
            ]
            keys += [f'color = "{new_order}"'] * (new_order != order)
            advice = f"The normalization looks wrong. Use that of the preset {name!r} ({', '.join(keys)})"
            cures.append(
                Cure(
                    "normalization", advice, redone(new_mean, new_std, new_order != order), new_order != order
                )
            )
    return cures


def _colour_order(recipe: Recipe | None, change: Change) -> Cure:
    cure = "Reverse the channels"
    if recipe is not None:
        cure = f'Set color = "{"rgb" if recipe.color == "bgr" else "bgr"}" in the recipe'
    return Cure("color order", f"The color order looks wrong (RGB against BGR). {cure}", change)


def _layouts(
    shape: tuple[int, ...], axis: int, channels_last: bool | None, function: str | None
) -> list[Cure]:
    """Memory read in the wrong order, and images on their side."""
    other = (0, 2, 3, 1) if axis == 1 else (0, 3, 1, 2)
    flags = ["--channels-last", "--channels-first"] if axis == 1 else ["--channels-first", "--channels-last"]
    rows, columns = (2, 3) if axis == 1 else (1, 2)
    cures = []
    if shape[axis] > 1 and channels_last == (axis == 1) and not function:
        advice = f"The layout looks wrong. Leave out {flags[0]}"
        cures.append(Cure("layout", advice, lambda x: x.transpose(other).reshape(shape)))
    elif shape[axis] > 1:
        advice = f"The layout looks wrong. Pass {flags[0]} (or, if arrays were reshaped, transpose them)"
        if function:  # the flag is for arrays and raw tensors
            advice = f"The layout looks wrong. In {function}, transpose the pixels where it reshapes them"
        stored, back = [shape[i] for i in other], np.argsort(other).tolist()
        cures.append(Cure("layout", advice, lambda x: x.reshape(stored).transpose(back)))
    if shape[rows] == shape[columns]:
        advice = "The layout looks wrong. Swap height and width"
        cures.append(Cure("layout", advice, lambda x: x.swapaxes(rows, columns)))
    return cures
