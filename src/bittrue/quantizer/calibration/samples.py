"""The calibration data as the model's feeds: screened, and split between fitting and judging."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.progress import track
from bittrue.data import Dataset, join
from bittrue.engines.base import Tensors
from bittrue.quantizer.calibration.session import open_model
from bittrue.verdict.evidence import amplitude, bands

ENOUGH = 16  # distinct samples


@dataclass(frozen=True)
class Samples:
    """Some of a dataset's samples, read whenever they are iterated over, a batch at a time."""

    dataset: Dataset
    indices: Sequence[int]
    amplitudes: Mapping[int, float] = field(default_factory=dict, kw_only=True)  # those known, by index

    def __len__(self) -> int:
        return -(-len(self.indices) // self.dataset.feeder.batch)

    def __iter__(self) -> Iterator[Tensors]:
        batch = self.dataset.feeder.batch
        for start in range(0, len(self.indices), batch):
            yield join([self.dataset[index].feeds for index in self.indices[start : start + batch]], batch)

    def results(self, model: ir.Model, names: Sequence[str], threads: int) -> Iterator[Tensors]:
        """These tensors, as the model's user would get them."""
        return open_model(model, names, threads).each(self)

    def of_model(self, model: ir.Model, dataset: Dataset) -> Self:
        """The same samples, as `dataset` feeds them to another model."""
        return replace(self, dataset=dataset)

    def amplitude(self, index: int) -> float:
        return self.amplitudes[index] if index in self.amplitudes else amplitude(self.dataset[index].feeds)

    @property
    def stream_lengths(self) -> list[int]:
        """If errors carry over from one sample to the next: for how long each time."""
        return []

    def chunks(self, batches: int) -> list[Self]:
        """Even groups of at most so many."""
        groups = np.array_split(np.asarray(self.indices), -(-len(self) // batches))
        return [replace(self, indices=group.tolist()) for group in groups]

    def for_fitting(self) -> Self:
        return self

    def split(self, share: float, most: int) -> tuple[Self, Self]:
        """Set `share` of the samples aside, at random but always the same. A lone sample serves as both."""
        count = min(max(round(share * len(self.indices)), 1), most)
        order = np.random.default_rng(0).permutation(self.indices).tolist()
        return replace(self, indices=sorted(order[count:] or order)), replace(
            self, indices=sorted(order[:count])
        )

    def filled(self, others: Self, least: int) -> Self:
        """These, and as many of `others` as make `least`; and two of any far quieter or louder ones."""
        spare = [index for index in others.indices if index not in self.indices]
        count = len(chosen := [*self.indices, *spare[: max(least - len(self.indices), 0)]])
        every = np.array([*dict.fromkeys(chosen + spare)])
        numbers = bands([self.amplitude(index) for index in every])
        for band in np.setdiff1d(numbers, numbers[:count]):
            chosen += every[numbers == band][:2].tolist()
        return replace(self, indices=chosen)

    def spread(self, most: int) -> Self:
        """Up to `most` batches, from all over the data."""
        total = len(self.indices)
        count = min(most * self.dataset.feeder.batch, total)
        return replace(self, indices=[self.indices[step * total // count] for step in range(count)])


def screen(dataset: Dataset) -> tuple[Samples, list[str]]:
    """The samples that are finite and distinct, and warnings about the data."""
    first: dict[bytes, int] = {}
    broken, repeated, blank, amplitudes = [], [], [], {}
    for index, sample in enumerate(track(dataset, "Reading samples", len(dataset))):
        arrays = [np.ascontiguousarray(array) for array in sample.feeds.values()]
        if not all(np.isfinite(array).all() for array in arrays):
            broken.append(sample.name)
            continue
        amplitudes[index] = amplitude(sample.feeds)
        if (
            first.setdefault(hashlib.sha256(b"".join(map(np.ndarray.tobytes, arrays))).digest(), index)
            != index
        ):
            repeated.append(sample.name)
        elif all(_is_blank(array) for array in arrays):
            blank.append(sample.name)
    if not first:
        raise BittrueError(
            f"{dataset.source}: every sample holds NaN or infinite values. Check the preprocessing."
        )
    faults = {
        "hold NaN or infinite values, and were left out. Check the data and its preprocessing": broken,
        "are identical to earlier ones, and were left out. Use varied samples": repeated,
        "are blank: all black, or all of one value. Use samples like those that the model will see": blank,
    }
    warnings = [
        f"{len(names)} of {len(dataset)} calibration samples, starting with {names[0]}, {fault}."
        for fault, names in faults.items()
        if names
    ]
    if len(first) < ENOUGH:
        warnings.append(
            f"too few calibration samples: {len(first)} distinct. New inputs may fall outside the ranges; "
            "use about 100."
        )
    return Samples(dataset, list(first.values()), amplitudes=amplitudes), [*dataset.warnings, *warnings]


def _is_blank(array: NDArray[np.generic]) -> bool:
    """Whether nothing varies but the colour channel, wherever that is."""
    long_axes = tuple(axis for axis, size in enumerate(array.shape) if size > 4)
    return bool(long_axes) and bool((array.max(axis=long_axes) == array.min(axis=long_axes)).all())
