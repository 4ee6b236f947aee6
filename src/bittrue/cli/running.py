"""Running a command: calling its function, writing its reports, and printing the result or the error."""

import contextlib
import gc
import logging
import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import MISSING
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import bittrue
from bittrue.cli.commands import Command
from bittrue.cli.parsing import parsed
from bittrue.core import progress
from bittrue.core.errors import BittrueError
from bittrue.core.files import refuse_overwrite
from bittrue.core.options import Tolerance, flags, options_of
from bittrue.core.text import printable, to_json


def run(command: Command, typed: dict[str, Any], json: bool) -> int:
    """Returns the exit status."""
    try:
        with contextlib.redirect_stdout(sys.stderr), _showing_progress():  # a script or a library may print
            result = _call(command, typed)
    except (BittrueError, OSError, MemoryError) as error:
        if isinstance(error, BittrueError) and error.switch in typed:
            return _fail(BittrueError(f"{error} Or pass {flags(command.request)[error.switch].name}."), json)
        return _fail(error, json)
    try:
        if json:
            print(to_json(result.summary()), flush=True)
        else:
            from bittrue.report.terminal import show

            show(resolve_name(command.view)(result))
    except BittrueError as error:  # a result works out its figures when asked, perhaps with a user's task
        return _fail(error, json)
    except BrokenPipeError:  # its reader has seen enough, and click ends quietly
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again as it exits
        message = f"cannot write to standard output: {error.strerror}. Send it elsewhere."
        return _fail(BittrueError(message), json=False)
    return 0 if getattr(result, "ok", True) else 1


def _call(command: Command, typed: dict[str, Any]) -> Any:
    given = _given(command.request, typed)
    command_line = shlex.join(["bittrue", *sys.argv[1:]])
    if "command" in command.request.__annotations__:
        given["command"] = command_line
    if Tolerance in command.groups and (limits := _given(Tolerance, typed)):
        if given.get("exact"):
            raise BittrueError("--exact allows no tolerance. Leave out one of them.")
        given["tolerance"] = Tolerance(**limits)
    junit, report = typed.get("junit"), typed.get("report")
    _check_report(junit, (".xml",), report, *given.values())
    _check_report(report, (".html", ".htm"), *given.values())

    result = _imported(command.function)(**given)
    if junit:
        bittrue.write_junit(result, junit)
    if report:
        bittrue.write_report(result, report, command_line)
    return result


def _imported(name: str) -> Any:
    """Modules are no garbage, yet the collector would search them again and again."""
    gc.disable()
    try:
        return resolve_name(name)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)  # a graph is many small objects, and they last
        gc.enable()


def _given(group: type, typed: dict[str, Any]) -> dict[str, Any]:
    given = {}
    for option in options_of(group):
        if (value := typed.get(option.keyword)) not in (None, ()):
            given[option.keyword] = parsed(option, value)
        elif option.default is MISSING:
            given[option.keyword] = None
    return given


def _check_report(path: str | None, suffixes: tuple[str, ...], *inputs: object) -> None:
    """Before the long work."""
    if path is not None:
        refuse_overwrite(path, *inputs)
        if Path(path).exists() and Path(path).suffix.lower() not in suffixes:
            raise BittrueError(f"{path} exists and is no report. Choose a name ending in {suffixes[0]}.")


@contextlib.contextmanager
def _showing_progress() -> Iterator[None]:
    """As lines of text, where there is no terminal for bars."""
    handler = logging.NullHandler() if sys.stderr.isatty() else logging.StreamHandler()
    progress.LOG.setLevel(logging.INFO)
    progress.LOG.addHandler(handler)
    try:
        yield
    finally:
        progress.LOG.removeHandler(handler)


def _fail(error: BaseException, json: bool) -> int:
    lines = [*(str(error) or "out of memory.").split("\n"), *getattr(error, "__notes__", ())]
    print("error:", "\n".join(map(printable, lines)), file=sys.stderr)
    if json:
        print(to_json({"error": "\n".join(lines)}))
    return 2
