"""The options that several commands take, under their names in the Python API."""

import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from bittrue.errors import BittrueError

Model = Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx file, an artifact or a vendor's file.")]
Onnx = Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx file.")]
Input = Annotated[str, typer.Option("--input", metavar="DATA", help="Pictures, arrays or raw tensors.")]
Output = Annotated[str, typer.Option("--output", "-o", metavar="PATH", help="Where to write.")]


def option(kind: Any, flag: str, metavar: str | None, description: str, **limits: Any) -> Any:
    option = typer.Option(flag, metavar=metavar, help=description, show_default=False, **limits)
    return Annotated[kind | None, option]


SHARED = {
    # The graph
    "shapes": option(list[str], "--shape", "NAME=1,3,320,320", "Fix a dynamic input. May be repeated."),
    "batch": option(int, "--batch", "N", "Fix the batch size. A dynamic batch alone becomes 1.", min=1),
    "outputs": option(list[str], "--outputs", "NAME,...", "Cut the graph at these tensors."),
    # Quantization
    "calibration": option(str, "--calib", "DATA", "Samples to calibrate on."),
    "precision": option(str, "--precision", "TYPE", "int8 (the default with --calib), int16, bf16 or fp32."),
    "layer_precision": option(list[str], "--layer-precision", "GLOB=TYPE", "Override it for some layers."),
    "effort": option(str, "--effort", "LEVEL", "`fast` for plain min-max in seconds."),
    "ranges": option(
        str, "--ranges", "METHOD", "For activations: mse (the default), minmax, percentile or kl."
    ),
    "max_drop": option(float, "--max-drop", "POINTS", "The top-1 loss allowed.", min=0),
    "target": option(str, "--target", "NAME|FILE", "A chip's rules and costs. `host` is this CPU."),
    # Running
    "model": option(str, "--model", "NAME", "One model of an artifact that holds several."),
    "engine": option(str, "--engine", "NAME", "native, simulator, onnxruntime... Default: by the suffix."),
    "isa": option(str, "--isa", "NAME", "The kernel set: portable, avx2... Default: the fastest."),
    "threads": option(int, "--threads", "N", "Threads in one inference. Default: 1.", min=1),
    "workers": option(int, "--workers", "N", "Inferences side by side.", min=1, max=256),
    "via": option(str, "--via", "COMMAND", 'Run on a device, such as "ssh board ./bittrue-run".'),
    "python": option(str, "--python", "PATH", "The Python that has Paddle Lite or MindSpore Lite."),
    "timeout": option(float, "--timeout", "SECONDS", "The time limit of one inference."),
    # Data
    "preprocess": option(str, "--preprocess", "RECIPE", "A preset, FILE.toml or file.py:function."),
    "limit": option(int, "--limit", "N", "Only the first N samples.", min=1),
    "channels_last": option(
        bool,
        "--channels-last/--channels-first",
        None,
        "The order of arrays and raw tensors. Default: the model's.",
    ),
    "quantized": option(bool, "--quantized", None, "Arrays and raw tensors are quantized already."),
    "labels": option(str, "--labels", "FILE", "One class a line, for each sample in order."),
    "classes": option(str, "--classes", "FILE", "The model's class names or synsets, one a line."),
    "label_offset": option(int, "--label-offset", "N", "The model's class is the label + N."),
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
GRAPH = ("shapes", "batch", "outputs")
QUANTIZE = ("calibration", "precision", "layer_precision", "effort", "ranges", "max_drop", "target")
# These mean something else, or nothing, to the commands that do not quantize.
QUANTIZER = {
    "min_sqnr": option(float, "--min-sqnr", "DB", "Raise layers until every output has this SQNR."),
    "percentile": option(float, "--percentile", "P", "For --ranges percentile. Default: 99.999."),
}
QUANTIZER_THREADS = option(
    int, "--threads", "N", "Threads for quantizing. Default: all cores, up to 8.", min=1
)
ENGINE = ("engine", "isa", "threads", "model", "via", "python", "timeout", *GRAPH)
DATA = ("preprocess", "limit", "channels_last", "quantized")
LABELS = ("labels", "classes", "label_offset")
TOLERANCE = ("min_cosine", "min_euclidean", "min_sqnr", "max_error", "allow_absent")


def _pairs(flag: str, example: str, values: list[str]) -> dict[str, str]:
    pairs = {}
    for value in values:
        name, _, setting = (part.strip() for part in value.rpartition("="))
        if not (name and setting) or name in pairs:
            raise BittrueError(f"{flag} {value}: write {example}, once for each name.")
        pairs[name] = setting
    return pairs


def _shapes(values: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for name, sizes in _pairs("--shape", "NAME=1,3,320,320", values).items():
        parts = re.split(r"\s*[,x]\s*", sizes.strip("[]() "))
        if not all(re.fullmatch(r"[1-9][0-9]{0,9}", part) for part in parts):
            raise BittrueError(f"--shape {name}={sizes}: give whole sizes from 1, as in {name}=1,3,320,320.")
        shapes[name] = tuple(map(int, parts))
    return shapes


PARSERS: dict[str, Callable[[Any], Any]] = {
    "shapes": _shapes,
    "outputs": lambda values: [name.strip() for value in values for name in value.split(",") if name.strip()],
    "layer_precision": lambda values: _pairs("--layer-precision", "GLOB=TYPE", values),
}
