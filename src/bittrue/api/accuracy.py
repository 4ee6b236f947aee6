"""`deploy`'s checks of accuracy. The artifact runs beside the float model, sample by sample."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from bittrue.api.requests import DeployRequest
from bittrue.api.shipped import Shipped
from bittrue.core.facts import stored_facts
from bittrue.core.files import scratch_folder, writing
from bittrue.core.machine import cores
from bittrue.core.metrics import ErrorStats, Values
from bittrue.core.progress import track
from bittrue.data import Dataset
from bittrue.engines import Runner
from bittrue.evaluation.evaluation import Evaluation
from bittrue.evaluation.tolerance import TensorCheck, check_tensor
from bittrue.graph.dataflow import after_selection
from bittrue.graph.shape_variants import ShapeVariants
from bittrue.inference import Pool, infer
from bittrue.inference.sampling import Samples
from bittrue.quantizer import is_quantized
from bittrue.quantizer.calibration.variants import variants_of
from bittrue.quantizer.search.accuracy_check import EvidenceCollector
from bittrue.quantizer.search.comparator import FloatComparator, capacity
from bittrue.verdict import Check, Evidence, Rule
from bittrue.verdict.stored import inherited

_TOGETHER = 512  # batches: the expected loss of top-1 takes time with the square of their number
# The batches that are compared: at each smaller size; with no --eval; and beside a score on all labels.
_SMALLER, _CALIBRATION, _LABELLED = 64, 32, 64
_WAY_OUT = "Calibrate on samples like these, or say with --max-drop what loss will do."


def checks(
    request: DeployRequest,
    model: ir.Model,
    variants: ShapeVariants | None,
    build: Shipped,
    dataset: Dataset,
    scored: Evaluation | None,
) -> list[Check]:
    """`dataset` has the --eval samples, or else the calibration samples. `scored` is its evaluation."""
    quantized, stateful = build.quantized, bool(build.artifact and build.artifact.select().pairs)
    rule, given = Rule(request.max_drop, request.min_sqnr), request.evaluation is not None
    if not quantized.ok:
        return inherited(stored_facts(model.metadata_props)) or [Check(False, x) for x in quantized.failures]
    measured = [scored.loss] if scored and scored.loss else []
    if scored and stateful:
        evidence, extent = [Evidence(drifts=scored.drifts)], dataset.extent
    else:
        most = (_LABELLED if measured else len(dataset)) if given else _CALIBRATION
        evidence = list(_gather(model, variants, build, dataset, most))
        extent = f"{len(dataset):,} --eval samples" if given else "the calibration samples"
    evidence[0] = replace(evidence[0], losses=[*evidence[0].losses, *measured])
    found = [rule.check(built := rule.distance(evidence), extent, _WAY_OUT)]
    if found[0].ok and is_quantized(model):
        found = [Check(True, "the model came quantized, so its loss to float is not measured.")]
    elif found[0].ok and quantized.self_check and not given:
        checked, extent = quantized.self_check.after, quantized.self_check.extent
        found = rule.consistent(built, checked) or [rule.check(checked, extent, _WAY_OUT)]
    if scored and request.max_drop is not None:
        found = scored.checks + [check for check in found if not check.ok]
    if given and request.min_sqnr is not None and not stateful:
        found += rule.floor(evidence)
    return found


def _gather(
    model: ir.Model,
    variants: ShapeVariants | None,
    build: Shipped,
    dataset: Dataset,
    most: int,
) -> Iterator[Evidence]:
    """For each size of a model without state, on up to `most` batches."""
    samples = Samples(dataset, range(len(dataset))).spread(most)
    for variant in variants_of(model, variants if build.artifact else None):
        chunks = samples.spread(_SMALLER if variant.where else most).chunks(
            min(capacity(variant.model), _TOGETHER)
        )
        pieces, call = [], None
        with ExitStack() as stack:
            for chunk in track(chunks, "Comparing with float"):
                comparator = FloatComparator(variant, chunk, cores())
                call = call or stack.enter_context(build.session(comparator.names))
                pieces.append(EvidenceCollector(comparator)(comparator.of_function(call)))
        yield Evidence.joined(pieces, [len(chunk.rows) for chunk in chunks])


def tensor_errors(build: Shipped, reference: ir.Model, dataset: Dataset, steps: int) -> list[TensorCheck]:
    """Each tensor of the build beside the float model's, on about so many steps."""
    with writing(tempfile.gettempdir()), scratch_folder() as scratch:
        ir.save(reference, path := Path(scratch, "reference.onnx"))
        theirs = Runner(path, all_tensors=True)
    reordered = {value.name for value in after_selection(reference.graph)}  # row by row, these say nothing
    with theirs, build.probed([info.name for info in theirs.tensors]) as (ours, tensors):
        shapes = {
            info.name: info.shape
            for info in theirs.tensors
            if (info.dtype.kind == "f" or info in theirs.outputs) and info.name not in reordered
        }
        errors = {t.name: ErrorStats(detailed=True) for t in tensors if shapes.get(t.name) == t.shape}
        pairs = zip(infer(Pool(ours), dataset), infer(Pool(theirs), dataset), strict=True)
        # The steps between are run only for their state.
        for pair in itertools.islice(pairs, 0, None, max(len(dataset) // steps, 1)):
            padding = dataset.feeder.padding(pair[0].mask)
            for name, stats in errors.items():
                actual, expected = (Values(padding.removed(name, step.outputs[name])) for step in pair)
                stats.add(actual, expected)
    return [check_tensor(name, shapes[name], stats) for name, stats in errors.items()]
