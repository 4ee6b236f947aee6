"""The head `gfl` of PicoDet and NanoDet: each cell has scores, and a distribution of each side's distance."""

from dataclasses import dataclass

import numpy as np

from bittrue.data.framing import Pair
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks.detection.boxes import Floats
from bittrue.tasks.detection.heads import grids
from bittrue.tasks.detection.heads.grids import Levels, Part
from bittrue.tasks.detection.heads.head import DEFAULT_IOU, Dense, Evidence
from bittrue.tasks.placed import MisfitError

_USUAL_BINS = (8, 16, 17)


@dataclass(frozen=True)
class Gfl(Dense):
    levels: Levels  # of each: the distances, then the scores
    size: Pair
    strides: tuple[int, ...]
    normalized: bool  # the model has applied the softmax
    logits: bool  # it has not applied the scores' sigmoid
    iou: float

    typical = True

    @property
    def names(self) -> list[str]:
        return [part.name for level in self.levels for part in level]

    @property
    def classes(self) -> int:
        return self.levels[0][1].width

    def candidates(self, outputs: Tensors) -> tuple[Floats, Floats]:
        bins, scores = np.hsplit(grids.table(self.levels, outputs), [self.levels[0][0].width])
        bins = bins.reshape(len(bins), 4, -1)
        weights = bins if self.normalized else np.exp(bins - bins.max(axis=2, keepdims=True))
        distances = (weights * np.arange(bins.shape[2])).sum(axis=2) / np.maximum(weights.sum(axis=2), 1e-30)
        cells, strides = grids.cells(self.strides, self.size)
        boxes = np.hstack([cells + 0.5 - distances[:, :2], cells + 0.5 + distances[:, 2:]]) * strides
        return boxes, grids.sigmoid(scores) if self.logits else scores


def find(keys: TaskKeys, evidence: Evidence) -> Gfl:
    for levels in grids.arrangements(evidence.outputs, evidence.size):
        strides = grids.strides_of(levels, evidence.size)
        if strides and len(levels[0]) == 2 and any(map(_may_be_bins, levels[0])):
            levels = _in_order(levels, evidence)
            normalized = all(_is_softmax(_seen(level[0], evidence)) for level in levels)
            logits = any(grids.are_logits(_seen(level[1], evidence)) for level in levels)
            return Gfl(levels, evidence.size, strides, normalized, logits, keys.iou or DEFAULT_IOU)
    raise MisfitError(
        "reads two outputs for each stride, with a row for each cell: a score for each class, and the bins "
        "of four distances"
    )


def _in_order(levels: Levels, evidence: Evidence) -> Levels:
    """80 classes could be 20 bins, so the values must tell which output is which."""

    def likeness(part: Part) -> tuple[bool, bool, bool, float]:
        values = _seen(part, evidence)
        scores = values.size > 0 and bool((np.abs(values - 0.5) < 0.52).all()) and not _is_softmax(values)
        mean = float(values.mean()) if values.size else 0  # logits of scores are mostly far below 0
        return _may_be_bins(part), not scores, part.width // 4 in _USUAL_BINS, mean

    if levels[0][0].width == levels[0][1].width:
        return tuple(tuple(sorted(level, key=likeness, reverse=True)) for level in levels)
    step = 1 if likeness(levels[0][0]) > likeness(levels[0][1]) else -1
    return tuple(level[::step] for level in levels)


def _may_be_bins(part: Part) -> bool:
    return part.width % 4 == 0 and part.width > 4


def _is_softmax(values: Floats) -> bool:
    if not values.size or values.shape[1] % 4:
        return False
    sums = values.reshape(len(values), 4, -1).sum(axis=2)
    return bool(values.min() > -0.02 and np.abs(sums - 1).max() < 0.1)


def _seen(part: Part, evidence: Evidence) -> Floats:
    return np.vstack([np.zeros((0, part.width), np.float32), *map(part.read, evidence.trial)])
