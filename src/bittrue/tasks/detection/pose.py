"""The task of a detector that also gives each object's keypoints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image, ImageDraw

from bittrue.data.annotations.boxes import Annotations, Box
from bittrue.data.annotations.shapes import Wanted
from bittrue.data.image.framing import Framing
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks.detection import agreement
from bittrue.tasks.detection.boxes import Detections, Floats, Objects, with_sizes
from bittrue.tasks.detection.mean_ap import Matches, match
from bittrue.tasks.detection.task import BoxPolicy, BoxPresenter, Detection
from bittrue.tasks.output_facts import MismatchError, check_probabilities
from bittrue.tasks.presenter import colour_of, text_size
from bittrue.tasks.task import CsvFormat, ModelInfo

# COCO's person: the nose; then left and right eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
PERSON_SIGMAS = (0.026, *(x for x in (0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089) for _ in "lr"))
PERSON_SKELETON = (
    *((0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 5), (4, 6), (5, 6), (5, 7), (7, 9), (6, 8), (8, 10)),
    *((5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16)),
)
AREA_SHARE = 0.53  # of its box that a person fills. As in Ultralytics, it serves where a label has no area.
VISIBLE = 0.5  # a keypoint is drawn from this score


def _points(extras: Any) -> Floats:
    """For each box and keypoint: x, y and visibility."""
    return np.asarray(extras).reshape(len(extras), extras.shape[1] // 3, 3)


class _Policy(BoxPolicy):
    answer = "poses"
    fragile = True  # cells with nearly one box and score give different keypoints, and suppression keeps one


class _Presenter(BoxPresenter):
    def draw_shapes(self, image: Image.Image, shown: Detections, zoom: float) -> None:
        pen, width = ImageDraw.Draw(image), max(2, text_size(image) // 5)
        for points in _points(shown.extras) if len(shown) else ():
            places, seen = (points[:, :2] * zoom).tolist(), points[:, 2] >= VISIBLE
            skeleton = self.ground_truth.dataset.skeleton or PERSON_SKELETON * (
                len(points) == len(PERSON_SIGMAS)
            )
            for first, second in skeleton:
                if max(first, second) < len(points) and seen[first] and seen[second]:
                    pen.line([*places[first], *places[second]], colour_of(max(first, second)), width)
            for number in np.flatnonzero(seen).tolist():
                pen.circle(places[number], width + 1, colour_of(number), "black")

    def shape_record(self, extra: Any) -> dict[str, Any]:
        return {"keypoints": extra.astype(np.float64).round(3).tolist()}


@dataclass(frozen=True)
class Pose(Detection):
    """An answer's extras are each keypoint's x, y and visibility."""

    count: int = 0
    sigmas: tuple[float, ...] = field(default=(), repr=False)  # the recipe's

    kind = "pose"
    policy_type, presenter_type = _Policy, _Presenter
    metrics: ClassVar[Mapping[str, str]] = {"map": "keypoint mAP", "map50": "keypoint mAP50"}
    csv = CsvFormat(("poses",), Detections.to_cells, Detections.from_cells)

    @classmethod
    def from_keys(cls, model: ModelInfo, keys: TaskKeys, named: int, samples: Sequence[Tensors]) -> Self:
        if keys.keypoints is None:
            raise MismatchError(
                "nothing says how many keypoints there are. Set keypoints = [17, 3], or their own shape"
            )
        count, numbers = keys.keypoints
        if keys.sigmas and len(keys.sigmas) != count:
            raise MismatchError(
                f"there are {len(keys.sigmas)} sigmas and {count} keypoints. Give one for each"
            )
        task = cls.with_head(model, model.candidates, keys, named, samples, count * numbers)
        for outputs in samples if numbers == 3 else ():
            way_out = "Each keypoint must end in its visibility, after a sigmoid. Check keypoints"
            check_probabilities(_points(task.head(outputs).extras)[..., 2], way_out)
        return replace(task, count=count, sigmas=keys.sigmas)

    @property
    def scope(self) -> str:
        return f"{self.count} keypoints"

    @property
    def wanted(self) -> Wanted:
        return Wanted(keypoints=self.count)

    def in_image(self, found: Detections, outputs: Tensors, framing: Framing) -> Detections:
        points = np.nan_to_num(self._in_input(found))
        points[..., :2] = ((points[..., :2] - framing.shift[::-1]) / framing.scale[::-1]).clip(
            0, framing.image[::-1]
        )
        extras = points.astype(np.float32).reshape(len(found), 3 * self.count)
        return replace(found.in_image(framing), extras=extras)

    def score(self, answer: Detections, label: Objects) -> Matches:
        return match(answer, label, "keypoints")

    def answer_error(self, ours: Detections, theirs: Detections) -> Floats:
        return self._error(_points(ours.extras), _points(theirs.extras), theirs) if len(ours) else np.zeros(0)

    def head_error(self, ours: Detections, theirs: Detections, outputs: Sequence[Tensors]) -> Floats:
        return self._error(self._in_input(ours), self._in_input(theirs), theirs)

    def with_shapes(self, objects: Objects, boxes: Sequence[Box], labels: Annotations) -> Objects:
        areas = [
            a if box.area is None else box.area for box, a in zip(boxes, _areas(objects.boxes), strict=True)
        ]
        points = np.array([box.shape for box in boxes], np.float64).reshape(len(boxes), 3 * self.count)
        sigmas = self.sigmas or labels.sigmas or self._usual_sigmas
        return replace(objects, extras=points, areas=np.array(areas, np.float64), sigmas=tuple(sigmas))

    def label_warnings(self, labels: Annotations) -> list[str]:
        if self.sigmas or labels.sigmas or self.count == len(PERSON_SIGMAS) or not any(labels.boxes):
            return []
        return [
            f"nothing gives the {self.count} keypoints' sigmas, so each is 1/{self.count}, as in "
            "Ultralytics. For others, set sigmas in the recipe's [task]."
        ]

    @property
    def _usual_sigmas(self) -> tuple[float, ...]:
        return PERSON_SIGMAS if self.count == len(PERSON_SIGMAS) else (1 / self.count,) * self.count

    def _in_input(self, found: Detections) -> Floats:
        """From the head's columns. Without a visibility, every keypoint is visible."""
        given = np.asarray(found.extras).reshape(len(found), self.count, self.head.extra // self.count)
        points = np.ones((len(found), self.count, 3))
        points[..., : given.shape[2]] = given
        points[..., :2] *= self.head.unit
        return points

    def _error(self, ours: Floats, theirs: Floats, reference: Detections) -> Floats:
        """From their OKS. It falls with the square of a distance, so a change scales the reference's own."""
        variances = (
            8 * np.square(self.sigmas or self._usual_sigmas) * (_areas(reference.boxes)[:, None] + 1e-9)
        )
        likeness = np.exp(-np.square(ours[..., :2] - theirs[..., :2]).sum(axis=2) / variances)
        weights = theirs[..., 2].clip(1e-3, 1)  # only what is visible has a label
        return np.asarray(
            (1 - agreement.OWN_ERROR) * ((1 - likeness) * weights).sum(axis=1) / weights.sum(axis=1)
        )


def _areas(boxes: Floats) -> Floats:
    return np.asarray(AREA_SHARE * np.abs(with_sizes(boxes)[:, 2:].prod(axis=1)))
