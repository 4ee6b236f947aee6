"""The task of a model that finds boxes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image, ImageDraw

from bittrue.data import Dataset
from bittrue.data.annotations.boxes import Annotations, Box
from bittrue.data.annotations.reading import names_labels, read_boxes
from bittrue.data.annotations.shapes import Wanted
from bittrue.data.image.framing import Framing
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.tasks.class_names import COCO, COCO_BY_ID, given_names, shifted_names, stated_names
from bittrue.tasks.detection import agreement
from bittrue.tasks.detection.boxes import Detections, Floats, Objects, with_sizes
from bittrue.tasks.detection.heads import find_head
from bittrue.tasks.detection.heads.end_to_end import EndToEnd
from bittrue.tasks.detection.heads.head import DenseHead, Head, HeadInfo
from bittrue.tasks.detection.mean_ap import Curves, Matches, match
from bittrue.tasks.detection.numbering import ModelClasses, Numbering, numbering
from bittrue.tasks.policy import DropEstimator, Policy
from bittrue.tasks.presenter import MIN_SCORE, Alternative, colour_of, tag, text_size
from bittrue.tasks.spatial import SpatialPresenter, SpatialTask, naming_recipe
from bittrue.tasks.statistics import Metrics
from bittrue.tasks.task import CsvFormat, GroundTruth, Inference, ModelInfo

_NOTHING = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64))


@dataclass(frozen=True)
class BoxGroundTruth(GroundTruth[Objects]):
    """With the ids that COCO's results need."""

    category_ids: Mapping[int, int] = field(default_factory=dict)  # by the model's class
    image_ids: Sequence[object] = ()


class BoxPolicy(Policy["Detection"]):
    answer, coarse, shows_every_error = "boxes", True, True

    def drop(self, reference: Sequence[Inference], ground_truth: GroundTruth[Any] | None) -> DropEstimator:
        lenient = BoxPolicy(replace(self.task, strict=False))  # a search tries badly quantized models too
        return Policy.drop(lenient, reference, ground_truth)

    def unlabelled_drop(self, reference: Sequence[Inference]) -> DropEstimator:
        return lambda actual: agreement.pooled_drop(list(map(self._change, actual, reference)))

    def weight(self, reference: Inference) -> float:
        """An image with no object shows no error in boxes, keypoints or masks."""
        with np.errstate(invalid="ignore", over="ignore"):
            return float(np.square(self.task.head(reference.outputs).scores, dtype=np.float64).sum())

    def points_lost(self, distance: float) -> float:
        return 100 * agreement.USUAL_MAP * distance

    def _change(self, *pair: Inference) -> agreement.Change:
        ours, theirs = (each.outputs for each in pair)
        error = partial(self.task.head_error, outputs=(ours, theirs))
        with np.errstate(invalid="ignore", over="ignore"):
            if isinstance(head := self.task.head, DenseHead):
                return agreement.between_candidates(head.candidates(ours), head.candidates(theirs), error)
            return agreement.between_answers(head(ours), head(theirs), error)


class BoxPresenter(SpatialPresenter["Detection"]):
    good_enough = 0.8

    def describe(self, answer: Detections) -> str:
        counts = Counter(answer.classes[answer.scores >= MIN_SCORE].tolist()).most_common()
        return ", ".join(self.class_name(c) + (f" ({n})" if n > 1 else "") for c, n in counts) or "nothing"

    def draw(self, image: Image.Image, answer: Detections, zoom: float) -> None:
        shown = answer.only(answer.scores >= MIN_SCORE) if self.task.min_score is None else answer
        self.draw_shapes(image, shown, zoom)
        pen, width = ImageDraw.Draw(image), max(2, text_size(image) // 6)
        rows = list(zip((shown.boxes * zoom).tolist(), shown.scores, shown.classes.tolist(), strict=True))
        for box, _, number in reversed(rows):
            pen.rectangle(box, outline=colour_of(number), width=width)
        for box, score, number in reversed(rows):
            tag(image, f"{self.class_name(number)} {score:.2f}", (box[0], box[1]), colour_of(number))

    def draw_shapes(self, image: Image.Image, shown: Detections, zoom: float) -> None:
        """What lies under the boxes."""

    def shape_record(self, extra: Any) -> dict[str, Any]:
        """More keys for one box's record."""
        return {}

    def records(self, answer: Detections, row: int) -> list[dict[str, Any]]:
        """COCO's results, with the ids of its labels where there are such."""
        labels = self.ground_truth
        assert isinstance(labels, BoxGroundTruth)
        extras = [None] * len(answer) if answer.extras is None else answer.extras
        rows = zip(with_sizes(answer.boxes), answer.scores, answer.classes.tolist(), extras, strict=True)
        return [
            {
                "image_id": labels.image_ids[row] if labels.image_ids else self.image_id(row),
                "category_id": labels.category_ids.get(number, number),
                "name": self.class_name(number),
                "bbox": box.round(3).tolist(),
                "score": round(float(score), 6),
                **self.shape_record(extra),
            }
            for box, score, number, extra in rows
        ]

    def alternatives(self) -> Iterator[Alternative]:
        yield from super().alternatives()
        if isinstance(head := self.task.head, EndToEnd):
            for order in sorted({"xyxy", "yxyx"} - {head.box_format.order}):
                task = replace(
                    self.task, head=replace(head, box_format=head.box_format._replace(order=order))
                )
                yield Alternative(
                    "box order", f'x and y look swapped. Set order = "{order}" in [task]', task.feeder, task
                )

    def warnings(self, model: str, answers: Sequence[Detections]) -> list[str]:
        labels = [label for label in self.ground_truth.labels if label is not None]
        if labels and all(not len(self.task.score(_NOTHING, label).objects) for label in labels):
            return [f"{self.ground_truth.dataset.source} has no object to find, so there is no mAP."]
        return [] if any(map(len, answers)) else [f"{model} found no box in any image."]

    def per_class(self, sample_stats: Sequence[Matches]) -> list[dict[str, Any]]:
        curves, rows = Curves(sample_stats), np.arange(len(sample_stats))
        counts = Counter(number for image in sample_stats for number in image.objects.tolist())
        return [
            {"class": c, "name": self.class_name(c), "objects": counts[c], "map": ap.mean(), "map50": ap[0]}
            for c, ap in zip(curves.classes.tolist(), curves.precisions(rows).T, strict=True)
        ]


@dataclass(frozen=True)
class Detection(SpatialTask[Detections, Objects, Matches]):
    """Keypoints and masks extend it, with the members from `wanted` to `label_warnings`."""

    head: Head
    gaps: bool  # its class numbers keep the gaps of COCO's ids
    min_score: float | None = None  # None: the boxes that mAP counts
    strict: bool = True  # values that refute the head are an error

    kind = "detect"
    policy_type, presenter_type = BoxPolicy, BoxPresenter
    metrics: ClassVar[Mapping[str, str]] = {"map": "mAP", "map50": "mAP50"}
    csv = CsvFormat(("boxes",), Detections.to_cells, Detections.from_cells)

    @classmethod
    def from_keys(cls, model: ModelInfo, keys: TaskKeys, named: int, samples: Sequence[Tensors]) -> Self:
        return cls.with_head(model, model.candidates, keys, named, samples, 0)

    @classmethod
    def with_head(
        cls,
        model: ModelInfo,
        tensors: Sequence[TensorInfo],
        keys: TaskKeys,
        named: int,
        samples: Sequence[Tensors],
        extra: int,
    ) -> Self:
        """For the head in these outputs, whose rows end in `extra` columns."""
        feeder = model.dataset.feeder
        head = find_head(keys, HeadInfo(tensors, feeder.image_size, feeder.facts, named, extra), samples)
        outputs = tuple(info for info in tensors if info.name in head.names)
        return cls(outputs, feeder, head, head.gaps if keys.gaps is None else keys.gaps)

    @property
    def scope(self) -> str:
        return "boxes, with gaps in their classes' numbers" if self.gaps else "boxes"

    def decode(self, inference: Inference) -> Detections:
        with np.errstate(invalid="ignore", over="ignore"):  # such boxes are left out
            if self.strict:
                with naming_recipe(self.feeder, self.outputs):
                    self.head.check(inference.outputs)
            found = self.head(inference.outputs, self.min_score)
            found = (
                found
                if self.min_score is None
                else found.only(found.scores.astype(np.float32) >= self.min_score)
            )
            return self.in_image(found, inference.outputs, self.feeder.framing(inference.sample()))

    def score(self, answer: Detections, label: Objects) -> Matches:
        return match(answer, label)

    def aggregate(self, sample_stats: Sequence[Matches]) -> Metrics:
        return Metrics(Curves(sample_stats), np.arange(len(sample_stats)))

    def distance(self, answer: Detections, reference: Detections) -> float:
        return agreement.between_answers(answer, reference, self.answer_error).share

    def with_min_score(self, min_score: float) -> Self:
        return replace(self, min_score=min_score)

    def read_labels(self, dataset: Dataset, offset: int) -> BoxGroundTruth:
        return self._ground_truth(dataset, read_boxes(dataset, self.wanted), offset)

    def read_classes(self, dataset: Dataset, offset: int) -> BoxGroundTruth:
        labels = read_boxes(dataset, self.wanted) if names_labels(dataset) else None
        return self._ground_truth(dataset, labels, offset)

    @property
    def wanted(self) -> Wanted:
        return Wanted()

    def in_image(self, found: Detections, outputs: Tensors, framing: Framing) -> Detections:
        """The answer, from what the head found in the outputs."""
        return found.in_image(framing)

    def answer_error(self, ours: Detections, theirs: Detections) -> Floats:
        """An `agreement.AddedError` for answers."""
        return agreement.box_error(ours, theirs)

    def head_error(self, ours: Detections, theirs: Detections, outputs: Sequence[Tensors]) -> Floats:
        """The same for what the head found in each of the two `outputs`."""
        return agreement.box_error(ours, theirs)

    def with_shapes(self, objects: Objects, boxes: Sequence[Box], labels: Annotations) -> Objects:
        return objects

    def label_warnings(self, labels: Annotations) -> list[str]:
        return []

    def _ground_truth(self, dataset: Dataset, labels: Annotations | None, offset: int) -> BoxGroundTruth:
        labels = labels or Annotations(dataset.source, [None] * len(dataset))
        count = self.head.classes
        known = given_names(dataset) or stated_names(dataset, count, offset)
        if tuple(known) == COCO and (self.gaps or count in (len(COCO_BY_ID), len(COCO_BY_ID) + offset)):
            known = list(COCO_BY_ID)
        found = numbering(labels, ModelClasses(count, known, self.gaps, offset))
        # Names that are as many as the model's classes are theirs, and the offset moves only the labels.
        names = shifted_names(found.names, 0 if len(found.names) == count else offset)
        if labels.image_ids:
            ids = {number + offset: int(category) for category, number in found.numbers.items()}
        else:
            coco = tuple(filter(None, names)) == COCO
            ids = {number: COCO_BY_ID.index(name) + 1 for number, name in enumerate(names) if coco and name}
        warnings = [*dataset.label_warnings, *labels.warnings, *found.warnings, *self.label_warnings(labels)]
        dataset = replace(
            dataset,
            classes=names,
            files=[*dataset.files, *labels.files],
            label_warnings=warnings,
            skeleton=labels.skeleton,
        )
        objects = [
            None if boxes is None else self.with_shapes(_objects(boxes, found, offset), boxes, labels)
            for boxes in labels.boxes
        ]
        return BoxGroundTruth(dataset, objects, offset, ids, labels.image_ids)


def _objects(boxes: Sequence[Box], found: Numbering, offset: int) -> Objects:
    return Objects(
        np.array([box.corners for box in boxes], np.float64).reshape(-1, 4),
        np.array([found.numbers[box.category] + offset for box in boxes], np.int64),
        np.array([box.crowd for box in boxes], bool),
        any(box.difficult for box in boxes),
    )
