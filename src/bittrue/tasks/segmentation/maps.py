"""A segmenter's output: a map of scores for each class, one map for two, or the classes' numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.facts import Facts
from bittrue.data.feeder import squeezed
from bittrue.data.image.framing import Framing, Pair
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.tasks.output_facts import MismatchError, OutputFacts, check_probabilities, values_of
from bittrue.tasks.segmentation.masks import IGNORED


class _Layout(NamedTuple):
    size: Pair
    depth: int
    channels_last: bool


@dataclass(frozen=True)
class Maps:
    name: str
    size: Pair
    depth: int
    channels_last: bool
    numbers: bool  # the one map holds classes, not scores
    logits: bool
    count: int | None = field(default=None, repr=False)  # of the classes that `numbers` can be

    @classmethod
    def find(
        cls, outputs: Sequence[TensorInfo], size: Pair, keys: TaskKeys, facts: Facts, named: int = 0
    ) -> Self:
        """`size` is the input's, and `named` classes have names. The finest map serves, or the first such."""
        found = [(info, fits) for info in outputs if (fits := _layouts(squeezed(info.shape), size, keys))]
        if not found:
            raise MismatchError(
                "a segmenter gives a map in the input's proportions, with a score for each class or the "
                "class's number. Use this model's recipe, or choose such a tensor with --outputs"
            )
        info, layouts = max(found, key=lambda pair: max(math.prod(x.size) for x in pair[1]))
        known = OutputFacts.of(facts, info.name)
        grid, depth, last = _chosen_layout(layouts, info, size, known, named)
        values = keys.values or values_of([known.whole], info.name)
        if depth == 1 and not keys.values and (info.dtype.kind in "biu" or known.whole == "index"):
            values = "classes"
        if depth == 1 and values is None:
            raise MismatchError(
                f'nothing says what the one map {info.name!r} holds. Set values to "probabilities", "logits" '
                'or "classes"'
            )
        if depth > 1 and values == "classes":
            raise MismatchError(f"{info.name!r} has {depth} maps, and so holds scores. Remove values")
        logits = values in ("logits", None)  # the best of several is the same either way
        return cls(info.name, grid, depth, last, values == "classes", logits, known.classes)

    @property
    def classes(self) -> int | None:
        return self.count if self.numbers else max(self.depth, 2)

    def check(self, outputs: Tensors) -> None:
        """Raises MismatchError if the values refute the reading of a lone map."""
        values = outputs[self.name]
        if self.numbers and values.dtype.kind == "f" and (np.abs(values - np.rint(values)) > 0.1).any():
            raise MismatchError(
                'the map holds fractions, and so no classes. Set values to "probabilities" or "logits"'
            )
        if self.depth == 1 and not self.numbers and not self.logits:
            check_probabilities(values, 'Set values to "logits" or "classes"')

    def scores(self, outputs: Tensors) -> NDArray[np.float32]:
        """As (classes, height, width)."""
        values = outputs[self.name].astype(np.float32, copy=False)
        values = values if np.isfinite(values).all() else np.nan_to_num(values.clip(-1e30, 1e30), nan=-1e30)
        if self.channels_last:
            return values.reshape(*self.size, -1).transpose(2, 0, 1)
        values = values.reshape(-1, *self.size)
        return values if self.depth > 1 else np.vstack([0 * values if self.logits else 1 - values, values])

    def places(self, framing: Framing) -> list[NDArray[Any]]:
        """Where the centres of the image's rows, and of its columns, lie on the maps."""
        axes = zip(framing.image, framing.scale, framing.shift, self.size, framing.size, strict=True)
        return [((np.arange(n) + 0.5) * scale + shift) * own / whole for n, scale, shift, own, whole in axes]

    def in_image(self, outputs: Tensors, framing: Framing) -> NDArray[Any]:
        """The class of each pixel of the image. What a crop has cut off takes that of the crop's edge."""
        rows, columns = self.places(framing)
        if self.numbers:
            classes = np.nan_to_num(outputs[self.name].reshape(self.size) * 1).clip(0, IGNORED - 1).round()
            nearest = (x.clip(0, n - 1).astype(int) for x, n in zip((rows, columns), self.size, strict=True))
            return np.asarray(classes[np.ix_(*nearest)])
        scores = self.scores(outputs)
        best, top = np.zeros(framing.image, np.uint16), np.full(framing.image, -np.inf, np.float32)
        for number in np.unique(scores.argmax(axis=0)):  # a class that wins nowhere is no rival
            plane = interpolated(interpolated(scores[number].T, columns).T, rows)
            best[plane > top] = number
            np.maximum(top, plane, out=top)
        return best


def _layouts(shape: tuple[int, ...], size: Pair, keys: TaskKeys) -> list[_Layout]:
    """Each layout that fits the input."""
    layouts = []
    if len(shape) == 2 or (len(shape) == 3 and keys.class_axis != "last"):
        layouts.append(_Layout((shape[-2], shape[-1]), math.prod(shape[:-2]), False))
    if len(shape) == 3 and keys.class_axis != "first":
        layouts.append(_Layout((shape[0], shape[1]), shape[2], True))
    return [x for x in layouts if abs(x.size[0] * size[1] - x.size[1] * size[0]) < max(size)]


def _chosen_layout(
    layouts: list[_Layout], info: TensorInfo, size: Pair, known: OutputFacts, named: int
) -> _Layout:
    """Both layouts fit where there are about as many classes as the map is wide."""
    axes = [axis - len(info.shape) for axis, length in enumerate(info.shape) if length != 1]
    for narrowed in (
        [x for x in layouts if known.axis == axes[-1 if x.channels_last else 0]],
        [x for x in layouts if x.size == size],
        [x for x in layouts if x.size[0] * size[1] == x.size[1] * size[0]],
        [x for x in layouts if x.depth == named],
    ):
        layouts = [x for x in layouts if x in narrowed] or layouts
    if len(layouts) > 1:
        raise MismatchError('its classes could come first or last. Set class_axis to "first" or "last"')
    return layouts[0]


def interpolated(plane: NDArray[np.float32], places: NDArray[Any]) -> NDArray[np.float32]:
    """Rows at these places, where row i has its centre at i + 0.5."""
    centred = (places - 0.5).clip(0, len(plane) - 1)
    first = centred.astype(np.int64)
    near, far = plane[first], plane[np.minimum(first + 1, len(plane) - 1)]
    mixed: NDArray[np.float32] = near + (far - near) * (centred - first).astype(np.float32)[:, None]
    return mixed
