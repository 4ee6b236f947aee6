"""Which columns of a table hold the texts and the label: by their titles, or else by what they hold."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bittrue.core.errors import BittrueError
from bittrue.data.recipe import TextRecipe
from bittrue.data.tables import Row, composed
from bittrue.data.text.records import Records
from bittrue.data.text.titles import (
    comes_first,
    comes_second,
    count_known,
    is_id_title,
    is_note_title,
    is_text_title,
    label_rank,
)

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,2})?")
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.I)
_ABOVE = 10  # rows in which the header is looked for
_WORDS = 3  # the most in a title, or in a class's name
_NAME_THEM = (
    "Write a header that calls the columns text (or text1 and text2) and label; or name them in the recipe, "
    'as in text_columns = ["Satz"] and label_column = "Kategorie"'
)

Columns = list[list[str]]


class Line(NamedTuple):
    number: int
    texts: tuple[str, ...]  # one, or a pair
    label: str | None


def as_number(text: str) -> float | None:
    """With a decimal point or a decimal comma."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def read_columns(
    path: Path, records: Records, recipe: TextRecipe, scored: bool
) -> tuple[list[Line], list[str]]:
    """The lines, and warnings on how they were understood. A `scored` model gives one number."""
    titles, rows, warnings = records.titles, records.rows, list[str]()
    if titles is None and rows:
        titles, rows, warnings = _below_header(path, rows, recipe)
    if records.titles is None and _ends_in_total(rows):
        warnings.append(f"{path} line {rows[-1].line} was taken for a total, and passed over.")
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
    texts, label, unread = _choose(path, titles, table, recipe, scored)
    for title in (titles[at] for at in texts if titles):
        if lacking := records.lacking.get(title):
            raise BittrueError(f"{path} {records.unit} {lacking} has no text under {title!r}. Add one.")
    if not all(any(table[at]) for at in texts):
        raise BittrueError(f"{path}: a column of texts is empty in every row. Fill it, or remove it.")
    if titles and unread and label is None:
        warnings.append(
            f"{path}: the columns {[titles[at] for at in unread][:8]} are not read. If one holds the labels, "
            "title it label, or name it as the recipe's label_column."
        )
    labels = [""] * len(rows) if label is None else table[label]
    lines = [
        Line(row.line, tuple(table[at][index] for at in texts), labels[index].strip() or None)
        for index, row in enumerate(rows)
    ]
    return lines, warnings


def _ends_in_total(rows: Sequence[Row]) -> bool:
    """Unless that is a text with a label like the others."""
    cells = rows[-1].cells if len(rows) > 1 else []
    words = [cell for cell in cells if cell and as_number(cell) is None]
    if not (len(words) == 1 < sum(map(bool, cells)) and _TOTAL.fullmatch(words[0])):
        return False
    return not {*cells} - {"", *words} <= {cell for row in rows[:-1] for cell in row.cells}


def _usual_width(rows: Sequence[Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _spare(titles: list[str] | None, first: Row) -> int:
    """Empty cells at the end of the first row, which other rows may lack."""
    cells = titles or first.cells
    return len(cells) - max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _below_header(
    path: Path, rows: list[Row], recipe: TextRecipe
) -> tuple[list[str] | None, list[Row], list[str]]:
    """The header if there is one, the rows that are data, and a warning about any that are neither."""

    def below(at: int) -> list[Row]:
        return [row for row in rows[at + 1 :] if row.cells != rows[at].cells]  # joined files repeat it

    for at, row in enumerate(rows[:_ABOVE]):
        if _places(row.cells, recipe.text_columns):
            return row.cells, below(at), []
    filled = Counter(sum(map(bool, row.cells)) for row in rows).most_common(1)[0][0]
    start = next(at for at, row in enumerate(rows) if filled == 1 or sum(map(bool, row.cells)) > 1)
    places = range(start, min(len(rows), _ABOVE if filled > 1 else start + 1))
    if filled == 1 and path.suffix.lower() != ".txt":  # an empty line parts a title from one column's header
        spaced = [at for at in range(1, min(len(rows), _ABOVE)) if rows[at].line > rows[at - 1].line + 1]
        if spaced and not count_known(rows[0].cells) and is_text_title("".join(rows[spaced[0]].cells)):
            return rows[spaced[0]].cells, below(spaced[0]), []
    lone = path.suffix.lower() == ".txt" and len(rows[start].cells) == 1  # such a file needs no header
    for at in sorted(places, key=lambda at: -count_known(rows[at].cells)):
        cells = rows[at].cells
        if _is_header(cells, below(at), first=at == start) and not (lone and _are_words(below(at))):
            warning = f"{path} line {rows[at].line} was taken for a header."
            return cells, below(at), [] if count_known(cells) and not lone else [warning]
    if not lone and _may_be_header(rows[start].cells, rows[start + 1 :]):
        line, cells = rows[start]
        raise BittrueError(f"{path} line {line}: {cells[:8]} may be a header or a sample. {_NAME_THEM}.")
    above = rows[start - 1]
    if start and above.line + 1 == rows[start].line and len(above.cells) == len(rows[start].cells):
        raise BittrueError(
            f"{path} line {above.line} has one cell filled, and may be a title or a sample. {_NAME_THEM}."
        )
    warnings = [f"{path} line {row.line} has one cell, and was taken for a title." for row in rows[:start]]
    return None, rows[start:], warnings


def _are_words(rows: list[Row]) -> bool:
    return all(len(row.cells[0].split()) == 1 for row in rows)


def _titled(cells: list[str], below: list[Row]) -> list[tuple[str, list[str]]]:
    """Each cell with the column below it, if the cells could be titles."""
    if any(len(cell.split()) > _WORDS or as_number(cell) is not None for cell in cells):
        return []
    pairs = [(c, [row.cells[at] for row in below if at < len(row.cells)]) for at, c in enumerate(cells) if c]
    # A class may be named `question`.
    recurs = len(cells) > 1 and any(cell in column for cell, column in pairs)
    return [] if recurs else pairs


def _is_header(cells: list[str], below: list[Row], first: bool) -> bool:
    if not (pairs := _titled(cells, below)):
        return False
    known, over_numbers = count_known(cells), any(_is_numeric(column) for _, column in pairs)
    return known > 1 or (bool(known) + first + over_numbers > 1)


def _may_be_header(cells: list[str], below: list[Row]) -> bool:
    """Whether a row of unknown words is unlike those below: it has none of their classes, or is shorter."""
    pairs = [(cell, column) for cell, column in _titled(cells, below) if column]
    if any(re.search(r"[.!?]$", cell) for cell, _ in pairs):
        return False
    if len(pairs) > 1 and any(_is_short(column) and len({*column}) < len(column) for _, column in pairs):
        return True
    single = all(len(re.findall(r"[^\W\d]+", cell.replace("_", ""))) <= 1 for cell, _ in pairs)
    return single and any(2 * sum(" " in x or len(x) > 2 * len(c) for x in xs) > len(xs) for c, xs in pairs)


def _places(titles: Sequence[str], names: Sequence[str]) -> list[int]:
    """Of the columns that the recipe names, if all are there."""
    ours, wanted = ([composed(x).strip().casefold() for x in each] for each in (titles, names))
    return [ours.index(name) for name in wanted] if all(name in ours for name in wanted) else []


def _choose(
    path: Path, titles: list[str] | None, table: Columns, recipe: TextRecipe, scored: bool
) -> tuple[list[int], int | None, list[int]]:
    """The columns of the texts, that of the label, and those that nothing explains."""
    names = titles or [""] * len(table)
    named = _places(names, recipe.text_columns)
    labels = _places(names, [recipe.label_column] if recipe.label_column else [])
    used = [at for at, column in enumerate(table) if any(column) or is_text_title(names[at])]
    free = [at for at in used if at not in (*named, *labels)]
    texts = named or _texts_by_title(names, free)
    ranks = {at: rank for at in free if (rank := label_rank(names[at])) is not None}
    labels = labels or [at for at, rank in ranks.items() if rank == min(ranks.values())]
    rest = [at for at in free if at not in (*texts, *ranks) and not (titles and is_id_title(names[at]))]
    if len(used) > 1:
        rest = [at for at in rest if not _is_id(table[at], surely=len(rest) > 2)]
    sole = len(rest) == 1 and not (named and recipe.label_column)
    rest = [at for at in rest if not (texts and is_note_title(names[at]))]
    numeric = [at for at in rest if _is_numeric(table[at])] if len(used) > 1 else []
    words = [at for at in rest if at not in numeric]
    classes = [at for at in words if _is_names(table[at], [table[x] for x in used if x != at])]
    if not labels and (sole or not texts):
        labels = numeric or classes
    others = [at for at in words if at not in labels]
    if named:
        clear = True
    elif texts:  # another column may hold a pair's other half
        paired = len(texts) == 2 and (comes_first(names[texts[0]]) or comes_second(names[texts[1]]))
        half = len(texts) == 1 and (comes_first(names[texts[0]]) or comes_second(names[texts[0]]))
        unexplained = [at for at in others if _is_prose(table[at]) or (half and at not in classes)]
        clear = paired or (len(texts) == 1 and not unexplained and not names[texts[0]].endswith("2"))
        clear = clear and not (recipe.text_columns and len(used) > len(texts) + len(labels))
    else:  # a few words beside a sentence may be a query, or a class
        texts = others
        uneven = len(texts) == 2 and _is_short(table[texts[0]]) != _is_short(table[texts[1]])
        lopsided = uneven and any(_is_prose(table[at]) for at in texts)
        clear = len(texts) in (1, 2) and not (lopsided and not scored and not numeric)
        clear = clear and not (scored and {*labels} & {*classes})
        clear = clear and not (len(table) > 1 and _is_numeric(table[texts[0]]))  # labels without their texts
    if not clear or not all(_is_one_to_one(table[labels[0]], table[at]) for at in labels[1:]):
        found = f"the columns {[names[at] for at in used][:8]}" if titles else f"{len(table)} columns"
        raise BittrueError(f"{path} has {found}, and it is unclear which to read. {_NAME_THEM}.")
    return texts, next(iter(labels), None), [at for at in rest if at not in (*texts, *labels)]


def _texts_by_title(names: list[str], columns: list[int]) -> list[int]:
    """A comment is the text only where nothing else is."""
    texts = [at for at in columns if is_text_title(names[at])]
    texts = [at for at in texts if not is_note_title(names[at])] or texts
    return sorted(texts, key=lambda at: comes_second(names[at]) - comes_first(names[at]))


def _is_one_to_one(first: list[str], second: list[str]) -> bool:
    """As a class's number and its name."""
    pairs = {*zip(first, second, strict=True)}
    return not _is_numeric(second) and len({*first}) == len({*second}) == len(pairs)


def _is_short(column: Sequence[str]) -> bool:
    return all(len(cell.split()) <= _WORDS for cell in column)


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
    cells = [cell for cell in column if cell]
    return sum(len(cell.split()) for cell in cells) > _WORDS * len(cells)


def _is_names(column: Sequence[str], others: Sequence[Sequence[str]]) -> bool:
    """Whether it holds classes: short cells that repeat, or single words beside sentences."""
    longest = max(len(cell.split()) for cell in column)
    repeats = 2 * len(set(column)) <= len(column)
    return bool(others) and longest <= _WORDS and (repeats or (longest == 1 and any(map(_is_prose, others))))
