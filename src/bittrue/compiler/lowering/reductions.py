"""Reductions, Softmax and LRN."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read
from bittrue.compiler.lowering.builder import (
    Builder,
    UnsupportedError,
    dtype_of,
    lowers,
    refuse_integers,
    required,
)
from bittrue.compiler.lowering.moves import join, resized
from bittrue.compiler.lowering.sums import reduce_into
from bittrue.graph import edit
from bittrue.graph.expressions import exp, log
from bittrue.program import View, constant
from bittrue.program.ops import MAX_AXIS, Lrn, Reduction, Softmax
from bittrue.program.tensors import FLOAT32, INT64

_REDUCTIONS = {
    "ReduceSum": Reduction.SUM,
    "ReduceMean": Reduction.MEAN,
    "ReduceMax": Reduction.MAX,
    "ReduceMin": Reduction.MIN,
    "GlobalAveragePool": Reduction.MEAN,
    "GlobalMaxPool": Reduction.MAX,
}


@lowers(*_REDUCTIONS)
def reduction(b: Builder, node: ir.Node) -> View:
    x, out, how = b.view(node.inputs[0]), node.outputs[0], _REDUCTIONS[node.op_type]
    refuse_integers(dtype := dtype_of(out), exact=how in (Reduction.MAX, Reduction.MIN))
    axes = required(node, 1, "axes").ravel().tolist() if edit.operand(node, 1) else []
    if not axes and edit.attribute(node, "noop_with_empty_axes"):
        return x
    axes = axes or list(range(2 if node.op_type.startswith("Global") else 0, len(x.shape)))
    return reduce(b, x, axes, how, out.name, edit.dims(out), dtype)


@lowers("ArgMax", "ArgMin")
def arg_extreme(b: Builder, node: ir.Node) -> View:
    x, out, axis = b.view(node.inputs[0]), node.outputs[0], edit.attribute(node, "axis", 0)
    size = x.shape[axis]
    if size > 1 << 24 or (x.dtype.kind in "iu" and x.dtype.itemsize > 2):
        raise UnsupportedError("float32 cannot tell its values or its indices apart")
    if node.op_type == "ArgMin":
        x = b.compute(-Read(x), x.shape)
    if not edit.attribute(node, "select_last_index"):
        return reduce(b, x, [axis], Reduction.ARGMAX, out.name, edit.dims(out), INT64)
    from_end = reduce(
        b, layout.sliced(x, axis, range(size)[::-1]), [axis], Reduction.ARGMAX, None, edit.dims(out)
    )
    return b.compute(-Read(from_end) + (size - 1), from_end.shape, out.name, dtype=INT64)


@lowers("CumSum")
def cumulative_sum(b: Builder, node: ir.Node) -> View:
    """Each pass adds what lies twice as far back as in the one before."""
    x, out = b.view(node.inputs[0]), node.outputs[0]
    refuse_integers(dtype_of(out))
    axis = required(node, 1, "axis").item()
    if not -len(x.shape) <= axis < len(x.shape):
        raise UnsupportedError(f"its input has no axis {axis}")
    axis, size = axis % len(x.shape), x.shape[axis]
    direction = range(size)[:: -1 if edit.attribute(node, "reverse") else 1]

    def delayed(view: View, count: int) -> View:
        zeros = layout.broadcast(constant(0, FLOAT32), resized(view.shape, axis, count))
        return (
            join(b, [zeros, layout.sliced(view, axis, range(size - count))], axis, None)
            if count < size
            else zeros
        )

    x = layout.sliced(x, axis, direction)
    x = delayed(x, 1) if edit.attribute(node, "exclusive") else x
    for power in range((size - 1).bit_length()):
        x = b.compute(Read(x) + Read(delayed(x, 1 << power)), x.shape)
    return layout.sliced(x, axis, direction)


@lowers("Softmax", "LogSoftmax")
def softmax(b: Builder, node: ir.Node) -> View:
    x, axes = b.view(node.inputs[0]), [edit.attribute(node, "axis", -1)]
    if x.shape[axes[0]] <= MAX_AXIS and dtype_of(node.outputs[0]) == FLOAT32:
        stored = layout.order(x)
        at, out = stored.index(axes[0] % len(stored)), b.tensor(x.shape, stored, node.outputs[0].name)
        target, source = (b.grouped(view, stored[:at], [stored[at]], stored[at + 1 :]) for view in (out, x))
        b.ops.append(Softmax(b.layer, target, source, int(node.op_type == "LogSoftmax")))
        return out
    shifted = Read(x) - Read(reduce(b, x, axes, Reduction.MAX))
    powers = b.compute(exp(shifted), x.shape)
    total = Read(reduce(b, powers, axes, Reduction.SUM))
    return b.result(node, Read(powers) / total if node.op_type == "Softmax" else shifted - log(total))


@lowers("LRN")
def lrn(b: Builder, node: ir.Node) -> View:
    x, size = b.view(node.inputs[0]), edit.attribute(node, "size")
    if not 1 <= size <= 1 << 20 or x.shape[1] > 1 << 20:
        raise UnsupportedError("its size or its channels are not within 1 to 2^20")
    pixels = (0, *range(2, len(x.shape)))
    out = b.tensor(x.shape, (*pixels, 1), node.outputs[0].name)
    alpha, beta, bias = (
        edit.attribute(node, *pair) for pair in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0))
    )
    views = (b.grouped(view, pixels, [1]) for view in (out, b.arranged(x, out.tensor.perm)))
    b.ops.append(Lrn(b.layer, next(views), next(views), size, float(np.float32(alpha / size)), beta, bias))
    return out


def reduce(
    b: Builder,
    x: View,
    axes: Iterable[int],
    how: Reduction,
    name: str | None = None,
    shape: Sequence[int] | None = None,
    dtype: np.dtype[Any] = FLOAT32,
) -> View:
    """Reduce over `axes`, which stay with size 1 unless `shape` leaves them out."""
    stored, gone = layout.order(x), {axis % len(x.shape) for axis in axes}
    first = next((at for at, axis in enumerate(stored) if axis in gone and x.shape[axis] > 1), 0)
    outer, inner = ([axis for axis in part if axis not in gone] for part in (stored[:first], stored[first:]))
    kept = [1 if axis in gone else size for axis, size in enumerate(x.shape)]
    if shape is None or len(shape) == len(kept):
        out = b.tensor(kept, stored, name, dtype=dtype)
    else:
        out = b.tensor(
            shape, [sorted(outer + inner).index(axis) for axis in outer + inner], name, dtype=dtype
        )
    source = b.grouped(x, outer, [axis for axis in stored if axis in gone], inner)
    reduce_into(b, b.grouped(b.reshape(out, kept), outer, inner), source, how)
    return out
