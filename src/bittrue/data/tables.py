"""The text files that people type or save from a spreadsheet: their lines, delimiters, headers and cells."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, read_bytes

MAX_TEXT_BYTES = 1 << 28
MAX_LINE = 4096
DELIMITERS = "\t;|,"  # the rarer in prose first, since a tie goes to the first
_TOP, _SNIFFED = 10, 200  # the lines in which a header is sought, and those that show the delimiter
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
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


class Row(NamedTuple):
    line: int
    cells: list[str]


class Header(NamedTuple):
    start: int  # the index of the first line below it
    delimiter: str
    titles: list[str]

    def columns(self, lines: Sequence[str]) -> list[list[str]]:
        rows = [_cells(line, self.delimiter) for line in lines[self.start :]]
        return [[row[at] if at < len(row) else "" for row in rows] for at in range(len(self.titles))]


def find_header(lines: Sequence[str], accepts: Callable[[Header], object]) -> Header | None:
    """The first of the top lines, split at some delimiter, whose titles the caller recognizes."""
    top = enumerate(lines[:_TOP], 1)
    found = (Header(start, each, _cells(line, each)) for start, line in top for each in DELIMITERS)
    return next(filter(accepts, found), None)


class LabelTable(NamedTuple):
    places: list[str]
    columns: dict[str, list[str]]
    label: str  # the title of the labels' column


def label_table(lines: list[tuple[str, str]]) -> LabelTable | None:
    """The columns below a header that has a title such as `label` and at least one other."""

    def label_of(header: Header) -> str:
        titles = header.titles
        if len(titles) < 2 or any(as_integer(title) is not None or "." in title for title in titles):
            return ""
        return next(filter(LABEL_TITLE.fullmatch, titles), "")

    places, texts = map(list, zip(*lines, strict=True))
    if (header := find_header(texts, label_of)) is None:
        return None
    columns = dict(zip(header.titles, header.columns(texts), strict=True))
    return LabelTable(places[header.start :], columns, label_of(header))


def split_rows(path: Path, lines: list[str], delimiter: str) -> list[Row]:
    """A quoted cell may span lines. Spreadsheets quote a TSV's cells too, but in GLUE's quotes are text."""
    if delimiter == "\t":
        rows = [Row(number, line.rstrip("\n").split("\t")) for number, line in enumerate(lines, 1)]
        if _quotes_are_text(rows):
            return rows
    return parse_csv(path, lines, delimiter)


def parse_csv(path: Path, lines: list[str], delimiter: str) -> list[Row]:
    rows, start = [], 1
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            rows.append(Row(start, cells))
            start = reader.line_num + 1
    except csv.Error as error:
        raise BittrueError(
            f'{path} line {start}: a cell cannot be read ({error}). Put a text that has a " in quotes, and '
            "double each one inside it."
        ) from error
    return rows


def evenness(lines: list[str], delimiter: str) -> float:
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


def _quotes_are_text(rows: list[Row]) -> bool:
    opened = [cell.strip() for row in rows for cell in row.cells if cell.lstrip().startswith('"')]
    widths = [len(row.cells) for row in rows if "".join(row.cells).strip()]
    first = next((at for at, width in enumerate(widths) if width > 1), 0)  # below any title
    # What looks like a title may start a quoted cell of several lines.
    wraps = any(len(cells) == 1 and cells[0].startswith('"') and cells[0].count('"') % 2 for _, cells in rows)
    return len(set(widths[first:])) == 1 and not all(map(_QUOTED.fullmatch, opened)) and not wraps


def _cells(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line[:MAX_LINE].rstrip("\n")], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, ())]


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
