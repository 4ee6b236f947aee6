"""Where a labelled set keeps its images, and where each image's labels lie."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bittrue.core.errors import BittrueError
from bittrue.data import listing
from bittrue.data.annotations import coco, yolo
from bittrue.data.dataset import Dataset, Entry
from bittrue.data.image import images
from bittrue.data.tables import composed, read_lines, unquote

IMAGES = ("images", "JPEGImages")  # a folder of this name has its labels in one beside it
CLASS_LIST = "classes.txt"

_NUMBER = re.compile(r'[\s,;|]+"?-?\d{1,2}"?$')


def entries(path: Path, labelled: bool) -> list[Entry] | None:
    """The images, if `path` is a set's own file; or with `labelled`, its root or its folder of XML."""
    if (match := yolo.YAML.fullmatch(str(path))) and not path.is_dir():
        return yolo.entries(Path(match["file"]), match["split"] or "val")
    if path.suffix.lower() == ".json" and not path.is_dir():
        return coco.entries(path)
    sets = path.absolute().parent.parent
    if sets.name == "ImageSets" and path.is_file() and (sets.parent / "JPEGImages").is_dir():
        return _of_voc_list(path, sets.parent / "JPEGImages")
    if not (labelled and path.is_dir()):
        return None
    if (path / "data.yaml").is_file():
        raise BittrueError(f"{path} holds all splits. Give {path / 'data.yaml'}, or that with :train.")
    root = path.absolute().parent if path.name.lower() == "annotations" else path
    return next((listing.from_folder(root / name) for name in IMAGES if (root / name).is_dir()), None)


def _of_voc_list(path: Path, folder: Path) -> list[Entry]:
    """A line is an image's name without its suffix. In the lists of one class or action, numbers follow."""
    by_name: dict[str, list[Path]] = {}
    for file in listing.children(folder):
        for name in (file.name, file.stem) if file.suffix.lower() in images.SUFFIXES else ():
            by_name.setdefault(composed(name), []).append(file)
    found = []
    for place, line in read_lines(path):
        names = [unquote(line), unquote(less := _NUMBER.sub("", line)), unquote(_NUMBER.sub("", less))]
        files = next((by_name[name] for name in map(composed, names) if name in by_name), None)
        files = files or [folder / f"{names[1]}.jpg"]  # reading it reports that it is missing
        if len(files) > 1 and not (files := [file for file in files if file.suffix == ".jpg"]):
            raise BittrueError(f"{place}: {folder} has several images named {names[1]}. Add the suffix.")
        found.append(Entry(files[0].name, str(files[0]), None, place))
    return found


class Found(NamedTuple):
    """The label file of each listed image, of which some may not exist."""

    files: list[Path]
    folder: str


def label_files(dataset: Dataset, suffixes: Sequence[str], folders: Sequence[str]) -> Found | None:
    """From the list's lines, from the folder that --labels names, or from one of the usual `folders`.

    "" stands for the image's own. A label file whose image is missing is an error.
    """
    listed, given = dataset.written.entries, dataset.written.labels
    named = [str(entry.label or "").replace("\\", "/") for entry in listed]
    if given is None and any(name.lower().endswith(tuple(suffixes)) for name in named):
        return Found([_named(dataset, *pair) for pair in zip(listed, named, strict=True)], dataset.source)
    if not all(entry.path for entry in listed):
        return None
    folder = Path(given) if isinstance(given, str | os.PathLike) and Path(given).is_dir() else None
    inside = functools.cache(_by_key)
    for stems in _stems(listed, folder, folders):
        for suffix in suffixes:
            wanted = [stem.parent / (stem.name + suffix) for stem in stems]
            files = [inside(path.parent).get(_key(path), path) for path in wanted]
            if found := next(filter(Path.is_file, files), None):
                _refuse_orphans(dataset, files)
                return Found(files, str(found.parent))
    if folder:
        raise BittrueError(
            f"{folder} has no {' or '.join(suffixes[:2])} file for any image, such as "
            f"{Path(listed[0].name).stem}{suffixes[0]}. Give the folder that holds them."
        )
    return None


def _key(path: Path) -> tuple[str, str]:
    return composed(path.stem), path.suffix.lower()


def _by_key(folder: Path) -> dict[tuple[str, str], Path]:
    return {_key(path): path for path in listing.children(folder)} if folder.is_dir() else {}


def is_whole(dataset: Dataset) -> bool:
    """Whether the samples are all that a folder holds, and not a choice among them."""
    return Path(dataset.source).is_dir() or (
        yolo.YAML.fullmatch(dataset.source) is not None and not dataset.written.entries[0].place
    )


def _named(dataset: Dataset, entry: Entry, name: str) -> Path:
    if not name:
        raise BittrueError(f"{entry.where} has no label file, though other samples do. Give it one.")
    path = Path(listing.on_disk(Path(dataset.source).parent, name))
    if not path.is_file():
        raise BittrueError(f"{entry.place}: there is no file {path}. Restore it.")
    return path


def _stems(listed: Sequence[Entry], given: Path | None, folders: Sequence[str]) -> Iterator[list[Path]]:
    """For each place in which the labels may be: each image's file there, without its suffix."""
    images = [Path(entry.path or "").with_suffix("") for entry in listed]
    if given:
        if not any(Path(entry.name).is_absolute() for entry in listed):
            yield [given / Path(entry.name).with_suffix("") for entry in listed]
        yield [given / image.name for image in images]
        return
    for name in folders:
        stems = [_beside(image, name) if name else image for image in images]
        if all(stems):
            yield list(filter(None, stems))


def _beside(image: Path, folder: str) -> Path | None:
    """images/val/a becomes labels/val/a."""
    for parts in (image.parts, image.absolute().parts):
        if places := [index for index, part in enumerate(parts[:-1]) if part in IMAGES]:
            return Path(*parts[: places[-1]], folder, *parts[places[-1] + 1 :])
    return None


def _refuse_orphans(dataset: Dataset, files: Sequence[Path]) -> None:
    if not is_whole(dataset):
        return
    known, suffix = set(files), files[0].suffix.lower()
    for folder in filter(Path.is_dir, dict.fromkeys(file.parent for file in files)):
        children = listing.children(folder)
        if suffix == ".txt" and any(path.suffix.lower() in images.SUFFIXES for path in children):
            continue  # among images, a text file may be any note
        for path in children:
            if path.suffix.lower() == suffix and path not in known and path.name.lower() != CLASS_LIST:
                raise BittrueError(
                    f"{path} has no image in {dataset.source}. "
                    "Restore it, or give a list file of the images to score."
                )
