"""A class for each pixel: a segmenter's answer, and its label too."""

import base64
import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

IGNORED = 65535


@dataclass(frozen=True)
class Mask:
    """Compressed, since those of all samples stay in memory."""

    height: int
    width: int
    packed: bytes = field(repr=False)

    @classmethod
    def of(cls, classes: NDArray[Any]) -> Self:
        height, width = classes.shape
        return cls(height, width, zlib.compress(classes.astype("<u2").tobytes(), 4))

    @property
    def classes(self) -> NDArray[np.uint16]:
        content = zlib.decompressobj().decompress(self.packed, 2 * self.height * self.width + 1)
        return np.frombuffer(content, "<u2").reshape(self.height, self.width)

    def shifted(self, by: int) -> Self:
        return self.of((self.classes.astype(np.int32) + by) % IGNORED)

    def to_cells(self) -> list[str]:
        return [str(self.height), str(self.width), base64.b64encode(self.packed).decode()]

    @classmethod
    def from_cells(cls, cells: Sequence[str]) -> Self:
        mask = cls(int(cells[0]), int(cells[1]), base64.b64decode(cells[2], validate=True))
        try:
            mask.classes  # noqa: B018 - it unpacks them
        except (zlib.error, OverflowError) as error:
            raise ValueError("the mask is damaged") from error
        return mask

    def __str__(self) -> str:
        return f"mask x{hashlib.sha256(self.classes.tobytes()).hexdigest()[:8]}"


class Overlap(NamedTuple):
    """The pixels of each class that occurs in one image's answer or label."""

    classes: NDArray[Any]
    both: NDArray[Any]
    either: NDArray[Any]
    labelled: NDArray[Any]


def overlap(answer: NDArray[Any], label: NDArray[Any]) -> Overlap:
    counted = label != IGNORED
    answer, label = answer[counted], label[counted]
    length = int(max(answer.max(initial=0), label.max(initial=0))) + 1
    said, labelled, both = (np.bincount(x, minlength=length) for x in (answer, label, label[answer == label]))
    present = np.flatnonzero(said + labelled)
    return Overlap(present, both[present], (said + labelled - both)[present], labelled[present])


class Totals:
    """The overlaps of any draw of images, summed for each class."""

    def __init__(self, images: Sequence[Overlap]) -> None:
        classes, *self._counts = map(np.concatenate, zip(*images, strict=True))
        self._classes, self._index = np.unique(classes, return_inverse=True)
        self._owners = np.repeat(np.arange(len(images)), [len(image.classes) for image in images])
        self._images = len(images)

    def of(self, rows: NDArray[np.int64]) -> Overlap:
        weights = np.bincount(rows, minlength=self._images)[self._owners]
        sums = (np.bincount(self._index, weights * counts, len(self._classes)) for counts in self._counts)
        return Overlap(self._classes, *sums)

    def __call__(self, rows: NDArray[np.int64]) -> dict[str, float]:
        _, both, either, labelled = self.of(rows)
        if not labelled.any():
            return {"miou": np.nan, "pixel_accuracy": np.nan}
        shares = both[either > 0] / either[either > 0]
        return {"miou": float(shares.mean()), "pixel_accuracy": float(both.sum() / labelled.sum())}
