"""A dataset whose samples are the frames of some streams, one stream after another."""

import bisect
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bittrue.data.dataset import Dataset, Entry, Written, blaming
from bittrue.data.feeder import Stored
from bittrue.engines.base import Tensors
from bittrue.errors import BittrueError


@dataclass(frozen=True, eq=False)
class Stream:
    entry: Entry  # its name, and any label of the whole stream
    rows: range  # of its frames, in the dataset
    read: Callable[[], Tensors]  # each input's frames, along the first axis

    def load(self) -> Tensors:
        arrays = self.read()
        for name, array in arrays.items():
            if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
                frame = np.argmin(finite.reshape(len(array), -1).all(axis=1))
                raise BittrueError(
                    f"{self.entry.where}: frame {frame} has NaN or infinity in {name!r}. Mend or remove it."
                )
        return arrays


@dataclass(frozen=True, kw_only=True)
class Streams(Dataset):
    streams: Sequence[Stream]
    frame_seconds: float | None = None  # known for recordings
    # Only the stream in use stays in memory, and one more for a second reader.
    arrays_of: Callable[[Stream], Tensors] = field(
        default_factory=lambda: functools.lru_cache(2)(Stream.load)
    )

    def stream_of(self, row: int) -> Stream:
        return self.streams[bisect.bisect(self.streams, row, key=lambda stream: stream.rows.start) - 1]

    @property
    def lengths(self) -> list[int]:
        return [len(stream.rows) for stream in self.streams]

    def begins(self, row: int) -> bool:
        return self.stream_of(row).rows.start == row

    def read(self, index: int) -> Stored:
        stream = self.stream_of(row := range(len(self))[index])
        frame = row - stream.rows.start
        return Stored(arrays={name: array[frame, ...] for name, array in self.arrays_of(stream).items()})

    def frames(self, stream: Stream) -> Iterator[tuple[str, Tensors]]:
        """The name and feeds of each. Any number of threads may do this at once."""
        arrays = stream.load()
        for frame, entry in enumerate(self.entries[stream.rows.start : stream.rows.stop]):
            with blaming(entry):
                feeds = self.feeder(
                    Stored(arrays={name: array[frame, ...] for name, array in arrays.items()})
                )
            yield entry.name, feeds

    @property
    def extent(self) -> str:
        return f"{len(self):,} frames in {len(self.streams):,} stream{'s' * (len(self.streams) > 1)}"

    def limited(self, limit: int | None) -> Self:
        """A limit counts streams."""
        return self.cut(self.streams[:limit][-1].rows.stop)

    def cut(self, frames: int) -> Self:
        """Only the first so many."""
        kept = [
            s if s.rows.stop <= frames else replace(s, rows=range(s.rows.start, frames)) for s in self.streams
        ]
        return replace(self, entries=self.entries[:frames], streams=[s for s in kept if s.rows])

    def wholes(self) -> Dataset:
        """Each stream as one entry, to read its label."""
        entries = [stream.entry._replace(path=None) for stream in self.streams]
        return Dataset(
            self.source, entries, self.feeder, written=Written(entries, None, self.written.classes)
        )

    def digests(self) -> list[bytes]:
        contents = (b"".join(x.tobytes() for x in self.arrays_of(stream).values()) for stream in self.streams)
        return [hashlib.sha256(content).digest() for content in contents]
