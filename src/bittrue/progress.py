"""Progress bars on standard error, for people at a terminal."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    if not sys.stderr.isatty():
        return items
    from rich import console, markup, progress

    return progress.track(
        items, markup.escape(description), total, console=console.Console(stderr=True), transient=True
    )
