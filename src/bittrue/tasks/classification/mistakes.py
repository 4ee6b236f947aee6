"""Where a classifier goes wrong."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bittrue.tasks.classification.ranking import Ranking
from bittrue.tasks.statistics import Paired, wilson
from bittrue.tasks.values import Finding, GroundTruth


@dataclass(frozen=True)
class ClassScore:
    label: int
    name: str
    samples: int
    top1: float
    mistaken_for: int | None


def worst_classes(answers: Sequence[Ranking], truth: GroundTruth[int], count: int = 5) -> list[ClassScore]:
    """Those that are most surely bad: by the upper end of the interval, so that one miss is not first."""
    bests: dict[int, list[int | None]] = defaultdict(list)
    for answer, label in zip(answers, truth.labels, strict=True):
        if label is not None:
            bests[label].append(answer.best)
    scores = []
    for label in sorted(bests, key=lambda c: (wilson(bests[c].count(c), len(bests[c]))[1], c)):
        if wrong := Counter(best for best in bests[label] if best != label):
            n, usual = len(bests[label]), wrong.most_common()[0][0]
            scores.append(ClassScore(label, truth.class_name(label), n, 1 - wrong.total() / n, usual))
    return scores[:count]


def label_offset(answers: Sequence[Ranking], truth: GroundTruth[int], classes: int) -> Finding | None:
    """The answers are at a steady distance from the labels, and the labels fit the model when so moved."""
    pairs = [(a.best, label) for a, label in zip(answers, truth.labels, strict=True) if label is not None]
    shifts = Counter(best - label for best, label in pairs if best is not None)
    fitting = [s for s in (1, -1, -truth.offset or 1) if all(0 <= label + s < classes for _, label in pairs)]
    if not fitting or truth.dataset.named:  # names allow only one offset
        return None
    shift = max(fitting, key=shifts.__getitem__)
    paired = Paired(0, shifts[shift], shifts[0], len(pairs) - shifts[shift] - shifts[0])
    if paired.difference < 0.2 or paired.gained < 2 * paired.lost or paired.gained < 3:
        return None
    top1, offset = shifts[shift] / len(pairs), truth.offset + shift
    message = f"The label offset looks wrong: with --label-offset {offset}, top-1 would be {top1:.1%}."
    return Finding("label offset", message, top1)
