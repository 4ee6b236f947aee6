"""The task of a model that finds boxes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image, ImageDraw

from bittrue.data import Dataset
from bittrue.data.annotations.boxes import Annotations, Box
from bittrue.data.annotations.reading import is_described, read_boxes
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks import drawing
from bittrue.tasks.detection import agreement
from bittrue.tasks.detection.boxes import Detections, Objects, with_sizes
from bittrue.tasks.detection.heads import Dense, Evidence, Head, find_head
from bittrue.tasks.detection.numbering import Classes, Numbering, numbering
from bittrue.tasks.detection.precision import Curves, Matches, match
from bittrue.tasks.names import COCO, COCO_BY_ID, given_names, name_of, stated_names
from bittrue.tasks.spatial import PlacedTask, fitting
from bittrue.tasks.task import SHOWN, Drop
from bittrue.tasks.values import GroundTruth, Inference, Subject


@dataclass(frozen=True)
class BoxTruth(GroundTruth[Objects]):
    """With the ids that COCO's results need."""

    category_ids: Mapping[int, int] = field(default_factory=dict)  # by the model's class
    image_ids: Sequence[object] = ()


@dataclass(frozen=True)
class Detection(PlacedTask[Detections, Objects, Matches]):
    head: Head
    gaps: bool
    least: float | None = None  # the score from which every box is wanted; None: as for mAP
    strict: bool = True  # values that refute the head are an error

    kind = "detect"
    needs = 'a recipe whose [task] has kind = "detect"'
    metrics: ClassVar[Mapping[str, str]] = {"map": "mAP", "map50": "mAP50"}
    columns = ("boxes",)
    kept = "boxes"
    good_enough = 0.8

    @classmethod
    def fitted(cls, subject: Subject, keys: TaskKeys, trial: Sequence[Tensors]) -> Self:
        feeder = subject.dataset.feeder
        named = len(given_names(subject.dataset) or stated_names(subject.dataset, None))
        head = find_head(keys, Evidence(subject.candidates, feeder.image_size, feeder.facts, named), trial)
        outputs = tuple(info for info in subject.candidates if info.name in head.names)
        return cls(outputs, feeder, head, head.gaps if keys.gaps is None else keys.gaps)

    @property
    def scope(self) -> str:
        return "boxes, with gaps in their classes' numbers" if self.gaps else "boxes"

    def read_labels(self, dataset: Dataset, offset: int) -> BoxTruth:
        return self._truth(dataset, read_boxes(dataset), offset)

    def read_names(self, dataset: Dataset, offset: int) -> BoxTruth:
        return self._truth(dataset, read_boxes(dataset) if is_described(dataset) else None, offset)

    def _truth(self, dataset: Dataset, labels: Annotations | None, offset: int) -> BoxTruth:
        labels = labels or Annotations(dataset.source, [None] * len(dataset))
        count = self.head.classes
        known = given_names(dataset) or stated_names(dataset, count, offset)
        if tuple(known) == COCO and (self.gaps or count in (len(COCO_BY_ID), len(COCO_BY_ID) + offset)):
            known = list(COCO_BY_ID)
        found = numbering(labels, Classes(count, known, self.gaps, offset))
        # Names that are as many as the model's classes are theirs, and the offset moves only the labels.
        shift = 0 if len(found.names) == count else offset
        names = [*[""] * shift, *found.names[max(-shift, 0) :]]
        if labels.image_ids:
            ids = {number + offset: int(category) for category, number in found.numbers.items()}
        else:
            coco = tuple(filter(None, names)) == COCO
            ids = {number: COCO_BY_ID.index(name) + 1 for number, name in enumerate(names) if coco and name}
        doubts = [*dataset.doubts, *labels.doubts, *found.doubts]
        dataset = replace(dataset, classes=names, files=[*dataset.files, *labels.files], doubts=doubts)
        objects = [None if boxes is None else _objects(boxes, found, offset) for boxes in labels.boxes]
        return BoxTruth(dataset, objects, offset, ids, labels.image_ids)

    def decode(self, inference: Inference) -> Detections:
        with np.errstate(invalid="ignore", over="ignore"):  # such boxes are left out
            if self.strict:
                with fitting(self.feeder, self.outputs):
                    self.head.check(inference.outputs)
            return self.head(inference.outputs, self.least).placed(self.feeder.framing(inference.sample()))

    def showing(self, least: float) -> Self:
        return replace(self, least=least)

    def mark(self, answer: Detections, label: Objects) -> Matches:
        return match(answer, label)

    def measure(self, marks: Sequence[Matches]) -> dict[str, float]:
        return Curves(marks)(range(len(marks)))

    def measurer(self, marks: Sequence[Matches]) -> Callable[[Sequence[int]], dict[str, float]]:
        return Curves(marks)

    def distance(self, answer: Detections, reference: Detections) -> float:
        return agreement.between_answers(answer, reference).share

    def drop(self, reference: Sequence[Inference], truth: GroundTruth[Objects] | None) -> Drop:
        if truth is None:
            return agreement.BoxDrop(self._between, reference)
        return PlacedTask.drop(replace(self, strict=False), reference, truth)  # a search tries spoiled models

    def loss(self, distance: float) -> float:
        return 100 * agreement.USUAL_MAP * distance

    def _between(self, *pair: Inference) -> agreement.Change:
        with np.errstate(invalid="ignore", over="ignore"):
            if isinstance(self.head, Dense):
                return agreement.between_candidates(*(self.head.candidates(x.outputs) for x in pair))
            return agreement.between_answers(*(self.head(x.outputs) for x in pair))

    def shifted(self, answer: Detections, by: int) -> Detections:
        return replace(answer, classes=answer.classes + by)

    def to_cells(self, answer: Detections) -> list[str]:
        rows = np.column_stack([answer.classes, answer.scores, answer.boxes])
        return [";".join(" ".join(f"{value:.9g}" for value in row) for row in rows)]

    def from_cells(self, cells: Sequence[str]) -> Detections:
        rows = [box.split() for box in cells[0].split(";") if box]
        values = np.array(rows, np.float64).reshape(len(rows), 6)
        boxes, scores = values[:, 2:].astype(np.float32), values[:, 1].astype(np.float32)
        return Detections(boxes, scores, values[:, 0].astype(np.int64))

    def sure(self, answer: Detections, least: float) -> Detections:
        return answer.only(answer.scores >= least)

    def describe(self, answer: Detections, truth: GroundTruth[Objects]) -> str:
        counts = Counter(self.sure(answer, SHOWN).classes.tolist()).most_common()
        names = [name_of(truth.dataset, c) + (f" ({n})" if n > 1 else "") for c, n in counts]
        return ", ".join(names) or "nothing"

    def draw(self, image: Image.Image, answer: Detections, truth: GroundTruth[Objects], zoom: float) -> None:
        pen, width = ImageDraw.Draw(image), max(2, drawing.text_size(image) // 6)
        rows = list(zip((answer.boxes * zoom).tolist(), answer.scores, answer.classes.tolist(), strict=True))
        for box, _, number in reversed(rows):
            pen.rectangle(box, outline=drawing.colour_of(number), width=width)
        for box, score, number in reversed(rows):
            text = f"{name_of(truth.dataset, number)} {score:.2f}"
            drawing.tag(image, text, (box[0], box[1]), drawing.colour_of(number))

    def records(self, answer: Detections, truth: GroundTruth[Objects], row: int) -> list[dict[str, Any]]:
        """COCO's results, with the ids of its labels where there are such."""
        assert isinstance(truth, BoxTruth)
        own = truth.image_ids[row] if truth.image_ids else self.image_id(truth, row)
        return [
            {
                "image_id": own,
                "category_id": truth.category_ids.get(number, number),
                "name": name_of(truth.dataset, number),
                "bbox": box.round(3).tolist(),
                "score": round(float(score), 6),
            }
            for box, score, number in zip(
                with_sizes(answer.boxes), answer.scores, answer.classes.tolist(), strict=True
            )
        ]

    def warnings(self, model: str, answers: Sequence[Detections], truth: GroundTruth[Objects]) -> list[str]:
        labels = [label for label in truth.labels if label is not None]
        if labels and all(label.crowds.all() for label in labels):
            return [f"{truth.dataset.source} has no object to find, so there is no mAP."]
        return [] if any(map(len, answers)) else [f"{model} found no box in any image."]

    def figures(self, marks: Sequence[Matches], truth: GroundTruth[Objects]) -> list[dict[str, Any]]:
        curves = Curves(marks)
        counts = Counter(number for mark in marks for number in mark.objects.tolist())
        return [
            {
                "class": c,
                "name": name_of(truth.dataset, c),
                "objects": counts[c],
                "map": ap.mean(),
                "map50": ap[0],
            }
            for c, ap in zip(curves.classes.tolist(), curves.precisions(range(len(marks))).T, strict=True)
        ]


def _objects(boxes: Sequence[Box], found: Numbering, offset: int) -> Objects:
    return Objects(
        np.array([box.corners for box in boxes], np.float64).reshape(-1, 4),
        np.array([found.numbers[box.category] + offset for box in boxes], np.int64),
        np.array([box.crowd for box in boxes], bool),
        any(box.difficult for box in boxes),
    )
