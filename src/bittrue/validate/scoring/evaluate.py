"""`eval`: a classifier's accuracy, alone or beside a baseline."""

import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Unpack

from bittrue.data import Data
from bittrue.data.dataset import SampleError
from bittrue.data.labels import Labels
from bittrue.errors import BittrueError
from bittrue.files import StrPath, refuse_overwrite, suffix_of
from bittrue.text import printable
from bittrue.validate.options import (
    Options,
    Source,
    content_of,
    name_of,
    open_data,
    runner_options,
)
from bittrue.validate.running.pool import Pool, chunks
from bittrue.validate.scoring import diagnosis
from bittrue.validate.scoring.baseline import baseline_classifier, inherited_options
from bittrue.validate.scoring.checks import class_numbers
from bittrue.validate.scoring.evaluation import Evaluation
from bittrue.validate.scoring.meter import Meter
from bittrue.validate.scoring.predictions import PredictionsFile, fingerprint, resumed
from bittrue.validate.scoring.returned import open_returned, with_returned
from bittrue.validate.scoring.scoring import Classifier, Prediction, Task, predict, read_task

_CLUSTER_CHUNK = 8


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
    predictions: StrPath | None = None,
    resume: bool = False,
    skip_unreadable: bool = False,
    diagnose: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    results: Data | None = None,
    dtype: str = "float32",
    **options: Unpack[Options],
) -> Evaluation:
    """Score the model on labelled samples; docs/validation.md describes the arguments.

    With `results`, the model is not run: those are its scores for each sample, as a chip returned them.
    """
    for conflict, message in [
        (max_drop is not None and baseline is None, "--max-drop is measured from a --baseline. Give one."),
        (resume and predictions is None, "--resume continues a --predictions file. Name it."),
        (scheduler and options.get("via"), "--via runs on one device, not on a cluster. Leave out one."),
        (results is not None and (resume or scheduler), "--results goes without --resume and --scheduler."),
    ]:
        if conflict:
            raise BittrueError(message)
    start = time.perf_counter()
    with ExitStack() as stack:
        local = 1 if scheduler else workers
        models = [(source, runner_options(options))]
        pool = stack.enter_context(Pool(*models[0], local))
        dataset = open_data(
            data, pool.runner, options, labels=labels, classes=classes, check=not skip_unreadable
        )
        classifiers = [Classifier.of(pool, dataset.feeder, scores, options.get("timeout"), name_of(source))]
        if baseline is not None:
            theirs = inherited_options(baseline, options) | (baseline_options or {})
            models.append((baseline, runner_options(theirs)))
            other = stack.enter_context(Pool(*models[1], pool.workers))
            classifiers.append(
                baseline_classifier(
                    other, name_of(baseline), classifiers[0], theirs.get("preprocess"), scores
                )
            )
        truth = class_numbers(
            dataset, classifiers[0].classes, label_offset, baseline is None, skip_unreadable
        )
        returned = (
            None
            if results is None
            else open_returned(results, dtype, classifiers[0], dataset, options.get("limit"))
        )

        log = None if predictions is None else PredictionsFile(predictions, len(models))
        if log:
            refuse_overwrite(
                log.path, source, baseline, *dataset.paths, *(returned.paths if returned else ())
            )
        setup = fingerprint(models, classifiers) if log else b""

        def read(rows: Sequence[int]) -> list[Task]:
            return [read_task(dataset, row, truth[row], setup) for row in rows]

        done = resumed(log, read, len(dataset)) if log and resume else {}
        kept, todo = len(done), [row for row in range(len(dataset)) if row not in done]
        size = max(classifier.feeder.batch for classifier in classifiers)
        if scheduler:
            from bittrue.validate.scoring.cluster import Shipment, predict_on

            shipments = [
                Shipment(content_of(model), suffix_of(model), settings, c.feeder, c.output, c.timeout)
                for (model, settings), c in zip(models, classifiers, strict=True)
            ]
            stream = predict_on(scheduler, shipments, map(read, chunks(todo, max(size, _CLUSTER_CHUNK))))
        else:
            running = classifiers if returned is None else classifiers[1:]
            stream = pool.map(
                lambda rows: with_returned(predict(running, read(rows)), returned), chunks(todo, size)
            )
        _collect(stack.enter_context(closing(stream)), done, len(dataset), log, skip_unreadable)

        ordered = [done[row] for row in range(len(dataset))]
        if log:
            log.write(ordered)
        scored, unreadable = [p for p in ordered if not p.error], [p for p in ordered if p.error]
        if not scored:
            raise BittrueError(f"no sample of {dataset.source} can be read. The first: {unreadable[0].error}")
        names = [
            name_of(source if results is None else results),
            *(name_of(model) for model, _ in models[1:]),
        ]
        seconds = time.perf_counter() - start
        result = Evaluation(names, dataset, scored, unreadable, label_offset, max_drop, seconds, kept)
        if diagnose and result.top1 is not None and result.top1 < diagnosis.GOOD_ENOUGH:
            finding = diagnosis.label_offset(scored, label_offset)
            if finding is None and returned is None:
                finding = diagnosis.preprocessing(classifiers[0], dataset, scored)
            result = replace(result, diagnosis=[finding] if finding else [])
    return result


def _collect(
    stream: Iterable[list[Prediction]],
    done: dict[int, Prediction],
    total: int,
    log: PredictionsFile | None,
    skip: bool,
) -> None:
    try:
        with Meter(total) as meter:
            meter.add(done.values())
            for predictions in stream:
                for prediction in predictions:
                    if prediction.error and not skip:
                        raise SampleError(f"{prediction.error} Or pass --skip-unreadable.")
                if log:
                    log.append(predictions, done.values())
                done.update((prediction.row, prediction) for prediction in predictions)
                meter.add(predictions)
    except (BittrueError, KeyboardInterrupt):
        if log and done:
            print(
                f"{printable(log.path)} keeps {len(done)} predictions. Continue with --resume.",
                file=sys.stderr,
            )
        raise
