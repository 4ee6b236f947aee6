"""The bytes of a .btm file to Programs. The runtime's loader is the one that checks operators."""

import itertools
import struct
import typing
import zlib
from collections.abc import Iterator
from dataclasses import fields, replace
from enum import IntEnum
from typing import Any

import numpy as np

from bittrue.core import facts
from bittrue.core.dims import Axes
from bittrue.core.errors import BittrueError
from bittrue.core.float_modes import default_float_modes
from bittrue.core.limits import MAX_RANK, MAX_TENSOR_BYTES
from bittrue.program import records
from bittrue.program.ops import ADDED, MAX_MAP_INPUTS, OPS, Map, Op
from bittrue.program.program import Port, Program
from bittrue.program.records import NONE, Space
from bittrue.program.tensors import DTYPES, Shape, Tensor, View


class _TooNewError(Exception):
    """The checksum is right, so what is not understood comes from a later format."""


def _require_known(condition: object, owner: str, what: str | None) -> None:
    if not condition:
        raise _TooNewError(f"{owner}: unknown {what}")


@default_float_modes()
def read(content: bytes, origin: str) -> list[Program]:
    if not content.startswith(records.MAGIC):
        raise BittrueError(f"{origin}: not a bittrue artifact. Make one with `bittrue compile`.")
    try:
        _, version, checksum, size, *models = records.HEADER.unpack_from(content)
        if version > records.FORMAT_VERSION:
            raise BittrueError(
                f"{origin}: the artifact needs a newer runtime: it has format version {version}, "
                f"which is newer than this bittrue reads ({records.FORMAT_VERSION}). Upgrade bittrue."
            )
        if size != len(content):
            raise ValueError(f"it has {len(content)} bytes, not {size}")
        if version == 0 or checksum != zlib.crc32(memoryview(content)[records.CHECKED_FROM :]):
            raise ValueError("its checksum does not match")
        programs: list[Program] = []
        for _, rows in itertools.groupby(_table(content, records.MODEL, *models), key=lambda row: row[0]):
            first, *others = (_plan(content, version, *row) for row in rows)
            programs += [replace(first, smaller=others)] if first.sizes else [first, *others]
        return programs
    except _TooNewError as error:
        raise BittrueError(
            f"{origin}: the artifact needs a newer runtime ({error}). Upgrade bittrue."
        ) from None
    except (ValueError, LookupError, TypeError, struct.error) as error:
        raise BittrueError(
            f"{origin}: the artifact is damaged ({error}). Copy or compile it again."
        ) from error


def _table(content: bytes, record: struct.Struct, where: int, count: int) -> Iterator[tuple[Any, ...]]:
    return (record.unpack_from(content, where + index * record.size) for index in range(count))


def _text(content: bytes, where: int) -> str:
    return content[where : content.index(0, where)].decode()


def _plan(
    content: bytes, format: int, name: int, version: int, recipe: int, id: int, arena: int, *at: int
) -> Program:
    tensors = [_tensor(content, format, row) for row in _table(content, records.TENSOR, *at[0:2])]
    views = list(_table(content, records.VIEW, *at[2:4]))
    ops = []
    for kind, text, first, count, parameters in _table(content, records.OP, *at[4:6]):
        layer = _text(content, text)
        _require_known(kind < len(OPS), layer, "operator")
        operands = [_view(views[index], tensors, layer) for index in range(first, first + count)]
        ops.append(_op(OPS[kind], layer, operands, parameters))

    padded = set()

    def dim(where: int) -> str:
        text, flag = records.DIM.unpack_from(content, where)
        _require_known(flag <= 1, _text(content, name), "field")
        padded.update([_text(content, text)] * flag)
        return _text(content, text)

    def axes(tensor: Tensor) -> Axes:
        if tensor.offset <= 1:
            return ()
        places, rank = records.AXES.unpack_from(content, tensor.offset), len(tensor.shape)
        _require_known(not any(places[rank:]), tensor.name, "field")
        return tuple(dim(where) if where else None for where in places[:rank])

    def port(tensor: int, conversion: int) -> Port:
        op = None if conversion == NONE else ops[conversion]
        if op is not None and not isinstance(op, Map):
            raise ValueError("a port's conversion is not a Map")
        return Port(tensors[tensor], op, tensors[tensor].offset == 1, axes(tensors[tensor]))

    inputs = [port(*row) for row in _table(content, records.PORT, *at[6:8])]
    outputs = [port(*row) for row in _table(content, records.PORT, *at[8:10])]
    text, known = facts.split(_text(content, recipe))
    labels = (text, id, _text(content, version))
    return Program(
        _text(content, name), inputs, outputs, ops, arena, *labels, padded=frozenset(padded), facts=known
    )


def _axes(rank: int, axes: list[int], owner: str) -> tuple[Shape, Shape]:
    """The used parts of a record's two lists of eight."""
    if rank > MAX_RANK:
        raise ValueError(f"{owner}: bad shape")
    first, second = axes[:MAX_RANK], axes[MAX_RANK:]
    _require_known(not any(first[rank:] + second[rank:]), owner, "field")
    return tuple(first[:rank]), tuple(second[:rank])


def _tensor(content: bytes, format: int, row: tuple[Any, ...]) -> Tensor:
    text, dtype, space, where, scale, zero_point, rank, *axes = row
    name = _text(content, text)
    owner = "a constant" if space == Space.CONSTANT else name
    _require_known(dtype in DTYPES, owner, "type")
    _require_known(space in list(Space), owner, "space")
    _require_known(space != Space.PORT or where <= 1 or format >= 3, owner, "field")
    tensor = Tensor(name, DTYPES[dtype], *_axes(rank, axes, owner), scale, zero_point)
    if tensor.nbytes > MAX_TENSOR_BYTES:
        raise ValueError(f"tensor {tensor.name!r} is too large")
    if space == Space.CONSTANT:
        tensor.data = np.frombuffer(content, tensor.dtype, tensor.size, where).reshape(tensor.shape)
    else:
        tensor.offset = where
    return tensor


def _view(row: tuple[Any, ...], tensors: list[Tensor], layer: str) -> View | None:
    tensor, offset, scale, zero_point, rank, *axes = row
    if tensor == NONE:
        _require_known(not any(row[1:]), layer, "field")
        return None
    return View(tensors[tensor], *_axes(rank, axes, layer), offset, scale, zero_point)


def _op(kind: type[Op], name: str, views: list[View | None], parameters: bytes) -> Op:
    values: list[Any] = [name]
    at = 0
    for field in fields(kind)[1:]:
        if field.metadata == ADDED and not views:
            values.append(None)
        elif field.type in (View, View | None):
            values.append(views.pop(0))
        elif field.type == list[View]:
            values.append(views[:MAX_MAP_INPUTS])
            del views[:MAX_MAP_INPUTS]
        elif typing.get_origin(field.type) is tuple:
            count = len(typing.get_args(field.type))
            values.append(struct.unpack_from(f"<{count}i", parameters, at))
            at += 4 * count
        else:
            (value,) = struct.unpack_from("<f" if field.type is float else "<i", parameters, at)
            if isinstance(field.type, type) and issubclass(field.type, IntEnum):
                _require_known(value in list(field.type), name, field.name)
                value = field.type(value)
            values.append(value)
            at += 4
    _require_known(not any(parameters[at:]), name, "parameter")
    _require_known(not views, name, "operand")
    op = kind(*values)
    _require_known(not op.unknown(), name, op.unknown())
    return op
