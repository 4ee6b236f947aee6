"""Rules for the operators that cut, join, sort or index along a ragged axis."""

import functools

import numpy as np
import onnx_ir as ir

from bittrue.core.limits import MAX_CANDIDATES
from bittrue.graph.edit import Array, attribute, constant, dims, operand
from bittrue.graph.passes.selections.counts import CountTable, Size, UnboundedError, capacity, combine
from bittrue.graph.passes.selections.scope import FLOAT, INT64, Scope, rule
from bittrue.graph.traits import ARG_REDUCTIONS, DATA_MOVEMENT, RESHAPES, SCATTERS

_FAR = 1 << 40  # past any axis, and far from overflow
_VIEWS = (*RESHAPES, "Slice", "Transpose")


@rule("Slice")
def slice_(s: Scope, node: ir.Node) -> None:
    x, shape = node.inputs[0], s.shape(node.inputs[0])
    starts, ends = s.sizes(node.inputs[1]), s.sizes(node.inputs[2])
    axes, steps = _fixed(node, 3, list(range(len(starts)))), _fixed(node, 4, [1] * len(starts))
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = shape[axis]
        first = combine(functools.partial(_clamped, step=step, low=0), start, size)
        stop = combine(functools.partial(_clamped, step=step, low=-(step < 0)), end, size)
        shape[axis] = combine(lambda a, b, by: np.maximum(-((a - b) // by), 0), first, stop, step)
        length = capacity(shape[axis])
        if isinstance(start, int) and start >= 0 and step > 0:
            first = start
        if isinstance(first, int):
            last = first + length * step
            bounds = (first, last if last >= 0 else -_FAR, axis, step)
            x = s.op("Slice", x, *(s.ints([bound]) for bound in bounds))
        else:
            x = _rows(s, x, axis, s.op("Add", s.floats(np.arange(length) * step), s.number(first)))
    assert x is not None
    s.replace_ragged(node, [x], shape)


def _clamped(index: Array, size: Array, *, step: int, low: int) -> Array:
    index = np.clip(index, -_FAR, _FAR)
    return np.asarray(np.minimum(np.maximum(index + size * (index < 0), low), size - (step < 0)))


@rule("Pad")
def pad(s: Scope, node: ir.Node) -> None:
    x, shape, widths = node.inputs[0], s.shape(node.inputs[0]), s.sizes(node.inputs[1])
    axes, (fill,) = _fixed(node, 3, list(range(len(shape)))), _fixed(node, 2, [0])
    befores, afters = widths[: len(axes)], widths[len(axes) :]
    for place, axis in enumerate(axes):
        size, before, after = shape[axis], befores[place], afters[place]
        if before == after == 0:
            continue
        varies = isinstance(size, CountTable) or isinstance(after, CountTable)
        if isinstance(before, CountTable) or (varies and attribute(node, "mode", "constant") != "constant"):
            raise UnboundedError("only a constant can be padded on, after a size that depends on the data")
        if isinstance(size, CountTable):
            x = s.filled(x, fill)
        shape[axis] = combine(lambda *parts: np.maximum(sum(parts), 0), before, size, after)
        afters[place] = capacity(shape[axis]) - capacity(size) - before
    s.replace_ragged(node, s.copy(node, x, s.ints(list(map(capacity, befores + afters)))), shape)


@rule("Concat")
def concat(s: Scope, node: ir.Node) -> None:
    shapes = [s.shape(value) for value in node.inputs]
    axis = attribute(node, "axis") % len(shapes[0])
    sizes = [shape[axis] for shape in shapes]
    shape: list[Size] = []
    for index, alike in enumerate(zip(*shapes, strict=True)):
        # In a run that ONNX allows, the parts agree on every other axis.
        if index != axis and len({(type(size), capacity(size)) for size in alike}) > 1:
            raise UnboundedError("its inputs' shapes agree only for some data")
        shape.append(_total(s, sizes) if index == axis else alike[0])
    (joined,) = s.copy(node)
    if any(isinstance(size, CountTable) for size in sizes[:-1]):  # close the gaps
        rows = places = s.floats(np.arange(capacity(shape[axis])))
        end = s.floats(0)
        for size in sizes[:-1]:
            end = s.op("Add", end, used := s.number(size))
            gap = s.op("Sub", s.floats(capacity(size)), used)
            rows = s.op("Add", rows, s.op("Where", s.op("Less", places, end), s.floats(0), gap))
        joined = _rows(s, joined, axis, rows)
    s.replace_ragged(node, [joined], shape)


def _total(s: Scope, sizes: list[Size]) -> Size:
    if len({size.count for size in sizes if isinstance(size, CountTable)}) < 2:
        return combine(lambda *parts: sum(parts), *sizes)
    return CountTable(s.op("Sum", *map(s.number, sizes)), np.arange(sum(map(capacity, sizes)) + 1))


@rule("TopK")
def top_k(s: Scope, node: ir.Node) -> None:
    x, shape, axis = node.inputs[0], s.shape(node.inputs[0]), attribute(node, "axis", -1)
    assert x is not None and x.dtype is not None
    if constant(k := node.inputs[1]) is None and dims(x)[axis] > MAX_CANDIDATES:
        raise UnboundedError(f"it may select {dims(x)[axis]:,} elements, and the limit is {MAX_CANDIDATES:,}")
    if isinstance(shape[axis], CountTable):
        # Ties go to the lower index, so the filling comes last.
        ends = (-np.inf, np.inf) if x.dtype.is_floating_point() else (int(x.dtype.min), int(x.dtype.max))
        x = s.filled(x, ends[not attribute(node, "largest", 1)])
    if k in s.tables or constant(k) is not None:
        shape[axis] = combine(np.minimum, shape[axis], *s.sizes(k))
    else:  # it may ask for all
        asked = s.op("Reshape", s.cast(k, FLOAT), s.ints([]))
        count = s.op("Clip", asked, s.floats(0), s.number(shape[axis]))
        shape[axis] = CountTable(count, np.arange(capacity(shape[axis]) + 1))
    s.replace_ragged(node, s.copy(node, x, s.ints([capacity(shape[axis])])), shape, shape)


@rule("Gather")
def gather(s: Scope, node: ir.Node) -> None:
    (x, given), shape = node.inputs, s.shape(node.inputs[0])
    axis, indices = attribute(node, "axis", 0) % len(shape), _safe_indices(s, given)
    if isinstance(size := shape[axis], CountTable) and not _is_nonnegative(given):
        at = s.cast(indices, FLOAT)
        from_end = s.op("Add", at, s.number(size))
        indices = s.cast(s.op("Where", s.op("Less", at, s.floats(0)), from_end, at), INT64)
    (result,) = s.copy(node, x, indices)
    if isinstance(size, CountTable) and given not in s.ragged:
        _flag_misses(s, result, indices, size)
    s.replace_ragged(node, [result], [*shape[:axis], *s.shape(given), *shape[axis + 1 :]])


@rule("GatherElements", "GatherND")
def gather_each(s: Scope, node: ir.Node) -> None:
    (x, given), (data, shape) = node.inputs, map(s.shape, node.inputs)
    if node.op_type == "GatherElements":
        indexed = [data[attribute(node, "axis", 0)]]
    elif isinstance(depth := shape[-1], int):
        batch = attribute(node, "batch_dims", 0)
        indexed, shape = data[batch : batch + depth], shape[:-1] + data[batch + depth :]
    else:
        raise UnboundedError("its output's rank depends on the data")
    if any(isinstance(size, CountTable) for size in indexed) and not _is_nonnegative(given):
        raise UnboundedError("its indices may count from the end of an axis whose size depends on the data")
    (result,) = s.copy(node, x, _safe_indices(s, given))
    for column, size in enumerate(indexed):
        if isinstance(size, CountTable) and given not in s.ragged:
            several = len(indexed) > 1
            _flag_misses(
                s, result, s.op("Gather", given, s.ints([column]), axis=-1) if several else given, size
            )
    s.replace_ragged(node, [result], shape)


@rule(*SCATTERS)
def scatter(s: Scope, node: ir.Node) -> None:
    """Updates past their count go to a spare row, which is then cut off."""
    (x, given, updates), shape = node.inputs, s.shape(node.inputs[0])
    assert x is not None and x.dtype is not None
    axis = attribute(node, "axis", 0) % len(shape)
    indexed = shape[: dims(given)[-1]] if node.op_type == "ScatterND" else [shape[axis]]
    if any(isinstance(size, CountTable) for size in indexed) and not _is_nonnegative(given):
        raise UnboundedError("its indices may count from the end of an axis whose size depends on the data")
    if given not in s.ragged:
        s.replace_ragged(node, s.copy(node), shape)
        return
    if not _is_nonnegative(given):
        raise UnboundedError("its indices may be negative, and their number depends on the data")
    # An index of -1 is the spare row. With several axes, it is that row's last element.
    spare = s.constant(np.zeros((*dims(x)[:axis], 1, *dims(x)[axis + 1 :]), x.dtype.numpy()), "spare")
    (longer,) = s.copy(node, s.op("Concat", x, spare, axis=axis), s.filled(given, -1), updates)
    result = s.op("Slice", longer, s.ints([0]), s.ints([dims(x)[axis]]), s.ints([axis]))
    s.replace_ragged(node, [result], shape)


@rule("RoiAlign")
def roi_align(s: Scope, node: ir.Node) -> None:
    """Boxes past the count lie outside the image, where they cost no time."""
    x, boxes, samples = node.inputs
    if x in s.ragged or boxes not in s.ragged:
        raise UnboundedError("the size of its images depends on the data")
    (result,) = s.copy(node, x, s.filled(boxes, -_FAR), s.filled(samples, 0))
    s.replace_ragged(node, [result], [s.shape(boxes)[0], *dims(result)[1:]])


def _flag_misses(s: Scope, result: ir.Value, indices: ir.Value | None, size: CountTable) -> None:
    """A fixed number of indices may lie past the count, as the first row of an empty selection does."""
    at, last = s.cast(indices, FLOAT), s.op("Sub", s.number(size), s.floats(1))
    beyond = s.op("Max", s.op("Sub", at, last), s.op("Neg", at))
    furthest = s.op("ReduceMax", s.op("Reshape", beyond, s.ints([-1])), keepdims=0)
    s.misses[result] = s.op("Clip", furthest, s.floats(0), s.taken or s.floats(1))


def _safe_indices(s: Scope, indices: ir.Value | None) -> ir.Value | None:
    """Indices that are within any axis past their count, as the -1 of a selection is."""
    source = indices
    while source is not None and (node := source.producer()) is not None:
        if node.op_type in ("NonMaxSuppression", "NonZero"):
            return indices
        own = node.op_type == "Pad" and source.shape is not None and source.shape.is_dynamic()
        column = node.op_type == "Gather" and constant(node.inputs[1]) is not None
        source = node.inputs[0] if node.op_type in _VIEWS or own or column else None
    return s.filled(indices, 0)


def _is_nonnegative(indices: ir.Value | None) -> bool:
    """Whether none of the indices in use is negative."""
    assert indices is not None
    if (node := indices.producer()) is None:
        return (values := constant(indices)) is not None and bool((values >= 0).all())
    if node.op_type == "Concat":
        return all(map(_is_nonnegative, node.inputs))
    if node.op_type in (*DATA_MOVEMENT, "Cast"):
        return _is_nonnegative(node.inputs[0])
    own = node.op_type == "Pad" and indices.shape is not None and indices.shape.is_dynamic()
    return own or (indices.dtype == INT64 and node.op_type in (*ARG_REDUCTIONS, "TopK"))


def _rows(s: Scope, x: ir.Value | None, axis: int, rows: ir.Value) -> ir.Value:
    inside = s.op("Clip", rows, s.floats(0), s.floats(dims(x)[axis] - 1))
    return s.op("Gather", x, s.cast(inside, INT64), axis=axis)


def _fixed(node: ir.Node, index: int, default: list[int]) -> list[int]:
    if (value := operand(node, index)) is None:
        return default
    if (values := constant(value)) is None:
        raise UnboundedError(f"its input {value.name!r} must be constant")
    return list(values.ravel().tolist())
