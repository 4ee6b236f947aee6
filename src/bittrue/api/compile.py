"""From ONNX models to one artifact.

The quantizer and the readers of data take longer to import than a small model takes to compile, so each is
imported where it is needed.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from bittrue import compiler, graph
from bittrue.api.inspect import Inspection, inspect, state_hints
from bittrue.api.requests import CompileRequest, takes
from bittrue.core.errors import BittrueError
from bittrue.core.facts import earlier_failure, failures_of
from bittrue.core.files import StrPath, refuse_overwrite, suffix_of
from bittrue.core.float_modes import default_float_modes
from bittrue.core.options import Importing, Quantizing, keywords
from bittrue.core.results import Result
from bittrue.engines.planning import build_plans
from bittrue.graph.shape_variants import ShapeVariants, load_variants
from bittrue.program import Artifact, Program

if TYPE_CHECKING:
    from bittrue.quantizer import Quantized

    Model = graph.Source | Quantized
    Job = tuple[Model, CompileRequest]  # one model, and the options that hold for it

_MAX_ID = (1 << 32) - 1


class Compilation(Artifact, Result):
    """An artifact, with the quantizer's result for each model that was quantized on the way."""

    extra_keys = (
        *(f"{key}=inspection.{key}" for key in ("format", "file_bytes", "models", "operators")),
        *("ok", "warnings", "quantize=_quantize_summaries", "output"),
    )
    output: str | None = None  # where `compile` saved it

    def __init__(
        self, programs: Sequence[Program], quantized: dict[str, Quantized], sources: Sequence[object]
    ) -> None:
        super().__init__(programs)
        self.quantized = quantized
        self._sources = [source for source in sources if isinstance(source, str | os.PathLike)]

    @property
    def ok(self) -> bool:
        """False if quantizing missed a budget or failed the accuracy check, here or earlier."""
        return not any(failures_of(program.facts) for program in self.programs)

    @property
    def warnings(self) -> list[str]:
        several = len(self.programs) > 1
        found = [(name, warning) for name, result in self.quantized.items() for warning in result.warnings]
        found += [
            (p.name, text)
            for p in self.programs
            if p.name not in self.quantized
            for text in earlier_failure(p.facts)
        ]
        found += [(program.name, hint) for program in self.programs for hint in state_hints(program)]
        return [f"{name}: {warning}" if several else warning for name, warning in found]

    @cached_property
    def inspection(self) -> Inspection:
        return inspect(self)

    @property
    def _quantize_summaries(self) -> list[dict[str, Any]]:
        return [{"model": name, **result.summary()} for name, result in self.quantized.items()]

    def save(self, path: StrPath) -> Path:
        refuse_overwrite(path, *self._sources)
        if not self.ok:
            from bittrue.verdict.stored import refuse_to_spoil

            refuse_to_spoil(path, ok=False)
        return super().save(path)


@takes(CompileRequest)
@default_float_modes()
def compile(request: CompileRequest) -> Compilation:
    """Compile a model, a list of them, or those of a .toml manifest, into one artifact.

    With `calibration` or another option of `quantize`, each model is quantized first. A manifest's keys
    override the arguments. The artifact is saved if there is an `output`.
    """
    sources: list[Any] = list(request.model) if isinstance(request.model, list | tuple) else [request.model]
    if request.output is not None:
        refuse_overwrite(request.output, *sources)
    jobs = _identified([job for source in sources for job in _jobs(source, replace(request, output=None))])

    # Every model is imported before any is quantized, so that a fault in the last shows at once.
    models = [_imported(source, job) for source, job in jobs]
    programs, quantized = [], {}
    for (source, job), (model, variants) in zip(jobs, models, strict=True):
        if job.calibration is not None or Quantizing(**keywords(Quantizing, job)) != Quantizing():
            result = quantized[str(job.name)] = _quantized(model, variants, job)
            model, variants = compiler.load(result.model), result.variants
        elif isinstance(source, Result):
            quantized[str(job.name)] = source
        programs.append(_program(model, variants, job))
        sources += [source, *vars(job).values()]
    sources += [path for result in quantized.values() for path in result.inputs]
    artifact = Compilation(programs, quantized, sources)
    if request.output is not None:
        artifact.output = str(Path(request.output))
        if not artifact.ok:
            from bittrue.verdict.stored import destination

            artifact.output = str(destination(request.output, ok=False))
        artifact.save(artifact.output)
    return artifact


def _jobs(source: Model, request: CompileRequest) -> list[Job]:
    if not isinstance(source, str | os.PathLike):
        return [(source, request)]
    if suffix_of(source) == ".btm":
        raise BittrueError(f"{source} is already an artifact. Compile the ONNX file that it came from.")
    if suffix_of(source) == ".toml":
        from bittrue.api.manifest import read_manifest

        return [(entry.pop("path"), replace(request, **entry)) for entry in read_manifest(source)]
    return [(source, request)]


def _identified(jobs: list[Job]) -> list[Job]:
    """The jobs, each with a name and a version. Refuses a name or an id that is repeated."""
    if not jobs:
        raise BittrueError("there is no model to compile. Give at least one.")
    named = []
    for index, (source, job) in enumerate(jobs):
        unnamed = f"model{index}" if len(jobs) > 1 else "model"
        default = Path(source).stem if isinstance(source, str | os.PathLike) else unnamed
        name = default if job.name is None else job.name
        version = "" if job.version is None else str(job.version)
        if not name or not (name + version).isprintable():
            raise BittrueError(f"model {name!r}, version {version!r}: give both as printable text.")
        if not 0 <= (job.id or 0) <= _MAX_ID:
            raise BittrueError(f"model {name!r} has id {job.id}. Choose from 0 to {_MAX_ID}.")
        named.append((source, replace(job, name=name, version=version)))
    for key in ("name", "id"):
        values = [getattr(job, key) for _, job in named]
        if repeated := [value for value in values if value is not None and values.count(value) > 1]:
            raise BittrueError(
                f"two models have the {key} {repeated[0]!r}. Give each its own, in a manifest."
            )
    return named


def _imported(source: Model, job: CompileRequest) -> tuple[ir.Model, ShapeVariants | None]:
    options = keywords(Importing, job)
    if not isinstance(source, Result):
        model, variants = load_variants(compiler.load, source, **options)
    elif source.variants is None or job.shapes or job.batch:
        model, variants = compiler.load(source.model, **options), None
    else:

        def load(each: ir.Model) -> ir.Model:
            return compiler.load(each, **keywords(Importing, job, dims=None))

        variants = source.variants.listing(job.dims).then(load)
        model = (
            load(source.model)
            if variants.greatest == source.variants.greatest
            else variants.at(variants.greatest)
        )
        model.metadata_props.update(source.model.metadata_props)
    if job.preprocess is not None or job.classes is not None:
        from bittrue.api.quantize import remember_recipe

        remember_recipe(model, job)
    if job.camera is not None:
        from bittrue.api.camera import check_camera

        check_camera(model, job.camera, variants)
    return model, variants


def _quantized(model: ir.Model, variants: ShapeVariants | None, job: CompileRequest) -> Quantized:
    from bittrue.api.quantize import quantize_loaded
    from bittrue.targets.profile import Profile

    if (target := Profile.load(job.target)).backend.format:
        raise BittrueError(f"the target {target.name!r} takes a file of its own. Use `quantize` or `deploy`.")
    return quantize_loaded(model, job.calibration, job, variants)


def _program(model: ir.Model, variants: ShapeVariants | None, job: CompileRequest) -> Program:
    if job.camera is not None:
        from bittrue.api.camera import with_camera

        model, variants = with_camera(model, job.camera), None
    program = build_plans(model, variants and variants.then(compiler.load), str(job.name))
    program.id, program.version = job.id or 0, job.version or ""
    program.recipe = model.metadata_props.get(graph.RECIPE_KEY, "")
    return program
