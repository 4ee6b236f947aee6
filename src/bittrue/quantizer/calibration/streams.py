"""Streams as samples. The quantizer fits to frames with the float model's state, and judges by streaming."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.state import stored_pairs
from bittrue.data import Dataset
from bittrue.data.audio.dataset import Stream, Streams
from bittrue.engines.base import Tensors
from bittrue.graph.edit import dims, nbytes
from bittrue.quantizer.calibration.samples import Samples
from bittrue.quantizer.calibration.session import open_model

HELD_OUT = 1 / 3  # the least share of the frames
# Counts of frames:
FITTING = 512
TUNING = 1024  # the most that are held out
CHECKING = 1500, 8192  # the least, if there are as many, and the most
PROBING = 128  # the least that can show what the state does with an error
SHORT = 32  # a stream under this cannot show drift
STATE_BYTES = 1 << 28  # of the states that are remembered


class Teacher:
    """Gives any frame together with the state that the float model has on reaching it."""

    def __init__(self, model: ir.Model, dataset: Streams) -> None:
        self.pairs, self._dataset = stored_pairs(model.metadata_props), dataset
        ports = [value for value in model.graph.inputs if value.name in self.pairs.values()]
        self._zero: Tensors = {str(v.name): np.zeros(dims(v), v.dtype.numpy()) for v in ports if v.dtype}
        self._run = open_model(model, self.pairs, 1) if self.pairs else None
        self._known: dict[int, Tensors] = {}
        self._room = STATE_BYTES // max(sum(map(nbytes, ports)), 1)
        self._latest = 0, self._zero

    def feeds(self, row: int) -> Tensors:
        return self._dataset[row].feeds | (self._known.get(row) or self._state(row))

    def _state(self, row: int) -> Tensors:
        if self._run is None:
            return {}
        start = self._dataset.stream_of(row).rows.start
        at, state = self._latest if start <= self._latest[0] <= row else (start, self._zero)
        for step in range(at, row):
            results = self._run((sample := self._dataset[step]).feeds | state)
            state = {input: results[output] for output, input in self.pairs.items()}
            if not all(np.isfinite(x).all() for x in state.values()):
                raise BittrueError(
                    f"{sample.name}: the float model's state reaches NaN or infinity. "
                    "Check the recipe and --state."
                )
        self._latest = row, state
        if len(self._known) < self._room:
            self._known[row] = state
        return state


@dataclass(frozen=True)
class StreamSamples(Samples):
    dataset: Streams
    teacher: Teacher
    scattered: bool = False  # single frames, for fitting; else stretches of them

    @classmethod
    def of(cls, model: ir.Model, dataset: Streams) -> Self:
        return cls(dataset, range(len(dataset)), Teacher(model, dataset))

    def __iter__(self) -> Iterator[Tensors]:
        return map(self.teacher.feeds, self.indices)

    def results(self, model: ir.Model, names: Sequence[str], threads: int) -> Iterator[Tensors]:
        """With the model's own state. A stretch from the middle of a stream starts with the float model's."""
        pairs = self.teacher.pairs
        run = open_model(model, [*names, *pairs], threads)
        for stretch in self.stretches():
            state = self.teacher.feeds(stretch[0])
            for row in stretch:
                results = run(state | self.dataset[row].feeds)
                state = {input: results[output] for output, input in pairs.items()}
                yield {name: results[name] for name in names}

    def of_model(self, model: ir.Model, dataset: Dataset) -> Self:
        assert isinstance(dataset, Streams)
        return replace(self, dataset=dataset, teacher=Teacher(model, dataset))

    @property
    def stream_lengths(self) -> list[int]:
        return list(map(len, self.stretches())) if self.teacher.pairs else []

    def stretches(self) -> list[list[int]]:
        found: list[list[int]] = []
        for row in self.indices:
            if not found or row != found[-1][-1] + 1 or self.dataset.begins(row):
                found.append([])
            found[-1].append(row)
        return found

    def split(self, share: float, most: int) -> tuple[Self, Self]:
        """Set whole streams aside; or the end of the only one."""
        count, stretches = round(max(share, HELD_OUT) * len(self.indices)), self.stretches()
        if len(stretches) == 1:
            cut = len(self.indices) - max(count, 1)
            return self._of([self.indices[:cut] or self.indices]), self._of([self.indices[cut:][:TUNING]])
        np.random.default_rng(0).shuffle(stretches)
        stretches.sort(
            key=lambda stretch: len(stretch) > 2 * count
        )  # most of the data is not to be set aside
        totals = list(itertools.accumulate(map(len, stretches[:-1])))
        taken = min(sum(total < min(count, TUNING) for total in totals) + 1, len(totals))
        held = [
            stretch[: TUNING // taken + 1] if totals[taken - 1] > TUNING else stretch
            for stretch in stretches[:taken]
        ]
        return self._of(sorted(stretches[taken:])), self._of(sorted(held))

    def for_fitting(self) -> Self:
        """Frames from all over; and of each stream the last, and the one where each input is largest."""
        rows = {*super().spread(FITTING).indices}
        stretches = self.stretches()
        for stretch in stretches[:: len(stretches) // FITTING + 1]:
            stream = self.dataset.stream_of(stretch[0])
            own = slice(stretch[0] - stream.rows.start, stretch[-1] + 1 - stream.rows.start)
            peaks = np.hstack([[*map(_peaks, block.values())] for block in stream.blocks()])
            rows |= {stretch[-1], *(stretch[each.argmax()] for each in peaks[:, own])}
        return replace(self, indices=sorted(rows), scattered=True)

    def filled(self, others: Self, least: int) -> Self:
        """Whole streams: the longest of all, since drift takes time; these; and others while they are few."""
        own, spare = ([*dict.fromkeys(map(self.dataset.stream_of, each.indices))] for each in (self, others))
        longest = max(own + spare, key=lambda stream: len(stream.rows))
        chosen: dict[Stream, range] = {longest: longest.rows[: CHECKING[1] * 3 // 4]}
        for streams, enough in ((own, CHECKING[1]), (spare, CHECKING[0])):
            for stream in streams:
                if (total := sum(map(len, chosen.values()))) < enough:
                    chosen.setdefault(stream, stream.rows[: CHECKING[1] - total])
        return self._of(chosen.values())

    def spread(self, most: int) -> Self:
        """Where only a few frames are wanted, four stretches from all over."""
        if self.scattered:
            return super().spread(most)
        total, count = len(self.indices), max(most, PROBING)
        if total <= count or count > TUNING:
            return self._of([self.indices[:count]])
        starts = (total * (2 * part + 1) // 8 - count // 8 for part in range(4))
        return self._of(self.indices[start : start + count // 4] for start in starts)

    def _of(self, stretches: Iterable[Iterable[int]]) -> Self:
        return replace(self, indices=list(itertools.chain(*stretches)))


def screen_streams(model: ir.Model, dataset: Streams) -> tuple[StreamSamples, list[str]]:
    """Every frame, and warnings about the data. Frames that are alike, as in silence, all count."""
    warnings = list(dataset.warnings)
    constant = [stream.entry.name for stream in dataset.streams if _is_constant(stream)]
    longest = max(dataset.lengths)
    if longest < SHORT:
        warnings.append(
            f"the longest calibration stream has {longest} frame(s), too few to show whether an error grows. "
            "Use streams as long as those that the model will see."
        )
    elif len(constant) == len(dataset.streams):
        warnings.append(f"the calibration streams, such as {constant[0]}, never change. Use real ones.")
    return StreamSamples.of(model, dataset), warnings


def _peaks(frames: NDArray[Any]) -> NDArray[Any]:
    peaks: NDArray[Any] = np.abs(frames.astype(np.float32)).reshape(len(frames), -1).max(axis=1)
    return peaks


def _is_constant(stream: Stream) -> bool:
    first = next(stream.blocks())
    return all((x == first[name][:1]).all() for block in stream.blocks() for name, x in block.items())


def without_state(model: ir.Model) -> ir.Model:
    """A model whose outputs are those that a caller receives. It still computes the others."""
    if not (pairs := stored_pairs(model.metadata_props)):
        return model
    model = model.clone()
    model.graph.outputs[:] = [value for value in model.graph.outputs if value.name not in pairs]
    return model
