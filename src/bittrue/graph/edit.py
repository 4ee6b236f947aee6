"""Reading and changing a graph: what all the passes share."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from google.protobuf.message import EncodeError
from numpy.typing import ArrayLike, NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.limits import MAX_FOLDED_BYTES
from bittrue.graph.names import Names

OPSET = 21
IR_VERSION = 10
_AT_MOST = "at_most_"

Array = NDArray[Any]


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def constant(value: ir.Value | None) -> Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def is_static(value: ir.Value) -> bool:
    if not isinstance(value.type, ir.TensorType) or value.shape is None:
        return False
    return value.shape.is_static() or None not in map(_capacity, value.shape)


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
    if value.shape.is_dynamic() and is_static(value):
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


class Editor:
    """Adds nodes and constants under unique names, and keeps the constants within the limit."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self.fresh = Names(graph).fresh
        # Each weight may be widened, transposed and scaled before any of the allowance is used.
        self._allowance = MAX_FOLDED_BYTES + 8 * sum(map(nbytes, graph.initializers.values()))
        self._last: ir.Node | None = None

    def reserve(self, size: int, node: ir.Node) -> None:
        """Call before computing `size` bytes of constants for `node`."""
        self._allowance -= size
        if self._allowance < 0:
            raise BittrueError(
                f"{describe(node)} computes a constant of {size:,} bytes, which takes folded constants past "
                f"their limit of {MAX_FOLDED_BYTES:,} bytes. Make it smaller, or store it as a weight."
            )

    def constant(self, values: ArrayLike, stem: str, dtype: Any = None) -> ir.Value:
        name = self.fresh(stem)
        tensor = ir.Tensor(np.asarray(values, dtype, order="C"), name=name)
        value = ir.Value(name=name, shape=tensor.shape, type=ir.TensorType(tensor.dtype), const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def after(self, node: ir.Node | None) -> None:
        """Put the next new nodes after `node`, where a loop over the graph will visit them, or first."""
        self._last = node

    def add(self, node: ir.Node, stem: str) -> ir.Node:
        node.name = self.fresh(stem)
        for output in node.outputs:
            output.name = self.fresh(f"{stem}.out")
        if self._last is None:
            self.graph.insert_before(self.graph[0], node)
        else:
            self.graph.insert_after(self._last, node)
        self._last = node
        return node

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """Add a node with one output. The next sweep finds its shape."""
        node = ir.node(op_type, inputs, attributes, version=OPSET)
        stem = next(value.name for value in inputs if value is not None) or ""
        return self.add(node, f"{stem.partition('>')[0]}>{op_type}").outputs[0]

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        target = self.constant(shape, f"{value.name}.shape", np.int64)
        return self.op("Reshape", value, target, allowzero=1 if 0 in shape else None)

    def replace(self, node: ir.Node, *values: ir.Value, heir: ir.Value | None = None) -> None:
        """Remove `node`. New `values` take over its outputs with their names; `heir`'s producer its name."""
        for old, new in zip(node.outputs, values, strict=False):
            new.name = old.name or new.name
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        if (successor := (values[0] if heir is None else heir).producer()) is not None:
            successor.name = node.name
        self.graph.remove(node, safe=True)

    def bypass(self, node: ir.Node, source: ir.Value) -> None:
        """Remove `node`, whose first output equals `source`. The graph's ports keep their names."""
        output = node.outputs[0]
        if output.is_graph_output():
            if source.producer() is None or source.is_graph_output():
                self.after(node)
                self.replace(node, self.reshape(source, dims(source)))
                return
            source.name = output.name
        output.replace_all_uses_with(source, replace_graph_outputs=True)
        self.graph.remove(node, safe=True)

    def absorb(self, node: ir.Node, consumer: ir.Node) -> None:
        """Remove `consumer`, whose work `node` now does. `node`'s output takes its output's name."""
        node.outputs[0].name = consumer.outputs[0].name
        consumer.outputs[0].replace_all_uses_with(node.outputs[0], replace_graph_outputs=True)
        self.graph.remove(consumer, safe=True)
