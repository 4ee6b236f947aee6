"""The operators whose results have a size that depends on the data.

Each stays as it is, and a Pad and a Slice after it bring its result to its capacity. The two tensors between
them are the only ones in a canonical graph whose shapes are not static: see `edit.at_most`.
"""

import numpy as np
import onnx_ir as ir

from bittrue.core.limits import MAX_CANDIDATES
from bittrue.graph.edit import (
    at_most,
    attribute,
    constant,
    dims,
    has_constant_operands,
    operand,
    slice_ranges,
    sole_consumer,
)
from bittrue.graph.passes.selections.counts import CountTable, Size, UnboundedError
from bittrue.graph.passes.selections.scope import FLOAT, INT64, Scope, rule


@rule("NonMaxSuppression")
def non_max_suppression(s: Scope, node: ir.Node) -> None:
    boxes, scores, most, overlap, threshold = (operand(node, index) for index in range(5))
    batch, classes, n = dims(scores)
    if dims(boxes) != (batch, n, 4):
        raise ValueError(f"its scores need boxes of the shape {[batch, n, 4]}")
    if any(value is not None and np.prod(dims(value)) != 1 for value in (most, overlap, threshold)):
        raise ValueError("each of its limits must be one number")
    if (limit := constant(overlap)) is not None and not 0 <= limit.item() <= 1:
        raise ValueError(f"its iou_threshold is {limit.item():g}, and must be from 0 to 1")
    if most is not None and most.const_value is None:
        raise UnboundedError("its max_output_boxes_per_class must be constant")
    if scores in s.ragged:
        if s.ragged[scores][0] != 2:
            raise UnboundedError("its batch or its classes depend on the data")
        scores, threshold = s.filled(scores, -np.inf), threshold or s.floats(-np.inf)
    elif boxes in s.ragged:
        raise UnboundedError("its inputs' shapes agree only for some data")
    each = 0 if (given := constant(most)) is None else min(given.item(), n)
    _bound(s, node, [boxes, scores, most, overlap, threshold], [batch * classes * each, 3], 0)


@rule("NonZero")
def non_zero(s: Scope, node: ir.Node) -> None:
    x = node.inputs[0]
    if x in s.found and not node.outputs[0].is_graph_output():  # exporters repeat it for each use of a mask
        s.bypass(node, s.found[x])
    elif result := _bound(s, node, [s.filled(x, 0)], [len(dims(x)), int(np.prod(dims(x)))], 1):
        s.found[x] = result


@rule("Compress")
def compress(s: Scope, node: ir.Node) -> None:
    (x, condition), axis, editor = node.inputs, attribute(node, "axis"), s.lazy
    if axis is None:
        x, axis = editor.op("Reshape", x, s.ints([-1])), 0
    places = editor.op("Squeeze", editor.op("NonZero", condition), s.ints([0]))
    editor.replace(node, editor.op("Gather", x, places, axis=axis))


def _bound(
    s: Scope, node: ir.Node, inputs: list[ir.Value | None], shape: list[int], axis: int
) -> ir.Value | None:
    """Returns the ragged result, or None if an earlier import has done the work."""
    most = shape[axis]
    if min(shape) < 1:
        raise UnboundedError("its result is always empty")
    if most > MAX_CANDIDATES:
        raise UnboundedError(f"it may select {most:,} elements, and the limit is {MAX_CANDIDATES:,}")
    pads = [most * (place == 2 + axis) for place in range(4)]
    if _is_padded(node.outputs[0], pads, shape, axis) and inputs[0] is node.inputs[0]:
        return None
    while inputs[-1] is None:
        inputs.pop()
    (found,) = s.copy(node, *inputs)
    longer = s.lazy.op("Pad", found, s.ints(pads), s.ints(-1))
    _declare(found, longer, shape, axis)
    result = s.op("Slice", longer, s.ints([0]), s.ints([most]), s.ints([axis]))

    first = s.cast(s.op("Gather", result, s.ints(0), axis=1 - axis), FLOAT)
    count = s.op("ReduceSum", s.op("Min", s.op("Add", first, s.floats(1)), s.floats(1)), keepdims=0)
    true: list[Size] = list(shape)
    true[axis] = CountTable(count, np.arange(most + 1))
    name, source, cut = node.name, found.producer(), result.producer()
    s.replace_ragged(node, [result], true)
    assert source is not None and cut is not None
    source.name, cut.name = name, source.name
    return result


def _declare(found: ir.Value, longer: ir.Value, shape: list[int], axis: int) -> None:
    for times, value in enumerate((found, longer), 1):
        value.dtype = INT64
        value.shape = ir.Shape([at_most(times * n, value) if i == axis else n for i, n in enumerate(shape)])


def _is_padded(found: ir.Value, pads: list[int], shape: list[int], axis: int) -> bool:
    """Whether all that reads `found` is our own Pad, and Slices of it that do not depend on its length."""
    pad = sole_consumer(found)
    if pad is None or pad.op_type != "Pad" or attribute(pad, "mode", "constant") != "constant":
        return False
    longer = pad.outputs[0]
    if [np.asarray(constant(v)).tolist() for v in pad.inputs[1:]] != [pads, -1] or longer.is_graph_output():
        return False
    readers = longer.consumers()
    if any(n.op_type != "Slice" or not has_constant_operands(n) for n in readers):
        return False
    longer.shape = ir.Shape(shape)
    shortest = list(map(slice_ranges, readers))
    _declare(found, longer, shape, axis)
    if shortest != list(map(slice_ranges, readers)):
        found.shape = longer.shape = None
    return longer.shape is not None
