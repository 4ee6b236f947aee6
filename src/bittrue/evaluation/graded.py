"""The diagnosis of a detector or a segmenter, whose answer to each image is partly right.

Each usual mistake's cure is another recipe. All are tried on a few images, and those that may still help
on twice as many, until one surely does or none can.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from bittrue.data import PRESETS, Recipe, images
from bittrue.evaluation.evaluation import Evaluation
from bittrue.evaluation.scorer import Decoded, Prediction, Scorer
from bittrue.tasks import Finding
from bittrue.tasks.spatial import SpatialTask

_ROUNDS = (4, 8, 16, 32, 64, 128, 256)  # images so far
_WORTHWHILE = 0.015  # of an image's mean score
_LETTERBOXES: dict[bool | Literal["top-left"], str] = {False: "false", True: "true", "top-left": '"top-left"'}


class _Cure(NamedTuple):
    cause: str
    advice: str
    recipe: Recipe
    changes: int = 1


@dataclass
class _Trial:
    cure: _Cure
    model: Scorer
    marks: list[Any] = field(default_factory=list)
    gains: list[float] = field(default_factory=list)

    @property
    def gain(self) -> float:
        return float(np.mean(self.gains))

    @property
    def error(self) -> float:
        """Of the gain, as if one more image had changed by a tenth."""
        return math.sqrt(float(np.square(np.array(self.gains) - self.gain).sum()) + 0.01) / len(self.gains)

    def attempt(self, result: Evaluation, chosen: Sequence[Prediction]) -> None:
        stored, task = [result.dataset.read(p.row) for p in chosen], self.model.task
        answers = self.model.answer([Decoded(self.model.feeder(each), each) for each in stored])[0]
        for answer, p in zip(answers, chosen, strict=True):
            self.marks.append(mark := task.score(answer, p.label))
            self.gains.append(task.sample_value(mark) - task.sample_value(p.sample_stats[0]))


def better_recipe(model: Scorer, result: Evaluation, value: float) -> Finding | None:
    task, order = model.task, np.random.default_rng(0).permutation(result.samples)
    predictions = [result.predictions[index] for index in order[: _ROUNDS[-1]]]
    if result.dataset.read(predictions[0].row).image is None:
        return None
    trials, done = list(_trials(model, result)), 0
    for count in _ROUNDS:
        if not trials or not (chosen := predictions[done:count]):
            break
        list(model.pool.map(lambda trial: trial.attempt(result, chosen), trials))
        bar, done = max(_WORTHWHILE, *(t.gain - 2 * t.error for t in trials)), done + len(chosen)
        trials = [t for t in trials if t.gain + (2 if done < 32 else 1.5) * t.error >= bar]
        if done >= 32 and len(trials) == 1 and trials[0].gain > 3 * trials[0].error:
            break
    sure = [trial for trial in trials if trial.gain > max(2.5 * trial.error, _WORTHWHILE)]
    if not sure:
        return None
    best = max(sure, key=lambda trial: trial.gain - _WORTHWHILE * trial.cure.changes)
    sides = ([p.sample_stats[0] for p in predictions[:done]], best.marks)
    before, after = (task.aggregate(marks).value for marks in sides)
    if not after > before:
        return None
    effect = f"on {done} samples, that raises {task.metric_name} from {before:.1%} to {after:.1%}"
    return Finding(best.cure.cause, f"{best.cure.advice}: {effect}.", min(value + after - before, 1))


def _trials(model: Scorer, result: Evaluation) -> Iterator[_Trial]:
    recipe, info, task = model.feeder.recipe, model.feeder.inputs[0], model.task
    assert recipe and isinstance(task, SpatialTask)
    cures = [*_placements(recipe)]
    if images.geometry(info, recipe)[1] == 3:
        cures += _colourings(recipe, normalized=info.dtype.kind == "f")
    for cure in cures:
        feeder = replace(model.feeder, recipe=cure.recipe)
        yield _Trial(cure, replace(model, feeder=feeder, task=replace(task, feeder=feeder)))
    if recipe.task and recipe.task.head == "boxes":
        for order in ("xyxy", "yxyx"):
            other = replace(recipe, task=replace(recipe.task, order=order))
            dataset = replace(result.dataset, feeder=replace(model.feeder, recipe=other))
            cure = _Cure("box order", f'x and y look swapped. Set order = "{order}" in [task]', other)
            yield _Trial(cure, Scorer.of(model.pool, dataset, None, model.timeout, result.models[0]))


def _placements(recipe: Recipe) -> Iterator[_Cure]:
    plain = replace(recipe, resize=None, crop=None, crop_fraction=None)
    sized = [key for key in ("resize", "crop", "crop_fraction") if getattr(recipe, key)]
    for letterbox, text in _LETTERBOXES.items():
        if letterbox != recipe.letterbox or recipe.crop or recipe.crop_fraction:
            advice = f"The letterbox looks wrong. Set letterbox = {text} in the recipe"
            advice += f", and remove {' and '.join(sized)}" * bool(sized)
            yield _Cure("letterbox", advice, replace(plain, letterbox=letterbox))


def _colourings(recipe: Recipe, normalized: bool) -> Iterator[_Cure]:
    order = recipe.color or "rgb"
    other = "rgb" if order == "bgr" else "bgr"
    advice = f'The color order looks wrong (RGB against BGR). Set color = "{other}" in the recipe'
    yield _Cure("color order", advice, replace(recipe, color=other))
    for name in ("torchvision", "tensorflow", "caffe", "unit", "pixels") if normalized else ():
        preset = PRESETS[name]
        for color in (order, other):
            step = 1 if color == (preset.color or "rgb") else -1
            mean, std = preset.mean[::step], preset.std[::step]
            if not (np.allclose(mean, recipe.mean, atol=1.5) and np.allclose(std, recipe.std, rtol=0.02)):
                keys = f"mean = {list(mean)}, std = {list(std)}" + f', color = "{color}"' * (color != order)
                advice = f"The normalization looks wrong. Use that of the preset {name!r} ({keys})"
                cured = replace(recipe, mean=mean, std=std, color=color)
                yield _Cure("normalization", advice, cured, 1 + (color != order))
