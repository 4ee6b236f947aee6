"""Files that name a model's classes."""

import ast
import json
import re
from pathlib import Path
from typing import Any

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.data.annotations import yolo
from bittrue.data.tables import LABEL_TITLE, Header, as_integer, find_header, read_lines, read_text, unquote

_MAX_LITERAL_BYTES = 1 << 24
_LITERAL = re.compile(r"""[\[{]\s*(["'\[{]|\d+\s*[:,])""")
_NAME_TITLE = re.compile(rf"(display|class|label|category)?[ _-]?names?|{LABEL_TITLE.pattern}", re.I)
NUMBER_TITLE = re.compile(r"((class|label|category)[ _-]?)?(id|idx|index|number|no\.?)|#|", re.I)


def read_classes(path: StrPath) -> list[str]:
    """In the model's order; docs/reference/data.md lists the forms."""
    if yolo.YAML.fullmatch(str(path)):
        names = [name for _, name in sorted(yolo.names(Path(path)).items())]
    elif _LITERAL.match(text := read_text(path).strip()) or Path(path).suffix.lower() == ".json":
        names = _of_literal(_parsed(text, path), path)
    else:
        names = _of_lines(path)
    if not any(names):
        raise BittrueError(f"{path} names no class. Write one a line, in the model's order.")
    return names


def _parsed(text: str, path: StrPath) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        try:  # as Python prints a list or a dict
            return ast.literal_eval(text[:_MAX_LITERAL_BYTES])
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            raise BittrueError(f"{path}: not valid JSON: {error}. Or write one class a line.") from error


def _of_literal(value: Any, path: StrPath) -> list[str]:
    if isinstance(value, dict):
        inner = (value.get(key) for key in ("id2label", "names", "classes", "labels"))
        value = next((each for each in inner if isinstance(each, list | dict)), value)
    if isinstance(value, dict):
        by_name = all(type(number) is int for number in value.values())  # torchvision's class_to_idx
        pairs = [(n, name) if not by_name else (name, n) for n, name in value.items()]
        value = _by_number([(as_integer(str(number)), name) for number, name in pairs], path)
    if isinstance(value, list) and value:
        # Keras gives each class as its synset and its name.
        words = [name if isinstance(name, list) else [name] for name in value]
        if all(type(word) in (str, int) for each in words for word in each):
            return [" ".join(map(str, each)).strip() for each in words]
    raise BittrueError(f"{path} holds no list of names. Give one, or write one class a line.")


def _by_number(pairs: list[tuple[int | None, Any]], path: StrPath) -> list[Any]:
    """Numbers from 1 give the same order. Whether a class comes before them, only the count can tell."""
    names = dict(pairs)
    numbers = range(first := int(0 not in names), first + len(pairs))
    if (missing := next((number for number in numbers if number not in names), None)) is not None:
        raise BittrueError(
            f"{path}: no class has the number {missing}. Number each once, with no gaps, or write only the "
            "names, one a line in the model's order."
        )
    return [names[number] for number in numbers]


def _of_lines(path: StrPath) -> list[str]:
    rows = [line for _, line in read_lines(path)]
    is_table = Path(path).suffix.lower() in (".csv", ".tsv")

    def titled(header: Header) -> tuple[list[int], list[int]]:
        """The columns of numbers, and those of names."""
        numbers = [n for n, title in enumerate(header.titles) if NUMBER_TITLE.fullmatch(title)]
        names = [
            n for n, title in enumerate(header.titles) if _NAME_TITLE.fullmatch(title) and n not in numbers
        ]
        # Alone on a later line, such a title may be a class.
        first = header.start == 1 and len(header.titles) > 1
        return numbers, names if numbers or first or (
            is_table and "name" in str(header.titles).lower()
        ) else []

    if header := find_header(rows, lambda header: titled(header)[1]):
        (numbers, names), columns = titled(header), header.columns(rows)
        if not numbers:
            return columns[names[-1]]
        number = next((n for n in numbers if header.titles[n]), numbers[0])
        return _by_number(list(zip(map(as_integer, columns[number]), columns[names[-1]], strict=True)), path)
    if NUMBER_TITLE.fullmatch(unquote(rows[0])) and all(as_integer(row) is not None for row in rows[1:]):
        raise BittrueError(f"{path}: the only column is {rows[0]!r}. Add one called 'name'.")
    if _NAME_TITLE.fullmatch(unquote(rows[0])):
        del rows[0]
    rows = [unquote(row) if row.count('"') == 2 else row for row in rows]  # a spreadsheet's one column
    numbered = [re.fullmatch(r"""["']?([0-9]+)["']?[\s,;:|]+(.+)""", row) for row in rows]
    pairs: list[tuple[int | None, str]] = [(int(m[1]), unquote(m[2])) for m in numbered if m]
    # A name may start with a number too, as `20 km/h` does.
    counted = sum(number is not None and number <= len(pairs) for number, _ in pairs)
    if 2 * counted > len(rows) and all(numbered[-len(pairs) :]) and (numbered[0] or 0 in dict(pairs)):
        return _by_number(pairs, path)
    if 2 * counted > len(rows) and 0 in dict(pairs):
        stray = next(row for row, match in zip(rows[::-1], numbered[::-1], strict=True) if not match)
        raise BittrueError(
            f"{path}: the line {stray[:60]!r} is not a number and a name, as most are. Fix it; or if the "
            "numbers belong to the names, give them as a JSON list."
        )
    return list(map(unquote, rows))
