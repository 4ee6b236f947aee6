"""A mask for each image, with the model's class numbers."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.annotations import layouts, masks
from bittrue.data.annotations.boxes import check_size, size_of
from bittrue.tasks.segmentation.masks import IGNORED, Mask
from bittrue.tasks.task import GroundTruth

DEFAULT_IGNORED = 255
_FOLDERS = ("masks", "SegmentationClass", "labels", "annotations")


def read_masks(dataset: Dataset, classes: int | None, ignore: int | None, offset: int) -> GroundTruth[Mask]:
    given = dataset.written.labels
    if given is not None and not (isinstance(given, str | os.PathLike) and Path(given).is_dir()):
        raise BittrueError("a segmenter's --labels is a folder, with a mask for each image. Give that.")
    if (found := layouts.label_files(dataset, masks.SUFFIXES, _FOLDERS)) is None:
        return GroundTruth.unlabelled(dataset, offset)
    pairs = list(zip(dataset.entries, found.files, strict=False))
    raw: list[Mask | None] = []
    places: dict[int, Path] = {}  # where each value first occurs
    for entry, path in pairs:
        if not path.is_file():
            raise BittrueError(f"{entry.where} has no mask {path}. Add it, or give a list file without it.")
        if size := size_of(dataset, entry):
            values = masks.read(path, recipe.exif if (recipe := dataset.feeder.recipe) else None)
            check_size(entry, size, (values.shape[0], values.shape[1]), f"its mask {path}")
            places = dict.fromkeys(np.flatnonzero(np.bincount(values.ravel())).tolist(), path) | places
        raw.append(Mask.of(values) if size else None)
    table = np.full(1 << 16, IGNORED, np.uint16)
    for value, number in _numbers(places, classes, ignore, offset).items():
        table[value] = number
    dataset = replace(dataset, files=[*dataset.files, *map(str, found.files)])
    return GroundTruth(dataset, [mask and Mask.of(table[mask.classes]) for mask in raw], offset)


def _numbers(places: dict[int, Path], classes: int | None, ignore: int | None, offset: int) -> dict[int, int]:
    """The class of each value that is not ignored."""
    if ignore is None and set(places) == {0, 255}:
        if classes in (2, None):
            return {0: 0, 255: 1}
        raise BittrueError(
            f"{places[255]}: the masks are black and white, but the model has {classes} classes. "
            "Give each pixel its class's number; or if white is to be ignored, add ignore = 255 to [task]."
        )
    ignore = DEFAULT_IGNORED if ignore is None and (classes or 0) <= DEFAULT_IGNORED else ignore
    values = sorted(set(places) - {ignore})
    for value in values:
        if not 0 <= value + offset < (classes or IGNORED):
            way_out = f"If it marks pixels to ignore, add ignore = {value} to [task]"
            if value == classes == values[-1] and not offset:
                way_out += "; or if the classes start at 1, pass --label-offset -1"
            shifted = f" with offset {offset}" if offset else ""
            raise BittrueError(
                f"{places[value]}: the value {value}{shifted} is none of the model's classes "
                f"(0..{(classes or IGNORED) - 1}). {way_out}."
            )
    return {value: value + offset for value in values}
