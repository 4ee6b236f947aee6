"""A class for each pixel: a segmenter's answer, its label, and their overlap."""

import base64
import hashlib
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.annotations import layouts, reading
from bittrue.data.annotations.boxes import check_size, size_of
from bittrue.tasks.task import GroundTruth

IGNORED = 65535
DEFAULT_IGNORED = 255
_FOLDERS = ("masks", "SegmentationClass", "labels", "annotations")


@dataclass(frozen=True)
class Mask:
    """Compressed, since those of all samples stay in memory."""

    height: int
    width: int
    packed: bytes = field(repr=False)

    @classmethod
    def of(cls, classes: NDArray[Any]) -> Self:
        height, width = classes.shape
        return cls(height, width, zlib.compress(classes.astype("<u2").tobytes(), 4))

    @property
    def classes(self) -> NDArray[np.uint16]:
        content = zlib.decompressobj().decompress(self.packed, 2 * self.height * self.width + 1)
        return np.frombuffer(content, "<u2").reshape(self.height, self.width)

    def shifted(self, by: int) -> Self:
        return self.of((self.classes.astype(np.int32) + by) % IGNORED)

    def to_cells(self) -> list[str]:
        return [str(self.height), str(self.width), base64.b64encode(self.packed).decode()]

    @classmethod
    def from_cells(cls, cells: Sequence[str]) -> Self:
        mask = cls(int(cells[0]), int(cells[1]), base64.b64decode(cells[2], validate=True))
        try:
            mask.classes  # noqa: B018 - it unpacks them
        except (zlib.error, OverflowError) as error:
            raise ValueError("the mask is damaged") from error
        return mask

    def __str__(self) -> str:
        return f"mask x{hashlib.sha256(self.classes.tobytes()).hexdigest()[:8]}"


class Overlap(NamedTuple):
    """The pixels of each class that occurs in one image's answer or label."""

    classes: NDArray[Any]
    both: NDArray[Any]
    either: NDArray[Any]
    labelled: NDArray[Any]


def overlap(answer: NDArray[Any], label: NDArray[Any]) -> Overlap:
    counted = label != IGNORED
    answer, label = answer[counted], label[counted]
    length = int(max(answer.max(initial=0), label.max(initial=0))) + 1
    said, labelled, both = (np.bincount(x, minlength=length) for x in (answer, label, label[answer == label]))
    present = np.flatnonzero(said + labelled)
    return Overlap(present, both[present], (said + labelled - both)[present], labelled[present])


class Totals:
    """The overlaps of any draw of images, summed for each class."""

    def __init__(self, images: Sequence[Overlap]) -> None:
        classes, *self._counts = map(np.concatenate, zip(*images, strict=True))
        self._classes, self._index = np.unique(classes, return_inverse=True)
        self._owners = np.repeat(np.arange(len(images)), [len(image.classes) for image in images])
        self._images = len(images)

    def of(self, rows: NDArray[np.int64]) -> Overlap:
        weights = np.bincount(rows, minlength=self._images)[self._owners]
        sums = (np.bincount(self._index, weights * counts, len(self._classes)) for counts in self._counts)
        return Overlap(self._classes, *sums)

    def __call__(self, rows: NDArray[np.int64]) -> dict[str, float]:
        _, both, either, labelled = self.of(rows)
        if not labelled.any():
            return {"miou": np.nan, "pixel_accuracy": np.nan}
        shares = both[either > 0] / either[either > 0]
        return {"miou": float(shares.mean()), "pixel_accuracy": float(both.sum() / labelled.sum())}


def read_masks(dataset: Dataset, classes: int | None, ignore: int | None, offset: int) -> GroundTruth[Mask]:
    given = dataset.written.labels
    if given is not None and not (isinstance(given, str | os.PathLike) and Path(given).is_dir()):
        raise BittrueError("a segmenter's --labels is a folder, with a mask for each image. Give that.")
    if (found := layouts.label_files(dataset, reading.MASK_SUFFIXES, _FOLDERS)) is None:
        return GroundTruth.unlabelled(dataset, offset)
    pairs = list(zip(dataset.entries, found.files, strict=False))
    raw: list[Mask | None] = []
    places: dict[int, Path] = {}  # where each value first occurs
    for entry, path in pairs:
        if not path.is_file():
            raise BittrueError(f"{entry.where} has no mask {path}. Add it, or give a list file without it.")
        if size := size_of(dataset, entry):
            values = reading.read_mask(path, dataset.feeder.image_recipe.exif)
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
