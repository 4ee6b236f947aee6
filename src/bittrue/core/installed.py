"""Which of the two distributions this is: all of bittrue, or its runner alone."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from bittrue.core.errors import BittrueError


def distribution() -> str:
    return "bittrue-runner" if Path(__file__).parents[2].name == "bittrue_runner" else "bittrue"


@contextlib.contextmanager
def needing_all(what: str) -> Iterator[None]:
    """Explain an import that fails because only the runner is there."""
    try:
        yield
    except ImportError as error:
        if distribution() == "bittrue":
            raise
        raise BittrueError(
            f"{what} needs all of bittrue, and bittrue-runner only runs .btm artifacts on this CPU. "
            "Install bittrue too: run `pip install .` in its repository, or give pip its wheel or git URL."
        ) from error
