"""From a recording to a model's frames."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.data.feeder import Feeder, squeezed
from bittrue.engines.base import TensorInfo
from bittrue.errors import BittrueError

SUFFIXES = (".wav", ".wave", ".flac", ".ogg")


@dataclass(frozen=True)
class Cutter:
    """Each window ends `hop` samples after the last. Zeros come before the recording, and fill its end."""

    input: TensorInfo
    rate: int
    window: int
    hop: int
    channels: int
    taper: str | None
    spectrum: bool

    @classmethod
    def of(cls, feeder: Feeder, path: str) -> Self:
        recipe, names = feeder.recipe, [info.name for info in feeder.inputs]
        if not (recipe and recipe.rate and recipe.window and recipe.hop):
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
        cutter = cls(feeder.inputs[0], *keys)
        cutter._axes()
        return cutter

    @property
    def windows(self) -> int:
        """How many a frame holds."""
        return math.prod(self.input.shape) // math.prod(self._window_shape)

    def count(self, path: str) -> int:
        """The recording's frames, by its header."""
        with _opened(path) as sound:
            rate, channels, length = sound.samplerate, sound.channels, int(sound.frames)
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
        if length < self.window:
            raise BittrueError(
                f"{path}: it has {length} samples, which is shorter than a frame's window of {self.window}. "
                "Remove it, or pad it with silence."
            )
        return -(-length // (self.hop * self.windows))

    def frames(self, path: str, count: int) -> NDArray[Any]:
        whole = self.input.dtype == np.int16 and not (self.taper or self.spectrum)
        with _opened(path) as sound:
            samples = sound.read(dtype="int16" if whole else "float32", always_2d=True)
        missing = count * self.windows * self.hop - len(samples)
        if not 0 <= missing < self.windows * self.hop:
            raise BittrueError(f"{path}: it is not as long as its header says. Save it again.")
        padded = np.pad(samples, [(self.window - self.hop, missing), (0, 0)])
        cut = np.lib.stride_tricks.sliding_window_view(padded, self.window, axis=0)[:: self.hop]
        if self.taper:
            curve = (np.hamming if self.taper == "hamming" else np.hanning)(self.window + 1)[:-1]
            cut = cut * (np.sqrt(curve) if self.taper == "sqrt-hann" else curve)
        if self.spectrum:
            bins = np.fft.rfft(cut.astype(np.float64, copy=False))
            cut = np.stack([bins.real, bins.imag], -1, dtype=np.float32)
        grouped = cut.reshape(count, self.windows, *self._window_shape)
        return grouped.transpose(0, *(axis + 1 for axis in self._axes()))

    @property
    def _window_shape(self) -> tuple[int, ...]:
        return (self.channels, self.window // 2 + 1, 2) if self.spectrum else (self.channels, self.window)

    def _axes(self) -> tuple[int, ...]:
        """The order in which the input has a frame's windows, channels and values."""
        own = (self.windows, *self._window_shape)
        for order in itertools.permutations(range(len(own))):
            if squeezed(tuple(own[axis] for axis in order)) == squeezed(self.input.shape):
                return order
        what = "a spectrum" if self.spectrum else "samples"
        raise BittrueError(
            f"the recipe's window = {self.window} gives {what} of shape {squeezed(self._window_shape)}, but "
            f"input {self.input.name!r} takes {self.input.shape}. Correct the recipe, or the model's --shape."
        )


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    import soundfile

    try:
        with Path(path).open("rb") as file, soundfile.SoundFile(file) as sound:
            yield sound
    except OSError as error:
        raise BittrueError(f"{path}: {error.strerror}. Check the path.") from error
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
        raise BittrueError(f"{path}: not a readable recording ({cause}). Save it again as WAV.") from error
