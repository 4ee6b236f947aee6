"""The command line: click's commands, made from the table in `commands.py`."""

import atexit
import difflib
import gc
import io
import signal
import sys

import click

from bittrue.cli.commands import COMMANDS
from bittrue.cli.parsing import OTHER, parameter, sections, usage
from bittrue.cli.running import run

JSON_HELP = "Print one JSON object, and nothing else."


class _Command(click.Command):
    def __init__(self, name: str) -> None:
        self._command = COMMANDS[name]
        self._sections = sections(self._command)
        parameters = [parameter(option) for options in self._sections.values() for option in options]
        parameters.append(click.Option(["--json"], is_flag=True))
        summary = self._command.request.__doc__
        super().__init__(name, params=parameters, help=summary, short_help=summary)

    def invoke(self, ctx: click.Context) -> None:
        try:
            ctx.exit(run(self._command, ctx.params, ctx.params["json"]))
        except KeyboardInterrupt:  # click would exit 1, which means that a check failed
            ctx.exit(128 + signal.SIGINT)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {heading: [*map(usage, options)] for heading, options in self._sections.items()}
        rows.setdefault(OTHER, []).extend([("--json", JSON_HELP), ("-h, --help", "Show this help.")])
        for heading, section in rows.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(26), text) for name, text in section], col_max=26)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            return _Command(cmd_name)
        for close in difflib.get_close_matches(cmd_name, COMMANDS, 1):
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {close!r}?")
        return None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="bittrue", message="bittrue %(version)s")
def app() -> None:
    """Take an ONNX model to a small, fast, bit-exact artifact for edge CPUs.

    Exit status: 0 success, 1 a check failed, 2 bad input or usage.
    """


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
