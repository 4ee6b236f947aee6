"""Rules for the operators that carry a ragged axis along, or reshape it."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from bittrue.graph.axes import axis_map
from bittrue.graph.edit import attribute, constant, is_static, operand
from bittrue.graph.passes.selections.counts import (
    CountTable,
    Size,
    UnboundedError,
    broadcast,
    capacity,
    combine,
    same,
)
from bittrue.graph.passes.selections.scope import FLOAT, Scope, rule
from bittrue.graph.traits import ELEMENTWISE, GLOBAL_POOLS, POOLS, PRODUCTS, RESHAPES

# What a reduction does not notice.
_NEUTRAL = {"ArgMax": -np.inf, "ArgMin": np.inf, "ReduceMax": -np.inf, "ReduceMin": np.inf, "ReduceSum": 0}
_NORMALIZATIONS = tuple(f"{kind}Normalization" for kind in ("Batch", "Group", "Instance", "Layer"))
_ALONG = "it works along an axis whose size depends on the data"


@rule(*ELEMENTWISE)
def elementwise(s: Scope, node: ir.Node) -> None:
    shape = broadcast([s.shape(value) for value in node.inputs if value is not None])
    s.replace_ragged(node, s.copy(node), shape)


@rule("QuantizeLinear", "DequantizeLinear")
def convert(s: Scope, node: ir.Node) -> None:
    s.replace_ragged(node, s.copy(node), s.shape(node.inputs[0]))


@rule("Expand")
def expand(s: Scope, node: ir.Node) -> None:
    shape = broadcast([s.shape(node.inputs[0]), s.sizes(node.inputs[1])])
    s.replace_ragged(node, s.copy(node, node.inputs[0], _capacities(s, shape)), shape)


@rule("ConstantOfShape")
def constant_of_shape(s: Scope, node: ir.Node) -> None:
    shape, given = s.sizes(node.inputs[0]), attribute(node, "value")
    fill = s.floats(0) if given is None else s.constant(given.numpy().reshape(()), "fill")
    s.replace_ragged(node, [s.op("Expand", fill, _capacities(s, shape))], shape)


@rule("Range")
def range_(s: Scope, node: ir.Node) -> None:
    start, step = constant(node.inputs[0]), constant(node.inputs[2])
    if start is None or step is None or start.dtype.kind != "i":
        raise UnboundedError("its output's shape depends on the data")
    size = combine(lambda end: np.maximum(-((start - end) // step), 0), *s.sizes(node.inputs[1]))
    values = s.constant(start + step * np.arange(capacity(size)), "range", start.dtype)
    s.replace_ragged(node, [s.op("Reshape", values, s.ints([-1]))], [size])


@rule(*RESHAPES)
def reshape(s: Scope, node: ir.Node) -> None:
    old = s.shape(node.inputs[0])
    new = _reshaped(s, node, old)
    if not same(_product(old), _product(new)) or (_product(old) != 0 and _before(old) != _before(new)):
        raise UnboundedError("it mixes an axis whose size depends on the data with those before it")
    s.replace_ragged(node, [s.op("Reshape", node.inputs[0], _capacities(s, new), allowzero=1)], new)


def _reshaped(s: Scope, node: ir.Node, old: list[Size]) -> list[Size]:
    if node.op_type == "Flatten":
        axis = attribute(node, "axis", 1)
        return [_product(old[:axis]), _product(old[axis:])]
    if operand(node, 1) is None:
        return [size for size in old if size != 1]
    given = s.sizes(node.inputs[1])
    if node.op_type == "Squeeze":
        return [size for axis, size in enumerate(old) if axis not in given and axis - len(old) not in given]
    if node.op_type == "Unsqueeze":
        rank, rest = len(old) + len(given), iter(old)
        return [1 if axis in given or axis - rank in given else next(rest) for axis in range(rank)]
    new = [old[i] if n == 0 and not attribute(node, "allowzero") else n for i, n in enumerate(given)]
    if -1 in new:
        total, known = _product(old), _product([size for size in new if size != -1])
        varies = isinstance(known, CountTable)
        new[new.index(-1)] = capacity(total) // capacity(known) if varies else combine(_over, total, known)
    return new


@rule(*PRODUCTS, *POOLS, *GLOBAL_POOLS, *_NORMALIZATIONS)
@rule("CumSum", "GridSample", "LogSoftmax", "Resize", "Softmax", "Split", "Tile", "Transpose")
def along_other_axes(s: Scope, node: ir.Node) -> None:
    """As a detector's second stage runs its layers on each box."""
    results = s.copy(node)
    if not all(map(is_static, results)):
        raise UnboundedError("its output's shape depends on the data")
    shapes: list[list[Size]] = []
    for result in results:
        mapping, shape = axis_map(result.producer() or node, result), s.shape(result)
        for at, (axis, size) in ((at, s.ragged[x]) for at, x in enumerate(node.inputs) if x in s.ragged):
            label = mapping.labels[at][axis] if at in mapping.labels else None
            if label is None or label < 0 or label in mapping.mixed or any(mapping.margins.get(label, ())):
                raise UnboundedError(_ALONG)
            shape[label] = size
        shapes.append(shape)
    s.replace_ragged(node, results, *shapes)


@rule(*_NEUTRAL, "ReduceMean")
def reduce(s: Scope, node: ir.Node) -> None:
    x, shape = node.inputs[0], s.shape(node.inputs[0])
    if node.op_type.startswith("Arg"):
        given = [attribute(node, "axis", 0)]
    else:
        given = s.sizes(node.inputs[1]) if operand(node, 1) else []
        given = given or ([] if attribute(node, "noop_with_empty_axes") else list(range(len(shape))))
    axes = {capacity(axis) % len(shape) for axis in given}
    if any(isinstance(shape[axis], CountTable) for axis in axes):
        if (
            x is None
            or x.dtype != FLOAT
            or node.op_type not in _NEUTRAL
            or attribute(node, "select_last_index")
        ):
            raise UnboundedError(_ALONG)
        x = s.filled(x, _NEUTRAL[node.op_type])
    keep = attribute(node, "keepdims", 1)
    left = [1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes]
    s.replace_ragged(node, s.copy(node, x), left)


def _capacities(s: Scope, shape: Sequence[Size]) -> ir.Value:
    return s.ints(list(map(capacity, shape)))


def _product(shape: Sequence[Size]) -> Size:
    return combine(lambda *sizes: math.prod(sizes), *shape)


def _over(total: int, part: int) -> int:
    return total // part


def _before(shape: Sequence[Size]) -> Size | None:
    """How many separate runs of the ragged axis there are."""
    return next((_product(shape[:i]) for i, size in enumerate(shape) if isinstance(size, CountTable)), None)
