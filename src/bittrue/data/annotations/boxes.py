"""Labelled boxes as their files give them, before their classes are matched to a model's."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bittrue.core.errors import BittrueError
from bittrue.data.annotations.shapes import Wanted, keypoints_of, mask_of
from bittrue.data.dataset import Dataset, Entry, blaming
from bittrue.data.image import images
from bittrue.data.image.framing import Pair

SLACK_PIXELS, SLACK_SHARE = 2, 0.01  # of a side: labelling tools round, and count from 0 or from 1


class Box(NamedTuple):
    place: str  # in its file
    category: int | str  # its id, or its name
    corners: tuple[float, float, float, float]  # left, top, right and bottom in the image's pixels
    crowd: bool = False  # neither to be found nor a mistake to find
    difficult: bool = False  # such a box in VOC, where it is one object and not a region of many
    shape: Any = None  # its keypoints or its segmentation in COCO's form, until `with_shapes` reads them
    area: float | None = None  # in pixels, if its file says


@dataclass(frozen=True)
class Annotations:
    origin: str
    boxes: Sequence[Sequence[Box] | None]  # for each sample; None if its image cannot be read
    categories: Mapping[int, str] = field(default_factory=dict)  # by id, if the files list them
    files: Sequence[str] = ()
    warnings: Sequence[str] = ()
    image_ids: Sequence[object] = ()  # only COCO's files have them
    sigmas: Sequence[float] = ()  # how far each keypoint's labels spread, as a share of its object's size
    skeleton: Sequence[tuple[int, int]] = ()  # the keypoints that lines join


def size_of(dataset: Dataset, entry: Entry) -> Pair | None:
    """None for an image that is missing or damaged. Reading it as a sample reports that."""
    if not (entry.path and entry.path.lower().endswith(images.SUFFIXES)):
        raise BittrueError(f"{entry.where} is no image, so it can have no boxes or mask. Give the images.")
    try:
        return images.size_of(images.read(Path(entry.path)), dataset.feeder.image_recipe.exif)
    except (OSError, ValueError):
        return None


def check_size(entry: Entry, actual: Pair, stated: Pair, place: str) -> None:
    """Labels that were made for an image of another size would all be misplaced."""
    if stated != actual:
        way_out = "Use the image that was labelled"
        if stated == actual[::-1]:
            way_out += (
                ". If it has an EXIF orientation, `exif` in the recipe says what was labelled: true for the "
                "upright image, which is the default, and false for the pixels as they are stored"
            )
        with blaming(entry._replace(place="")):
            raise ValueError(
                f"it is {actual[1]} wide and {actual[0]} high, but {place} is for {stated[1]} by "
                f"{stated[0]}. {way_out}"
            )


def with_shapes(boxes: Sequence[Box], size: Pair, wanted: Wanted) -> list[Box]:
    """Checked, and each with its keypoints as an array or its mask as run lengths, if they are wanted."""
    _check_boxes(boxes, size)
    found = []
    for box in boxes:
        try:
            if wanted.keypoints:
                box = box._replace(shape=keypoints_of(box.shape, wanted.keypoints, size))
            found.append(box._replace(shape=mask_of(box.shape, size)) if wanted.masks else box)
        except ValueError as error:
            raise BittrueError(f"{box.place}: {error}. Fix it, or give this model's own labels.") from error
    return found


def checked_sigmas(given: Any, count: int, place: str) -> tuple[float, ...]:
    if not (given and count):
        return ()
    with suppress(TypeError, ValueError):
        if len(sigmas := tuple(map(float, given))) == count and all(0 < sigma <= 1 for sigma in sigmas):
            return sigmas
    raise BittrueError(f"{place} must be a number above 0, up to 1, for each of {count} keypoints. Fix it.")


def _check_boxes(boxes: Sequence[Box], size: Pair) -> None:
    height, width = size
    for box in boxes:
        left, top, right, bottom = box.corners
        named = f"{box.place}: the box from ({left:g}, {top:g}) to ({right:g}, {bottom:g})"
        if not (all(map(math.isfinite, box.corners)) and left <= right and top <= bottom):
            raise BittrueError(f"{named} has a size that is negative or no number. Fix it.")
        beyond = [(max(-left, right - width), width), (max(-top, bottom - height), height)]
        if any(excess > max(SLACK_PIXELS, SLACK_SHARE * side) for excess, side in beyond):
            raise BittrueError(
                f"{named} lies outside its image, which is {width} wide and {height} high. Fix or clip it."
            )
    if boxes and min(size) > 8 and all(max(box.corners) <= 1.01 and max(box.corners) > 0 for box in boxes):
        raise BittrueError(
            f"{boxes[0].place}: the image's boxes are all within its first pixel, so they look like "
            "fractions where pixels belong. Multiply them by its width and height."
        )
