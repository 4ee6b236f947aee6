"""Reading files with errors that name them, and writing files whole or not at all, never over an input."""

import contextlib
import errno
import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from bittrue.core.errors import BittrueError

StrPath = str | os.PathLike[str]

SCRIPT = re.compile(r"(.+\.py)(?::(\w*))?")  # file.py:function

_SCRATCH, _LOCK = ".partial-bittrue-", ".lock"


def read_bytes(path: StrPath) -> bytes:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise BittrueError(f"{path}: {error.strerror}. Check the path.") from error
    if not content:
        raise BittrueError(f"{path}: the file is empty. Copy or export it again.")
    return content


def refuse_overwrite(output: StrPath, *inputs: object) -> None:
    """Raise if `output` is, by any name, one of `inputs` or a part of one. What is no path is passed over."""
    exists = os.path.isfile(output)  # noqa: PTH113 - never raises
    for source in dict.fromkeys(os.fspath(x) for x in inputs if isinstance(x, str | os.PathLike)):
        if _same(source, output):
            raise BittrueError(f"{output} is also an input. Choose another name for the output.")
        if exists and any(_same(part, output) for part in parts_of(source)):
            raise BittrueError(
                f"{output} is a part of the input {source}. Choose another name for the output."
            )


def refuse_foreign(path: Path, is_own: Callable[[Path], bool], writer: str) -> None:
    """For a name that the user did not choose: raise if it is taken, unless `writer` wrote what is there."""
    if path.is_dir():
        raise BittrueError(f"cannot write {path}: it is a folder. Move it.")
    if path.is_file() and not is_own(path):
        raise BittrueError(
            f"{path} exists, and {writer} did not write it. Choose another folder, or move that file."
        )


def parts_of(source: StrPath) -> list[Path]:
    """The other files that are read when `source` is: a model's weights, a script or a tokenizer."""
    path = Path(source)
    if match := SCRIPT.fullmatch(str(path)):
        return [Path(match[1])]
    if path.suffix.lower() == ".xml":  # OpenVINO's
        return [path.with_suffix(".bin")]
    with contextlib.suppress(Exception):  # whoever reads a damaged file reports it
        if path.suffix.lower() == ".toml":
            tables = [table := tomllib.loads(path.read_text("utf-8-sig")), *table.values()]
            keys = [pair for each in tables if isinstance(each, dict) for pair in each.items()]
            return [path.parent / value for key, value in keys if key.lower() == "tokenizer"]
        if path.is_file() and _starts_like_onnx(path):
            import onnx

            model = onnx.load_model_from_string(path.read_bytes())
            return [path.parent / location for location in dict.fromkeys(_locations(model))]
    return []


@contextlib.contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Turn a failure to write into an error that names `path`."""
    try:
        yield
    except BittrueError:  # a timeout is an OSError too
        raise
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        way_out = "Free some space, or write to another disk" if full else "Choose another path"
        raise BittrueError(f"cannot write {path}: {error.strerror or error}. {way_out}.") from error


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds."""
    path = Path(path)
    with writing(path):
        _refuse_special(path)
        with scratch_folder(path.parent) as folder:
            yield folder / path.name
            (folder / path.name).replace(path)


@contextlib.contextmanager
def replacing_in(folder: StrPath) -> Iterator[Path]:
    """Yield a scratch folder whose files all move into `folder` if the block succeeds."""
    with writing(folder), scratch_folder(folder) as staged:
        yield staged
        moves = {path: Path(folder, path.name) for path in staged.iterdir()}
        for target in moves.values():
            _refuse_special(target)
        for path, target in moves.items():
            path.replace(target)


@contextlib.contextmanager
def scratch_folder(parent: StrPath | None = None) -> Iterator[Path]:
    """An empty folder for the block, by default among the system's temporary files.

    Its owner holds a lock on it, so one that is not locked was left by a killed process, and is removed.
    """
    parent = Path(tempfile.gettempdir() if parent is None else parent)
    parent.mkdir(parents=True, exist_ok=True)
    for old in parent.glob(f"{_SCRATCH}*"):
        with contextlib.suppress(OSError):
            if (old / _LOCK).stat().st_size:  # an empty lock is yet to be taken by its owner
                with (old / _LOCK).open("r+b", 0) as lock:
                    _take(lock)
                shutil.rmtree(old)
    own = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=parent))
    try:
        with (own / _LOCK).open("wb", 0) as lock:
            with contextlib.suppress(OSError):  # some file systems have no locks
                _take(lock)
                lock.write(b"1")
            (own / "files").mkdir()
            yield own / "files"
    finally:
        for folder in (own / "files", own):  # the lock goes last, so a kill here leaves it to the next run
            shutil.rmtree(folder, ignore_errors=True)


def _take(lock: IO[bytes]) -> None:
    """Raises OSError if it is taken. Closing the file releases it, and so does the end of the process."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _refuse_special(path: Path) -> None:
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a device or a pipe"
        raise BittrueError(f"cannot write {path}: it is {kind}. Name a file.")


def is_source_model(source: object) -> bool:
    """Whether its suffix is that of a file that the compiler reads."""
    return suffix_of(source) in (".onnx", ".tflite")


def suffix_of(source: object) -> str:
    """A path's suffix in lower case. Anything else is taken for an artifact in memory."""
    return Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else ".btm"


def _same(first: StrPath, second: StrPath) -> bool:
    try:
        return Path(first).samefile(second)
    except (OSError, ValueError):  # one is yet to be written
        return Path(first).name == Path(second).name and os.path.realpath(first) == os.path.realpath(second)


def _starts_like_onnx(path: Path) -> bool:
    """A model may have any suffix. Its first field is its IR version."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".onnx" or file.read(1) == b"\x08"


def _locations(message: Any) -> Iterator[str]:
    """Of the external tensors anywhere in a proto: in initializers, attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(item)
