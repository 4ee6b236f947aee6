"""`deploy`: quantize, compile, verify, evaluate and time a model, and report on it."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from bittrue import compiler, graph
from bittrue.data import Data, Dataset, RecipeLike, batches
from bittrue.data.labels import Labels
from bittrue.engines import Runner
from bittrue.errors import BittrueError
from bittrue.files import StrPath, refuse_overwrite
from bittrue.flow.compile import Compilation, compile
from bittrue.flow.deployment import Deployment
from bittrue.flow.quantize import quantize
from bittrue.validate.comparing.metrics import Tally, TensorCheck, Values
from bittrue.validate.comparing.verify import verify
from bittrue.validate.options import Options, open_data
from bittrue.validate.running.bench import bench
from bittrue.validate.scoring.checks import class_numbers
from bittrue.validate.scoring.evaluate import evaluate
from bittrue.validate.scoring.scoring import is_scores

_VERIFIED, _COMPARED, _TIMED = 3, 16, 30  # samples, samples and inferences


def deploy(
    model: StrPath,
    calibration: Data | None,
    output: StrPath,
    *,
    evaluation: Data | None = None,
    preprocess: RecipeLike | None = None,
    labels: Labels | None = None,
    classes: StrPath | None = None,
    label_offset: int = 0,
    max_drop: float | None = None,
    limit: int | None = None,
    channels_last: bool | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    batch: int | None = None,
    outputs: Sequence[str] | None = None,
    isa: str | None = None,
    threads: int = 1,
    workers: int | None = None,
    via: str | None = None,
    command: str | None = None,
    **quantizer_options: Any,
) -> Deployment:
    """Leave NAME.qdq.onnx, NAME.btm, summary.json and report.html in the folder `output`.

    The labels are those of `evaluation`. With `via`, the artifact is verified and timed on that device.
    `command` is what the report gives for reproducing it.
    """
    command = command or _call(locals())
    name, folder = Path(model).stem, Path(output)
    files = {
        "qdq": f"{name}.qdq.onnx",
        "artifact": f"{name}.btm",
        "summary": "summary.json",
        "report": "report.html",
    }
    paths = {key: folder / file for key, file in files.items()}
    _check_folder(folder, paths, model, calibration, evaluation, labels, classes, preprocess)
    samples = calibration if evaluation is None else evaluation
    if samples is None:
        raise BittrueError(
            "deploy needs samples. Give --calib, or --eval for a model that needs no calibration."
        )

    # Faults in the model and the data show now, before the long work.
    cut: Options = {"shapes": shapes, "batch": batch, "outputs": outputs}
    reading: Options = {"preprocess": preprocess, "limit": limit, "channels_last": channels_last}
    loaded = graph.load(model, shapes=shapes, batch=batch, outputs=outputs, supported=compiler.OPERATORS)
    with Runner(model, "onnxruntime", shapes=shapes, batch=batch, outputs=outputs) as original:
        dataset = open_data(samples, original, reading, labels=labels, classes=classes)
        dataset[0]
        scores = [info for info in original.outputs if is_scores(info, dataset.feeder.batch)]
        warnings = []
        if evaluation is not None and len(scores) == 1:
            class_numbers(
                dataset, max(scores[0].shape[dataset.feeder.batch > 1 :]), label_offset, False, False
            )
        elif evaluation is not None:
            warnings.append("the model is no classifier, so --eval gives each output's SQNR and no top-1.")
        if evaluation is not None and calibration is not None:
            warnings += _overlap(open_data(calibration, original, reading), dataset)

    quantized = quantize(
        loaded, calibration, preprocess=preprocess, max_drop=max_drop if calibration is not None else None,
        label_offset=label_offset, limit=limit, channels_last=channels_last, **quantizer_options,
    )  # fmt: skip
    artifact = compile(quantized, name=name)
    running: Options = {"isa": isa, "threads": threads, "via": via}
    few = reading.copy()
    few["limit"] = min(_VERIFIED, len(dataset))
    verification = verify(artifact, samples, **(few | running))
    result = None
    if evaluation is not None and len(scores) == 1:
        result = evaluate(
            artifact, evaluation, baseline=model, baseline_options=cut, labels=labels, classes=classes,
            label_offset=label_offset, max_drop=max_drop, workers=workers, **reading,
        )  # fmt: skip
    deployment = Deployment(
        name=name,
        quantized=quantized,
        artifact=artifact,
        verification=verification,
        evaluation=result,
        errors=list(_errors(artifact, quantized.reference or loaded, dataset)),
        outputs=[port.tensor.name for port in artifact.programs[0].outputs],
        speed=bench(artifact, samples, repeat=_TIMED, profile=via is None, **(few | running)),
        float_speed=bench(
            model, samples, repeat=_TIMED, **(few | cut | {"threads": threads, "engine": "onnxruntime"})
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
    deployment.save(command)
    return deployment


def _call(arguments: dict[str, Any]) -> str:
    arguments = {**arguments, **arguments["quantizer_options"], "quantizer_options": None}
    plain = {
        key: os.fspath(v) if isinstance(v, os.PathLike) else v
        for key, v in arguments.items()
        if v is not None
    }
    shown = (f"{key}={repr(value) if len(repr(value)) < 400 else '...'}" for key, value in plain.items())
    return f"bittrue.deploy({', '.join(shown)})"


def _check_folder(folder: Path, paths: dict[str, Path], *inputs: object) -> None:
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise BittrueError(f"cannot write to {folder}: {existing} is not a writable folder. Choose another.")
    for path in paths.values():
        refuse_overwrite(path, *inputs)
        if path.is_dir():
            raise BittrueError(f"cannot write {path}: it is a folder. Move it.")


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
