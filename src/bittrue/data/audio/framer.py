"""From a recording to a model's frames."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data.audio.recordings import Recording, Samples
from bittrue.data.feeder import Feeder, squeezed
from bittrue.data.recipe import AudioRecipe
from bittrue.engines.base import TensorInfo, Tensors

_SLACK = 0.1  # of a hop: a clip's end that is no longer gets no window of its own


@dataclass(frozen=True)
class Framer:
    """In a stream, each window ends `hop` samples after the last, and zeros come before and after it.

    A clip's windows lie inside it, the last at its end. Zeros only fill a clip that is shorter than a frame.
    """

    input: TensorInfo
    rate: int
    window: int
    hop: int
    channels: int
    taper: str | None
    spectrum: bool
    stateful: bool
    clips: bool

    @classmethod
    def of(cls, feeder: Feeder, path: str, *, stateful: bool, clips: bool) -> Self:
        recipe, names = AudioRecipe.of(feeder.recipe), [info.name for info in feeder.inputs]
        if not (recipe.rate and recipe.window and recipe.hop):
            raise BittrueError(
                f"{path}: recordings need a recipe. Pass --preprocess with a .toml file that has the lines "
                "rate = HERTZ, window = SAMPLES and hop = SAMPLES."
            )
        if len(names) != 1:
            raise BittrueError(
                f"{path}: a recording fills one input, and the model has {names}. "
                "Settle the others with --state and --const, or give .npz files."
            )
        keys = (recipe.rate, recipe.window, recipe.hop, recipe.channels, recipe.taper, recipe.spectrum)
        framer = cls(feeder.inputs[0], *keys, stateful, clips)
        framer._axes()
        shape, room = framer.input.shape, framer.windows
        if recipe.windows not in (None, room):
            raise BittrueError(
                f"the recipe has windows = {recipe.windows}, but input {names[0]!r} of shape {shape} takes "
                f"{room}. Correct the recipe, or the model's --shape."
            )
        if stateful and recipe.windows is None and shape[0] == room > 1:
            raise BittrueError(
                f"input {names[0]!r} has shape {shape}, whose first axis may be time or a batch of streams. "
                f"For time, add windows = {room} to the recipe. For a batch, compile with a batch of 1."
            )
        return framer

    @property
    def windows(self) -> int:
        """How many a frame holds."""
        return math.prod(self.input.shape) // math.prod(self._window_shape)

    def count(self, recording: Recording) -> int:
        """Its frames."""
        path, rate, channels, length = recording.path, recording.rate, recording.channels, recording.length
        if rate != self.rate:
            raise BittrueError(
                f"{path}: its sample rate is {rate} Hz, and the recipe's {self.rate}. Resample it."
            )
        if channels != self.channels:
            have, want = ({1: "mono", 2: "stereo"}.get(n, f"{n} channels") for n in (channels, self.channels))
            way_out = (
                "Mix it down, or keep one channel" if self.channels == 1 else "Give one that has as many"
            )
            raise BittrueError(f"{path}: it is {have}, and the model takes {want}. {way_out}.")
        if length < (self.window if self.stateful else 1):
            raise BittrueError(
                f"{path}: it has {length} samples, which is shorter than a frame's window of {self.window}. "
                "Remove it, or pad it with silence."
            )
        if self.clips:
            return 1 + max(-(-(length - self._span - int(_SLACK * self.hop)) // self._step), 0)
        return -(-length // self._step)

    def open(self, recording: Recording) -> Callable[[int, int], Tensors]:
        """A function from a start and a stop to those frames."""
        read = recording.open()

        def frames(start: int, stop: int) -> Tensors:
            begins = np.arange(start, stop) * self._step
            if self.clips:
                begins = np.minimum(begins, max(recording.length - self._span, 0))
            else:
                begins -= self.window - self.hop
            samples = read(int(begins[0]), int(begins[-1]) + self._span)
            whole = self.input.dtype == np.int16 and not (self.taper or self.spectrum)
            values = _as_int16(samples, recording.path) if whole else samples
            return {self.input.name: self._frames(values, begins - begins[0])}

        return frames

    def _frames(self, samples: NDArray[Any], begins: NDArray[Any]) -> NDArray[Any]:
        starts = np.add.outer(begins, self.hop * np.arange(self.windows)).ravel()
        cut = np.lib.stride_tricks.sliding_window_view(samples, self.window, axis=0)[starts]
        if self.taper:
            curve = (np.hamming if self.taper == "hamming" else np.hanning)(self.window + 1)[:-1]
            cut = cut * (np.sqrt(curve) if self.taper == "sqrt-hann" else curve)
        if self.spectrum:
            bins = np.fft.rfft(cut.astype(np.float64, copy=False))
            cut = np.stack([bins.real, bins.imag], -1, dtype=np.float32)
        grouped: NDArray[Any] = cut.reshape(len(begins), *self._frame_shape)
        return grouped.transpose(0, *(axis + 1 for axis in self._axes()))

    @property
    def _step(self) -> int:
        """From one frame to the next, in samples."""
        return self.hop * self.windows

    @property
    def _span(self) -> int:
        """The samples that a frame covers."""
        return self._step + self.window - self.hop

    @property
    def _frame_shape(self) -> tuple[int, ...]:
        return (self.windows, *self._window_shape)

    @property
    def _window_shape(self) -> tuple[int, ...]:
        return (self.channels, self.window // 2 + 1, 2) if self.spectrum else (self.channels, self.window)

    def _axes(self) -> tuple[int, ...]:
        """The order in which the input has a frame's windows, channels and values."""
        own = self._frame_shape
        for order in itertools.permutations(range(len(own))):
            if squeezed(tuple(own[axis] for axis in order)) == squeezed(self.input.shape):
                return order
        what = "a spectrum" if self.spectrum else "samples"
        raise BittrueError(
            f"the recipe's window = {self.window} gives {what} of shape {squeezed(self._window_shape)}, but "
            f"input {self.input.name!r} takes {self.input.shape}. Correct the recipe, or the model's --shape."
        )


def _as_int16(samples: Samples, path: str) -> NDArray[np.int16]:
    if not np.isfinite(samples).all():
        raise BittrueError(f"{path}: it has NaN or infinity. Repair or remove it.")
    if (peak := np.abs(samples).max()) > 64 and np.mean(np.abs(samples) > 2) > 0.5:
        raise BittrueError(
            f"{path}: its samples reach {peak:g}, and most would be clipped. Scale them to run from -1 to 1."
        )
    return np.asarray(np.rint(samples.clip(-1, 32767 / 32768) * 32768), np.int16)
