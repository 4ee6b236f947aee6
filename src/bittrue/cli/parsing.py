"""From declared options to click's parameters, and from what was typed to Python's values."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import click

from bittrue.cli.commands import Command
from bittrue.core.errors import BittrueError
from bittrue.core.options import Argument, Flag, Kind, Option, options_of

OTHER = "Other options"


def sections(command: Command) -> dict[str, list[Option]]:
    """Its arguments, its common options, and then the rest under the headings of their groups."""
    options = [option for group in (command.request, *command.groups) for option in options_of(group)]
    rest = {o.keyword: o for o in options if isinstance(o.spec, Flag)}
    required = [o.keyword for o in options if isinstance(o.spec, Flag) and o.spec.required]
    found = {
        "Arguments": [option for option in options if isinstance(option.spec, Argument)],
        "Common options": [rest.pop(keyword) for keyword in (*required, *command.common.split())],
    }
    for option in sorted(rest.values(), key=lambda option: option.group is command.request):
        if option.keyword not in command.without.split():
            heading = OTHER if option.group is command.request else option.group.__doc__.splitlines()[0]
            found.setdefault(heading, []).append(option)
    return found


def parameter(option: Option) -> click.Parameter:
    """What is not typed arrives as None, so that the Python function alone holds the defaults."""
    spec = option.spec
    if not isinstance(spec, Flag):
        assert isinstance(spec, Argument)
        count = -1 if spec.metavar.endswith("...") else 1
        return click.Argument([option.keyword], metavar=spec.metavar, nargs=count, required=True)
    kind: Any = click.STRING
    if spec.kind in ("integer", "number"):
        plain, ranged = (
            (click.INT, click.IntRange) if spec.kind == "integer" else (click.FLOAT, click.FloatRange)
        )
        kind = plain if spec.least is None else ranged(spec.least, spec.most)
    settings: dict[str, Any] = {"type": kind, "multiple": spec.kind in _REPEATED, "required": spec.required}
    if spec.kind == "switch":
        settings = {"is_flag": True, "default": None}
    return click.Option([option.keyword, *spec.name.split()], metavar=spec.metavar, **settings)


def usage(option: Option) -> tuple[str, str]:
    """How it is written, and what it does."""
    spec = option.spec
    if not isinstance(spec, Flag):
        assert isinstance(spec, Argument)
        return spec.metavar, spec.help
    names = spec.name.replace(" ", ", ").replace("/", " / ")
    note = " Required." if spec.required else " May be repeated." if spec.kind in _REPEATED else ""
    return f"{names} {spec.metavar or ''}".strip(), option.help + note


def parsed(option: Option, value: Any) -> Any:
    """What was typed, as the Python function takes it."""
    spec = option.spec
    return _REPEATED[spec.kind](spec, value) if isinstance(spec, Flag) and spec.kind in _REPEATED else value


def _pairs(flag: Flag, values: Iterable[str]) -> dict[str, str]:
    pairs = {}
    for value in values:
        name, _, setting = (part.strip() for part in value.rpartition("="))
        if not (name and setting) or name in pairs:
            raise BittrueError(f"{flag.name} {value}: write {flag.metavar}, once for each name.")
        pairs[name] = setting
    return pairs


def _shapes(flag: Flag, values: Iterable[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for name, sizes in _pairs(flag, values).items():
        parts = re.split(r"\s*[,x]\s*" if flag.kind == "shapes" else r"\s*,\s*", sizes.strip("[]() "))
        if not all(re.fullmatch(r"[1-9][0-9]{0,9}", part) for part in parts):
            example = str(flag.metavar).replace("NAME", name)
            raise BittrueError(f"{flag.name} {name}={sizes}: give whole sizes from 1, as in {example}.")
        shapes[name] = tuple(map(int, parts))
    return shapes


def _names(flag: Flag, values: Iterable[str]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


_REPEATED: dict[Kind, Callable[[Flag, Iterable[str]], Any]] = {
    "names": _names,
    "pairs": _pairs,
    "values": _pairs,
    "shapes": _shapes,
    "sizes": _shapes,
}
