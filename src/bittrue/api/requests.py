"""What each command and its function take: their own arguments, and groups from `core.options`.

A request's docstring is its command's help.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.core.formats import naming_foreign
from bittrue.core.options import (
    Argument,
    Classes,
    Flag,
    Importing,
    Isa,
    Keyword,
    LabelsFile,
    LayerPrecision,
    MemoryLimits,
    ModelName,
    Preprocess,
    Quantizing,
    Reading,
    Running,
    Target,
    Threads,
    Tolerance,
    Via,
)
from bittrue.core.options import takes as takes
from bittrue.core.pytorch import kind_of

if TYPE_CHECKING:
    from bittrue.data import Data, RecipeLike
    from bittrue.evaluation.dumps import DumpSource
    from bittrue.graph import Source
    from bittrue.program import Artifact
    from bittrue.quantizer import Quantized


def _output(metavar: str, description: str) -> Flag:
    return Flag("path", "-o --output", metavar, description, required=True)


_ONNX = Argument("MODEL", "An .onnx or a .tflite file, or a hub folder.")
_WORKERS = Flag("integer", "--workers", "N", "Inferences side by side.", least=1, most=256)

AnyModel = Annotated[
    "StrPath | Artifact | bytes", Argument("MODEL", "An artifact, an .onnx file or another runtime's model.")
]
OwnModel = Annotated[
    "StrPath | Artifact | bytes", Argument("MODEL", "An artifact, an .onnx or a .tflite file.")
]
Input = Annotated[
    "Data", Flag("path", "--input", "DATA", "Images, texts, audio, arrays or raw tensors.", required=True)
]
Calibration = Annotated["Data | None", Flag("path", "--calib", "DATA", "Samples to calibrate on.")]
Camera = Annotated[
    str | None,
    Flag("text", "--camera", "rgb|bgr|gray", "The artifact takes uint8 pixels in this order, channels last."),
]
Workers = Annotated[int, _WORKERS]
AllCores = Annotated[int | None, _WORKERS._replace(help=f"{_WORKERS.help} Default: all cores, up to 8.")]
Scores = Annotated[
    str | None, Flag("text", "--scores", "NAME", "The output with the class scores, if there are several.")
]
AllowAbsent = Annotated[
    bool, Flag("switch", "--allow-absent", None, "List expected tensors that are absent, and do not fail.")
]


@dataclass(frozen=True, kw_only=True)
class RawFormat:
    """Raw files"""

    dtype: Annotated[
        str | None,
        Flag(
            "text",
            "--dtype",
            "TYPE",
            "Raw files' element type: float32, float16, bf16, int8, uint8, int16...",
        ),
    ] = None
    scale: Annotated[float | None, Flag("number", "--scale", "X", "The scale of integers.")] = None
    zero_point: Annotated[int, Flag("integer", "--zero-point", "N", "The zero point, with --scale.")] = 0


@dataclass(frozen=True)
class QuantizingRequest(Importing, Quantizing, Reading):
    """What every function that quantizes takes."""


@dataclass(frozen=True, kw_only=True)
class Verifying:
    """Running the artifact"""

    isa: Isa = None
    threads: Threads = 1  # as for the other commands that run an artifact
    workers: AllCores = None
    via: Via = None


@dataclass(frozen=True)
class DeployRequest(Verifying, QuantizingRequest):
    """Quantize, compile, verify, evaluate and report."""

    model: Annotated[StrPath, _ONNX]
    calibration: Calibration
    output: Annotated[StrPath, _output("DIR", "The folder for the artifact, the QDQ model and the report.")]
    _: KW_ONLY
    evaluation: Annotated[
        "Data | None", Flag("path", "--eval", "DATA", "Samples to measure accuracy on.")
    ] = None
    camera: Camera = None
    command: Annotated[str | None, Keyword("What the report gives for reproducing it.")] = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | os.PathLike) and not kind_of(self.model):
            with naming_foreign(self.model):
                raise BittrueError(
                    f"deploy takes a path, not a {type(self.model).__name__}. Save it as ONNX."
                )


@dataclass(frozen=True)
class InspectRequest(Importing):
    """Show a model's inputs, outputs, size and layers."""

    source: OwnModel
    _: KW_ONLY
    model: ModelName = None


@dataclass(frozen=True)
class EstimateRequest(Importing, MemoryLimits):
    """Predict time and memory on this CPU or another chip, with no data."""

    source: OwnModel
    _: KW_ONLY
    target: Target = "host"
    precision: Annotated[
        str | None,
        Flag("text", "--precision", "TYPE", "Take a float model as int8 (the default), int16, bf16 or fp32."),
    ] = None
    layer_precision: LayerPrecision = None
    model: ModelName = None
    isa: Isa = None
    refit: Annotated[bool, Flag("switch", "--refit", None, "Time this CPU's kernels again.")] = False


@dataclass(frozen=True)
class QuantizeRequest(QuantizingRequest):
    """Quantize a float model, and save it as standard QDQ ONNX, or as a .tflite file."""

    model: Annotated["Source", _ONNX]
    calibration: Calibration = None
    _: KW_ONLY
    output: Annotated[StrPath | None, _output("FILE", "Where to save the quantized model.")] = None


@dataclass(frozen=True, kw_only=True)
class Packaging:
    """The model in the artifact"""

    camera: Camera = None
    name: Annotated[str | None, Flag("text", "--name", "NAME", "The model's name. Default: the file's.")] = (
        None
    )
    id: Annotated[int | None, Flag("integer", "--id", "N", "A number for the model.")] = None
    version: Annotated[str | None, Flag("text", "--model-version", "TEXT", "The model's version.")] = None


@dataclass(frozen=True)
class CompileRequest(Packaging, QuantizingRequest):
    """Compile models into one artifact. With --calib, quantize them first."""

    model: Annotated[
        "Source | Quantized | Sequence[Source | Quantized]",
        Argument("MODEL...", ".onnx files, or a .toml manifest."),
    ]
    calibration: Calibration = None
    _: KW_ONLY
    output: Annotated[StrPath | None, _output("FILE.btm", "Where to save the artifact.")] = None


@dataclass(frozen=True)
class RunRequest(Running):
    """Run a model on samples, and save the results as .npz."""

    source: AnyModel
    data: Input
    output: Annotated[StrPath | None, _output("FILE.npz", "Where to save the results.")] = None
    _: KW_ONLY
    all_tensors: Annotated[
        bool, Flag("switch", "--all-tensors", None, "Keep every tensor, not only the outputs.")
    ] = False
    raw: Annotated[bool, Flag("switch", "--raw", None, "Keep quantized values, with their scales.")] = False
    workers: Workers = 1


@dataclass(frozen=True)
class PredictRequest(Running, Reading):
    """Write each sample's answer as JSON, and draw labels, boxes or masks on images."""

    source: AnyModel
    data: Annotated["Data", Argument("DATA", "Images, a list of them, or texts.")]
    output: Annotated[StrPath | None, _output("DIR", "The folder for the images and the JSON.")] = None
    _: KW_ONLY
    min_score: Annotated[float, Flag("number", "--min-score", "X", "Leave out boxes under this score.")] = (
        0.25
    )
    scores: Scores = None
    workers: AllCores = None


@dataclass(frozen=True)
class CompareRequest(RawFormat):
    """Compare two dumps, tensor by tensor."""

    actual: Annotated["DumpSource", Argument("ACTUAL", ".npz, .npy, a raw file or a folder of them.")]
    expected: Annotated["DumpSource", Argument("EXPECTED", "The same kinds of file as ACTUAL.")]
    _: KW_ONLY
    exact: Annotated[bool, Flag("switch", "--exact", None, "Values must be identical.")] = False
    tolerance: Annotated[Tolerance, Keyword("How far values may differ, if not `exact`.")] = Tolerance()  # noqa: RUF009
    allow_absent: AllowAbsent = False
    scales: Annotated[
        StrPath | None, Flag("path", "--scales", "FILE", "Each tensor's scale, from an artifact or JSON.")
    ] = None
    model: ModelName = None


@dataclass(frozen=True)
class VerifyRequest(Running):
    """Check every tensor's bytes against the simulator."""

    source: AnyModel
    data: Input
    _: KW_ONLY
    reference: Annotated[
        "DumpSource | None", Flag("path", "--reference", "FILE.npz", "Also compare with this dump.")
    ] = None
    exact: Annotated[
        bool,
        Flag("switch", "--exact/--no-exact", None, "Match the reference exactly, if no tolerance is given."),
    ] = True
    tolerance: Annotated[Tolerance | None, Keyword("How far the reference may differ.")] = None
    allow_absent: AllowAbsent = False
    outputs_only: Annotated[
        bool, Flag("switch", "--outputs-only", None, "For an engine that shows no other tensors.")
    ] = False

    def __post_init__(self) -> None:
        if not self.exact and self.tolerance is None:
            object.__setattr__(self, "tolerance", Tolerance())


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """Comparing with a baseline"""

    baseline: Annotated[
        "StrPath | Artifact | bytes | None",
        Flag("path", "--baseline", "MODEL", "Score this model too, and test the difference."),
    ] = None
    baseline_preprocess: Annotated[
        "RecipeLike | None",
        Flag("text", "--baseline-preprocess", "RECIPE", "The baseline's recipe, if it needs another."),
    ] = None
    baseline_options: Annotated[
        Mapping[str, Any] | None, Keyword("Keywords of this function, such as `engine`, for the baseline.")
    ] = None
    max_drop: Annotated[
        float | None,
        Flag(
            "number", "--max-drop", "POINTS", "Fail if the score is this far under the baseline's.", least=0
        ),
    ] = None
    min_sqnr: Annotated[
        float | None,
        Flag("number", "--min-sqnr", "DB", "For streams: the least SQNR to the baseline. Default: 25."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class LongRuns:
    """Large datasets"""

    predictions: Annotated[
        StrPath | None, Flag("path", "--predictions", "FILE.csv", "Write each sample's answers as they come.")
    ] = None
    resume: Annotated[
        bool, Flag("switch", "--resume", None, "Keep the rows that the --predictions file has.")
    ] = False
    skip_unreadable: Annotated[
        bool, Flag("switch", "--skip-unreadable", None, "List unreadable samples, and go on.")
    ] = False
    workers: AllCores = None
    scheduler: Annotated[
        str | None, Flag("text", "--scheduler", "ADDRESS", "Spread the work over this Dask cluster.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ExternalResults:
    """Outputs from another device"""

    results: Annotated[
        "Data | None",
        Flag("path", "--results", "DATA", "Score these outputs of a chip, and do not run the model."),
    ] = None
    dtype: Annotated[str, Flag("text", "--dtype", "TYPE", "The element type of raw --results.")] = "float32"


@dataclass(frozen=True)
class EvaluateRequest(ExternalResults, LongRuns, Running, Baseline, Reading):
    """Measure a model's accuracy, alone or beside a baseline."""

    source: AnyModel
    data: Annotated["Data", Argument("DATA", "Labelled samples.")]
    _: KW_ONLY
    scores: Scores = None
    diagnose: Annotated[
        bool, Flag("switch", "--diagnose/--no-diagnose", None, "Look for the cause of a low score.")
    ] = True


@dataclass(frozen=True)
class BenchRequest(Running):
    """Measure latency, load time, memory and throughput."""

    source: AnyModel
    data: Annotated[
        "Data | None", Flag("path", "--input", "DATA", "Time the first of these samples. Default: noise.")
    ] = None
    _: KW_ONLY
    warmup: Annotated[int, Flag("integer", "--warmup", "N", "Untimed runs first.", least=0)] = 5
    repeat: Annotated[
        int, Flag("integer", "--repeat", "N", "Timed runs on each worker.", least=1, most=10**7)
    ] = 100
    workers: Workers = 1
    profile: Annotated[
        bool, Flag("switch", "--profile", None, "Each layer's time, kernel and share of this CPU's peak.")
    ] = False


@dataclass(frozen=True)
class ExportRequest(Running, RawFormat):
    """Write preprocessed inputs as raw files, for any chip."""

    source: AnyModel
    data: Input
    output: Annotated[StrPath, _output("DIR", "A new or empty folder for the files.")]
    _: KW_ONLY
    rounding: Annotated[
        str, Flag("text", "--rounding", "RULE", "half-even, half-away, half-up, floor or truncate.")
    ] = "half-even"
    layout: Annotated[
        str | None, Flag("text", "--layout", "nchw|nhwc", "The layout to write. Default: the model's.")
    ] = None
    labels: LabelsFile = None
    classes: Classes = None


@dataclass(frozen=True)
class EmbedRequest(MemoryLimits):
    """Write a model as plain C, for a microcontroller."""

    source: OwnModel
    output: Annotated[StrPath, _output("DIR", "The folder for the C files.")]
    _: KW_ONLY
    name: Annotated[
        str | None,
        Flag("text", "--name", "NAME", "The prefix of the files and functions. Default: the model's."),
    ] = None
    target: Annotated[
        str, Flag("text", "--target", "CPU", "Measure sizes for cortex-m4, cortex-m55..., or host for none.")
    ] = "cortex-m4"
    model: ModelName = None
    sample: Annotated[
        "Data | None", Flag("path", "--input", "DATA", "The self-test runs the first sample. Default: noise.")
    ] = None
    preprocess: Preprocess = None
