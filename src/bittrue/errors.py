"""The errors that bittrue raises on purpose."""


class BittrueError(Exception):
    """Bad input or usage. The message names the thing, the cause and the way out."""


class RunTimeoutError(BittrueError, TimeoutError):
    """An inference passed its time limit."""


class DynamicShapeError(BittrueError):
    """An input has a size that is still open."""
