"""An If whose condition only a run can tell. Both branches are computed, and one's results are chosen."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import dims, operand
from bittrue.graph.passes import inline
from bittrue.graph.passes.selections.counts import CountTable, Size, UnboundedError, capacity, same
from bittrue.graph.passes.selections.scope import FLOAT, INT64, Scope
from bittrue.graph.traits import GATHERS, RECURRENT, SCATTERS

TAKEN = "bittrue.taken"  # in a node's meta: a float32 scalar that is 1 if its branch is the chosen one
# The input that a run checks. A branch that is not taken must not stop the run.
_CHECKED = {**dict.fromkeys((*GATHERS, *SCATTERS), 1), **dict.fromkeys(RECURRENT, 4), "RoiAlign": 2}


def inline_both(s: Scope, node: ir.Node) -> None:
    """The branches' nodes come first, and then an If without branches, which reads the results of both."""
    condition, results = _flag(s, node), []
    for name, flag in (("then_branch", condition), ("else_branch", s.op("Sub", s.floats(1), condition))):
        taken = flag if s.taken is None else s.op("Mul", flag, s.taken)
        results += inline.copy_branch(s.lazy, node.attributes[name].as_graph(), {TAKEN: taken})
    choice = s.lazy.node("If", [node.inputs[0], *results], {}, str(node.name), outputs=len(node.outputs))
    choice.meta[TAKEN] = s.taken
    s.replace(node, *choice.outputs)


def guard(s: Scope, node: ir.Node) -> bool:
    """Where a branch is not taken, indices become 0, but for a selection's. True if `node` is gone."""
    at = _CHECKED.get(node.op_type)
    if at is None or s.taken is None or (indices := operand(node, at)) is None:
        return False
    if indices.const_value is None and not any(indices in safe for safe in (s.ragged, s.tables, s.guarded)):
        safe = _either(s, s.taken, indices, _zeros(s, dims(indices), indices))
        results = s.lazy.copy(node, *node.inputs[:at], safe)
        s.guarded.add(safe)
        s.replace(node, *results)
        return True
    return False


def choose(s: Scope, node: ir.Node) -> None:
    """Results that differ in length become one ragged tensor."""
    given, flag = [value for value in node.inputs[1:] if value is not None], _flag(s, node)
    values, shapes = [], []
    for a, b in zip(given[: len(given) // 2], given[len(given) // 2 :], strict=True):
        if len(dims(a)) != len(dims(b)) or a.dtype != b.dtype:
            raise UnboundedError(f"its branches give {a.dtype} {list(dims(a))} and {b.dtype} {list(dims(b))}")
        shape = [_either_size(s, flag, *sizes) for sizes in zip(s.shape(a), s.shape(b), strict=True)]
        full = list(map(capacity, shape))
        if not (parts := [_padded(s, value, full) for value in (a, b) if 0 not in dims(value)]):
            raise UnboundedError("its result is always empty")
        values.append(_either(s, flag, *parts) if len(parts) == 2 else s.reshape(parts[0], full))
        shapes.append(shape)
    s.replace_ragged(node, values, *shapes)


def _flag(s: Scope, node: ir.Node) -> ir.Value:
    return s.reshape(s.cast(node.inputs[0], FLOAT), ())


def _either(s: Scope, flag: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    if a.dtype == FLOAT:
        return s.op("Where", s.cast(flag, ir.DataType.BOOL), a, b)
    # Arithmetic would round large integers, so these are only moved.
    both = s.op("Concat", *(s.reshape(value, (1, -1)) for value in (b, a)), axis=0)
    return s.reshape(s.op("Gather", both, s.cast(flag, INT64)), dims(a))


def _either_size(s: Scope, flag: ir.Value, a: Size, b: Size) -> Size:
    if len({size.count for size in (a, b) if isinstance(size, CountTable)}) < 2 and same(a, b):
        return a
    count = _either(s, flag, s.number(a), s.number(b))
    return CountTable(count, np.arange(max(capacity(a), capacity(b)) + 1))


def _padded(s: Scope, value: ir.Value, shape: Sequence[int]) -> ir.Value:
    for axis, size in enumerate(shape):
        if lack := size - (own := dims(value))[axis]:
            value = s.op("Concat", value, _zeros(s, (*own[:axis], lack, *own[axis + 1 :]), value), axis=axis)
    return value


def _zeros(s: Scope, shape: Sequence[int], like: ir.Value) -> ir.Value:
    assert like.dtype is not None
    return s.constant(np.zeros(shape, like.dtype.numpy()), "zeros")
