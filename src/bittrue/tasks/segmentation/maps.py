"""A segmenter's output: a map of scores for each class, one map for two, or the classes' numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.data.feeder import squeezed
from bittrue.data.framing import Framing, Pair
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.tasks.placed import MisfitError
from bittrue.tasks.segmentation.masks import IGNORED

_SLACK = 0.02  # rounding can take a probability this far outside 0..1


@dataclass(frozen=True)
class Maps:
    name: str
    size: Pair
    depth: int
    channels_last: bool
    numbers: bool  # the one map holds classes, not scores
    logits: bool

    @classmethod
    def find(cls, outputs: Sequence[TensorInfo], size: Pair, trial: Sequence[Tensors]) -> Self:
        """`size` is the input's. Of several outputs the finest serves, and of equal ones the first."""
        forms = [(info, *form) for info in outputs for form in _forms(squeezed(info.shape), size)]
        if not forms:
            raise MisfitError(
                "a segmenter gives a map in the input's proportions, with a score for each class or the "
                "class's number. Use this model's recipe, or choose such a tensor with --outputs"
            )
        info, grid, depth, last = max(forms, key=lambda form: math.prod(form[1]))
        seen = [outputs[info.name] for outputs in trial]
        whole = bool(seen) and all((x == np.rint(x)).all() and x.min() >= 0 for x in seen if depth == 1)
        numbers = depth == 1 and (info.dtype.kind in "biu" or whole)
        logits = not numbers and any(np.abs(x - 0.5).max() > 0.5 + _SLACK for x in seen)
        return cls(info.name, grid, depth, last, numbers, logits)

    @property
    def classes(self) -> int | None:
        return None if self.numbers else max(self.depth, 2)

    def scores(self, outputs: Tensors) -> NDArray[np.float32]:
        """As (classes, height, width)."""
        values = outputs[self.name].astype(np.float32, copy=False)
        values = values if np.isfinite(values).all() else np.nan_to_num(values.clip(-1e30, 1e30), nan=-1e30)
        if self.channels_last:
            return values.reshape(*self.size, -1).transpose(2, 0, 1)
        values = values.reshape(-1, *self.size)
        return values if self.depth > 1 else np.vstack([0 * values if self.logits else 1 - values, values])

    def placed(self, outputs: Tensors, framing: Framing) -> NDArray[Any]:
        """The class of each pixel of the picture. What a crop has cut off takes that of the crop's edge."""
        rows, columns = (
            ((np.arange(count) + 0.5) * scale + shift) * own / whole
            for count, scale, shift, own, whole in zip(
                framing.picture, framing.scale, framing.shift, self.size, framing.size, strict=True
            )
        )
        if self.numbers:
            classes: NDArray[Any] = (
                np.nan_to_num(outputs[self.name].reshape(self.size) * 1).clip(0, IGNORED - 1).round()
            )
            return classes[
                np.ix_(*(_nearest(*axis) for axis in zip((rows, columns), self.size, strict=True)))
            ]
        scores = self.scores(outputs)
        best, top = np.zeros(framing.picture, np.uint16), np.full(framing.picture, -np.inf, np.float32)
        for number in np.unique(scores.argmax(axis=0)):  # a class that wins nowhere is no rival
            plane = _between(_between(scores[number].T, columns).T, rows)
            best[plane > top] = number
            np.maximum(top, plane, out=top)
        return best


def _forms(shape: tuple[int, ...], size: Pair) -> list[tuple[Pair, int, bool]]:
    """The map's size, its depth and whether that comes last, for each layout that fits the input."""
    forms = []
    if len(shape) in (2, 3):
        forms.append(((shape[-2], shape[-1]), math.prod(shape[:-2]), False))
    if len(shape) == 3:
        forms.append(((shape[0], shape[1]), shape[2], True))
    return [form for form in forms if abs(form[0][0] * size[1] - form[0][1] * size[0]) < max(size)]


def _nearest(places: NDArray[Any], count: int) -> NDArray[np.int64]:
    return places.clip(0, count - 1).astype(np.int64)


def _between(plane: NDArray[np.float32], places: NDArray[Any]) -> NDArray[np.float32]:
    """Rows at these places, where row i has its centre at i + 0.5."""
    centred = (places - 0.5).clip(0, len(plane) - 1)
    first = centred.astype(np.int64)
    near, far = plane[first], plane[np.minimum(first + 1, len(plane) - 1)]
    mixed: NDArray[np.float32] = near + (far - near) * (centred - first).astype(np.float32)[:, None]
    return mixed
