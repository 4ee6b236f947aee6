"""What a model or an artifact holds, and how each layer will run."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bittrue.api.requests import InspectRequest, takes
from bittrue.core.dims import Axes, Dim, Dims
from bittrue.core.errors import BittrueError, DynamicShapeError
from bittrue.core.facts import earlier_failure
from bittrue.core.files import StrPath, suffix_of
from bittrue.core.formats import naming_foreign
from bittrue.core.hub import PACKED
from bittrue.core.options import Importing, keywords
from bittrue.core.results import Result
from bittrue.core.state import Form, likely_pairs, stored_pairs, suggestion
from bittrue.core.stated import origin_of
from bittrue.engines.runner import content_of
from bittrue.program import Artifact, Port, Program, View, ops

if TYPE_CHECKING:
    import onnx_ir as ir

_NAMES = {"uint8": "int8", "uint16": "int16", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_WORK = {
    ops.Map: "elementwise arithmetic",
    ops.MatMul: "a product of two activations",
    ops.Pool: "averaging",
    ops.Reduce: "a reduction",
    **dict.fromkeys((ops.Lerp, ops.Resize, ops.RoiAlign, ops.WeightedGather), "interpolation"),
    ops.Softmax: "softmax",
    ops.Lrn: "LRN",
    **dict.fromkeys((ops.Normalize, ops.Moments), "normalization"),
    **dict.fromkeys((ops.Rank, ops.RankIntegers, ops.Suppress, ops.Find), "a selection"),
}


@dataclass(frozen=True)
class PortSummary:
    name: str
    shape: tuple[int | str, ...]  # a dynamic dimension has its name
    dtype: str
    stored_dtype: str | None = None  # with a scale and a zero point, if the model quantizes it
    scale: float | None = None
    zero_point: int | None = None
    axes: Axes = ()


@dataclass(frozen=True)
class LayerSummary:
    name: str  # of the ONNX node
    op: str  # the runtime's operator
    precision: str  # of its arithmetic
    output: str
    shape: tuple[int, ...]
    stores: str  # the precision of its output
    macs: int
    weight_bytes: int
    why_float: str | None  # why it is not computed on integers


@dataclass(frozen=True)
class ModelSummary:
    name: str
    id: int
    version: str
    recipe: str
    inputs: list[PortSummary]
    outputs: list[PortSummary]
    macs: int | None  # None, like the arena, while a dimension is dynamic
    macs_by_precision: dict[str, int]
    weight_bytes: int
    arena_bytes: int | None
    layers: list[LayerSummary]
    state: dict[str, str] = field(default_factory=dict)  # the input that each of these outputs feeds
    dims: list[Dim] = field(
        default_factory=list
    )  # if it has any, the other fields are for one of their sizes
    recipe_origin: str | None = None  # what stated the recipe, if no user gave it


@dataclass(frozen=True)
class Inspection(Result):
    """`operators` counts an ONNX model's nodes after import, or as stored while a dimension is dynamic."""

    format: str  # "onnx", "tflite" or "btm"
    file_bytes: int
    models: list[ModelSummary]
    operators: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    file: str | None = None


@takes(InspectRequest)
def inspect(request: InspectRequest) -> Inspection:
    """Describe an artifact, or an ONNX or .tflite file as it would compile. `model` picks one of several."""
    source, model, importing = request.source, request.model, keywords(Importing, request)
    operators: Counter[str] = Counter()
    is_artifact = suffix_of(source) == ".btm"
    if is_artifact and any((importing | {"dims": None}).values()):
        raise BittrueError("an artifact's shapes and outputs are fixed. Choose them when compiling it.")
    if is_artifact or not isinstance(source, str | os.PathLike):
        artifact, size = artifact_of(source), len(content_of(source))
    else:
        from bittrue import compiler, graph  # an artifact needs none of their libraries
        from bittrue.engines.planning import build_plans
        from bittrue.graph.shape_variants import load_variants

        try:
            loaded, variants = load_variants(compiler.load, source, **importing)
        except DynamicShapeError as error:
            if any(importing.values()) or model not in (None, Path(source).stem):
                raise
            return _as_declared(Path(source), f"{error} Then its layers can be shown.")
        operators.update(node.op_type for node in loaded.graph)
        artifact = Artifact([build_plans(loaded, variants, Path(source).stem)])
        size = graph.stored_bytes(source)
    programs = artifact.programs if model is None else [artifact.select(model)]
    summaries = [_summarize(program, request.dims if is_artifact else None) for program in programs]
    hints = [text for program in programs for text in earlier_failure(program.facts)]
    hints += [hint for program in programs for hint in state_hints(program)]
    file = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    return Inspection(_format(source), size, summaries, dict(operators.most_common()), hints, file)


def _format(source: object) -> str:
    return {".btm": "btm", ".tflite": "tflite"}.get(suffix_of(source), "onnx")


def state_hints(program: Program) -> list[str]:
    return (
        []
        if program.pairs
        else _hints(*(list(map(_port, side)) for side in (program.inputs, program.outputs)))
    )


def _hints(*sides: list[PortSummary]) -> list[str]:
    inputs, outputs = (
        {p.name: Form(p.dtype, tuple(n if isinstance(n, int) else None for n in p.shape)) for p in side}
        for side in sides
    )
    return suggestion(likely_pairs(inputs, outputs))


def artifact_of(source: StrPath | Artifact | bytes) -> Artifact:
    with naming_foreign(source):
        if isinstance(source, str | os.PathLike):
            return Artifact.load(source)
        return source if isinstance(source, Artifact) else Artifact.from_bytes(content_of(source))


def _as_declared(path: Path, warning: str) -> Inspection:
    """What the file says of itself, which needs no sizes."""
    from bittrue import graph

    model = graph.as_stored(path)
    inputs, outputs = (
        [
            PortSummary(
                str(value.name),
                ("...",) if value.shape is None else tuple(map(_declared_size, value.shape)),
                value.dtype.numpy().name if value.dtype else "unknown",
            )
            for value in side
            if not value.is_initializer()
        ]
        for side in (model.graph.inputs, model.graph.outputs)
    )
    constants = [value.const_value for value in model.graph.initializers.values()]
    constants += [node.attributes.get_tensor("value") for node in model.graph if node.op_type == "Constant"]
    weights = sum(tensor.nbytes for tensor in constants if tensor is not None)
    recipe = _abridged(model.metadata_props.get(graph.RECIPE_KEY, ""))
    pairs = stored_pairs(model.metadata_props)
    summary = ModelSummary(path.stem, 0, "", recipe, inputs, outputs, None, {}, weights, None, [], pairs)
    warnings = [warning, *([] if pairs else _hints(inputs, outputs))]
    operators = Counter(node.op_type for node in model.graph if node.op_type != "Constant")
    return Inspection(
        _format(path), graph.stored_bytes(path), [summary], dict(operators.most_common()), warnings, str(path)
    )


def _declared_size(size: "int | ir.SymbolicDim") -> int | str:
    return (size if size > 0 else "?") if isinstance(size, int) else str(size.value or "?")


def _summarize(model: Program, dims: Dims | None) -> ModelSummary:
    program = model.plan_for(dims)
    rounds_rows = any(isinstance(op, ops.Dense | ops.Recur) and "int" in _precision(op) for op in program.ops)
    is_quantized = rounds_rows or any(tensor.scale for tensor in program.activations())
    conversions = {port.conversion for port in (*program.inputs, *program.outputs)}
    layers, macs = [], Counter[str]()
    for op in program.ops:
        precision = _precision(op)
        why = None if "int" in precision else _why_float(op, is_quantized, op in conversions)
        weights = {view.tensor for view in op.reads() if view.tensor.data is not None}
        size, result = sum(tensor.nbytes for tensor in weights), op.out.tensor
        kind = type(op).__name__
        layers.append(
            LayerSummary(
                op.name, kind, precision, result.name, result.shape, _type(op.out), op.macs, size, why
            )
        )
        macs += Counter({precision: op.macs})
    return ModelSummary(
        name=model.name,
        id=model.id,
        version=model.version,
        recipe=_abridged(model.recipe),
        recipe_origin=origin_of(model.facts) if model.recipe else None,
        inputs=[_port(port) for port in program.inputs],
        outputs=[_port(port) for port in program.outputs],
        macs=macs.total(),
        macs_by_precision=dict(macs),
        weight_bytes=sum(tensor.nbytes for tensor in program.constants()),
        arena_bytes=program.arena_bytes,
        layers=layers,
        state=program.pairs,
        dims=model.dims,
    )


def _port(port: Port) -> PortSummary:
    tensor, stored = port.tensor, port.stored
    quantization = () if stored is None else (stored.dtype.name, stored.scale, stored.zero_point)
    return replace(PortSummary(tensor.name, tensor.shape, tensor.dtype.name, *quantization), axes=port.axes)


def _type(view: View) -> str:
    return _NAMES.get(view.dtype.name, view.dtype.name)


def _precision(op: ops.Op) -> str:
    if isinstance(op, ops.Conv):
        return _type(op.x if "int" in _type(op.weights) else op.weights)
    if isinstance(op, ops.Recur):
        return "int16" if op.scales else "fp32"
    if isinstance(op, ops.Dense):
        return "int8"
    if isinstance(op, ops.Attention) and op.integer:
        return "int16"
    return _type(op.reads()[0]) if _selects(op) else "fp32"


def _selects(op: ops.Op) -> bool:
    """Whether each result is a stored value, so that nothing is computed."""
    if isinstance(op, ops.Pool | ops.Reduce):
        return op.reduction in (ops.Reduction.MAX, ops.Reduction.MIN)
    return isinstance(op, ops.Copy | ops.Gather | ops.Table)


def _why_float(op: ops.Op, is_quantized: bool, is_conversion: bool) -> str:
    if not is_quantized:
        return "the model is not quantized; compile it with --calib for int8"
    if is_conversion:
        return "it converts between a port's floats and integers"
    if isinstance(op, ops.Conv):
        if "int" in _type(op.x):
            return "its weights are not quantized"
        return f"its input is left in {_type(op.x)}, by the file, the quantizer or --layer-precision"
    if isinstance(op, ops.Recur):
        return "its weights are not quantized"
    if isinstance(op, ops.Attention):
        return "it runs on integers only where nothing but layers with a scale for each row read its result"
    sources = sorted({_type(view) for view in op.reads() if view.tensor.data is None})
    if _selects(op):
        return f"its input is left in {' and '.join(sources)}"
    work = _WORK.get(type(op), type(op).__name__)
    return f"{work} has no integer form; it reads {' and '.join(sources)} and computes in fp32"


def _abridged(recipe: str) -> str:
    if PACKED not in recipe:
        return recipe
    from bittrue.data.text.tokenizer import abridged  # slow to import

    return abridged(recipe)
