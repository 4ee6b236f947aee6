"""The result of `deploy`, for the terminal and the page."""

from typing import TYPE_CHECKING

from bittrue.report import quantization, views
from bittrue.report.html import Page, drift_charts
from bittrue.report.terminal import View, size, table, warnings

if TYPE_CHECKING:
    from bittrue.api.deployment import Deployment


def view(result: "Deployment") -> View:
    engine = f"{result.exported.tool} on this CPU" if result.exported else f"bittrue ({result.speed.isa})"
    yield from quantization.sensitivity(result.quantized)
    source = "The file (litert)" if result.float_speed.engine == "litert" else "Float (onnxruntime)"
    yield table((result.name, f">{engine}", f">{source}"), _figures(result))
    yield ""
    yield from _findings(result)
    yield from (table(each.headers, each.rows) for each in quantization.promoted_layers(result.quantized))
    if result.evaluation:
        yield from views.against_baseline(result.evaluation)
    yield from warnings(result.warnings)
    yield result.verdict
    yield f"Wrote {', '.join(map(str, result.files.values()))}"


def page(result: "Deployment", command: str) -> Page:
    scored = result.evaluation
    return Page(
        result.name,
        result.verdict,
        result.warnings,
        _figures(result),
        scored,
        result.errors,
        benchmark=result.speed,
        comparisons=result.verification.comparisons if result.verification else (),
        command=command,
        baseline="float",
        quantizing=_findings(result),
        tables=list(quantization.promoted_layers(result.quantized)),
        drifts=drift_charts(scored.drifts, scored.dataset.steps.frame_seconds) if scored else (),
    )


def _figures(result: "Deployment") -> list[tuple[str, str, str]]:
    """(what, the build's, the float model's)."""
    speed, evaluation = result.speed, result.evaluation
    latency = f"Latency, {speed.threads} {'thread' if speed.threads == 1 else 'threads'}"
    rows = [
        ("Size", size(result.size_bytes), size(result.float_bytes)),
        (latency, views.ms(speed.median_ms), views.ms(result.float_speed.median_ms)),
    ]
    if vela := result.vela:
        rows.append((f"Vela's cycles, {vela.accelerator}", f"{vela.cycles:,}", ""))
        rows.append(("Vela's SRAM", size(vela.sram_bytes), ""))
    if evaluation and (evaluation.labelled or evaluation.drifts):
        return rows + views.metrics(evaluation)
    worst = sorted(
        (check for check in result.errors if check.name in result.outputs), key=lambda c: c.sqnr_db
    )
    return rows + [(f"SQNR of {check.name}", f"{check.sqnr_db:.1f} dB", "") for check in worst[:4]]


def _findings(result: "Deployment") -> list[str]:
    """What the quantizer's checks found, and the sizes that the artifact takes."""
    found = [*quantization.checks(result.quantized), *(f"Size {dim}" for dim in result.dims)]
    return [*found, quantization.placement(result.vela)] if result.vela else found
