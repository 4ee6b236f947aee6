"""The task of a model that gives each pixel a class."""

import base64
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks import drawing
from bittrue.tasks.names import VOC, given_names, name_of, stated_names, were_given
from bittrue.tasks.segmentation import agreement
from bittrue.tasks.segmentation.labels import read_masks
from bittrue.tasks.segmentation.maps import Maps
from bittrue.tasks.segmentation.masks import IGNORED, Mask, Overlap, Totals, overlap
from bittrue.tasks.spatial import PlacedTask, fitting
from bittrue.tasks.task import Drop
from bittrue.tasks.values import GroundTruth, Inference, Subject

_NAMED = 8  # classes in a legend


@dataclass(frozen=True)
class Segmentation(PlacedTask[Mask, Mask, Overlap]):
    maps: Maps
    ignore: int | None

    kind = "segment"
    needs = 'a recipe whose [task] has kind = "segment"'
    metrics: ClassVar[Mapping[str, str]] = {"miou": "mIoU", "pixel_accuracy": "pixel accuracy"}
    columns = ("height", "width", "mask")
    kept = "mask"
    good_enough = 0.85

    @classmethod
    def fitted(cls, subject: Subject, keys: TaskKeys, trial: Sequence[Tensors]) -> Self:
        feeder = subject.dataset.feeder
        named = len(given_names(subject.dataset) or stated_names(subject.dataset, None))
        maps = Maps.find(subject.candidates, feeder.image_size, keys, feeder.facts, named)
        for outputs in trial:
            maps.check(outputs)
        return cls(tuple(t for t in subject.candidates if t.name == maps.name), feeder, maps, keys.ignore)

    @property
    def scope(self) -> str:
        return "masks"

    def read_labels(self, dataset: Dataset, offset: int) -> GroundTruth[Mask]:
        return read_masks(self.read_names(dataset, offset).dataset, self.maps.classes, self.ignore, offset)

    def read_names(self, dataset: Dataset, offset: int) -> GroundTruth[Mask]:
        names, count = given_names(dataset), self.maps.classes
        if not names and (stated := stated_names(dataset, count)):
            names = stated if were_given(dataset) or count in (None, len(stated), len(stated) + 1) else []
        if names and (len(names) + 1 == count or (tuple(names) == VOC and count is None)):
            names = ["background", *names]
        if names and count not in (None, len(names)):
            raise BittrueError(
                f"the list of classes has {len(names)}, but the model has {count}. Name each, in its order."
            )
        return GroundTruth(replace(dataset, classes=names), [None] * len(dataset), offset)

    def decode(self, inference: Inference) -> Mask:
        with fitting(self.feeder, self.outputs):
            self.maps.check(inference.outputs)
        return Mask.of(self.maps.placed(inference.outputs, self.feeder.framing(inference.sample())))

    def mark(self, answer: Mask, label: Mask) -> Overlap:
        return overlap(answer.classes, label.classes)

    def measure(self, marks: Sequence[Overlap]) -> dict[str, float]:
        return Totals(marks)(range(len(marks)))

    def measurer(self, marks: Sequence[Overlap]) -> Callable[[Sequence[int]], dict[str, float]]:
        return Totals(marks)

    def distance(self, answer: Mask, reference: Mask) -> float:
        return agreement.distance(answer, reference)

    def drop(self, reference: Sequence[Inference], truth: GroundTruth[Mask] | None) -> Drop:
        if truth is None and not self.maps.numbers:
            return agreement.BelievedDrop(self.maps, reference)
        return super().drop(reference, truth)

    def loss(self, distance: float) -> float:
        """An edge that moves a little is as often nearer the truth."""
        return 100 * distance**2

    def shifted(self, answer: Mask, by: int) -> Mask:
        return Mask.of((answer.classes.astype(np.int32) + by) % IGNORED)

    def to_cells(self, answer: Mask) -> list[str]:
        return [str(answer.height), str(answer.width), base64.b64encode(answer.packed).decode()]

    def from_cells(self, cells: Sequence[str]) -> Mask:
        mask = Mask(int(cells[0]), int(cells[1]), base64.b64decode(cells[2], validate=True))
        try:
            mask.classes  # noqa: B018 - it unpacks them
        except (zlib.error, OverflowError) as error:
            raise ValueError("the mask is damaged") from error
        return mask

    def describe(self, answer: Mask, truth: GroundTruth[Mask]) -> str:
        return ", ".join(text for _, text in _largest(answer, truth)[:_NAMED])

    def draw(self, image: Image.Image, answer: Mask, truth: GroundTruth[Mask], zoom: float) -> None:
        """Class 0 stays as it is, since it is mostly the background."""
        present, index = np.unique(answer.classes, return_inverse=True)
        colours = np.array([(*drawing.colour_of(c), 150 * (c > 0)) for c in present.tolist()], np.uint8)
        layer = Image.fromarray(colours[index.reshape(answer.height, answer.width)])
        layer = layer.resize(image.size, Image.Resampling.NEAREST)
        image.paste(layer, mask=layer)
        lines = [(text, drawing.colour_of(c)) for c, text in _largest(answer, truth) if c]
        drawing.legend(image, lines[:_NAMED])

    def records(self, answer: Mask, truth: GroundTruth[Mask], row: int) -> list[dict[str, Any]]:
        """COCO's results for stuff: each class's pixels as run lengths."""
        from pycocotools.mask import encode

        classes, records = np.asfortranarray(answer.classes), []
        for number, _ in _largest(answer, truth):
            pixels = (classes == number).astype(np.uint8)
            runs: Any = encode(pixels)
            runs["counts"] = runs["counts"].decode()
            record = {
                "category_id": number,
                "name": name_of(truth.dataset, number),
                "area": int(pixels.sum()),
            }
            records.append({"image_id": self.image_id(truth, row), **record, "segmentation": runs})
        return records

    def warnings(self, model: str, answers: Sequence[Mask], truth: GroundTruth[Mask]) -> list[str]:
        first = answers[0].classes[0, 0]
        if len(answers) >= 10 and all((answer.classes == first).all() for answer in answers):
            return [f"{model} gave class {first} for every pixel."]
        return []

    def figures(self, marks: Sequence[Overlap], truth: GroundTruth[Mask]) -> list[dict[str, Any]]:
        rows = zip(*(column.tolist() for column in Totals(marks).of(range(len(marks)))), strict=True)
        return [
            {"class": c, "name": name_of(truth.dataset, c), "pixels": int(labelled), "miou": both / either}
            for c, both, either, labelled in rows
        ]


def _largest(mask: Mask, truth: GroundTruth[Mask]) -> list[tuple[int, str]]:
    """Each class that occurs, with its name and its share of the image."""
    shares = np.bincount(mask.classes.ravel()) / (mask.height * mask.width)
    order = sorted(np.flatnonzero(shares).tolist(), key=lambda number: -shares[number])
    return [(c, f"{name_of(truth.dataset, c)} {shares[c]:.{0 if shares[c] > 0.01 else 1}%}") for c in order]
