"""The heads `yolox`, `yolov5` and `yolov8`: each row has a box and the classes' scores."""

from dataclasses import dataclass

import numpy as np

from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks.detection.boxes import Candidates, Floats
from bittrue.tasks.detection.heads import grids
from bittrue.tasks.detection.heads.grids import Levels
from bittrue.tasks.detection.heads.head import (
    BoxFormat,
    DenseHead,
    HeadInfo,
    ScoreFormat,
    units_of,
)
from bittrue.tasks.output_facts import PROBABLE, MismatchError, NoTaskError, values_of

_MOST_LOG_SIZE = 20  # a size over its stride has a smaller logarithm, and a size in pixels is often larger
_SEVERAL = 3
_OTHER_KINDS = 'Keypoints need kind = "pose" and their count, and masks kind = "instances"'


@dataclass(frozen=True)
class Yolo(DenseHead):
    levels: Levels
    objectness: bool  # a column after the box, by which each class's score is multiplied
    strides: tuple[int, ...]  # if boxes are given from their cells
    box_format: BoxFormat
    assumed: bool  # only the family's habit says how a box is written

    @property
    def unit(self) -> tuple[int, int]:
        return self.box_format.unit

    def candidates(self, outputs: Tensors) -> Candidates:
        columns, scores, extras = self._read(outputs)
        if self.strides:
            cells, strides = grids.cells(self.strides, self.box_format.size)
            sizes = np.exp(np.minimum(columns[:, 2:], _MOST_LOG_SIZE))
            columns = np.hstack([columns[:, :2] + cells, sizes]) * strides
        return Candidates(self.box_format(columns), self._scores(scores), extras if self.extra else None)

    def _read(self, outputs: Tensors) -> list[Floats]:
        rows = grids.table(self.levels, outputs)
        return np.hsplit(rows, [4, rows.shape[1] - self.extra])

    def _scores(self, columns: Floats) -> Floats:
        scores = self.score_format(columns)
        if not self.objectness:
            return scores
        # With one class, YOLOv5 and YOLOv7 do not train its score, and YOLOv7 leaves that near 0.5.
        return scores[:, :1] if self.classes == 1 and not self.strides else scores[:, 1:] * scores[:, :1]

    def check(self, outputs: Tensors) -> None:
        columns, scores, _ = self._read(outputs)
        self.score_format.check(scores, f"or check head and class_axis. {_OTHER_KINDS}")
        if self.strides:
            if self.assumed and (reach := np.nanmax(columns[:, :2], initial=0)) > _MOST_LOG_SIZE:
                raise MismatchError(
                    f"it reads offsets from each cell, but these run to {reach:.0f}, as pixels do"
                )
            return
        self.box_format.check(columns, self._scores(scores).max(axis=1))
        if self.assumed:
            self._check_centres(columns[np.isfinite(columns).all(axis=1) & columns.any(axis=1)])

    def _check_centres(self, columns: Floats) -> None:
        """Corners are ordered in every row. As centres and sizes they would all hug the top left corner."""
        if not len(columns) or not (columns[:, 2:] > columns[:, :2]).all():
            return
        if len(np.unique(columns, axis=0)) >= _SEVERAL or self.box_format(columns).min() < -0.02 * min(
            self.box_format.size
        ):
            raise MismatchError(
                'the boxes look like corners, not centres and sizes. Set order = "xyxy" or order = "cxcywh"'
            )


def find(keys: TaskKeys, model: HeadInfo) -> Yolo:
    raw, objectness = keys.head == "yolox", keys.head != "yolov8"
    levels = _arranged(keys, model, raw, objectness)
    box, kinds, size = levels[0][0], grids.kinds_of(levels, model), model.size
    kinds = kinds[: len(kinds) - model.extra]
    one, three = (grids.strides_of(levels, size, anchors) or () for anchors in (1, 3))
    classes = len(kinds) - 4 - objectness
    if not raw and classes != model.named and not keys.class_axis and len(levels[0]) == 1:
        # With the other head, each class would silently be its neighbour.
        if objectness and box.transposed and one:
            raise MismatchError("reads a column for objectness, but this is YOLOv8's layout, which has none")
        if not objectness and not box.transposed and three:
            raise MismatchError("reads no column for objectness, but this is YOLOv5's layout, which has one")
    scale = _scale(keys, model, levels, kinds, raw)
    common = grids.names(levels), classes, scale, keys.iou, levels
    if raw:
        return Yolo(*common, True, one, BoxFormat("cxcywh", False, size), kinds[0] != "linear")
    known, axis = model.facts_of(box.name), -2 if box.transposed else -1
    traced = known.box == (axis, 0)
    corners = (traced and known.corners) or model.facts.get("outputs", {}).get("end2end")
    order = keys.order or ("xyxy" if corners else "cxcywh")
    form = BoxFormat.of(order, keys.units, units_of(known, axis, 0, kinds[:4]), "pixels", size)
    typical = bool(three or (one and not box.transposed)) if objectness else bool(one) and box.transposed
    return Yolo(
        *common, objectness, (), form, not (keys.order or corners), typical=typical, extra=model.extra
    )


def _scale(keys: TaskKeys, model: HeadInfo, levels: Levels, kinds: list[str], raw: bool) -> ScoreFormat:
    scores, apart = {*kinds[4:]} - {"constant"}, len(levels[0]) > 1
    if scores & {*PROBABLE} and scores - {*PROBABLE} and not keys.values:
        raise NoTaskError(f"only some columns after the box are scores. {_OTHER_KINDS}")
    # One layer cannot have made both a box in pixels and its scores, so that proves nothing.
    whole = {*kinds} == {"linear"} and not raw and not apart
    found = None if whole else values_of(scores, levels[0][-1].name if apart else "")
    queries = apart and not grids.on_grids(levels, model.size) and not keys.values
    if queries and (found == "logits" or (scores == {"softmax"} and kinds[0] == "probability")):
        raise MismatchError("does not read queries with a softmax or logits, as DETR has them")
    return ScoreFormat.of(keys.values, found)


def _arranged(keys: TaskKeys, model: HeadInfo, raw: bool, objectness: bool) -> Levels:
    # Older exports of YOLOv5 have each grid's raw values beside the boxes.
    outputs = [info for info in model.tensors if len(info.shape) < 5]
    found = []
    for levels in grids.arrangements(outputs, model.size):
        widths = [part.width for part in levels[0]]
        whole = sum(widths) > 4 + objectness + model.extra and (len(widths) == 1 or 4 in widths)
        parted = len(widths) < 3 or (len(widths) == 3 and objectness and 1 in widths)
        on_cells = grids.strides_of(levels, model.size) if raw else len(levels) == 1
        if whole and parted and on_cells:
            found.append(levels)
    if (chosen := grids.chosen(found, keys, model, 4 + objectness + model.extra)) is None:
        columns = f"4 numbers for the box, {'objectness and ' if objectness else ''}a score for each class"
        columns += f", and {model.extra} more" if model.extra else ""
        rows = f"each cell ({grids.cell_count(model.size)} at strides 8, 16 and 32)" if raw else "each box"
        raise MismatchError(f"reads a row for {rows}, with {columns}")
    if len(chosen[0]) == 1:
        return chosen
    return tuple(grids.boxes_first(x, [p for p in x if p.width == 4], keys, model) for x in chosen)
