"""What every command shares: options by name, --json, error messages and the exit status."""

import contextlib
import functools
import inspect
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, NamedTuple

import typer

from bittrue.cli.options import SHARED, parsed
from bittrue.core import progress
from bittrue.core.errors import BittrueError
from bittrue.core.text import printable, to_json

_JSON = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]


class Outcome(NamedTuple):
    summary: dict[str, Any]  # for --json
    view: Iterable[Any]  # otherwise: lines of text, and tables from bittrue.report.terminal
    ok: bool = True


def framed(*shared: str, **own: Any) -> Callable[[Callable[..., Outcome]], Callable[..., None]]:
    """Make a command of a function, with its `own` options and these of `SHARED`.

    Those that the user gives arrive in `**options`, so that the Python API alone holds the defaults.
    """

    options = own | {name: SHARED[name] for name in shared}

    def decorate(function: Callable[..., Outcome]) -> Callable[..., None]:
        @functools.wraps(function)
        def command(json: bool, **arguments: Any) -> None:
            try:
                given = {name: value for name in options if (value := arguments.pop(name)) not in (None, [])}
                given = {name: parsed(options[name], value) for name, value in given.items()}
                with (
                    contextlib.redirect_stdout(sys.stderr),
                    _showing_progress(),
                ):  # a user's script or a library may print
                    outcome = function(**arguments, **given)
            except (BittrueError, OSError, MemoryError) as error:
                _fail(error, json)
            else:
                _finish(outcome, json)

        declared = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
        added = [(name, option, None) for name, option in options.items()] + [("json", _JSON, False)]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = declared + [inspect.Parameter(n, keyword, annotation=a, default=d) for n, a, d in added]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


@contextlib.contextmanager
def _showing_progress() -> Iterator[None]:
    """Where there is no terminal for bars."""
    handler = logging.NullHandler() if sys.stderr.isatty() else logging.StreamHandler()
    progress.LOG.setLevel(logging.INFO)
    progress.LOG.addHandler(handler)
    try:
        yield
    finally:
        progress.LOG.removeHandler(handler)


def _fail(error: BaseException, json: bool) -> None:
    lines = [*(str(error) or "out of memory.").split("\n"), *getattr(error, "__notes__", ())]
    print("error:", "\n".join(map(printable, lines)), file=sys.stderr)
    if json:
        print(to_json({"error": "\n".join(lines)}))
    raise typer.Exit(2)


def _finish(outcome: Outcome, json: bool) -> None:
    try:
        if json:
            print(to_json(outcome.summary), flush=True)
        else:
            from bittrue.report.terminal import show

            show(outcome.view)
    except BrokenPipeError:  # its reader has seen enough, and typer ends quietly
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again as it exits
        _fail(BittrueError(f"cannot write to standard output: {error.strerror}. Send it elsewhere."), False)
    raise typer.Exit(0 if outcome.ok else 1)
