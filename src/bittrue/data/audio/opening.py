"""Finding streams: a recording or an array file for each, or arrays in memory."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.data import labels as labelling
from bittrue.data import listing
from bittrue.data.arrays import Array, read_arrays
from bittrue.data.audio import framer, recordings
from bittrue.data.audio.dataset import FrameEntries, Reader, Stream, Streams
from bittrue.data.dataset import ARRAY_SUFFIXES, Entry, Labels, blaming
from bittrue.data.feeder import Feeder, Stored, squeezed
from bittrue.data.recipe import AudioRecipe
from bittrue.engines.base import TensorInfo, Tensors

MAX_FRAMES = 2_000_000
_BLOCK_VALUES = 1 << 17  # that are read at once


class _Found(NamedTuple):
    entry: Entry
    frames: int
    open: Callable[[], Reader]
    labels: Array | None = None
    cutter: framer.Framer | None = None


def open_streams(
    source: Any,
    feeder: Feeder,
    limit: int | None,
    labels: Labels | None = None,
    outputs: Sequence[TensorInfo] = (),
    *,
    stateful: bool,
    clips: bool = False,
) -> Streams | None:
    """None unless the model has state, or the data or the recipe is of recordings.

    For a model without state, recordings are clips on request, or if it gives scores and each has a label.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if not (stateful or isinstance(feeder.recipe, AudioRecipe) or (path and _has_recordings(path))):
        return None
    feeder, name = replace(feeder, whole=True), str(path or "the data")
    files = _files(path) if path else []
    whole = bool(files) and labels is not None and _are_for_files(labels, files)
    labelled = whole or (labels is None and any(entry.label is not None for entry in files))
    clips = not stateful and (clips or (labelled and _are_scores(outputs, feeder)))
    cutter_for = partial(framer.Framer.of, feeder, stateful=stateful, clips=clips)
    found = [_of_file(entry, feeder, cutter_for) for entry in files[:limit]]
    found = found or list(_in_memory(source, feeder))[:limit]
    if (total := sum(each.frames for each in found)) > MAX_FRAMES:
        raise BittrueError(
            f"{name} has {total:,} frames; the limit is {MAX_FRAMES:,}. Take fewer with --limit."
        )
    block = max(_BLOCK_VALUES // (sum(math.prod(info.shape) for info in feeder.inputs) or 1), 1)
    streams, start = [], 0
    for each in found:
        stream, where = (
            Stream(each.entry, range(start, start + each.frames), each.open, block),
            each.entry.where,
        )
        if each.labels is not None:
            own, lines = (
                [*map(stream.entry_of, range(each.frames))],
                labelling.of_array(each.labels[...], where),
            )
            stream = replace(stream, labelled=labelling.in_order(own, lines, where, None))
        streams.append(stream)
        start += each.frames
    cutter = next((each.cutter for each in found if each.cutter), None)
    return Streams(
        name,
        FrameEntries(streams, range(total)),
        feeder,
        files=[entry.path for entry in files if entry.path],
        streams=streams,
        frame_seconds=cutter.hop * cutter.windows / cutter.rate if cutter else None,
        clips=clips and cutter is not None,
        listed=files,
        labelled_whole=whole,
    )


def _are_for_files(labels: Labels, files: list[Entry]) -> bool:
    """And not for frames."""
    try:
        return labelling.is_class_list(files, labels) or bool(labelling.attach(files, labels, None))
    except BittrueError:
        return False


def _are_scores(outputs: Sequence[TensorInfo], feeder: Feeder) -> bool:
    """Whether an output is a row of scores, and too short to be a signal."""
    hop = AudioRecipe.of(feeder.recipe).hop or 0
    return any(len(squeezed(info.shape)) <= 1 and math.prod(info.shape) < hop for info in outputs)


def _has_recordings(path: Path) -> bool:
    return any(
        file.suffix.lower() in recordings.SUFFIXES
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


def _of_file(entry: Entry, feeder: Feeder, cutter_for: Callable[[str], framer.Framer]) -> _Found:
    path = str(entry.path)
    if path.lower().endswith(ARRAY_SUFFIXES):
        return _of_arrays(entry, read_arrays(path), feeder)
    if not path.lower().endswith(recordings.SUFFIXES):
        raise BittrueError(
            f"{entry.where} is no stream. Give recordings ({', '.join(recordings.SUFFIXES)}), or one .npy or "
            ".npz for each stream, with its frames along the first axis."
        )
    cutter, recording = cutter_for(path), recordings.Recording.of(path)
    return _Found(entry, cutter.count(recording), partial(cutter.open, recording), cutter=cutter)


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
            is_image = arrays[info.name].dtype == np.uint8 and len(shape) > 2
            if sorted(squeezed(shape[1:])) != sorted(squeezed(info.shape)) and not is_image:
                raise ValueError(
                    f"it has shape {shape}, but a stream for input {info.name!r} has "
                    f"({', '.join(map(str, ('frames', *info.shape)))}). Stack its frames along a first axis"
                )
        feeder(Stored(arrays={name: np.asarray(array[0]) for name, array in arrays.items()}))
    return _Found(entry, counts.pop(), lambda: partial(_loaded, arrays), labels)


def _loaded(arrays: Mapping[str, Array], start: int, stop: int) -> Tensors:
    return {name: array[start:stop] for name, array in arrays.items()}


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
