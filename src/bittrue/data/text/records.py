"""The rows of a txt, CSV, TSV, JSON or JSONL file, as cells that have no meaning yet."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from bittrue.core.errors import BittrueError
from bittrue.data.tables import DELIMITERS, Row, evenness, find_header, parse_csv, read_text, split_rows
from bittrue.data.text.titles import count_known, is_text_title, label_rank

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (".txt", ".csv", ".tsv", *JSON_SUFFIXES)
_MAX_KEYS = 1000
_RECORD = '{"text": "good", "label": 1}'


class Records(NamedTuple):
    rows: list[Row]
    empty: list[int]  # the lines that hold nothing
    titles: list[str] | None = None  # if the format itself names the columns
    lacking: Mapping[str, int] = {}  # for a title, the first row that lacks it
    unit: str = "line"  # what a row's number counts


def read_records(path: Path, named: Sequence[str] = ()) -> Records:
    """`named` are the titles that the recipe gives."""
    lines, suffix = io.StringIO(read_text(path), newline=None).readlines(), path.suffix.lower()
    if (line := next((n for n, text in enumerate(lines, 1) if "\0" in text), None)) is not None:
        raise BittrueError(f"{path} line {line}: not a line of UTF-8 text. Save the file as that.")
    if suffix in JSON_SUFFIXES:
        return _of_json(path, lines)
    if hinted := bool(lines and re.fullmatch(r"sep=.\n", lines[0])):  # for Excel
        lines[0] = "\n"
    plain = [Row(number, [line]) for number, line in enumerate(lines, 1)]
    if suffix == ".txt" and not _header_delimiter(_top(lines)[0], named):  # Excel calls a TSV so too
        rows = split_rows(path, lines, "\t") if evenness(lines, "\t") > 0.9 else plain
    elif delimiter := _delimiter(lines, suffix, named):
        rows = split_rows(path, lines, delimiter)
    else:
        rows = _one_column(path, lines, plain, named)
    rows = [Row(line, [cell.strip() for cell in cells]) for line, cells in rows[hinted:]]
    return Records([row for row in rows if any(row.cells)], [row.line for row in rows if not any(row.cells)])


def _top(lines: list[str]) -> list[str]:
    """The first two that hold anything."""
    return [*islice(filter(str.strip, lines), 2), "", ""][:2]


def _known(cells: Sequence[str], named: Sequence[str]) -> int:
    given = {name.casefold() for name in named}
    return sum(cell.strip(' "\n').casefold() in given or bool(count_known([cell])) for cell in cells)


def _header_delimiter(line: str, named: Sequence[str]) -> str | None:
    header = find_header([line], lambda header: _known(header.titles, named) > 1)
    return header.delimiter if header else None


def _has_lone_title(lines: list[str], named: Sequence[str]) -> bool:
    first, second = _top(lines)
    titled = _known([first], named) and label_rank(first) is None
    return bool(titled) and not re.search(f"[{DELIMITERS}]", first) and not _header_delimiter(second, named)


def _delimiter(lines: list[str], suffix: str, named: Sequence[str]) -> str | None:
    """That of a header, or the one that gives the most rows the same number of cells. None for one column."""
    if _has_lone_title(lines, named):
        return None
    if stated := _header_delimiter(_top(lines)[0], named):
        return stated
    shares = {delimiter: evenness(lines, delimiter) for delimiter in DELIMITERS}
    if suffix == ".tsv" and shares["\t"] >= 0.5:
        return "\t"
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] >= (0.9 if suffix == ".tsv" else 0.5) else None


def _one_column(path: Path, lines: list[str], plain: list[Row], named: Sequence[str]) -> list[Row]:
    """Below a lone title, a line is one text whatever it holds. Without one, a comma may part two cells."""
    titled = _has_lone_title(lines, named)
    if path.suffix.lower() == ".csv" and not titled:
        return parse_csv(path, lines, ",")
    try:
        return parse_csv(path, lines, "\0" if titled else "\t")
    except BittrueError:  # so its quotes are text
        return plain


def _of_json(path: Path, lines: list[str]) -> Records:
    values, unit = _json_values(path, lines)
    found = {}
    for number, value in values.items():
        try:
            found[number] = _fields(value)
        except ValueError as error:
            raise BittrueError(f"{path} {unit} {number}: {error}. Write each like {_RECORD}.") from error
    titles = list(dict.fromkeys(key for fields in found.values() for key in fields))
    if len(titles) > _MAX_KEYS:
        raise BittrueError(f"{path}: its records have over {_MAX_KEYS} keys. Write each like {_RECORD}.")
    rows = [Row(line, [_cell(fields.get(key)) for key in titles]) for line, fields in found.items()]
    lacking = {key: n for n, fields in reversed(found.items()) for key in titles if fields.get(key) is None}
    empty = [n for n in range(1, len(lines) + 1) if n not in found] if unit == "line" else []
    return Records(rows, empty, titles, lacking, unit)


def _json_values(path: Path, lines: list[str]) -> tuple[dict[int, Any], str]:
    """The items of one list, or a value from each line; and which of the two their numbers count."""
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    if not filled:
        return {}, "line"
    start = 1
    try:
        text = "".join(lines)
        first, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
        alone = not text[end:].strip()
        if alone and isinstance(first, dict) and not any(map(is_text_title, first)):  # as {"data": [...]}
            lists = [item for item in first.values() if isinstance(item, list)]
            first = lists[0] if len(lists) == 1 and all(isinstance(x, dict) for x in lists[0]) else first
        if alone and isinstance(first, list):
            pair = (
                path.suffix.lower() != ".json" and len(filled) == 1 and all(isinstance(x, str) for x in first)
            )
            if not pair:
                return dict(enumerate(first, 1)), "record"
        if alone:
            return {min(filled): first}, "line"
        values = {}
        for start, line in filled.items():
            values[start] = json.loads(line.rstrip())
    except json.JSONDecodeError as error:
        raise BittrueError(
            f"{path} line {start + error.lineno - 1}: {error.msg}. Write a list of records like {_RECORD}, "
            "or one on each line."
        ) from error
    except (ValueError, RecursionError) as error:
        raise BittrueError(f"{path}: not JSON that can be read ({error}). Check the file.") from error
    return values, "line"


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        nested = [key for key, item in value.items() if isinstance(item, dict | list)]
        for key in nested:  # unless another key does its job
            job = is_text_title if is_text_title(key) else _is_label_title
            if job(key) and not any(job(other) for other in value if other not in nested):
                raise ValueError(f"{key!r} holds several values")
        return {key.strip().lower(): item for key, item in value.items() if key not in nested}
    texts = value if isinstance(value, list) else [value]
    if len(texts) not in (1, 2) or not all(isinstance(text, str) for text in texts):
        raise ValueError("it is not one object, text or pair of texts")
    return dict(zip(("text", "text_pair"), texts, strict=False))


def _is_label_title(title: str) -> bool:
    return label_rank(title) == 0


def _cell(value: Any) -> str:
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)
