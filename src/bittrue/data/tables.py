"""The text files that people type: lists, labels, class names and recipes."""

import csv
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, read_bytes

MAX_TEXT_BYTES = 1 << 28
MAX_LINE = 4096
SEPARATORS = " \t\xa0,;|"
LABEL_TITLE = re.compile(
    r"(true[ _-]?)?(label|class|target|category|synset)(e?s)?([ _-]?(id|index|name)s?)?", re.I
)
_NO_ENTRY = re.compile(r'\s*(#(\s|#|$)|```|"?sep=."?\s*$)')  # a comment, a code fence, or Excel's hint


def read_text(path: StrPath, limit: int = MAX_TEXT_BYTES) -> str:
    if Path(path).is_file() and Path(path).stat().st_size > limit:
        raise BittrueError(f"{path}: a text file may hold {limit >> 20} MiB at most. Split it.")
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BittrueError(f"{path}: not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_lines(path: StrPath) -> list[tuple[str, str]]:
    """(place, text) for each line that is neither empty nor a `#` comment."""
    lines = [
        (f"{path} line {number}", line.rstrip(SEPARATORS).strip(" \xa0"))
        for number, line in enumerate(read_text(path).splitlines(), 1)
        if line.strip(SEPARATORS + '"') and not _NO_ENTRY.match(line)
    ]
    if not lines:
        raise BittrueError(f"{path}: the file has no entries. Write one a line.")
    for place, line in lines:
        if len(line) > MAX_LINE or "\0" in line:
            raise BittrueError(f"{place}: not a line of text of up to {MAX_LINE} characters. Check the file.")
    return lines


class Table(NamedTuple):
    places: list[str]
    columns: dict[str, list[str]]
    label: str  # the title of the labels' column


def read_table(lines: list[tuple[str, str]]) -> Table | None:
    """The columns below a header that has a title such as `label` and at least one other."""
    for start, (_, header) in enumerate(lines[:10], 1):
        for delimiter in ",;\t|":
            titles = cells(header, delimiter)
            label = next(filter(LABEL_TITLE.fullmatch, titles), None)
            if label is None or len(titles) < 2 or any(as_integer(t) is not None or "." in t for t in titles):
                continue
            rows = [cells(line, delimiter) + [""] * len(titles) for _, line in lines[start:]]
            columns = {title: [row[index] for row in rows] for index, title in enumerate(titles)}
            return Table([place for place, _ in lines[start:]], columns, label)
    return None


def cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def composed(name: str) -> str:
    """macOS writes é in a file's name as e and an accent."""
    return unicodedata.normalize("NFC", name)


def unquote(cell: str) -> str:
    cell = cell.strip(SEPARATORS)
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "\"'":
        return cell[1:-1].replace('""', '"').strip()
    return cell


def as_integer(text: str) -> int | None:
    """The value of `7`, `007` or `7.0`. `7.000` is none: it may mean seven thousand."""
    match = re.fullmatch(r"([+-]?[0-9]{1,18})(?:[.,]00?)?", text)
    if match:
        return int(match[1])
    if re.fullmatch(r"[0-9](\.[0-9]+)?[eE]\+0[0-9]", text) and float(text).is_integer():  # numpy.savetxt
        return int(float(text))
    return None
