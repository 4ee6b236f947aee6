"""The rows of a txt, CSV, TSV or JSONL file, as cells that have no meaning yet."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from bittrue.data.language.titles import count_known, is_text_title
from bittrue.data.text import read_text
from bittrue.errors import BittrueError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (".txt", ".csv", ".tsv", *JSON_SUFFIXES)
_DELIMITERS = "\t;|,"  # the rarer in prose first, since a tie goes to the first
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SNIFFED = 200  # rows


class Row(NamedTuple):
    line: int
    cells: list[str]


class Records(NamedTuple):
    rows: list[Row]
    empty: list[int]  # the lines that hold nothing
    titles: list[str] | None = None  # if the format itself names the columns


def read_records(path: Path) -> Records:
    lines, suffix = io.StringIO(read_text(path), newline=None).readlines(), path.suffix.lower()
    if (line := next((n for n, text in enumerate(lines, 1) if "\0" in text), None)) is not None:
        raise BittrueError(f"{path} line {line}: not a line of UTF-8 text. Save the file as that.")
    if suffix in JSON_SUFFIXES:
        return _of_json(path, lines)
    plain = [Row(number, [line]) for number, line in enumerate(lines, 1)]
    if suffix == ".txt" and not _is_header(_top(lines)[0]):  # Excel calls a TSV so too
        rows = _by_tabs(path, lines) if _evenness(lines, "\t") > 0.9 else plain
    elif delimiter := _delimiter(lines, suffix):
        rows = _by_tabs(path, lines) if delimiter == "\t" else list(_parsed(path, lines, delimiter))
    else:
        rows = _one_column(path, lines, plain)
    rows = [Row(line, [cell.strip() for cell in cells]) for line, cells in rows]
    return Records([row for row in rows if any(row.cells)], [row.line for row in rows if not any(row.cells)])


def _top(lines: list[str]) -> list[str]:
    """The first two that hold anything."""
    return [*islice(filter(str.strip, lines), 2), "", ""][:2]


def _is_header(line: str) -> bool:
    return count_known(re.split(f"[{_DELIMITERS}]", line)) > 1


def _has_lone_title(lines: list[str]) -> bool:
    first, second = _top(lines)
    return is_text_title(first) and not re.search(f"[{_DELIMITERS}]", first) and not _is_header(second)


def _delimiter(lines: list[str], suffix: str) -> str | None:
    """The one that gives the most rows the same number of cells. None for a lone column."""
    if _has_lone_title(lines):
        return None
    evenness = {delimiter: _evenness(lines, delimiter) for delimiter in _DELIMITERS}
    if suffix == ".tsv" and evenness["\t"] >= 0.5:
        return "\t"
    best = max(evenness, key=evenness.__getitem__)
    return best if evenness[best] >= (0.9 if suffix == ".tsv" else 0.5) else None


def _evenness(lines: list[str], delimiter: str) -> float:
    """The share of rows that have the commonest number of cells, if that is two or more."""
    shares = [0.0]
    for quote in ('"', None) if delimiter == "\t" else '"':
        reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True)
        try:
            widths = Counter(len(cells) for cells in islice(reader, _SNIFFED) if "".join(cells).strip())
        except csv.Error:  # whoever reads it all names the line
            continue
        shares += [count / widths.total() for width, count in widths.items() if width > 1]
    return max(shares)


def _parsed(path: Path, lines: list[str], delimiter: str) -> Iterator[Row]:
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise BittrueError(
            f'{path} line {start}: a cell cannot be read ({error}). Put a text that has a " in quotes, and '
            "double each one inside it."
        ) from error


def _by_tabs(path: Path, lines: list[str]) -> list[Row]:
    """Spreadsheets quote a TSV's cells as in CSV. GLUE and others don't, and their quotes are text."""
    rows = [Row(number, line.rstrip("\n").split("\t")) for number, line in enumerate(lines, 1)]
    opened = [cell.strip() for row in rows for cell in row.cells if cell.lstrip().startswith('"')]
    widths = [len(row.cells) for row in rows if "".join(row.cells).strip()]
    first = next((at for at, width in enumerate(widths) if width > 1), 0)  # below any title
    if len(set(widths[first:])) == 1 and not all(map(_QUOTED.fullmatch, opened)) and not _wraps(rows):
        return rows
    return list(_parsed(path, lines, "\t"))


def _wraps(rows: list[Row]) -> bool:
    """Whether what looks like a title is the start of a quoted cell of several lines."""
    return any(len(cells) == 1 and cells[0].startswith('"') and cells[0].count('"') % 2 for _, cells in rows)


def _one_column(path: Path, lines: list[str], plain: list[Row]) -> list[Row]:
    """Below a lone title, a line is one text whatever it holds. Without one, a comma may part two cells."""
    titled = _has_lone_title(lines)
    if path.suffix.lower() == ".csv" and not titled:
        return list(_parsed(path, lines, ","))
    try:
        return list(_parsed(path, lines, "\0" if titled else "\t"))
    except BittrueError:  # so its quotes are text
        return plain


def _of_json(path: Path, lines: list[str]) -> Records:
    found: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                found[number] = _fields(json.loads(line))
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            cause = "it starts a list" if line.strip() in ("[", "[{") else cause
            raise BittrueError(
                f'{path} line {number}: {cause}. Write each line like {{"text": "good", "label": 1}}.'
            ) from error
    titles = list(dict.fromkeys(key for fields in found.values() for key in fields))
    rows = [Row(line, [_cell(fields.get(key)) for key in titles]) for line, fields in found.items()]
    return Records(rows, [n for n in range(1, len(lines) + 1) if n not in found], titles)


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {key.strip().lower(): item for key, item in value.items() if not isinstance(item, dict | list)}
    texts = value if isinstance(value, list) else [value]
    if len(texts) not in (1, 2) or not all(isinstance(text, str) for text in texts):
        raise ValueError("it is not one object, text or pair of texts")
    return dict(zip(("text", "text_pair"), texts, strict=False))


def _cell(value: Any) -> str:
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)
