"""The quantizer's steps, in order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from bittrue.core.errors import BittrueError
from bittrue.core.facts import earlier_failure, record_failures, stored_facts
from bittrue.core.progress import stage
from bittrue.core.state import stored_pairs
from bittrue.data import Dataset
from bittrue.data.audio.dataset import Streams
from bittrue.graph.shape_variants import ShapeVariants
from bittrue.program.bounds import tightest_bound
from bittrue.quantizer.algorithms.planner import Method, Planner, Precisions
from bittrue.quantizer.calibration.samples import Samples, screen
from bittrue.quantizer.calibration.streams import screen_streams
from bittrue.quantizer.calibration.variants import Variant, variants_of
from bittrue.quantizer.costs import takes_bound
from bittrue.quantizer.layers import find_layers
from bittrue.quantizer.prequantized import has_float_layers, is_ours, is_quantized, kept_layers
from bittrue.quantizer.qdq.plan import Plan
from bittrue.quantizer.qdq.transfer import transfer
from bittrue.quantizer.qdq.writer import write
from bittrue.quantizer.result import LayerChoice, Measurement, Quantized
from bittrue.quantizer.search.ablation import Step, tune
from bittrue.quantizer.search.auto_precision import self_check
from bittrue.quantizer.search.budget import Goal, confirmed, meet_budget
from bittrue.quantizer.search.comparator import FloatComparator
from bittrue.quantizer.search.gauge import Gauges
from bittrue.quantizer.search.sensitivity import rank_layers
from bittrue.quantizer.settings import Settings
from bittrue.quantizer.warnings import doubts, failures, idle_options

# The share of the samples that is set aside, and the most.
HELD_OUT = 0.2, 24
CONFIRMING = 0.3, 1000
SEARCHING = 300  # the most samples on which a budget's search runs
PROBING = 8  # and on which one layer's error is measured
CHECKING = 8  # the least on which the result is checked, even if some were fitted to
PARTLY = "the model was partly quantized: that part is kept as it was, and the rest is quantized now."


def quantize(
    model: ir.Model, dataset: Dataset | None, settings: Settings, family: ShapeVariants | None = None
) -> Quantized:
    """Quantize a canonical model, which is left as it is. It is the greatest of any `family`."""
    with threadpool_limits(1, "blas"):  # the order of its float sums follows the number of its threads
        result = _quantize(model, dataset, settings, family)
    earlier = earlier_failure(stored_facts(model.metadata_props))
    return replace(result, warnings=[*result.warnings, *earlier])


def _quantize(
    model: ir.Model, dataset: Dataset | None, settings: Settings, family: ShapeVariants | None
) -> Quantized:
    calibrated, partly = dataset is not None, is_quantized(model)
    if partly and not (calibrated and _is_unfinished(model)):
        return _as_it_is(model, settings, calibrated=calibrated)
    settings = replace(settings, states=[*stored_pairs(model.metadata_props).values()])
    nodes = [*find_layers(model.graph), *kept_layers(model.graph), *settings.recurrent_layers(model.graph)]
    by_rows = settings.row_layers(model.graph, calibrated=calibrated)
    precisions: Precisions = settings.precisions(model.graph, [*nodes, *by_rows], calibrated=calibrated)
    integer = bool({"int8", "int16"} & {*precisions.values()})
    rules, threads = settings.rules, settings.threads
    if dataset is None:
        if integer or settings.has_budget or settings.sensitivity:
            raise BittrueError(
                "integers, budgets and sensitivity need sample inputs. Give some with --calib."
            )
        planner = Planner(model, None, rules, moments=False, threads=threads)
        plan, idle = (
            planner.plan(Method(), precisions),
            idle_options(planner, settings, precisions, calibrated=False),
        )
        layers = _choices(planner, plan, precisions, precisions)
        return Quantized(
            write(model, plan),
            model,
            settings.target,
            layers,
            warnings=idle,
            applied_to=partial(transfer, plan),
        )

    samples, warnings = screen_streams(model, dataset) if isinstance(dataset, Streams) else screen(dataset)
    stage("Calibrating")
    greatest, *smaller = variants = variants_of(model, family)
    samples, goals = _goals(variants, samples, settings) if settings.has_budget else (samples, None)
    warnings += goals[0][0].doubts if goals else []
    fitting, held_out = samples.split(*HELD_OUT)
    fitting = fitting.for_fitting()
    thorough = integer and settings.effort != "fast"
    planner = Planner(
        model, fitting, rules, moments=thorough, threads=threads, by_rows=by_rows, smaller=smaller
    )
    warnings += idle_options(planner, settings, precisions, calibrated=True) + [PARTLY] * partly
    stage("Quantizing")
    comparator = FloatComparator(greatest, held_out, threads)
    method = Method(settings.ranges or ("mse" if thorough else "minmax"), settings.percentile)
    steps: list[Step] = []
    if thorough and planner.layers:
        method = replace(method, equalize=method.ranges == "mse", compensate=True, bound=rules.weight_bounds)
        method, plan, steps = tune(planner, comparator, method, precisions)
    else:
        plan = planner.plan(method, precisions)

    budget, sensitivity, asked = None, [], precisions
    probe = comparator.on_few(PROBING) if goals or settings.sensitivity else comparator
    if goals:
        stage("Searching for the budget")
        precisions, plan, budget = meet_budget(planner, method, precisions, probe, *goals)
    quantized = write(model, plan)
    reference = write(model, planner.plan(method, dict.fromkeys(planner.layers, "fp32")))
    if settings.sensitivity:  # before any mend, so that it shows why one was needed
        sensitivity = rank_layers(planner, probe, method, precisions, quantized, reference)

    stage("Checking against float")
    checked = held_out.filled(fitting, CHECKING)
    if settings.target.backend.format:  # from here on, the file that ships is measured
        comparator = FloatComparator(greatest, held_out, threads, settings.target)
    first = (
        comparator if checked == held_out else FloatComparator(greatest, checked, threads, settings.target)
    )
    gauge = Gauges([first, *(FloatComparator(each, checked, threads) for each in smaller)], settings.rule)
    # A loss that the user has allowed is not mended, and a budget that was missed has tried all there is.
    decided = budget is not None and (budget.max_drop is not None or not budget.met)
    check, mend = self_check(
        planner,
        method,
        precisions,
        gauge,
        plan,
        replace(settings, seeks_mend=False) if decided else settings,
    )
    if mend:
        precisions, plan = {**precisions, **mend.raises}, mend.plan
        quantized = write(model, plan)
        if goals:
            budget = confirmed(goals[1], plan, sum(precisions[n] != asked[n] for n in asked), True)

    final = comparator.of(plan)
    measured = Measurement(
        len(comparator.samples.indices),
        fitting != held_out,
        final.sqnr,
        comparator.agreement(final),
        comparator.task.policy.answer if comparator.task else None,
    )
    record_failures(quantized.metadata_props, failed := failures(check, budget, settings))
    warnings += doubts(planner, check, budget) + failed
    layers = _choices(planner, plan, precisions, asked)
    return Quantized(
        quantized,
        reference,
        settings.target,
        layers,
        steps,
        measured,
        sensitivity,
        budget,
        warnings,
        self_check=check,
        applied_to=partial(transfer, plan),
    )


def _is_unfinished(model: ir.Model) -> bool:
    """Whether another tool left layers in float. Those that we left there were left for a reason."""
    return has_float_layers(model.graph) and not is_ours(model.graph)


def _as_it_is(model: ir.Model, settings: Settings, *, calibrated: bool) -> Quantized:
    changes = settings.layer_precision or settings.has_budget or settings.sensitivity
    if changes or not settings.target.is_host or settings.precision not in (None, "int8"):
        if _is_unfinished(model):
            raise BittrueError(
                "the model is partly quantized. To change the rest, give samples with --calib."
            )
        raise BittrueError(
            "the model is quantized already, and its weights and scales are kept as they are. "
            "For another precision, a budget, a target or sensitivity, start from the float model."
        )
    warnings = ["the model is quantized already, so it was left as it is and the calibration data unused."]
    if floats := [layer.name for layer in find_layers(model.graph).values()]:
        warnings[0] += (
            f" The {len(floats)} layer(s) that bittrue left in float, starting with {floats[0]}, stay so. "
            "To choose again, start from the float model."
        )
    if not calibrated:
        idle = bool(settings.precision) and _is_unfinished(model)
        warnings = ["the model is partly quantized, and without --calib the rest stays in float."] * idle
    return Quantized(model, None, settings.target, warnings=warnings)


def _goals(
    variants: Sequence[Variant], samples: Samples, settings: Settings
) -> tuple[Samples, list[list[Goal]]]:
    """Set aside the samples that confirm the budget. Returns the others, and each set's goal at each size."""
    if len(samples.indices) < 3:
        raise BittrueError(
            "a budget needs samples to fit, search and confirm on. Give at least 3; hundreds are best."
        )
    samples, confirming = samples.split(*CONFIRMING)
    return samples, [
        [Goal(v, each, settings) for v in variants] for each in (samples.spread(SEARCHING), confirming)
    ]


def _choices(planner: Planner, plan: Plan, precisions: Precisions, asked: Precisions) -> list[LayerChoice]:
    choices, products = [], {**plan.layers, **plan.by_rows}
    for node, layer in planner.layers.items():
        precision, bound = precisions[node], None
        if precision == "int8" and layer in products and takes_bound(layer):
            kernel = np.moveaxis(layer.from_rows(products[layer][1].rows), 1, -1)
            bound = tightest_bound(kernel.reshape(len(kernel), -1))
        by_rows = layer in plan.by_rows or layer in plan.tables
        choices.append(
            LayerChoice(layer.name, precision, layer.macs, bound, precision != asked[node], by_rows)
        )
    return choices
