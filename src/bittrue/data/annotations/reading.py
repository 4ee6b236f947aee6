"""A dataset's labelled boxes, in whichever format they are, and its masks."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data.annotations import coco, layouts, voc, yolo
from bittrue.data.annotations.boxes import Annotations, Box, size_of, with_shapes
from bittrue.data.annotations.shapes import Wanted
from bittrue.data.dataset import Dataset
from bittrue.data.image import images, orientation
from bittrue.data.labels import read_classes

MASK_SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".jpg", ".jpeg")
_FORMS = "COCO's .json, a data.yaml, or a folder with an .xml or a .txt for each image"


def names_labels(dataset: Dataset) -> bool:
    """Whether the user has named the labels, so that they need not be looked for."""
    source = dataset.source
    return dataset.written.labels is not None or _is_json(source) or bool(yolo.YAML.fullmatch(source))


def read_boxes(dataset: Dataset, wanted: Wanted) -> Annotations | None:
    given = dataset.written.labels
    if not (given is None or isinstance(given, str | os.PathLike)):
        raise BittrueError(f"a detector's labels are files. Give {_FORMS}.")
    origin = dataset.source if given is None else os.fspath(given)
    if _is_json(origin):
        return coco.read(Path(origin), dataset, layouts.is_whole(dataset), wanted)
    config = Path(match["file"]) if (match := yolo.YAML.fullmatch(origin)) else None
    if given is not None and not (config or Path(origin).is_dir()):
        fault = "is no set of boxes" if Path(origin).exists() else "does not exist"
        raise BittrueError(f"{origin} {fault}. Give --labels {_FORMS}.")
    categories, kpt_shape, sigmas = yolo.described(config, wanted) if config else ({}, None, ())
    suffixes = (".txt",) if config else (".xml", ".txt")
    found = layouts.label_files(dataset, suffixes, ("labels", "Annotations", "annotations", ""))
    if found is None:
        return Annotations(origin, [None] * len(dataset), categories, [str(config)]) if config else None
    files = [str(path) for path in (config, *found.files) if path]
    if not config and (listed := Path(found.folder, layouts.CLASS_LIST)).is_file():
        categories, files = dict(enumerate(read_classes(listed))), [*files, str(listed)]
    boxes = [
        _boxes(dataset, row, path, wanted, kpt_shape) for row, path in enumerate(found.files[: len(dataset)])
    ]
    return Annotations(str(config or found.folder), boxes, categories, files, sigmas=sigmas)


def _boxes(
    dataset: Dataset, row: int, path: Path, wanted: Wanted, kpt_shape: tuple[int, int] | None
) -> list[Box] | None:
    entry = dataset.entries[row]
    if (size := size_of(dataset, entry)) is None:
        return None
    if not path.is_file():
        if path.suffix == ".xml":  # only Ultralytics says that no file means no objects
            raise BittrueError(
                f"{entry.where} has no {path}. If it shows no object, write <annotation/> in that file; "
                "or give a list file without it."
            )
        return []
    is_voc = path.suffix.lower() == ".xml"
    return with_shapes(
        voc.read(path, entry, size) if is_voc else yolo.read(path, size, wanted, kpt_shape), size, wanted
    )


def _is_json(path: str) -> bool:
    return path.lower().endswith(".json") and not Path(path).is_dir()


def read_mask(path: Path, exif: bool | None = None) -> NDArray[Any]:
    """A palette's indices, or grey values. A mask is turned by its own EXIF orientation, as images are."""
    try:
        with images.opened(images.read(path)) as image:
            values, mode = np.asarray(orientation.loaded(image, exif)), image.mode
    except OSError as error:
        raise BittrueError(f"{path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise BittrueError(f"{path}: {error}.") from error
    if image.format == "JPEG":
        raise BittrueError(f"{path}: JPEG blurs the numbers of a mask. Make the masks again as PNG.")
    if values.ndim == 3:
        planes = values[..., :1] if mode in ("LA", "PA") else values[..., :3]
        if (planes != planes[..., :1]).any():
            raise BittrueError(
                f"{path}: the mask has colours, not class numbers. Save it with a palette, or as grey."
            )
        values = planes[..., 0]
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > 65535:
        raise BittrueError(f"{path}: a mask holds whole numbers from 0 to 65535. Save it with 8 or 16 bits.")
    return (values != 0 if mode == "1" else values).astype(np.uint16)
