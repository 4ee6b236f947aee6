"""What a rule works with: which tensors are ragged, and ways to write nodes at their capacity."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from bittrue.graph import shapes
from bittrue.graph.edit import OPSET, Editor, constant, dims
from bittrue.graph.selecting.counts import Size, Table, UnboundedError, capacity

FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64
EXACT = 1 << 23  # below this, float32 holds sums of whole numbers, and no quotient rounds up to one

Rule = Callable[["Scope", ir.Node], None]
RULES: dict[str, Rule] = {}


def rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


class Writer:
    """Writes nodes that have their shapes at once, so that a sweep passes over them."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        result = self.editor.op(op_type, *inputs, **attributes)
        shapes.infer(_producer(result))
        return result

    def again(self, node: ir.Node, *inputs: ir.Value | None) -> Sequence[ir.Value]:
        """A copy of `node`, with these inputs in place of its first ones."""
        operands, attributes = [*inputs, *node.inputs[len(inputs) :]], list(node.attributes.values())
        copy = ir.Node("", node.op_type, operands, attributes, num_outputs=len(node.outputs), version=OPSET)
        shapes.infer(self.editor.add(copy, str(node.name)))
        return copy.outputs

    def cast(self, value: ir.Value | None, dtype: ir.DataType | None) -> ir.Value:
        assert dtype is not None
        return self.op("Cast", value, to=int(dtype))

    def ints(self, values: ArrayLike) -> ir.Value:
        return self.editor.constant(values, "sizes", np.int64)

    def floats(self, values: ArrayLike) -> ir.Value:
        return self.editor.constant(values, "numbers", np.float32)


class Scope(Writer):
    def __init__(self, editor: Editor) -> None:
        super().__init__(editor)
        self.ragged: dict[ir.Value, tuple[int, Table]] = {}  # the axis, and how much of it is in use
        self.tables: dict[ir.Value, Table] = {}  # the tensors that only a count decides
        self.found: dict[ir.Value | None, ir.Value] = {}  # each NonZero's result, by its input
        self.misses: dict[
            ir.Value, ir.Value
        ] = {}  # a tensor picked from a ragged one, and 1 if past the count

    def shape(self, value: ir.Value | None) -> list[Size]:
        shape: list[Size] = list(dims(value))
        if value is not None and value in self.ragged:
            axis, shape[axis] = self.ragged[value]
        return shape

    def sizes(self, value: ir.Value | None) -> list[Size]:
        """The numbers in an operand that decides a shape."""
        if (fixed := constant(value)) is not None:
            return list(fixed.ravel().tolist())
        if value is None or value not in self.tables:
            raise UnboundedError("its output's shape depends on the data")
        table = self.tables[value]
        columns = table.entries.reshape(len(table.entries), -1).T.astype(np.int64)
        return [int(c[0]) if (c == c[0]).all() else Table(table.count, c) for c in columns]

    def settle(self, node: ir.Node, values: Sequence[ir.Value], *shapes: Sequence[Size]) -> None:
        """Replace `node` by `values`, whose true shapes these are."""
        marks = {}
        for value, shape in zip(values, shapes, strict=True):
            varying = [(axis, size) for axis, size in enumerate(shape) if isinstance(size, Table)]
            if len(varying) > 1:
                raise UnboundedError("two of its axes would depend on the data")
            assert dims(value) == tuple(map(capacity, shape))
            if varying:
                marks[value] = varying[0]
        self.editor.replace(node, *values)
        self.ragged.update(marks)

    def look_up(self, table: Table) -> ir.Value:
        """The table's entry, as the model runs. Most tables are straight lines, and need not be stored."""
        entries = table.entries[: _last_change(table) + 1]
        row = self.op("Min", table.count, self.floats(len(entries) - 1))
        wide = entries.astype(np.float64)
        steps = np.diff(wide, axis=0)
        if np.abs(wide).max() < EXACT and (wide == np.rint(wide)).all() and (steps == steps[0]).all():
            line = self.op("Add", self.op("Mul", row, self.floats(steps[0])), self.floats(wide[0]))
            return (
                line
                if entries.dtype == np.float32
                else self.cast(line, ir.DataType.from_numpy(entries.dtype))
            )
        return self.op("Gather", self.editor.constant(entries, "by_count"), self.cast(row, INT64))

    def number(self, size: Size) -> ir.Value:
        """As a float32 scalar."""
        if not isinstance(size, Table):
            return self.floats(size)
        return self.look_up(Table(size.count, size.entries.astype(np.float32)))

    def filled(self, value: ir.Value | None, fill: float) -> ir.Value:
        """With `fill` past the count."""
        assert value is not None and value.dtype is not None
        if value not in self.ragged:
            return value
        (axis, size), shape = self.ragged[value], dims(value)
        if value.dtype == FLOAT:
            places = self.floats(np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1)))
            return self.op("Where", self.op("Less", places, self.number(size)), value, self.floats(fill))
        # Arithmetic would round large integers, so these are only moved.
        places = self.floats(np.arange(shape[axis]))
        rows = self.op("Where", self.op("Less", places, self.number(size)), places, self.floats(-1))
        spare = np.full((*shape[:axis], 1, *shape[axis + 1 :]), fill, value.dtype.numpy())
        longer = self.op("Concat", value, self.editor.constant(spare, "fill"), axis=axis)
        return self.op("Gather", longer, self.cast(rows, INT64), axis=axis)


def _last_change(table: Table) -> int:
    """The count from which on all entries are equal."""
    rows = table.entries.reshape(len(table.entries), -1)
    return int(np.flatnonzero((rows != rows[-1]).any(axis=1)).max(initial=-1)) + 1


def _producer(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node
