"""Reading .npy and .npz files a piece at a time, and writing .npz."""

import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, replacing

MAX_UNPACKED_BYTES = 1 << 31
_DAMAGE = (
    *(ValueError, EOFError, SyntaxError, RuntimeError, tokenize.TokenError),
    *(zipfile.BadZipFile, zlib.error, struct.error),
)


@dataclass(frozen=True)
class StoredArray:
    """An array that stays on disk. Each read maps it anew, so that memory does not grow."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool

    def __getitem__(self, index: Any) -> NDArray[Any]:
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)
        order: Any = "F" if self.fortran else "C"
        return np.array(
            np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order)[index], order="C"
        )


Array = NDArray[Any] | StoredArray


def read_arrays(path: StrPath) -> dict[str, Array]:
    """The arrays of an .npz in file order, or that of an .npy under the file's stem. `[...]` loads one."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            if file.read(2) == b"PK":
                return _members(path, file)
            file.seek(0)
            return {path.stem: _stored(path, file, path.stat().st_size)}
    except OSError as error:
        raise BittrueError(f"{path}: {error.strerror or error}. Check the path.") from error
    except _DAMAGE as error:
        raise BittrueError(f"{path}: not a readable NumPy file: {error}. Save it again.") from error


def _stored(path: Path, file: IO[bytes], size: int) -> StoredArray:
    """The array whose header `file` is at, in `size` bytes."""
    start = file.tell()
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise BittrueError(
            f"{path}: it holds pickled Python objects, which are never loaded. "
            "Save plain numbers, with every sample at one shape."
        )
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > size - (file.tell() - start):
        raise ValueError(f"it is too short for its shape {shape}")
    return StoredArray(path, file.tell(), shape, dtype, fortran)


def _members(path: Path, file: IO[bytes]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        unpacked = sum(member.file_size for member in members if member.compress_type != zipfile.ZIP_STORED)
        if unpacked > MAX_UNPACKED_BYTES:
            raise BittrueError(
                f"{path} unpacks to {unpacked:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}. "
                "Save it with numpy.savez, which does not compress and has no limit."
            )
        for member in members:
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as stream:
                _stored(path, stream, member.file_size)
                if member.compress_type != zipfile.ZIP_STORED:
                    stream.seek(0)
                    arrays[name] = npy.read_array(stream, allow_pickle=False)
                    continue
                while stream.read(1 << 20):  # zipfile checks the CRC at the end
                    pass
            file.seek(member.header_offset + 26)
            file.seek(sum(struct.unpack("<HH", file.read(4))), 1)  # past the name and the extra field
            arrays[name] = _stored(path, file, member.file_size)
    return arrays


def write_npz(path: StrPath, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Like numpy.savez, but for any name. bf16 is written as uint16, since NumPy has no such type."""
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
                plain = array.view(np.uint16) if array.dtype.name == "bfloat16" else array
                npy.write_array(stream, plain, allow_pickle=False)
