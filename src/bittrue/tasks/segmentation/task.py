"""The task of a model that gives each pixel a class."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import Tensors
from bittrue.tasks.class_names import VOC, given_names, stated_names, were_given
from bittrue.tasks.policy import Drop, DropEstimator, Policy
from bittrue.tasks.presenter import colour_of, legend
from bittrue.tasks.segmentation.maps import Maps
from bittrue.tasks.segmentation.masks import Mask, Overlap, Totals, overlap, read_masks
from bittrue.tasks.spatial import SpatialPresenter, SpatialTask, naming_recipe
from bittrue.tasks.statistics import Metrics
from bittrue.tasks.task import CsvFormat, GroundTruth, Inference, ModelInfo

# Without labels, a class counts in full from this share of an image, or of one image's area over all images.
FULL_WEIGHT, FULL_POOLED_WEIGHT = 0.05, 0.5
USUAL_MIOU = 0.6  # turns a share of mIoU into points
PIXELS = 1 << 14  # of each map that the policy looks at
_LEGEND = 8  # classes


class _Policy(Policy["Segmentation"]):
    answer, shows_every_error = "mask", True

    def unlabelled_drop(self, reference: Sequence[Inference]) -> DropEstimator:
        """A changed pixel costs the float model's probability of its old class, less that of its new one.

        Most lie on an edge, where the two are as likely, and cost nothing.
        """
        if (maps := self.task.maps).numbers:
            return super().unlabelled_drop(reference)
        step = math.ceil(math.sqrt(math.prod(maps.size) / PIXELS))

        def scores(inference: Inference) -> NDArray[np.float32]:
            sampled = maps.scores(inference.outputs)[:, ::step, ::step]
            return sampled.reshape(len(sampled), -1)

        weights = (np.exp(x - x.max(axis=0)) if maps.logits else x.clip(1e-9) for x in map(scores, reference))
        probabilities = [x / x.sum(axis=0) for x in weights]

        def lost(summed: Overlap) -> float:
            shares = np.minimum(summed.either, FULL_POOLED_WEIGHT * probabilities[0].shape[1])
            return float(np.average(1 - summed.both / np.maximum(summed.either, 1e-9), weights=shares))

        def estimate(actual: Sequence[Inference]) -> Drop:
            totals = Totals(list(map(_soft_overlap, map(scores, actual), probabilities)))
            return Drop.of_share(lambda rows: lost(totals.of(rows)), np.arange(len(actual)), USUAL_MIOU)

        return estimate

    def points_lost(self, distance: float) -> float:
        return 100 * distance**2  # an edge that moves a little is as often nearer the label's


def _soft_overlap(scores: NDArray[np.float32], probabilities: NDArray[np.float32]) -> Overlap:
    answer, own, classes = scores.argmax(axis=0), probabilities.argmax(axis=0), len(probabilities)
    regret = probabilities.max(axis=0) - probabilities[answer, np.arange(len(answer))]
    areas = np.bincount(own, minlength=classes)
    taken, given = (np.bincount(side, regret, classes) for side in (own, answer))
    return Overlap(np.arange(classes), areas - taken, areas + given, areas)


class _Presenter(SpatialPresenter["Segmentation"]):
    good_enough = 0.85

    def describe(self, answer: Mask) -> str:
        return ", ".join(text for _, text in self._largest(answer)[:_LEGEND])

    def draw(self, image: Image.Image, answer: Mask, zoom: float) -> None:
        """Class 0 stays as it is, since it is mostly the background."""
        present, index = np.unique(answer.classes, return_inverse=True)
        colours = np.array([(*colour_of(c), 150 if c else 0) for c in present.tolist()], np.uint8)
        layer = Image.fromarray(colours[index.reshape(answer.height, answer.width)])
        layer = layer.resize(image.size, Image.Resampling.NEAREST)
        image.paste(layer, mask=layer)
        legend(image, [(text, colour_of(c)) for c, text in self._largest(answer) if c][:_LEGEND])

    def records(self, answer: Mask, row: int) -> list[dict[str, Any]]:
        """COCO's results for stuff: each class's pixels as run lengths."""
        from pycocotools.mask import encode

        classes, records = np.asfortranarray(answer.classes), []
        for number, _ in self._largest(answer):
            pixels = (classes == number).astype(np.uint8)
            runs: Any = encode(pixels)
            runs["counts"] = runs["counts"].decode()
            record = {"category_id": number, "name": self.class_name(number), "area": int(pixels.sum())}
            records.append({"image_id": self.image_id(row), **record, "segmentation": runs})
        return records

    def warnings(self, model: str, answers: Sequence[Mask]) -> list[str]:
        first = answers[0].classes[0, 0]
        if len(answers) >= 10 and all((answer.classes == first).all() for answer in answers):
            return [f"{model} gave class {first} for every pixel."]
        return []

    def per_class(self, sample_stats: Sequence[Overlap]) -> list[dict[str, Any]]:
        columns = Totals(sample_stats).of(np.arange(len(sample_stats)))
        return [
            {"class": c, "name": self.class_name(c), "pixels": int(labelled), "miou": both / either}
            for c, both, either, labelled in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def _largest(self, mask: Mask) -> list[tuple[int, str]]:
        """Each class that occurs, with its name and its share of the image."""
        shares = np.bincount(mask.classes.ravel()) / (mask.height * mask.width)
        order = sorted(np.flatnonzero(shares).tolist(), key=lambda number: -shares[number])
        return [(c, f"{self.class_name(c)} {shares[c]:.{0 if shares[c] > 0.01 else 1}%}") for c in order]


@dataclass(frozen=True)
class Segmentation(SpatialTask[Mask, Mask, Overlap]):
    maps: Maps
    ignore: int | None

    kind = "segment"
    policy_type, presenter_type = _Policy, _Presenter
    metrics: ClassVar[Mapping[str, str]] = {"miou": "mIoU", "pixel_accuracy": "pixel accuracy"}
    csv = CsvFormat(("height", "width", "mask"), Mask.to_cells, Mask.from_cells)

    @classmethod
    def from_keys(cls, model: ModelInfo, keys: TaskKeys, named: int, samples: Sequence[Tensors]) -> Self:
        feeder = model.dataset.feeder
        maps = Maps.find(model.candidates, feeder.image_size, keys, feeder.facts, named)
        for outputs in samples:
            maps.check(outputs)
        return cls(tuple(t for t in model.candidates if t.name == maps.name), feeder, maps, keys.ignore)

    @property
    def scope(self) -> str:
        return "masks"

    def decode(self, inference: Inference) -> Mask:
        with naming_recipe(self.feeder, self.outputs):
            self.maps.check(inference.outputs)
        return Mask.of(self.maps.in_image(inference.outputs, self.feeder.framing(inference.sample())))

    def score(self, answer: Mask, label: Mask) -> Overlap:
        return overlap(answer.classes, label.classes)

    def aggregate(self, sample_stats: Sequence[Overlap]) -> Metrics:
        return Metrics(Totals(sample_stats), np.arange(len(sample_stats)))

    def distance(self, answer: Mask, reference: Mask) -> float:
        """1 - mIoU, in which the background counts as one class, and a speck for little."""
        _, both, either, _ = self.score(answer, reference)
        weights = np.minimum(either / (answer.height * answer.width), FULL_WEIGHT)
        return float(np.average(1 - both / either, weights=weights))

    def read_labels(self, dataset: Dataset, offset: int) -> GroundTruth[Mask]:
        return read_masks(self.read_classes(dataset, offset).dataset, self.maps.classes, self.ignore, offset)

    def read_classes(self, dataset: Dataset, offset: int) -> GroundTruth[Mask]:
        names, count = given_names(dataset), self.maps.classes
        if not names and (stated := stated_names(dataset, count)):
            names = stated if were_given(dataset) or count in (None, len(stated), len(stated) + 1) else []
        if names and (len(names) + 1 == count or (tuple(names) == VOC and count is None)):
            names = ["background", *names]
        if names and count not in (None, len(names)):
            raise BittrueError(
                f"the list of classes has {len(names)}, but the model has {count}. Name each, in its order."
            )
        return GroundTruth.unlabelled(replace(dataset, classes=names), offset)
