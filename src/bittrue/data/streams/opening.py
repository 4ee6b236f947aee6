"""Finding streams: a recording or an array file for each, or arrays in memory."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bittrue.data import labels as labelling
from bittrue.data import listing
from bittrue.data.arrays import Array, read_arrays
from bittrue.data.dataset import ARRAY_SUFFIXES, Entry, blaming
from bittrue.data.feeder import Feeder, Stored, squeezed
from bittrue.data.streams import audio
from bittrue.data.streams.dataset import Stream, Streams
from bittrue.engines.base import Tensors
from bittrue.errors import BittrueError

MAX_FRAMES = 2_000_000


class _Found(NamedTuple):
    entry: Entry
    frames: int
    read: Callable[[], Tensors]
    labels: Array | None = None
    cutter: audio.Cutter | None = None


def open_streams(source: Any, feeder: Feeder, limit: int | None, *, stateful: bool) -> Streams | None:
    """None unless the model has state, or the data or the recipe is of recordings."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if not (stateful or (feeder.recipe and feeder.recipe.rate) or (path and _has_recordings(path))):
        return None
    feeder, name = replace(feeder, whole=True), str(path or "the data")
    files = _files(path) if path else []
    found = [_of_file(entry, feeder) for entry in files[:limit]] or list(_in_memory(source, feeder))[:limit]
    if (total := sum(each.frames for each in found)) > MAX_FRAMES:
        raise BittrueError(
            f"{name} has {total:,} frames; the limit is {MAX_FRAMES:,}. Take fewer with --limit."
        )
    entries: list[Entry] = []
    streams = []
    for entry, count, read, labels, _ in found:
        streams.append(Stream(entry, range(len(entries), len(entries) + count), read))
        own = [Entry(f"{entry.name}[{frame}]", None) for frame in range(count)]
        if labels is not None:
            own = labelling.in_order(own, labelling.of_array(labels[...], entry.where), entry.where, None)
        entries += own
    cutter = next((each.cutter for each in found if each.cutter), None)
    return Streams(
        name,
        entries,
        feeder,
        files=[entry.path for entry in files if entry.path],
        remarks=[_SEVERAL.format(cutter.input.name, cutter.windows)] if cutter and cutter.windows > 1 else [],
        streams=streams,
        frame_seconds=cutter.hop * cutter.windows / cutter.rate if cutter else None,
    )


_SEVERAL = (
    "input {!r} takes {} windows at once. They are fed in order of time, and not as a batch of streams."
)


def _has_recordings(path: Path) -> bool:
    return any(
        file.suffix.lower() in audio.SUFFIXES
        for file in (listing.children(path) if path.is_dir() else [path])
    )


def _files(path: Path) -> list[Entry]:
    if path.is_dir():
        return listing.from_folder(path)
    if listing.PATTERN.search(path.name) and not path.exists():
        return listing.from_pattern(path)
    if path.suffix.lower() in listing.SUFFIXES:
        return [Entry(path.name, str(path))]
    return listing.from_list(path)


def _of_file(entry: Entry, feeder: Feeder) -> _Found:
    path = str(entry.path)
    if path.lower().endswith(ARRAY_SUFFIXES):
        return _of_arrays(entry, read_arrays(path), feeder)
    if not path.lower().endswith(audio.SUFFIXES):
        raise BittrueError(
            f"{entry.where} is no stream. Give recordings ({', '.join(audio.SUFFIXES)}), or one .npy or .npz "
            "for each stream, with its frames along the first axis."
        )
    cutter = audio.Cutter.of(feeder, path)
    count = cutter.count(path)
    return _Found(entry, count, lambda: {cutter.input.name: cutter.frames(path, count)}, cutter=cutter)


def _of_arrays(entry: Entry, found: dict[str, Array], feeder: Feeder) -> _Found:
    labels = None if any(info.name == "labels" for info in feeder.inputs) else found.pop("labels", None)
    with blaming(entry):
        arrays = feeder.by_input(found)
        counts = {array.shape[0] if array.shape else 0 for array in arrays.values()}
        if len(counts) != 1 or 0 in counts:
            raise ValueError(
                f"the arrays have shapes {[array.shape for array in arrays.values()]}. "
                "Give each the same number of frames, one or more, along its first axis"
            )
        for info in feeder.inputs:
            shape = arrays[info.name].shape
            is_picture = arrays[info.name].dtype == np.uint8 and len(shape) > 2
            if sorted(squeezed(shape[1:])) != sorted(squeezed(info.shape)) and not is_picture:
                raise ValueError(
                    f"it has shape {shape}, but a stream for input {info.name!r} has "
                    f"({', '.join(map(str, ('frames', *info.shape)))}). Stack its frames along a first axis"
                )
        feeder(Stored(arrays={name: np.asarray(array[0]) for name, array in arrays.items()}))
    return _Found(entry, counts.pop(), partial(_loaded, arrays), labels)


def _loaded(arrays: Mapping[str, Array]) -> Tensors:
    return {name: array[...] for name, array in arrays.items()}


def _in_memory(source: Any, feeder: Feeder) -> Iterator[_Found]:
    """One stream, or a list of them."""
    try:
        streams = [source] if isinstance(source, np.ndarray | Mapping) else list(source)
        named = [stream if isinstance(stream, Mapping) else {"array": stream} for stream in streams]
        arrays: list[dict[str, Array]] = [{name: np.asarray(x) for name, x in each.items()} for each in named]
        arrays[0]
    except (TypeError, ValueError, IndexError) as error:
        raise BittrueError("the data must be a path, one stream's arrays, or a list of streams.") from error
    return (_of_arrays(Entry(f"stream {index}", None), each, feeder) for index, each in enumerate(arrays))
