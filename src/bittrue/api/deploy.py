"""`deploy`: quantize, compile, verify, evaluate and time a model, and report on it."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from bittrue import compiler, graph
from bittrue.api import accuracy
from bittrue.api.bench import bench
from bittrue.api.camera import as_frames, check_camera
from bittrue.api.compile import Compilation, compile
from bittrue.api.deployment import Deployment, holds_a_pass, output_paths
from bittrue.api.evaluate import can_score, evaluate
from bittrue.api.quantize import open_for, quantize_loaded, remember_recipe
from bittrue.api.reference import Reference, open_float
from bittrue.api.requests import DeployRequest, QuantizingRequest, takes
from bittrue.api.verify import verify
from bittrue.backends import formats
from bittrue.backends.tflite import vela
from bittrue.core.errors import BittrueError
from bittrue.core.facts import record_failures
from bittrue.core.files import refuse_overwrite, scratch_folder, writing
from bittrue.core.float_modes import default_float_modes
from bittrue.core.metrics import ErrorStats, Values
from bittrue.core.options import Importing, keywords
from bittrue.core.progress import stage
from bittrue.data import Data, Dataset
from bittrue.data.labels import is_class_list
from bittrue.data.scale import grid_ranges, ranges_of, scale_warnings
from bittrue.data.text.padding import without_padding
from bittrue.engines import Runner, Tensors
from bittrue.evaluation.results import Verification
from bittrue.evaluation.tolerance import TensorCheck, check_tensor
from bittrue.graph.dataflow import after_selection
from bittrue.graph.shape_variants import ShapeVariants, load_family
from bittrue.inference import Pool, batches, infer
from bittrue.program import Artifact
from bittrue.quantizer import Quantized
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
    loaded, family = load_family(compiler.load, request.model, **keywords(Importing, request))
    remember_recipe(loaded, request)
    if request.camera is not None:
        check_camera(loaded, request.camera, family)
    calibration, dataset = _open_samples(request, loaded)
    for path in paths.values():
        refuse_overwrite(path, *dataset.paths, *(calibration.paths if calibration else ()))
    with open_float(Path(request.model), request, loaded) as reference, ExitStack() as stack:
        deployment = _deployed(request, loaded, family, reference, calibration, dataset, paths, stack)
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
    family: ShapeVariants | None,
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
    quantized = quantize_loaded(loaded, calibration, asked, family)
    stage("Compiling")
    name = Path(request.model).stem
    running: dict[str, Any] = {"isa": request.isa, "threads": request.threads, "via": request.via}
    artifact = ordinary = exported = verification = None  # `ordinary` takes what the float model takes
    shipped: Compilation | Path
    if "exported" in paths:
        exported = formats.export(quantized.model, quantized.target)
        shipped, running["engine"] = stack.enter_context(exported.on_disk(name)), exported.engine
    else:
        shipped = artifact = ordinary = compile(quantized, name=name)
    stage("Verifying")
    reference.check(quantized, ordinary, first)
    differences = list(reference.failures)
    if ordinary and request.camera is not None:
        shipped = artifact = compile(quantized, name=name, camera=request.camera)
        if _output_bytes(artifact, fed) != _output_bytes(ordinary, dataset):
            differences.append("--camera changes the outputs. Deploy without it.")
    if artifact:
        verification = verify(artifact, fed.opening(_VERIFIED, _STEPS), **running)
        verification = replace(verification, inherited=())  # the checks of accuracy report those

    cut = keywords(Importing, reference.options)
    warnings = [*filter(None, [quantized.caveat]), *reference.warnings, *quantized.warnings]
    if exported and family and not family.is_single:
        warnings.append(f"{paths['exported'].name} has only the greatest sizes.")
    if request.evaluation is not None:
        warnings += _sample_warnings(calibration, dataset, ordinary or shipped)
        warnings += [] if scored else [_UNSCORED]
    stage("Evaluating")
    result = None
    if scored and not reference.failures:  # their outputs may not even have one shape
        result = evaluate(
            shipped,
            fed,
            baseline=reference.path,
            baseline_options=cut | {"preprocess": dataset.feeder.recipe},
            label_offset=request.label_offset,
            max_drop=request.max_drop,
            min_sqnr=request.min_sqnr if drifts and request.max_drop is None else None,
            workers=request.workers,
            engine=running.get("engine"),
        )
        warnings += result.warnings
    errors = list(
        _errors(ordinary or quantized, quantized.reference or loaded, dataset.opening(_COMPARED, _STEPS))
    )
    outputs = (
        [port.tensor.name for port in artifact.programs[0].outputs if not port.state]
        if artifact
        else [str(value.name) for value in loaded.graph.outputs]
    )
    warnings += [
        f"output {check.name!r} has {check.note}. Check the weights and the preprocessing."
        for check in errors
        if check.name in outputs and "NaN" in check.note
    ]
    checks = (
        []
        if reference.failures
        else accuracy.checks(request, loaded, family, quantized, ordinary, dataset, result)
    )
    checks += [
        *(Check(False, text) for text in differences),
        *(_exactness(verification) if verification else ()),
    ]
    if quantized.ok and (failures := Verdict(checks).failures):
        record_failures(quantized.model.metadata_props, failures)
        if artifact:
            artifact.select().facts = {**artifact.select().facts, "verdict": {"failures": failures}}
        else:
            exported = formats.export(quantized.model, quantized.target)
    npu = None
    if exported and "vela" in paths:
        stage("Compiling with Vela")
        try:
            npu = vela.compile_for(exported, quantized.target)
            warnings += npu.warnings
        except BittrueError as error:  # the file is good without it
            warnings.append(f"{paths['vela'].name} was not written: {error}")
    stage("Timing")
    timed = _STEPS if drifts else _TIMED
    floating: dict[str, Any] = {"threads": request.threads, "engine": "onnxruntime"}
    speed = bench(shipped, fed, repeat=timed, profile=bool(artifact) and request.via is None, **running)
    if exported:  # and not by its temporary name
        speed = replace(speed, model=paths["exported"].name)
        result = result and replace(result, models=[speed.model, *result.models[1:]])
    return Deployment(
        name=name,
        quantized=quantized,
        artifact=artifact,
        verification=verification,
        evaluation=result,
        errors=errors,
        outputs=outputs,
        speed=speed,
        float_speed=bench(reference.path, dataset, repeat=timed, **(cut | floating)),
        size_bytes=len(artifact.to_bytes() if artifact else exported.content if exported else b""),
        float_bytes=graph.stored_bytes(request.model),
        warnings=list(dict.fromkeys(warnings)),
        files=paths,
        differences=[f"FAIL: {text}" for text in differences],
        checks=checks,
        exported=exported,
        vela=npu,
    )


def _open_samples(request: DeployRequest, model: ir.Model) -> tuple[Dataset | None, Dataset]:
    """The samples to calibrate on, and those to check the result on."""
    if request.evaluation is None:
        if request.calibration is None:
            raise BittrueError(
                "deploy needs samples. Give --calib, or --eval for a model that needs no calibration."
            )
        return (calibration := open_for(model, request.calibration, request, calibrating=True)), calibration
    evaluation = open_for(model, request.evaluation, request)
    evaluation.check_fit()
    if request.calibration is None:
        return None, evaluation
    if request.calibration is request.evaluation or _same_path(request.calibration, request.evaluation):
        return evaluation, evaluation
    # --labels describes the evaluation samples, unless it was a list of classes.
    listed = request.labels if is_class_list(evaluation.written.entries, request.labels) else None
    classes = request.classes or (listed if isinstance(listed, str | os.PathLike) else None)
    reading = replace(request, labels=None, classes=None if request.max_drop is None else classes)
    return open_for(model, request.calibration, reading, calibrating=True), evaluation


def _same_path(*sources: Data) -> bool:
    paths = [Path(source).resolve() for source in sources if isinstance(source, str | os.PathLike)]
    return len(paths) == len(sources) and len(set(paths)) == 1


def _sample_warnings(calibration: Dataset | None, evaluation: Dataset, build: Artifact | Path) -> list[str]:
    """Why the figures on `evaluation` may mislead."""
    with Runner(build) as runner:
        ranges = grid_ranges(runner.inputs)
    if calibration is None:
        return scale_warnings(evaluation, ranges)
    return _overlap(calibration, evaluation) + scale_warnings(evaluation, ranges_of(calibration) | ranges)


def _overlap(calibration: Dataset, evaluation: Dataset) -> list[str]:
    seen, digests, noun = set(calibration.digests()), evaluation.digests(), evaluation.noun
    if count := sum(digest in seen for digest in digests):
        return [f"{count} of the {len(digests)} evaluation {noun} were also calibration {noun}."]
    return []


def _refuse_runtime_options(request: DeployRequest) -> None:
    for name in ("camera", "isa", "via"):
        if getattr(request, name) is not None:
            raise BittrueError(
                f"--{name} is for bittrue's own runtime, which this target does not use. Leave it out."
            )


def _exactness(verification: Verification) -> list[Check]:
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


def _output_bytes(artifact: Compilation, dataset: Dataset) -> list[bytes]:
    with Pool(artifact) as pool:
        steps = infer(pool, dataset.opening(_VERIFIED, _VERIFIED))
        return [array.tobytes() for step in steps for array in step.outputs.values()]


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


def _errors(build: Compilation | Quantized, reference: ir.Model, dataset: Dataset) -> Iterator[TensorCheck]:
    with writing(tempfile.gettempdir()), scratch_folder() as scratch:
        ir.save(reference, path := Path(scratch, "reference.onnx"))
        theirs = Runner(path, all_tensors=True)
    reordered = {value.name for value in after_selection(reference.graph)}  # row by row, these say nothing
    with theirs, ExitStack() as stack:
        if isinstance(build, Quantized):
            order = {info.name: at for at, info in enumerate(theirs.tensors)}
            probes = [name for name in formats.layer_results(build.model) if name in order]
            ours = stack.enter_context(formats.export(build.model, build.target, probes).runner())
            tensors = sorted(ours.outputs, key=lambda info: order.get(info.name, 0))
        else:
            tensors = list((ours := stack.enter_context(Runner(build, all_tensors=True))).tensors)
        shapes = {
            info.name: info.shape
            for info in theirs.tensors
            if (info.dtype.kind == "f" or info in theirs.outputs) and info.name not in reordered
        }
        errors = {t.name: ErrorStats(detailed=True) for t in tensors if shapes.get(t.name) == t.shape}
        steps = zip(infer(Pool(ours), dataset), infer(Pool(theirs), dataset), strict=True)
        # The steps between are run only for their state.
        for pair in itertools.islice(steps, 0, None, max(len(dataset) // _COMPARED, 1)):
            mask = pair[0].mask
            for name, stats in errors.items():
                actual, expected = (Values(without_padding(name, step.outputs[name], mask)) for step in pair)
                stats.add(actual, expected)
    return (check_tensor(name, shapes[name], stats) for name, stats in errors.items())
