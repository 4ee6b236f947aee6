"""`deploy`'s two sets of samples."""

import os
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from bittrue.api.quantize import open_for
from bittrue.api.requests import DeployRequest
from bittrue.core.errors import BittrueError
from bittrue.data import Data, Dataset
from bittrue.data.labels import is_class_list
from bittrue.data.scale import input_ranges, ranges_of, scale_warnings
from bittrue.engines import Runner
from bittrue.program import Artifact


def open_both(request: DeployRequest, model: ir.Model) -> tuple[Dataset | None, Dataset]:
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


def warnings_on(calibration: Dataset | None, evaluation: Dataset, build: Artifact | Path) -> list[str]:
    """Why the figures on `evaluation` may mislead."""
    with Runner(build) as runner:
        ranges = input_ranges(runner.inputs)
    if calibration is None:
        return scale_warnings(evaluation, ranges)
    return _overlap(calibration, evaluation) + scale_warnings(evaluation, ranges_of(calibration) | ranges)


def _overlap(calibration: Dataset, evaluation: Dataset) -> list[str]:
    seen, digests, noun = set(calibration.digests()), evaluation.digests(), evaluation.noun
    if count := sum(digest in seen for digest in digests):
        return [f"{count} of the {len(digests)} evaluation {noun} were also calibration {noun}."]
    return []
