"""What `evaluate` returns: the predictions, and the figures that follow from them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bittrue.data import Dataset
from bittrue.data.labels import short_name
from bittrue.validate.scoring.scoring import Prediction
from bittrue.validate.scoring.statistics import Paired, wilson


@dataclass(frozen=True)
class Score:
    """One model's figures. Accuracies are fractions, and None without labels."""

    model: str
    top1: float | None
    top5: float | None
    top1_interval: tuple[float, float] | None
    top5_interval: tuple[float, float] | None
    median_ms: float  # inference alone
    p90_ms: float

    @staticmethod
    def of(model: str, predictions: Sequence[Prediction], column: int) -> "Score":
        times = [p.answers[column].ms for p in predictions]
        timing = percentile(times, 50), percentile(times, 90)
        if predictions[0].label is None:
            return Score(model, None, None, None, None, *timing)
        n = len(predictions)
        top1 = sum(p.answers[column].best == p.label for p in predictions)
        top5 = sum(p.label in p.answers[column].top for p in predictions)
        return Score(model, top1 / n, top5 / n, wilson(top1, n), wilson(top5, n), *timing)


@dataclass(frozen=True)
class ClassScore:
    label: int
    name: str
    samples: int
    top1: float
    mistaken_for: int | None


@dataclass(frozen=True)
class Finding:
    """A usual mistake whose correction raises the score."""

    cause: str  # "label offset", "color order", "normalization" or "layout"
    message: str
    top1: float  # expected with the correction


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

    @property
    def samples(self) -> int:
        return len(self.predictions)

    @cached_property
    def scores(self) -> list[Score]:
        return [Score.of(model, self.predictions, column) for column, model in enumerate(self.models)]

    @property
    def top1(self) -> float | None:
        return self.scores[0].top1

    @property
    def top5(self) -> float | None:
        return self.scores[0].top5

    @property
    def baseline(self) -> Score | None:
        return self.scores[1] if len(self.models) > 1 else None

    @property
    def decode_ms(self) -> float:
        return percentile((p.decode_ms for p in self.predictions), 50)

    @property
    def flips(self) -> list[Prediction]:
        """The samples whose best class differs from the baseline's."""
        return [p for p in self.predictions if p.answers[0].best != p.answers[-1].best]

    @cached_property
    def paired(self) -> Paired | None:
        if self.baseline is None or self.top1 is None:
            return None
        counts = Counter(tuple(answer.best == p.label for answer in p.answers) for p in self.predictions)
        return Paired(counts[True, True], counts[True, False], counts[False, True], counts[False, False])

    @property
    def drop(self) -> float:
        """Points of top-1 lost to the baseline. Without labels, every flip counts as a loss."""
        lost = self.paired.lost - self.paired.gained if self.paired else len(self.flips)
        return 100 * lost / self.samples

    @property
    def ok(self) -> bool:
        return self.max_drop is None or self.drop <= self.max_drop

    def class_name(self, number: int | None) -> str:
        if number is None:
            return "none"
        label, names = number - self.label_offset, self.dataset.classes
        return short_name(names[label]) if 0 <= label < len(names) else str(number)

    def worst_classes(self, count: int = 5) -> list[ClassScore]:
        """Those that are most surely bad: by the upper end of the interval, so that one miss is not first."""
        answers: dict[int, list[int | None]] = defaultdict(list)
        for p in self.predictions:
            if p.label is not None:
                answers[p.label].append(p.answers[0].best)
        scores = []
        for label in sorted(answers, key=lambda c: (wilson(answers[c].count(c), len(answers[c]))[1], c)):
            if wrong := Counter(best for best in answers[label] if best != label):
                n = len(answers[label])
                scores.append(
                    ClassScore(
                        label, self.class_name(label), n, 1 - wrong.total() / n, wrong.most_common()[0][0]
                    )
                )
        return scores[:count]

    @property
    def warnings(self) -> list[str]:
        found = [finding.message for finding in self.diagnosis]
        for column, model in enumerate(self.models):
            bests = Counter(p.answers[column].best for p in self.predictions)
            if nans := bests[None]:
                found.append(f"{model} gave NaN scores for {nans} samples, which count as wrong.")
            elif len(bests) == 1 and self.samples >= 10 and len({p.label for p in self.predictions}) > 1:
                found.append(f"{model} gave class {min(map(str, bests))} for every sample.")
        if self.unreadable:
            found.append(f"{len(self.unreadable)} unreadable samples are left out of the score.")
        return found

    def summary(self) -> dict[str, Any]:
        summary = {
            "ok": self.ok,
            "samples": self.samples,
            **asdict(self.scores[0]),
            "decode_ms": self.decode_ms,
            "seconds": self.seconds,
            "resumed": self.resumed,
            "worst_classes": [asdict(score) for score in self.worst_classes()],
            "unreadable": [{"name": p.name, "error": p.error} for p in self.unreadable],
            "diagnosis": [asdict(finding) for finding in self.diagnosis],
            "warnings": self.warnings,
        }
        if self.baseline:
            summary |= {"baseline": asdict(self.baseline), "flips": len(self.flips), "drop": self.drop}
        if paired := self.paired:
            figures = {key: getattr(paired, key) for key in ("difference", "interval", "p_value", "sentence")}
            summary["paired"] = asdict(paired) | figures
        return summary


def percentile(values: Iterable[float], rank: float) -> float:
    known = [value for value in values if not math.isnan(value)]
    return float(np.percentile(known, rank)) if known else math.nan
