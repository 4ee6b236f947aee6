"""Progress on standard error: bars for people at a terminal, and lines for a log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")

LOG = logging.getLogger("bittrue.progress")  # the command line shows it
_FIRST, _EVERY = 5, 30  # seconds before a loop is logged, and between its lines


def stage(description: str) -> None:
    LOG.info("%s...", description)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    if not sys.stderr.isatty():
        return _logged(items, description, len(items) if isinstance(items, Sized) else total)
    from rich import console, markup, progress

    return progress.track(
        items, markup.escape(description), total, console=console.Console(stderr=True), transient=True
    )


def _logged(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    due = time.monotonic() + _FIRST
    for done, item in enumerate(items):
        if time.monotonic() > due:
            LOG.info("%s: %s", description, f"{done:,} of {total:,}" if total else f"{done:,}")
            due = time.monotonic() + _EVERY
        yield item
