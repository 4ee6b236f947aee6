"""Operators that choose elements by their values, or by computed indices.

NonZero and NonMaxSuppression fill their whole capacity, with -1 after what they found. The import has made
sure that what reads them expects that.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, lowers
from bittrue.compiler.lowering.moves import resized
from bittrue.core.limits import MAX_CANDIDATES, MAX_RANK
from bittrue.graph import edit
from bittrue.graph.expressions import less, where
from bittrue.program import View, constant
from bittrue.program.ops import Find, Pick, Rank, RankIntegers, Suppress
from bittrue.program.tensors import INT32, INT64


@lowers("TopK")
def top_k(b: Builder, node: ir.Node) -> list[View | None]:
    x, (values, indices) = b.view(node.inputs[0]), node.outputs
    axis = edit.attribute(node, "axis", -1) % len(x.shape)
    if (k := edit.dims(values)[axis]) > MAX_CANDIDATES:
        raise UnsupportedError(f"it selects more than {MAX_CANDIDATES:,} values")
    ascending, is_wide = not edit.attribute(node, "largest", 1), x.dtype in (INT32, INT64)
    keys = b.compute(-Read(x), x.shape) if ascending and not is_wide else x
    others = [other for other in range(len(x.shape)) if other != axis]
    order = b.tensor(resized(x.shape, axis, k), [*others, axis], indices.name, dtype=INT64)
    out, rows = (b.grouped(view, others, [axis]) for view in (order, keys))
    b.ops.append(RankIntegers(b.layer, out, rows, int(ascending)) if is_wide else Rank(b.layer, out, rows))
    wanted = values.uses() or values.is_graph_output()
    return [_along(b, x, axis, order, values.name) if wanted else None, order]


@lowers("GatherElements")
def gather_elements(b: Builder, node: ir.Node) -> View:
    x, indices = map(b.view, node.inputs)
    axis = edit.attribute(node, "axis", 0) % len(x.shape)
    limits = resized(x.shape, axis, math.prod(indices.shape))
    if len(indices.shape) != len(limits) or np.greater(indices.shape, limits).any():
        raise UnsupportedError(f"its indices of shape {indices.shape} do not fit its data of shape {x.shape}")
    return _along(b, x, axis, indices, node.outputs[0].name)


@lowers("GatherND")
def gather_nd(b: Builder, node: ir.Node) -> View:
    x, indices = map(b.view, node.inputs)
    batch, (*outer, depth) = edit.attribute(node, "batch_dims", 0), indices.shape
    if x.shape[:batch] != indices.shape[:batch]:
        raise UnsupportedError(f"its indices of shape {indices.shape} do not fit its data of shape {x.shape}")
    shape, inner = edit.dims(node.outputs[0]), x.strides[batch + depth :]
    strides = (*x.strides[:batch], *[0] * (len(outer) - batch), *inner)
    spread = replace(indices, shape=shape, strides=(*indices.strides[:-1], *[0] * len(inner)))
    lists = [replace(spread, offset=spread.offset + i * indices.strides[-1]) for i in range(depth)]
    return _pick(b, x, range(batch, batch + depth), strides, lists, node.outputs[0].name)


@lowers("NonZero")
def non_zero(b: Builder, node: ir.Node) -> View:
    return _find(b, b.view(node.inputs[0]))


@lowers("NonMaxSuppression")
def non_max_suppression(b: Builder, node: ir.Node) -> View:
    boxes, scores = map(b.view, node.inputs[:2])
    if boxes.shape[1] > MAX_CANDIDATES:
        raise UnsupportedError(f"it has more than {MAX_CANDIDATES:,} boxes")
    overlap, threshold = (b.view(v) if (v := edit.operand(node, i)) else None for i in (3, 4))
    (capacity, _), (batch, classes, _) = edit.dims(node.outputs[0]), scores.shape
    slots = b.tensor((batch, classes, capacity // (batch * classes)), dtype=INT64)
    centered = int(bool(edit.attribute(node, "center_point_box")))
    b.ops.append(
        Suppress(b.layer, slots, boxes, scores, overlap or constant(0, np.float32), threshold, centered)
    )

    # The filled slots move to the front, as rows of a sample, a class and a box.
    places = _find(b, b.compute(Read(slots) + 1, slots.shape))
    columns = [b.reshape(layout.sliced(places, 0, range(i, i + 1)), [capacity]) for i in range(3)]
    chosen = _pick(b, slots, range(3), [0], columns, None)
    rows = b.tensor((3, capacity), dtype=INT64)
    b.copy(layout.sliced(places, 0, range(2)), layout.sliced(rows, 0, range(2)))
    b.store(where(less(Read(columns[0]), 0), -1, Read(chosen)), layout.sliced(rows, 0, range(2, 3)))
    return rows.transpose((1, 0))


def _find(b: Builder, x: View) -> View:
    out = b.tensor((len(x.shape), x.size), dtype=INT64)
    b.ops.append(Find(b.layer, out, b.arranged(x, range(len(x.shape)))))
    return out


def _along(b: Builder, x: View, axis: int, indices: View, name: str | None) -> View:
    return _pick(b, x, [axis], resized(x.strides, axis, 0), [indices], name)


def _pick(
    b: Builder, x: View, axes: Sequence[int], strides: Sequence[int], lists: Sequence[View], name: str | None
) -> View:
    """`lists` hold the indices along `axes`. `strides` say how `x` moves with each axis of the result."""
    for axis, view in zip(axes, lists, strict=True):
        size = x.shape[axis]
        if view.tensor.data is not None and not -size <= view.values().min() <= view.values().max() < size:
            raise UnsupportedError(f"an index is outside its axis of size {size}")
    out = b.tensor(lists[0].shape, None, name, like=x)
    kept = [axis for axis, size in enumerate(out.shape) if size > 1]
    if len(axes) + max(len(kept), 1) > MAX_RANK:
        raise UnsupportedError(f"it rearranges more than {MAX_RANK} axes")
    shape = tuple(out.shape[axis] for axis in kept) or (1,)
    steps = [strides[axis] for axis in kept] or [0]
    sizes = [size if step else 1 for size, step in zip(shape, steps, strict=True)]
    source = replace(
        x,
        shape=(*(x.shape[axis] for axis in axes), *sizes),
        strides=(*(x.strides[axis] for axis in axes), *steps),
    )
    b.ops.append(Pick(b.layer, b.reshape(out, shape), source, [b.reshape(view, shape) for view in lists]))
    return out
