"""`eval`: a model's score on its task, alone or beside a baseline."""

import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Unpack

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, refuse_overwrite
from bittrue.core.float_modes import default_float_modes
from bittrue.data import Data, Dataset, Recipe
from bittrue.data.audio.dataset import Streams
from bittrue.data.labels import Labels
from bittrue.data.scale import grid_ranges, scale_warnings
from bittrue.data.sources import checked
from bittrue.engines import Runner
from bittrue.evaluation.baseline import Entrant, inherited_options, open_baseline, own_options
from bittrue.evaluation.diagnosis import diagnosed
from bittrue.evaluation.evaluation import Evaluation
from bittrue.evaluation.external_outputs import Returned
from bittrue.evaluation.options import Options, Source, name_of, samples_for
from bittrue.evaluation.predictions import PredictionsFile
from bittrue.evaluation.resume import Collection
from bittrue.evaluation.scorer import Prediction, Scorer, subject_of
from bittrue.evaluation.streams.evaluation import StreamEvaluation, evaluate_streams
from bittrue.inference.pool import Pool
from bittrue.tasks import AnyTask, GroundTruth, find_task


@default_float_modes()
def evaluate(
    source: Source,
    data: Data,
    *,
    labels: Labels | None = None,
    classes: StrPath | None = None,
    label_offset: int = 0,
    scores: str | None = None,
    baseline: Source | None = None,
    baseline_options: Options | None = None,
    max_drop: float | None = None,
    min_sqnr: float | None = None,
    predictions: StrPath | None = None,
    resume: bool = False,
    skip_unreadable: bool = False,
    diagnose: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    results: Data | None = None,
    dtype: str = "float32",
    **options: Unpack[Options],
) -> Evaluation | StreamEvaluation:
    """Score the model on labelled samples; docs/validation.md describes the arguments.

    With `results`, the model is not run: those are its outputs for each sample, as a chip returned them.
    Streams give a `StreamEvaluation`, which docs/streams.md describes.
    """
    _refuse(
        (max_drop is not None and baseline is None, "--max-drop is measured from a --baseline. Give one."),
        (resume and predictions is None, "--resume continues a --predictions file. Name it."),
        (scheduler and options.get("via"), "--via runs on one device, not on a cluster. Leave out one."),
        (results is not None and (resume or scheduler), "--results goes without --resume and --scheduler."),
    )
    start, settings = time.perf_counter(), own_options(source, baseline, options)
    with ExitStack() as stack:
        pool = stack.enter_context(Pool(source, settings, 1 if scheduler else workers))
        dataset = samples_for(data, pool.runner, options, labels=labels, classes=classes, check=False)
        if isinstance(dataset, Streams):
            apart = predictions or skip_unreadable or scheduler or results is not None
            recipe = (baseline_options or {}).get("preprocess")
            _refuse(
                (
                    recipe is not None and Recipe.load(recipe) != dataset.feeder.recipe,
                    "both models take the same frames of a stream. Leave out --baseline-preprocess.",
                ),
                (
                    apart,
                    "streams take no --predictions, --skip-unreadable, --scheduler or --results.",
                ),
                (
                    min_sqnr is not None and (baseline is None or max_drop is not None),
                    "--min-sqnr needs a --baseline, and no --max-drop.",
                ),
            )
            theirs: Options = {} if baseline is None else inherited_options(baseline, options)
            return evaluate_streams(
                source,
                pool,
                dataset,
                baseline,
                theirs | (baseline_options or {}),
                model=options.get("model"),
                scores=scores,
                label_offset=label_offset,
                max_drop=max_drop,
                min_sqnr=min_sqnr,
                timeout=options.get("timeout"),
            )
        _refuse((min_sqnr is not None, "--min-sqnr is for streams. For samples, use `run` and `compare`."))
        model = Scorer.of(pool, dataset, scores, options.get("timeout"), name_of(source))
        entrants, task = [Entrant(source, settings, model)], model.task
        if baseline is not None:
            theirs = inherited_options(baseline, _sized(options, pool.runner)) | (baseline_options or {})
            entrants.append(open_baseline(stack, baseline, theirs, model, dataset, scores))
        truth = _truth(task, dataset, label_offset, required=baseline is None, skip=skip_unreadable)
        limit = options.get("limit")
        returned = None if results is None else Returned.open(results, dtype, task, dataset, limit)
        log = None if predictions is None else PredictionsFile(predictions, task, len(entrants))
        collection = Collection(entrants, truth, returned, log)
        if log:
            refuse_overwrite(log.path, *collection.files, *(baseline_options or {}).values())

        kept = collection.resumed() if resume else []
        found = collection.complete(kept, scheduler, skip_unreadable)
        names = [name_of(x) for x in (source if results is None else results, baseline) if x is not None]
        result = _evaluation(collection, names, found, len(kept), max_drop, start)
        findings = diagnosed(result, None if returned else model) if diagnose else []
    return replace(result, diagnosis=findings)


def _sized(options: Options, runner: Runner) -> Options:
    """With the model's own sizes, so that its baseline needs no --dim."""
    if not runner.dims or options.get("dims") or options.get("shapes"):
        return options
    return options | {"shapes": {info.name: info.shape for info in runner.inputs}}


def can_score(runner: Runner, dataset: Dataset, label_offset: int) -> bool:
    """Whether the model has a task. If it has, labels that do not fit it are an error."""
    if task := find_task(subject_of(runner, dataset)):
        _truth(task, dataset, label_offset, required=False, skip=False)
    return task is not None


def _refuse(*conflicts: tuple[object, str]) -> None:
    for conflict, message in conflicts:
        if conflict:
            raise BittrueError(message)


def _evaluation(
    collection: Collection,
    names: list[str],
    found: list[Prediction],
    resumed: int,
    max_drop: float | None,
    start: float,
) -> Evaluation:
    dataset, offset = collection.truth.dataset, collection.truth.offset
    scored, unreadable = [p for p in found if not p.error], [p for p in found if p.error]
    if not scored:
        raise BittrueError(f"no sample of {dataset.source} can be read. The first: {unreadable[0].error}")
    if not collection.returned:
        runner = collection.entrants[0].scorer.pool.runner
        notes = [*scale_warnings(dataset, grid_ranges(runner.inputs)), *filter(None, [runner.caveat])]
        dataset = replace(dataset, doubts=[*dataset.doubts, *notes])
    seconds = time.perf_counter() - start
    return Evaluation(
        names, dataset, scored, unreadable, offset, max_drop, seconds, resumed, task=collection.task
    )


def _truth(task: AnyTask, dataset: Dataset, offset: int, *, required: bool, skip: bool) -> GroundTruth[Any]:
    truth = task.read_labels(dataset, offset)
    if not skip:
        checked(truth.dataset)
    task.check_labels(truth, skip)
    if required and all(label is None for label in truth.labels):
        if unused := truth.dataset.doubts[len(dataset.doubts) :]:
            raise BittrueError(f"{unused[0]} Or give a --baseline to measure agreement with.")
        raise BittrueError(
            f"{dataset.source} has no labels. Give --labels, or a --baseline to measure agreement with."
        )
    return truth
