"""Lists what users' programs can depend on, one fact a line.

python tests/compatibility/public.py      adds the new lines to public.txt, and removes none
"""

import contextlib
import dataclasses
import inspect
import json
import re
import shlex
import sys
import tempfile
import typing
from pathlib import Path

import typer
from typer.testing import CliRunner

import bittrue
from bittrue.cli import app
from bittrue.data import Dataset, open_dataset
from bittrue.data.audio.dataset import Streams
from bittrue.evaluation.options import Options

ROOT = Path(__file__).parents[2]
RECORD = Path(__file__).with_name("public.txt")
# In this order, since each reads what an earlier one wrote.
JSON_COMMANDS = """
quantize model.onnx --calib calib --preprocess recipe.toml --limit 12 --sensitivity --max-drop 50 -o q.onnx
compile q.onnx -o q.btm
inspect q.btm
estimate q.btm --target kneron
run q.btm --input test.npz --limit 2 -o q.npz
compare q.npz q.npz
verify q.btm --input test.npz --limit 2 --reference q.npz
eval q.btm test.npz --limit 50 --baseline model.onnx
bench q.btm --repeat 1 --profile
export q.btm --input test.npz --limit 2 -o inputs
embed q.btm --target host -o firmware
deploy q.onnx --eval test.npz --limit 50 -o out
"""


def signature(name, function):
    yield f"python {name}"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind != parameter.VAR_KEYWORD and parameter.name != "self":
            place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"position {position}"
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"python {name}({parameter.name}{default}) {place}"


def members(kind, seen):
    """A class's fields and methods, and those of the classes that its fields hold."""
    for part in typing.get_args(kind):
        yield from members(part, seen)
    if not inspect.isclass(kind) or not kind.__module__.startswith("bittrue") or kind in seen:
        return
    seen.add(kind)
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        yield f"python {kind.__name__}.{field.name}"
        yield from members(field.type, seen)
    for name, member in inspect.getmembers(kind):
        if inspect.isfunction(member) and name[0] != "_":
            yield from signature(f"{kind.__name__}.{name}", member)
        elif isinstance(member, property) and name[0] != "_":
            yield f"python {kind.__name__}.{name}"


def python_names():
    seen = {Dataset, Streams}  # only iterating over one is public
    public = {name: getattr(bittrue, name) for name in bittrue.__all__} | {"data.open_dataset": open_dataset}
    for name, thing in public.items():
        is_error = inspect.isclass(thing) and issubclass(thing, Exception)
        yield from [f"python {name}"] if is_error else signature(name, thing)
        yield from members(thing if inspect.isclass(thing) else thing.__annotations__["return"], seen)
    yield from (f"python option {name}" for name in Options.__annotations__)
    with bittrue.Runner(RECORD.parent / "v1" / "int8.btm") as runner:
        yield from (f"python Runner.{name}" for name in vars(runner) if name[0] != "_")


def command_names():
    for name, command in typer.main.get_command(app).commands.items():
        flags = (flag for each in command.params for flag in (*each.opts, *each.secondary_opts))
        yield from (f"command bittrue {name} {flag}" for flag in flags if flag[0] == "-")
    flags = re.findall(r'\{"([a-z-]+)", (?:true|false), ', (ROOT / "runtime/tools/options.c").read_text())
    yield from (f"command bittrue-run --{flag}" for flag in flags)


def keys(value, path):
    if isinstance(value, list):
        yield from (key for item in value for key in keys(item, path))
    for name, item in value.items() if isinstance(value, dict) else ():
        yield f"{path}.{name}"
        yield from keys(item, f"{path}.{name}")


def json_names():
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for path in (ROOT / "examples" / "fashion_mnist").iterdir():
            Path(path.name).symlink_to(path)
        for arguments in map(shlex.split, JSON_COMMANDS.strip().splitlines()):
            result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            yield from keys(json.loads(result.stdout), f"json {arguments[0]}")


def c_names():
    """Functions with their types, constants with their values, and fields with their places."""
    header = re.sub(r"(?s)/\*.*?\*/", "", (ROOT / "runtime/include/bittrue.h").read_text())
    yield from (f"c {line}" for line in re.findall(r"#define (BT_MAX_RANK \d+)", header))
    header = " ".join(re.sub(r"(?m)^#.*", "", header).split())
    yield from (f"c {line}" for line in re.findall(r"BT_API ([^;]+);", header))
    yield from (f"c {line}" for line in re.findall(r"BT_\w+ = \d+", header))
    for body, name in re.findall(r"typedef struct \{ ([^}]*); \} (\w+);", header):
        yield from (f"c {name} {place}: {field}" for place, field in enumerate(body.split("; ")))


def current():
    return {*python_names(), *command_names(), *json_names(), *c_names()}


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    lines = recorded() | current()
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines)))
    print(f"{len(lines)} lines", file=sys.stderr)
