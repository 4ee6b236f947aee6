"""What each function of this package takes: its own arguments, and the shared groups of options."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Any, ForwardRef, ParamSpec, TypeVar, get_args, get_origin

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.core.formats import naming_foreign
from bittrue.core.options import Flag, Importing, Quantizing, Reading

if TYPE_CHECKING:
    from bittrue.data import Data
    from bittrue.graph import Source
    from bittrue.program import Artifact
    from bittrue.quantizer import Quantized
    from bittrue.targets.profile import Profile

Arguments = ParamSpec("Arguments")
Request = TypeVar("Request")
Result = TypeVar("Result")
Calibration = Annotated["Data | None", Flag("path", "--calib", "DATA", "Samples to calibrate on.")]
Camera = Annotated[
    str | None, Flag("text", "--camera", "rgb|bgr|gray", "Take uint8 pixels in this order, channels last.")
]


@dataclass(frozen=True)
class QuantizingRequest(Quantizing, Reading, Importing):
    """What every function that quantizes takes."""


@dataclass(frozen=True)
class QuantizeRequest(QuantizingRequest):
    model: "Source"
    calibration: Calibration = None


@dataclass(frozen=True)
class CompileRequest(QuantizingRequest):
    model: "Source | Quantized | Sequence[Source | Quantized]"
    calibration: Calibration = None
    _: KW_ONLY
    camera: Camera = None
    name: Annotated[
        str | None,
        Flag("text", "--name", "NAME", "The model's name in the artifact. Default: the file's."),
    ] = None
    id: Annotated[
        int | None,
        Flag("integer", "--id", "N", "A number for the model in the artifact."),
    ] = None
    version: Annotated[
        str | None,
        Flag("text", "--model-version", "TEXT", "A version for the model in the artifact."),
    ] = None


@dataclass(frozen=True)
class DeployRequest(QuantizingRequest):
    model: StrPath
    calibration: Calibration
    output: StrPath
    _: KW_ONLY
    evaluation: Annotated[
        "Data | None",
        Flag("path", "--eval", "DATA", "Samples to measure accuracy on."),
    ] = None
    camera: Camera = None
    isa: str | None = None
    threads: int = 1  # in one inference, as for the other commands that run an artifact
    workers: int | None = None
    via: str | None = None
    command: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | os.PathLike):
            with naming_foreign(self.model):
                raise BittrueError(
                    f"deploy takes a path, not a {type(self.model).__name__}. Save it as ONNX."
                )


@dataclass(frozen=True)
class InspectRequest(Importing):
    source: "StrPath | Artifact | bytes"
    _: KW_ONLY
    model: str | None = None


@dataclass(frozen=True)
class EstimateRequest(InspectRequest):
    _: KW_ONLY
    target: "StrPath | Profile" = "host"
    precision: str | None = None
    layer_precision: Mapping[str, str] | None = None
    isa: str | None = None
    refit: bool = False
    max_flash: int | str | None = None
    max_ram: int | str | None = None
    max_stack: int | str | None = None


def takes(
    request: Callable[Arguments, Request],
) -> Callable[[Callable[[Request], Result]], Callable[Arguments, Result]]:
    """Turn a function of one request into a function of its fields, for callers, `help` and type checkers."""
    parameters = [
        p.replace(annotation=_plain(p.annotation)) for p in inspect.signature(request).parameters.values()
    ]
    optional = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}

    def decorate(function: Callable[[Request], Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def public(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            for name in [name for name in optional & kwargs.keys() if kwargs[name] is None]:
                del kwargs[name]  # None asks for the default
            return function(request(*args, **kwargs))

        result = function.__annotations__["return"]
        public.__signature__ = inspect.Signature(parameters, return_annotation=result)  # type: ignore[attr-defined]
        public.__annotations__ = {"return": result}
        return public

    return decorate


def _plain(annotation: Any) -> Any:
    kind = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    return kind.__forward_arg__ if isinstance(kind, ForwardRef) else kind
