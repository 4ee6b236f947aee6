from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import BUDGET, GRAPH, option

if TYPE_CHECKING:
    from bittrue.api.estimate import Estimate

OWN = {
    "precision": option(
        str, "--precision", "TYPE", "Price a float model as int8 (default), int16, bf16 or fp32."
    ),
    "refit": option(bool, "--refit", None, "Time this CPU again."),
}


@framed("target", "layer_precision", "model", "isa", *GRAPH, *BUDGET, **OWN)
def command(
    source: Annotated[str, typer.Argument(metavar="MODEL", help="An .onnx file or an artifact.")],
    **options: Any,
) -> Outcome:
    """Predict time and memory on this CPU or another chip, with no data."""
    from bittrue.api.estimate import estimate

    result = estimate(source, **options)
    return Outcome(result.summary(), _view(result), result.ok)


def _view(result: "Estimate") -> Iterator[Any]:
    from bittrue.report import views
    from bittrue.report.terminal import size, table

    if result.footprint:
        yield from (f"{result.model}, as {result.priced_as}: {result.macs:,} multiply-adds", "")
        yield from views.footprint(result.footprint, result.target)
        yield from (f"FAIL: {excess}" for excess in result.excesses)
        yield from ["PASS: it fits"] if result.fits else []
        yield from views.warnings(result.warnings)
        return
    rows = [
        (
            x.name,
            " ".join(x.operators),
            f"{x.macs:,}" if x.macs else "",
            size(x.weight_bytes) if x.weight_bytes else "",
            size(x.traffic_bytes),
            "" if x.latency_ms is None else f"{x.latency_ms:.3f}",
            x.bound + (f": {x.reason}" if x.reason else ""),
        )
        for x in result.layers
    ]
    sizes = size(result.weight_bytes), size(result.traffic_bytes)
    rows.append(("Total", "", f"{result.macs:,}", *sizes, f"{result.latency_ms:.3f}", result.bound))
    yield table(("Layer", "Operators", ">MACs", ">Weights", ">Traffic", ">ms", "Bound"), rows)
    yield ""
    rate = f", {result.frames_per_second:,.1f} frames a second" if result.frames_per_second else ""
    cycles = f", {result.cycles:,} cycles" if result.cycles else ""
    where = result.target if result.caveat else "one thread of this CPU"
    yield f"{result.model}, as {result.priced_as}, on {where}: about {result.latency_ms:.3g} ms{rate}{cycles}"
    if result.cpu_layers:
        yield f"Left to the CPU, and not in that time: {', '.join(result.cpu_layers)}"
    peak = f"peak memory is {size(result.peak_memory_bytes)}"
    if result.memory_bytes is None:
        yield f"Its {peak}. The profile does not say how much the target has."
    else:
        verdict = "PASS: it fits" if result.fits else "FAIL: it does not fit"
        yield f"{verdict}: {peak} of {size(result.memory_bytes)}"
    if result.caveat:
        figures = [
            (key, len(x["value"]) if key == "operators" else x["value"], f"{x['basis']}: {x['note']}")
            for key, x in result.figures.items()
        ]
        yield from ("", table(("Figure", ">Value", "Basis"), figures), "", result.caveat)
    yield from views.warnings(result.warnings)
