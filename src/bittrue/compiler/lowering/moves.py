"""Operators that rearrange values without changing them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, dtype_of, lowers, required
from bittrue.compiler.pieces import MOST_ELEMENTS, boxed, pieces, places
from bittrue.graph import edit
from bittrue.graph.traits import RESHAPES
from bittrue.program import View, constant
from bittrue.program.ops import Combination, Gather, Scatter
from bittrue.program.tensors import FLOAT32, INT32, INT64

FEW_PIECES = 8  # that are copied one by one, where more would be looked up
_COMBINATIONS = {combination.name.lower(): combination for combination in Combination}


@lowers(*RESHAPES)
def reshape(b: Builder, node: ir.Node) -> View:
    return b.reshape(b.view(node.inputs[0]), edit.dims(node.outputs[0]), node.outputs[0].name)


@lowers("Transpose")
def transpose(b: Builder, node: ir.Node) -> View:
    return b.view(node.inputs[0]).transpose(edit.permutation(node))


@lowers("Expand")
def expand(b: Builder, node: ir.Node) -> View:
    return layout.broadcast(b.view(node.inputs[0]), edit.dims(node.outputs[0]))


@lowers("Slice")
def slice_(b: Builder, node: ir.Node) -> View:
    x = b.view(node.inputs[0])
    for axis, indices in enumerate(edit.slice_ranges(node)):
        x = layout.sliced(x, axis, indices)
    return x


@lowers("Split")
def split(b: Builder, node: ir.Node) -> list[View]:
    x, axis = b.view(node.inputs[0]), edit.attribute(node, "axis", 0)
    edges = itertools.accumulate((edit.dims(value)[axis] for value in node.outputs), initial=0)
    return [layout.sliced(x, axis, range(*part)) for part in itertools.pairwise(edges)]


@lowers("Tile")
def tile(b: Builder, node: ir.Node) -> View:
    x = b.view(node.inputs[0])
    for axis, size in enumerate(edit.dims(node.outputs[0])):
        x = b.reshape(layout.repeated(x, axis, size // x.shape[axis]), resized(x.shape, axis, size))
    return x


@lowers("DepthToSpace")
def depth_to_space(b: Builder, node: ir.Node) -> View:
    x, k = b.view(node.inputs[0]), edit.attribute(node, "blocksize")
    n, c, h, w = x.shape
    if edit.attribute(node, "mode", "DCR") == "DCR":
        x = b.reshape(x, (n, k, k, c // k**2, h, w)).transpose((0, 3, 4, 1, 5, 2))
    else:
        x = b.reshape(x, (n, c // k**2, k, k, h, w)).transpose((0, 1, 4, 2, 5, 3))
    return b.reshape(x, edit.dims(node.outputs[0]), node.outputs[0].name)


@lowers("SpaceToDepth")
def space_to_depth(b: Builder, node: ir.Node) -> View:
    x, k = b.view(node.inputs[0]), edit.attribute(node, "blocksize")
    n, c, h, w = x.shape
    x = b.reshape(x, (n, c, h // k, k, w // k, k)).transpose((0, 3, 5, 1, 2, 4))
    return b.reshape(x, edit.dims(node.outputs[0]), node.outputs[0].name)


@lowers("Gather")
def gather(b: Builder, node: ir.Node) -> View:
    x, out = b.view(node.inputs[0]), node.outputs[0]
    axis = edit.attribute(node, "axis", 0) % len(x.shape)
    if (indices := edit.constant(node.inputs[1])) is None:
        return b.reshape(_look_up(b, x, axis, b.view(node.inputs[1])), edit.dims(out), out.name)
    if indices.min() < -x.shape[axis] or indices.max() >= x.shape[axis]:
        raise UnsupportedError(f"an index is outside its axis of size {x.shape[axis]}")
    indices = indices.astype(np.int64) % x.shape[axis]
    if found := pieces(x.offset + indices * x.strides[axis], [x], 1):  # as in sliding windows
        window = found[0][1]
        strides = (*x.strides[:axis], *window.strides, *x.strides[axis + 1 :])
        return replace(window, shape=edit.dims(out), strides=strides)
    return b.reshape(take(b, x, axis, indices.ravel()), edit.dims(out), out.name)


def _look_up(b: Builder, x: View, axis: int, indices: View) -> View:
    """By indices that arrive with the input, as in an embedding."""
    rows = b.arranged(b.grouped(x, range(axis), [axis], range(axis + 1, len(x.shape))), range(3))
    out = b.tensor((rows.shape[0], indices.size, rows.shape[2]), like=x)
    b.ops.append(Gather(b.layer, out, rows, b.arranged(b.reshape(indices, [indices.size]), [0])))
    return out


@lowers("ScatterND")
def scatter_nd(b: Builder, node: ir.Node) -> View:
    """As in `out[i] = rows`."""
    return _scatter(b, node, *map(b.view, node.inputs))


@lowers("ScatterElements")
def scatter_elements(b: Builder, node: ir.Node) -> View:
    """As a ScatterND, of whole rows where the indices only repeat along the last axes."""
    x, indices, updates = map(b.view, node.inputs)
    axis, rank = edit.attribute(node, "axis", 0) % len(x.shape), len(x.shape)
    fits = len(indices.shape) == rank and np.less_equal(resized(indices.shape, axis, 1), x.shape).all()
    if not fits or updates.shape != indices.shape:
        raise UnsupportedError(f"its indices of shape {indices.shape} do not fit its data and its updates")
    while rank - 1 > axis and not indices.strides[rank - 1] and indices.shape[rank - 1] == x.shape[rank - 1]:
        rank -= 1
    indices = indices.transpose(range(rank))
    if indices.tensor.data is not None:
        coordinates = np.indices(indices.shape)
        coordinates[axis] = indices.values()
        return _scatter(b, node, x, constant(np.moveaxis(coordinates, 0, -1), INT64), updates)
    where = b.tensor((*indices.shape, rank), dtype=INT64)
    for each, own in enumerate(np.indices(indices.shape, sparse=True)):
        column = indices if each == axis else layout.broadcast(constant(own, INT64), indices.shape)
        b.copy(layout.repeated(column, rank, 1), layout.sliced(where, rank, range(each, each + 1)))
    return _scatter(b, node, x, where, updates)


def _scatter(b: Builder, node: ir.Node, x: View, indices: View, updates: View) -> View:
    name, outer = node.outputs[0].name, x.shape[: indices.shape[-1]]
    how = _COMBINATIONS.get(edit.attribute(node, "reduction", "none"))
    if how is None or (how and dtype_of(node.outputs[0]).kind in "iu"):
        raise UnsupportedError("its reduction is not add, mul, max or min, over floats")
    if len(outer) < indices.shape[-1] or updates.shape != indices.shape[:-1] + x.shape[len(outer) :]:
        raise UnsupportedError(f"its updates of shape {updates.shape} do not fit its indices")
    if indices.tensor.data is not None:
        if ((indices.values() < np.negative(outer)) | (indices.values() >= outer)).any():
            raise UnsupportedError(f"an index is outside its axes of sizes {outer}")
        if not how and x.size <= MOST_ELEMENTS and (out := _patched(b, x, indices.values(), updates, name)):
            return out
    if how or not layout.same_type(x, updates):
        x, updates = (v if v.dtype == FLOAT32 else b.compute(Read(v), v.shape) for v in (x, updates))
    count, out = indices.size // len(outer), b.tensor(x.shape, name=name, like=x)
    shapes = [(*outer, inner := x.size // math.prod(outer))] * 2 + [(count, len(outer)), (count, inner)]
    views = (b.reshape(view, shape) for view, shape in zip((out, x, indices, updates), shapes, strict=True))
    out_rows, rows, where, new = (b.arranged(view, range(len(view.shape))) for view in views)
    b.ops.append(Scatter(b.layer, out_rows, rows, where, new, how))
    return out


def _patched(b: Builder, x: View, indices: edit.Array, updates: View, name: str | None) -> View | None:
    """A scatter that replaces a box or two, as copies that later ones can be forwarded through."""
    table = places(x)
    table[tuple(np.moveaxis(indices, -1, 0))] = places(updates, 1)
    if not (found := pieces(table, [x, updates], FEW_PIECES)):
        return None
    out = b.tensor(x.shape, layout.order(x), name, like=x if layout.same_type(x, updates) else None)
    for box, part in found:
        b.copy(part, boxed(out, box))
    return out


@lowers("Concat")
def concat(b: Builder, node: ir.Node) -> View:
    parts = [b.view(value) for value in node.inputs]
    axis = edit.attribute(node, "axis") % len(parts[0].shape)
    return join(b, parts, axis, node.outputs[0].name, channels_last=_feeds_window(node.outputs[0]))


@lowers("Pad")
def pad(b: Builder, node: ir.Node) -> View:
    x, mode = b.view(node.inputs[0]), edit.attribute(node, "mode", "constant")
    axes = required(node, 3, "axes").tolist() if edit.operand(node, 3) else range(len(x.shape))
    widths = zip(axes, *required(node, 1, "pads").reshape(2, -1).tolist(), strict=True)
    todo = [(axis % len(x.shape), before, after) for axis, before, after in widths if before or after]
    for axis, before, after in todo:
        if max(-before, 0) + max(-after, 0) >= x.shape[axis]:
            raise UnsupportedError("it crops a whole axis away")
        x = layout.sliced(x, axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))
        before, after = max(before, 0), max(after, 0)
        name = node.outputs[0].name if axis == todo[-1][0] else None
        if mode == "constant":
            fill = _fill(b, node, x)
            first, last = (layout.broadcast(fill, resized(x.shape, axis, size)) for size in (before, after))
            x = join(b, [part for part in (first, x, last) if part.size], axis, name)
        else:
            x = take(b, x, axis, np.pad(np.arange(x.shape[axis]), (before, after), mode), name)
    return x


def join(b: Builder, parts: Sequence[View], axis: int, name: str | None, channels_last: bool = False) -> View:
    """Concatenate. Parts that differ in type or scale meet in float32, where none is rounded."""
    lead = max(parts, key=lambda part: (part.tensor.data is None, sum(n > 1 for n in part.shape), part.size))
    shape = resized(lead.shape, axis, sum(part.shape[axis] for part in parts))
    perm = (0, *range(2, len(shape)), 1) if channels_last else layout.order(lead)
    out, start = b.tensor(shape, perm, name, like=lead if layout.same_type(*parts) else None), 0
    for part in parts:
        b.copy(part, layout.sliced(out, axis, range(start, start + part.shape[axis])))
        start += part.shape[axis]
    return out


def take(b: Builder, x: View, axis: int, indices: edit.Array, name: str | None = None) -> View:
    """Select along an axis, by strides alone where the indices are regular."""
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    shape, times = resized(x.shape, axis, len(indices)), len(indices) // x.shape[axis]
    if (np.diff(indices) == step).all():
        first = layout.sliced(x, axis, range(indices[0], indices[0] + 1))
        strides = resized(x.strides, axis, x.strides[axis] * step)
        return replace(first, shape=shape, strides=strides, offset=int(first.offset))
    if np.array_equal(indices, np.arange(x.shape[axis]).repeat(times)):
        return b.reshape(layout.repeated(x, axis + 1, times), shape, name)
    out = b.tensor(shape, layout.order(x), name, like=x)
    # A Gather is slow on single elements, and a reflected edge is a view too.
    if runs := pieces(np.asarray(indices, np.int64), [x], 3):
        for (side,), run in runs:
            taken = indices[side.start] + np.arange(len(side)) * run.strides[0]
            b.copy(take(b, x, axis, taken), layout.sliced(out, axis, side))
        return out
    b.ops.append(Gather(b.layer, *around(b, axis, out, x), constant(indices, INT32)))
    return out


def around(b: Builder, axis: int, out: View, x: View) -> tuple[View, View]:
    """`out` and `x` as dense (outer, axis, inner), in the order that `out` is stored."""
    perm = out.tensor.perm
    groups = (perm[: perm.index(axis)], [axis], perm[perm.index(axis) + 1 :])
    return b.grouped(out, *groups), b.grouped(b.arranged(x, perm), *groups)


def resized(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _fill(b: Builder, node: ir.Node, x: View) -> View:
    """Pad's value, in the type of `x` if that holds it exactly."""
    value = edit.operand(node, 2)
    fill = b.reshape(b.view(value), ()) if value and math.prod(edit.dims(value)) else constant(0, np.float32)
    if fill.tensor.data is None or (fill.dtype == x.dtype != np.uint8 and x.scale == 1 and not x.zero_point):
        return fill
    real = float(fill.values())
    if x.dtype.kind not in "iu":
        return constant(real, x.dtype) if float(np.asarray(real, x.dtype)) == real else fill
    stored, limits = real / x.scale + x.zero_point, np.iinfo(x.dtype)
    if not (stored.is_integer() and limits.min <= stored <= limits.max):
        return fill
    return replace(constant(int(stored), x.dtype), scale=x.scale, zero_point=x.zero_point)


def _feeds_window(value: ir.Value) -> bool:
    """Whether a convolution or pool reads `value`, perhaps after a change of type."""
    passing = ("QuantizeLinear", "DequantizeLinear", "Cast")
    return any(
        index == 0
        and (
            node.op_type in ("Conv", "MaxPool", "AveragePool")
            or (node.op_type in passing and _feeds_window(node.outputs[0]))
        )
        for node, index in value.uses()
    )
