"""Small helpers that read and change nodes and values. `editor` adds new ones."""

import math
import re
from collections import Counter
from typing import Any

import numpy as np
import onnx_ir as ir
from google.protobuf.message import EncodeError
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError

OPSET = 21
IR_VERSION = 10
REASON = "bittrue.reason"  # in a node's meta: why a pass left it without a shape
TFLITE = "tflite"  # the domain of the operators that the TFLite reader left as they were
_AT_MOST = "at_most_"

Array = NDArray[Any]


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def constant(value: ir.Value | None) -> Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def is_static(value: ir.Value) -> bool:
    if not isinstance(value.type, ir.TensorType) or value.shape is None:
        return False
    return _are_numbers(value.shape.dims) or None not in map(_capacity, value.shape)


def _are_numbers(sizes: tuple[object, ...]) -> bool:
    """Several times quicker than `Shape.is_static`, and asked for each use of each tensor."""
    return ir.SymbolicDim not in map(type, sizes)


def at_most(capacity: int, value: ir.Value) -> str:
    """An axis of a selection's result. Other tools see it as open, and `dims` gives its capacity."""
    return f"{_AT_MOST}{capacity}_{value.name}"


def _capacity(size: int | ir.SymbolicDim) -> int | None:
    if isinstance(size, int):
        return size
    return int(found[1]) if (found := re.match(rf"{_AT_MOST}(\d+)_", str(size.value))) else None


def dims(value: ir.Value | None) -> tuple[int, ...]:
    if value is None or value.shape is None:
        raise ValueError("a required input is missing")
    if _are_numbers(sizes := value.shape.dims):
        return sizes  # type: ignore[return-value]
    if is_static(value):
        return tuple(_capacity(size) or 0 for size in value.shape)
    return value.shape.numpy()


def nbytes(value: ir.Value) -> int:
    """The size in memory, where types under 8 bits take a byte."""
    assert value.dtype is not None
    return math.prod(dims(value)) * value.dtype.numpy().itemsize


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def set_attributes(node: ir.Node, **attributes: Any) -> None:
    """Set each attribute, or remove it if its value is None."""
    for name, value in attributes.items():
        if value is None:
            node.attributes.pop(name, None)
        elif isinstance(value, list | tuple) and set(map(type, value)) == {int}:  # slow to infer
            node.attributes[name] = ir.AttrInt64s(name, value)
        else:
            node.attributes[name] = ir.convenience.convert_attribute(name, value)


def set_input(node: ir.Node, index: int, value: ir.Value | None) -> None:
    node.resize_inputs(max(len(node.inputs), index + 1))
    node.replace_input_with(index, value)


def producer(value: ir.Value | None, op_type: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type == op_type else None


def sole_consumer(value: ir.Value) -> ir.Node | None:
    if value.is_graph_output() or len(uses := value.uses()) != 1:
        return None
    return next(iter(uses)).node


def serialized(model: ir.Model) -> bytes:
    try:
        return bytes(ir.to_proto(model).SerializeToString())
    except (EncodeError, ValueError) as error:
        raise BittrueError(
            "the model is over 2 GiB, which one ONNX file cannot hold. Take a part with --outputs."
        ) from error


def describe(node: ir.Node) -> str:
    return f"node {node.name!r} ({node.op_type})"


class Names:
    """Makes names that clash with none in a graph."""

    def __init__(self, graph: ir.Graph, separator: str = "_") -> None:
        values = [*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)]
        self._taken = {item.name for item in (*values, *graph)}
        self._repeats: Counter[str] = Counter()
        self._separator = separator

    def fresh(self, stem: str) -> str:
        """`stem` if it is free, and otherwise `stem` with a number."""
        name = stem
        while name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}{self._separator}{self._repeats[stem]}"
        self._taken.add(name)
        return name


def has_constant_operands(node: ir.Node) -> bool:
    """Whether every input after the first is a constant, or is absent."""
    return all(value is None or value.const_value is not None for value in node.inputs[1:])


def same_value(first: ir.Value | None, second: ir.Value | None) -> bool:
    if first is second:
        return True
    a, b = constant(first), constant(second)
    return a is not None and b is not None and a.dtype == b.dtype and np.array_equal(a, b)


def scalar(value: ir.Value | None) -> float | None:
    """A float32 constant of one element."""
    values = constant(value)
    return (
        float(values.item())
        if values is not None and values.size == 1 and values.dtype == np.float32
        else None
    )


def other_input(node: ir.Node, value: ir.Value) -> ir.Value | None:
    """Of a node that has two."""
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def scaling(node: ir.Node | None) -> tuple[ir.Value, float] | None:
    """The tensor that `node` multiplies by a positive number, and that number."""
    if node is None or node.op_type not in ("Div", "Mul"):
        return None
    for x, factor in (node.inputs, node.inputs[::-1])[: 1 + (node.op_type == "Mul")]:
        if (
            x is not None
            and (size := scalar(factor))
            and 0 < size < np.inf
            and dims(x) == dims(node.outputs[0])
        ):
            return x, size if node.op_type == "Mul" else 1 / size
    return None


def per_channel(value: ir.Value | None, shape: tuple[int, ...], axis: int) -> Array | None:
    """`value` as one float64 a channel, if it is a constant that varies along `axis` of `shape` alone."""
    array = constant(value)
    if array is None or array.ndim > len(shape):
        return None
    sizes = (1,) * (len(shape) - array.ndim) + array.shape
    if array.size != sizes[axis] or array.size not in (1, shape[axis]):
        return None
    return np.broadcast_to(array.ravel().astype(np.float64), shape[axis])


def is_matrix(weights: Array) -> bool:
    """Whether it has two axes, perhaps after some of size 1."""
    return weights.ndim >= 2 and math.prod(weights.shape[:-2]) == 1


def slice_ranges(node: ir.Node) -> list[range]:
    """The indices that a Slice with a static shape takes from each axis."""
    shape = dims(node.inputs[0])
    starts, ends, axes, steps = (constant(operand(node, index)) for index in (1, 2, 3, 4))
    assert starts is not None and ends is not None
    taken = [range(size) for size in shape]
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = index if axes is None else int(axes[index])
        step = 1 if steps is None else int(steps[index])
        indices = taken[axis][max(start, -shape[axis]) : end : step]  # ONNX clamps the start to the first
        taken[axis] = indices if len(indices) != 1 else range(indices.start, indices.start + 1)
    return taken


def permutation(node: ir.Node) -> list[int]:
    """Of a Transpose."""
    return list(attribute(node, "perm", range(len(dims(node.inputs[0])))[::-1]))


def input_types(graph: ir.Graph) -> list[tuple[str, tuple[int, ...], np.dtype[Any]]]:
    """The name, shape and type of each input."""
    return [(str(value.name), dims(value), value.dtype.numpy()) for value in graph.inputs if value.dtype]
