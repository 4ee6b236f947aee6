"""The options that several functions share, each declared once.

A field is a keyword in Python, a flag on the command line, a key in a manifest and a row in the references.
A group's docstring is its heading in `--help`, which imports this module, so it imports nothing heavy.
"""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Concatenate,
    ForwardRef,
    Literal,
    NamedTuple,
    ParamSpec,
    TypeVar,
    get_args,
    get_origin,
)

from bittrue.core.dims import Dims
from bittrue.core.files import StrPath
from bittrue.core.hub import model_in
from bittrue.core.pytorch import with_files

if TYPE_CHECKING:
    from bittrue.data import RecipeLike
    from bittrue.data.labels import Labels
    from bittrue.targets.profile import Profile

Arguments = ParamSpec("Arguments")
Owner = TypeVar("Owner")
Request = TypeVar("Request")
Returned = TypeVar("Returned")
RangeMethod = Literal["mse", "minmax", "percentile", "kl"]
Kind = Literal["text", "path", "integer", "number", "switch", "names", "pairs", "values", "shapes", "sizes"]


class Flag(NamedTuple):
    """An option that the command line has too."""

    kind: Kind
    name: str  # "--limit", "-o --output", or "--diagnose/--no-diagnose"
    metavar: str | None
    help: str
    least: int | None = None
    most: int | None = None
    required: bool = False  # on the command line


class Argument(NamedTuple):
    """A positional argument of a command. A metavar that ends in "..." takes several."""

    metavar: str
    help: str


class Keyword(NamedTuple):
    """An option that only Python has."""

    help: str


EngineName = Annotated[
    str | None,
    Flag("text", "--engine", "NAME", "native, simulator, onnxruntime... Default: by the file's suffix."),
]
Isa = Annotated[
    str | None, Flag("text", "--isa", "NAME", "The kernel set: portable, avx2... Default: the fastest.")
]
Threads = Annotated[int, Flag("integer", "--threads", "N", "Threads in one inference.", least=1)]
Via = Annotated[str | None, Flag("text", "--via", "COMMAND", 'Run on a device: "ssh board ./bittrue-run".')]
ModelName = Annotated[
    str | None, Flag("text", "--model", "NAME", "One model of an artifact that holds several.")
]
Preprocess = Annotated[
    "RecipeLike | None",
    Flag(
        "text",
        "--preprocess",
        "RECIPE",
        "A preset, FILE.toml, tokenizer.json or file.py:function. Default: the recipe in the model.",
    ),
]
LabelsFile = Annotated[
    "Labels | None",
    Flag("path", "--labels", "FILE", "Each sample's class, one a line; or annotations of boxes or masks."),
]
Classes = Annotated[
    StrPath | None, Flag("path", "--classes", "FILE", "The model's class names or synsets, one a line.")
]
LayerPrecision = Annotated[
    Mapping[str, str] | None,
    Flag("pairs", "--layer-precision", "GLOB=TYPE", "Another precision for the layers that match."),
]
Target = Annotated[
    "StrPath | Profile",
    Flag("text", "--target", "NAME|FILE", "The profile of the chip to build for. `host` is this CPU."),
]


@dataclass(frozen=True, kw_only=True)
class Importing:
    """ONNX inputs and outputs"""

    shapes: Annotated[
        Mapping[str, Sequence[int]] | None,
        Flag("shapes", "--shape", "NAME=1,3,320,320", "Fix the shape of a dynamic input."),
    ] = None
    dims: Annotated[
        Dims | None,
        Flag("sizes", "--dim", "NAME=16,32,64", "Give a symbolic dimension one value, or several."),
    ] = None
    batch: Annotated[
        int | None,
        Flag("integer", "--batch", "N", "Fix the batch size. A dynamic batch alone becomes 1.", least=1),
    ] = None
    outputs: Annotated[
        Sequence[str] | None, Flag("names", "--outputs", "NAME,...", "Cut the graph at these tensors.")
    ] = None
    constants: Annotated[
        Mapping[str, Any] | None, Flag("values", "--const", "NAME=VALUE", "Make an input a constant.")
    ] = None
    state: Annotated[
        Mapping[str, str] | None,
        Flag("pairs", "--state", "OUTPUT=INPUT", "Feed an output back as an input of the next run."),
    ] = None
    example_inputs: Annotated[
        Any, Keyword("To export a torch.nn.Module with: a tensor, a tuple of them, or a dict of keywords.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Loading(Importing):
    """Running the model"""

    engine: EngineName = None
    threads: Threads = 1
    isa: Isa = None
    model: ModelName = None
    via: Via = None
    python: Annotated[
        str | None, Flag("path", "--python", "PATH", "The Python that has the engine's package.")
    ] = None
    quantized: Annotated[
        bool, Flag("switch", "--quantized", None, "Inputs are quantized already, with the model's scales.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Samples"""

    preprocess: Preprocess = None
    limit: Annotated[int | None, Flag("integer", "--limit", "N", "Only the first N samples.", least=1)] = None
    channels_last: Annotated[
        bool | None,
        Flag(
            "switch",
            "--channels-last/--channels-first",
            None,
            "The layout of arrays and raw tensors. Default: the model's.",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Running(Loading, Preprocessing):
    """Running the model"""

    timeout: Annotated[
        float | None, Flag("number", "--timeout", "SECONDS", "The time limit of one inference.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Reading(Preprocessing):
    """Labels"""

    labels: LabelsFile = None
    classes: Classes = None
    label_offset: Annotated[
        int, Flag("integer", "--label-offset", "N", "The model's class is the label + N.")
    ] = 0


@dataclass(frozen=True, kw_only=True)
class Quantizing:
    """Quantization"""

    precision: Annotated[
        str | None,
        Flag("text", "--precision", "TYPE", "int8 (the default with --calib), int16, bf16 or fp32."),
    ] = None
    layer_precision: LayerPrecision = None
    row_scales: Annotated[
        Sequence[str] | None,
        Flag("names", "--row-scales", "GLOB,...", "Quantize these layers' inputs per token, at run time."),
    ] = None
    plain: Annotated[
        bool, Flag("switch", "--plain", None, "Plain int8: one scale for each tensor, and no layer promoted.")
    ] = False
    effort: Annotated[
        str, Flag("text", "--effort", "LEVEL", "`fast` only takes min-max ranges, in seconds.")
    ] = "default"
    ranges: Annotated[
        RangeMethod | None,
        Flag("text", "--ranges", "METHOD", "Activation ranges: mse (the default), minmax, percentile or kl."),
    ] = None
    percentile: Annotated[float, Flag("number", "--percentile", "P", "For --ranges percentile.")] = 99.999
    max_drop: Annotated[
        float | None,
        Flag("number", "--max-drop", "POINTS", "The loss of top-1, mAP, mIoU or Spearman allowed.", least=0),
    ] = None
    min_sqnr: Annotated[
        float | None, Flag("number", "--min-sqnr", "DB", "Promote layers until every output has this SQNR.")
    ] = None
    sensitivity: Annotated[
        bool, Flag("switch", "--sensitivity", None, "Rank the layers by the error that each causes.")
    ] = False
    target: Target = "host"
    threads: Annotated[
        int | None,
        Flag("integer", "--threads", "N", "Threads for quantizing. Default: all cores, up to 8.", least=1),
    ] = None


@dataclass(frozen=True, kw_only=True)
class MemoryLimits:
    """Microcontroller memory"""

    max_flash: Annotated[
        int | str | None,
        Flag("text", "--max-flash", "SIZE", "The flash that the model may take, such as 64K."),
    ] = None
    max_ram: Annotated[
        int | str | None, Flag("text", "--max-ram", "SIZE", "The static RAM that the model may take.")
    ] = None
    max_stack: Annotated[
        int | str | None, Flag("text", "--max-stack", "SIZE", "The stack that the model may take.")
    ] = None


@dataclass(frozen=True)
class Tolerance:
    """Tolerance

    How far a tensor may be from the expected one. Each default allows an error of about 15% of its norm.
    """

    min_cosine: Annotated[float, Flag("number", "--min-cosine", "X", "The least cosine similarity.")] = 0.99
    min_euclidean: Annotated[
        float, Flag("number", "--min-euclidean", "X", "The least Euclidean similarity.")
    ] = 0.85
    min_sqnr: Annotated[float, Flag("number", "--min-sqnr", "DB", "The least SQNR.")] = 16.0
    max_error: Annotated[
        float, Flag("number", "--max-error", "X", "The largest error in one value.", least=0)
    ] = math.inf


class Option(NamedTuple):
    """A field of a group or of a request."""

    keyword: str
    type: Any
    default: Any  # dataclasses.MISSING if it has none
    spec: Flag | Argument | Keyword
    group: Any  # the class that declares it

    @property
    def help(self) -> str:
        """With the default, where that says something."""
        silent = self.default in (dataclasses.MISSING, None, False, math.inf, "default", Tolerance())
        default = "on" if self.default is True else self.default
        return self.spec.help if silent else f"{self.spec.help} Default: {default}."


def options_of(group: Any) -> list[Option]:
    """The annotated fields of a dataclass, the positional ones first."""
    found = []
    for field in sorted(dataclasses.fields(group), key=lambda field: bool(field.kw_only)):
        if get_origin(field.type) is Annotated:
            kind, spec = get_args(field.type)
            owner = next(each for each in group.__mro__ if field.name in inspect.get_annotations(each))
            plain = kind.__forward_arg__ if isinstance(kind, ForwardRef) else kind
            found.append(Option(field.name, plain, field.default, spec, owner))
    return found


def flags(group: Any) -> dict[str, Flag]:
    """The options that can be written outside Python, by their keywords."""
    return {option.keyword: option.spec for option in options_of(group) if isinstance(option.spec, Flag)}


def keywords(group: Any, options: object, **changes: object) -> dict[str, Any]:
    """The part of `options` that `group` declares, with `changes`."""
    return {
        field.name: changes.get(field.name, getattr(options, field.name))
        for field in dataclasses.fields(group)
    }


def takes(
    request: Callable[Arguments, Request],
) -> Callable[[Callable[[Request], Returned]], Callable[Arguments, Returned]]:
    """Turn a function of one request into a function of its fields, for callers, `help` and type checkers."""
    return lambda function: _spread(function, request)


def method_takes(
    request: Callable[Arguments, Request],
) -> Callable[[Callable[[Owner, Request], Returned]], Callable[Concatenate[Owner, Arguments], Returned]]:
    """`takes`, for a method."""
    return lambda method: _spread(method, request)


def _spread(function: Callable[..., Returned], request: Any) -> Callable[..., Returned]:
    options = {option.keyword: option for option in options_of(request)}
    signature = inspect.signature(function)
    own = list(signature.parameters.values())[:-1]  # a method's `self`
    fields = inspect.signature(request).parameters.values()
    # A model is a function's first argument, or its baseline.
    models = [
        key
        for key in (next(iter(options)), "baseline")
        if key in ("model", "source", "baseline") and key in options
    ]
    optional = {p.name for p in fields if p.kind == p.KEYWORD_ONLY}

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Returned:
        # None asks for the default.
        given = {key: value for key, value in kwargs.items() if value is not None or key not in optional}
        made = request(*args[len(own) :], **given)
        files = {key: model_in(getattr(made, key)) for key in models}
        if isinstance(made, Importing):
            files = with_files(files, made.example_inputs) | {"example_inputs": None}
        files = {key: file for key, file in files.items() if file is not getattr(made, key)}
        return function(*args[: len(own)], dataclasses.replace(made, **files) if files else made)

    parameters = own + [p.replace(annotation=options[p.name].type) for p in fields]
    public.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    public.__annotations__ = {"return": signature.return_annotation}
    described = "".join(f"\n    {keyword}: {option.help}" for keyword, option in options.items())
    public.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\nArgs:{described}"
    return public
