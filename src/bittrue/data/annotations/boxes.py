"""Labelled boxes as their files give them, before their classes are matched to a model's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bittrue.core.errors import BittrueError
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


@dataclass(frozen=True)
class Annotations:
    origin: str
    boxes: Sequence[Sequence[Box] | None]  # for each sample; None if its image cannot be read
    categories: Mapping[int, str] = field(default_factory=dict)  # by id, if the files list them
    files: Sequence[str] = ()
    warnings: Sequence[str] = ()
    image_ids: Sequence[object] = ()  # only COCO's files have them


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


def check_boxes(boxes: Sequence[Box], size: Pair) -> None:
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
