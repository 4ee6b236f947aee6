"""A classifier's answers for people, and where it goes wrong."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from bittrue.tasks.presenter import Finding, Presenter, ReportTable
from bittrue.tasks.statistics import wilson

if TYPE_CHECKING:
    from bittrue.tasks.classification.task import Classification, Ranking  # noqa: F401 - the base names it


@dataclass(frozen=True)
class ClassScore:
    label: int
    name: str
    samples: int
    top1: float
    mistaken_for: int | None


class ClassPresenter(Presenter["Classification"]):
    def describe(self, answer: "Ranking") -> str:
        return self.ground_truth.class_name(answer.best)

    def records(self, answer: "Ranking", row: int) -> list[dict[str, Any]]:
        top = [
            {"class": c, "name": self.ground_truth.class_name(c), "score": x if math.isfinite(x) else None}
            for c, x in zip(answer.top, answer.scores, strict=True)
        ]
        return [{**(top[0] if top else dict.fromkeys(("class", "name", "score"))), "top": top}]

    def warnings(self, model: str, answers: Sequence["Ranking"]) -> list[str]:
        bests = Counter(answer.best for answer in answers)
        if nans := bests[None]:
            return [f"{model} gave NaN scores for {nans} samples, which count as wrong."]
        if len(bests) == 1 and len(answers) >= 10 and len(set(self.ground_truth.labels)) > 1:
            return [f"{model} gave class {answers[0].best} for every sample."]
        return []

    def details(self, answers: Sequence["Ranking"]) -> tuple[dict[str, Any], list[ReportTable]]:
        worst, name = self.worst_classes(answers), self.ground_truth.class_name
        rows = [(c.name, c.samples, f"{c.top1:.0%}", name(c.mistaken_for)) for c in worst]
        table = ReportTable("Worst classes", ("Class", ">Samples", ">Top-1", "Most often taken for"), rows)
        return {"worst_classes": list(map(asdict, worst))}, [table] if rows else []

    def worst_classes(self, answers: Sequence["Ranking"], count: int = 5) -> list[ClassScore]:
        """Ordered by the upper end of their intervals, so that a class with one sample is not first."""
        bests: dict[int, list[int | None]] = defaultdict(list)
        for answer, label in self.ground_truth.paired_with(answers):
            bests[label].append(answer.best)
        scores = []
        for c in sorted(bests, key=lambda c: (wilson(bests[c].count(c), len(bests[c]))[1], c)):
            if wrong := Counter(best for best in bests[c] if best != c):
                n, usual = len(bests[c]), wrong.most_common()[0][0]
                scores.append(ClassScore(c, self.ground_truth.class_name(c), n, 1 - wrong.total() / n, usual))
        return scores[:count]

    def label_offset(self, answers: Sequence["Ranking"]) -> Finding | None:
        """Found if the answers are at a steady distance from the labels, which still fit when moved."""
        pairs, offset = self.ground_truth.paired_with(answers), self.ground_truth.offset
        hits = Counter(answer.best - label for answer, label in pairs if answer.best is not None)
        classes = range(self.task.classes)
        fitting = [by for by in (1, -1, -offset or 1) if all(label + by in classes for _, label in pairs)]
        if not fitting or self.ground_truth.dataset.named:  # names allow only one offset
            return None
        shift = max(fitting, key=hits.__getitem__)
        if (hits[shift] - hits[0]) / len(pairs) < 0.2 or hits[shift] < max(2 * hits[0], 3):
            return None
        top1 = hits[shift] / len(pairs)
        fix = f"with --label-offset {offset + shift}, top-1 would be {top1:.1%}"
        return Finding("label offset", f"The label offset looks wrong: {fix}.", top1)
