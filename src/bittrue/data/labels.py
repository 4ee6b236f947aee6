"""Labels: numbers, class names and synsets, from the data itself or from a file."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.data import listing
from bittrue.data.arrays import read_arrays
from bittrue.data.dataset import ARRAY_SUFFIXES, Entry
from bittrue.data.text import LABEL_TITLE, Table, as_integer, read_lines, read_table, unquote
from bittrue.errors import BittrueError
from bittrue.files import StrPath

Labels = StrPath | Sequence[int | str] | NDArray[Any]

_SYNSET = r"n[0-9]{8}"


def of_array(array: NDArray[Any], where: str) -> list[tuple[str, str]]:
    """(place, label) for an array of numbers, names or one-hot rows."""
    if array.ndim == 2 and array.shape[1] > 1 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(axis=1)
    if array.ndim and array.size != len(array):
        raise BittrueError(f"{where}: the labels have shape {array.shape}. Give one for each sample.")
    return [(f"{where} label {row}", str(label)) for row, label in enumerate(array.astype(str).ravel())]


def attach(entries: list[Entry], labels: Labels, limit: int | None) -> list[Entry]:
    """Give each sample its line of `labels`: by file name where lines have one, or else in order."""
    if not isinstance(labels, str | Path):
        return in_order(entries, of_array(np.asarray(labels), "labels"), "labels", limit)
    if Path(labels).suffix.lower() in ARRAY_SUFFIXES:
        arrays = read_arrays(labels)
        if "labels" not in arrays and len(arrays) != 1:
            raise BittrueError(f"{labels} holds {list(arrays)[:8]}. Name one array 'labels'.")
        array = arrays.get("labels", next(iter(arrays.values())))
        return in_order(entries, of_array(array[...], str(labels)), str(labels), limit)
    lines = read_lines(labels)
    if re.search(rf"({'|'.join(map(re.escape, listing.SUFFIXES))})\b", lines[-1][1], re.I):
        return _by_name(entries[:limit], labels)
    if table := read_table(lines):
        return in_order(entries, _by_stem(entries, table), str(labels), limit)
    lines = _below_header([(place, unquote(line)) for place, line in lines])
    while (
        len(lines) > len(entries) and as_integer(lines[0][1]) is None and as_integer(lines[-1][1]) is not None
    ):
        del lines[0]  # the count shows that it is a title
    return in_order(entries, lines, str(labels), limit)


def _by_stem(entries: list[Entry], table: Table) -> list[tuple[str, str]]:
    """The labels in the samples' order, if a column such as `id` holds the files' names without suffix."""
    rows = list(zip(table.places, table.columns[table.label], strict=True))
    stems = [PurePosixPath(entry.name).stem for entry in entries]
    for title, column in table.columns.items():
        if title != table.label and sorted(column) == sorted(set(stems)):
            by_stem = dict(zip(column, rows, strict=True))
            return [by_stem[stem] for stem in stems]
    return rows


def in_order(
    entries: list[Entry], lines: list[tuple[str, str]], where: str, limit: int | None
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
        rows.setdefault(PurePosixPath(row.name).name, []).append(row)
    labelled = []
    for entry in entries:
        found = rows.get(PurePosixPath(entry.name).name, [])
        if len(found) > 1:
            found = [row for row in found if f"/{row.name}".endswith(f"/{entry.name}")]
        if len({row.label for row in found}) != 1:
            raise BittrueError(f"{path} must give one label for {entry.name}. Add or fix its line.")
        labelled.append(entry._replace(label=found[0].label, place=found[0].place))
    return labelled


def _below_header(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return lines[1:] if LABEL_TITLE.fullmatch(lines[0][1]) else lines


def read_classes(path: StrPath) -> list[str]:
    """One class a line in the model's order, or each after its number."""
    lines = _below_header([(place, unquote(line)) for place, line in read_lines(path)])
    numbered = [re.fullmatch(r"([0-9]+)[\s,;:]+(.+)", text) for _, text in lines]
    names = {int(match[1]): unquote(match[2]) for match in numbered if match}
    if all(numbered[1:]) and names and sorted(names) == list(range(len(names))):
        return [names[index] for index in range(len(names))]
    return [text for _, text in lines]


def is_class_list(entries: Sequence[Entry], labels: Labels) -> bool:
    """Whether a file given as labels names the classes of samples that are labelled by name already."""
    named = any(isinstance(entry.label, str) and as_integer(entry.label) is None for entry in entries)
    if not named or not isinstance(labels, str | Path) or Path(labels).suffix.lower() in ARRAY_SUFFIXES:
        return False
    classes = read_classes(labels)
    index = _index(classes)
    repeats = len(classes) - len(set(classes))  # ImageNet has two cranes and two maillots
    return repeats * 100 <= len(classes) and any(_key(str(entry.label)) in index for entry in entries)


def resolve(entries: list[Entry], classes: list[str], folders: bool) -> tuple[list[Entry], list[str]]:
    """Turn labels into numbers, and return the class names. Names stay names if their order is unknown."""
    texts = [entry.label for entry in entries if isinstance(entry.label, str)]
    names = sorted({text for text in texts if as_integer(text) is None})
    if names and not classes:
        if folders or all(re.fullmatch(_SYNSET, name) for name in names):
            classes = sorted(set(texts))  # as torchvision and Keras number folders, and ImageNet its synsets
            order = {name: number for number, name in enumerate(classes)}
            return [entry._replace(label=order.get(str(entry.label))) for entry in entries], classes
        if not any(as_integer(text) is not None for text in texts):
            return entries, classes
    index = _index(classes)
    return [entry._replace(label=_number(entry, index)) for entry in entries], classes


def _number(entry: Entry, index: dict[str, set[int]]) -> int | None:
    if not isinstance(entry.label, str):
        return entry.label
    if (number := as_integer(entry.label)) is not None:
        return number
    found = index.get(_key(entry.label), set())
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


def _key(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _index(classes: Sequence[str]) -> dict[str, set[int]]:
    """`n01440764 tench, Tinca tinca` answers to the line, the synset, the words, and last to each synonym."""
    whole: dict[str, set[int]] = {}
    synonyms: dict[str, set[int]] = {}
    for number, line in enumerate(classes):
        match = re.fullmatch(rf"({_SYNSET})[\s,;:]+(.*)", line)
        synset, words = (match[1], unquote(match[2])) if match else (line, line)
        for name in (line, synset, words):
            whole.setdefault(_key(name), set()).add(number)
        for name in words.split(","):
            synonyms.setdefault(_key(name), set()).add(number)
    return synonyms | whole
