"""Sizes on which ONNX's shape inference and ONNX Runtime disagree. We follow ONNX Runtime, the reference."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import Array, Editor, attribute, constant, dims, operand

_CROPS = "tf_crop_and_resize"
_ENDLESS = (np.iinfo(np.int32).max, np.iinfo(np.int64).max)


def restate(editor: Editor, node: ir.Node) -> bool:
    """Spell `node` so that all tools agree on its size, where that is possible. True if it is gone."""
    if node.op_type == "Slice":
        _endless_backwards(editor, node)
    return node.op_type == "Resize" and _scales_to_sizes(editor, node)


def disputed_shape(node: ir.Node) -> tuple[int, ...] | None:
    """The shape of the node's output, if inference may be off by one. It rounds at other steps."""
    if node.op_type == "Resize" and (scales := resize_scales(node)) is not None:
        return scaled(dims(node.inputs[0]), scales)
    operands = [array for value in node.inputs if (array := constant(value)) is not None]
    if node.op_type == "Range" and len(operands) == 3 and operands[0].dtype.kind == "f":
        start, limit, delta = (array.item() for array in operands)
        return (max(math.ceil((limit - start) / delta), 0),)
    return None


def resize_scales(node: ir.Node) -> Array | None:
    """The scale of every axis, if the Resize is given constant scales."""
    if (given := constant(operand(node, 2))) is None:
        return None
    scales = np.ones(len(dims(node.inputs[0])), np.float32)
    scales[list(attribute(node, "axes", range(len(scales))))] = given
    return scales


def scaled(shape: tuple[int, ...], scales: Array) -> tuple[int, ...]:
    """The product is rounded to float32, so 10 times 0.7 is 7. Inference finds 6.9999999, and so 6."""
    return tuple(int(np.float32(size) * scale) for size, scale in zip(shape, scales, strict=True))


def _scales_to_sizes(editor: Editor, node: ir.Node) -> bool:
    """A size stands for the scale new / old. Axes with any other scale are resized first, apart."""
    if (scales := resize_scales(node)) is None or attribute(node, "coordinate_transformation_mode") == _CROPS:
        return False
    old = dims(source := node.inputs[0])
    new = scaled(old, scales)
    if (np.array(old) * scales.astype(np.float64) >= new).all():
        return False
    others = np.where(np.array(new, np.float32) / np.array(old, np.float32) == scales, np.float32(1), scales)
    dropped = ("axes", "keep_aspect_ratio_policy")
    attributes = {name: each.value for name, each in node.attributes.items() if name not in dropped}
    if (others != 1).any():
        # ONNX Runtime only copies where the shape stays, and a second try at the same scales gains nothing.
        if scaled(old, others) in (old, new):
            return False
        factors = editor.constant(others, f"{node.name}.scales")
        source = editor.op("Resize", source, None, factors, **attributes)
    sizes = editor.constant(new, f"{node.name}.sizes", np.int64)
    editor.replace(node, editor.op("Resize", source, None, None, sizes, **attributes))
    return True


def _endless_backwards(editor: Editor, node: ir.Node) -> None:
    """The largest integer means "to the end" in either direction. Backwards, inference finds nothing."""
    ends, steps = constant(operand(node, 2)), constant(operand(node, 4))
    if ends is not None and steps is not None and (endless := np.isin(ends, _ENDLESS) & (steps < 0)).any():
        ends = np.where(endless, np.iinfo(ends.dtype).min, ends)
        node.replace_input_with(2, editor.constant(ends, f"{node.name}.ends"))
