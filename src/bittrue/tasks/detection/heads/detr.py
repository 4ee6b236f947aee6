"""The heads `detr` and `rtdetr`: each query gives a box and the classes' scores, and none is suppressed."""

from dataclasses import dataclass

import numpy as np

from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks.detection.boxes import LEAST_SCORE, Detections, Floats
from bittrue.tasks.detection.heads import grids
from bittrue.tasks.detection.heads.grids import Levels
from bittrue.tasks.detection.heads.head import BoxFormat, Head, HeadInfo, ScoreFormat
from bittrue.tasks.output_facts import MismatchError, values_of

_MANY = 50  # of this many queries, most find nothing


@dataclass(frozen=True)
class Detr(Head):
    levels: Levels
    box_format: BoxFormat
    softmax: bool  # over the classes and a last column for no object. Otherwise each class has a sigmoid.
    assumed: bool  # neither the names nor the graph confirm which

    def __call__(self, outputs: Tensors, min_score: float | None = None) -> Detections:
        columns, scores = self._read(outputs)
        if self.softmax:  # a query has one class
            rows, classes = np.arange(len(scores)), scores[:, :-1].argmax(axis=1)
        else:
            rows, classes = np.nonzero(scores > LEAST_SCORE)
        return Detections(self.box_format(columns)[rows], scores[rows, classes], classes).best(min_score)

    def check(self, outputs: Tensors) -> None:
        raw = grids.table(self.levels, outputs)[:, 4:]
        self.score_format.check(raw, "or check the head")
        columns, scores = self._read(outputs)
        if self.assumed and len(scores) >= _MANY:
            if self.softmax and (scores[:, -1] < 0.5).all():
                raise MismatchError("no query is without an object, so the last column is a class")
            if not self.softmax and (scores[:, -1] > 0.9).mean() > 0.8:
                raise MismatchError("nearly every query has the last class, so that stands for no object")
        self.box_format.check(columns, scores[:, : self.classes].max(axis=1))

    def _read(self, outputs: Tensors) -> tuple[Floats, Floats]:
        columns, scores = np.hsplit(grids.table(self.levels, outputs), [4])
        if not (self.softmax and self.score_format.logits):
            return columns, self.score_format(scores)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        return columns, weights / weights.sum(axis=1, keepdims=True)


def find(keys: TaskKeys, model: HeadInfo) -> Detr:
    softmax = keys.head == "detr"
    # Exports of transformers' models also give their hidden states.
    named = [info for info in model.tensors if info.name in ("logits", "pred_boxes")]
    found = [
        levels
        for levels in grids.arrangements(named if len(named) == 2 else model.tensors, model.size)
        for widths in [[part.width for part in levels[0]]]
        if len(levels) == 1
        and sum(widths) > 4 + softmax
        and (len(widths) == 1 or (len(widths) == 2 and 4 in widths))
    ]
    if (levels := grids.chosen(found, keys, model, 4 + softmax)) is None:
        raise MismatchError(
            "reads a row for each query, with 4 numbers for the box and a score for each class"
        )
    if apart := len(levels[0]) > 1:
        levels = (grids.boxes_first(levels[0], [part for part in levels[0] if part.width == 4], keys, model),)
    kinds = grids.kinds_of(levels, model)
    classes, scores = len(kinds) - 4 - softmax, {*kinds[4:]}
    if model.named == classes + (1 if softmax else -1) or scores == {"probability" if softmax else "softmax"}:
        raise MismatchError(f"reads {'a' if softmax else 'no'} last column for no object, unlike this model")
    proved = values_of(scores, levels[0][-1].name if apart else "")
    scale = ScoreFormat.of(keys.values, proved)
    form = BoxFormat.of(keys.order or "cxcywh", keys.units, None, "fractions", model.size)
    typical = apart and not grids.on_grids(levels, model.size) and (proved == "logits" or "softmax" in scores)
    return Detr(
        grids.names(levels), classes, scale, levels, form, softmax, model.named != classes, typical=typical
    )
