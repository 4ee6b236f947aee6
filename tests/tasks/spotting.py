"""A second task, shaped like detection: its own label file, answers placed by the image's size, and a
metric that is no mean over samples."""

import io
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from bittrue.tasks import Answer, GroundTruth, Table, Task


@dataclass(frozen=True)
class Spot(Answer):
    x: float  # in the original image's pixels
    y: float
    confidence: float


@dataclass(frozen=True)
class Spotting(Task):
    """Find the one spot in each image, from a map of heat."""

    needs = "one map of heat"
    metrics: ClassVar = {"ap": "AP", "recall": "recall"}
    columns = ("x", "y", "confidence")
    kept = "spot"

    @classmethod
    def of(cls, subject):
        maps = [info for info in subject.candidates if len(info.shape) == 4 and info.shape[1] == 1]
        return cls(tuple(maps)) if len(maps) == 1 else None

    def read_labels(self, dataset, offset):
        file = dataset.written.labels
        spots = json.loads(Path(file).read_text()) if file else {}
        return GroundTruth(dataset, [spots.get(entry.name) for entry in dataset.entries])

    def decode(self, inference):
        heat = inference.outputs[self.outputs[0].name][0, 0]
        width, height = Image.open(io.BytesIO(inference.sample().image)).size
        row, column = divmod(int(heat.argmax()), heat.shape[1])
        return Spot(column * width / heat.shape[1], row * height / heat.shape[0], float(heat.max()))

    def mark(self, answer, label):
        return answer.confidence, math.dist((answer.x, answer.y), label) < 1

    def measure(self, marks):
        hits = np.array([hit for _, hit in sorted(marks, key=lambda mark: -mark[0])])
        precision = hits.cumsum() / np.arange(1, len(hits) + 1)
        return {"ap": float((precision * hits).mean()), "recall": float(hits.mean())}

    def distance(self, answer, reference):
        return min(math.dist((answer.x, answer.y), (reference.x, reference.y)) / 8, 1)

    def describe(self, answer, truth):
        return f"spot at {answer.x:g}, {answer.y:g}"

    def to_cells(self, answer):
        return [repr(value) for value in (answer.x, answer.y, answer.confidence)]

    def from_cells(self, cells):
        return Spot(*map(float, cells))

    def details(self, answers, truth):
        left = sum(answer.x < 4 for answer in answers)
        return {"left": left}, [Table("Sides", ("Side", ">Spots"), [("left", left)])]
