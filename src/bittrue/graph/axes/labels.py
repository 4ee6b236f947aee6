"""How each operator's result lines up with its operands, in the manner of an einsum's subscripts."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import (
    Array,
    attribute,
    constant,
    dims,
    has_constant_operands,
    operand,
    permutation,
    slice_ranges,
)
from bittrue.graph.traits import (
    ARG_REDUCTIONS,
    ELEMENTWISE,
    GLOBAL_POOLS,
    POOLS,
    RECURRENT,
    REDUCTIONS,
    Rules,
)

# For each axis of an operand: the result's axis that it runs along, a negative number if the operator
# consumes it, or None if nothing is known. Axes that are consumed together have one number.
Labels = tuple[int | None, ...]


@dataclass(frozen=True)
class AxisMap:
    labels: Mapping[int, Labels]  # by the operand's position
    mixed: Collection[int] = ()  # the result's axes along which one position reads others
    margins: Mapping[int, tuple[int, int]] = field(default_factory=dict)  # added before and after an axis


class Pick(NamedTuple):
    """Constant indices into one axis of the data."""

    indices: Array
    axis: int  # the first of the result's axes that they lie along


Rule = Callable[[ir.Node, ir.Value], AxisMap]
OPERATORS = _rule = Rules[Rule]()


def axis_map(node: ir.Node, result: ir.Value) -> AxisMap:
    rule = None if node.domain else OPERATORS.get(node.op_type)
    return rule(node, result) if rule else AxisMap({})


def picks_of(node: ir.Node) -> dict[int, Pick]:
    """By the axis of the data, for a Slice or a Gather whose indices are constants."""
    if node.op_type not in ("Gather", "GatherND", "Slice") or not has_constant_operands(node):
        return {}
    if node.op_type == "Slice":
        return {axis: Pick(np.array(taken, int), axis) for axis, taken in enumerate(slice_ranges(node))}
    shape, indices = dims(node.inputs[0]), np.asarray(constant(node.inputs[1]), int)
    if node.op_type == "Gather":
        axis = _axis(node, 0)
        return {axis: Pick(indices % max(shape[axis], 1), axis)}
    columns = enumerate(np.moveaxis(indices, -1, 0), attribute(node, "batch_dims", 0))
    return {axis: Pick(np.asarray(column % max(shape[axis], 1)), 0) for axis, column in columns}


def _rank(value: ir.Value | None) -> int:
    return len(dims(value))


def _axis(node: ir.Node, default: int) -> int:
    return int(attribute(node, "axis", default) % _rank(node.inputs[0]))


def _same(value: ir.Value | None) -> Labels:
    return tuple(range(_rank(value)))


def _broadcast(node: ir.Node, result: ir.Value) -> dict[int, Labels]:
    rank = _rank(result)
    return {at: tuple(range(rank - _rank(x), rank)) for at, x in enumerate(node.inputs) if x is not None}


def _without(node: ir.Node, result: ir.Value, axes: Collection[int]) -> AxisMap:
    rank = _rank(node.inputs[0])
    kept = (
        iter(axis for axis in range(rank) if axis not in axes) if _rank(result) == rank else iter(range(rank))
    )
    return AxisMap({0: tuple(~axis if axis in axes else next(kept) for axis in range(rank))})


@_rule(*ELEMENTWISE)
def _elementwise(node: ir.Node, result: ir.Value) -> AxisMap:
    return AxisMap(_broadcast(node, result))


@_rule("Expand")
def _expand(node: ir.Node, result: ir.Value) -> AxisMap:
    return AxisMap({0: _broadcast(node, result)[0]})


@_rule("QuantizeLinear", "DequantizeLinear")
def _convert(node: ir.Node, result: ir.Value) -> AxisMap:
    labels = {0: _same(result)}
    for at, value in enumerate(node.inputs[1:], 1):
        if value is not None and not attribute(node, "block_size"):
            labels[at] = (_axis(node, 1),) if _rank(value) == 1 else ()
    return AxisMap(labels, [_axis(node, 1)] if attribute(node, "block_size") else ())


@_rule("DynamicQuantizeLinear")
def _dynamic(node: ir.Node, result: ir.Value) -> AxisMap:
    every = range(_rank(node.inputs[0]))
    return AxisMap({0: tuple(every)}, every) if result is node.outputs[0] else _without(node, result, every)


@_rule("Transpose")
def _transpose(node: ir.Node, result: ir.Value) -> AxisMap:
    return AxisMap({0: tuple(np.argsort(permutation(node)).tolist())})


@_rule("Split", "Tile", "DepthToSpace", "SpaceToDepth")
def _unchanged_axes(node: ir.Node, result: ir.Value) -> AxisMap:
    pairs = enumerate(zip(dims(node.inputs[0]), dims(result), strict=True))
    return AxisMap({0: tuple(axis if old == new else None for axis, (old, new) in pairs)})


@_rule("Resize")
def _resize(node: ir.Node, result: ir.Value) -> AxisMap:
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    scales = constant(operand(node, 2))
    scaled = () if scales is None else np.array(attribute(node, "axes", _same(result)))[scales != 1]
    mapping = _unchanged_axes(node, result)
    return AxisMap({} if crops else mapping.labels, [axis % _rank(result) for axis in scaled])


@_rule("Concat")
def _concat(node: ir.Node, result: ir.Value) -> AxisMap:
    """Along the joined axis, only the last part goes on."""
    axis, last = _axis(node, 0), len(node.inputs) - 1
    earlier = tuple(None if each == axis else each for each in _same(result))
    before = dims(result)[axis] - dims(node.inputs[last])[axis]
    return AxisMap({**dict.fromkeys(range(last), earlier), last: _same(result)}, margins={axis: (before, 0)})


@_rule("Pad")
def _pad(node: ir.Node, result: ir.Value) -> AxisMap:
    amounts, axes = constant(operand(node, 1)), constant(operand(node, 3))
    if amounts is None:
        return AxisMap({})
    padded = range(_rank(result)) if axes is None else (axes % _rank(result)).tolist()
    margins = dict(zip(padded, map(tuple, amounts.reshape(2, -1).T.tolist()), strict=True))
    return AxisMap({0: _same(result)}, margins=margins)


@_rule("Slice")
def _slice(node: ir.Node, result: ir.Value) -> AxisMap:
    return AxisMap({0: tuple(~axis for axis in range(_rank(result)))})


@_rule("Gather")
def _gather(node: ir.Node, result: ir.Value) -> AxisMap:
    axis, rank = _axis(node, 0), _rank(node.inputs[1])
    data = (*range(axis), ~axis, *range(axis + rank, _rank(result)))
    return AxisMap({0: data, 1: tuple(range(axis, axis + rank))})


@_rule("GatherElements")
def _gather_elements(node: ir.Node, result: ir.Value) -> AxisMap:
    axis, kept = _axis(node, 0), _unchanged_axes(node, result).labels[0]
    return AxisMap({0: (*kept[:axis], ~axis, *kept[axis + 1 :]), 1: _same(result)})


@_rule("GatherND")
def _gather_nd(node: ir.Node, result: ir.Value) -> AxisMap:
    first, (*rows, depth) = attribute(node, "batch_dims", 0), dims(node.inputs[1])
    data = (*range(first), *(~axis for axis in range(first, first + depth)), *range(len(rows), _rank(result)))
    return AxisMap({0: data, 1: (*range(len(rows)), None)})


@_rule("MatMul")
def _matmul(node: ir.Node, result: ir.Value) -> AxisMap:
    left, right = map(_rank, node.inputs)
    last = _rank(result) - 1
    outer = _rank(result) - (left > 1) - (right > 1)
    return AxisMap(
        {
            0: (*range(outer - left + 2, outer), outer, -1) if left > 1 else (-1,),
            1: (*range(outer - right + 2, outer), -1, last) if right > 1 else (-1,),
        }
    )


@_rule("Gemm")
def _gemm(node: ir.Node, result: ir.Value) -> AxisMap:
    left = (-1, 0) if attribute(node, "transA") else (0, -1)
    right = (1, -1) if attribute(node, "transB") else (-1, 1)
    return AxisMap(_broadcast(node, result) | {0: left, 1: right})


@_rule("Conv", *POOLS)
def _window(node: ir.Node, result: ir.Value) -> AxisMap:
    if result is not node.outputs[0]:
        return AxisMap({})
    strides, pads = attribute(node, "strides"), attribute(node, "pads")
    spatial = [axis if stride == 1 else None for axis, stride in enumerate(strides, 2)]
    wide = [axis for axis, size in enumerate(attribute(node, "kernel_shape"), 2) if size > 1]
    margins = dict(enumerate(zip(pads, pads[len(strides) :], strict=False), 2))
    return AxisMap({0: (0, None if node.op_type == "Conv" else 1, *spatial)}, wide, margins)


@_rule("ConvTranspose", "STFT", "GroupNormalization")
def _by_sample(node: ir.Node, result: ir.Value) -> AxisMap:
    return AxisMap({0: (0, *[None] * (_rank(node.inputs[0]) - 1))})


@_rule("GridSample")
def _grid_sample(node: ir.Node, result: ir.Value) -> AxisMap:
    pixels = range(2, _rank(result))
    return AxisMap({0: (0, 1, *(~axis for axis in pixels)), 1: (0, *pixels, None)})


@_rule("DFT")
def _dft(node: ir.Node, result: ir.Value) -> AxisMap:
    given = constant(operand(node, 2))
    axis = (-2 if given is None else given.item()) % _rank(result)
    return AxisMap({0: (*(None if each == axis else each for each in _same(result)[:-1]), None)})


@_rule("BatchNormalization", "InstanceNormalization", "LRN")
def _by_channel(node: ir.Node, result: ir.Value) -> AxisMap:
    mixed = {"InstanceNormalization": range(2, _rank(result)), "LRN": range(1, 2)}.get(node.op_type, ())
    labels = {0: _same(result), **dict.fromkeys(range(1, len(node.inputs)), (1,))}
    return AxisMap(labels if result is node.outputs[0] else {}, mixed)


@_rule("LayerNormalization")
def _layer_norm(node: ir.Node, result: ir.Value) -> AxisMap:
    axes = range(_axis(node, -1), _rank(result))
    return (
        AxisMap(_broadcast(node, result), axes) if result is node.outputs[0] else _without(node, result, axes)
    )


@_rule("Softmax", "LogSoftmax", "LpNormalization")
def _along_axis(node: ir.Node, result: ir.Value) -> AxisMap:
    return AxisMap({0: _same(result)}, [_axis(node, -1)])


@_rule("CumSum")
def _cumsum(node: ir.Node, result: ir.Value) -> AxisMap:
    axis = constant(node.inputs[1])
    return AxisMap({}) if axis is None else AxisMap({0: _same(result)}, [axis.item() % _rank(result)])


@_rule(*ARG_REDUCTIONS, "TopK")
def _choice(node: ir.Node, result: ir.Value) -> AxisMap:
    return _without(node, result, [_axis(node, -1 if node.op_type == "TopK" else 0)])


@_rule(*REDUCTIONS)
def _reduce(node: ir.Node, result: ir.Value) -> AxisMap:
    rank, given = _rank(node.inputs[0]), operand(node, 1)
    if (axes := np.zeros(0) if given is None else constant(given)) is None:
        return AxisMap({})
    every = not axes.size and not attribute(node, "noop_with_empty_axes")
    return _without(node, result, range(rank) if every else [int(at) % max(rank, 1) for at in axes.flat])


@_rule(*GLOBAL_POOLS)
def _global_pool(node: ir.Node, result: ir.Value) -> AxisMap:
    return _without(node, result, range(2, _rank(result)))


@_rule(*RECURRENT)
def _recurrent(node: ir.Node, result: ir.Value) -> AxisMap:
    time, batch = (0, 2) if result is node.outputs[0] else (-1, 1)
    x, state = (time, batch, None), (None, batch, None)
    labels = {0: x, 4: (batch,), 5: state, 6: state}
    return AxisMap({at: each for at, each in labels.items() if operand(node, at) is not None}, [time])
