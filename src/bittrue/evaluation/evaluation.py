"""What `evaluate` returns: the predictions, and the figures that follow from them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bittrue.data import Dataset
from bittrue.evaluation.scorer import Prediction
from bittrue.tasks import AnyTask, Finding, GroundTruth, Metrics, Presenter, ReportTable, Task
from bittrue.tasks.drift import Drift
from bittrue.tasks.statistics import Estimate, PairedTest, Z, heading
from bittrue.verdict import Check, Evidence, Loss, Rule, Verdict
from bittrue.verdict.stored import inherited

Figures = list[dict[str, Any]]  # a row for each class


class NoTask(Task[Any, Any, Any]):
    """For a model whose outputs are only compared with the baseline's. It has no labels and no answers."""

    metrics = {}  # noqa: RUF012

    def decode(self, inference: object) -> None:
        return None

    def distance(self, answer: None, reference: None) -> float:
        return 0

    def read_labels(self, dataset: Dataset, offset: int) -> GroundTruth[Any]:
        return GroundTruth.unlabelled(dataset)


@dataclass(frozen=True)
class Score:
    """One model's figures. Each key of its summary, such as `top1` or `top1_interval`, is an attribute."""

    model: str
    metrics: Mapping[str, Estimate | None]  # None without labels
    median_ms: float  # inference alone
    p90_ms: float

    @property
    def value(self) -> float | None:
        """The task's main metric."""
        estimate = next(iter(self.metrics.values()), None)
        return estimate.value if estimate else None

    def summary(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "value": self.value,
            **{key: estimate and estimate.value for key, estimate in self.metrics.items()},
            **{f"{key}_interval": estimate and estimate.interval for key, estimate in self.metrics.items()},
            "median_ms": self.median_ms,
            "p90_ms": self.p90_ms,
        }

    def __getattr__(self, name: str) -> Any:
        if name.removesuffix("_interval") not in vars(self).get("metrics", ()):
            raise AttributeError(name)
        return self.summary()[name]


@dataclass(frozen=True)
class Evaluation:
    models: list[str]  # the model, and the baseline if there is one
    dataset: Dataset = field(repr=False)
    predictions: list[Prediction] = field(repr=False)
    unreadable: list[Prediction]
    label_offset: int
    max_drop: float | None
    seconds: float
    resumed: int
    diagnosis: list[Finding] = field(default_factory=list)
    _: KW_ONLY
    task: AnyTask
    drifts: Sequence[Drift] = ()  # of each output from the baseline's, if the samples have several steps
    min_sqnr: float | None = None
    stateful: bool = False  # or it cannot drift
    caveat: str | None = None  # the engine's, such as that it is a simulator

    @property
    def samples(self) -> int:
        """The rows that were run. A stream counts as its frames."""
        return len(self.dataset.steps) - len(self.unreadable)

    @property
    def has_intervals(self) -> bool:
        """The frames of one stream are not independent, so their score has no interval."""
        return self.dataset.independent and bool(self.task.metrics)

    @property
    def metric(self) -> str | None:
        """The main metric's name, if there are labels."""
        return self.task.metric_name + self.dataset.scored_unit if self.labelled else None

    @property
    def labelled(self) -> bool:
        return self.predictions[0].label is not None

    @cached_property
    def truth(self) -> GroundTruth[Any]:
        """That of the predictions."""
        return GroundTruth(self.dataset, [p.label for p in self.predictions], self.label_offset)

    @cached_property
    def presenter(self) -> Presenter[Any]:
        return self.task.presenter(self.truth)

    @cached_property
    def _metrics(self) -> list[Metrics]:
        return [self.task.aggregate(self._sample_stats(column)) for column in range(len(self.models))]

    @cached_property
    def scores(self) -> list[Score]:
        scores = []
        for column, model in enumerate(self.models):
            times = [p.ms[column] for p in self.predictions]
            metrics: Mapping[str, Estimate | None] = dict.fromkeys(self.task.metrics)
            if self.labelled and self.has_intervals:
                metrics = self._metrics[column].estimates()
            elif self.labelled:
                values = self._metrics[column].values
                metrics = {key: Estimate(value, (math.nan, math.nan)) for key, value in values.items()}
            scores.append(Score(model, metrics, percentile(times, 50), percentile(times, 90)))
        return scores

    @property
    def value(self) -> float | None:
        """The task's main metric."""
        return self.scores[0].value

    @property
    def baseline(self) -> Score | None:
        return self.scores[1] if len(self.models) > 1 else None

    @property
    def decode_ms(self) -> float:
        return percentile((p.decode_ms for p in self.predictions), 50)

    @property
    def flips(self) -> list[Prediction]:
        """The samples whose answer differs from the baseline's, the furthest first."""
        moved = (
            index for index, distance in enumerate(self._distances) if distance > self.presenter.noticeable
        )
        return [self.predictions[index] for index in sorted(moved, key=lambda index: -self._distances[index])]

    @cached_property
    def paired(self) -> PairedTest | None:
        testable = self.baseline and self.labelled and self.has_intervals
        return self._metrics[0].compare(self._metrics[1], self.task.metric_name) if testable else None

    @property
    def drop(self) -> float:
        """Points of the main metric lost to the baseline. Without labels, the task's estimate."""
        return self.loss.points if self.loss else self.task.policy.points_lost(self._mean_distance)

    @property
    def loss(self) -> Loss | None:
        """On the labels."""
        if paired := self.paired:
            return Loss(str(self.metric), paired.drop, -100 * paired.interval[1], labelled=True)
        if not self.baseline or self.value is None or self.baseline.value is None:
            return None
        # Only the answers that changed can have moved the score by chance.
        drop, count = 100 * (self.baseline.value - self.value), len(self.predictions)
        margin = 100 * Z * math.sqrt(self._mean_distance / count + 1 / count**2)
        return Loss(str(self.metric), drop, drop - margin, labelled=True)

    @property
    def ok(self) -> bool:
        return Verdict(self.checks).ok

    @property
    def verdict(self) -> str:
        return str(Verdict(self.checks)) if self.checks else f"{self.dataset.steps.extent} were run."

    @property
    def checks(self) -> list[Check]:
        """What can fail: the build's own record; and --max-drop, or else the drift."""
        found, rule = inherited(self.dataset.feeder.facts), Rule(self.max_drop, self.min_sqnr)
        if self.max_drop is None:
            if self.drifts and (self.stateful or self.min_sqnr is not None):
                way_out = "Calibrate on streams like these, or set a limit with --min-sqnr."
                distance = rule.distance([Evidence(drifts=self.drifts)])
                found.append(rule.check(distance, self.dataset.steps.extent, way_out))
            return found
        lost = f"{self.drop:.2f}% of answers flip"
        if self.likeness:
            lost = (
                f"the answers have moved by what may cost {self.drop:.2f} points of {self.task.metric_name}"
            )
        if self.loss:
            lost = f"{self.metric} drops {self.drop:.2f} points"
        return [*found, rule.budget(self.drop, lost)]

    @property
    def tables(self) -> list[ReportTable]:
        return [*self._details[1], *_class_tables(self.classes, self.task)]

    @cached_property
    def classes(self) -> list[dict[str, Any]]:
        """The figures of each class, with the baseline's beside them."""
        if not self.labelled:
            return []
        sides = [self.presenter.per_class(self._sample_stats(column)) for column in range(len(self.models))]
        return _beside_baseline(sides, self.task)

    @property
    def agreement(self) -> float | None:
        """How much of the baseline's answers the model keeps, from 0 to 1."""
        return 1 - self._mean_distance if self.baseline and self.task.metrics else None

    @property
    def likeness(self) -> str:
        """The task's own sentence on the agreement, if it has one."""
        return self.presenter.agreement(self._distances) if self.baseline else ""

    @property
    def warnings(self) -> list[str]:
        found = [*(finding.message for finding in self.diagnosis), *self.dataset.warnings]
        for column, model in enumerate(self.models):
            found += self.presenter.warnings(model, self._answers(column))
        if self.unreadable:
            found.append(f"{len(self.unreadable)} unreadable samples are left out of the score.")
        if self.caveat:
            found.append(self.caveat)
        return list(dict.fromkeys(found))

    def summary(self) -> dict[str, Any]:
        findings = [
            {"cause": f.cause, "message": f.message, self.task.metric: f.value} for f in self.diagnosis
        ]
        summary = {
            "ok": self.ok,
            "verdict": self.verdict,
            "samples": self.samples,
            "streams": len(self.dataset.steps.lengths),
            "frame_seconds": self.dataset.steps.frame_seconds,
            "recipe_origin": self.dataset.recipe_origin,
            "metric": self.metric,
            **self.scores[0].summary(),
            "decode_ms": self.decode_ms,
            "seconds": self.seconds,
            "resumed": self.resumed,
            **self._details[0],
            "unreadable": [{"name": p.name, "error": p.error} for p in self.unreadable],
            "diagnosis": findings,
            "warnings": self.warnings,
        }
        if self.classes:
            summary["per_class"] = self.classes
        if self.baseline:
            drop = None if self.agreement is None else self.drop
            summary |= {"baseline": self.baseline.summary(), "flips": len(self.flips), "drop": drop}
            summary |= {"agreement": self.agreement, "drift": [asdict(drift) for drift in self.drifts]}
        if self.paired:
            summary["paired"] = self.paired.summary()
        return summary

    def _answers(self, column: int) -> list[Any]:
        return [p.answers[column] for p in self.predictions]

    def _sample_stats(self, column: int) -> list[Any]:
        return [p.sample_stats[column] for p in self.predictions]

    @cached_property
    def _distances(self) -> list[float]:
        return [self.task.distance(*p.answers) for p in self.predictions] if len(self.models) > 1 else []

    @property
    def _mean_distance(self) -> float:
        return sum(self._distances) / len(self.predictions)

    @cached_property
    def _details(self) -> tuple[dict[str, Any], list[ReportTable]]:
        return self.presenter.details(self._answers(0))

    @property
    def top1(self) -> float | None:
        """For a classifier. Any task's metrics are attributes of `scores[0]`."""
        return getattr(self.scores[0], "top1", None)

    @property
    def top5(self) -> float | None:
        return getattr(self.scores[0], "top5", None)


def percentile(values: Iterable[float], rank: float) -> float:
    known = [value for value in values if not math.isnan(value)]
    return float(np.percentile(known, rank)) if known else math.nan


def _beside_baseline(sides: Sequence[Figures], task: AnyTask) -> Figures:
    """The model's rows. Each gets the baseline's metrics, if that has the class."""
    theirs = {row["class"]: row for side in sides[1:] for row in side}
    return [
        row | {"baseline": {k: v for k, v in theirs[row["class"]].items() if k in task.metrics}}
        if row["class"] in theirs
        else row
        for row in sides[0]
    ]


def _class_tables(rows: Figures, task: AnyTask) -> list[ReportTable]:
    """The classes of which the labels have most come first."""
    if not rows:
        return []
    metrics = [key for key in task.metrics if key in rows[0]]
    amount = next(key for key in rows[0] if key not in ("class", "name", *metrics))
    beside = [task.metric] if any("baseline" in row for row in rows) else []
    headers = ["Class", f">{amount.capitalize()}", *(f">{heading(task.metrics[key])}" for key in metrics)]
    cells = [
        [
            row["name"],
            f"{row[amount]:,}",
            *(f"{row[key]:.1%}" for key in metrics),
            *(f"{row['baseline'][key]:.1%}" if "baseline" in row else "-" for key in beside),
        ]
        for row in sorted(rows, key=lambda row: -row[amount])
    ]
    return [
        ReportTable("Classes", [*headers, *(f">Baseline's {task.metrics[key]}" for key in beside)], cells)
    ]
