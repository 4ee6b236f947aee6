"""`eval`: a model's score on its task, alone or beside a baseline."""

import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from bittrue import tasks
from bittrue.api.requests import EvaluateRequest, takes
from bittrue.core.errors import BittrueError
from bittrue.core.files import refuse_overwrite
from bittrue.core.float_modes import default_float_modes
from bittrue.data import Dataset
from bittrue.data.sources import checked
from bittrue.evaluation.baseline import open_baseline, own_options
from bittrue.evaluation.collection import Collection
from bittrue.evaluation.diagnosis import diagnose
from bittrue.evaluation.evaluation import Evaluation, NoTask
from bittrue.evaluation.external_outputs import ExternalOutputs
from bittrue.evaluation.opening import name_of, samples_for
from bittrue.evaluation.predictions import PredictionsFile
from bittrue.evaluation.scorer import Scorer, model_info
from bittrue.inference import Pool
from bittrue.tasks import AnyTask, GroundTruth, find_task
from bittrue.tasks.drift import DriftMeter


@takes(EvaluateRequest)
@default_float_modes()
def evaluate(request: EvaluateRequest) -> Evaluation:
    """Score the model on labelled samples, and measure how far it is from a baseline.

    With `results`, the model is not run: those are its outputs for each sample, as a chip returned them.
    """
    source, baseline, results, scheduler = (
        request.source,
        request.baseline,
        request.results,
        request.scheduler,
    )
    _refuse(
        (
            request.max_drop is not None and baseline is None,
            "--max-drop is measured from a --baseline. Give one.",
        ),
        (request.resume and request.predictions is None, "--resume continues a --predictions file. Name it."),
        (scheduler and request.via, "--via runs on one device, not on a cluster. Leave out one."),
        (
            results is not None and (request.resume or scheduler),
            "--results goes without --resume and --scheduler.",
        ),
    )
    start, given = time.perf_counter(), dict(request.baseline_options or {})
    if request.baseline_preprocess is not None:
        given["preprocess"] = request.baseline_preprocess
    with ExitStack() as stack:
        workers = 1 if scheduler else request.workers
        pool = stack.enter_context(Pool(source, own_options(source, baseline, request), workers))
        pool.skip_padding()
        steps = samples_for(
            request.data, pool.runner, request, labels=request.labels, classes=request.classes, check=False
        )
        model, dataset = (_for_samples if steps.independent else _for_sequences)(request, pool, steps)
        scorers, task = [model], model.task
        if baseline is not None:
            scorers.append(open_baseline(stack, baseline, request, given, model, dataset, request.scores))
        truth = _truth(
            task, dataset, request.label_offset, required=baseline is None, skip=request.skip_unreadable
        )
        external = (
            None
            if results is None
            else ExternalOutputs.open(results, request.dtype, task, dataset, request.limit)
        )
        log = (
            None if request.predictions is None else PredictionsFile(request.predictions, task, len(scorers))
        )
        drifting = () if steps.independent or baseline is None else pool.runner.outputs
        collection = Collection(
            scorers, truth, external, log, [DriftMeter(t.name, steps.lengths) for t in drifting]
        )
        if log:
            refuse_overwrite(log.path, *collection.files, *given.values())

        resumed = collection.resumed() if request.resume else []
        found = collection.complete(resumed, scheduler, request.skip_unreadable)
        scored, unreadable = [p for p in found if not p.error], [p for p in found if p.error]
        if not scored:
            raise BittrueError(f"no sample of {dataset.source} can be read. The first: {unreadable[0].error}")
        result = Evaluation(
            [name_of(x) for x in (source if results is None else results, baseline) if x is not None],
            truth.dataset,
            scored,
            unreadable,
            request.label_offset,
            request.max_drop,
            time.perf_counter() - start,
            len(resumed),
            task=task,
            drifts=[meter.finish() for meter in collection.drifts],
            min_sqnr=request.min_sqnr,
            stateful=pool.stateful,
        )
        if request.diagnose and steps.independent:
            return replace(result, diagnosis=diagnose(result, None if external else model))
    return result


def can_score(pool: Pool, dataset: Dataset, label_offset: int) -> bool:
    """Whether the model has a task. If it has, labels that do not fit it are an error."""
    if task := find_task(model_info(pool, dataset)):
        _truth(task, dataset, label_offset, required=False, skip=False)
    return task is not None


def _for_samples(request: EvaluateRequest, pool: Pool, dataset: Dataset) -> tuple[Scorer, Dataset]:
    _refuse(
        (request.min_sqnr is not None, "--min-sqnr is for streams. For samples, use `run` and `compare`.")
    )
    return Scorer.of(pool, dataset, request.scores), dataset


def _for_sequences(request: EvaluateRequest, pool: Pool, steps: Dataset) -> tuple[Scorer, Dataset]:
    """The model, and the rows that get an answer. It needs no task, since its drift is measured too."""
    alone = request.baseline is None
    apart = request.predictions or request.skip_unreadable or request.scheduler or request.results is not None
    _refuse(
        (apart, "streams take no --predictions, --skip-unreadable, --scheduler or --results."),
        (
            request.min_sqnr is not None and (alone or request.max_drop is not None),
            "--min-sqnr needs a --baseline, and no --max-drop.",
        ),
    )
    dataset = steps.as_labelled(folders=alone)  # beside a baseline, folders may only group the recordings
    if task := find_task(model_info(pool, dataset, request.scores)):
        return Scorer(pool, steps.feeder, task), dataset
    needs = f"a model with {tasks.needs()}"
    _refuse(
        (dataset.written.labels is not None, f"labels need {needs}. Leave them out, and give a --baseline."),
        (request.max_drop is not None, f"--max-drop needs {needs}. For this one, use --min-sqnr."),
    )
    return Scorer(pool, steps.feeder, NoTask(())), steps.whole()


def _refuse(*conflicts: tuple[object, str]) -> None:
    for conflict, message in conflicts:
        if conflict:
            raise BittrueError(message)


def _truth(task: AnyTask, dataset: Dataset, offset: int, *, required: bool, skip: bool) -> GroundTruth[Any]:
    truth = task.read_labels(dataset, offset)
    if not skip and dataset.steps.independent:
        checked(truth.dataset)
    task.check_labels(truth, skip)
    if required and all(label is None for label in truth.labels):
        if unused := truth.dataset.label_warnings[len(dataset.label_warnings) :]:
            raise BittrueError(f"{unused[0]} Or give a --baseline to measure agreement with.")
        raise BittrueError(
            f"{dataset.source} has no labels. Give --labels, or a --baseline to measure agreement with."
        )
    return truth
