"""Standard operators, and forms of them, that become others and so need no rule in any later stage."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import Array, attribute, constant, dims, operand, producer, sole_consumer
from bittrue.graph.editor import Editor
from bittrue.graph.passes.contrib_ops.rules import number
from bittrue.graph.passes.einsum import einsum
from bittrue.graph.traits import RECURRENT, Rules

# A rule returns what takes the place of its node's outputs, or nothing if the node stays.
Results = Sequence[ir.Value]
_RULES = _rule = Rules[Callable[[Editor, ir.Node], Results]]()

REMOVED = ("AffineGrid", "Einsum", "LpNormalization", "Scatter")


def decompose(editor: Editor, node: ir.Node) -> bool:
    """Return True if `node` is gone."""
    if results := node.op_type in _RULES and _RULES[node.op_type](editor, node):
        editor.replace(node, *results)
    return bool(results)


@_rule("Einsum")
def _einsum(editor: Editor, node: ir.Node) -> Results:
    return [einsum(editor, node)]


@_rule("Scatter")
def _scatter(editor: Editor, node: ir.Node) -> Results:
    return [editor.op("ScatterElements", *node.inputs, axis=attribute(node, "axis", 0))]


@_rule("LpNormalization")
def _lp_normalization(editor: Editor, node: ir.Node) -> Results:
    """A norm of 0 gives zeros."""
    x, p, axes = node.inputs[0], attribute(node, "p", 2), editor.ints([attribute(node, "axis", -1)])
    if p not in (1, 2):
        raise ValueError(f"its p is {p}, and must be 1 or 2")
    total = editor.op("ReduceSum", editor.op("Abs", x) if p == 1 else editor.op("Mul", x, x), axes)
    norm = total if p == 1 else editor.op("Sqrt", total)
    is_zero = editor.op("Equal", norm, number(editor, 0, x))
    return [editor.op("Div", x, editor.op("Where", is_zero, number(editor, np.inf, x), norm))]


@_rule("AffineGrid")
def _affine_grid(editor: Editor, node: ir.Node) -> Results:
    theta, size = node.inputs[0], constant(node.inputs[1])
    if size is None or theta is None:
        return []
    editor.reserve(16 * int(size[2:].prod()), node)
    inset = 0 if attribute(node, "align_corners") else 1
    axes = [np.linspace(inset / n - 1, 1 - inset / n, n) for n in size[2:].tolist()]
    points = np.stack(np.broadcast_arrays(*np.meshgrid(*axes, indexing="ij")[::-1], 1), -1)
    rows = number(editor, points.reshape(-1, len(axes) + 1), theta)
    moved = editor.op("MatMul", rows, editor.transpose(theta, [0, 2, 1]))
    return [editor.reshape(moved, (-1, *points.shape[:-1], len(axes)))]


@_rule("Resize")
def _extrapolate(editor: Editor, node: ir.Node) -> Results:
    """A crop gives zeros outside the image, which commutes with scaling. Any other value is put in after."""
    x, value = node.inputs[0], attribute(node, "extrapolation_value")
    if not value or attribute(node, "coordinate_transformation_mode") != "tf_crop_and_resize":
        return []
    del node.attributes["extrapolation_value"]
    ones = editor.op("Expand", number(editor, 1, x), editor.ints(dims(x)))
    (zeros_outside,), (inside,) = editor.copy(node), editor.copy(node, ones)
    return [
        editor.op("Where", editor.cast(inside, ir.DataType.BOOL), zeros_outside, number(editor, value, x))
    ]


@_rule(*RECURRENT)
def _time_first(editor: Editor, node: ir.Node) -> Results:
    """ONNX Runtime, which calibrates, refuses a layout with the batch first."""
    if not attribute(node, "layout"):
        return []
    swap = [1, 0, 2]
    inputs = [editor.transpose(x, swap) if x and at in (0, 5, 6) else x for at, x in enumerate(node.inputs)]
    del node.attributes["layout"]
    name, node.name = node.name, editor.fresh(f"{node.name}>Transpose")
    layer = editor.node(node.op_type, inputs, node.attributes, str(name), outputs=len(node.outputs))
    layer.name = name
    return [editor.transpose(y, swap if at else [2, 0, 1, 3]) for at, y in enumerate(layer.outputs)]


@_rule("QuantizeLinear")
def _quantize_by_channel(editor: Editor, node: ir.Node) -> Results:
    """An activation has one scale, so one with several is divided by them first."""
    if (found := _by_channel(node)) is None:
        return []
    (scale, zero), one = found, editor.floats(1)
    steps = editor.op("Div", node.inputs[0], editor.floats(scale))
    if zero.min() != zero.max():
        steps, zero = editor.op("Add", editor.op("Round", steps), editor.floats(zero)), np.zeros_like(zero)
    return [editor.op("QuantizeLinear", steps, one, editor.constant(zero.flat[0], "zero", zero.dtype))]


@_rule("DequantizeLinear")
def _dequantize_by_channel(editor: Editor, node: ir.Node) -> Results:
    """A depthwise Conv takes the scales into those of its weights, and so stays in integers."""
    if (found := _by_channel(node)) is None:
        return []
    (scale, zero), one = found, editor.floats(1)
    if is_even := zero.min() == zero.max():
        common = editor.constant(zero.flat[0], "zero", zero.dtype)
        steps = editor.op("DequantizeLinear", node.inputs[0], one, common)
    else:
        steps = editor.op("Sub", editor.op("DequantizeLinear", node.inputs[0], one), editor.floats(zero))
    if zero.itemsize > 1 or not _scale_weights(editor, sole_consumer(node.outputs[0]), scale):
        return [editor.op("Mul", steps, editor.floats(scale))]
    if not is_even:  # int16 holds every channel around one zero point
        common = editor.constant(0, "zero", np.int16)
        steps = editor.op("DequantizeLinear", editor.op("QuantizeLinear", steps, one, common), one, common)
    node.outputs[0].name = editor.fresh(f"{node.outputs[0].name}.steps")
    return [steps]


def _by_channel(node: ir.Node) -> tuple[Array, Array] | None:
    """An activation's constant scales and zero points, if it has several, in shapes that broadcast to it."""
    x, scale, zero = node.inputs[0], constant(node.inputs[1]), constant(operand(node, 2))
    if (
        x is None
        or x.const_value is not None
        or scale is None
        or scale.size == 1
        or scale.dtype != np.float32
    ):
        return None
    if operand(node, 2) is None:
        given = x.dtype if node.op_type == "DequantizeLinear" else attribute(node, "output_dtype")
        zero = np.zeros(scale.shape, ir.DataType(given or ir.DataType.UINT8).numpy())
    if zero is None or zero.dtype.kind not in "iu":
        return None
    shape, axis, block = dims(x), attribute(node, "axis", 1) % len(dims(x)), attribute(node, "block_size")

    def spread(values: Array) -> Array:
        if block:
            return values.repeat(block, axis).take(range(shape[axis]), axis)
        return values.reshape(shape[axis], *[1] * (len(shape) - 1 - axis))

    return spread(scale), spread(zero)


def _scale_weights(editor: Editor, conv: ir.Node | None, scales: Array) -> bool:
    """Multiply the weights of a quantized depthwise Conv by its input channels' `scales`, if it is one."""
    if conv is None or conv.op_type != "Conv" or not (source := producer(conv.inputs[1], "DequantizeLinear")):
        return False
    weights, own, zero = (constant(operand(source, index)) for index in range(3))
    if weights is None or own is None or (zero is None and operand(source, 2)):
        return False
    by_output = own.size == 1 or (own.ndim == 1 and attribute(source, "axis", 1) % weights.ndim == 0)
    by_input = scales.shape == (attribute(conv, "group", 1), *[1] * (weights.ndim - 2))
    if not (by_output and by_input and weights.shape[1] == 1):
        return False
    both = own.ravel() * scales.ravel().repeat(len(weights) // scales.size)
    zeros = editor.constant(np.broadcast_to(0 if zero is None else zero, both.shape), "zero", weights.dtype)
    scaled = editor.op("DequantizeLinear", source.inputs[0], editor.floats(both), zeros, axis=0)
    conv.replace_input_with(1, scaled)
    return True
