"""The head `gfl` of PicoDet and NanoDet: each cell has scores, and a distribution of each side's distance."""

from dataclasses import dataclass

import numpy as np

from bittrue.data.image.framing import Pair
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks.detection.boxes import Candidates, Floats
from bittrue.tasks.detection.heads import grids
from bittrue.tasks.detection.heads.grids import Levels, Part
from bittrue.tasks.detection.heads.head import DenseHead, HeadInfo, ScoreFormat
from bittrue.tasks.output_facts import MismatchError, values_of

_USUAL_BINS = (8, 16, 17)
_SAY_COLUMNS = 'if they are the distances, set columns = ["box", "score"] or the reverse'


@dataclass(frozen=True)
class Gfl(DenseHead):
    levels: Levels  # of each: the distances, then the scores
    size: Pair
    strides: tuple[int, ...]
    normalized: bool  # the model has applied the softmax
    assumed: bool  # and neither the recipe nor the graph says whether

    def candidates(self, outputs: Tensors) -> Candidates:
        bins, scores = self._read(outputs)
        weights = bins if self.normalized else np.exp(bins - bins.max(axis=2, keepdims=True))
        distances = (weights * np.arange(bins.shape[2])).sum(axis=2) / np.maximum(weights.sum(axis=2), 1e-30)
        cells, strides = grids.cells(self.strides, self.size)
        boxes = np.hstack([cells + 0.5 - distances[:, :2], cells + 0.5 + distances[:, 2:]]) * strides
        return Candidates(boxes, self.score_format(scores))

    def check(self, outputs: Tensors) -> None:
        bins, scores = self._read(outputs)
        self.score_format.check(scores, _SAY_COLUMNS)
        summed = bool(bins.min() > -0.02 and np.abs(bins.sum(axis=2) - 1).max() < 0.1)
        if self.assumed and summed:
            raise MismatchError('the bins of each distance add up to 1. Set bins = "probabilities"')
        if self.normalized and bins.min() < -0.1:
            raise MismatchError('some bins of the distances are negative. Set bins = "logits"')

    def _read(self, outputs: Tensors) -> tuple[Floats, Floats]:
        bins, scores = np.hsplit(grids.table(self.levels, outputs), [self.levels[0][0].width])
        return bins.reshape(len(bins), 4, -1), scores


def find(keys: TaskKeys, model: HeadInfo) -> Gfl:
    found = [
        levels
        for levels in grids.arrangements(model.tensors, model.size)
        if grids.strides_of(levels, model.size) and len(levels[0]) == 2 and _bins(levels[0])
    ]
    if (levels := grids.chosen(found, keys, model._replace(named=0), 0)) is None:
        raise MismatchError(
            "reads two outputs for each stride, with a row for each cell: a score for each class, and the "
            "bins of four distances"
        )
    levels = tuple(
        grids.boxes_first(x, _bins(x), keys, model, [p for p in x if p.width // 4 in _USUAL_BINS])
        for x in levels
    )
    kinds, (distances, scores) = grids.kinds_of(levels, model), levels[0]
    bins = keys.bins or values_of(kinds[: distances.width])
    scale = ScoreFormat.of(keys.values, values_of(kinds[distances.width :], scores.name))
    strides = grids.strides_of(levels, model.size) or ()
    common = grids.names(levels), scores.width, scale, keys.iou
    return Gfl(*common, levels, model.size, strides, bins == "probabilities", not bins)


def _bins(level: tuple[Part, ...]) -> list[Part]:
    """80 classes could be 20 bins for each distance."""
    return [part for part in level if part.width % 4 == 0 and part.width > 4]
