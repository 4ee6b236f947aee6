"""COCO's mAP. pycocotools matches each image's boxes once, and any draw of images is summed up here."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bittrue.tasks.detection.boxes import Detections, Floats, Objects, iou, with_sizes

THRESHOLDS = 10  # of IoU, from 0.5 to 0.95
RECALLS = np.linspace(0, 1, 101)


class Matches(NamedTuple):
    """One image's boxes against its objects."""

    classes: NDArray[np.int64]
    scores: Floats
    right: NDArray[np.bool_]  # for each threshold and box
    ignored: NDArray[np.bool_]  # it lies on a crowd, or on an object without keypoints
    objects: NDArray[np.int64]  # the class of each that was to be found


def match(found: Detections, objects: Objects, by: Literal["bbox", "segm", "keypoints"] = "bbox") -> Matches:
    from pycocotools.cocoeval import COCOeval

    # Its own `evaluate` prints, and visits every class for every size of object.
    scorer: Any = COCOeval(iouType=by)
    best = np.argsort(-found.scores, kind="stable")
    found = found.only(best[_places(found.classes[best]) < scorer.params.maxDets[-1]])
    unscored, areas = objects.crowds, objects.areas
    if by == "keypoints":
        scorer.params.kpt_oks_sigmas = np.array(objects.sigmas)
        unscored = unscored | ~np.asarray(objects.extras)[:, 2::3].any(axis=1)
    shape = "segmentation" if by == "segm" else "keypoints"
    scorer._gts = _by_class(
        objects, iscrowd=objects.crowds, ignore=unscored, area=areas, **{shape: objects.extras}
    )
    scorer._dts = _by_class(found, score=found.scores, **{shape: found.extras})
    right, ignored = np.zeros((2, THRESHOLDS, len(found)), bool)
    for key in scorer._gts.keys() & scorer._dts.keys():
        if objects.difficult:
            own = objects.classes == key[1]
            boxes = found.boxes[found.classes == key[1]]
            scorer.ious[key] = _voc_overlaps(boxes, objects.boxes[own], objects.crowds[own])
        else:
            scorer.ious[key] = (scorer.computeOks if by == "keypoints" else scorer.computeIoU)(*key)
        result = scorer.evaluateImg(*key, (-np.inf, np.inf), len(found))
        columns = np.array(result["dtIds"]) - 1
        right[:, columns], ignored[:, columns] = result["dtMatches"] > 0, result["dtIgnore"]
    return Matches(found.classes, found.scores, right & ~ignored, ignored, objects.classes[~unscored])


def _voc_overlaps(boxes: Floats, objects: Floats, difficult: NDArray[np.bool_]) -> Floats:
    """VOC ignores a box only if the object that it overlaps most, by plain IoU, is a difficult one."""
    shares = iou(boxes[:, None], objects)
    return np.where(difficult[shares.argmax(axis=1), None] == difficult, shares, 0)


def _places(classes: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each box, how many of its class come before it."""
    order, places = np.argsort(classes, kind="stable"), np.zeros(len(classes), np.int64)
    places[order] = np.arange(len(classes)) - np.searchsorted(classes[order], classes[order])
    return places


def _by_class(side: Detections | Objects, **columns: NDArray[Any] | None) -> dict[Any, list[Any]]:
    records, given = defaultdict(list), {key: x.tolist() for key, x in columns.items() if x is not None}
    for row, (box, number) in enumerate(
        zip(with_sizes(side.boxes).tolist(), side.classes.tolist(), strict=True)
    ):
        record = {"id": row + 1, "bbox": box, "area": box[2] * box[3]}
        records[0, number].append(record | {key: values[row] for key, values in given.items()})
    return records


class Curves:
    """Precision against recall for each threshold and class.

    The boxes are sorted once. A draw only weights them by how often it has their image, and only the
    right ones are visited, since precision peaks nowhere else.
    """

    def __init__(self, images: Sequence[Matches]) -> None:
        self._images = len(images)
        self.classes, self._object_classes = np.unique(_joined(images, "objects"), return_inverse=True)
        self._object_owners = np.repeat(np.arange(len(images)), [len(image.objects) for image in images])
        classes, scores = _joined(images, "classes"), _joined(images, "scores")
        order = np.lexsort((-scores, classes))
        classes, owners = classes[order], np.repeat(np.arange(len(images)), [len(m.scores) for m in images])
        self._owners = owners[order]
        levels, self._right = np.nonzero(_joined(images, "right")[:, order])
        self._class_of = np.searchsorted(self.classes, classes[self._right])
        self._curve = levels * len(self.classes) + self._class_of
        self._first_right = np.searchsorted(self._curve, self._curve)
        self._first_box = np.searchsorted(classes, classes[self._right])
        ignored = np.flatnonzero(_joined(images, "ignored")[:, order])
        self._ignored_owners = self._owners[ignored % max(len(order), 1)]
        self._ignored_span = np.searchsorted(ignored, levels * len(order) + [self._first_box, self._right])

    def precisions(self, rows: NDArray[np.int64]) -> NDArray[np.float64]:
        """The average precision at each threshold of each of `classes`; NaN if the rows lack that class."""
        weights = np.bincount(rows, minlength=self._images)
        objects = np.bincount(self._object_classes, weights[self._object_owners], len(self.classes))
        boxes, ignored = _running(weights[self._owners]), _running(weights[self._ignored_owners])
        right = _running(weights[self._owners[self._right]])
        hits = right[1:] - right[self._first_right]
        answers = (
            boxes[self._right + 1] - boxes[self._first_box] - np.diff(ignored[self._ignored_span], axis=0)[0]
        )
        # The best precision at this recall or a higher one. The offset keeps each curve to itself.
        best = np.maximum.accumulate((hits / np.maximum(answers, 1) - 2 * self._curve)[::-1])[::-1]
        reached = np.searchsorted(RECALLS, hits / np.maximum(objects[self._class_of], 1), "right")
        steps = np.where(self._first_right == np.arange(len(hits)), reached, np.diff(reached, prepend=0))
        areas = np.bincount(self._curve, steps * (best + 2 * self._curve), THRESHOLDS * len(self.classes))
        return np.where(objects > 0, areas.reshape(THRESHOLDS, -1) / len(RECALLS), np.nan)

    def __call__(self, rows: NDArray[np.int64]) -> dict[str, float]:
        precisions = self.precisions(rows)
        present = precisions[:, ~np.isnan(precisions[0])]
        if not present.size:
            return {"map": np.nan, "map50": np.nan}
        return {"map": float(present.mean()), "map50": float(present[0].mean())}


def _joined(images: Sequence[Matches], field: str) -> NDArray[Any]:
    return np.concatenate([getattr(image, field) for image in images], axis=-1)


def _running(values: NDArray[Any]) -> NDArray[Any]:
    """The sum of those before each value, and of all."""
    return np.concatenate([[0], np.cumsum(values)])
