"""What an object may have besides its box: keypoints, or a mask. Faults are raised as ValueError."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bittrue.data.image.framing import Pair

Rle = dict[str, Any]  # COCO's run lengths: `size`, and `counts` as text

_COUNT = re.compile(
    "[P-o]{0,6}[0-O]"
)  # five bits a character, from the lowest. A sixth says that more follow.


class Wanted(NamedTuple):
    """What a task needs of each object. By default, only its box."""

    keypoints: int = 0
    masks: bool = False


def keypoints_of(values: Any, count: int, size: Pair) -> NDArray[np.float64]:
    """A row of x, y and visibility for each, where a visibility of 0 means that it has no label."""
    points = _numbers(values, "keypoints")
    if len(points) != 3 * count:
        raise ValueError(
            f"it has {len(points) / 3:g} keypoints of x, y and visibility, but the model has {count}"
        )
    points = points.reshape(count, 3)
    if not np.isin(points[:, 2], (0, 1, 2)).all():
        raise ValueError("a keypoint's visibility is not 0 (no label), 1 (hidden) or 2 (visible)")
    _check_pixels(points[points[:, 2] > 0, :2], size, "keypoints")
    return points


def mask_of(segmentation: Any, size: Pair) -> Rle:
    """From polygons, or from run lengths as numbers or as text. pycocotools trusts what it is given."""
    from pycocotools import mask

    if isinstance(segmentation, dict):
        if segmentation.get("size") != list(size):
            raise ValueError(
                f"its mask has size {segmentation.get('size')!r:.40}, and its image {list(size)}"
            )
        given = segmentation.get("counts")
        counts = _counts(given) if isinstance(given, str) else _numbers(given, "mask's counts")
        if (counts < 0).any() or (counts % 1).any() or counts.sum() != size[0] * size[1]:
            raise ValueError("its mask's counts do not add up to its size")
        return encoded(counts.astype(np.int64), size)
    if not (isinstance(segmentation, list) and segmentation):
        raise ValueError("it has no segmentation, which a model of instance masks is scored on")
    outlines = [_numbers(outline, "polygons") for outline in segmentation]
    if any(len(outline) % 2 for outline in outlines) or max(map(len, outlines)) < 6:
        raise ValueError("a polygon must have an x and a y for each of three or more points")
    _check_pixels(np.concatenate(outlines).reshape(-1, 2), size, "polygons")
    # A line has no pixels, and pycocotools would take its two points for a box.
    parts: Any = mask.frPyObjects([outline.tolist() for outline in outlines if len(outline) >= 6], *size)
    return _as_text(mask.merge(parts))


def encoded(counts: NDArray[np.int64], size: Pair) -> Rle:
    """From the lengths of runs down the columns, which start with the pixels outside."""
    from pycocotools import mask

    runs: Any = {"size": list(size), "counts": counts.tolist()}
    return _as_text(mask.frPyObjects(runs, *size))


def pixels_of(runs: Rle) -> NDArray[np.uint8]:
    """1 inside the mask."""
    counts = _counts(runs["counts"]).astype(np.int64)
    return np.repeat((np.arange(len(counts)) % 2).astype(np.uint8), counts).reshape(runs["size"], order="F")


def _as_text(runs: Any) -> Rle:
    return {"size": list(runs["size"]), "counts": runs["counts"].decode()}


def _counts(text: str) -> NDArray[np.float64]:
    """Each is signed, and from the fourth is added to the one two before it."""
    if "".join(words := _COUNT.findall(text)) != text:
        raise ValueError("its mask's counts are damaged")
    counts: list[int] = []
    for word in words:
        value = sum((ord(letter) - 48 & 31) << 5 * place for place, letter in enumerate(word))
        value -= (ord(word[-1]) - 48 & 16) << 5 * len(word) - 4
        counts.append(value + (counts[-2] if len(counts) > 2 else 0))
    return np.array(counts, np.float64)


def _numbers(values: Sequence[Any] | None, name: str) -> NDArray[np.float64]:
    if values is None:
        raise ValueError(f"it has no {name}, which this model is scored on")
    try:
        if (numbers := np.array(values, np.float64)).ndim == 1 and np.isfinite(numbers).all():
            return numbers
    except (OverflowError, TypeError, ValueError):
        pass
    raise ValueError(f"its {name} must be plain lists of numbers")


def _check_pixels(points: NDArray[np.float64], size: Pair, name: str) -> None:
    """A hidden point may lie a little outside the image."""
    if (np.abs(points / size[::-1] - 0.5) > 1).any():
        raise ValueError(f"its {name} lie far outside its image, which is {size[1]} wide and {size[0]} high")
    if min(size) > 8 and points.any() and points.max() <= 1:
        raise ValueError(f"its {name} are all within the first pixel, as if they were fractions of the image")
