"""The options that `compare`, `verify` and `eval` have in common: tolerances, --junit and --report."""

import shlex
import sys
from pathlib import Path
from typing import Any

from bittrue.core.errors import BittrueError
from bittrue.core.files import refuse_overwrite


def command_line() -> str:
    return shlex.join(["bittrue", *sys.argv[1:]])


def take_limits(options: dict[str, Any], exact: bool | None) -> dict[str, float]:
    names = ("min_cosine", "min_euclidean", "min_sqnr", "max_error")
    limits = {name: options.pop(name) for name in names if name in options}
    if limits and exact:
        raise BittrueError("--exact allows no tolerance. Leave out one of them.")
    return limits


class Reports:
    """Takes --junit and --report out of the options, and writes them when there is a result."""

    def __init__(self, options: dict[str, Any], *inputs: object) -> None:
        self._junit, self._report = options.pop("junit", None), options.pop("report", None)
        for path, other, suffixes in (self._junit, self._report, ".xml"), (self._report, None, ".html .htm"):
            if path is not None:
                refuse_overwrite(path, other, *inputs, *options.values())
                if Path(path).exists() and Path(path).suffix.lower() not in suffixes.split():
                    raise BittrueError(
                        f"{path} exists and is no report. Choose a name ending in {suffixes.split()[0]}."
                    )

    def write(self, result: Any) -> None:
        if self._junit:
            from bittrue.report.junit import write_junit

            write_junit(result, self._junit)
        if self._report:
            from bittrue.report.html import write_report

            write_report(result, self._report, command_line())
