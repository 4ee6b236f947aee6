"""Models and their builds, for the terminal. It imports little, so that `inspect` starts quickly."""

from typing import TYPE_CHECKING

from bittrue.report.terminal import View, dims, size, table, warnings

if TYPE_CHECKING:
    from bittrue.api.compile import Compilation
    from bittrue.api.embed import Embedded
    from bittrue.api.estimate import Estimate
    from bittrue.api.inspect import Inspection, ModelSummary
    from bittrue.backends.firmware import Footprint


def compilation(result: "Compilation") -> View:
    yield f"{result.output}: {size(result.inspection.file_bytes)}"
    for model in result.inspection.models:
        yield from ("", *_model(model))
    for name, quantized in result.quantized.items():
        from bittrue.report import quantization

        yield from ("", f"{name}:") if len(result.programs) > 1 else ("",)
        yield from quantization.findings(quantized)
    yield from warnings(result.warnings)
    if not result.ok:
        yield f"FAIL: wrote {result.output}, but it is not fit for use as it stands."


def inspection(result: "Inspection") -> View:
    yield f"{result.file}: {size(result.file_bytes)}"
    if result.operators:
        yield "Operators: " + ", ".join(f"{count} {op}" for op, count in result.operators.items())
    for model in result.models:
        yield from ("", *_model(model))
        if model.layers:
            yield from ("", *_layers(model))
    yield from warnings(result.warnings)


def _model(model: "ModelSummary") -> View:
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
        origin = f", from {model.recipe_origin}" if model.recipe_origin else ""
        yield f"Recipe{origin}: " + "; ".join(filter(None, model.recipe.splitlines()))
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


def _layers(model: "ModelSummary") -> View:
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


def estimate(result: "Estimate") -> View:
    if result.footprint:
        yield from (f"{result.model}, as {result.priced_as}: {result.macs:,} multiply-adds", "")
        yield from _footprint(result.footprint, result.target)
        yield from (f"FAIL: {excess}" for excess in result.excesses)
        yield from ["PASS: it fits"] if result.fits else []
        yield from warnings(result.warnings)
        return
    rows = [
        (
            x.name,
            " ".join(x.operators),
            f"{x.macs:,}" if x.macs else "",
            size(x.weight_bytes) if x.weight_bytes else "",
            size(x.traffic_bytes) if x.traffic_bytes else "",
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
    if result.vela:
        from bittrue.report.quantization import placement

        yield placement(result.vela)
    elif result.cpu_layers:
        yield f"Left to the CPU, and not in that time: {', '.join(result.cpu_layers)}"
    peak = f"{'SRAM' if result.vela else 'peak memory'} is {size(result.peak_memory_bytes)}"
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
        yield from ("", table(("Figure", ">Value", "Basis"), figures), "") if figures else ()
        yield result.caveat
    yield from warnings(result.warnings)


def embedded(result: "Embedded") -> View:
    yield from (f"Wrote {', '.join(result.files)}", "")
    yield from _footprint(result, result.target)
    yield from warnings(result.warnings)


def _footprint(sizes: "Footprint", target: str) -> View:
    rows = [
        ("Flash", sizes.flash_bytes, sizes.peaks["flash"]),
        ("  constants", sizes.constant_bytes, ""),
        ("Static RAM", sizes.ram_bytes, sizes.peaks["ram"]),
        ("  arena", sizes.arena_bytes, ""),
        *([("  state", sizes.state_bytes, "")] if sizes.state_bytes else []),
        ("Stack", sizes.stack_bytes, sizes.peaks.get("stack", "")),
    ]
    title = "" if sizes.flash_bytes is None else f"On a {target}, with -Os"
    cells = [(what, "not measured" if count is None else f"{count:,}", layer) for what, count, layer in rows]
    yield table((title, ">Bytes", "The layer that takes the most"), cells)
