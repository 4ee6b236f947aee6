"""A quantizer's result, for the terminal."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from bittrue.backends.tflite.vela import VelaReport
from bittrue.quantizer import Budget, Quantized, SelfCheck
from bittrue.report.terminal import table
from bittrue.report.views import preprocessing
from bittrue.tasks import ReportTable


def view(result: Quantized) -> Iterator[Any]:
    output = result.output
    yield from findings(result)
    yield from (f"warning: {warning}" for warning in result.warnings)
    if not result.ok:
        yield f"FAIL: wrote {output}, but it is not fit for use as it stands."
    else:
        yield f"Wrote {output}" + (f", with {len(result.warnings)} warning(s)." if result.warnings else ".")


def sensitivity(result: Quantized) -> Iterator[Any]:
    if result.sensitivity:
        yield table(
            ["layer", ">alone, dB", ">share", ">accumulated, dB"],
            [
                (r.layer, f"{r.alone_db:.1f}", f"{r.share:.1%}", f"{r.accumulated_db:.1f}")
                for r in result.sensitivity
            ],
        )
        yield ""


def findings(result: Quantized) -> Iterator[Any]:
    yield from sensitivity(result)
    yield from preprocessing(result.recipe_origin)
    if result.layers:
        counts = Counter(layer.precision for layer in result.layers)
        yield "Layers: " + ", ".join(f"{count} in {precision}" for precision, count in counts.items())
    if result.steps:
        steps = (f"{s.name} {s.gain_db:+.1f} dB{'' if s.kept else ' (left out)'}" for s in result.steps)
        yield "Steps: " + ", ".join(steps)
    if measured := result.measured:
        worst = min(measured.sqnr_db, key=measured.sqnr_db.__getitem__)
        which = f" (the worst output, {worst})" if len(measured.sqnr_db) > 1 else ""
        same = (
            "" if measured.agreement is None else f", {measured.agreement:.0%} keep their {measured.answer}"
        )
        samples = f"{measured.samples} {'held-out' if measured.held_out else 'calibration'} sample(s)"
        yield f"Against float, on {samples}: SQNR {measured.sqnr_db[worst]:.1f} dB{which}{same}"
    yield from checks(result)
    yield from (table(each.headers, each.rows) for each in promoted_layers(result))
    if result.caveat:
        yield result.caveat


def checks(result: Quantized) -> Iterator[str]:
    """The layers with a scale for each row, and what the budget and the self-check found."""
    if by_rows := [layer for layer in result.layers if layer.row_scales]:
        share = sum(layer.macs for layer in by_rows) / sum(layer.macs for layer in result.layers)
        yield f"A scale for each row: {len(by_rows)} layer(s), with {share:.1%} of the multiplies."
    if result.budget:
        yield _budget(result.budget)
    if result.self_check:
        yield _self_check(result.self_check)


def promoted_layers(result: Quantized) -> Iterator[ReportTable]:
    total = sum(layer.macs for layer in result.layers)
    if rows := [(x.name, x.precision, f"{x.macs / total:.1%}") for x in result.layers if x.raised]:
        yield ReportTable("Layers promoted", ("promoted layer", "to", ">of the multiplies"), rows)


def placement(vela: VelaReport) -> str:
    on_cpu = ", ".join(f"{count} {code}" for code, count in vela.cpu_operators.items()) or "nothing"
    return (
        f"Vela {vela.version} models {vela.latency_ms:.3g} ms at {vela.clock_mhz:g} MHz "
        f"({vela.system_config}, {vela.memory_mode}), in {vela.partitions} NPU partition(s). "
        f"On the CPU, and not in that time: {on_cpu}."
    )


def _self_check(check: SelfCheck) -> str:
    found = f"Self-check, on {check.extent}: {check.after.phrase}."
    if not check.raised:
        return found
    return (
        f"{found} That took promoting {len(check.raised)} layer(s), with {check.macs_share:.1%} of the "
        f"multiplies, for about {check.time_factor - 1:.0%} more time. Before: {check.before}."
    )


def _budget(budget: Budget) -> str:
    found = []
    if budget.drop_interval:
        low, high = budget.drop_interval
        basis = "the labels" if budget.labelled else "agreement"
        found.append(
            f"{budget.metric} falls {budget.drop:.2f} points by {basis} "
            f"(95% interval {low:.1f} to {high:.1f}; {budget.max_drop:g} allowed)"
        )
    if budget.min_sqnr is not None:
        found.append(f"SQNR is {budget.sqnr_db:.1f} dB ({budget.min_sqnr:g} needed)")
    return (
        f"{'PASS' if budget.met else 'FAIL'} budget, with {budget.raised} layer(s) promoted. "
        f"On {budget.samples} samples that the search did not use, {' and '.join(found)}."
    )
