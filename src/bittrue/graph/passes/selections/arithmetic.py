"""Shape arithmetic on a count, done for every count at once."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from bittrue.graph import shapes
from bittrue.graph.edit import Array, attribute, constant, dims, is_static
from bittrue.graph.passes.selections.counts import CountTable, Size, combine
from bittrue.graph.passes.selections.scope import Scope
from bittrue.graph.traits import ELEMENTWISE, RESHAPES

_MOVES = (*RESHAPES, "Concat", "Gather", "Slice", "Transpose")
_FOLDS: dict[str, np.ufunc] = {
    "ReduceMax": np.maximum,
    "ReduceMin": np.minimum,
    "ReduceProd": np.multiply,
    "ReduceSum": np.add,
}
_LONGEST = 16  # the pads of the highest rank. Anything longer is data.


def measure(s: Scope, node: ir.Node) -> None:
    shape = s.shape(node.inputs[0])
    if node.op_type == "Size":
        size = combine(lambda *sizes: math.prod(sizes), *shape)
        _replace_by(s, node, size if isinstance(size, CountTable) else np.array(size, np.int64))
        return
    part = shape[attribute(node, "start") : attribute(node, "end")]
    varies = any(isinstance(size, CountTable) for size in part)
    _replace_by(s, node, shape_table(part) if varies else np.array(part, np.int64))


def shape_table(shape: Sequence[Size]) -> CountTable:
    count = next(size.count for size in shape if isinstance(size, CountTable))
    columns = np.broadcast_arrays(*(size.entries if isinstance(size, CountTable) else size for size in shape))
    return CountTable(count, np.stack(columns, axis=1).astype(np.int64))


def tabulate(s: Scope, node: ir.Node) -> bool:
    """True if `node` is gone, because one count and constants decide it."""
    given = [value for value in node.inputs if value is not None]
    data = given if node.op_type in (*ELEMENTWISE, "Concat") else given[:1]
    tables = [s.tables[value] for value in data if value in s.tables]
    if (
        node.op_type not in (*ELEMENTWISE, *_MOVES, *_FOLDS)
        or len({table.count for table in tables}) != 1
        or any(v.const_value is None and not (v in data and v in s.tables) for v in given)
    ):
        return False
    shapes.infer(node)
    out, rows = node.outputs[0], len(tables[0].entries)
    if not is_static(out) or not 0 < math.prod(dims(out)) <= _LONGEST:
        return False
    feeds = {str(value.name): constant(value) for value in given}
    stacked = {v: s.tables[v].entries if v in s.tables else np.asarray(constant(v))[None] for v in data}

    if node.op_type in _FOLDS:
        if math.prod(dims(out)) > 1:
            return False
        entries = _FOLDS[node.op_type].reduce(stacked[data[0]].reshape(rows, -1), axis=1)
    elif node.op_type in _MOVES:  # where each element goes is the same for every count
        start = 0
        for value in stacked:
            feeds[str(value.name)] = start + np.arange(math.prod(dims(value))).reshape(dims(value))
            start += math.prod(dims(value))
        columns = [np.broadcast_to(x.reshape(len(x), -1), (rows, x[0].size)) for x in stacked.values()]
        entries = np.hstack(columns)[:, np.ravel(shapes.evaluate(node, feeds)[0]).astype(int)]
    else:
        for value, x in stacked.items():
            if value in s.tables:
                feeds[str(value.name)] = x.reshape(rows, *[1] * (len(dims(out)) - x.ndim + 1), *dims(value))
        entries = shapes.evaluate(node, feeds)[0]
    assert out.dtype is not None
    entries = np.asarray(entries, out.dtype.numpy()).reshape(rows, *dims(out))
    _replace_by(
        s, node, entries[0] if (entries == entries[0]).all() else CountTable(tables[0].count, entries)
    )
    return True


def _replace_by(s: Scope, node: ir.Node, result: CountTable | Array) -> None:
    if isinstance(result, CountTable):
        s.reserve(result.entries.nbytes, node)
        value = s.look_up(result)
        s.tables[value] = result
    else:
        value = s.constant(result, "constant")
    s.replace(node, value)
