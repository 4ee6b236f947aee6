"""Why a score is low: try a fix for each usual mistake, and name the one that helps.

All fixes are tried on a few samples, and those that may still help on twice as many, until one surely does or
none can. Half of the samples are ones that the model got wrong, since only those can show a gain.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.data.feeder import Stored
from bittrue.data.mistakes import Mistake, possible_mistakes
from bittrue.engines import Tensors
from bittrue.evaluation.evaluation import Evaluation
from bittrue.evaluation.scorer import Prediction, Scorer
from bittrue.inference.loop import chunks
from bittrue.tasks import Finding, Inference

# The samples tried so far, and the standard errors by which a fix may then trail and stay in.
_ROUNDS = ((8, 2), (16, 2), (32, 1.5), (64, 1), (128, 0.5), (256, 0.5), (384, 0.5))
_WORTHWHILE = 0.015  # of a sample's mean score
_HELD = 16  # decoded samples at a time

Groups = Sequence[Sequence[Prediction]]  # those that the model got mostly wrong, and mostly right


def diagnose(result: Evaluation, model: Scorer | None) -> list[Finding]:
    """Without a `model` to run, only the labels are suspected."""
    if result.value is None or not result.value < result.presenter.good_enough:
        return []
    finding = result.presenter.label_offset([p.answers[0] for p in result.predictions])
    if finding is None and model is not None:
        finding = _best_fix(model, result, result.value)
    return [finding] if finding else []


@dataclass
class _Trial:
    """One fix, tried on the first samples of each group."""

    mistake: Mistake
    model: Scorer  # with another recipe or task, if that is the fix
    groups: Groups
    prior: float  # the squared change of one more sample, which keeps a few alike gains from seeming certain
    sample_stats: tuple[list[Any], ...] = field(default_factory=lambda: ([], []))
    gains: tuple[list[float], ...] = field(default_factory=lambda: ([], []))
    refuted: bool = False

    def attempt(self, samples: Sequence[tuple[int, Prediction, Stored, Tensors]]) -> None:
        """On more samples: each one's group, prediction, stored form and feeds."""
        task = self.model.task
        outputs = self.model.outputs((p.row, self._feeds(stored, feeds)) for _, p, stored, feeds in samples)
        for (group, p, stored, _), (tensors, _) in zip(samples, list(outputs), strict=True):
            try:
                answer = task.decode(Inference(tensors, itertools.repeat(stored).__next__))
            except BittrueError:  # on the wrong input, a model may give impossible values
                self.refuted = True
                return
            stats = task.score(answer, p.label)
            self.sample_stats[group].append(stats)
            self.gains[group].append(task.sample_value(stats) - task.sample_value(p.sample_stats[0]))

    @property
    def gain(self) -> float:
        """The estimated change of a sample's mean score."""
        return sum(weight * float(gains.mean()) for weight, gains in self._strata())

    @property
    def error(self) -> float:
        """The standard error of `gain`."""
        return math.sqrt(sum(w**2 * (g.var() + self.prior / len(g)) / len(g) for w, g in self._strata()))

    def rise(self) -> float:
        """The change of the main metric, if the samples that were tried stand for their groups."""
        pairs = [
            (tried[n % len(tried)], group[n % len(tried)].sample_stats[0])
            for tried, group in zip(self.sample_stats, self.groups, strict=True)
            for n in range(len(group))
        ]
        task = self.model.task
        after, before = (task.aggregate(side).value for side in zip(*pairs, strict=True))
        return after - before

    def _feeds(self, stored: Stored, usual: Tensors) -> Tensors:
        if (undo := self.mistake.undo) is None:
            return self.model.feeder(stored)
        return {name: np.ascontiguousarray(undo(x), x.dtype) for name, x in usual.items()}

    def _strata(self) -> Iterator[tuple[float, Any]]:
        total = sum(map(len, self.groups))
        return (
            (len(group) / total, np.array(g)) for group, g in zip(self.groups, self.gains, strict=True) if g
        )


def _best_fix(model: Scorer, result: Evaluation, value: float) -> Finding | None:
    task, dataset = model.task, result.dataset
    shuffled = [result.predictions[i] for i in np.random.default_rng(0).permutation(len(result.predictions))]
    scores = np.array([task.sample_value(p.sample_stats[0]) for p in shuffled])
    groups = [
        list(itertools.compress(shuffled, side)) for side in (scores <= scores.mean(), scores > scores.mean())
    ]
    turns = itertools.zip_longest(*([(number, p) for p in group] for number, group in enumerate(groups)))
    order = list(filter(None, itertools.chain.from_iterable(turns)))
    # An answer that is right or wrong can only change wholly. Others change by about a tenth, and that
    # smaller prior calls for more standard errors.
    prior, significant = (0.5, 2.0) if np.isin(scores, (0, 1)).all() else (0.01, 2.5)
    trials = [
        _Trial(Mistake(cause, advice), Scorer(model.pool, feeder, other), groups, prior)
        for cause, advice, feeder, other in result.presenter.alternatives()
    ]
    mistakes = possible_mistakes(dataset, [p.row for _, p in order[:_HELD]])
    trials += [_Trial(mistake, model, groups, prior) for mistake in mistakes]
    done = 0
    for count, margin in _ROUNDS:
        if not trials or not (chosen := order[done:count]):
            break
        with ThreadPoolExecutor(model.pool.threads) as executor:
            for part in chunks(chosen, _HELD):
                samples = [(g, p, stored := dataset.read(p.row), model.feeder(stored)) for g, p in part]
                list(executor.map(_Trial.attempt, trials, itertools.repeat(samples)))
        done += len(chosen)
        trials = [trial for trial in trials if not trial.refuted]
        bar = max([_WORTHWHILE, *(trial.gain - 2 * trial.error for trial in trials)])
        trials = [trial for trial in trials if trial.gain + margin * trial.error >= bar]
        if done >= 32 and len(trials) == 1 and trials[0].gain > 4 * trials[0].error:
            break
    sure = [trial for trial in trials if trial.gain > max(significant * trial.error, _WORTHWHILE)]
    best = max(sure, key=lambda t: t.gain - max(_WORTHWHILE, t.error) * t.mistake.parts, default=None)
    if best is None or not (rise := best.rise()) > 0:
        return None
    better = min(value + rise, 1)
    effect = f"on {done} samples, that raises {task.metric_name} from {value:.1%} to about {better:.0%}"
    return Finding(best.mistake.cause, f"{best.mistake.advice}: {effect}.", better)
