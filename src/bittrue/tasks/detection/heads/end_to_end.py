"""The head `boxes`, of a model that has suppressed or chosen its boxes itself."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from bittrue.core.extents import extents_among
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.tasks.detection.boxes import Detections, Floats
from bittrue.tasks.detection.heads.head import BoxFormat, Head, HeadInfo, ScoreFormat, units_of
from bittrue.tasks.output_facts import PROBABLE, MismatchError, values_of

_ROLES = ("box", "score", "class", "batch")  # a row of 5, 6 or 7 columns has the first 2, 3 or 4
_HOLDS = {
    "box": ("other", "constant", "linear", "probability"),
    "score": ("other", "constant", "linear", *PROBABLE),
    "class": ("other", "constant", "index"),
    "batch": ("other", "constant", "batch"),
}
_NAMED = {"score": "score|conf|prob", "class": "class|label|categor"}
_WAY_OUT = 'set columns to the model\'s order, as in columns = ["class", "score", "box"]'
_WHOLE = 0.05  # how far rounding can take a class's number


class BoxTable(NamedTuple):
    """The outputs, side by side in the model's order."""

    parts: tuple[tuple[str, int], ...]  # the name and the width of each
    transposed: bool  # the part with the boxes has its columns first
    counter: str | None  # the output that says how many rows are in use

    def read(self, outputs: Tensors) -> Floats:
        parts = [
            outputs[name].reshape(width, -1).T if self.transposed else outputs[name].reshape(-1, width)
            for name, width in self.parts
        ]
        rows = np.hstack(parts, dtype=np.float64)
        return (
            rows[: max(round(float(np.nan_to_num(outputs[self.counter].item()))), 0)]
            if self.counter
            else rows
        )


@dataclass(frozen=True)
class EndToEnd(Head):
    """The number of rows may change with each sample. Those past the count, or with no score, are padding."""

    table: BoxTable
    roles: tuple[str, ...]  # of each column
    box_format: BoxFormat
    numbered: bool  # the class is certain to be a whole number

    @property
    def unit(self) -> tuple[int, int]:
        return self.box_format.unit

    def __call__(self, outputs: Tensors, min_score: float | None = None) -> Detections:
        columns, scores, classes, _ = self._read(outputs)
        numbers = np.rint(np.nan_to_num(classes).clip(-1, 1 << 30)).astype(np.int64)
        extras = self.table.read(outputs)[:, -self.extra :] if self.extra else None
        scores = self._scores(columns, scores).astype(np.float32)
        return (
            Detections(self.box_format(columns), scores, numbers, extras).only(numbers >= 0).best(min_score)
        )

    def check(self, outputs: Tensors) -> None:
        columns, scores, classes, batches = self._read(outputs)
        used = (scores != -1) & (classes != -1)  # some models pad with -1
        self.score_format.check(scores[used], f"or {_WAY_OUT}")
        apart = np.abs(classes - np.rint(classes))
        if not self.numbered and (odd := (apart > _WHOLE) | ((apart > 1e-4) & (scores == 0))).any():
            raise MismatchError(f"a class is {classes[odd][0]:.3g}. Check the head, or {_WAY_OUT}")
        if (batches > 0.5).any():
            raise MismatchError(
                f"the index in the batch is {batches.max():.3g}. Check the head, or {_WAY_OUT}"
            )
        self.box_format.check(columns[used], self._scores(columns, scores)[used])

    def _scores(self, columns: Floats, scores: Floats) -> Floats:
        return (
            self.score_format(scores) * columns.any(axis=1) if self.score_format.logits else scores
        )  # padding is 0

    def _read(self, outputs: Tensors) -> tuple[Floats, Floats, Floats, Floats]:
        rows, start = self.table.read(outputs), self.roles.index("box")
        scores, classes, batches = (
            rows[:, self.roles.index(role)] if role in self.roles else np.zeros(len(rows))
            for role in _ROLES[1:]
        )
        return rows[:, start : start + 4], scores, classes, batches


class _Column(NamedTuple):
    output: str
    place: int
    kind: str


def find(keys: TaskKeys, model: HeadInfo) -> EndToEnd:
    table, infos = _arranged(keys, model), {info.name: info for info in model.tensors}
    columns = [
        _Column(name, index, kind)
        for name, width in table.parts
        for index, kind in enumerate(_kinds(infos[name], width, model))
    ]
    del columns[len(columns) - model.extra :]
    # TensorFlow's detectors have four float outputs, with a count. They give y first, and keep COCO's gaps.
    tensorflow = (len(table.parts), len(columns)) == (3, 6) and table.counter is not None
    tensorflow = tensorflow and all(info.dtype.kind == "f" for info in model.tensors)
    roles = _roles(keys, table, columns, tensorflow and model.tensors[-1].name == table.counter)
    start, score = roles.index("box"), columns[roles.index("score")]
    box, kinds = columns[start], [column.kind for column in columns[start : start + 4]]
    proved = units_of(model.facts_of(box.output), -1 - table.transposed, box.place, kinds)
    tensorflow = tensorflow and (keys.units or proved) != "pixels"
    order, usual = ("yxyx", "fractions") if tensorflow else ("xyxy", "pixels")
    if keys.head == "rtdetr":  # Ultralytics' export, which has chosen each query's class
        order, usual = "cxcywh", "fractions"
    form = BoxFormat.of(keys.order or order, keys.units, proved, usual, model.size)
    scale = ScoreFormat.of(keys.values, values_of([score.kind]))
    label = columns[roles.index("class")] if "class" in roles else None
    numbered = label is None or label.kind == "index"
    classes = model.facts_of(label.output).classes if label and numbered else None
    names = [*dict(table.parts), *filter(None, [table.counter])]
    gaps = tensorflow and classes in (None, 90)
    return EndToEnd(names, classes, scale, table, roles, form, numbered, gaps=gaps, extra=model.extra)


def _kinds(info: TensorInfo, width: int, model: HeadInfo) -> list[str]:
    kinds = model.facts_of(info.name).columns(width)
    if width == 1 and info.dtype.kind in "iu":
        return ["batch" if kinds == ["batch"] else "index"]
    # A table that is all of one kind says nothing of its columns.
    return ["other"] * width if width > 4 and len({*kinds}) == 1 else kinds


def _roles(keys: TaskKeys, table: BoxTable, columns: Sequence[_Column], tensorflow: bool) -> tuple[str, ...]:
    if keys.columns:
        if len(roles := _per_column(keys.columns)) != len(columns):
            raise MismatchError(
                f"has {len(columns)} columns, but the recipe lists {len(roles)}, of which a box is 4. "
                'List each, and call any other "skip"'
            )
        if not _is_whole(roles, columns):
            raise MismatchError(
                "needs a box's four columns in one output. List columns in the outputs' order"
            )
        return roles
    fitting = list(_fitting(columns)) if len(columns) - 3 <= len(_ROLES) else []
    for role, pattern in _NAMED.items():
        named = [name for name, width in table.parts if width == 1 and re.search(pattern, name, re.I)]
        if len(named) == 1:
            fitting = [
                x for x in fitting if role in x and columns[x.index(role)].output == named[0]
            ] or fitting
    if len(fitting) == 1:
        return fitting[0]
    widths = [*Counter(column.output for column in columns).values()]
    if tensorflow and widths[0] == 4:
        usual = _per_column(("box", "class", "score"))
    elif widths == [7] and keys.head == "yolov5":  # YOLOv7's
        usual = _per_column(("batch", "box", "class", "score"))
    else:
        usual = _per_column(_ROLES[: len(columns) - 3]) if widths in ([5], [6], [5, 1]) else ()
    if usual not in fitting:
        raise MismatchError(
            f"cannot tell what each of the {len(columns)} columns holds. In [task], {_WAY_OUT}"
        )
    return usual


def _fitting(columns: Sequence[_Column]) -> Iterator[tuple[str, ...]]:
    """Each order that the graph allows."""
    for roles in map(_per_column, permutations(_ROLES[: len(columns) - 3])):
        pairs = list(zip(roles, columns, strict=True))
        bounded = {column.kind == "probability" for role, column in pairs if role == "box"}
        if len(bounded) == 1 and _is_whole(roles, columns) and all(c.kind in _HOLDS[r] for r, c in pairs):
            yield roles


def _is_whole(roles: Sequence[str], columns: Sequence[_Column]) -> bool:
    return columns[roles.index("box")].output == columns[roles.index("box") + 3].output


def _per_column(roles: Sequence[str]) -> tuple[str, ...]:
    return tuple(role for role in roles for _ in range(4 if role == "box" else 1))


def _arranged(keys: TaskKeys, model: HeadInfo) -> BoxTable:
    extents = extents_among([info.name for info in model.tensors]).values()  # zeros already mark padding
    outputs = [info for info in model.tensors if info.name not in extents]
    tables = [info for info in outputs if len(info.shape) > 1 and (len(outputs) == 1 or not model.extra)]
    totals = [len(_per_column(keys.columns))] if keys.columns else (5, 6, 7)
    for transposed in (False, True):
        for table in sorted(tables, key=lambda info: (-math.prod(info.shape), -len(info.shape))):
            known, width = model.facts_of(table.name), table.shape[-1 - transposed]
            first = (
                keys.class_axis == "first" if keys.class_axis else known.axis == -2 if known.runs else None
            )
            if not 4 <= width - model.extra <= max(7, *totals) or first not in (None, transposed):
                continue
            rows = math.prod(table.shape) // width
            others = sorted((info for info in outputs if info is not table), key=lambda t: -len(t.shape))
            room = max(totals[0] - width, 0) if keys.columns else max(6 - width, 0)
            columns = [info for info in others if math.prod(info.shape) == rows][
                : room if rows == 1 else None
            ]
            counts = [info for info in others if info not in columns]
            if width + len(columns) > 4 + model.extra and [math.prod(info.shape) for info in counts] in (
                [],
                [1],
            ):
                if rows == 1 and counts:  # it is as long as a column, so only its name or place tells it
                    counts = [
                        max(others, key=lambda t: (bool(re.search("num|count", t.name)), others.index(t)))
                    ]
                parts = tuple((t.name, width if t is table else 1) for t in outputs if t not in counts)
                return BoxTable(parts, transposed, counts[0].name if counts else None)
    if model.extra:
        raise MismatchError(f"reads one output with a row for each box: 6 columns, and {model.extra} more")
    raise MismatchError("reads n boxes as (n, 4) with n scores, n classes and perhaps a count; or as (n, 6)")
