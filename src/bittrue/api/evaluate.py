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
    source, baseline, results = request.source, request.baseline, request.results
    scheduler, skip = request.scheduler, request.skip_unreadable
    _refuse_conflicts(request)
    start, given = time.perf_counter(), dict(request.baseline_options or {})
    if request.baseline_preprocess is not None:
        given["preprocess"] = request.baseline_preprocess
    with ExitStack() as stack:
        options = own_options(source, baseline, request)
        pool = stack.enter_context(Pool(source, options, 1 if scheduler else request.workers))
        pool.skip_padding()
        steps = samples_for(
            request.data, pool.runner, request, labels=request.labels, classes=request.classes, check=False
        )
        model, dataset = _scorer(request, pool, steps)
        scorers, task = [model], model.task
        if baseline is not None:
            scorers.append(open_baseline(stack, baseline, request, given, model, dataset, request.scores))
        truth = _truth(task, dataset, request.label_offset, required=baseline is None, skip=skip)
        external = log = None
        if results is not None:
            external = ExternalOutputs.open(results, request.dtype, task, dataset, request.limit)
        if request.predictions is not None:
            read = [*truth.dataset.paths, *(external.results.paths if external else ())]
            refuse_overwrite(request.predictions, source, baseline, *read, *given.values())
            log = PredictionsFile(request.predictions, task, len(scorers))
        drifting = pool.runner.outputs if steps.lengths and baseline is not None else ()
        meters = [DriftMeter(info.name, steps.lengths) for info in drifting]
        collection = Collection(scorers, truth, external, log, meters)
        resumed = collection.resumed() if request.resume else []
        found = collection.complete(resumed, scheduler, skip)
        if all(p.error for p in found):
            raise BittrueError(f"no sample of {dataset.source} can be read. The first: {found[0].error}")
        result = Evaluation(
            models=[name_of(x) for x in (source if results is None else results, baseline) if x is not None],
            dataset=truth.dataset,
            predictions=[p for p in found if not p.error],
            unreadable=[p for p in found if p.error],
            label_offset=request.label_offset,
            max_drop=request.max_drop,
            seconds=time.perf_counter() - start,
            resumed=len(resumed),
            task=task,
            drifts=[meter.finish() for meter in meters],
            min_sqnr=request.min_sqnr,
            stateful=pool.stateful,
            caveat=None if external else pool.runner.caveat,
        )
        if request.diagnose:
            return replace(result, diagnosis=diagnose(result, None if external else model))
    return result


def can_score(pool: Pool, dataset: Dataset, label_offset: int) -> bool:
    """Whether the model has a task. If it has, labels that do not fit it are an error."""
    if task := find_task(model_info(pool, dataset)):
        _truth(task, dataset, label_offset, required=False, skip=False)
    return task is not None


def _refuse_conflicts(request: EvaluateRequest) -> None:
    if request.max_drop is not None and request.baseline is None:
        raise BittrueError("--max-drop is measured from a --baseline. Give one.")
    if request.resume and request.predictions is None:
        raise BittrueError("--resume continues a --predictions file. Name it.")
    if request.scheduler and request.via:
        raise BittrueError("--via runs on one device, not on a cluster. Leave out one.")
    if request.results is not None and (request.resume or request.scheduler):
        raise BittrueError("--results goes without --resume and --scheduler.")


def _scorer(request: EvaluateRequest, pool: Pool, steps: Dataset) -> tuple[Scorer, Dataset]:
    """The model, and the rows that get an answer. On sequences it needs no task, since drift is measured."""
    if steps.independent:
        if request.min_sqnr is not None:
            raise BittrueError("--min-sqnr is for streams. For samples, use `run` and `compare`.")
        return Scorer.of(pool, steps, request.scores), steps
    if request.predictions or request.skip_unreadable or request.scheduler or request.results is not None:
        raise BittrueError("streams take no --predictions, --skip-unreadable, --scheduler or --results.")
    if request.min_sqnr is not None and (request.baseline is None or request.max_drop is not None):
        raise BittrueError("--min-sqnr needs a --baseline, and no --max-drop.")
    dataset = steps.as_labelled(folders=request.baseline is None)  # or folders may only group the recordings
    if task := find_task(model_info(pool, dataset, request.scores)):
        return Scorer(pool, steps.feeder, task), dataset
    if dataset.written.labels is not None:
        raise BittrueError(
            f"labels need a model with {tasks.needs()}. Leave them out, and give a --baseline."
        )
    if request.max_drop is not None:
        raise BittrueError(f"--max-drop needs a model with {tasks.needs()}. For this one, use --min-sqnr.")
    return Scorer(pool, steps.feeder, NoTask(())), steps.whole()


def _truth(task: AnyTask, dataset: Dataset, offset: int, *, required: bool, skip: bool) -> GroundTruth[Any]:
    truth = task.read_labels(dataset, offset)
    if not skip:
        checked(truth.dataset)
    task.check_labels(truth, skip)
    if required and all(label is None for label in truth.labels):
        if unused := truth.dataset.label_warnings[len(dataset.label_warnings) :]:
            raise BittrueError(f"{unused[0]} Or give a --baseline to measure agreement with.")
        raise BittrueError(
            f"{dataset.source} has no labels. Give --labels, or a --baseline to measure agreement with."
        )
    return truth
