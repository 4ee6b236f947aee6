"""Progress on standard error: bars for people at a terminal, and lines for a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")

LOG = logging.getLogger("bittrue.progress")  # the command line shows it
_FIRST, _EVERY = 5, 30  # seconds before a loop is logged, and between its lines
_REDRAW = 0.2


def stage(description: str) -> None:
    LOG.info("%s...", description)


def track(
    items: Iterable[T], description: str, total: int | None = None, status: Callable[[], str] = str
) -> Iterator[T]:
    """`status` gives a few words to show beside the count."""
    total = len(items) if isinstance(items, Sized) else total
    if not sys.stderr.isatty():
        due = time.monotonic() + _FIRST
        for done, item in enumerate(items):
            if time.monotonic() > due:
                count = f"{done:,} of {total:,}" if total else f"{done:,}"
                LOG.info("%s", f"{description}: {count}  {status()}".rstrip())
                due = time.monotonic() + _EVERY
            yield item
        return
    from rich import console, markup, progress

    with progress.Progress(console=console.Console(stderr=True), transient=True) as bar:
        line, due = bar.add_task(markup.escape(description), total=total), time.monotonic() + _REDRAW
        for item in bar.track(items, total, task_id=line):
            if (start := time.monotonic()) > due:
                bar.update(line, description=markup.escape(f"{description}  {status()}".rstrip()))
                due = start + max(_REDRAW, 20 * (time.monotonic() - start))  # a status may be slow to compute
            yield item
