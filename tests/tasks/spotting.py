"""A second task, shaped like detection: its own label file, answers placed by the image's size, and a
metric that is no mean over samples."""

import io
import json
import math
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from bittrue.tasks import GroundTruth, Metrics, Task


def ap_and_recall(sample_stats):
    hits = np.array([hit for _, hit in sorted(sample_stats, key=lambda stats: -stats[0])])
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return {"ap": float((precision * hits).mean()), "recall": float(hits.mean())}


class Spotting(Task):
    """Find the one spot in each image, from a map of heat."""

    needs = "one map of heat"
    metrics: ClassVar = {"ap": "AP", "recall": "recall"}

    @classmethod
    def of(cls, model):
        maps = [info for info in model.candidates if len(info.shape) == 4 and info.shape[1] == 1]
        return cls(tuple(maps)) if len(maps) == 1 else None

    def read_labels(self, dataset, offset):
        file = dataset.written.labels
        spots = json.loads(Path(file).read_text()) if file else {}
        return GroundTruth(dataset, [spots.get(entry.name) for entry in dataset.entries])

    def decode(self, inference):
        heat = self.output(inference)[0, 0]
        width, height = Image.open(io.BytesIO(inference.sample().image)).size
        row, column = divmod(int(heat.argmax()), heat.shape[1])
        return {
            "at": [column * width / heat.shape[1], row * height / heat.shape[0]],
            "heat": float(heat.max()),
        }

    def score(self, answer, label):
        return answer["heat"], math.dist(answer["at"], label) < 1

    def aggregate(self, sample_stats):
        return Metrics(ap_and_recall, sample_stats)

    def distance(self, answer, reference):
        return min(math.dist(answer["at"], reference["at"]) / 8, 1)
