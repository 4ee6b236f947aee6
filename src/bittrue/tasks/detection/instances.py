"""The task of a detector that also gives each object's mask, as a weighted sum of prototypes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bittrue.data.annotations.boxes import Annotations, Box
from bittrue.data.annotations.shapes import Rle, Wanted, encoded, mask_of, pixels_of
from bittrue.data.image.framing import Framing
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks.detection import agreement
from bittrue.tasks.detection.boxes import Detections, Floats, Objects
from bittrue.tasks.detection.mean_ap import Matches, match
from bittrue.tasks.detection.task import BoxPolicy, BoxPresenter, Detection
from bittrue.tasks.output_facts import MismatchError
from bittrue.tasks.presenter import colour_of
from bittrue.tasks.segmentation.maps import Maps, interpolated
from bittrue.tasks.task import CsvFormat, ModelInfo

_GRID = 12  # points along each side of a box, at which the policy compares two masks
_MOST_COMPARED = 1000  # masks of an image. A badly quantized model has many more.
_OPACITY = 120


def _column(masks: Sequence[Rle]) -> NDArray[Any]:
    return np.fromiter(masks, object, len(masks))


def _to_cells(answer: Detections) -> list[str]:
    return [*replace(answer, extras=None).to_cells(), json.dumps(np.asarray(answer.extras).tolist())]


def _from_cells(cells: Sequence[str]) -> Detections:
    found, masks = Detections.from_cells(cells), json.loads(cells[1])
    if len(masks) != len(found) or not all(isinstance(mask, dict) and "size" in mask for mask in masks):
        raise ValueError("its masks are not those of its boxes")
    return replace(found, extras=_column([mask_of(mask, tuple(mask["size"])) for mask in masks]))


class _Policy(BoxPolicy):
    answer = "masks"


class _Presenter(BoxPresenter):
    def draw_shapes(self, image: Image.Image, shown: Detections, zoom: float) -> None:
        for mask, number in reversed(
            list(zip(np.asarray(shown.extras), shown.classes.tolist(), strict=True))
        ):
            opacity = Image.fromarray(pixels_of(mask) * np.uint8(_OPACITY))
            image.paste(colour_of(number), mask=opacity.resize(image.size, Image.Resampling.NEAREST))

    def shape_record(self, extra: Any) -> dict[str, Any]:
        return {"segmentation": extra}


@dataclass(frozen=True)
class Instances(Detection):
    """The head's extras are the prototypes' coefficients, and an answer's are masks as run lengths."""

    prototypes: Maps = field(default=Maps("", (0, 0), 0, False, False, True))

    kind = "instances"
    policy_type, presenter_type = _Policy, _Presenter
    metrics: ClassVar[Mapping[str, str]] = {"map": "mask mAP", "map50": "mask mAP50"}
    csv = CsvFormat(("boxes", "masks"), _to_cells, _from_cells)

    @classmethod
    def from_keys(cls, model: ModelInfo, keys: TaskKeys, named: int, samples: Sequence[Tensors]) -> Self:
        feeder, maps = model.dataset.feeder, [info for info in model.candidates if len(info.shape) == 4]
        if len(maps) != 1:
            raise MismatchError(
                "instance masks need one output of prototypes, with four axes, beside the boxes"
            )
        prototypes = Maps.find(maps, feeder.image_size, TaskKeys("segment", values="logits"), feeder.facts)
        rest = [info for info in model.candidates if info not in maps]
        task = cls.with_head(model, rest, keys, named, samples, prototypes.depth)
        return replace(task, outputs=(*task.outputs, *maps), prototypes=prototypes)

    @property
    def scope(self) -> str:
        return "instance masks"

    @property
    def wanted(self) -> Wanted:
        return Wanted(masks=True)

    def in_image(self, found: Detections, outputs: Tensors, framing: Framing) -> Detections:
        """A mask has the pixels whose centres lie in its box, and whose resized logit is over 0."""
        found, (height, width) = found.in_image(framing), framing.image
        planes, (rows, columns) = self._planes(outputs), self.prototypes.places(framing)
        masks = []
        for box, weights in zip(
            np.ceil(found.boxes - 0.5).astype(int), np.asarray(found.extras, np.float32), strict=True
        ):
            left, top, right, bottom = box.tolist()
            strip = np.zeros((right - left, height), bool)  # its columns, whole
            if right > left and bottom > top:
                logits = np.tensordot(weights, planes, 1)
                across = interpolated(interpolated(logits, rows[top:bottom]).T, columns[left:right])
                strip[:, top:bottom] = across > 0
            edges = np.flatnonzero(np.diff(strip.ravel(), prepend=False, append=False)) + left * height
            counts = np.diff(edges[edges < height * width], prepend=0, append=height * width)
            masks.append(encoded(counts, framing.image))
        return replace(found, extras=_column(masks))

    def score(self, answer: Detections, label: Objects) -> Matches:
        return match(answer, label, "segm")

    def answer_error(self, ours: Detections, theirs: Detections) -> Floats:
        from pycocotools.mask import iou

        pairs = zip(np.asarray(ours.extras), np.asarray(theirs.extras), strict=True)
        return agreement.added_by(
            np.array([1 if a == b else np.ravel(iou([a], [b], [False]))[0] for a, b in pairs])
        )

    def head_error(self, ours: Detections, theirs: Detections, outputs: Sequence[Tensors]) -> Floats:
        """From the masks' IoU at some points of the box around both, which is far quicker."""
        errors, rows = (
            agreement.box_error(ours, theirs),
            np.argsort(-theirs.scores, kind="stable")[:_MOST_COMPARED],
        )
        sides = [side.only(rows) for side in (ours, theirs)]
        corners = np.nan_to_num(np.hstack([side.boxes for side in sides])).reshape(-1, 4, 2)
        low, high = corners.min(axis=1, keepdims=True), corners.max(axis=1, keepdims=True)
        points = low + (high - low) * (np.indices((_GRID, _GRID)).reshape(2, -1).T + 0.5) / _GRID
        size = np.array(self.prototypes.size[::-1])
        x, y = (points * size / self.feeder.image_size[::-1]).clip(0, size - 1).astype(int).transpose(2, 0, 1)
        masks = []
        for side, own in zip(sides, outputs, strict=True):
            values = np.ascontiguousarray(self._planes(own).transpose(1, 2, 0))[y, x]
            logits = (values @ np.asarray(side.extras, np.float32)[..., None])[..., 0]
            inside = (points >= side.boxes[:, None, :2]) & (points <= side.boxes[:, None, 2:])
            masks.append((logits > 0) & inside.all(axis=2))
        either = np.logical_or(*masks).sum(axis=1)
        errors[rows] = agreement.added_by(1 - np.logical_xor(*masks).sum(axis=1) / np.maximum(either, 1))
        return errors

    def with_shapes(self, objects: Objects, boxes: Sequence[Box], labels: Annotations) -> Objects:
        return replace(objects, extras=_column([box.shape for box in boxes]))

    def _planes(self, outputs: Tensors) -> NDArray[np.float32]:
        return self.prototypes.scores(outputs)[-self.prototypes.depth :]
