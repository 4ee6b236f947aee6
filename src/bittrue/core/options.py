"""The options that several commands share, each declared once.

A field here is a keyword in Python, a flag on the command line and a key in a manifest. `--help` imports this
module, so it imports nothing heavy.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, get_origin

from bittrue.core.dims import Dims
from bittrue.core.files import StrPath

if TYPE_CHECKING:
    from bittrue.data import RecipeLike
    from bittrue.data.labels import Labels
    from bittrue.targets.profile import Profile

RangeMethod = Literal["mse", "minmax", "percentile", "kl"]
Kind = Literal["text", "path", "integer", "number", "switch", "names", "pairs", "values", "shapes", "sizes"]


class Flag(NamedTuple):
    """How an option is written outside Python."""

    kind: Kind
    name: str
    metavar: str | None
    help: str
    least: int | None = None


@dataclass(frozen=True, kw_only=True)
class Importing:
    """Which part of an ONNX file is taken, and at what size."""

    shapes: Annotated[
        Mapping[str, Sequence[int]] | None,
        Flag("shapes", "--shape", "NAME=1,3,320,320", "Fix a dynamic input. May be repeated."),
    ] = None
    dims: Annotated[
        Dims | None,
        Flag("sizes", "--dim", "NAME=16,32,64", "Fix a dynamic size by its name. May be repeated."),
    ] = None
    batch: Annotated[
        int | None,
        Flag("integer", "--batch", "N", "Fix the batch size. A dynamic batch alone becomes 1.", least=1),
    ] = None
    outputs: Annotated[
        Sequence[str] | None,
        Flag("names", "--outputs", "NAME,...", "Cut the graph at these tensors."),
    ] = None
    constants: Annotated[
        Mapping[str, Any] | None,
        Flag("values", "--const", "NAME=VALUE", "Make an input a constant. May be repeated."),
    ] = None
    state: Annotated[
        Mapping[str, str] | None,
        Flag("pairs", "--state", "OUTPUT=INPUT", "Feed an output back as the next input. May be repeated."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How samples and their labels are read."""

    preprocess: Annotated[
        "RecipeLike | None",
        Flag("text", "--preprocess", "RECIPE", "A preset, FILE.toml, tokenizer.json or file.py:function."),
    ] = None
    limit: Annotated[
        int | None,
        Flag("integer", "--limit", "N", "Only the first N samples.", least=1),
    ] = None
    channels_last: Annotated[
        bool | None,
        Flag(
            "switch",
            "--channels-last/--channels-first",
            None,
            "The order of arrays and raw tensors. Default: the model's.",
        ),
    ] = None
    labels: Annotated[
        "Labels | None",
        Flag("path", "--labels", "FILE", "One class a line, for each sample in order."),
    ] = None
    classes: Annotated[
        StrPath | None,
        Flag("path", "--classes", "FILE", "The model's class names or synsets, one a line."),
    ] = None
    label_offset: Annotated[
        int,
        Flag("integer", "--label-offset", "N", "The model's class is the label + N."),
    ] = 0


@dataclass(frozen=True, kw_only=True)
class Quantizing:
    """What is asked of the quantizer. docs/quantization.md describes each."""

    precision: Annotated[
        str | None,
        Flag("text", "--precision", "TYPE", "int8 (the default with --calib), int16, bf16 or fp32."),
    ] = None
    layer_precision: Annotated[
        Mapping[str, str] | None,
        Flag("pairs", "--layer-precision", "GLOB=TYPE", "Override it for some layers."),
    ] = None
    row_scales: Annotated[
        Sequence[str] | None,
        Flag(
            "names",
            "--row-scales",
            "GLOB,...",
            "Scale these products' inputs row by row, as a transformer's.",
        ),
    ] = None
    plain: Annotated[
        bool,
        Flag("switch", "--plain", None, "Plain int8: one scale for each tensor, and no layer raised."),
    ] = False
    effort: Annotated[
        str,
        Flag("text", "--effort", "LEVEL", "`fast` for plain min-max in seconds."),
    ] = "default"
    ranges: Annotated[
        RangeMethod | None,
        Flag("text", "--ranges", "METHOD", "For activations: mse (the default), minmax, percentile or kl."),
    ] = None
    percentile: Annotated[
        float,
        Flag("number", "--percentile", "P", "For --ranges percentile. Default: 99.999."),
    ] = 99.999
    max_drop: Annotated[
        float | None,
        Flag("number", "--max-drop", "POINTS", "The loss of top-1, mAP, mIoU or Spearman allowed.", least=0),
    ] = None
    min_sqnr: Annotated[
        float | None,
        Flag("number", "--min-sqnr", "DB", "Raise layers until every output has this SQNR."),
    ] = None
    sensitivity: Annotated[
        bool,
        Flag("switch", "--sensitivity", None, "Rank the layers by the error that each causes."),
    ] = False
    target: Annotated[
        "StrPath | Profile",
        Flag("text", "--target", "NAME|FILE", "A chip's rules and costs. `host` is this CPU."),
    ] = "host"
    threads: Annotated[
        int | None,
        Flag("integer", "--threads", "N", "Threads for quantizing. Default: all cores, up to 8.", least=1),
    ] = None


def flags(group: Any) -> dict[str, Flag]:
    """The options of a dataclass that can be written outside Python, by their keywords."""
    fields = sorted(dataclasses.fields(group), key=lambda field: bool(field.kw_only))
    types: dict[str, Any] = {field.name: field.type for field in fields}
    return {name: kind.__metadata__[0] for name, kind in types.items() if get_origin(kind) is Annotated}


def keywords(group: Any, options: object, **changes: object) -> dict[str, Any]:
    """The part of `options` that `group` declares, with `changes`."""
    return {
        field.name: changes.get(field.name, getattr(options, field.name))
        for field in dataclasses.fields(group)
    }
