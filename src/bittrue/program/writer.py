"""Programs to the bytes of a .btm file."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import fields

from bittrue.core import facts
from bittrue.core.dims import Axes
from bittrue.core.errors import BittrueError
from bittrue.core.float_modes import default_float_modes
from bittrue.core.limits import MAX_RANK
from bittrue.program import records
from bittrue.program.ops import OPS, Op
from bittrue.program.program import Port, Program
from bittrue.program.records import NONE, Space
from bittrue.program.tensors import DTYPES, Tensor, View

_TYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


@default_float_modes()
def write(programs: Sequence[Program]) -> bytes:
    file = _File()
    models = file.table([_plan(file, program, plan) for program in programs for plan in program.plans])
    content = file.content
    version = max(
        (op.version for program in programs for plan in program.plans for op in plan.ops), default=1
    )
    version = max(version, 3 * any(program.pairs or program.sizes for program in programs))
    header = (len(content), *models)
    records.HEADER.pack_into(content, 0, records.MAGIC, version, 0, *header)
    checksum = zlib.crc32(memoryview(content)[records.CHECKED_FROM :])
    records.HEADER.pack_into(content, 0, records.MAGIC, version, checksum, *header)
    return bytes(content)


class _File:
    def __init__(self) -> None:
        self.content = bytearray(records.HEADER.size)
        self._placed: dict[tuple[bytes, int], int] = {}
        self._starts: dict[bytes, list[tuple[bytes, int]]] = {}  # constants, by their first bytes

    def add(self, block: bytes, alignment: int) -> int:
        """Where `block` is. Equal blocks, such as weights that models share, are stored once."""
        if (block, alignment) not in self._placed:
            self.content += bytes(-len(self.content) % alignment)
            self._placed[block, alignment] = len(self.content)
            self.content += block
            if len(self.content) >= NONE:
                raise BittrueError("the artifact would pass 4 GiB. Put its models in separate files.")
        return self._placed[block, alignment]

    def constant(self, block: bytes, *, as_part: bool) -> int:
        """With `as_part`, it may be the start of another, as a shorter plan's table of positions is."""
        if len(block) < records.ALIGNMENT:
            return self.add(block, 8)
        alike = self._starts.setdefault(block[: records.ALIGNMENT], [])
        for other, where in alike if as_part else ():
            if other.startswith(block):
                return where
        size, where = len(self.content), self.add(block, records.ALIGNMENT)
        if len(self.content) > size:
            alike.append((block, where))
        return where

    def text(self, value: str) -> int:
        if "\0" in value:
            raise BittrueError(f"{value[:80]!r} holds a zero byte, which would end it early. Remove that.")
        return self.add(value.encode() + b"\0", 1)

    def table(self, rows: list[bytes]) -> tuple[int, int]:
        return self.add(b"".join(rows), 4), len(rows)


def _plan(file: _File, model: Program, program: Program) -> bytes:
    tensors = {tensor: index for index, tensor in enumerate(program.activations() + program.constants())}
    ports = {port.tensor: port for port in program.inputs + program.outputs}
    views: list[bytes] = []
    ops = []
    for op in program.ops:
        fixed = (OPS.index(type(op)), file.text(op.name), len(views), len(op.views()))
        ops.append(records.OP.pack(*fixed, parameters_of(op)))
        views += [_view(view, tensors) for view in op.views()]

    def port_record(port: Port) -> bytes:
        conversion = program.ops.index(port.conversion) if port.conversion else NONE
        return records.PORT.pack(tensors[port.tensor], conversion)

    def place(tensor: Tensor) -> tuple[Space, int]:
        if tensor.data is not None:
            return Space.CONSTANT, file.constant(tensor.data.tobytes(), as_part=program is not model)
        if port := ports.get(tensor):
            return Space.PORT, _axes(file, port.axes, model.padded) if any(port.axes) else int(port.state)
        return Space.ARENA, tensor.offset

    return records.MODEL.pack(
        *map(file.text, (model.name, model.version, facts.join(model.recipe, model.facts))),
        model.id,
        program.arena_bytes,
        *file.table([_tensor(file, tensor, *place(tensor)) for tensor in tensors]),
        *file.table(views),
        *file.table(ops),
        *file.table([port_record(port) for port in program.inputs]),
        *file.table([port_record(port) for port in program.outputs]),
    )


def _axes(file: _File, axes: Axes, padded: frozenset[str]) -> int:
    places = [file.add(records.DIM.pack(file.text(n), n in padded), 4) if n else 0 for n in axes]
    return file.add(records.AXES.pack(*_padded(places)), 4)


def _tensor(file: _File, tensor: Tensor, *place: int) -> bytes:
    fixed = (file.text(tensor.name), _TYPE_NUMBERS[tensor.dtype], *place, tensor.scale, tensor.zero_point)
    return records.TENSOR.pack(*fixed, len(tensor.shape), *_padded(tensor.shape), *_padded(tensor.perm))


def _view(view: View | None, tensors: dict[Tensor, int]) -> bytes:
    if view is None:
        return struct.pack("<I", NONE).ljust(records.VIEW.size, b"\0")
    fixed = (tensors[view.tensor], view.offset, view.scale, view.zero_point)
    return records.VIEW.pack(*fixed, len(view.shape), *_padded(view.shape), *_padded(view.strides))


def parameters_of(op: Op) -> bytes:
    packed = b""
    for field in fields(op):
        value = getattr(op, field.name)
        if field.type is float:
            packed += struct.pack("<f", value)
        elif isinstance(value, int):
            packed += struct.pack("<i", value)
        elif isinstance(value, tuple):
            packed += struct.pack(f"<{len(value)}i", *value)
    if len(packed) > records.PARAMETER_BYTES:  # struct would cut them
        raise BittrueError(
            f"layer {op.name}: its parameters take {len(packed)} bytes, and a record holds "
            f"{records.PARAMETER_BYTES}. Pass some as a constant operand."
        )
    return packed


def _padded(values: Sequence[int]) -> list[int]:
    return [*values, *[0] * (MAX_RANK - len(values))]
