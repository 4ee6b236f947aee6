"""Printing results. No text is read as markup, so a name from a file stays a name."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bittrue.core.text import printable

View = Iterator[Any]  # lines of text, and tables

_STYLES = {"PASS": "green", "FAIL": "bold red", "ABSENT": "yellow", "warning:": "yellow"}


def show(view: Iterable[Any]) -> None:
    """Print lines of text and tables."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000  # a log keeps each row on one line
    for part in view:
        console.print(_text(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that starts with `>` marks a column that is aligned to the right."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for header in headers:
        right = header.startswith(">")
        result.add_column(
            _text(header.removeprefix(">")), justify="right" if right else "left", overflow="fold"
        )
    for row in rows:
        result.add_row(*map(_text, row))
    return result


def size(count: float) -> str:
    """Bytes in decimal units."""
    return f"{count / 1e6:.2f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def dims(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def warnings(messages: Iterable[str]) -> View:
    return (f"warning: {message}" for message in messages)


def _text(value: object) -> Text:
    text = Text(printable(value))
    word = text.plain.partition(" ")[0]
    if style := _STYLES.get(word) or _STYLES.get(word.removesuffix(":")):
        text.stylize(style, 0, len(word))
    return text
