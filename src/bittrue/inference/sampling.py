"""Choosing the calibration samples to fit on, to hold out and to check on."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.progress import track
from bittrue.data import Dataset
from bittrue.data.audio.dataset import Stream, Streams
from bittrue.engines.base import Tensors
from bittrue.inference.loop import Batch, Step, batched, batches, infer
from bittrue.inference.models import Function

ENOUGH = 16  # distinct samples
BAND = 8  # the ratio of amplitudes within which samples count as equally loud
STATE_BYTES = 1 << 28  # of the states that are cached
DECODED_BYTES = 1 << 28  # and of the feeds
DECODED_SAMPLES = 128  # a larger calibration set is read again for each pass, in constant memory
BUSY_BYTES = 1 << 30  # of results that threads may hold, since calibration reads most tensors of a model

HELD_OUT_SHARE = 1 / 3  # the least share of a stream's frames
FITTING_FRAMES = 512
MOST_HELD_OUT_FRAMES = 1024
CHECKING_FRAMES = 1500, 8192  # the least, if there are as many, and the most
PROBING_FRAMES = 128  # the least that can show what the state does with an error
SHORT_FRAMES = 32  # a shorter stream cannot show drift


def amplitude(feeds: Tensors) -> float:
    """The standard deviation of a sample's float inputs."""
    return math.sqrt(sum(float(x.var(dtype=np.float64)) for x in feeds.values() if x.dtype.kind == "f"))


def bands(amplitudes: ArrayLike) -> NDArray[np.int64]:
    """0 for the loudest samples and for constant ones, 1 for those `BAND` times quieter, and so on."""
    values = np.nan_to_num(np.asarray(amplitudes, np.float64), posinf=0)
    ratios = np.divide(values.max(), values, out=np.ones_like(values), where=values > 0)
    return np.asarray(np.log(ratios) // math.log(BAND), np.int64)


class ReferenceState:
    """The state that a model has on reaching each frame, so that a run can start in the middle of a stream.

    `call` runs that model, `pairs` map its state outputs to their inputs, and `zero` is a stream's first.
    """

    def __init__(
        self, call: Callable[[Tensors], Tensors], pairs: Mapping[str, str], zero: Tensors, dataset: Dataset
    ) -> None:
        assert isinstance(dataset, Streams)
        self.pairs, self._call, self._zero, self._dataset = pairs, call, zero, dataset
        self._cached: dict[int, Tensors] = {}
        self._capacity = STATE_BYTES // max(sum(x.nbytes for x in zero.values()), 1)
        self._latest = 0, zero

    def __call__(self, row: int) -> Tensors:
        if row in self._cached:
            return self._cached[row]
        first = self._dataset.stream_of(row).rows.start
        start, state = self._latest if first <= self._latest[0] <= row else (first, self._zero)
        model = Function(self._call, 1, self.pairs, {start: state}.__getitem__)
        for step in infer(model, self._dataset, range(start, row)):
            state = {input: step.outputs[output] for output, input in self.pairs.items()}
            if not all(np.isfinite(x).all() for x in state.values()):
                raise BittrueError(
                    f"{self._dataset.entries[step.rows[0]].name}: the float model's state reaches NaN or "
                    "infinity. Check the recipe and --state."
                )
        self._latest = row, state
        if len(self._cached) < self._capacity:
            self._cached[row] = state
        return state


@dataclass(frozen=True)
class Samples:
    """Some rows of a dataset. The length counts their batches."""

    dataset: Dataset
    rows: Sequence[int]
    state: ReferenceState | None = None
    amplitudes: Mapping[int, float] = field(default_factory=dict, kw_only=True)  # those known, by row
    decoded: Mapping[int, Tensors] = field(default_factory=dict, kw_only=True)  # every row's feeds, or none

    def __len__(self) -> int:
        return -(-len(self.rows) // self.dataset.feeder.batch)

    def batches(self) -> Iterator[Batch]:
        """Each with the reference model's state, so that it can run alone."""
        kept = batched(self.dataset.feeder, ((row, self.decoded[row]) for row in self.rows))
        for batch in kept if self.decoded else batches(self.dataset, self.rows):
            yield replace(batch, feeds=batch.feeds | self.state(batch.rows[0])) if self.state else batch

    def run(self, call: Callable[[Tensors], Tensors], threads: int = 1) -> Iterator[Step]:
        """A sequence starts from the reference model's state, and goes on with that of `call`."""
        carried = (self.state.pairs, self.state) if self.state else ()
        busy_bytes = BUSY_BYTES if self.dataset.independent else 0
        return infer(Function(call, threads, *carried), self.dataset, self.rows, self.decoded, busy_bytes)

    def in_memory(self) -> Self:
        """For running many times: decoded once, if they are few."""
        if self.decoded or not _fit_in_memory(self.dataset, len(self.rows)):
            return self
        runs = map(self.dataset.decoded, self.dataset.sequences(self.rows))
        return replace(self, decoded=dict(itertools.chain.from_iterable(runs)))

    def amplitude(self, row: int) -> float:
        return self.amplitudes[row] if row in self.amplitudes else amplitude(self.dataset[row].feeds)

    @property
    def state_lengths(self) -> list[int]:
        """The lengths of the runs of rows along which state carries an error. Empty without state."""
        return list(map(len, self.dataset.sequences(self.rows))) if self.state else []

    def chunks(self, size: int) -> list[Self]:
        """Even groups of at most so many batches."""
        groups = np.array_split(np.asarray(self.rows), -(-len(self) // size))
        return [replace(self, rows=group.tolist()) for group in groups]

    def split(self, share: float, most: int) -> tuple[Self, Self]:
        """Set `share` of the samples aside, at random but always the same. A lone sample serves as both."""
        count = min(max(round(share * len(self.rows)), 1), most)
        order = np.random.default_rng(0).permutation(self.rows).tolist()
        return replace(self, rows=sorted(order[count:] or order)), replace(self, rows=sorted(order[:count]))

    def for_fitting(self) -> "Samples":
        return self

    def for_checking(self, others: "Samples", least: int) -> Self:
        """These, and as many of `others` as make `least`; and two of any far quieter or louder ones."""
        spare = [row for row in others.rows if row not in self.rows]
        count = len(chosen := [*self.rows, *spare[: max(least - len(self.rows), 0)]])
        every = np.array([*dict.fromkeys(chosen + spare)])
        numbers = bands([self.amplitude(row) for row in every])
        for band in np.setdiff1d(numbers, numbers[:count]):
            chosen += every[numbers == band][:2].tolist()
        return replace(self, rows=chosen)

    def spread(self, most: int) -> Self:
        """Up to `most` batches, from all over the data."""
        total = len(self.rows)
        count = min(most * self.dataset.feeder.batch, total)
        return replace(self, rows=[self.rows[step * total // count] for step in range(count)])


@dataclass(frozen=True)
class _Frames(Samples):
    """A model is fitted to single frames, and judged on sequences of them, since errors build up."""

    dataset: Streams

    def split(self, share: float, most: int) -> tuple[Self, Self]:
        """Set whole streams aside; or the end of the only one."""
        count, most = round(max(share, HELD_OUT_SHARE) * len(self.rows)), MOST_HELD_OUT_FRAMES
        runs = [list(run) for run in self.dataset.sequences(self.rows)]
        if len(runs) == 1:
            cut = len(self.rows) - max(count, 1)
            return self._of([self.rows[:cut] or self.rows]), self._of([self.rows[cut:][:most]])
        np.random.default_rng(0).shuffle(runs)
        runs.sort(key=lambda run: len(run) > 2 * count)  # most of the data is not to be set aside
        totals = list(itertools.accumulate(map(len, runs[:-1])))
        taken = min(sum(total < min(count, most) for total in totals) + 1, len(totals))
        held = [run[: most // taken + 1] if totals[taken - 1] > most else run for run in runs[:taken]]
        return self._of(sorted(runs[taken:])), self._of(sorted(held))

    def for_fitting(self) -> Samples:
        """Frames from all over; and of each stream the last, and the one where each input is largest."""
        rows, runs = {*super().spread(FITTING_FRAMES).rows}, self.dataset.sequences(self.rows)
        for run in runs[:: len(runs) // FITTING_FRAMES + 1]:
            stream = self.dataset.stream_of(run[0])
            own = slice(run[0] - stream.rows.start, run[-1] + 1 - stream.rows.start)
            peaks = np.hstack([[*map(_peaks, block.values())] for block in stream.blocks()])
            rows |= {run[-1], *(run[each.argmax()] for each in peaks[:, own])}
        return Samples(self.dataset, sorted(rows), self.state)

    def for_checking(self, others: Samples, least: int) -> Self:
        """Whole streams: the longest of all, since drift takes time; these; and others while they are few."""
        least, most = CHECKING_FRAMES
        own, spare = ([*dict.fromkeys(map(self.dataset.stream_of, each.rows))] for each in (self, others))
        longest = max(own + spare, key=lambda stream: len(stream.rows))
        chosen: dict[Stream, range] = {longest: longest.rows[: most * 3 // 4]}
        for streams, enough in ((own, most), (spare, least)):
            for stream in streams:
                if (total := sum(map(len, chosen.values()))) < enough:
                    chosen.setdefault(stream, stream.rows[: most - total])
        return self._of(chosen.values())

    def spread(self, most: int) -> Self:
        """Where only a few frames are wanted, four sequences from all over."""
        total, count = len(self.rows), max(most, PROBING_FRAMES)
        if total <= count or count > MOST_HELD_OUT_FRAMES:
            return self._of([self.rows[:count]])
        starts = (total * (2 * part + 1) // 8 - count // 8 for part in range(4))
        return self._of(self.rows[start : start + count // 4] for start in starts)

    def _of(self, runs: Iterable[Iterable[int]]) -> Self:
        return replace(self, rows=list(itertools.chain(*runs)))


def _fit_in_memory(dataset: Dataset, rows: int) -> bool:
    return rows * sum(info.nbytes for info in dataset.feeder.inputs) <= DECODED_BYTES * dataset.feeder.batch


def all_samples(dataset: Dataset, state: ReferenceState | None) -> Samples:
    rows = range(len(dataset))
    return _Frames(dataset, rows, state) if isinstance(dataset, Streams) else Samples(dataset, rows)


def usable_samples(dataset: Dataset, state: ReferenceState | None) -> tuple[Samples, list[str]]:
    """Those that are finite and distinct, and warnings about the data. Frames all count, even if alike."""
    if isinstance(dataset, Streams):
        return all_samples(dataset, state), [*dataset.warnings, *_stream_warnings(dataset)]
    first: dict[bytes, int] = {}
    broken, repeated, blank, amplitudes, decoded = [], [], [], {}, {}
    keep = len(dataset) <= DECODED_SAMPLES and _fit_in_memory(dataset, len(dataset))
    for row, sample in enumerate(track(dataset, "Reading samples", len(dataset))):
        arrays = [np.ascontiguousarray(array) for array in sample.feeds.values()]
        if not all(np.isfinite(array).all() for array in arrays):
            broken.append(sample.name)
            continue
        amplitudes[row] = amplitude(sample.feeds)
        if keep:
            decoded[row] = sample.feeds
        digest = hashlib.sha256(b"".join(map(np.ndarray.tobytes, arrays))).digest()
        if first.setdefault(digest, row) != row:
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
    samples = Samples(dataset, list(first.values()), amplitudes=amplitudes, decoded=decoded)
    return samples, [*dataset.warnings, *warnings]


def _stream_warnings(dataset: Streams) -> Iterator[str]:
    constant = [stream.entry.name for stream in dataset.streams if _is_constant(stream)]
    if (longest := max(dataset.lengths)) < SHORT_FRAMES:
        yield (
            f"the longest calibration stream has {longest} frame(s), too few to show whether an error grows. "
            "Use streams as long as those that the model will see."
        )
    elif len(constant) == len(dataset.streams):
        yield f"the calibration streams, such as {constant[0]}, never change. Use real ones."


def _is_blank(array: NDArray[np.generic]) -> bool:
    """Whether nothing varies but the colour channel, wherever that is."""
    long_axes = tuple(axis for axis, size in enumerate(array.shape) if size > 4)
    return bool(long_axes) and bool((array.max(axis=long_axes) == array.min(axis=long_axes)).all())


def _is_constant(stream: Stream) -> bool:
    first = next(stream.blocks())
    return all((x == first[name][:1]).all() for block in stream.blocks() for name, x in block.items())


def _peaks(frames: NDArray[Any]) -> NDArray[Any]:
    peaks: NDArray[Any] = np.abs(frames.astype(np.float32)).reshape(len(frames), -1).max(axis=1)
    return peaks
