"""The quantizer's steps, in order."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from bittrue.data import Dataset
from bittrue.errors import BittrueError
from bittrue.program.bounds import tightest_bound
from bittrue.quantizer.judge import Judge, Verdict
from bittrue.quantizer.planner import Method, Planner, Precisions
from bittrue.quantizer.result import LayerChoice, Measurement, Quantized
from bittrue.quantizer.samples import screen
from bittrue.quantizer.sensitivity import rank_layers
from bittrue.quantizer.settings import Settings
from bittrue.quantizer.tuning import Step, tune
from bittrue.quantizer.weights import takes_bound
from bittrue.quantizer.writer import Plan, write

HELD_OUT = 0.2, 24  # the share of the samples that judges, and the most
PROBES = 8  # samples for each layer's sensitivity
WRECKED_DB, POOR_DB = 3, 12


def is_quantized(model: ir.Model) -> bool:
    return any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in model.graph)


def quantize(model: ir.Model, dataset: Dataset | None, settings: Settings) -> Quantized:
    """Quantize a canonical float model, which is left as it is."""
    rules = settings.target.rules
    if dataset is None:
        planner = Planner(model, None, rules, moments=False, threads=settings.threads)
        precisions = settings.precisions(model.graph, planner.layers)
        if settings.has_budget or settings.sensitivity or {"int8", "int16"} & {*precisions.values()}:
            raise BittrueError(
                "integers, budgets and sensitivity need sample inputs. Give some with --calib."
            )
        plan = planner.plan(Method(), precisions)
        return Quantized(write(model, plan), model, settings.target, _choices(plan, precisions))

    settings.overrides(model.graph)  # a mistyped name should not wait for calibration
    samples, warnings = screen(dataset)
    fitting, held_out = samples.split(*HELD_OUT)
    thorough = settings.effort != "fast"
    planner = Planner(model, fitting, rules, moments=thorough, threads=settings.threads)
    precisions = settings.precisions(model.graph, planner.layers)
    judge = Judge(model, held_out, settings.threads)
    method = Method(settings.ranges or "minmax", settings.percentile, bound=thorough and rules.weight_bounds)
    steps: list[Step] = []
    if thorough and {"int8", "int16"} & {*precisions.values()}:
        method, plan, steps = tune(planner, judge, method, precisions, choose_ranges=settings.ranges is None)
    else:
        plan = planner.plan(method, precisions)
    method = replace(method, correct=False)

    quantized = write(model, plan)
    reference = write(model, planner.plan(method, dict.fromkeys(planner.layers, "fp32")))
    sensitivity = []
    if settings.sensitivity:
        probe = Judge(model, held_out.spread(PROBES), settings.threads)
        sensitivity = rank_layers(planner, probe, method, precisions, quantized, reference)
    verdict = judge(quantized)
    measured = Measurement(len(judge.samples.indices), verdict.sqnr, judge.agreement(verdict))
    failures = _failures(verdict, measured)
    warnings += _doubts(planner, measured) + failures
    choices = _choices(plan, precisions)
    return Quantized(
        quantized, reference, settings.target, choices, steps, measured, sensitivity, warnings, not failures
    )


def _choices(plan: Plan, precisions: Precisions) -> list[LayerChoice]:
    choices = []
    for layer, (_, weights) in plan.layers.items():
        bound = None
        if precisions[layer.node] == "int8" and takes_bound(layer):
            kernel = np.moveaxis(layer.from_rows(weights.rows), 1, -1)
            bound = tightest_bound(kernel.reshape(len(kernel), -1))
        choices.append(LayerChoice(layer.name, precisions[layer.node], layer.macs, bound))
    return choices


def _doubts(planner: Planner, measured: Measurement) -> list[str]:
    doubts = (
        [] if planner.layers else ["the model has no Conv, Gemm or MatMul with constant weights to quantize."]
    )
    if broken := [name for name, peaks in planner.statistics.peaks.items() if not peaks.finite]:
        doubts.append(
            f"the float model computes NaN or infinite values, first in {broken[0]!r}; they were left out of "
            "the ranges. Check its weights and the preprocessing."
        )
    return doubts + [
        f"output {name!r} is noisy: its SQNR is {db:.1f} dB. Find the cause with --sensitivity."
        for name, db in measured.sqnr_db.items()
        if WRECKED_DB <= db < POOR_DB
    ]


def _failures(verdict: Verdict, measured: Measurement) -> list[str]:
    causes = {name: f"its SQNR is {db:.1f} dB" for name, db in verdict.sqnr.items() if db < WRECKED_DB}
    if measured.agreement is not None and measured.agreement < 0.5 and measured.samples >= PROBES:
        causes |= dict.fromkeys(
            verdict.sqnr, f"only {measured.agreement:.0%} of the samples keep their top class"
        )
    causes |= dict.fromkeys(verdict.constant, "it is the same for every sample")
    return [
        f"output {name!r} has collapsed: {cause}. Check the preprocessing, find the layers with --sensitivity, "
        "and raise them with --layer-precision, --max-drop or --min-sqnr."
        for name, cause in causes.items()
    ]
