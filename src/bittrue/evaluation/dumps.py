"""Tensors on disk: .npz, .npy, raw files and folders of them, and the scales of quantized ones."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from bittrue.core import layouts
from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, read_bytes
from bittrue.data import listing
from bittrue.data.arrays import Array, read_arrays, write_npz
from bittrue.data.dataset import ARRAY_SUFFIXES
from bittrue.data.tables import read_text
from bittrue.data.text.padding import TokenPadding
from bittrue.engines import Runner, Tensors

Scales = Mapping[str, tuple[float, int]]  # scale and zero point, by tensor name
DumpSource = StrPath | NDArray[Any] | Mapping[str, NDArray[Any]]

SCALES_KEY, MASK_KEY, AXES_KEY, STREAMS_KEY = "__scales__", "__mask__", "__axes__", "__streams__"
RAW_TYPES: dict[str, np.dtype[Any]] = {
    **{
        name: np.dtype(name)
        for name in ("float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "int64")
    },
    **dict.fromkeys(("bf16", "bfloat16"), np.dtype(ml_dtypes.bfloat16)),
}


@dataclass(frozen=True)
class Raw:
    """Files of bare values, to be read one after another."""

    paths: list[Path]

    def read(self) -> bytes:
        contents = [read_bytes(path) for path in self.paths]
        for path, content in zip(self.paths, contents, strict=True):
            if len(content) != len(contents[0]):
                raise BittrueError(f"{path} and {self.paths[0]} differ in size. Write them again.")
        return b"".join(contents)


@dataclass(frozen=True)
class Dump:
    tensors: Mapping[str, Array | Raw]
    scales: Scales = field(default_factory=dict)
    nameless: bool = False  # one tensor, from a file that holds no name
    padding: TokenPadding = field(default=TokenPadding())  # of the samples, if they are texts
    streams: Sequence[int] = ()  # the frames of each, if the samples were streams


def raw_type(name: str) -> np.dtype[Any]:
    if name.lower() not in RAW_TYPES:
        raise BittrueError(f"there is no type {name!r}. Choose from {', '.join(RAW_TYPES)}.")
    return RAW_TYPES[name.lower()]


def write_dump(
    path: StrPath, tensors: Tensors, scales: Scales, padding: TokenPadding, streams: Sequence[int]
) -> None:
    notes: Tensors = {SCALES_KEY: np.array(json.dumps(scales))} if scales else {}
    notes |= {STREAMS_KEY: np.array(streams)} if streams else {}
    if padding.mask is not None:
        kept = {name: layout for name, layout in (padding.layouts or {}).items() if name in tensors}
        axes = json.dumps([layouts.to_section(kept), padding.batch])
        notes |= {MASK_KEY: padding.mask, AXES_KEY: np.array(axes)}
    write_npz(path, tensors | notes)


def read_dump(source: DumpSource) -> Dump:
    if isinstance(source, Mapping):
        return Dump({name: np.asarray(array) for name, array in source.items()})
    if not isinstance(source, str | os.PathLike):
        return Dump({"array": np.asarray(source)}, nameless=True)
    path = Path(source)
    if not path.is_dir() and (path.exists() or not listing.PATTERN.search(path.name)):
        return _file(path)
    entries = listing.from_folder(path) if path.is_dir() else listing.from_pattern(path)
    paths = [Path(str(entry.path)) for entry in entries]
    if not path.is_dir() or all(file.stem.isdigit() for file in paths):  # samples of one tensor
        if paths[0].suffix.lower() in ARRAY_SUFFIXES:
            raise BittrueError(f"{path}: numbered dumps must be raw files. Join these into one .npy.")
        return Dump({path.name: Raw(paths)}, nameless=True)
    tensors: dict[str, Array | Raw] = {}
    for entry, file in zip(entries, paths, strict=True):
        dump = _file(file)
        stem = entry.name.removesuffix(file.suffix if file.suffix.lower() in listing.SUFFIXES else "")
        for name, tensor in dump.tensors.items():
            if tensors.setdefault(stem if dump.nameless else name, tensor) is not tensor:
                raise BittrueError(f"{file} holds a tensor that {path} has already. Keep one file for each.")
    return Dump(tensors)


def _file(path: Path) -> Dump:
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        if not path.is_file():
            read_bytes(path)
        return Dump({path.stem: Raw([path])}, nameless=True)
    arrays = read_arrays(path)
    scales = _parse_scales(str(arrays.pop(SCALES_KEY)[...]), path) if SCALES_KEY in arrays else {}
    mask = arrays.pop(MASK_KEY)[...] if MASK_KEY in arrays else None
    if mask is not None and (mask.ndim != 2 or mask.dtype != bool or not mask.any()):
        raise BittrueError(
            f"{path}: {MASK_KEY} is not what `run` writes. Save booleans of (samples, tokens)."
        )
    padding = _padding(mask, str(arrays.pop(AXES_KEY)[...]), path) if AXES_KEY in arrays else TokenPadding()
    streams = arrays.pop(STREAMS_KEY, np.zeros(0, int))[...]
    if streams.dtype.kind not in "iu" or streams.ndim != 1 or (streams < 1).any():
        raise BittrueError(f"{path}: {STREAMS_KEY} is not what `run` writes. Save each stream's frame count.")
    return Dump(arrays, scales, path.suffix.lower() == ".npy", padding, streams.tolist())


def _padding(mask: NDArray[Any] | None, axes: str, path: Path) -> TokenPadding:
    try:
        section, batch = json.loads(axes)
        return TokenPadding(mask, layouts.from_section(section), range(1, 1 << 20).index(batch) + 1)
    except (ValueError, TypeError, RecursionError, BittrueError) as error:
        raise BittrueError(f"{path}: {AXES_KEY} is not what `run` writes. Run the model again.") from error


def read_scales(path: StrPath, model: str | None = None) -> Scales:
    """From an artifact, or from JSON: {"name": scale} or {"name": [scale, zero_point]}."""
    if Path(path).suffix.lower() != ".btm":
        return _parse_scales(read_text(path), path)
    with Runner(path, "simulator", all_tensors=True, model=model) as runner:
        return {t.name: (t.scale, t.zero_point or 0) for t in (*runner.outputs, *runner.tensors) if t.scale}


def _parse_scales(text: str, path: StrPath) -> Scales:
    try:
        pairs = {
            name: pair if isinstance(pair, list) else [pair, 0] for name, pair in json.loads(text).items()
        }
        return {name: checked_scale(float(scale), int(zero)) for name, (scale, zero) in pairs.items()}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, BittrueError) as error:
        raise BittrueError(f'{path}: bad scales ({error}). Write {{"name": [scale, zero_point]}}.') from error


def checked_scale(scale: float, zero_point: int) -> tuple[float, int]:
    if not (math.isfinite(scale) and 1e-38 < scale < 1e38 and abs(zero_point) < 1 << 31):
        raise BittrueError(f"scale {scale} with zero point {zero_point} is not valid. Give a positive scale.")
    return scale, zero_point


def file_name(name: str) -> str:
    """A tensor's name as tools write it in a file's: `conv/out:0` is `conv_out_0`."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
