"""Ultralytics' format: a data.yaml, and for each image a text file with a line for each object."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.data import listing
from bittrue.data.annotations.boxes import SLACK_SHARE, Box, checked_sigmas
from bittrue.data.annotations.shapes import Wanted
from bittrue.data.dataset import Entry
from bittrue.data.image.framing import Pair
from bittrue.data.tables import as_integer, read_text

YAML = re.compile(r"(?P<file>.+\.ya?ml)(?::(?P<split>\w+))?", re.I | re.S)  # data.yaml:train


def entries(path: Path, split: str) -> list[Entry]:
    """The images of one split."""
    config = _load(path)
    if not (parts := config.get(split)):
        splits = [f"{path}:{key}" for key in ("train", "val", "test") if config.get(key)]
        way_out = f"Give {' or '.join(splits)}" if splits else "Add that key, with the images' folder"
        raise BittrueError(f"{path} has no {split!r}. {way_out}.")
    found = []
    for part in parts if isinstance(parts, list) else [parts]:
        place = _locate(path, str(config.get("path") or ""), str(part))
        listed = listing.from_tree(place) if place.is_dir() else listing.from_list(place)
        found += [entry._replace(label=None) for entry in listed]
    return found


def described(path: Path, wanted: Wanted) -> tuple[dict[int, str], tuple[int, int] | None, tuple[float, ...]]:
    """The classes' names, and the keypoints' shape and sigmas."""
    config, shape = _load(path), None
    if given := config.get("kpt_shape"):
        count, numbers = (
            as_integer(str(n)) for n in (given if isinstance(given, list) and len(given) == 2 else "??")
        )
        if not count or count < 0 or not numbers or numbers not in (2, 3):
            raise BittrueError(f"{path}: kpt_shape must be a count and 2 or 3, as in [17, 3]. Fix it.")
        if wanted.keypoints not in (0, count):
            raise BittrueError(
                f"{path} has {count} keypoints, but the model has {wanted.keypoints}. Give its own labels."
            )
        shape = count, numbers
    return (
        names(path),
        shape,
        checked_sigmas(config.get("kpt_oks_sigmas"), wanted.keypoints, f"{path}: kpt_oks_sigmas"),
    )


def names(path: Path) -> dict[int, str]:
    config = _load(path)
    given = config.get("names") or []
    pairs = given.items() if isinstance(given, dict) else enumerate(given) if isinstance(given, list) else ()
    found = {n: name for key, name in pairs if (n := as_integer(str(key))) is not None}
    if sorted(found) != list(range(len(given))) or not all(isinstance(name, str) for name in found.values()):
        raise BittrueError(f"{path}: `names` must be a list of names, or number them from 0. Fix it.")
    if found and (count := config.get("nc")) and as_integer(str(count)) != len(found):
        raise BittrueError(f"{path}: nc is {count}, but there are {len(found)} names. Fix one of them.")
    return found


def read(path: Path, size: Pair, wanted: Wanted, kpt_shape: tuple[int, int] | None) -> list[Box]:
    """A line is a class, and then a box, a box and its keypoints, or an outline.

    As in Ultralytics, a repeated object counts once, and one that overhangs the image is clipped.
    """
    boxes: dict[tuple[int, bytes, str], Box] = {}
    for number, line in enumerate(read_text(path).splitlines() if path.stat().st_size else (), 1):
        if not (cells := _cells(line)):
            continue
        place, category = f"{path} line {number}", as_integer(re.sub(r"\.0+$", "", cells[0]))
        try:
            values = [float(cell) for cell in cells[1:]]
        except ValueError:
            values = []
        shape: Any = None
        if (kpt_shape or wanted.keypoints) and len(values) >= 4:
            values, shape = values[:4], _keypoints(values[4:], size, wanted.keypoints, kpt_shape, place)
        if category is None or len(values) < 4 or len(values) % 2 or not all(map(math.isfinite, values)):
            raise BittrueError(
                f"{place}: {line[:60]!r} is not `class x y width height`, with a class's number. Fix it."
            )
        if abs((worst := max(values, key=lambda value: abs(value - 0.5))) - 0.5) > 0.5 + SLACK_SHARE:
            cause = "pixels where fractions belong" if worst >= 2 else "outside its image"
            raise BittrueError(
                f"{place}: the box has {worst:g}, so it looks like {cause}. "
                "Give each value as a share of the image's width or height, from 0 to 1."
            )
        if len(values) == 4:
            x, y, width, height = values
            left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        else:
            left, top, right, bottom = (f(values[axis::2]) for f in (min, max) for axis in (0, 1))
            shape = [(np.reshape(values, (-1, 2)) * size[::-1]).ravel().tolist()]
        if wanted.masks and len(values) == 4:
            raise BittrueError(
                f"{place} has a box and no outline, so it is no mask. Give this model's own labels."
            )
        shares = np.array([left, top, right, bottom])
        corners = tuple((shares.clip(0, 1) * np.tile(size[::-1], 2)).tolist())
        key = category, shares.astype(np.float32).tobytes(), repr(shape if any(wanted) else None)
        boxes.setdefault(key, Box(place, category, corners, shape=shape))
    return list(boxes.values())


def _keypoints(
    values: list[float], size: Pair, count: int, kpt_shape: tuple[int, int] | None, place: str
) -> list[float]:
    """As COCO lists them. Without a visibility, a negative x or y marks one that has no label."""
    count, *forms = kpt_shape or (count, 2, 3)
    if len(values) not in [count * numbers for numbers in forms]:
        raise BittrueError(
            f"{place} has {len(values)} numbers after its box, and not {' or '.join(map(str, forms))} for "
            f"each of {count} keypoints. Fix it, or give this model's own labels."
        )
    points = np.reshape(values, (count, -1))
    visible = points[:, 2] if points.shape[1] == 3 else 2.0 * (points >= 0).all(axis=1)
    if (points[visible > 0, :2] >= 2).any():
        raise BittrueError(
            f"{place}: its keypoints look like pixels. Give each as a share of the image's width or height."
        )
    return list(np.column_stack([points[:, :2] * size[::-1], visible]).ravel().tolist())


def _cells(line: str) -> list[str]:
    """Commas separate the cells, unless they are decimal commas."""
    line = line.partition("#")[0].replace('"', " ").replace(";", " ").strip(" \t\xa0,")
    decimal = "." not in line and len(line.replace(", ", ",").split()) >= 5
    return line.replace(",", "." if decimal else " ").split()


def _load(path: Path) -> dict[str, Any]:
    import yaml

    try:
        config = yaml.load(read_text(path), yaml.BaseLoader)  # all stays text, also a class called `no`
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('"<unicode string>", ', "").split())
        raise BittrueError(f"{path}: not valid YAML: {cause}. Fix it.") from error
    if not isinstance(config, dict):
        raise BittrueError(f"{path}: not a data.yaml, which has the keys `val` and `names`. Check the file.")
    return {key.lower(): value for key, value in config.items() if value not in ("null", "~")}


def _locate(path: Path, root: str, part: str) -> Path:
    """`path:` is often another machine's, and Roboflow starts each split with a `../` too many."""
    root, part, here = root.replace("\\", "/"), part.replace("\\", "/"), path.parent
    places = [here / root / part, here / part, here / part.removeprefix("../"), here.parent / root / part]
    if (found := next(filter(Path.exists, places), None)) is None:
        raise BittrueError(f"{path}: the images are not at {places[0]}. Fix `path`, or the split's own key.")
    return found
