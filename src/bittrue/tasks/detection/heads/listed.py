"""The head `boxes`, of a model that has chosen its boxes itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.data.framing import Pair
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.extents import extents_among
from bittrue.tasks.detection.boxes import Detections
from bittrue.tasks.detection.heads.head import MOST_FRACTION, Evidence
from bittrue.tasks.detection.suppression import LEAST_SCORE, MOST_BOXES
from bittrue.tasks.placed import MisfitError


@dataclass(frozen=True)
class Listed:
    """The number of rows may change with each sample. Those past the count, or with no score, are padding."""

    table: str  # a row for each box: its corners, and perhaps its score and its class
    width: int
    transposed: bool
    columns: tuple[str, ...]  # the scores and classes that the table lacks
    count: str | None
    size: Pair
    fractions: bool = False
    rows_first: bool = False  # y before x
    gaps: bool = False

    classes, typical = None, True

    @property
    def names(self) -> list[str]:
        return [self.table, *self.columns, *filter(None, [self.count])]

    def __call__(self, outputs: Tensors) -> Detections:
        values = outputs[self.table]
        rows = values.reshape(self.width, -1).T if self.transposed else values.reshape(-1, self.width)
        columns = [*rows[:, 4:].T, *(outputs[name].ravel() for name in self.columns)]
        if self.count is not None:
            count = max(round(float(np.nan_to_num(outputs[self.count].item()))), 0)
            rows, columns = rows[:count], [column[:count] for column in columns]
        scores, *rest = sorted(columns, key=_likeness_to_classes)
        boxes = rows[:, [1, 0, 3, 2] if self.rows_first else [0, 1, 2, 3]].astype(np.float64)
        boxes *= self.size[::-1] * 2 if self.fractions else 1
        classes = np.rint(np.nan_to_num(rest[0]).clip(-1, 1 << 30)) if rest else np.zeros(len(rows))
        found = Detections(boxes, scores.astype(np.float32), classes.astype(np.int64))
        found = found.only((found.scores > LEAST_SCORE) & (classes >= 0) & np.isfinite(boxes).all(axis=1))
        return found.only(np.argsort(-found.scores, kind="stable")[:MOST_BOXES])


def _likeness_to_classes(column: NDArray[Any]) -> tuple[bool, bool, float]:
    return column.dtype.kind in "iu", bool((column == np.rint(column)).all()), float(column.max(initial=0))


def find(keys: TaskKeys, evidence: Evidence) -> Listed:
    head = _arranged(evidence.outputs, evidence.size)
    reach = max((float(head(outputs).boxes.max(initial=0)) for outputs in evidence.trial), default=0)
    # TensorFlow's detectors have four float outputs, with a count. They give y first, and keep COCO's gaps.
    tensorflow = len(head.names) == 4 and all(info.dtype.kind == "f" for info in evidence.outputs)
    fractions = keys.units == "fractions" if keys.units else reach < MOST_FRACTION if reach else tensorflow
    tensorflow = tensorflow and fractions
    rows_first = keys.order == "yxyx" if keys.order else tensorflow
    return replace(head, fractions=fractions, rows_first=rows_first, gaps=tensorflow)


def _arranged(outputs: Sequence[TensorInfo], size: Pair) -> Listed:
    extents = extents_among([info.name for info in outputs]).values()  # zeros already mark the padding
    outputs = [info for info in outputs if info.name not in extents]
    tables = [info for info in outputs if len(info.shape) > 1]
    for transposed in (False, True):
        for table in sorted(tables, key=lambda info: (-math.prod(info.shape), -len(info.shape))):
            if (width := table.shape[-1 - transposed]) not in (4, 5, 6):
                continue
            rows = math.prod(table.shape) // width
            others = sorted((info for info in outputs if info is not table), key=lambda t: -len(t.shape))
            columns = [info for info in others if math.prod(info.shape) == rows][: 6 - width]
            counts = [info for info in others if info not in columns]
            if width + len(columns) > 4 and [math.prod(info.shape) for info in counts] in ([], [1]):
                names = tuple(info.name for info in columns)
                return Listed(table.name, width, transposed, names, counts[0].name if counts else None, size)
    raise MisfitError("reads n boxes as (n, 4) with n scores, n classes and perhaps a count; or as (n, 6)")
