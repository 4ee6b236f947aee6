"""COCO's JSON: one file with `images`, `annotations` and `categories`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from bittrue.core.errors import BittrueError
from bittrue.data import listing
from bittrue.data.annotations.boxes import Annotations, Box, check_size, checked_sigmas, size_of, with_shapes
from bittrue.data.annotations.shapes import Wanted
from bittrue.data.dataset import Dataset, Entry
from bittrue.data.image.framing import Pair
from bittrue.data.tables import as_integer, composed, read_text

MAX_BYTES = 1 << 30
_KEYS = ("images", "annotations", "categories")


class _Image(NamedTuple):
    place: str
    id: object
    name: str
    size: Pair | None
    boxes: list[Box]


def entries(path: Path) -> list[Entry]:
    """The file's images, in the order that their folder would give."""
    images = sorted(_parse(path, Wanted())[0], key=lambda image: listing.by_number(composed(image.name)))
    split, here = path.stem.rpartition("_")[2], path.parent  # instances_val2017.json is for val2017
    inner = (path.stem, split, f"images/{split}", "", "images", "data")
    folders = [base / name for base in (here, here.resolve().parent) for name in inner]
    for folder in folders:
        if any(Path(listing.on_disk(folder, image.name)).is_file() for image in images[:20]):
            return [Entry(p.name, listing.on_disk(folder, p.name), None, p.place) for p in images]
    raise BittrueError(
        f"{images[0].place}: the image {images[0].name} is not beside the file, nor in {split}/ or "
        f"images/. Give the images' folder as the data, and this file as --labels."
    )


def read(path: Path, dataset: Dataset, complete: bool, wanted: Wanted) -> Annotations:
    """With `complete`, each image of the file must be a sample."""
    images, categories, keypoints = _parse(path, wanted)
    by_name: dict[str, list[_Image]] = {}
    for image in images:
        by_name.setdefault(composed(PurePosixPath(image.name).name), []).append(image)
    listed = [_image_of(entry, by_name, path) for entry in dataset.written.entries]
    used = {image.place for image in listed}
    if complete and (missing := next((p for p in images if p.place not in used), None)):
        raise BittrueError(
            f"{missing.place}: the image {missing.name} is not in {dataset.source}. "
            "Restore it, or give a list file of the images to score."
        )
    boxes: list[list[Box] | None] = []
    for entry, image in zip(dataset.entries, listed, strict=False):
        if size := size_of(dataset, entry):
            check_size(entry, size, image.size or size, image.place)
        boxes.append(with_shapes(image.boxes, size, wanted) if size else None)
    sigmas = checked_sigmas(keypoints.get("sigmas"), wanted.keypoints, f"{path}: a category's sigmas")
    with _fields(f"{path}: a category's skeleton", "pairs of keypoints' numbers"):
        lines = [(_whole(a), _whole(b)) for a, b in keypoints.get("skeleton") or ()]
    first = int(0 not in {end for line in lines for end in line})  # COCO counts from 1, and some tools from 0
    skeleton = [(a - first, b - first) for a, b in lines if min(a, b) >= 0]
    return Annotations(
        str(path), boxes, categories, [str(path)], (), [p.id for p in listed], sigmas, skeleton
    )


def _image_of(entry: Entry, by_name: dict[str, list[_Image]], path: Path) -> _Image:
    found = by_name.get(composed(PurePosixPath(entry.name).name), [])
    if len(found) > 1:
        whole = composed(f"/{Path(entry.path or '').absolute().as_posix()}")
        found = [p for p in found if p.name == entry.name] or [
            p for p in found if whole.endswith(composed(f"/{p.name}"))
        ]
    if len(found) != 1:
        fault = f"{len(found)} times among its images" if found else "nowhere among its images"
        raise BittrueError(f"{path} has {entry.name} {fault}. List it once, also if it has no objects.")
    return found[0]


def _parse(path: Path, wanted: Wanted) -> tuple[list[_Image], dict[int, str], dict[str, Any]]:
    """The images, the categories' names, and the first category with keypoints, if they are wanted."""
    try:
        content = json.loads(read_text(path, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise BittrueError(f"{path}: not valid JSON: {error}. Export it again.") from error
    if not (isinstance(content, dict) and all(isinstance(content.get(key), list) for key in _KEYS)):
        raise BittrueError(f"{path}: not COCO's format, which has the lists {', '.join(_KEYS)}. Convert it.")
    categories: dict[int, str] = {}
    for index, item in enumerate(content["categories"]):
        with _fields(f"{path} categories[{index}]", "a whole id of its own, and a name"):
            name = str(item["name"]) if type(item["name"]) is int else item["name"].strip()
            categories[_fresh(_whole(item["id"]), categories)] = name
    images: dict[object, _Image] = {}
    for index, item in enumerate(content["images"]):
        with _fields(place := f"{path} images[{index}]", "an id of its own, a file_name and whole sizes"):
            stated = _whole(item.get("height") or 0), _whole(item.get("width") or 0)
            name = item["file_name"].strip().replace("\\", "/")
            image = _Image(place, item["id"], name, stated if min(stated) > 0 else None, [])
            images[_fresh(_key(item["id"]), images)] = image
    if not images:
        raise BittrueError(f"{path} lists no images. Export it again.")
    for index, item in enumerate(content["annotations"]):
        needed = "an image_id, a whole category_id and bbox = [left, top, width, height]"
        with _fields(place := f"{path} annotations[{index}]", needed):
            owner, category = _key(item["image_id"]), _whole(item["category_id"])
            left, top, width, height = map(float, item["bbox"])
            crowd = bool(_whole(item.get("iscrowd") or 0))
        with _fields(place, "a number as its area"):
            area = float(item.get("area") or 0) if wanted.keypoints else 0
        if owner not in images:
            raise BittrueError(f"{place}: image_id {owner!r} is none of the file's images. Add that image.")
        if category not in categories:
            raise BittrueError(f"{place}: category_id {category} is none of the file's categories. Add it.")
        shape = (
            item.get("keypoints") if wanted.keypoints else item.get("segmentation") if wanted.masks else None
        )
        corners = left, top, left + width, top + height
        images[owner].boxes.append(
            Box(place, category, corners, crowd, False, shape, area if area > 0 else None)
        )
    described = (item for item in content["categories"] if wanted.keypoints and item.get("keypoints"))
    return list(images.values()), categories, next(described, {})


@contextmanager
def _fields(place: str, wanted: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise BittrueError(f"{place} must have {wanted}. Fix it.") from error


def _whole(value: Any) -> int:
    if (number := int(value) if isinstance(value, bool) else as_integer(str(value).strip())) is None:
        raise ValueError(value)
    return number


def _key(value: Any) -> object:
    """An id may be 7 in one list and "7" in another."""
    return str(value) if (number := as_integer(str(value))) is None else number


def _fresh(key: Any, known: dict[Any, Any]) -> Any:
    if key in known:
        raise KeyError(key)
    return key
