"""Opening the baseline that a model is measured against."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

from bittrue.core.errors import BittrueError
from bittrue.core.files import suffix_of
from bittrue.core.options import Importing, Running, keywords
from bittrue.core.state import stored_pairs
from bittrue.data import Dataset, Recipe
from bittrue.data.adapting import fed_to
from bittrue.engines import Runner
from bittrue.engines.runner import content_of
from bittrue.evaluation.opening import fit_runner, name_of
from bittrue.evaluation.scorer import Scorer
from bittrue.inference import Pool, Source
from bittrue.program import Artifact


def own_options(source: Source, baseline: Source | None, options: Running) -> Running:
    """An artifact was cut and shaped when it was compiled. Those options are then for its baseline."""
    if (suffix_of(source), suffix_of(baseline)) in ((".btm", ".onnx"), (".btm", ".tflite")):
        return replace(options, **keywords(Importing, Importing(), batch=options.batch))
    if (suffix_of(source), suffix_of(baseline)) == (".tflite", ".onnx"):
        return replace(options, outputs=None, dims=None, constants=None)
    return options


def open_baseline(
    stack: ExitStack,
    source: Source,
    options: Running,
    given: Mapping[str, Any],
    model: Scorer,
    dataset: Dataset,
    chosen: str | None,
) -> Scorer:
    """`options` are the model's, and `given` are the baseline's own."""
    if model.feeder.quantized:
        raise BittrueError("quantized samples fit only one model. Leave out --baseline, or give floats.")
    options = replace(_inherited(source, options, model.pool, given), **given)
    pool = stack.enter_context(Pool(source, options, model.pool.workers))
    if not dataset.steps.independent:  # their outputs are compared, step by step
        if given.get("preprocess") is not None and Recipe.load(given["preprocess"]) != model.feeder.recipe:
            raise BittrueError(
                "both models take the same frames of a stream. Leave out --baseline-preprocess."
            )
        _check_ports(model.pool.runner, pool.runner, name_of(source))
        return replace(model, pool=pool)
    fit_runner(pool.runner, dataset, options.dims)
    pool.skip_padding()
    dataset = fed_to(dataset, pool.runner, name_of(source), options.preprocess)
    scorer = Scorer.of(pool, dataset, chosen if len(pool.runner.outputs) > 1 else None)
    if scorer.task.scope != model.task.scope:
        raise BittrueError(
            f"{name_of(source)} has {scorer.task.scope} and the model {model.task.scope}. They must match."
        )
    return scorer


def _inherited(baseline: Source, options: Running, model: Pool, given: Mapping[str, Any]) -> Running:
    """The baseline runs here, on its own engine. An ONNX file is cut and shaped like the model."""
    plain = Running(threads=options.threads, preprocess=options.preprocess)
    if suffix_of(baseline) == ".tflite" and suffix_of(model.source) != ".onnx":  # it is the model's source
        return replace(plain, shapes=options.shapes, state=options.state)
    if suffix_of(baseline) != ".onnx":
        return replace(plain, python=options.python)
    runner, shapes = model.runner, options.shapes
    if (runner.dims or runner.states) and not (shapes or options.dims or given.get("dims")):
        shapes = {info.name: info.shape for info in (*runner.inputs, *runner.states)}
    state = options.state or (_pairs(model.source, options.model) if runner.states else None)
    return replace(plain, **keywords(Importing, options, batch=None, shapes=shapes, state=state))


def _pairs(source: Source | Runner, name: str | None) -> Mapping[str, str] | None:
    """The state that a model's file declares."""
    if suffix_of(source) == ".btm":
        return Artifact.from_bytes(content_of(cast(Source, source))).select(name).pairs
    if suffix_of(source) == ".onnx":
        from bittrue import graph

        return stored_pairs(graph.as_stored(cast(str, source)).metadata_props)
    return None


def _check_ports(ours: Runner, theirs: Runner, name: str) -> None:
    for side in ("inputs", "outputs"):
        wanted, found = ({info.name: info.shape for info in getattr(each, side)} for each in (ours, theirs))
        if wanted != found and not (side == "outputs" and wanted.items() <= found.items()):
            raise BittrueError(
                f"{name} has the {side} {found}, and the model {wanted}. "
                "Give the --const, --shape and --state that it was compiled with."
            )
