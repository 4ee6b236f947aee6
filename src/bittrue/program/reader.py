"""The bytes of a .btm file to Programs. The runtime's loader is the one that checks operators."""

import struct
import typing
import zlib
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np

from bittrue.errors import BittrueError
from bittrue.limits import MAX_RANK, MAX_TENSOR_BYTES
from bittrue.program import records
from bittrue.program.ops import OPS, Map, Op, Reduction
from bittrue.program.program import Port, Program
from bittrue.program.records import NONE, Space
from bittrue.program.tensors import DTYPES, Tensor, View


def read(content: bytes, origin: str) -> list[Program]:
    if not content.startswith(records.MAGIC):
        raise BittrueError(f"{origin}: not a bittrue artifact. Make one with `bittrue compile`.")
    try:
        _, version, checksum, size, *models = records.HEADER.unpack_from(content)
        if version > records.FORMAT_VERSION:
            raise BittrueError(
                f"{origin}: the artifact has format version {version}, which is newer than this "
                f"bittrue reads ({records.FORMAT_VERSION}). Upgrade bittrue."
            )
        if size != len(content):
            raise ValueError(f"it has {len(content)} bytes, not {size}")
        if version == 0 or checksum != zlib.crc32(memoryview(content)[records.CHECKED_FROM :]):
            raise ValueError("its checksum does not match")
        return [_model(content, *row) for row in _table(content, records.MODEL, *models)]
    except (ValueError, LookupError, struct.error) as error:
        raise BittrueError(
            f"{origin}: the artifact is damaged ({error}). Copy or compile it again."
        ) from error


def _table(content: bytes, record: struct.Struct, where: int, count: int) -> Iterator[tuple[Any, ...]]:
    return (record.unpack_from(content, where + index * record.size) for index in range(count))


def _text(content: bytes, where: int) -> str:
    return content[where : content.index(0, where)].decode()


def _model(content: bytes, name: int, version: int, recipe: int, id: int, arena: int, *at: int) -> Program:
    tensors = [_tensor(content, row) for row in _table(content, records.TENSOR, *at[0:2])]
    views = [_view(row, tensors) for row in _table(content, records.VIEW, *at[2:4])]
    ops = [
        _op(OPS[kind], _text(content, op_name), views[first : first + count], parameters)
        for kind, op_name, first, count, parameters in _table(content, records.OP, *at[4:6])
    ]

    def port(tensor: int, conversion: int) -> Port:
        op = None if conversion == NONE else ops[conversion]
        if op is not None and not isinstance(op, Map):
            raise ValueError("a port's conversion is not a Map")
        return Port(tensors[tensor], op)

    inputs = [port(*row) for row in _table(content, records.PORT, *at[6:8])]
    outputs = [port(*row) for row in _table(content, records.PORT, *at[8:10])]
    labels = (_text(content, recipe), id, _text(content, version))
    return Program(_text(content, name), inputs, outputs, ops, arena, *labels)


def _tensor(content: bytes, row: tuple[Any, ...]) -> Tensor:
    name, dtype, space, where, scale, zero_point, rank, *axes = row
    shape, perm = tuple(axes[:rank]), tuple(axes[MAX_RANK : MAX_RANK + rank])
    tensor = Tensor(_text(content, name), DTYPES[dtype], shape, perm, scale, zero_point)
    if tensor.nbytes > MAX_TENSOR_BYTES:
        raise ValueError(f"tensor {tensor.name!r} is too large")
    if space == Space.CONSTANT:
        tensor.data = np.frombuffer(content, tensor.dtype, tensor.size, where).reshape(shape)
    else:
        tensor.offset = where
    return tensor


def _view(row: tuple[Any, ...], tensors: list[Tensor]) -> View | None:
    tensor, offset, scale, zero_point, rank, *axes = row
    if tensor == NONE:
        return None
    shape, strides = tuple(axes[:rank]), tuple(axes[MAX_RANK : MAX_RANK + rank])
    return View(tensors[tensor], shape, strides, offset, scale, zero_point)


def _op(kind: type[Op], name: str, views: list[View | None], parameters: bytes) -> Op:
    values: list[Any] = [name]
    at = 0
    for field in fields(kind)[1:]:
        if field.type in (View, View | None):
            values.append(views.pop(0))
        elif field.type == list[View]:
            values.append(views)
        elif typing.get_origin(field.type) is tuple:
            count = len(typing.get_args(field.type))
            values.append(struct.unpack_from(f"<{count}i", parameters, at))
            at += 4 * count
        else:
            (value,) = struct.unpack_from("<f" if field.type is float else "<i", parameters, at)
            values.append(Reduction(value) if field.type is Reduction else value)
            at += 4
    return kind(*values)
