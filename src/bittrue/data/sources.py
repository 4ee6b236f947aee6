"""`open_dataset`: every form of DATA behind one call."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts
from bittrue.core.files import StrPath
from bittrue.data import labels as labelling
from bittrue.data import listing
from bittrue.data.annotations import layouts
from bittrue.data.arrays import Array, read_arrays
from bittrue.data.audio.dataset import Streams
from bittrue.data.audio.opening import open_streams
from bittrue.data.dataset import ARRAY_SUFFIXES, Dataset, Entry, Labels, Written, blaming
from bittrue.data.feeder import Feeder, squeezed
from bittrue.data.image import images
from bittrue.data.recipe import RecipeLike, TextRecipe, files_of, recipe_of
from bittrue.data.text.inputs import completed
from bittrue.data.text.reading import open_texts
from bittrue.engines.base import TensorInfo

Arrays = NDArray[Any] | Mapping[str, NDArray[Any]]
Data = StrPath | Arrays | Iterable[Arrays] | Sequence[str | tuple[str, str]] | Dataset


def open_dataset(
    source: Data,
    inputs: Sequence[TensorInfo],
    *,
    recipe: RecipeLike | None = None,
    labels: Labels | None = None,
    classes: StrPath | None = None,
    limit: int | None = None,
    channels_last: bool | None = None,
    quantized: bool = False,
    check: bool = True,
    stateful: bool = False,
) -> Dataset:
    """Open a path in any form of docs/reference/data.md, or arrays in memory, for a model with these inputs.

    With `check`, a missing file or a raw file of the wrong size is an error now, and not when it is read.
    For a `stateful` model, and from recordings, the samples are the frames of streams.
    """
    reading: dict[str, Any] = {"recipe": recipe, "channels_last": channels_last, "quantized": quantized}
    reading["stateful"] = stateful
    dataset = labelling.as_classes(
        open_samples(source, inputs, labels=labels, classes=classes, limit=limit, check=False, **reading)
    )
    return checked(dataset) if check else dataset


def open_samples(
    source: Data,
    inputs: Sequence[TensorInfo],
    *,
    recipe: RecipeLike | None = None,
    labels: Labels | None = None,
    classes: StrPath | None = None,
    limit: int | None = None,
    channels_last: bool | None = None,
    quantized: bool = False,
    check: bool = True,
    outputs: Sequence[TensorInfo] = (),
    stateful: bool = False,
    facts: Facts | None = None,
    carried: str | None = None,
    calibrating: bool = False,
    clips: bool = False,
) -> Dataset:
    """Like `open_dataset`, but the labels stay as they were written, for a task to read.

    A dataset that is open already keeps its way of reading. `outputs` tell how pairs of texts are fed.
    `carried` is the model's own recipe. Texts for `calibrating` are cut to fit, unless the recipe forbids it.
    With `clips`, a model without state takes recordings as clips even if they have no labels.
    """
    if limit is not None and limit < 1:
        raise BittrueError(f"--limit is {limit}. Give 1 or more.")
    files = [os.fspath(file) for file in (labels, classes) if isinstance(file, str | os.PathLike)]
    if isinstance(source, Dataset):
        given: dict[str, Any] = {"labels": labels, "classes": classes}
        written = source.written._replace(**{key: v for key, v in given.items() if v is not None})
        if stateful and not isinstance(source, Streams):
            raise BittrueError("the model has state, so it takes streams. Open the data with stateful=True.")
        return replace(
            source.limited(limit).knowing(facts or {}), files=[*source.files, *files], written=written
        )
    loaded = recipe_of(recipe, carried, facts or {})
    if calibrating and isinstance(loaded, TextRecipe) and loaded.tokenizer and loaded.truncate is None:
        loaded = replace(loaded, truncate=True)
    feeder = Feeder(tuple(inputs), loaded, channels_last, quantized, facts=facts or {})
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    streams = open_streams(source, feeder, limit, labels, outputs, stateful=stateful, clips=clips)
    if streams is not None:
        written = Written(streams.entries, labels, classes, limit and len(streams))
        return replace(streams, files=[*streams.files, *files_of(recipe, loaded), *files], written=written)
    if (texts := open_texts(source, feeder, outputs)) is not None:
        dataset = texts
    elif path is None:
        dataset = _of_arrays("the data", _in_memory(source), feeder)
    elif path.suffix.lower() in ARRAY_SUFFIXES and not listing.PATTERN.search(path.name):
        dataset = _of_arrays(str(path), read_arrays(path), feeder)
    else:
        dataset = _of_files(path, feeder)
    dataset = replace(
        dataset,
        entries=[_with_own_label(entry, dataset.feeder) for entry in dataset.entries[:limit]],
        files=[*files_of(recipe, loaded), *files],
        written=Written(dataset.entries, labels, classes, limit),
    )
    return checked(dataset) if check else dataset


def checked(dataset: Dataset) -> Dataset:
    """The dataset, if each of its files is there, and of a size that can be read."""
    feeder = dataset.feeder
    for entry in dataset.entries if dataset.steps.independent else ():  # opening has checked a stream
        if entry.path is None:
            continue
        with blaming(entry):
            size = Path(entry.path).stat().st_size
            if entry.path.lower().endswith(images.SUFFIXES):
                images.check_bytes(size)
            if _is_raw(entry) and size - feeder.raw_bytes not in (0, 4):
                known = entry.path.lower().endswith(listing.RAW_SUFFIXES) or not Path(entry.path).suffix
                kind = "" if known else "not a kind of image that is read; as a raw tensor, "
                raise ValueError(kind + feeder.size_fault(size))
    return dataset


def _in_memory(source: Any) -> dict[str, Array]:
    try:
        if isinstance(source, np.ndarray):
            return {"array": source}
        if isinstance(source, Mapping):
            return {name: _stacked(rows) for name, rows in source.items()}
        samples = [s if isinstance(s, Mapping) else {"array": s} for s in source]
        return {name: _stacked([sample[name] for sample in samples]) for name in samples[0]}
    except (TypeError, ValueError, LookupError) as error:
        raise BittrueError(
            "the data must be a path, arrays, or a list of samples with the same inputs."
        ) from error


def _stacked(rows: Any) -> NDArray[Any]:
    shapes = [np.shape(row) for row in rows] if isinstance(rows, list | tuple) else []
    for index, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise BittrueError(
                f"the data: sample {index} has shape {shape}, and sample 0 has {shapes[0]}. "
                "Resize or pad them to one shape; or save images as files, which a recipe resizes."
            )
    return np.asarray(rows)


def _of_arrays(source: str, found: dict[str, Array], feeder: Feeder) -> Dataset:
    labels = None if any(info.name == "labels" for info in feeder.inputs) else found.pop("labels", None)
    with blaming(Entry(source, None)):
        arrays = feeder.by_input(completed(found, feeder.inputs, feeder.recipe, feeder.facts))
    pairs = [(arrays[info.name].shape, info.shape) for info in feeder.inputs]
    by_rows = all(have[:1] and squeezed(have[1:]) == squeezed(want[1:]) for have, want in pairs)
    whole = not by_rows and all(squeezed(have[1:]) == squeezed(want) for have, want in pairs)
    feeder = replace(feeder, whole=whole)
    single = not (by_rows or whole) and all(
        sorted(squeezed(arrays[info.name].shape)) == sorted(squeezed(feeder.shape(info)))
        for info in feeder.inputs
    )
    single = single or any(not have for have, _ in pairs)
    counts = {1} if single else {have[0] for have, _ in pairs}
    if len(counts) != 1 or 0 in counts:
        raise BittrueError(
            f"{source}: the arrays have shapes {[have for have, _ in pairs]}. "
            "Give each the same number of samples, one or more, along its first axis."
        )
    entries = [Entry(f"{Path(source).name}[{row}]", None) for row in range(counts.pop())]
    if labels is not None:
        entries = labelling.in_order(entries, labelling.of_array(labels[...], source), source, None)
    dataset = Dataset(source, entries, feeder, arrays, single)
    with blaming(Entry(source, None)):
        feeder(dataset.read(0))  # every row would fail in the same way
    return dataset


def _of_files(path: Path, feeder: Feeder) -> Dataset:
    if (found := layouts.entries(path, bool(feeder.recipe and feeder.recipe.task))) is not None:
        entries = found
    elif path.is_dir():
        entries = listing.from_folder(path)
    elif listing.PATTERN.search(path.name) and not path.exists():
        entries = listing.from_pattern(path)
    elif path.suffix.lower() in listing.SUFFIXES or (
        not path.suffix and _size(path) - feeder.raw_bytes in (0, 4)
    ):
        entries = [Entry(path.name, str(path))]
    else:
        entries = listing.from_list(path)
    whole = replace(feeder, whole=True)
    if feeder.batch > 1 and _is_raw(entries[0]) and _size(entries[0].path or "") == whole.raw_bytes:
        feeder = whole
    return Dataset(str(path), entries, feeder)


def _size(path: StrPath) -> int:
    return Path(path).stat().st_size if os.path.isfile(path) else -1  # noqa: PTH113 - never raises


def _is_raw(entry: Entry) -> bool:
    return entry.path is not None and not entry.path.lower().endswith((*images.SUFFIXES, *ARRAY_SUFFIXES))


def _with_own_label(entry: Entry, feeder: Feeder) -> Entry:
    """The entry with the label that its raw file ends in, unless it has one."""
    if (
        not entry.path
        or entry.label is not None
        or not _is_raw(entry)
        or _size(entry.path) != feeder.raw_bytes + 4
    ):
        return entry
    with blaming(entry):
        return entry._replace(label=int(np.fromfile(entry.path, "<i4", 1, offset=feeder.raw_bytes)[0]))
