"""The options that several commands take, under their names in the Python API."""

import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from bittrue.core.errors import BittrueError
from bittrue.core.options import Flag, Importing, Kind, Quantizing, Reading, flags

Model = Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx file, an artifact or a vendor's file.")]
Onnx = Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx file.")]
Input = Annotated[str, typer.Option("--input", metavar="DATA", help="Images, texts, arrays or raw tensors.")]
Output = Annotated[str, typer.Option("--output", "-o", metavar="PATH", help="Where to write.")]


def option(kind: Any, flag: str, metavar: str | None, description: str, **limits: Any) -> Any:
    option = typer.Option(flag, metavar=metavar, help=description, show_default=False, **limits)
    return Annotated[kind | None, option]


def _pairs(flag: Flag, values: list[str]) -> dict[str, str]:
    pairs = {}
    for value in values:
        name, _, setting = (part.strip() for part in value.rpartition("="))
        if not (name and setting) or name in pairs:
            raise BittrueError(f"{flag.name} {value}: write {flag.metavar}, once for each name.")
        pairs[name] = setting
    return pairs


def _shapes(flag: Flag, values: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for name, sizes in _pairs(flag, values).items():
        parts = re.split(r"\s*[,x]\s*" if flag.kind == "shapes" else r"\s*,\s*", sizes.strip("[]() "))
        if not all(re.fullmatch(r"[1-9][0-9]{0,9}", part) for part in parts):
            example = str(flag.metavar).replace("NAME", name)
            raise BittrueError(f"{flag.name} {name}={sizes}: give whole sizes from 1, as in {example}.")
        shapes[name] = tuple(map(int, parts))
    return shapes


def _names(flag: Flag, values: list[str]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


_SINGLE: dict[Kind, type] = {"text": str, "path": str, "integer": int, "number": float, "switch": bool}
_REPEATED: dict[Kind, Callable[[Flag, list[str]], Any]] = {
    "names": _names,
    "pairs": _pairs,
    "values": _pairs,
    "shapes": _shapes,
    "sizes": _shapes,
}


def declared(group: Any) -> dict[str, Any]:
    """The options of a group of `bittrue.core.options`, or of a request."""
    return {
        name: Annotated[option(_SINGLE.get(f.kind, list[str]), f.name, f.metavar, f.help, min=f.least), f]
        for name, f in flags(group).items()
    }


def parsed(option: Any, value: Any) -> Any:
    """What was typed for `option`, as the Python API takes it."""
    flag = option.__metadata__[-1]
    return _REPEATED[flag.kind](flag, value) if isinstance(flag, Flag) and flag.kind in _REPEATED else value


SHARED = {
    **declared(Importing),
    **declared(Reading),
    **{name: declared(Quantizing)[name] for name in ("layer_precision", "max_drop", "target")},
    # Running
    "model": option(str, "--model", "NAME", "One model of an artifact that holds several."),
    "engine": option(str, "--engine", "NAME", "native, simulator, onnxruntime... Default: by the suffix."),
    "isa": option(str, "--isa", "NAME", "The kernel set: portable, avx2... Default: the fastest."),
    "threads": option(int, "--threads", "N", "Threads in one inference. Default: 1.", min=1),
    "workers": option(int, "--workers", "N", "Inferences side by side.", min=1, max=256),
    "via": option(str, "--via", "COMMAND", 'Run on a device, such as "ssh board ./bittrue-run".'),
    "python": option(str, "--python", "PATH", "The Python that has Paddle Lite or MindSpore Lite."),
    "timeout": option(float, "--timeout", "SECONDS", "The time limit of one inference."),
    # Microcontrollers
    "max_flash": option(str, "--max-flash", "SIZE", "The flash that the model may take, such as 64K."),
    "max_ram": option(str, "--max-ram", "SIZE", "The static RAM that it may take."),
    "max_stack": option(str, "--max-stack", "SIZE", "The stack that it may take."),
    # Data
    "quantized": option(bool, "--quantized", None, "Arrays and raw tensors are quantized already."),
    # Comparing
    "min_cosine": option(float, "--min-cosine", "X", "The least cosine similarity. Default: 0.99."),
    "min_euclidean": option(float, "--min-euclidean", "X", "The least Euclidean similarity. Default: 0.85."),
    "min_sqnr": option(float, "--min-sqnr", "DB", "The least SQNR. Default: 16."),
    "max_error": option(float, "--max-error", "X", "The largest error in one value. Default: any.", min=0),
    "allow_absent": option(bool, "--allow-absent", None, "List expected tensors that are absent, and go on."),
    "dtype": option(str, "--dtype", "TYPE", "Of raw files: float32, float16, bf16, int8, uint8, int16..."),
    "scale": option(float, "--scale", "X", "The scale of integer tensors."),
    "zero_point": option(int, "--zero-point", "N", "Their zero point. Default: 0."),
    "junit": option(str, "--junit", "FILE.xml", "Write JUnit XML, with a test for each tensor."),
    "report": option(str, "--report", "FILE.html", "Write a report as one page."),
}
GRAPH = tuple(flags(Importing))
ENGINE = ("engine", "isa", "threads", "model", "via", "python", "timeout", *GRAPH)
DATA = ("preprocess", "limit", "channels_last", "quantized")
BUDGET = ("max_flash", "max_ram", "max_stack")
LABELS = ("labels", "classes", "label_offset")
TOLERANCE = ("min_cosine", "min_euclidean", "min_sqnr", "max_error", "allow_absent")
