"""Why a score is low: try the usual mistakes on a few samples, and name the one whose cure helps."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.data import PRESETS, Dataset, Recipe, images
from bittrue.engines import TensorInfo
from bittrue.validate.scoring.evaluation import Finding
from bittrue.validate.scoring.scoring import Classifier, Prediction
from bittrue.validate.scoring.statistics import Paired

GOOD_ENOUGH = 0.9  # above this top-1, no mistake is looked for
_ROUND, _ROUNDS = 16, 12
_CONVENTIONS = ("torchvision", "tensorflow", "caffe", "unit", "pixels")

Change = Callable[[NDArray[Any]], NDArray[Any]]


def label_offset(predictions: Sequence[Prediction], offset: int) -> Finding | None:
    """Needs no inference: the answers are at a steady distance from the labels."""
    pairs = [(p.answers[0].best, p.label) for p in predictions]
    shifts = Counter(best - label for best, label in pairs if best is not None and label is not None)
    shift = max((1, -1, -offset or 1), key=lambda candidate: shifts[candidate])
    paired = Paired(0, shifts[shift], shifts[0], len(pairs) - shifts[shift] - shifts[0])
    if paired.difference < 0.2 or paired.gained < 2 * paired.lost or paired.gained < 3:
        return None
    top1 = shifts[shift] / len(pairs)
    return Finding(
        "label offset",
        f"The label offset looks wrong: with --label-offset {offset + shift}, top-1 would be {top1:.1%}.",
        top1,
    )


@dataclass
class _Trial:
    """One cure, tried on samples that the model got wrong and on samples that it got right."""

    cause: str
    advice: str
    change: Change
    compound: bool = False
    changed: dict[bool, list[bool]] = field(default_factory=lambda: {False: [], True: []})

    def gain(self, top1: float) -> tuple[float, float]:
        """The estimated change of top-1, and its standard error."""
        gain = variance = 0.0
        for weight, outcomes in ((1 - top1, self.changed[False]), (-top1, self.changed[True])):
            if outcomes:
                gain += weight * sum(outcomes) / len(outcomes)
                rate = (sum(outcomes) + 0.5) / (len(outcomes) + 1)
                variance += weight**2 * rate * (1 - rate) / len(outcomes)
        return gain, math.sqrt(variance)


def preprocessing(
    classifier: Classifier, dataset: Dataset, predictions: Sequence[Prediction]
) -> Finding | None:
    """Colour order, normalization or layout. Cures that show no promise drop out after each round."""
    info = classifier.feeder.inputs[0]
    if len(classifier.feeder.inputs) > 1 or images.layout_of(info.shape) is None or classifier.feeder.whole:
        return None
    groups: dict[bool, list[Prediction]] = {False: [], True: []}
    for index in np.random.default_rng(0).permutation(len(predictions)):
        groups[predictions[index].answers[0].best == predictions[index].label].append(predictions[index])
    top1 = len(groups[True]) / len(predictions)
    trials = _trials(dataset, info, [dataset[p.row].feeds[info.name] for p in groups[False][:_ROUND]])

    def attempt(hit: bool, start: int) -> None:
        chosen = groups[hit][start : start + _ROUND]
        arrays = [dataset[p.row].feeds[info.name] for p in chosen] if trials else []

        def outcomes(trial: _Trial) -> list[bool]:
            answers = classifier.answer(
                [{info.name: np.ascontiguousarray(trial.change(x), x.dtype)} for x in arrays]
            )
            return [(answer.best == p.label) != hit for answer, p in zip(answers, chosen, strict=True)]

        for trial, found in zip(trials, classifier.pool.map(outcomes, trials), strict=True):
            trial.changed[hit] += found

    for number in range(_ROUNDS):
        attempt(False, number * _ROUND)
        trials = [
            trial
            for trial in trials
            if sum(trial.changed[False]) >= 2 * (number + 1) or number * _ROUND >= len(groups[False])
        ]
        attempt(True, number * _ROUND)
        gains = [trial.gain(top1) for trial in trials]
        bar = max([0, *(gain - error for gain, error in gains)])
        doubt = 1.0 if number < 2 or bar else 0.0
        trials = [
            trial for trial, (gain, error) in zip(trials, gains, strict=True) if gain + doubt * error > bar
        ]
        if not trials or (number >= 3 and len(trials) == 1 and bar > 3 * trials[0].gain(top1)[1]):
            break
    sure = [trial for trial in trials if trial.gain(top1)[0] > max(2 * trial.gain(top1)[1], 0.02)]
    if not sure:
        return None
    best = max(sure, key=lambda trial: trial.gain(top1)[0] - 0.04 * trial.compound)
    better, tried = top1 + best.gain(top1)[0], sum(map(len, best.changed.values()))
    message = f"{best.advice}: on {tried} samples, that raises top-1 from {top1:.1%} to about {better:.0%}."
    return Finding(best.cause, message, better)


def _trials(dataset: Dataset, info: TensorInfo, samples: Sequence[NDArray[Any]]) -> list[_Trial]:
    axis = 1 if images.layout_of(info.shape) == "nchw" else 3
    shape, colour = (1, *info.shape[1:]), info.shape[axis] == 3
    recipe = dataset.feeder.recipe if dataset.read(0).picture is not None else None
    if recipe is not None and recipe.function is not None:
        recipe = None
    trials = []
    if recipe is None:
        trials += _layouts(shape, axis, dataset.feeder.channels_last)
    if samples[0].dtype.kind != "f":  # pixels or quantized values: only their order can be tried
        return [*trials, *[_colour_order(recipe, lambda x: np.flip(x, axis))] * colour]

    def moments(convention: Recipe, order: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Mean and std along the channel axis, for channels in this order."""
        arrays = [np.array(values, np.float32) for values in (convention.mean, convention.std)]
        if (convention.color or "rgb") != order:
            arrays = [array[::-1] for array in arrays]
        mean, std = (a.reshape(-1, *[1] * (3 - axis)) if colour else a.mean() for a in arrays)
        return mean, std

    def misfit(convention: Recipe) -> float:
        """How far from 0..255 the samples would be, had this convention made them."""
        mean, std = moments(convention, convention.color or "rgb")
        pixels = [sample * std + mean for sample in samples]
        return abs(min(float(x.min()) for x in pixels)) + abs(max(float(x.max()) for x in pixels) - 255)

    current = recipe or min((PRESETS[name] for name in _CONVENTIONS), key=misfit)
    order = current.color or "rgb"
    mean, std = moments(current, order)

    def redone(new_mean: NDArray[Any], new_std: NDArray[Any], swap: bool) -> Change:
        return lambda x: (np.flip(x * std + mean, axis if swap else ()) - new_mean) / new_std

    if colour:
        trials.append(_colour_order(recipe, redone(mean, std, swap=True)))
    for name in _CONVENTIONS:
        preset = PRESETS[name]
        own = preset.color or "rgb"
        for new_order in dict.fromkeys(
            [order, own] if colour and name not in ("unit", "pixels") else [order]
        ):
            new_mean, new_std = moments(preset, new_order)
            if np.allclose(new_mean, mean, atol=1.5) and np.allclose(new_std, std, rtol=0.02):
                continue
            keys = [
                f"{key} = {[round(v, 3) for v in a.ravel().tolist()]}"
                for key, a in (("mean", new_mean), ("std", new_std))
            ]
            keys += [f'color = "{new_order}"'] * (new_order != order)
            advice = f"The normalization looks wrong. Use that of the preset {name!r} ({', '.join(keys)})"
            trials.append(
                _Trial(
                    "normalization", advice, redone(new_mean, new_std, new_order != order), new_order != order
                )
            )
    return trials


def _colour_order(recipe: Recipe | None, change: Change) -> _Trial:
    cure = "Reverse the channels"
    if recipe is not None:
        cure = f'Set color = "{"rgb" if recipe.color == "bgr" else "bgr"}" in the recipe'
    return _Trial("color order", f"The color order looks wrong (RGB against BGR). {cure}", change)


def _layouts(shape: tuple[int, ...], axis: int, channels_last: bool | None) -> list[_Trial]:
    """Memory read in the wrong order, and pictures on their side."""
    other = (0, 2, 3, 1) if axis == 1 else (0, 3, 1, 2)
    flags = ["--channels-last", "--channels-first"] if axis == 1 else ["--channels-first", "--channels-last"]
    rows, columns = (2, 3) if axis == 1 else (1, 2)
    trials = []
    if shape[axis] > 1 and channels_last == (axis == 1):
        advice = f"The layout looks wrong. Leave out {flags[0]}"
        trials.append(_Trial("layout", advice, lambda x: x.transpose(other).reshape(shape)))
    elif shape[axis] > 1:
        advice = f"The layout looks wrong. Pass {flags[0]} (or, if arrays were reshaped, transpose them)"
        stored, back = [shape[i] for i in other], np.argsort(other).tolist()
        trials.append(_Trial("layout", advice, lambda x: x.reshape(stored).transpose(back)))
    if shape[rows] == shape[columns]:
        advice = "The layout looks wrong. Swap height and width"
        trials.append(_Trial("layout", advice, lambda x: x.swapaxes(rows, columns)))
    return trials
