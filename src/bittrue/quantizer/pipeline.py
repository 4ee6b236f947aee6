"""The quantizer's steps, in order."""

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
from bittrue.graph.shape_variants import ShapeVariants
from bittrue.inference.sampling import usable_samples
from bittrue.program.bounds import tightest_bound
from bittrue.quantizer.algorithms.planner import Method, Planner, Precisions
from bittrue.quantizer.calibration.session import float_state
from bittrue.quantizer.calibration.variants import variants_of
from bittrue.quantizer.costs import takes_bound
from bittrue.quantizer.layers import find_layers
from bittrue.quantizer.prequantized import has_float_layers, is_ours, is_quantized, kept_layers
from bittrue.quantizer.qdq.transfer import transfer
from bittrue.quantizer.qdq.writer import write
from bittrue.quantizer.result import LayerChoice, Measurement, Quantized
from bittrue.quantizer.search.ablation import Step, tune
from bittrue.quantizer.search.accuracy_check import AccuracyCheck
from bittrue.quantizer.search.auto_precision import self_check
from bittrue.quantizer.search.budget import BudgetSearch
from bittrue.quantizer.search.candidate import Candidate
from bittrue.quantizer.search.comparator import FloatComparator
from bittrue.quantizer.search.sensitivity import layer_sensitivities
from bittrue.quantizer.settings import Settings
from bittrue.quantizer.warnings import failures, idle_options, result_warnings

HELD_OUT = 0.2, 24  # the share of the samples that is not fitted to, and the most
# The fewest samples on which the result is checked, even if some were fitted to. Down to half as many, if
# each takes most of a second.
CHECKING = 8
SENSITIVITY = 8  # the most batches on which --sensitivity measures a layer
PARTLY = "the model was partly quantized: that part is kept as it was, and the rest is quantized now."


def quantize(
    model: ir.Model, dataset: Dataset | None, settings: Settings, variants: ShapeVariants | None = None
) -> Quantized:
    """Quantize a canonical model, which is left as it is. It is the greatest of any `variants`."""
    with threadpool_limits(1, "blas"):  # the order of its float sums follows the number of its threads
        result = _quantize(model, dataset, settings, variants)
    earlier = earlier_failure(stored_facts(model.metadata_props))
    return replace(result, warnings=[*result.warnings, *earlier])


def _quantize(
    model: ir.Model, dataset: Dataset | None, settings: Settings, variants: ShapeVariants | None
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
        asked = Candidate(Planner(model, None, rules, moments=False, threads=threads), Method(), precisions)
        return _result(asked, asked, settings, idle_options(asked, settings), reference=model)

    samples, warnings = usable_samples(dataset, float_state(model, dataset))
    stage("Calibrating")
    greatest, *smaller = sized = variants_of(model, variants)
    if search := BudgetSearch(sized, samples, settings) if settings.has_budget else None:
        samples, warnings = search.samples, warnings + search.warnings
    fitting, held_out = samples.split(*HELD_OUT)
    fitting = fitting.for_fitting()
    thorough = integer and settings.effort != "fast"
    planner = Planner(
        model, fitting, rules, moments=thorough, threads=threads, by_rows=by_rows, smaller=smaller
    )

    stage("Quantizing")
    comparator = FloatComparator(greatest, held_out, threads)
    method = Method(settings.ranges or ("mse" if thorough else "minmax"), settings.percentile)
    asked, steps = Candidate(planner, method, precisions), list[Step]()
    if thorough and planner.layers:
        method = replace(method, equalize=method.ranges == "mse", compensate=True, bound=rules.weight_bounds)
        asked, steps = tune(replace(asked, method=method), comparator)
    warnings += idle_options(asked, settings)
    if partly:
        warnings.append(PARTLY)

    start, budget = asked, None
    if search:
        stage("Searching for the budget")
        start, budget = search.meet(asked, comparator)
    # Before the self-check promotes any layer, so that it shows why that was needed.
    sensitivity = layer_sensitivities(start, comparator, SENSITIVITY) if settings.sensitivity else []

    stage("Checking against float")
    checked = held_out.for_checking(fitting, min(CHECKING, max(int(4 / (start.float_seconds or 1)), 4)))
    if settings.target.backend.format:  # from here on, the file that ships is measured
        comparator = FloatComparator(greatest, held_out, threads, settings.target)
    first = (
        comparator
        if checked.rows == held_out.rows
        else FloatComparator(greatest, checked, threads, settings.target)
    )
    others = [FloatComparator(each, checked, threads) for each in smaller]
    # The user has allowed the loss, or the search that missed the budget has tried all there is.
    if budget and (budget.max_drop is not None or not budget.met):
        settings = replace(settings, searches=False)
    chosen, check = self_check(start, AccuracyCheck([first, *others], settings.rule), settings)
    if search and chosen is not start:
        budget = search.confirm(chosen, asked)

    final = comparator.of(chosen)
    measured = Measurement(
        len(comparator.samples.rows),
        {*fitting.rows}.isdisjoint(held_out.rows),
        final.sqnr,
        comparator.agreement(final),
        comparator.task.policy.answer if comparator.task else None,
    )
    failed = failures(check, budget, settings)
    warnings += result_warnings(planner, check, budget, settings) + failed
    result = _result(chosen, asked, settings, warnings, reference=write(model, asked.in_float.plan))
    record_failures(result.model.metadata_props, failed)
    return replace(
        result, steps=steps, measured=measured, sensitivity=sensitivity, budget=budget, self_check=check
    )


def _result(
    chosen: Candidate, asked: Candidate, settings: Settings, warnings: list[str], reference: ir.Model
) -> Quantized:
    return Quantized(
        write(chosen.planner.model, chosen.plan),
        reference,
        settings.target,
        _choices(chosen, asked),
        warnings=warnings,
        applied_to=partial(transfer, chosen.plan),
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
        warnings = []
        if settings.precision and _is_unfinished(model):
            warnings.append("the model is partly quantized, and without --calib the rest stays in float.")
    return Quantized(model, None, settings.target, warnings=warnings)


def _choices(chosen: Candidate, asked: Candidate) -> list[LayerChoice]:
    plan, promoted = chosen.plan, chosen.changes_from(asked)
    choices, products = [], {**plan.layers, **plan.by_rows}
    for node, layer in chosen.planner.layers.items():
        precision, bound = chosen.precisions[node], None
        if precision == "int8" and layer in products and takes_bound(layer):
            kernel = np.moveaxis(layer.from_rows(products[layer][1].rows), 1, -1)
            bound = tightest_bound(kernel.reshape(len(kernel), -1))
        by_rows = layer in plan.by_rows or layer in plan.tables
        choices.append(LayerChoice(layer.name, precision, layer.macs, bound, node in promoted, by_rows))
    return choices
