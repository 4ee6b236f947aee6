"""The heads `yolox`, `yolov5` and `yolov8`: each row has a centre, a size and the classes' scores."""

from dataclasses import dataclass

import numpy as np

from bittrue.data.framing import Pair
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks.detection.boxes import Floats
from bittrue.tasks.detection.heads import grids
from bittrue.tasks.detection.heads.grids import Levels, Part
from bittrue.tasks.detection.heads.head import DEFAULT_IOU, MOST_FRACTION, Dense, Evidence
from bittrue.tasks.placed import MisfitError

_MOST_LOG_SIZE = 20  # a size over its stride has a smaller logarithm, and a size in pixels is often larger


@dataclass(frozen=True)
class Yolo(Dense):
    levels: Levels
    size: Pair
    objectness: bool  # a column after the box, by which each class's score is multiplied
    strides: tuple[int, ...]  # if boxes are given from their cells
    fractions: bool
    logits: bool
    iou: float
    typical: bool

    @property
    def names(self) -> list[str]:
        return [part.name for level in self.levels for part in level]

    @property
    def classes(self) -> int:
        return sum(part.width for part in self.levels[0]) - 4 - self.objectness

    def candidates(self, outputs: Tensors) -> tuple[Floats, Floats]:
        rows = grids.table(self.levels, outputs)
        centres, sizes, scores = rows[:, :2], rows[:, 2:4], rows[:, 4:]
        if self.strides:
            cells, strides = grids.cells(self.strides, self.size)
            centres, sizes = (centres + cells) * strides, np.exp(np.minimum(sizes, _MOST_LOG_SIZE)) * strides
        elif self.fractions:
            centres, sizes = centres * self.size[::-1], sizes * self.size[::-1]
        scores = grids.sigmoid(scores) if self.logits else scores
        scores = scores[:, 1:] * scores[:, :1] if self.objectness else scores
        return np.hstack([centres - sizes / 2, centres + sizes / 2]), scores


def find(keys: TaskKeys, evidence: Evidence) -> Yolo:
    raw, objectness = keys.head == "yolox", keys.head != "yolov8"
    levels = _arranged(evidence, raw, objectness)
    rows = _seen(levels, evidence)
    reach = float(rows[:, :4].max(initial=0))
    if raw and reach > _MOST_LOG_SIZE and rows[:, :2].max() > _MOST_LOG_SIZE:
        raise MisfitError(f"reads offsets from each cell, but these boxes run to {reach:.0f}, as pixels do")
    if not raw and rows[:, 2:4].min(initial=0) < -0.02 * reach and reach < _MOST_LOG_SIZE:
        raise MisfitError("reads each box's width and height, but some of these are negative")
    fractions = keys.units == "fractions" if keys.units else 0 < reach < MOST_FRACTION
    strides = grids.strides_of(levels, evidence.size, 3 if keys.head == "yolov5" else 1) or ()
    logits, iou = grids.are_logits(rows[:, 4:]), keys.iou or DEFAULT_IOU
    typical = bool(strides) and (keys.head != "yolov8" or levels[0][0].transposed)
    typical = typical or (keys.head == "yolov5" and _is_decoded_yolox(levels, evidence.size))
    return Yolo(levels, evidence.size, objectness, strides if raw else (), fractions, logits, iou, typical)


def _is_decoded_yolox(levels: Levels, size: Pair) -> bool:
    return not levels[0][0].transposed and grids.strides_of(levels, size) is not None


def _arranged(evidence: Evidence, raw: bool, objectness: bool) -> Levels:
    # Older exports of YOLOv5 have each grid's raw values beside the boxes.
    outputs = [info for info in evidence.outputs if len(info.shape) < 5]
    found = []
    for levels in grids.arrangements(outputs, evidence.size):
        widths = [part.width for part in levels[0]]
        whole = sum(widths) > 4 + objectness and (len(widths) == 1 or 4 in widths)
        parted = len(widths) < 3 or (len(widths) == 3 and objectness and 1 in widths)
        placed = grids.strides_of(levels, evidence.size) if raw else len(levels) == 1
        if whole and parted and placed:
            found.append(tuple(_in_order(level, evidence) for level in levels))
    if not found:
        columns = f"4 numbers for the box, {'objectness and ' * objectness}a score for each class"
        rows = f"each cell ({grids.cell_count(evidence.size)} at strides 8, 16 and 32)" if raw else "each box"
        raise MisfitError(f"reads a row for {rows}, with {columns}")

    def likeness(levels: Levels) -> tuple[bool, bool, int]:
        on_grids = any(grids.strides_of(levels, evidence.size, anchors) for anchors in (1, 3))
        rows, scores = levels[0][0].rows, _seen(levels, evidence)[:, 4:]
        return on_grids and rows > 200, bool((np.abs(scores - 0.5) < 0.6).all()), rows

    return max(found, key=likeness)


def _in_order(level: tuple[Part, ...], evidence: Evidence) -> tuple[Part, ...]:
    """Boxes, objectness, classes. Four classes are told from a box by their smaller values."""

    def spread(part: Part) -> float:
        return sum(float(np.ptp(part.read(outputs))) for outputs in evidence.trial)

    box = max(level, key=lambda part: (part.width == 4, spread(part)))
    return (box, *(part for part in level if part != box))


def _seen(levels: Levels, evidence: Evidence) -> Floats:
    tables = [np.nan_to_num(grids.table(levels, outputs)) for outputs in evidence.trial]
    return np.vstack(tables) if tables else np.zeros((0, 5), np.float32)
