"""Progress on standard error: bars for people at a terminal, and lines for a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")

LOG = logging.getLogger("bittrue.progress")  # the command line shows it
_FIRST, _EVERY = 5, 30  # seconds before a loop is logged, and between its lines
_REDRAW = 0.1


def stage(description: str) -> None:
    LOG.info("%s...", description)


def track(
    items: Iterable[T], description: str, total: int | None = None, status: Callable[[], str] = str
) -> Iterator[T]:
    """`status` gives a few words to show beside the count."""
    total = len(items) if isinstance(items, Sized) else total

    def log(done: int) -> None:
        LOG.info("%s", f"{description}: {done:,}{f' of {total:,}' if total else ''}  {status()}".rstrip())

    if not sys.stderr.isatty():
        yield from _shown(items, log, _FIRST, _EVERY)
        return
    from rich import console, markup, progress

    def draw(done: int) -> None:
        bar.update(line, completed=done, description=markup.escape(f"{description}  {status()}".rstrip()))

    with progress.Progress(console=console.Console(stderr=True), transient=True) as bar:
        line = bar.add_task(markup.escape(description), total=total)
        yield from _shown(items, draw, _REDRAW, _REDRAW)


def _shown(items: Iterable[T], show: Callable[[int], None], first: float, every: float) -> Iterator[T]:
    due = time.monotonic() + first
    for done, item in enumerate(items):
        if (start := time.monotonic()) > due:
            show(done)
            due = start + max(every, 20 * (time.monotonic() - start))  # a status may be slow to compute
        yield item
