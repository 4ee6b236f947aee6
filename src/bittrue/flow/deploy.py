"""`deploy`: quantize, compile, verify, evaluate and time a model, and report on it."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import cast

import onnx_ir as ir

from bittrue import compiler, graph
from bittrue.data import Data, Dataset, batches
from bittrue.data.labels import is_class_list
from bittrue.engines import Runner
from bittrue.errors import BittrueError
from bittrue.files import refuse_overwrite
from bittrue.float_modes import default_float_modes
from bittrue.flow.compile import Compilation, compile
from bittrue.flow.deployment import Deployment
from bittrue.flow.quantize import open_for, quantize_loaded, remember_recipe
from bittrue.flow.requests import DeployRequest, QuantizingRequest, takes
from bittrue.options import Importing, keywords
from bittrue.validate.comparing.metrics import Tally, TensorCheck, Values
from bittrue.validate.comparing.verify import verify
from bittrue.validate.options import Options
from bittrue.validate.running.bench import bench
from bittrue.validate.scoring.evaluate import can_score, evaluate

_VERIFIED, _COMPARED, _TIMED = 3, 16, 30  # samples, samples and inferences


@takes(DeployRequest)
@default_float_modes()
def deploy(request: DeployRequest) -> Deployment:
    """Leave NAME.qdq.onnx, NAME.btm, summary.json and report.html in the folder `output`.

    `labels` are those of `evaluation`, if there is one. `threads` are those of one inference. With `via`, the
    artifact is verified and timed on that device. `command` is what the report gives for reproducing it.
    """
    model, name = request.model, Path(request.model).stem
    paths = _paths(request, name)

    # Faults in the model and the data show now, before the long work.
    cut = cast(Options, keywords(Importing, request))
    loaded = compiler.load(model, **keywords(Importing, request))
    remember_recipe(loaded, request)
    calibration, dataset = _open(request, loaded)
    with Runner(model, "onnxruntime", **keywords(Importing, request)) as original:
        scored = request.evaluation is not None and can_score(original, dataset, request.label_offset)
    warnings = []
    if request.evaluation is not None and not scored:
        warnings.append("the model is no classifier, so --eval gives each output's SQNR and no top-1.")
    if request.evaluation is not None and calibration is not None:
        warnings += _overlap(calibration, dataset)

    max_drop = None if calibration is None else request.max_drop  # without, it is only checked
    asked = QuantizingRequest(**keywords(QuantizingRequest, request, threads=None, max_drop=max_drop))
    quantized = quantize_loaded(loaded, calibration, asked)
    artifact = compile(quantized, name=name)
    running: Options = {"isa": request.isa, "threads": request.threads, "via": request.via}
    verification = verify(artifact, dataset, **(running | {"limit": _VERIFIED}))
    result = None
    if scored:
        result = evaluate(
            artifact, dataset, baseline=model, baseline_options=cut, label_offset=request.label_offset,
            max_drop=request.max_drop, workers=request.workers,
        )  # fmt: skip
    deployment = Deployment(
        name=name,
        quantized=quantized,
        artifact=artifact,
        verification=verification,
        evaluation=result,
        errors=list(_errors(artifact, quantized.reference or loaded, dataset)),
        outputs=[port.tensor.name for port in artifact.programs[0].outputs],
        speed=bench(artifact, dataset, repeat=_TIMED, profile=request.via is None, **running),
        float_speed=bench(
            model, dataset, repeat=_TIMED, **(cut | {"threads": request.threads, "engine": "onnxruntime"})
        ),
        size_bytes=len(artifact.to_bytes()),
        float_bytes=graph.stored_bytes(model),
        warnings=[
            *filter(None, [quantized.target.caveat]),
            *quantized.warnings,
            *warnings,
            *(result.warnings if result else ()),
        ],
        files=paths,
    )
    deployment.save(request.command or _call(request))
    return deployment


def _open(request: DeployRequest, model: ir.Model) -> tuple[Dataset | None, Dataset]:
    """The samples to calibrate on, and those to check the result on."""
    if request.evaluation is None:
        if request.calibration is None:
            raise BittrueError(
                "deploy needs samples. Give --calib, or --eval for a model that needs no calibration."
            )
        return (calibration := open_for(model, request.calibration, request)), calibration
    evaluation = open_for(model, request.evaluation, request)
    evaluation[0]
    if request.calibration is None:
        return None, evaluation
    if request.calibration is request.evaluation or _same_path(request.calibration, request.evaluation):
        return evaluation, evaluation
    # --labels describes the evaluation samples, unless it was a list of classes.
    listed = request.labels if is_class_list(evaluation.written.entries, request.labels) else None
    classes = request.classes or (listed if isinstance(listed, str | os.PathLike) else None)
    reading = replace(request, labels=None, classes=None if request.max_drop is None else classes)
    return open_for(model, request.calibration, reading), evaluation


def _same_path(*sources: Data) -> bool:
    paths = [Path(source).resolve() for source in sources if isinstance(source, str | os.PathLike)]
    return len(paths) == len(sources) and len(set(paths)) == 1


def _call(request: DeployRequest) -> str:
    shown = []
    for field in sorted(fields(request), key=lambda field: bool(field.kw_only)):
        value = getattr(request, field.name)
        text = repr(os.fspath(value) if isinstance(value, os.PathLike) else value)
        if text != repr(field.default):
            shown.append(f"{field.name}={text if len(text) < 400 else '...'}")
    return f"bittrue.deploy({', '.join(shown)})"


def _paths(request: DeployRequest, name: str) -> dict[str, Path]:
    """The files to write, once it is clear that they can be written."""
    folder = Path(request.output)
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise BittrueError(f"cannot write to {folder}: {existing} is not a writable folder. Choose another.")
    paths = {
        "qdq": folder / f"{name}.qdq.onnx",
        "artifact": folder / f"{name}.btm",
        "summary": folder / "summary.json",
        "report": folder / "report.html",
    }
    for path in paths.values():
        refuse_overwrite(path, *vars(request).values())
        if path.is_dir():
            raise BittrueError(f"cannot write {path}: it is a folder. Move it.")
    return paths


def _overlap(calibration: Dataset, evaluation: Dataset) -> list[str]:
    seen = {calibration.read(row).digest() for row in range(len(calibration))}
    count = sum(evaluation.read(row).digest() in seen for row in range(len(evaluation)))
    message = f"{count} of the {len(evaluation)} evaluation samples were also calibration samples."
    return [message] * bool(count)


def _errors(artifact: Compilation, reference: ir.Model, dataset: Dataset) -> Iterator[TensorCheck]:
    with tempfile.TemporaryDirectory() as scratch:
        ir.save(reference, path := Path(scratch, "reference.onnx"))
        theirs = Runner(path, all_tensors=True)
    with theirs, Runner(artifact, all_tensors=True) as ours:
        shapes = {
            info.name: info.shape
            for info in theirs.tensors
            if info.dtype.kind == "f" or info in theirs.outputs
        }
        tallies = {t.name: Tally(t.name, t.shape) for t in ours.tensors if shapes.get(t.name) == t.shape}
        for feeds in batches((dataset[row] for row in range(min(_COMPARED, len(dataset)))), ours.inputs):
            actual, expected = ours.run(feeds), theirs.run(feeds)
            for name, tally in tallies.items():
                tally.add(Values(actual[name]), Values(expected[name]))
    return (tally.check(None) for tally in tallies.values())
