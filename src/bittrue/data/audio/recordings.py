"""Reading a sound file a piece at a time."""

import contextlib
import os
import struct
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.files import writing

SUFFIXES = (".wav", ".wave", ".flac", ".ogg")

Samples = NDArray[np.float32]  # (time, channels), with full scale at 1

_PIECE = 1 << 16
_UNKNOWN_FRAMES = (1 << 63) - 1  # libsndfile's
# What programs that write to a pipe put for the size of a WAV's samples: ffmpeg, arecord, SoX, GStreamer.
_UNKNOWN_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFFFF00, 1 << 32))
_OGG_PAGE = 27 + 255 + 255 * 255  # the most bytes that one has


@dataclass(frozen=True)
class Recording:
    path: str
    rate: int
    channels: int
    length: int
    seekable: bool  # libsndfile cannot seek in some codecs, and misses the place in Vorbis

    @classmethod
    def of(cls, path: str) -> Self:
        with _opened(path) as sound, Path(path).open("rb") as file:
            if _ogg_is_cut(file) if sound.format == "OGG" else _wav_is_cut(file):
                raise _cut_short(path)
            length = sum(map(len, _pieces(sound))) if sound.frames == _UNKNOWN_FRAMES else int(sound.frames)
            seekable = sound.subtype.startswith(("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW"))
            return cls(path, sound.samplerate, sound.channels, length, seekable)

    def open(self) -> Callable[[int, int], Samples]:
        """A function from a start and a stop to those samples, with zeros outside the recording."""
        fetch = self._fetch if self.seekable else self._decoded()

        def read(start: int, stop: int) -> Samples:
            first, last = max(start, 0), min(stop, self.length)
            if len(samples := fetch(first, last - first)) != last - first:
                raise _cut_short(self.path)
            return np.pad(samples, [(first - start, stop - last), (0, 0)])

        return read

    def _fetch(self, start: int, count: int) -> Samples:
        with _opened(self.path) as sound:
            if start:
                sound.seek(start)
            samples: Samples = sound.read(count, "float32", always_2d=True)
            return samples

    def _decoded(self) -> Callable[[int, int], Samples]:
        """Like `_fetch`, from a file without a name that lasts as long as the function."""

        def fetch(start: int, count: int) -> Samples:
            whole = np.memmap(spool, np.float32, "r").reshape(-1, self.channels)
            return np.array(whole[start : start + count])

        with _opened(self.path) as sound, writing(tempfile.gettempdir()):
            weakref.finalize(fetch, (spool := tempfile.TemporaryFile()).close)  # noqa: SIM115
            spool.writelines(piece.tobytes() for piece in _pieces(sound))
            spool.flush()
        return fetch


def _cut_short(path: str) -> BittrueError:
    return BittrueError(
        f"{path}: it is truncated: the file ends before the recording does. Copy it again, or convert it to "
        "keep what is left."
    )


def _pieces(sound: Any) -> Iterator[Samples]:
    while len(piece := sound.read(_PIECE, "float32", always_2d=True)):
        yield piece


def _wav_is_cut(file: IO[bytes]) -> bool:
    """libsndfile takes such a file for a shorter recording."""
    start, end, wide = file.read(12), os.fstat(file.fileno()).st_size, None
    while start[8:] == b"WAVE" and len(header := file.read(8)) == 8:
        (size,), at = struct.unpack(">I" if start[:4] == b"RIFX" else "<I", header[4:]), file.tell()
        if header[:4] == b"ds64":  # RF64's sizes
            wide = int.from_bytes(file.read(16)[8:], "little")
        if header[:4] == b"data":
            stated = wide is not None or not any(size in sizes for sizes in _UNKNOWN_SIZES)
            return stated and bool(at + (wide or size) > end)
        file.seek(at + size + size % 2)
    return False


def _ogg_is_cut(file: IO[bytes]) -> bool:
    """Whether the last page is incomplete. Many recorders never mark one as the last."""
    file.seek(max(os.fstat(file.fileno()).st_size - _OGG_PAGE, 0))
    tail = file.read()
    page = tail[max(tail.rfind(b"OggS\0"), 0) :]
    return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    import soundfile

    try:
        with Path(path).open("rb") as file, soundfile.SoundFile(file) as sound:
            # Or each read ends with a seek, which fails at the end of a FLAC with no stated length.
            sound.seekable = lambda: False
            yield sound
    except OSError as error:
        raise BittrueError(f"{path}: {error.strerror}. Check the path.") from error
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ").rstrip(".")
        raise BittrueError(
            f"{path}: not a readable recording ({cause}). If truncated, copy it again; or save it as WAV."
        ) from error
