"""The errors that bittrue raises on purpose."""

from collections.abc import Iterable

MAX_MESSAGE = 2000  # characters


def few(items: Iterable[object], separator: str = ", ", most: int = 8) -> str:
    """The first items of a list that may be as long as a model, and how many more there are."""
    texts = [str(item) for item in items]
    return separator.join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


class BittrueError(Exception):
    """Bad input or usage. The message names the thing, the cause and the way out."""

    switch: str | None = None  # an option that gets past it, which the commands that have it suggest

    def __str__(self) -> str:
        """A message that is too long loses its middle: the cause comes first, and the way out last."""
        text, kept = super().__str__(), MAX_MESSAGE // 2 - 5
        return text if len(text) <= MAX_MESSAGE else f"{text[:kept]} [...] {text[-kept:]}"


class RunTimeoutError(BittrueError, TimeoutError):
    """An inference passed its time limit."""


class NotFiniteError(BittrueError):
    """A stream's frame or its new state holds NaN or infinity. The state is as it was."""


class DynamicShapeError(BittrueError):
    """An input has a size that is still open."""
