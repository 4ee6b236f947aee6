"""Reading files with errors that name them, and writing files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bittrue.errors import BittrueError

StrPath = str | os.PathLike[str]


def read_bytes(path: StrPath) -> bytes:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise BittrueError(f"{path}: {error.strerror}. Check the path.") from error
    if not content:
        raise BittrueError(f"{path}: the file is empty. Copy or export it again.")
    return content


def refuse_overwrite(output: StrPath, *inputs: object) -> None:
    """Raise if `output` is one of `inputs`; those that are not paths are passed over."""
    for source in inputs:
        if isinstance(source, str | os.PathLike) and Path(source).resolve() == Path(output).resolve():
            raise BittrueError(f"{output} is also an input. Choose another name for the output.")


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds."""
    path = Path(path)
    scratch = path.parent / f".partial-{os.getpid()}-{path.name}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise BittrueError(f"cannot write {path}: {error.strerror}. Choose another path.") from error


def suffix_of(source: object) -> str:
    """A path's suffix in lower case. Anything else is taken for an artifact in memory."""
    return Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else ".btm"
