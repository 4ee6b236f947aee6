"""Operators that rearrange, cut, join or look up values, and those that give shapes."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from bittrue.core.tflite.file import OperatorRecord
from bittrue.core.tflite.operators import BUILTINS
from bittrue.graph.edit import Array, dims
from bittrue.graph.tflite.builder import NCHW, Builder, Tensor, common_order, reads, without

_BEFORE_FIRST = -(1 << 62)  # as a Slice's end, where -1 would be the last
_REFLECT = 0


def _reshaped(b: Builder, x: Tensor, shape: Sequence[int]) -> Tensor:
    if tuple(shape) == x.shape:
        return x
    moving = [axis for axis in x.order if x.shape[axis] != 1]
    in_order = moving == sorted(moving) and x.order[:1] == (0,)  # a batch of 1 may yet grow
    return x.moved(b.reshape(b.read(x, x.order if in_order else None), shape))


@reads("RESHAPE")
def reshape(b: Builder, op: OperatorRecord, x: Tensor, shape: Tensor | None = None) -> Tensor:
    if shape and shape.rank == 1 and shape.dtype == np.int32:
        sizes = shape.ints()
    else:  # old files have the shape among the options, with [0] for a scalar
        sizes = [] if op.options["newShape"] == (0,) else list(op.options["newShape"])
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = math.prod(x.shape) // -math.prod(sizes)
    return _reshaped(b, x, sizes)


@reads("SQUEEZE")
def squeeze(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    axes = [x.order[x.place(axis)] for axis in op.options["squeezeDims"]]
    return _squeezed(b, x, axes or [axis for axis, size in enumerate(x.shape) if size == 1])


def _squeezed(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    if not axes:
        return x
    return x.moved(b.op("Squeeze", b.read(x, x.order), sorted({*map(x.place, axes)})), without(x.order, axes))


@reads("EXPAND_DIMS")
def expand_dims(b: Builder, op: OperatorRecord, x: Tensor, axis: Tensor) -> Tensor:
    return x.moved(b.op("Unsqueeze", b.read(x), axis.ints()))


@reads("TRANSPOSE")
def transpose(b: Builder, op: OperatorRecord, x: Tensor, perm: Tensor) -> Tensor:
    if sorted(axes := [x.order[x.place(axis)] for axis in perm.ints()]) != sorted(x.order):
        raise ValueError(f"{axes} is no permutation of its axes")
    return x.transposed(axes)


@reads("CONCATENATION")
def concatenate(b: Builder, op: OperatorRecord, *parts: Tensor) -> Tensor:
    order = common_order(parts)
    axis = order.index(parts[0].order[parts[0].place(op.options["axis"])])
    filled = [part for part in parts if math.prod(part.shape)] or parts[:1]
    return Tensor(b.op("Concat", *(b.read(part, order) for part in filled), axis=axis), order)


@reads("PACK")
def pack(b: Builder, op: OperatorRecord, *parts: Tensor) -> ir.Value:
    axis = op.options["axis"]
    return b.op("Concat", *(b.op("Unsqueeze", b.read(part), [axis]) for part in parts), axis=axis)


@reads("UNPACK")
def unpack(b: Builder, op: OperatorRecord, x: Tensor) -> list[Tensor]:
    axis = x.order[x.place(op.options["axis"])]
    return [_squeezed(b, part, [axis]) for part in _parts(b, x, axis, [1] * len(op.outputs))]


@reads("SPLIT")
def split(b: Builder, op: OperatorRecord, axis: Tensor, x: Tensor) -> list[Tensor]:
    (at,), count = axis.ints(), len(op.outputs)
    return _parts(b, x, at, [x.shape[at] // count] * count)


@reads("SPLIT_V")
def split_unevenly(b: Builder, op: OperatorRecord, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    (at,), given = axis.ints(), sizes.ints()
    return _parts(b, x, at, [x.shape[at] - sum(given) - 1 if size == -1 else size for size in given])


def _parts(b: Builder, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ValueError(f"its parts do not add up to {x.shape[axis]}")
    spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x.moved(b.sliced(b.read(x, x.order), x.place(axis), *span), x.order) for span in spans]


@reads("SLICE")
def slice_(b: Builder, op: OperatorRecord, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    sides = zip(begin.ints(), size.ints(), x.shape, strict=True)
    ranges = [range(start, whole if count == -1 else start + count) for start, count, whole in sides]
    if not all(0 <= side.start <= side.stop <= whole for side, whole in zip(ranges, x.shape, strict=True)):
        raise ValueError("it reaches outside its input")
    return _cut(b, x, ranges)


@reads("STRIDED_SLICE")
def strided_slice(b: Builder, op: OperatorRecord, x: Tensor, *bounds: Tensor) -> Tensor:
    """It is NumPy's indexing. Bit i of each mask says what kind of thing index i is."""
    index: list[slice | int | None] = []
    given = list(zip(*(each.ints() for each in bounds), strict=True))
    added = (op.options["newAxisMask"] & ~op.options["ellipsisMask"] & (1 << len(given)) - 1).bit_count()
    for at, (start, stop, step) in enumerate(given):
        kinds = {key for key, mask in op.options.items() if key.endswith("Mask") and mask >> at & 1}
        first = None if "beginMask" in kinds else start
        if "ellipsisMask" in kinds:
            index += [slice(None)] * (x.rank + added - len(given) + 1)
        elif "newAxisMask" in kinds:
            index.append(None)
        elif "shrinkAxisMask" in kinds:
            index.append(first or 0)
        else:
            index.append(
                slice(first, None if "endMask" in kinds else stop + start * op.options["offset"], step)
            )
    taken = [each for each in index if each is not None]
    taken += [slice(None)] * (x.rank - len(taken))
    found = [range(size)[each] for size, each in zip(x.shape, taken, strict=True)]
    x = _cut(b, x, [range(each, each + 1) if isinstance(each, int) else each for each in found])
    x = _squeezed(b, x, [axis for axis, each in enumerate(found) if isinstance(each, int)])
    new = [axis for axis, each in enumerate(i for i in index if not isinstance(i, int)) if each is None]
    return x.moved(b.op("Unsqueeze", b.read(x), new)) if new else x


@reads("REVERSE_V2")
def reverse(b: Builder, op: OperatorRecord, x: Tensor, axes: Tensor) -> Tensor:
    places = {*map(x.place, axes.ints())}
    return _cut(b, x, [range(n)[:: -1 if x.place(axis) in places else 1] for axis, n in enumerate(x.shape)])


def _cut(b: Builder, x: Tensor, ranges: Sequence[range]) -> Tensor:
    if not all(ranges):
        return Tensor.of(np.zeros([*map(len, ranges)], x.dtype))
    cuts = [
        (side.start, side.stop if side.stop >= 0 else _BEFORE_FIRST, x.place(axis), side.step)
        for axis, side in enumerate(ranges)
        if side != range(x.shape[axis])
    ]
    return x.moved(b.op("Slice", b.read(x, x.order), *zip(*cuts, strict=True)), x.order) if cuts else x


@reads("DYNAMIC_UPDATE_SLICE")
def update_slice(b: Builder, op: OperatorRecord, x: Tensor, update: Tensor, start: Tensor) -> ir.Value:
    corner = np.clip(start.ints(), 0, np.subtract(x.shape, update.shape))
    depth = 1 + max((axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]), default=0)
    b.reserve(8 * depth * math.prod(update.shape[:depth]))
    places = np.moveaxis(np.indices(update.shape[:depth]), 0, -1) + corner[:depth]
    return b.op("ScatterND", b.read(x), places, b.read(update))


@reads("PAD", "PADV2")
def pad(b: Builder, op: OperatorRecord, x: Tensor, widths: Tensor, fill: Tensor | None = None) -> Tensor:
    pads = _widths(widths, x.rank)[list(x.order)].T.ravel().tolist()
    if fill is None or (fill.is_constant and not fill.real().any()):
        return x.moved(b.op("Pad", b.read(x, x.order), pads), x.order)
    return Tensor(b.op("Pad", b.read(x, x.order), pads, b.reshape(b.read(fill), ())), x.order)


@reads("MIRROR_PAD")
def mirror_pad(b: Builder, op: OperatorRecord, x: Tensor, widths: Tensor) -> Tensor:
    value, pairs = b.read(x, x.order), _widths(widths, x.rank)[list(x.order)]
    if (pairs.max(axis=1) + (op.options["mode"] == _REFLECT) > dims(value)).any():
        raise ValueError("its padding is wider than its input")
    if op.options["mode"] == _REFLECT:
        return x.moved(b.op("Pad", value, pairs.T.ravel().tolist(), mode="reflect"), x.order)
    for axis in np.flatnonzero(pairs.any(axis=1)).tolist():  # ONNX has no mirror that repeats the edge
        b.reserve(24 * dims(value)[axis])
        value = b.op(
            "Gather", value, np.pad(np.arange(dims(value)[axis]), pairs[axis], "symmetric"), axis=axis
        )
    return x.moved(value, x.order)


def _widths(widths: Tensor, rank: int) -> Array:
    if (pairs := np.reshape(widths.ints(), (rank, 2))).min() < 0:
        raise ValueError("its padding is negative")
    return pairs


@reads("TILE")
def tile(b: Builder, op: OperatorRecord, x: Tensor, times: Tensor) -> Tensor:
    repeats = dict(zip(range(x.rank), times.ints(), strict=True))
    return x.moved(b.op("Tile", b.read(x, x.order), [repeats[axis] for axis in x.order]), x.order)


@reads("BROADCAST_TO")
def broadcast(b: Builder, op: OperatorRecord, x: Tensor, shape: Tensor) -> Tensor:
    return x.moved(b.op("Expand", b.read(x), shape.ints()))


@reads("FILL")
def fill(b: Builder, op: OperatorRecord, shape: Tensor, x: Tensor) -> Tensor:
    return x.moved(b.op("Expand", b.read(x), shape.ints()))


@reads("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def shuffle_blocks(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    if (size := op.options["blockSize"]) < 1:
        raise ValueError(f"its block size is {size}")
    return x.moved(b.op(str(BUILTINS[op.code].onnx), b.read(x, NCHW), blocksize=size), NCHW)


@reads("SPACE_TO_BATCH_ND")
def space_to_batch(b: Builder, op: OperatorRecord, x: Tensor, block: Tensor, widths: Tensor) -> Tensor:
    """With BATCH_TO_SPACE_ND, how TensorFlow spells a dilated convolution."""
    steps = block.ints()
    value = b.op("Pad", b.read(x), np.pad(_widths(widths, len(steps)), ((1, 1), (0, 0))).T.ravel().tolist())
    batch, *sizes, channels = dims(value)
    sizes = [size // step for size, step in zip(sizes, steps, strict=True)]
    value = b.reshape(value, (batch, *itertools.chain(*zip(sizes, steps, strict=True)), channels))
    last = 2 * len(steps) + 1
    value = b.op("Transpose", value, perm=[*range(2, last, 2), 0, *range(1, last + 1, 2)])
    return x.moved(b.reshape(value, (batch * math.prod(steps), *sizes, channels)))


@reads("BATCH_TO_SPACE_ND")
def batch_to_space(b: Builder, op: OperatorRecord, x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    steps, (batch, *sizes, channels) = block.ints(), x.shape
    batch, count = batch // math.prod(steps), len(steps)
    value = b.reshape(b.read(x), (*steps, batch, *sizes, channels))
    paired = (axis for at in range(count) for axis in (count + 1 + at, at))
    value = b.op("Transpose", value, perm=[count, *paired, 2 * count + 1])
    sizes = [size * step for size, step in zip(sizes, steps, strict=True)]
    kept = [range(a, size - z) for size, (a, z) in zip(sizes, _widths(crops, count).tolist(), strict=True)]
    return _cut(
        b, x.moved(b.reshape(value, (batch, *sizes, channels))), [range(batch), *kept, range(channels)]
    )


@reads("GATHER")
def gather(b: Builder, op: OperatorRecord, x: Tensor, indices: Tensor) -> Tensor:
    axis, shared = x.order[x.place(op.options["axis"])], op.options["batchDims"]
    if not (shared := shared + indices.rank * (shared < 0)):
        return _looked_up(b, x, indices, axis)
    # GatherND takes the axis that follows those which the data and the indices share.
    between, count = range(shared, axis), indices.rank - shared
    data = b.read(x, (*range(shared), axis, *between, *range(axis + 1, x.rank)))
    rows = b.op("Unsqueeze", b.cast(b.read(indices), np.int64), [-1])
    order = (*range(shared), *range(axis, axis + count), *between, *range(axis + count, x.rank + count - 1))
    return x.moved(b.op("GatherND", data, rows, batch_dims=shared), order)


@reads("EMBEDDING_LOOKUP")
def embed(b: Builder, op: OperatorRecord, indices: Tensor, table: Tensor) -> Tensor:
    return _looked_up(b, table, indices, 0)


def _looked_up(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if x.is_constant and x.quantization and x.quantization.scale.size == 1 and not b.folding:
        stored = b.op("Gather", x.stored(), b.read(indices), axis=axis)  # so the table stays small
        return Tensor.of(b.dequantize(stored, x.quantization), x.quantization)
    if indices.rank == 1:
        return x.moved(b.op("Gather", b.read(x, x.order), b.read(indices), axis=x.place(axis)), x.order)
    return x.moved(b.op("Gather", b.read(x), b.read(indices), axis=axis))


@reads("GATHER_ND")
def gather_nd(b: Builder, op: OperatorRecord, x: Tensor, indices: Tensor) -> Tensor:
    return x.moved(b.op("GatherND", b.read(x), b.cast(b.read(indices), np.int64)))


@reads("SCATTER_ND")
def scatter_nd(b: Builder, op: OperatorRecord, indices: Tensor, updates: Tensor, shape: Tensor) -> ir.Value:
    zeros = b.op("Expand", np.zeros((), updates.dtype), shape.ints())
    return b.op("ScatterND", zeros, b.cast(b.read(indices), np.int64), b.read(updates), reduction="add")


@reads("ONE_HOT")
def one_hot(b: Builder, op: OperatorRecord, x: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> ir.Value:
    axis, (count,) = op.options["axis"] % (x.rank + 1), depth.ints()
    classes = b.reshape(
        b.op("Range", *(np.array(n, x.dtype) for n in (0, count, 1))), [count] + [1] * (x.rank - axis)
    )
    chosen = b.op("Equal", b.op("Unsqueeze", b.read(x), [axis]), classes)
    return b.op("Where", chosen, b.read(on), b.read(off))


@reads("SHAPE", "RANK")
def measure(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    return Tensor.of(np.array(x.shape if op.code == "SHAPE" else x.rank, op.outputs[0].type))


@reads("BROADCAST_ARGS")
def broadcast_shapes(b: Builder, op: OperatorRecord, first: Tensor, second: Tensor) -> Tensor:
    return Tensor.of(np.array(np.broadcast_shapes(first.ints(), second.ints()), first.dtype))


@reads("ZEROS_LIKE")
def zeros_like(b: Builder, op: OperatorRecord, x: Tensor) -> ir.Value:
    return b.op("Expand", np.zeros((), x.dtype), x.shape)


@reads("RANGE")
def range_(b: Builder, op: OperatorRecord, start: Tensor, limit: Tensor, step: Tensor) -> ir.Value:
    return b.op("Range", *(each.real().reshape(()) for each in (start, limit, step)))
