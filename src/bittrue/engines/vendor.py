"""What the engines for other vendors' runtimes have in common."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from bittrue.core.errors import BittrueError, few
from bittrue.core.files import StrPath
from bittrue.engines.base import ONLY_OUTPUTS, EngineOptions


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BittrueError(
            f"this needs {module}, from bittrue's `{extra}` extra. Run: pip install 'bittrue[{extra}]'"
        ) from error


def refuse_options(engine: str, options: EngineOptions, *names: str) -> None:
    if options.constants:
        raise BittrueError(f"the {engine} engine has no --const. Give the value with the other inputs.")
    for name in names:
        if getattr(options, name):
            way_out = ONLY_OUTPUTS if name == "all_tensors" else "Leave it out"
            raise BittrueError(f"the {engine} engine has no --{name.replace('_', '-')}. {way_out}.")


def refuse_timeout(engine: str, timeout: float | None) -> None:
    if timeout is not None:
        raise BittrueError(f"the {engine} engine cannot stop a run. Leave out the timeout.")


@contextmanager
def reporting_errors(source: StrPath, engine: str) -> Iterator[None]:
    """Report a vendor's complaint as bad input."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise BittrueError(f"{source}: {engine} cannot run it: {str(error).strip()}") from error


def fix_shapes(declared: Mapping[str, Sequence[int]], options: EngineOptions) -> dict[str, list[int]]:
    """Each input's shape after `--shape` and `--batch`. A negative size is a dynamic one."""
    given = options.shapes or {}
    if unknown := [name for name in given if name not in declared]:
        raise BittrueError(
            f"--shape: no input is named {unknown[0]!r}. The inputs are {few(map(repr, declared))}."
        )
    shapes = {}
    for name, sizes in declared.items():
        shape = list(given.get(name, sizes))
        if shape and (options.batch or shape[0] < 0):
            shape[0] = options.batch or 1
        if min(shape, default=0) < 0:
            raise BittrueError(f"input {name!r} has a dynamic shape. Fix it with --shape {name}=SIZES.")
        shapes[name] = shape
    return shapes
