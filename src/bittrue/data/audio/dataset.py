"""A dataset whose samples are the frames of some streams, one stream after another."""

import bisect
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.data.dataset import Dataset, Entry, Written
from bittrue.data.feeder import Stored
from bittrue.engines.base import Tensors

Reader = Callable[[int, int], Tensors]  # from a start and a stop to each input's frames, along the first axis


@dataclass(frozen=True, eq=False)
class Stream:
    entry: Entry  # its name, and any label of the whole stream
    rows: range  # of its frames, in the dataset
    open: Callable[[], Reader]
    block: int  # the frames that are read at once
    labelled: Sequence[Entry] = ()  # its frames, if they came with labels

    def entry_of(self, frame: int) -> Entry:
        return self.labelled[frame] if self.labelled else Entry(f"{self.entry.name}[{frame}]", None)

    def blocks(self) -> Iterator[Tensors]:
        read = self.open()
        return (self.load(read, start) for start in range(0, len(self.rows), self.block))

    def load(self, read: Reader, start: int) -> Tensors:
        """The block that starts at this frame."""
        arrays = read(start, min(start + self.block, len(self.rows)))
        for name, array in arrays.items():
            if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
                frame = start + np.argmin(finite.reshape(len(array), -1).all(axis=1))
                raise BittrueError(
                    f"{self.entry.where}: frame {frame} has NaN or infinity in {name!r}. Repair or remove it."
                )
        return arrays


@dataclass(frozen=True)
class FrameEntries(Sequence[Entry]):
    """Each is made when it is asked for, since there may be millions."""

    streams: Sequence[Stream]
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(row := self.rows[index], range):
            return replace(self, rows=row)
        stream = _stream_of(self.streams, row)
        return stream.entry_of(row - stream.rows.start)


def _stream_of(streams: Sequence[Stream], row: int) -> Stream:
    return streams[_number_of(streams, row)]


def _number_of(streams: Sequence[Stream], row: int) -> int:
    return bisect.bisect(streams, row, key=lambda stream: stream.rows.start) - 1


def _recent_blocks() -> Callable[[Stream, int], Tensors]:
    opened = functools.lru_cache(2)(lambda stream: stream.open())
    return functools.lru_cache(8)(lambda stream, start: stream.load(opened(stream), start))


@dataclass(frozen=True, kw_only=True)
class Streams(Dataset):
    streams: Sequence[Stream]
    clips: bool = False  # each is classified as a whole, by a model without state
    listed: Sequence[Entry] = ()  # the file of each stream, also past the limit
    labelled_whole: bool = False  # the labels that were given apart are one for each stream
    block_of: Callable[[Stream, int], Tensors] = field(default_factory=_recent_blocks)
    noun = "streams"
    scored_unit = " of frames"

    def stream_of(self, row: int) -> Stream:
        return _stream_of(self.streams, row)

    @property
    def independent(self) -> bool:
        return False

    @property
    def lengths(self) -> list[int]:
        return [len(stream.rows) for stream in self.streams]

    def read(self, index: int) -> Stored:
        stream = self.stream_of(row := range(len(self))[index])
        block, frame = divmod(row - stream.rows.start, stream.block)
        arrays = self.block_of(stream, block * stream.block)
        return Stored(arrays={name: array[frame, ...] for name, array in arrays.items()})

    def sequences(self, rows: Sequence[int]) -> Sequence[Sequence[int]]:
        if rows == range(len(self)):
            return [stream.rows for stream in self.streams]
        starts = {stream.rows.start for stream in self.streams}
        cuts = [at for at, row in enumerate(rows) if not at or row != rows[at - 1] + 1 or row in starts]
        return [rows[start:stop] for start, stop in itertools.pairwise([*cuts, len(rows)])]

    def stored(self, rows: Sequence[int]) -> Iterator[Stored]:
        stream = self.stream_of(rows[0])
        if len(rows) < min(stream.block, len(stream.rows)):  # opening may decode the whole recording
            yield from map(self.read, rows)
            return
        read, first = stream.open(), rows[0] - stream.rows.start
        for start in range(first, first + len(rows), stream.block):
            block = stream.load(read, start)
            for frame in range(min(stream.block, first + len(rows) - start)):
                yield Stored(arrays={name: array[frame, ...] for name, array in block.items()})

    @property
    def extent(self) -> str:
        return f"{len(self):,} frames in {len(self.streams):,} stream{'s' * (len(self.streams) > 1)}"

    def limited(self, limit: int | None) -> Self:
        """A limit counts streams."""
        return self._cut(self.streams[:limit][-1].rows.stop)

    def opening(self, samples: int, steps: int) -> Self:
        return self._cut(min(steps, len(self.streams[0].rows)))

    def _cut(self, frames: int) -> Self:
        """Only the first so many."""
        kept = [
            s if s.rows.stop <= frames else replace(s, rows=range(s.rows.start, frames)) for s in self.streams
        ]
        return replace(self, entries=self.entries[:frames], streams=[s for s in kept if s.rows])

    def whole(self) -> Dataset:
        entries = [stream.entry._replace(path=None) for stream in self.streams]
        labels = self.written.labels if self.labelled_whole else None
        written = Written(self.listed or entries, labels, self.written.classes)
        notes: dict[str, Any] = {
            "files": self.files,
            "sample_warnings": self.sample_warnings,
            "label_warnings": self.label_warnings,
        }
        return WholeStreams(
            self.source, entries, self.feeder, written=written, averaged=self.clips, frames=self, **notes
        )

    def as_labelled(self, *, folders: bool) -> Dataset:
        if self.written.labels is not None:
            return self.whole() if self.labelled_whole else self
        own = [stream.entry for stream in self.streams if stream.entry.label is not None]
        return self.whole() if own and (folders or own[0].place or self.written.classes) else self

    def digests(self) -> list[bytes]:
        found = []
        for stream in self.streams:
            content = hashlib.sha256()
            for block in stream.blocks():
                content.update(Stored(arrays=block).digest())
            found.append(content.digest())
        return found


@dataclass(frozen=True, kw_only=True)
class WholeStreams(Dataset):
    """A row for each stream, which reads as its last frame."""

    frames: Streams
    scored_unit = " of streams"

    @property
    def steps(self) -> Dataset:
        return self.frames

    def row_of_step(self, step: int) -> int:
        return _number_of(self.frames.streams, step)

    def read(self, index: int) -> Stored:
        return self.frames.read(self.frames.streams[index].rows[-1])
