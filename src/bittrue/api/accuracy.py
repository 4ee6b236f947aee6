"""`deploy`'s checks of accuracy. The artifact runs beside the float model, sample by sample."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import onnx_ir as ir

from bittrue.api.compile import compile
from bittrue.api.requests import DeployRequest
from bittrue.backends import formats
from bittrue.core.facts import stored_facts
from bittrue.core.machine import cores
from bittrue.core.progress import track
from bittrue.data import Dataset
from bittrue.engines import Runner, Tensors
from bittrue.evaluation.evaluation import Evaluation
from bittrue.graph.shape_variants import ShapeVariants
from bittrue.inference.sampling import Samples
from bittrue.program import Artifact
from bittrue.quantizer import Quantized, is_quantized
from bittrue.quantizer.calibration.variants import variants_of
from bittrue.quantizer.search.accuracy_check import EvidenceCollector
from bittrue.quantizer.search.comparator import FloatComparator, capacity
from bittrue.verdict import Check, Evidence, Rule
from bittrue.verdict.stored import inherited

_TOGETHER = 512  # batches: the expected loss of top-1 takes time with the square of their number
# The batches that are compared: at each smaller size; with no --eval; and beside a score on all labels.
_SMALLER, _CALIBRATION, _LABELLED = 64, 32, 256
_WAY_OUT = "Calibrate on samples like these, or say with --max-drop what loss will do."


def checks(
    request: DeployRequest,
    model: ir.Model,
    family: ShapeVariants | None,
    quantized: Quantized,
    artifact: Artifact | None,
    dataset: Dataset,
    scored: Evaluation | None,
) -> list[Check]:
    """`dataset` has the --eval samples, or else the calibration samples. `scored` is its evaluation.

    With no `artifact`, the target's own file is checked.
    """
    stateful = artifact is not None and bool(artifact.select().pairs)
    rule, given = Rule(request.max_drop, request.min_sqnr), request.evaluation is not None
    if not quantized.ok:
        return inherited(stored_facts(model.metadata_props)) or [Check(False, x) for x in quantized.failures]
    measured = [scored.loss] if scored and scored.loss else []
    if scored and stateful:
        evidence, extent = [Evidence(drifts=scored.drifts)], dataset.extent
    else:
        most = (_LABELLED if measured else len(dataset)) if given else _CALIBRATION
        evidence = list(_gather(model, family, quantized, artifact, dataset, most))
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
    family: ShapeVariants | None,
    quantized: Quantized,
    artifact: Artifact | None,
    dataset: Dataset,
    most: int,
) -> Iterator[Evidence]:
    """For each size of a model without state, on up to `most` batches."""
    samples, inner = Samples(dataset, range(len(dataset))).spread(most), None
    for variant in variants_of(model, family if artifact else None):
        chunks = samples.spread(_SMALLER if variant.where else most).chunks(
            min(capacity(variant.model), _TOGETHER)
        )
        pieces = []
        for chunk in track(chunks, "Comparing with float"):
            comparator = FloatComparator(variant, chunk, cores())
            if artifact is None:
                with formats.session(quantized.model, quantized.target, comparator.names) as call:
                    found = comparator.of_function(call)
            else:
                # Logits, and what a selection chose from, are no outputs. Another build shows them.
                if inner is None and {*comparator.names} - {*comparator.outputs}:
                    inner = compile(quantized, outputs=comparator.names)
                found = comparator.of_function(_merged([Runner(each) for each in (inner, artifact) if each]))
            pieces.append(EvidenceCollector(comparator)(found))
        yield Evidence.joined(pieces, [len(chunk.rows) for chunk in chunks])


def _merged(runners: list[Runner]) -> Callable[[Tensors], Tensors]:
    return lambda feeds: {name: x for runner in runners for name, x in runner.run(feeds, trim=False).items()}
