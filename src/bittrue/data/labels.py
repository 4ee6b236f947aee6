"""Labels: numbers, class names and synsets, from the data itself or from a file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.data import listing
from bittrue.data.arrays import read_arrays
from bittrue.data.classes import NUMBER_TITLE, read_classes
from bittrue.data.dataset import ARRAY_SUFFIXES, Dataset, Entry, Labels
from bittrue.data.tables import (
    LABEL_TITLE,
    LabelTable,
    as_integer,
    composed,
    label_table,
    read_lines,
    unquote,
)

__all__ = [
    "Labels",
    "as_classes",
    "in_order",
    "is_class_list",
    "name_key",
    "of_array",
    "read_classes",
    "short_name",
]

BOX_SUFFIXES = (".json", ".yaml", ".yml")
_SYNSET = r"n[0-9]{8}"


def as_classes(dataset: Dataset, names: Sequence[str] = ()) -> Dataset:
    """The dataset with each label as a class's number. `names` serve if the user gives the classes none."""
    listed, labels, file, limit = dataset.written
    entries = list(listed)
    if isinstance(labels, str | Path) and file is None and is_class_list(entries, labels):
        labels, file = None, labels
    if labels is not None:
        entries = attach(entries, labels, limit)
    folders = labels is None and any(entry.label is not None and not entry.place for entry in entries)
    keys = dataset.feeder.recipe and dataset.feeder.recipe.task
    own = keys.classes if keys and keys.kind == "classify" else ()
    given = names = read_classes(file) if file else list(own or names)
    texts = {entry.label for entry in entries if isinstance(entry.label, str)}
    warnings = _numbering_warnings(texts, names, folders)
    named = bool(_numerals(texts, names)) or any(as_integer(text) is None for text in texts)
    entries, names = resolve(entries, given, folders)
    entries = [  # a raw file may end in its label
        old if new.label is None and isinstance(old.label, int) else new
        for old, new in zip(dataset.entries, entries, strict=False)
    ]
    return replace(
        dataset,
        entries=entries,
        classes=names,
        guessed_classes=bool(names and not given),
        named=named,
        label_warnings=warnings,
    )


def of_array(array: NDArray[Any], where: str) -> list[tuple[str, int | str]]:
    """(place, label) for an array of numbers, names or one-hot rows."""
    if array.ndim == 2 and array.shape[1] > 1 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(axis=1)
    if array.ndim and array.size != len(array):
        raise BittrueError(f"{where}: the labels have shape {array.shape}. Give one for each sample.")
    texts: list[str] = array.astype(str).ravel().tolist()
    numbers = [as_integer(text) if array.dtype.kind in "iuf" else None for text in texts]  # never names
    return [
        (f"{where} label {row}", text if number is None else number)
        for row, (text, number) in enumerate(zip(texts, numbers, strict=True))
    ]


def attach(entries: list[Entry], labels: Labels, limit: int | None) -> list[Entry]:
    """Give each sample its line of `labels`: by file name where lines have one, or else in order."""
    if not isinstance(labels, str | Path):
        return in_order(entries, of_array(np.asarray(labels), "labels"), "labels", limit)
    if Path(labels).is_dir() or Path(labels).suffix.lower() in BOX_SUFFIXES:
        raise BittrueError(
            f"{labels} is no list of labels. For a classifier give one; for boxes or masks, add a [task] to "
            "the recipe."
        )
    if Path(labels).suffix.lower() in ARRAY_SUFFIXES:
        arrays = read_arrays(labels)
        if "labels" not in arrays and len(arrays) != 1:
            raise BittrueError(f"{labels} holds {list(arrays)[:8]}. Name one array 'labels'.")
        array = arrays.get("labels", next(iter(arrays.values())))
        return in_order(entries, of_array(array[...], str(labels)), str(labels), limit)
    lines = read_lines(labels)
    if re.search(rf"({'|'.join(map(re.escape, listing.SUFFIXES))})\b", lines[-1][1], re.I):
        return _by_name(entries[:limit], labels)
    if table := label_table(lines):
        return in_order(entries, _by_stem(entries, table), str(labels), limit)
    lines = _below_header([(place, unquote(line)) for place, line in lines])
    while (
        len(lines) > len(entries) and as_integer(lines[0][1]) is None and as_integer(lines[-1][1]) is not None
    ):
        place, title = lines.pop(0)  # the count shows that it is one
        if NUMBER_TITLE.fullmatch(title) and not LABEL_TITLE.fullmatch(title):
            raise BittrueError(
                f"{place}: the only column is {title!r}. If it holds the labels, call it 'label'."
            )
    return in_order(entries, lines, str(labels), limit)


def _by_stem(entries: list[Entry], table: LabelTable) -> list[tuple[str, str]]:
    """The labels in the samples' order, if a column such as `id` holds the files' names without suffix."""
    rows = list(zip(table.places, table.columns[table.label], strict=True))
    stems = [composed(PurePosixPath(entry.name).stem) for entry in entries]
    # A spreadsheet writes the name 007 as 7, or as 7.0.
    by_value = {as_integer(stem): stem for stem in stems if as_integer(stem) is not None}
    known = set(stems)
    for title, cells in table.columns.items():
        column = [c if c in known else by_value.get(as_integer(c), c) for c in map(composed, cells)]
        # A column that only counts the rows may look like most of the names.
        counting = list(map(as_integer, column)) in ([*range(n, n + len(column))] for n in (0, 1))
        named = known == set(column) if counting else 2 * len(known & set(column)) > len(known)
        if title != table.label and named:
            if missing := sorted(known - set(column)):
                raise BittrueError(f"{rows[0][0]}: the column {title!r} lacks {missing[0]}. Add its label.")
            by_stem = dict(zip(column, rows, strict=True))
            for stem, (place, label) in zip(column, rows, strict=True):
                if label != by_stem[stem][1]:
                    raise BittrueError(f"{place}: {stem} has another label further down. Keep one.")
            return [by_stem[stem] for stem in stems]
    return rows


def in_order(
    entries: list[Entry], lines: Sequence[tuple[str, int | str]], where: str, limit: int | None
) -> list[Entry]:
    if len(lines) != len(entries) and limit != min(len(lines), len(entries)):
        raise BittrueError(
            f"{where} has {len(lines)} labels for {len(entries)} samples. Give one for each, in order; "
            "a list of the model's class names goes in --classes."
        )
    return [
        entry._replace(label=label, place=place)
        for entry, (place, label) in zip(entries, lines, strict=False)
    ]


def _by_name(entries: list[Entry], path: StrPath) -> list[Entry]:
    rows: dict[str, list[Entry]] = {}
    for row in listing.from_list(path):
        rows.setdefault(composed(PurePosixPath(row.name).name), []).append(row)
    labelled = []
    for entry in entries:
        found = rows.get(composed(PurePosixPath(entry.name).name), [])
        if len(found) > 1:
            found = [row for row in found if composed(f"/{row.name}").endswith(composed(f"/{entry.name}"))]
        if len({row.label for row in found}) != 1:
            raise BittrueError(f"{path} must give one label for {entry.name}. Add or fix its line.")
        labelled.append(entry._replace(label=found[0].label, place=found[0].place))
    return labelled


def _below_header(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return lines[1:] if LABEL_TITLE.fullmatch(lines[0][1]) else lines


def is_class_list(entries: Sequence[Entry], labels: Labels | None) -> bool:
    """Whether a file given as labels names the classes of samples that are labelled by name already."""
    named = any(isinstance(entry.label, str) and as_integer(entry.label) is None for entry in entries)
    if not named or not isinstance(labels, str | Path) or Path(labels).suffix.lower() in ARRAY_SUFFIXES:
        return False
    if Path(labels).is_dir() or Path(labels).suffix.lower() in BOX_SUFFIXES:
        return False
    classes = read_classes(labels)
    index = _index(classes)
    repeats = len(classes) - len(set(classes))  # ImageNet has two cranes and two maillots
    return repeats * 100 <= len(classes) and any(name_key(str(entry.label)) in index for entry in entries)


def resolve(entries: list[Entry], classes: list[str], folders: bool) -> tuple[list[Entry], list[str]]:
    """Turn labels into numbers, and return the class names. Names stay names if their order is unknown."""
    texts = {composed(entry.label) for entry in entries if isinstance(entry.label, str)}
    names = {text for text in texts if as_integer(text) is None}
    if names and not classes:
        if folders or all(re.fullmatch(_SYNSET, name) for name in names):
            classes = sorted(texts)  # as torchvision and Keras number folders, and ImageNet its synsets
            order = {name: number for number, name in enumerate(classes)}
            return [entry._replace(label=order.get(composed(str(entry.label)))) for entry in entries], classes
        if names == texts and not any(isinstance(entry.label, int) for entry in entries):
            return entries, classes
    index, numerals = _index(classes), _numerals(texts, classes)
    return [entry._replace(label=_number(entry, index, numerals)) for entry in entries], classes


def _numerals(texts: set[str], classes: Sequence[str]) -> dict[str, int]:
    """The class of each label that looks like a number, if every such label is a class's name."""
    by_value = {as_integer(name): number for number, name in enumerate(classes)}
    by_text = {name: number for number, name in enumerate(classes)}
    values = {text: value for text in texts if (value := as_integer(text)) is not None}
    if not all(value in by_value for value in values.values()):
        return {}
    return {text: by_text.get(text, by_value[value]) for text, value in values.items()}


def _numbering_warnings(texts: set[str], classes: Sequence[str], folders: bool) -> list[str]:
    """Where labels that look like numbers could be either the classes' names or their places."""
    values, numerals = set(map(as_integer, texts)), set(map(as_integer, classes))
    if None not in numerals and (strays := values - numerals - {None}) and values & numerals:
        return [
            f"the classes have numbers for names, but the label {min(map(str, strays))} is none of them. "
            "So every label was taken for a place in that list, from 0. If they are names, add that one."
        ]
    moved = [(text, n) for text, n in sorted(_numerals(texts, classes).items()) if as_integer(text) != n]
    if folders or not moved or not all(as_integer(text) in range(len(classes)) for text in texts):
        return []
    return [
        f"label {moved[0][0]} is a name in the list of classes, and so was taken for class "
        f"{moved[0][1]}. If the labels are the classes' numbers, leave out --classes."
    ]


def _number(entry: Entry, index: dict[str, set[int]], numerals: dict[str, int]) -> int | None:
    if not isinstance(entry.label, str):
        return entry.label
    if (number := as_integer(entry.label)) is not None:
        return numerals.get(entry.label, number)
    found = index.get(name_key(entry.label), set())
    if len(found) == 1:
        return min(found)
    if found:
        fault = f"names classes {sorted(found)}. Use its number or synset"
    elif index:
        fault = "is not in the list of classes. Fix the label or the list"
    else:
        fault = "is not a whole number, as the others are. Fix it, or name the classes with --classes"
    raise BittrueError(f"{entry.place or entry.where}: label {entry.label!r} {fault}.")


def short_name(line: str) -> str:
    """`tench` for `n01440764 tench, Tinca tinca`."""
    match = re.fullmatch(rf"{_SYNSET}[\s,;:]+([^,]+).*", line)
    return match[1] if match else line


def name_key(name: str) -> str:
    return " ".join(composed(name.casefold()).replace("_", " ").split())


def _index(classes: Sequence[str]) -> dict[str, set[int]]:
    """`n01440764 tench, Tinca tinca` answers to the line, the synset, the words, and last to each synonym."""
    whole: dict[str, set[int]] = {}
    synonyms: dict[str, set[int]] = {}
    for number, line in enumerate(classes):
        match = re.fullmatch(rf"({_SYNSET})[\s,;:]+(.*)", line)
        synset, words = (match[1], unquote(match[2])) if match else (line, line)
        for name in (line, synset, words):
            whole.setdefault(name_key(name), set()).add(number)
        for name in words.split(","):
            synonyms.setdefault(name_key(name), set()).add(number)
    return synonyms | whole
