"""Which columns of a table hold the texts and the label: by their titles, or else by what they hold."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bittrue.data.language.records import Records, Row
from bittrue.data.language.titles import comes_first, count_known, is_id_title, is_text_title, label_rank
from bittrue.errors import BittrueError

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,2})?")
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.I)
_ABOVE = 10  # rows in which the header is looked for
_WORDS = 3  # the most in a title, or in a class's name
_NAME_THEM = "Write a header that calls the columns text (or text1 and text2) and label"


class Line(NamedTuple):
    number: int
    texts: tuple[str, ...]  # one, or a pair
    label: str | None


def as_number(text: str) -> float | None:
    """With a decimal point or a decimal comma."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def read_columns(path: Path, records: Records) -> tuple[list[Line], list[str]]:
    """The lines, and doubts about how they were understood."""
    titles, rows, doubts = records.titles, records.rows, list[str]()
    if titles is None and rows:
        titles, rows, doubts = _below_header(path, rows)
    if len(rows) > 1 and _is_total(rows[-1].cells):
        doubts.append(f"{path} line {rows[-1].line} was taken for a total, and passed over.")
        rows = rows[:-1]
    if not rows:
        raise BittrueError(f"{path} holds no texts. Write one a line.")
    width = len(titles) if titles else _usual_width(rows)
    for line, cells in rows:
        if any(cells[width:]) or len(cells) < width - _spare(titles, rows[0]):
            raise BittrueError(
                f"{path} line {line} has {len(cells)} cell{'s' * (len(cells) > 1)}, and the table {width}. "
                "Put a text that holds the separator in quotes; or save texts alone as .txt, one a line."
            )
    table = [[cells[at] if at < len(cells) else "" for _, cells in rows] for at in range(width)]
    texts, label = _choose(path, titles, table)
    if not all(any(table[at]) for at in texts):
        raise BittrueError(f"{path}: a column of texts is empty in every row. Fill it, or remove it.")
    unread = [t for at, t in enumerate(titles or ()) if at not in (*texts, label) and _is_prose(table[at])]
    doubts += [
        f"{path}: the column {title!r} is not read. If it should be, title it text2." for title in unread
    ]
    labels = [""] * len(rows) if label is None else table[label]
    lines = [
        Line(row.line, tuple(table[at][index] for at in texts), labels[index].strip() or None)
        for index, row in enumerate(rows)
    ]
    return lines, doubts


def _is_total(cells: list[str]) -> bool:
    words = [cell for cell in cells if cell and as_number(cell) is None]
    return len(words) == 1 < sum(map(bool, cells)) and bool(_TOTAL.fullmatch(words[0]))


def _usual_width(rows: Sequence[Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _spare(titles: list[str] | None, first: Row) -> int:
    """Empty cells at the end of the first row, which other rows may lack."""
    cells = titles or first.cells
    return len(cells) - max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _below_header(path: Path, rows: list[Row]) -> tuple[list[str] | None, list[Row], list[str]]:
    """The header if there is one, the rows that are data, and a doubt about any that are neither."""
    filled = Counter(sum(map(bool, row.cells)) for row in rows).most_common(1)[0][0]
    start = next(at for at, row in enumerate(rows) if filled == 1 or sum(map(bool, row.cells)) > 1)
    places = range(start, min(len(rows), _ABOVE if filled > 1 else 1))
    for at in sorted(places, key=lambda at: -count_known(rows[at].cells)):
        below = [row for row in rows[at + 1 :] if row.cells != rows[at].cells]  # joined files repeat it
        if _is_header(rows[at].cells, below, first=at == start):
            doubt = f"{path} line {rows[at].line} was taken for a header."
            return rows[at].cells, below, [] if count_known(rows[at].cells) else [doubt]
    doubts = [f"{path} line {row.line} has one cell, and was taken for a title." for row in rows[:start]]
    return None, rows[start:], doubts


def _is_header(cells: list[str], below: list[Row], first: bool) -> bool:
    if any(len(cell.split()) > _WORDS or as_number(cell) is not None for cell in cells):
        return False
    columns = [[row.cells[at] for row in below if at < len(row.cells)] for at in range(len(cells))]
    if any(cell and cell in column for cell, column in zip(cells, columns, strict=True)) and len(cells) > 1:
        return False  # as a class may be named `question`
    known = count_known(cells)
    over_numbers = any(cell and _is_numeric(column) for cell, column in zip(cells, columns, strict=True))
    return known > 1 or (bool(known) + first + over_numbers > 1)


def _choose(path: Path, titles: list[str] | None, table: list[list[str]]) -> tuple[list[int], int | None]:
    names = titles or [""] * len(table)
    used = [at for at, column in enumerate(table) if any(column) or is_text_title(names[at])]
    ranks = {at: rank for at in used if (rank := label_rank(names[at])) is not None}
    label = min(ranks, key=ranks.__getitem__, default=None)
    texts = sorted((at for at in used if is_text_title(names[at])), key=lambda at: not comes_first(names[at]))
    rest = [at for at in used if at not in (*texts, *ranks) and not (titles and is_id_title(names[at]))]
    if len(used) > 1:
        rest = [at for at in rest if not _is_id(table[at], surely=len(rest) > 2)]
    numeric = [at for at in rest if _is_numeric(table[at])] if len(used) > 1 else []
    words = [at for at in rest if at not in numeric]
    candidates = numeric or [at for at in words if _is_names(table[at], [table[x] for x in used if x != at])]
    if label is None and len(candidates) == 1:
        label = candidates[0]
    texts = texts or [at for at in words if at != label]
    if len(texts) not in (1, 2) or (label is None and len(numeric) > 1):
        found = f"the columns {[names[at] for at in used][:8]}" if titles else f"{len(used)} columns"
        raise BittrueError(f"{path} has {found}, and it is unclear which to read. {_NAME_THEM}.")
    return texts, label


def _is_numeric(column: Sequence[str]) -> bool:
    cells = [cell for cell in column if cell]
    return 2 * sum(as_number(cell) is not None for cell in cells) > len(cells)


def _is_id(column: Sequence[str], surely: bool) -> bool:
    """Row numbers, or codes such as `q17`. A few numbers in a row may be labels, if nothing else is."""
    if len(set(column)) < len(column):
        return False
    if not _is_numeric(column):
        return all(re.fullmatch(r"\S*[0-9]\S*", cell) for cell in column)
    counting = any(list(column) == [str(start + n) for n in range(len(column))] for start in (0, 1))
    return counting and (len(column) > _ABOVE or (surely and len(column) > 2))


def _is_prose(column: Sequence[str]) -> bool:
    return sum(len(cell.split()) for cell in column) > _WORDS * len(column)


def _is_names(column: Sequence[str], others: Sequence[Sequence[str]]) -> bool:
    """Whether it holds classes: short cells that repeat, or single words beside sentences."""
    longest = max(len(cell.split()) for cell in column)
    repeats = 2 * len(set(column)) <= len(column)
    return bool(others) and longest <= _WORDS and (repeats or (longest == 1 and any(map(_is_prose, others))))
