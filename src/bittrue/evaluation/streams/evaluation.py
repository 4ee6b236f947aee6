"""`eval` on streams: a model beside its baseline, each with its own state, and against any labels."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from bittrue import tasks
from bittrue.core.errors import BittrueError
from bittrue.core.files import suffix_of
from bittrue.core.progress import track
from bittrue.core.state import stored_pairs
from bittrue.data import Dataset
from bittrue.data.audio.dataset import Streams
from bittrue.engines import Runner, Tensors
from bittrue.engines.runner import content_of
from bittrue.evaluation.options import Options, Source, name_of, runner_options
from bittrue.evaluation.scorer import subject_of
from bittrue.evaluation.streams.running import each_stream
from bittrue.inference.pool import Pool
from bittrue.program import Artifact
from bittrue.tasks import AnyTask, Inference
from bittrue.tasks.drift import Drift, DriftTally
from bittrue.tasks.statistics import Z
from bittrue.verdict import Check, Evidence, Loss, Rule, Verdict
from bittrue.verdict.stored import inherited


@dataclass(frozen=True)
class StreamEvaluation:
    models: list[str]  # the model, and the baseline if there is one
    dataset: Streams = field(repr=False)
    drifts: list[Drift]  # of each output, from the baseline's
    median_ms: list[float]  # of a frame, for each model
    metric: str | None  # this and `values`, one for each model: if there are labels
    values: list[float]
    flips: float | None  # the share of frames whose answer is not the baseline's, if the model has a task
    max_drop: float | None
    min_sqnr: float | None
    stateful: bool  # or it cannot drift
    labelled: int  # frames or streams

    @property
    def drop(self) -> float:
        """Points of the metric that are lost to the baseline; without labels, of answers that change."""
        return 100 * (self.values[-1] - self.values[0] if self.values else self.flips or 0)

    @property
    def loss(self) -> Loss | None:
        """On the labels. Only the answers that changed can have moved the score by chance."""
        if len(self.values) < 2:
            return None
        doubt = 100 * Z * math.sqrt((self.flips or 0) / self.labelled + 1 / self.labelled**2)
        return Loss(str(self.metric), self.drop, self.drop - doubt, labelled=True)

    @property
    def checks(self) -> list[Check]:
        """What can fail: the build's own record; and --max-drop, or else the drift."""
        found, rule = inherited(self.dataset.feeder.facts), Rule(self.max_drop, self.min_sqnr)
        if self.max_drop is not None:
            lost = (
                f"{self.metric} drops {self.drop:.2f} points"
                if self.values
                else f"{self.drop:.2f}% of answers flip"
            )
            found.append(rule.budget(self.drop, lost))
        elif self.drifts and (self.stateful or self.min_sqnr is not None):
            distance = rule.distance([Evidence(drifts=self.drifts)])
            found.append(
                rule.check(
                    distance,
                    self.dataset.extent,
                    "Calibrate on streams like these, or set a limit with --min-sqnr.",
                )
            )
        return found

    @property
    def ok(self) -> bool:
        return Verdict(self.checks).ok

    @property
    def verdict(self) -> str:
        return str(Verdict(self.checks)) if self.checks else f"{self.dataset.extent} were run."

    @property
    def warnings(self) -> list[str]:
        return self.dataset.warnings

    def summary(self) -> dict[str, Any]:
        scores = [
            {"model": model, "median_ms": self.median_ms[i], "value": self.values[i] if self.values else None}
            for i, model in enumerate(self.models)
        ]
        summary: dict[str, Any] = {
            "ok": self.ok,
            "verdict": self.verdict,
            "streams": len(self.dataset.streams),
            "samples": len(self.dataset),
            "frame_seconds": self.dataset.frame_seconds,
            "metric": self.metric,
            **scores[0],
            "warnings": self.warnings,
        }
        if len(scores) > 1:
            drop = None if self.flips is None else self.drop
            agreement = None if self.flips is None else 1 - self.flips
            summary |= {"baseline": scores[1], "drop": drop, "agreement": agreement}
            summary["drift"] = [asdict(drift) for drift in self.drifts]
        return summary


def evaluate_streams(
    source: Source,
    pool: Pool,
    dataset: Streams,
    baseline: Source | None,
    theirs: Options,
    *,
    model: str | None = None,
    scores: str | None = None,
    label_offset: int = 0,
    max_drop: float | None = None,
    min_sqnr: float | None = None,
    timeout: float | None = None,
) -> StreamEvaluation:
    """`pool` runs `source`, of which `model` names one. `theirs` are the baseline's options."""
    labelled, rows = _labelled(dataset, folders=baseline is None)  # folders may only group the recordings
    task = tasks.find_task(replace(subject_of(pool.runner, dataset, scores, timeout), dataset=labelled))
    labels = _labels(task, labelled, label_offset)
    if baseline is None and not labels:
        raise BittrueError(
            f"{dataset.source} has no labels. Give --labels, one a frame, or the float model as --baseline."
        )
    if max_drop is not None and task is None:
        raise BittrueError(f"--max-drop needs a model with {tasks.needs()}. For this one, use --min-sqnr.")
    with ExitStack() as stack:
        pools = [pool]
        if baseline is not None:
            settings = runner_options(_like_the_model(source, model, pool.runner, baseline, theirs))
            pools.append(stack.enter_context(Pool(baseline, settings, pool.workers)))
            _check_ports(pool.runner, pools[1].runner, name_of(baseline))
        tallies = {info.name: DriftTally(info.name) for info in pool.runner.outputs if baseline is not None}
        times: list[list[float]] = [[] for _ in pools]
        answers: list[list[Any]] = [[] for _ in pools]
        runs = zip(
            dataset.streams,
            *(each_stream(p, dataset, timeout=timeout, trim=False) for p in pools),
            strict=True,
        )
        for stream, *each in track(runs, "Streaming", len(dataset.streams)):
            sides = list(map(list, each))
            for name, tally in tallies.items():
                tally.add(*(np.stack([results[name] for results, _ in side]) for side in sides))
            for column, side in enumerate(sides):
                times[column] += [seconds for _, seconds in side]
                frames = [results for results, _ in side]
                if dataset.clips and labelled is not dataset:  # each window has the clip's answer
                    frames = [_mean(frames)] * len(frames)
                answers[column] += _answers(task, dataset, stream.rows, frames)
    return StreamEvaluation(
        [name_of(each) for each in (source, baseline) if each is not None],
        dataset,
        [tally.finish() for tally in tallies.values()],
        [1e3 * float(np.median(each)) for each in times],
        f"{task.metric_name} of {'frames' if labelled is dataset else 'streams'}"
        if task and labels
        else None,
        [_value(task, [each[row] for row in rows], labels) for each in answers] if task and labels else [],
        float(np.mean(list(map(task.distance, *answers)))) if task and baseline is not None else None,
        max_drop,
        min_sqnr,
        bool(pool.runner.states),
        len(labels),
    )


def _labelled(dataset: Streams, *, folders: bool) -> tuple[Dataset, Sequence[int]]:
    """What holds the labels, and the frame that each is for. A stream's own label is for its last frame."""
    own = [stream.entry for stream in dataset.streams if stream.entry.label is not None]
    given = dataset.written.labels is not None
    if dataset.labelled_whole if given else own and (folders or own[0].place or dataset.written.classes):
        return dataset.wholes(), [stream.rows[-1] for stream in dataset.streams]
    return dataset, range(len(dataset))


def _labels(task: AnyTask | None, dataset: Dataset, offset: int) -> Sequence[Any]:
    if task is None:
        if dataset.written.labels is not None:
            raise BittrueError(
                f"labels need a model with {tasks.needs()}. Leave them out, and give a --baseline."
            )
        return ()
    truth = task.read_labels(dataset, offset)
    task.check_labels(truth, False)
    return () if all(label is None for label in truth.labels) else truth.labels


def _mean(frames: Sequence[Tensors]) -> Tensors:
    return {n: np.asarray(np.mean([frame[n] for frame in frames], 0, np.float32)) for n in frames[0]}


def _answers(task: AnyTask | None, dataset: Streams, rows: range, results: list[Tensors]) -> list[Any]:
    pairs = zip(results, rows, strict=True)
    return [task.decode(Inference(each, partial(dataset.read, row))) for each, row in pairs] if task else []


def _value(task: AnyTask, answers: Sequence[Any], labels: Sequence[Any]) -> float:
    """With no interval, which would take the frames for independent."""
    return task.aggregate(list(map(task.score, answers, labels))).value


def _like_the_model(
    source: Source, model: str | None, runner: Runner, baseline: Source, given: Options
) -> Options:
    """An ONNX baseline takes the model's state and shapes, so that they need not be given again."""
    if suffix_of(baseline) != ".onnx" or not runner.states:
        return given
    pairs: Mapping[str, str] = {}
    if suffix_of(source) == ".btm":
        pairs = Artifact.from_bytes(content_of(source)).select(model).pairs
    elif suffix_of(source) == ".onnx":
        from bittrue import graph

        pairs = stored_pairs(graph.as_stored(cast(str, source)).metadata_props)
    shapes = {info.name: info.shape for info in (*runner.inputs, *runner.states) if not given.get("dims")}
    return given | {"state": given.get("state") or pairs or None, "shapes": given.get("shapes") or shapes}


def _check_ports(ours: Runner, theirs: Runner, name: str) -> None:
    for side in ("inputs", "outputs"):
        wanted, found = ({info.name: info.shape for info in getattr(each, side)} for each in (ours, theirs))
        if wanted != found and not (side == "outputs" and wanted.items() <= found.items()):
            raise BittrueError(
                f"{name} has the {side} {found}, and the model {wanted}. "
                "Give the --const, --shape and --state that it was compiled with."
            )
