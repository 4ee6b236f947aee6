"""The command line. Each command is a thin file, and imports what is heavy only when it runs."""

import atexit
import gc
import importlib
import io
import signal
import sys
from typing import Annotated

import typer

# Each name is also its module's, which defines `command`.
COMMANDS = (
    "deploy",
    "inspect",
    "estimate",
    "quantize",
    "compile",
    "run",
    "predict",
    "compare",
    "verify",
    "eval",
    "bench",
    "export",
    "embed",
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich would double the time of --help
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"bittrue {version('bittrue')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Take an ONNX model to a small, fast, bit-exact artifact for edge CPUs.

    Exit status: 0 success, 1 a check failed, 2 bad input or usage.
    """


for _name in COMMANDS:
    app.command(_name)(importlib.import_module(f"bittrue.cli.{_name}").command)


def main() -> None:
    if sys.platform == "win32":
        hangup = signal.SIGBREAK
        for stream in (sys.stdout, sys.stderr):  # a redirected one has a code page that lacks most letters
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    else:
        hangup = signal.SIGHUP
    for number in (signal.SIGTERM, hangup):  # unwinding ends devices, and removes partial files
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    atexit.register(gc.freeze)  # or Python spends 0.2 s collecting what the system is about to free
    app(prog_name="bittrue", windows_expand_args=False)  # or a pattern of layers would match files
