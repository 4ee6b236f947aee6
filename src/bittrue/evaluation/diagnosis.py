"""Why a score is low: try the usual mistakes on a few samples, and name the one whose cure helps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bittrue.data import Dataset, images
from bittrue.evaluation.evaluation import Evaluation
from bittrue.evaluation.fixes import Cure, cures_for
from bittrue.evaluation.graded import better_recipe
from bittrue.evaluation.scorer import Decoded, Prediction, Scorer
from bittrue.tasks import AnyTask, Finding

_ROUND, _ROUNDS = 16, 12

Groups = dict[bool, list[Prediction]]  # by whether the model got them mostly right


def diagnosed(result: Evaluation, model: Scorer | None) -> list[Finding]:
    """Without a `model` to run, only the labels are suspected."""
    if result.value is None or not result.value < result.presenter.good_enough:
        return []
    finding = result.presenter.label_offset([p.answers[0] for p in result.predictions])
    if finding is None and model is not None:
        finding = (better_recipe if result.task.spatial else _preprocessing)(model, result, result.value)
    return [finding] if finding else []


@dataclass
class _Trial:
    """One cure, tried on the first samples of each group."""

    cure: Cure
    groups: Groups
    marks: dict[bool, list[Any]] = field(default_factory=lambda: {False: [], True: []})
    gains: dict[bool, list[float]] = field(default_factory=lambda: {False: [], True: []})  # of credit

    def gain(self) -> tuple[float, float]:
        """The estimated change of the mean credit, and its standard error."""
        gain = variance = 0.0
        for right, gains in self.gains.items():
            if gains:
                weight = len(self.groups[right]) / sum(map(len, self.groups.values()))
                gain += weight * sum(gains) / len(gains)
                padded = (sum(gains) + (-0.5 if right else 0.5)) / (
                    len(gains) + 1
                )  # as if half a sample more
                square = (sum(g * g for g in gains) + 0.5) / (len(gains) + 1)  # had changed sides
                variance += weight**2 * (square - padded**2) / len(gains)
        return gain, math.sqrt(variance)

    def rise(self, task: AnyTask) -> float:
        """The change of the main metric, if the samples that were tried stand for their groups."""
        pairs = [
            (self.marks[right][index], group[index].sample_stats[0])
            for right, group in self.groups.items()
            for index in (n % len(self.marks[right]) for n in range(len(group)))
        ]
        after, before = (task.aggregate(marks).value for marks in zip(*pairs, strict=True))
        return after - before


def _preprocessing(model: Scorer, result: Evaluation, value: float) -> Finding | None:
    """Colour order, normalization or layout."""
    info, dataset, task = model.feeder.inputs[0], result.dataset, model.task
    if len(model.feeder.inputs) > 1 or images.layout_of(info.shape) is None or model.feeder.whole:
        return None
    groups: Groups = {False: [], True: []}
    for index in np.random.default_rng(0).permutation(result.samples):
        groups[task.sample_value(result.predictions[index].sample_stats[0]) > value].append(
            result.predictions[index]
        )
    samples = [dataset[p.row].feeds[info.name] for p in (groups[False] or groups[True])[:_ROUND]]
    trials = _race(
        model, dataset, [_Trial(cure, groups) for cure in cures_for(dataset, info, samples)], groups
    )
    sure = [trial for trial in trials if trial.gain()[0] > max(2 * trial.gain()[1], 0.02)]
    best = max(sure, key=lambda trial: trial.gain()[0] - 0.04 * trial.cure.compound, default=None)
    if best is None or not (rise := best.rise(task)) > 0:
        return None
    better, tried = min(value + rise, 1), sum(map(len, best.marks.values()))
    effect = f"on {tried} samples, that raises {task.metric_name} from {value:.1%} to about {better:.0%}"
    return Finding(best.cure.cause, f"{best.cure.advice}: {effect}.", better)


def _race(model: Scorer, dataset: Dataset, trials: list[_Trial], groups: Groups) -> list[_Trial]:
    """Cures that show no promise drop out after each round."""
    for number in range(_ROUNDS):
        start = number * _ROUND
        _attempt(model, dataset, trials, False, groups[False][start : start + _ROUND])
        trials = [t for t in trials if sum(t.gains[False]) >= 2 * (number + 1) or start >= len(groups[False])]
        _attempt(model, dataset, trials, True, groups[True][start : start + _ROUND])
        gains = [trial.gain() for trial in trials]
        bar = max([0, *(gain - error for gain, error in gains)])
        doubt = 1.0 if number < 2 or bar else 0.0
        trials = [t for t, (gain, error) in zip(trials, gains, strict=True) if gain + doubt * error > bar]
        if not trials or (number >= 3 and len(trials) == 1 and bar > 3 * trials[0].gain()[1]):
            break
    return trials


def _attempt(
    model: Scorer, dataset: Dataset, trials: Sequence[_Trial], right: bool, chosen: Sequence[Prediction]
) -> None:
    name, task = model.feeder.inputs[0].name, model.task
    samples = [(dataset[p.row].feeds[name], dataset.read(p.row)) for p in chosen] if trials else []

    def answers(trial: _Trial) -> list[Any]:
        change = trial.cure.change
        return model.answer(
            [Decoded({name: np.ascontiguousarray(change(x), x.dtype)}, s) for x, s in samples]
        )[0]

    for trial, found in zip(trials, model.pool.map(answers, trials), strict=True):
        for answer, p in zip(found, chosen, strict=True):
            trial.marks[right].append(mark := task.score(answer, p.label))
            trial.gains[right].append(task.sample_value(mark) - task.sample_value(p.sample_stats[0]))
