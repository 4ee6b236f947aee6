"""What a rule works with: which tensors are ragged, and ways to write nodes at their capacity."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import constant, dims, producer
from bittrue.graph.editor import Editor
from bittrue.graph.passes.selections.counts import CountTable, Size, UnboundedError, capacity
from bittrue.graph.traits import Rules

FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64
EXACT = 1 << 23  # below this, float32 holds sums of whole numbers, and no quotient rounds up to one

Rule = Callable[["Scope", ir.Node], None]
RULES = rule = Rules[Rule]()


class Scope(Editor):
    def __init__(self, editor: Editor) -> None:
        super().__init__(editor, "infer")
        self.lazy = editor  # for nodes that the sweep must still visit
        self.ragged: dict[ir.Value, tuple[int, CountTable]] = {}  # the axis, and how much of it is in use
        self.tables: dict[ir.Value, CountTable] = {}  # the tensors that only a count decides
        self.found: dict[ir.Value | None, ir.Value] = {}  # each NonZero's result, by its input
        self.misses: dict[ir.Value, ir.Value] = {}  # for what is gathered from a ragged tensor: 1 if absent
        self.taken: ir.Value | None = None  # inside a branch of an If: 1 if the run takes it, or else 0
        self.guarded: set[ir.Value] = set()  # indices that are 0 where it is not taken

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
        return [int(c[0]) if (c == c[0]).all() else CountTable(table.count, c) for c in columns]

    def replace_ragged(self, node: ir.Node, values: Sequence[ir.Value], *shapes: Sequence[Size]) -> None:
        """Replace `node` by `values`, whose true shapes these are."""
        marks = {}
        for value, shape in zip(values, shapes, strict=True):
            varying = [(axis, size) for axis, size in enumerate(shape) if isinstance(size, CountTable)]
            if len(varying) > 1:
                raise UnboundedError("two of its axes would depend on the data")
            assert dims(value) == tuple(map(capacity, shape))
            if varying:
                marks[value] = varying[0]
        self.replace(node, *values)
        self.ragged.update(marks)

    def look_up(self, table: CountTable) -> ir.Value:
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
        return self.op("Gather", self.constant(entries, "by_count"), self.cast(row, INT64))

    def number(self, size: Size) -> ir.Value:
        """As a float32 scalar."""
        if not isinstance(size, CountTable):
            return self.floats(size)
        return self.look_up(CountTable(size.count, size.entries.astype(np.float32)))

    def filled(self, value: ir.Value | None, fill: float) -> ir.Value:
        """With `fill` past the count."""
        assert value is not None and value.dtype is not None
        if value not in self.ragged:
            return value
        (axis, size), shape = self.ragged[value], dims(value)
        if (expand := producer(value, "Expand")) and expand.inputs[0] in self.ragged:  # it stays a view
            return self.copy(expand, self.filled(expand.inputs[0], fill))[0]
        if value.dtype == FLOAT:
            places = self.floats(np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1)))
            return self.op("Where", self.op("Less", places, self.number(size)), value, self.floats(fill))
        # Arithmetic would round large integers, so these are only moved.
        places = self.floats(np.arange(shape[axis]))
        rows = self.op("Where", self.op("Less", places, self.number(size)), places, self.floats(-1))
        spare = np.full((*shape[:axis], 1, *shape[axis + 1 :]), fill, value.dtype.numpy())
        longer = self.op("Concat", value, self.constant(spare, "fill"), axis=axis)
        return self.op("Gather", longer, self.cast(rows, INT64), axis=axis)


def _last_change(table: CountTable) -> int:
    """The count from which on all entries are equal."""
    rows = table.entries.reshape(len(table.entries), -1)
    return int(np.flatnonzero((rows != rows[-1]).any(axis=1)).max(initial=-1)) + 1
