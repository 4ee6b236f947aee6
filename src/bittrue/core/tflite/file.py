"""What a .tflite file holds, as plain records. Field numbers are those of TensorFlow Lite's schema.fbs."""

import contextlib
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.limits import MAX_RANK
from bittrue.core.tflite.flatbuffer import Table
from bittrue.core.tflite.operators import BUILTINS, CODES, OPTIONS

Array = NDArray[Any]
T = TypeVar("T")

MARK = b"TFL3"
_TYPES = (
    "float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64", "int8",
    "float64", "complex128", "uint64", "resource", "variant", "uint32", "uint16", "int4", "bfloat16",
)  # fmt: skip
_SPARSE_INDICES = {1: np.int32, 2: np.uint16, 3: np.uint8}


@dataclass(frozen=True, eq=False)
class Quantization:
    """One scale and zero point, or one for each index of `axis`."""

    scale: Array
    zero_point: Array
    axis: int = 0

    def matches(self, other: "Quantization | None") -> bool:
        mine = self.scale.tolist(), self.zero_point.tolist()
        return other is not None and mine == (other.scale.tolist(), other.zero_point.tolist())


@dataclass(frozen=True, eq=False)
class TensorRecord:
    name: str
    type: str  # NumPy's name, where it has one
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # the shape, with -1 for a size that may change
    quantization: Quantization | None
    is_variable: bool
    content: Array  # a constant's bytes
    sparsity: Table
    fault: str | None  # why only LiteRT can read it

    def values(self) -> Array:
        """Those of a constant, dense, with int4 as int8."""
        if self.type == "int4":
            flat = (np.stack([self.content << 4, self.content], 1).view(np.int8) >> 4).ravel()
        else:
            flat = self.content.view(self.type)
        if self.sparsity:
            return _densified(flat, self.shape, self.sparsity)
        if flat.size < (count := math.prod(self.shape)):
            raise ValueError(f"{self.name!r} has {flat.size:,} of its {count:,} values")
        return flat[:count].reshape(self.shape)


@dataclass(frozen=True)
class OperatorRecord:
    code: str  # a builtin's name, or a custom operator's
    is_custom: bool
    inputs: list[TensorRecord | None]
    outputs: list[TensorRecord]
    options: dict[str, Any]
    custom_options: Array

    @property
    def is_whole_sequence(self) -> bool:
        """Whether it is a recurrent layer of several steps. Converters write only stateless ones so."""
        if "_SEQUENCE_" not in self.code or not self.inputs or (x := self.inputs[0]) is None:
            return False
        return len(x.signature) == 3 and x.signature[0 if self.options.get("timeMajor") else 1] != 1


@dataclass(frozen=True)
class Subgraph:
    tensors: list[TensorRecord]
    inputs: list[TensorRecord]
    outputs: list[TensorRecord]
    operators: list[OperatorRecord]

    def kept_variables(self, asked: Collection[str]) -> list[TensorRecord]:
        """The variable tensors that last from run to run. A whole sequence's do only if `asked` for."""
        found = (
            record
            for op in self.operators
            for record in op.inputs
            if record and record.is_variable and (record.name in asked or not op.is_whole_sequence)
        )
        return list(dict.fromkeys(found))


@dataclass(frozen=True)
class File:
    content: bytes
    subgraphs: list[Subgraph]  # the first is the model
    metadata: dict[str, Array]


@contextlib.contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BittrueError(
            f"this is not a TFLite model, or it is damaged ({str(error)[:300]}). Copy or convert it again."
        ) from error


@refusing_damage()
def parse(content: bytes) -> File:
    model = Table.root(content, MARK)
    buffers = [_buffer(table, content) for table in model.tables(4)]
    codes = [_code(table) for table in model.tables(1)]
    subgraphs = [_subgraph(table, buffers, codes) for table in model.tables(2)]
    if not subgraphs or not subgraphs[0].outputs:
        raise ValueError("it has no outputs")
    metadata = {entry.text(0): item(buffers, entry.scalar(1, "I"), "buffer") for entry in model.tables(6)}
    return File(content, subgraphs, metadata)


def item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise ValueError(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


def _buffer(table: Table, content: bytes) -> Array:
    if (offset := table.scalar(1, "Q")) <= 1:
        return table.view(0)
    if offset + (size := table.scalar(2, "Q")) > len(content):  # large files keep them after the FlatBuffer
        raise ValueError("a weight lies past the end of the file")
    return np.frombuffer(content, np.uint8, size, offset)


def _code(table: Table) -> tuple[str, bool]:
    number = max(table.scalar(0, "b"), table.scalar(3, "i"))
    name = CODES[number] if 0 <= number < len(CODES) else f"BUILTIN_{number}"
    return (table.text(1), True) if name == "CUSTOM" else (name, False)


def _subgraph(table: Table, buffers: Sequence[Array], codes: Sequence[tuple[str, bool]]) -> Subgraph:
    tensors = [_tensor(each, buffers) for each in table.tables(0)]

    def listed(owner: Table, field: int) -> list[TensorRecord]:
        return [item(tensors, index, "tensor") for index in owner.ints(field)]

    operators = []
    for op in table.tables(3):
        code, is_custom = item(codes, op.scalar(0, "I"), "operator code")
        inputs = [None if index == -1 else item(tensors, index, "tensor") for index in op.ints(1)]
        options = {} if is_custom else _options(op, code)
        operators.append(OperatorRecord(code, is_custom, inputs, listed(op, 2), options, op.view(5)))
    return Subgraph(tensors, listed(table, 1), listed(table, 2), operators)


def _tensor(table: Table, buffers: Sequence[Array]) -> TensorRecord:
    name, number, shape, parameters = table.text(3), table.scalar(1, "B"), table.ints(0), table.table(4)
    kind = _TYPES[number] if number < len(_TYPES) else f"type {number}"
    content = item(buffers, at, "buffer") if (at := table.scalar(2, "I")) else np.zeros(0, np.uint8)
    scale, zero_point = parameters.array(2, np.float32), parameters.array(3, np.int64)
    quantization, fault = None, None
    if "int" in kind and scale.any():
        axis = parameters.scalar(6, "i") if len(shape) > 1 else 0  # a bias may have its weights' axis
        quantization = Quantization(scale, np.resize(zero_point, scale.shape), axis)
    if parameters.scalar(4, "B"):
        fault = "is quantized in blocks, or in a vendor's own way"
    elif table.scalar(10, "I"):
        fault = "is stored in another file"
    elif len(shape) > MAX_RANK:
        fault = f"has over {MAX_RANK} axes"
    elif kind in ("string", "variant", "complex128", "bfloat16") or number >= len(_TYPES):
        fault = f"holds {kind}"
    signature = own if len(own := table.ints(7)) == len(shape) else shape
    is_variable, sparsity = table.scalar(5, "?"), table.table(6)
    return TensorRecord(name, kind, shape, signature, quantization, is_variable, content, sparsity, fault)


def _options(op: Table, code: str) -> dict[str, Any]:
    if code not in BUILTINS or (kind := BUILTINS[code].options) not in OPTIONS:
        return {}
    number, fields = OPTIONS[kind]
    table, options = op.variant(11 if code.startswith("STABLEHLO") else 3, number), dict[str, Any]()
    for place, field in enumerate(fields.split()):
        name, form, default, *_ = (*field.replace("=", ":").split(":"), "0")
        if form in ("text", "list"):
            options[name] = table.text(place) if form == "text" else table.ints(place)
        else:
            options[name] = table.scalar(place, form, int(default))
    return options


def _densified(flat: Array, shape: Sequence[int], sparsity: Table) -> Array:
    """The tensor is cut into blocks. Each level of a tree then lists all indices of one axis, or some."""
    order, blocked, levels = sparsity.ints(0), sparsity.ints(1), sparsity.tables(2)
    if sorted(order) != [*range(len(shape) + len(blocked))] or len(levels) != len(order):
        raise ValueError("a sparse tensor's axes do not fit its shape")
    sizes = [*shape, *(levels[order.index(len(shape) + at)].scalar(1, "i") for at in range(len(blocked)))]
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for axis, block in zip(blocked, sizes[len(shape) :], strict=True):
        if block < 1 or item(sizes[: len(shape)], axis, "axis") % block:
            raise ValueError("a sparse tensor's blocks do not fit its shape")
        steps.append(steps[axis])
        sizes[axis], steps[axis] = sizes[axis] // block, steps[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if not level.scalar(0, "b"):
            places = (places[:, None] + np.arange(sizes[axis]) * steps[axis]).ravel()
            continue
        ends, indices = (
            level.table(at + 1).view(0, _SPARSE_INDICES.get(level.scalar(at, "B"), np.int32)).astype(np.int64)
            for at in (2, 4)
        )
        fits = len(ends) == len(places) + 1 and (ends[0], ends[-1]) == (0, len(indices))
        if (
            not fits
            or ((indices < 0) | (indices >= sizes[axis])).any()
            or (np.diff(ends) > sizes[axis]).any()
        ):
            raise ValueError("a sparse tensor's indices do not fit its shape")
        places = places.repeat(np.diff(ends)) + indices * steps[axis]
    dense = np.zeros(math.prod(shape), flat.dtype)
    dense[places] = flat[: len(places)]
    return dense.reshape(shape)
