"""`deploy`: quantize, compile, verify, evaluate and time a model, and report on it."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path

import onnx_ir as ir

from bittrue import compiler, graph
from bittrue.api import accuracy, samples
from bittrue.api.bench import bench
from bittrue.api.camera import as_frames, check_camera
from bittrue.api.deployment import Deployment, holds_a_pass, output_paths
from bittrue.api.evaluate import can_score, evaluate
from bittrue.api.quantize import quantize_loaded, remember_recipe
from bittrue.api.reference import Reference, open_float
from bittrue.api.requests import DeployRequest, QuantizingRequest, takes
from bittrue.api.shipped import Shipped, ShippedArtifact, ShippedExport
from bittrue.backends.tflite import vela
from bittrue.backends.tflite.vela import VelaReport
from bittrue.core.errors import BittrueError
from bittrue.core.facts import record_failures
from bittrue.core.files import refuse_overwrite
from bittrue.core.float_modes import default_float_modes
from bittrue.core.options import Importing, keywords
from bittrue.core.progress import stage
from bittrue.data import Dataset
from bittrue.engines import Tensors
from bittrue.evaluation.evaluation import Evaluation
from bittrue.evaluation.results import Verification
from bittrue.graph.shape_variants import ShapeVariants, load_variants
from bittrue.inference import Pool, batches, infer
from bittrue.verdict import Check, Verdict

_VERIFIED, _COMPARED, _TIMED = 3, 16, 30  # samples, samples and inferences
_STEPS = 256  # of the first sequence, that are verified, compared and timed
_UNSCORED = (
    "the model is no classifier and its recipe has no [task], so --eval gives only each output's SQNR."
)


@takes(DeployRequest)
@default_float_modes()
def deploy(request: DeployRequest) -> Deployment:
    """Leave NAME.qdq.onnx, NAME.btm, summary.json and report.html in the folder `output`.

    A `target` with a format of its own gets that file in place of the first two, and is judged by it.

    `labels` are those of `evaluation`, if there is one. `threads` are those of one inference. With `via`, the
    artifact is verified and timed on that device. `command` is what the report gives for reproducing it.
    With `camera`, the artifact takes pixels, as in `compile`.
    """
    paths = output_paths(request, Path(request.output))
    if "exported" in paths:
        _refuse_runtime_options(request)
    # Faults in the model and the data show now, before the long work.
    loaded, variants = load_variants(compiler.load, request.model, **keywords(Importing, request))
    remember_recipe(loaded, request)
    if request.camera is not None:
        check_camera(loaded, request.camera, variants)
    calibration, dataset = samples.open_both(request, loaded)
    for path in paths.values():
        refuse_overwrite(path, *dataset.paths, *(calibration.paths if calibration else ()))
    with open_float(Path(request.model), request, loaded) as reference, ExitStack() as stack:
        deployment = _deployed(request, loaded, variants, reference, calibration, dataset, paths, stack)
    if not deployment.ok and holds_a_pass(paths):
        deployment = replace(deployment, files=output_paths(request, Path(request.output, "failed")))
    stale = None if deployment.vela else deployment.files.pop("vela", None)
    deployment.save(request.command or _call(request))
    if stale:  # it would be an earlier build's
        stale.unlink(missing_ok=True)
    return deployment


def _deployed(
    request: DeployRequest,
    loaded: ir.Model,
    variants: ShapeVariants | None,
    reference: Reference,
    calibration: Dataset | None,
    dataset: Dataset,
    paths: dict[str, Path],
    stack: ExitStack,
) -> Deployment:
    fed = dataset if request.camera is None else as_frames(dataset, loaded, request.camera)
    drifts = not dataset.independent  # which `evaluate` measures with no task and no labels
    with reference.runner() as runner:
        pool = Pool(runner, report_state=True)
        scored = drifts or (request.evaluation is not None and can_score(pool, dataset, request.label_offset))
        first = _probes(pool, dataset.opening(_VERIFIED, _STEPS))
    if request.max_drop is not None and calibration is None and not scored:
        raise BittrueError(
            "--max-drop needs a score, but the model is no classifier. Give the recipe a [task], or leave "
            "it out."
        )
    max_drop = None if calibration is None else request.max_drop  # without, it is only checked
    asked = QuantizingRequest(**keywords(QuantizingRequest, request, threads=None, max_drop=max_drop))
    quantized = quantize_loaded(loaded, calibration, asked, variants)
    stage("Compiling")
    build = (
        ShippedExport(request, quantized, stack)
        if "exported" in paths
        else ShippedArtifact(request, quantized)
    )

    stage("Verifying")
    reference.check(quantized, build.plain, first)
    openings = (each.opening(_VERIFIED, _VERIFIED) for each in (dataset, fed))
    differences = [*reference.failures, *build.differences(*openings)]
    verification = build.verify(fed.opening(_VERIFIED, _STEPS))
    warnings = [*filter(None, [quantized.caveat]), *reference.warnings, *quantized.warnings]
    if build.exported and variants and not variants.is_single:
        warnings.append(f"{paths['exported'].name} has only the greatest sizes.")
    if request.evaluation is not None:
        warnings += samples.warnings_on(calibration, dataset, build.plain or build.model)
        warnings += [] if scored else [_UNSCORED]

    stage("Evaluating")
    comparable = not reference.failures  # or their outputs may not even have one shape
    result = _evaluated(request, build, fed, reference, dataset) if scored and comparable else None
    errors = accuracy.tensor_errors(
        build, quantized.reference or loaded, dataset.opening(_COMPARED, _STEPS), _COMPARED
    )
    outputs = _output_names(build, loaded)
    warnings += result.warnings if result else []
    warnings += [
        f"output {check.name!r} has {check.note}. Check the weights and the preprocessing."
        for check in errors
        if check.name in outputs and "NaN" in check.note
    ]
    checks = accuracy.checks(request, loaded, variants, build, dataset, result) if comparable else []
    checks += [*(Check(False, text) for text in differences), *_exactness(verification)]
    if quantized.ok and (failures := Verdict(checks).failures):
        record_failures(quantized.model.metadata_props, failures)
        build.take_verdict()
    npu, npu_warnings = _for_npu(build, paths.get("vela"))

    stage("Timing")
    repeat, profile = _STEPS if drifts else _TIMED, bool(build.artifact) and request.via is None
    floating = keywords(Importing, reference.options)
    speed = bench(build.model, fed, repeat=repeat, profile=profile, **build.options)
    if build.exported:  # and not by its temporary name
        speed = replace(speed, model=paths["exported"].name)
        result = result and replace(result, models=[speed.model, *result.models[1:]])
    return Deployment(
        name=Path(request.model).stem,
        quantized=quantized,
        artifact=build.artifact,
        verification=verification,
        evaluation=result,
        errors=errors,
        outputs=outputs,
        speed=speed,
        float_speed=bench(
            reference.path,
            dataset,
            repeat=repeat,
            threads=request.threads,
            engine=reference.engine,
            **floating,
        ),
        size_bytes=len(build.content),
        float_bytes=graph.stored_bytes(request.model),
        warnings=list(dict.fromkeys([*warnings, *npu_warnings])),
        files=paths,
        differences=[f"FAIL: {text}" for text in differences],
        checks=checks,
        exported=build.exported,
        vela=npu,
    )


def _evaluated(
    request: DeployRequest, build: Shipped, fed: Dataset, reference: Reference, dataset: Dataset
) -> Evaluation:
    """`fed` has the samples as the build takes them, and `dataset` as the float model does."""
    return evaluate(
        build.model,
        fed,
        baseline=reference.path,
        baseline_options=keywords(Importing, reference.options)
        | {"preprocess": dataset.feeder.recipe, "engine": reference.engine},
        label_offset=request.label_offset,
        max_drop=request.max_drop,
        min_sqnr=None if dataset.independent or request.max_drop is not None else request.min_sqnr,
        workers=request.workers,
        engine=build.options.get("engine"),
    )


def _output_names(build: Shipped, model: ir.Model) -> list[str]:
    if build.artifact:
        return [port.tensor.name for port in build.artifact.select().outputs if not port.state]
    return [str(value.name) for value in model.graph.outputs]


def _for_npu(build: Shipped, path: Path | None) -> tuple[VelaReport | None, Sequence[str]]:
    """Vela's compiled file, if the target has one, and any warnings."""
    if not (build.exported and path):
        return None, []
    stage("Compiling with Vela")
    try:
        report = vela.compile_for(build.exported, build.quantized.target)
    except BittrueError as error:  # the build is good without it
        return None, [f"{path.name} was not written: {error}"]
    return report, report.warnings


def _refuse_runtime_options(request: DeployRequest) -> None:
    for name in ("camera", "isa", "via"):
        if getattr(request, name) is not None:
            raise BittrueError(
                f"--{name} is for bittrue's own runtime, which this target does not use. Leave it out."
            )


def _exactness(verification: Verification | None) -> list[Check]:
    if verification is None:
        return []
    first = verification.comparisons[0]
    extent = f"all {len(first.tensors)} tensors of {verification.samples} samples"
    same = f"the {first.actual} engine and the simulator agree byte for byte on {extent}."
    return [
        Check(each.ok, same if each.ok else each.verdict.removeprefix("FAIL: "))
        for each in verification.comparisons
    ]


def _probes(pool: Pool, dataset: Dataset) -> list[Tensors]:
    """A few feeds from all over, each with any state that the model has on reaching it."""
    steps = list(infer(pool, dataset) if pool.stateful else batches(dataset))
    chosen = {(len(steps) - 1) * number // (_VERIFIED - 1) for number in range(_VERIFIED)}
    return [steps[index].feeds for index in sorted(chosen)]


def _call(request: DeployRequest) -> str:
    shown = []
    for field in sorted(fields(request), key=lambda field: bool(field.kw_only)):
        value = getattr(request, field.name)
        text = repr(os.fspath(value) if isinstance(value, os.PathLike) else value)
        private = field.name in ("calibration", "evaluation", "labels") and not isinstance(
            value, str | os.PathLike | None
        )
        if text != repr(field.default):
            shown.append(f"{field.name}={'...' if private or len(text) > 400 else text}")
    return f"bittrue.deploy({', '.join(shown)})"
