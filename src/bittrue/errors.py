"""The errors that bittrue raises on purpose."""


class BittrueError(Exception):
    """Bad input or usage. The message names the thing, the cause and the way out."""


class RunTimeoutError(BittrueError, TimeoutError):
    """An inference passed its time limit."""


class NotFiniteError(BittrueError):
    """A stream's frame or its new state holds NaN or infinity. The state is as it was."""


class DynamicShapeError(BittrueError):
    """An input has a size that is still open."""
