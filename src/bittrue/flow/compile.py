"""From ONNX models to one artifact."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from bittrue import compiler, graph
from bittrue.data import Data, Recipe, RecipeLike
from bittrue.errors import BittrueError
from bittrue.files import StrPath, refuse_overwrite
from bittrue.flow.camera import check_camera, with_camera
from bittrue.flow.inspect import inspect
from bittrue.flow.manifest import read_manifest
from bittrue.flow.quantize import quantize
from bittrue.program import Artifact, Program
from bittrue.quantizer import Quantized

Model = graph.Source | Quantized
Job = dict[str, Any]  # `compile`'s arguments for one model, with the model under "path"

_MAX_ID = (1 << 32) - 1


class Compilation(Artifact):
    """An artifact, with the quantizer's result for each model that was quantized on the way."""

    def __init__(
        self, programs: Sequence[Program], quantized: dict[str, Quantized], sources: Sequence[object]
    ) -> None:
        super().__init__(programs)
        self.quantized = quantized
        self._sources = [source for source in sources if isinstance(source, str | os.PathLike)]

    @property
    def ok(self) -> bool:
        """False if quantizing missed an accuracy budget or wrecked a model."""
        return all(result.ok for result in self.quantized.values())

    @property
    def warnings(self) -> list[str]:
        several = len(self.programs) > 1
        return [
            f"{name}: {warning}" if several else warning
            for name, result in self.quantized.items()
            for warning in result.warnings
        ]

    def summary(self) -> dict[str, Any]:
        return inspect(self).summary() | {"ok": self.ok, "warnings": self.warnings}

    def save(self, path: StrPath) -> Path:
        refuse_overwrite(path, *self._sources)
        return super().save(path)


def compile(
    model: Model | Sequence[Model],
    calibration: Data | None = None,
    *,
    preprocess: RecipeLike | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    batch: int | None = None,
    outputs: Sequence[str] | None = None,
    precision: str | None = None,
    layer_precision: Mapping[str, str] | None = None,
    camera: str | None = None,
    name: str | None = None,
    id: int | None = None,
    version: str | None = None,
    **quantizer_options: Any,
) -> Compilation:
    """Compile a model, a list of them, or those of a .toml manifest, into one artifact.

    With `calibration` or a precision, each model goes through `quantize` first, which also takes
    `quantizer_options`. A manifest's keys override the arguments. `camera` is the colour order of the
    uint8, channels-last pixels that the artifact should take in place of the model's own input.
    """
    arguments = {
        "calibration": calibration,
        "preprocess": preprocess,
        "shapes": shapes,
        "batch": batch,
        "outputs": outputs,
        "precision": precision,
        "layer_precision": layer_precision or None,
        "camera": camera,
        "name": name,
        "id": id,
        "version": version,
        **quantizer_options,
    }
    given = {key: value for key, value in arguments.items() if value is not None}
    sources: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    jobs = [given | entry for source in sources for entry in _entries(source)]
    _identify(jobs)

    # Every model is imported before any is quantized, so that a fault in the last shows at once.
    models = [_imported(job) for job in jobs]
    programs, quantized = [], {}
    for job, imported in zip(jobs, models, strict=True):
        result = job["path"] if isinstance(job["path"], Quantized) else None
        if options := _quantizer_options(job):
            result = quantize(imported, **options)
        if result is not None:
            quantized[job["name"]] = result
        programs.append(_program(job, result.model if result is not None and options else imported))
    sources += [value for job in jobs for value in job.values()]
    sources += [path for result in quantized.values() for path in result.inputs]
    return Compilation(programs, quantized, sources)


def _entries(source: Model) -> list[Job]:
    suffix = Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else ""
    if suffix == ".btm":
        raise BittrueError(f"{source} is already an artifact. Compile the ONNX file that it came from.")
    return read_manifest(str(source)) if suffix == ".toml" else [{"path": source}]


def _identify(jobs: list[Job]) -> None:
    """Give each job a name and an id, and refuse repeats."""
    if not jobs:
        raise BittrueError("there is no model to compile. Give at least one.")
    for index, job in enumerate(jobs):
        unnamed = f"model{index}" if len(jobs) > 1 else "model"
        job.setdefault(
            "name", Path(job["path"]).stem if isinstance(job["path"], str | os.PathLike) else unnamed
        )
        job["version"] = str(job.get("version", ""))
        if not job["name"] or not (job["name"] + job["version"]).isprintable():
            raise BittrueError(
                f"model {job['name']!r}, version {job['version']!r}: give both as printable text."
            )
        if not 0 <= job.get("id", 0) <= _MAX_ID:
            raise BittrueError(f"model {job['name']!r} has id {job['id']}. Choose from 0 to {_MAX_ID}.")
    for key in ("name", "id"):
        values = [job[key] for job in jobs if key in job]
        if repeated := [value for value in values if values.count(value) > 1]:
            raise BittrueError(
                f"two models have the {key} {repeated[0]!r}. Give each its own, in a manifest."
            )


def _imported(job: Job) -> ir.Model:
    source = job["path"].model if isinstance(job["path"], Quantized) else job["path"]
    ports = {key: job.get(key) for key in ("shapes", "batch", "outputs")}
    model = graph.load(source, supported=compiler.OPERATORS, **ports)
    if "preprocess" in job:
        model.metadata_props[graph.RECIPE_KEY] = Recipe.load(job["preprocess"]).to_toml()
    if "camera" in job:
        check_camera(model, job["camera"])
    return model


def _quantizer_options(job: Job) -> Job:
    ours = ("path", "shapes", "batch", "outputs", "camera", "name", "id", "version")
    options = {key: value for key, value in job.items() if key not in ours}
    return options if options.keys() - {"preprocess"} else {}


def _program(job: Job, model: ir.Model) -> Program:
    model = graph.load(model, supported=compiler.OPERATORS)
    if "camera" in job:
        model = with_camera(model, job["camera"])
    program = compiler.build(model, name=job["name"])
    program.id, program.version = job.get("id", 0), job["version"]
    program.recipe = model.metadata_props.get(graph.RECIPE_KEY, "")
    return program
