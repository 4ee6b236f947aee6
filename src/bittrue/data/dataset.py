"""A dataset: named, labelled samples that are read when asked for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts
from bittrue.core.files import StrPath
from bittrue.data.arrays import Array, read_arrays
from bittrue.data.feeder import Feeder, Stored
from bittrue.data.image import images
from bittrue.data.text.inputs import needed
from bittrue.engines.base import Tensors

ARRAY_SUFFIXES = (".npy", ".npz")
MAX_FILE_BYTES = 1 << 30

Labels = StrPath | Sequence[int | str] | NDArray[Any]


class SampleError(BittrueError):
    """One sample cannot be read; the others may be fine."""


class Sample(NamedTuple):
    name: str
    feeds: Tensors
    label: int | None


class Entry(NamedTuple):
    """What is known of a sample before it is read."""

    name: str
    path: str | None  # None: a row of the dataset's arrays, or text
    label: int | str | None = None
    place: str = ""  # the line that lists it or gives its label
    texts: tuple[str, ...] = ()  # one, or a pair that the model reads at once
    side: int | None = None  # 0 or 1 for a text of a pair that the model reads apart

    @property
    def title(self) -> str:
        """What people know it by."""
        return " | ".join(self.texts) if self.texts else self.name

    @property
    def origin(self) -> dict[str, str]:
        """What says in JSON which sample a record is of."""
        return {"file_name": self.name, **dict(zip(("text", "text_pair"), self.texts, strict=False))}

    @property
    def where(self) -> str:
        if self.texts:
            return self.place
        return f"{self.path} ({self.place})" if self.path and self.place else self.path or self.name


class Written(NamedTuple):
    """The labels as the user gave them. What they mean is for a task to say."""

    entries: Sequence[Entry] = ()  # every sample, also past the limit, with the label in its line or folder
    labels: Labels | None = None
    classes: StrPath | None = None
    limit: int | None = None


@contextmanager
def blaming(entry: Entry) -> Iterator[None]:
    """Turn a fault of one sample into an error that names it."""
    try:
        yield
    except OSError as error:
        raise SampleError(f"{entry.where}: {error.strerror}. Restore the file.") from error
    except ValueError as error:
        raise SampleError(f"{entry.where}: {error}.") from error


@dataclass(frozen=True)
class Dataset:
    source: str
    entries: Sequence[Entry]
    feeder: Feeder
    arrays: Mapping[str, Array] | None = None
    single: bool = False  # the arrays are one sample, with no axis of samples
    classes: Sequence[str] = ()  # the name of each label, where known
    guessed_classes: bool = False  # by sorting the names found, which is right only if all occur
    skeleton: Sequence[tuple[int, int]] = field(default=(), kw_only=True)  # the keypoints that lines join
    files: Sequence[str] = ()  # what was read besides the samples
    written: Written = Written()  # noqa: RUF009 - a tuple
    named: bool = False  # the labels were the classes' names, and not their numbers
    label_warnings: Sequence[str] = ()
    sample_warnings: Sequence[str] = ()
    frame_seconds: float | None = None  # the time from one step to the next, if known
    averaged: bool = False  # a row's answer is that of its steps' mean outputs, and not of the last step
    noun: ClassVar[str] = "samples"  # what a limit counts
    scored_unit: ClassVar[str] = ""  # follows a metric's name, where a row may be one of two things

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Sample:
        entry, feeds = self.entries[index], self._decode(index, self.read(index))
        return Sample(entry.name, feeds, entry.label if isinstance(entry.label, int) else None)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def limited(self, limit: int | None) -> Self:
        return replace(self, entries=self.entries[:limit])

    def opening(self, samples: int, steps: int) -> Self:
        """For a quick check: so many samples of one step, or so many steps of the first sequence."""
        return self.limited(samples)

    @property
    def independent(self) -> bool:
        """Whether each row is a sample of its own, and not a step of one."""
        return True

    @property
    def steps(self) -> "Dataset":
        """The rows that a model runs on. They are these, unless each of these stands for a whole sequence."""
        return self

    def row_of_step(self, step: int) -> int:
        return step

    def whole(self) -> "Dataset":
        """With one row for each sample."""
        return self

    def as_labelled(self, *, folders: bool) -> "Dataset":
        """With one row for each label. `folders` says whether the names of folders are classes."""
        return self

    @property
    def adds_padding(self) -> bool:
        """Whether the feeder pads the samples, which the user gave without."""
        return bool(self.entries[0].texts)

    @property
    def uses_recipe(self) -> bool:
        """Whether the recipe's keys for images apply."""
        return (self.entries[0].path or "").lower().endswith(images.SUFFIXES)

    @property
    def recipe_origin(self) -> str | None:
        return self.feeder.recipe.origin if self.feeder.recipe else None

    @property
    def extent(self) -> str:
        return f"{len(self):,} samples"

    def check_fit(self) -> None:
        """Raise now if the model cannot take the samples. Any text may be too long; others are alike."""
        for row in range(len(self) if self.adds_padding else 1):
            self[row]

    def knowing(self, facts: Facts) -> Self:
        """With a model's facts, if it was opened without any."""
        return replace(self, feeder=replace(self.feeder, facts=self.feeder.facts or facts))

    def digests(self) -> list[bytes]:
        """Of each sample's content."""
        return [self.read(row).digest() for row in range(len(self))]

    @property
    def lengths(self) -> list[int]:
        """If the samples are frames: how many each stream has."""
        return []

    def sequences(self, rows: Sequence[int]) -> Sequence[Sequence[int]]:
        """These rows, grouped into runs of consecutive steps of one sample."""
        return [range(row, row + 1) for row in rows]

    def stored(self, rows: Sequence[int]) -> Iterator[Stored]:
        """Read one of `sequences`, or samples of one step each. Any number of threads may do this at once."""
        return map(self.read, rows)

    def decoded(self, rows: Sequence[int]) -> Iterator[tuple[int, Tensors]]:
        """Like `stored`, as each row's number and feeds."""
        return zip(rows, map(self._decode, rows, self.stored(rows)), strict=True)

    def _decode(self, row: int, stored: Stored) -> Tensors:
        try:
            return self.feeder(stored)
        except (OSError, ValueError):
            with blaming(self.entries[row]):
                raise

    @property
    def paths(self) -> list[str]:
        """Every file of this dataset, also past the limit."""
        source = re.sub(r"(?i)(?<=\.yaml):\w+$|(?<=\.yml):\w+$", "", self.source)  # less its split
        return [source, *self.files, *(entry.path for entry in self.written.entries if entry.path)]

    @cached_property
    def warnings(self) -> list[str]:
        """What may have been misread."""
        return [*self.sample_warnings, *self.label_warnings, *self._truncations()]

    def _truncations(self) -> list[str]:
        recipe, long, length = self.feeder.text_recipe, [], 0
        for entry in self.entries:
            with suppress(ValueError):  # whoever reads it reports that
                if entry.texts and recipe.truncate:
                    count, length = needed(entry.texts, self.feeder.inputs, recipe, self.feeder.facts)
                    long += [(entry.where, count)] if count > length else []
        if not long:
            return []
        most = max(count for _, count in long)
        return [
            f"{len(long)} of {len(self)} texts, starting with {long[0][0]}, were cut to the model's {length} "
            f"tokens. The longest has {most}. To cut none, compile for that many."
        ]

    def read(self, index: int) -> Stored:
        """The sample before decoding."""
        entry = self.entries[index]
        if entry.texts:
            return Stored(texts=entry.texts)
        if entry.path is None:
            assert self.arrays is not None
            row = ... if self.single else range(len(self))[index]
            return Stored(arrays={name: np.asarray(array[row]) for name, array in self.arrays.items()})
        path = Path(entry.path)
        if path.suffix.lower() in ARRAY_SUFFIXES:
            try:
                return Stored(arrays={name: array[...] for name, array in read_arrays(path).items()})
            except BittrueError as error:
                raise SampleError(str(error)) from error
        with blaming(entry):
            if path.suffix.lower() in images.SUFFIXES:
                return Stored(image=images.read(path))
            if path.stat().st_size > MAX_FILE_BYTES + 4:
                raise ValueError(f"the file is over the limit of {MAX_FILE_BYTES:,} bytes. Remove it")
            return Stored(raw=path.read_bytes())
