from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import GRAPH

if TYPE_CHECKING:
    from bittrue.api.inspect import Inspection, ModelSummary


@framed("model", *GRAPH)
def command(
    source: Annotated[str, typer.Argument(metavar="FILE", help="An .onnx file or an artifact.")],
    **options: Any,
) -> Outcome:
    """Show a model's inputs, outputs, size and layers."""
    from bittrue.api.inspect import inspect

    result = inspect(source, **options)
    return Outcome(result.summary(), view(result, source, layers=True))


def view(result: "Inspection", file: str, layers: bool) -> Iterator[Any]:
    from bittrue.report.terminal import size
    from bittrue.report.views import warnings

    yield f"{file}: {size(result.file_bytes)}"
    if result.operators:
        yield "Operators: " + ", ".join(f"{count} {op}" for op, count in result.operators.items())
    for model in result.models:
        yield ""
        yield from _model(model)
        if layers and model.layers:
            yield ""
            yield from _layers(model)
    yield from warnings(result.warnings)


def _model(model: "ModelSummary") -> Iterator[Any]:
    from bittrue.report.terminal import size, table

    identity = (f", id {model.id}" if model.id else "") + (
        f", version {model.version}" if model.version else ""
    )
    if model.macs is None or model.arena_bytes is None:
        yield f"{model.name}: weights {size(model.weight_bytes)}"
    else:
        shares = ", ".join(
            f"{macs / model.macs:.0%} {kind}" for kind, macs in model.macs_by_precision.items() if macs
        )
        yield (
            f"{model.name}{identity}: {len(model.layers)} layers, {model.macs / 1e6:,.1f} M MACs"
            f"{f' ({shares})' if shares else ''}, "
            f"weights {size(model.weight_bytes)}, arena {size(model.arena_bytes)}"
        )
    yield from (f"Size {dim}" for dim in model.dims)
    if model.recipe:
        yield "Recipe: " + "; ".join(model.recipe.splitlines())
    kept = {name: f"fed by {output}" for output, name in model.state.items()}
    rows = [
        (
            "state" if p.name in kept else side,
            p.name,
            (" x " if model.macs is None else "x").join(map(str, p.shape)),
            p.dtype,
            f"{p.stored_dtype}, scale {p.scale:g}, zero point {p.zero_point}"
            if p.scale
            else kept.get(p.name, ""),
        )
        for side, ports in (("input", model.inputs), ("output", model.outputs))
        for p in ports
        if p.name not in model.state
    ]
    yield table(("", "Name", "Shape", "Type", "Stored as"), rows)


def _layers(model: "ModelSummary") -> Iterator[Any]:
    from bittrue.report.terminal import size, table
    from bittrue.report.views import dims

    reasons = list(dict.fromkeys(layer.why_float for layer in model.layers if layer.why_float))
    rows = [
        (
            x.name,
            x.op,
            x.precision + (f" [{reasons.index(x.why_float) + 1}]" if x.why_float else ""),
            f"{dims(x.shape)} {x.stores}",
            f"{x.macs:,}" if x.macs else "",
            size(x.weight_bytes) if x.weight_bytes else "",
        )
        for x in model.layers
    ]
    yield table(("Layer", "Operator", "Precision", "Output", ">MACs", ">Weights"), rows)
    yield from (f"[{number}] {reason}" for number, reason in enumerate(reasons, 1))
