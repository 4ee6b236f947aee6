"""BatchNormalization and constant Mul, Add, Sub and Div fold into the float layer before them."""

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import (
    Array,
    attribute,
    constant,
    dims,
    operand,
    per_channel,
    set_input,
    sole_consumer,
)
from bittrue.graph.editor import Editor


def fold_affine(editor: Editor) -> None:
    for node in editor.graph:
        if node.op_type not in ("Conv", "ConvTranspose", "Gemm"):
            continue
        weights, bias = constant(node.inputs[1]), constant(operand(node, 2))
        if weights is None or weights.dtype != np.float32 or (bias is None and operand(node, 2) is not None):
            continue
        if absorbed := absorb_affine(editor, node, bias, axis=1):
            scale, shift = absorbed
            editor.reserve(weights.nbytes, node)
            set_input(
                node, 1, editor.constant(_scaled(node, weights, scale), f"{node.name}.weight", np.float32)
            )
            set_input(node, 2, editor.constant(shift, f"{node.name}.bias", np.float32))


def absorb_affine(editor: Editor, node: ir.Node, bias: Array | None, axis: int) -> tuple[Array, Array] | None:
    """Remove the affine nodes after `node`, if any. Returns the scale and the bias that stand for them."""
    result, found = node.outputs[0], None
    scale = np.ones(dims(result)[axis])
    shift = np.zeros_like(scale) if bias is None else bias.astype(np.float64)
    while (after := sole_consumer(result)) is not None and (step := as_affine(after, result, axis)):
        scale, shift = found = scale * step[0], shift * step[0] + step[1]
        editor.absorb(node, after)
    return found


@np.errstate(all="ignore")
def as_affine(node: ir.Node, x: ir.Value | None, axis: int) -> tuple[Array, Array] | None:
    """The finite (scale, shift) for which `node` computes x * scale + shift."""
    first = node.inputs[0] is x
    if node.op_type == "BatchNormalization" and first and axis == 1 and not attribute(node, "training_mode"):
        found = [per_channel(value, dims(x)[1:2], axis=0) for value in node.inputs[1:]]
        gain, offset, mean, variance = found
        if gain is None or offset is None or mean is None or variance is None:
            return None
        scale = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        step = scale, offset - mean * scale
    elif node.op_type in ("Add", "Mul", "Sub") or (node.op_type == "Div" and first):
        if (other := per_channel(node.inputs[1 if first else 0], dims(x), axis)) is None:
            return None
        one, zero = np.ones_like(other), np.zeros_like(other)
        subtraction = (one, -other) if first else (-one, other)
        step = {"Add": (one, other), "Sub": subtraction, "Mul": (other, zero), "Div": (1 / other, zero)}[
            node.op_type
        ]
    else:
        return None
    return step if np.isfinite(np.array(step, np.float32)).all() else None


def _scaled(node: ir.Node, weights: Array, scale: Array) -> Array:
    grouped: Array
    if node.op_type != "ConvTranspose":
        grouped, factors = weights.reshape(len(scale), -1), scale[:, None]
    else:  # its weights are (inputs, outputs of one group, ...)
        groups = attribute(node, "group", 1)
        grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        factors = scale.reshape(groups, 1, -1, 1)
    return np.multiply(grouped, factors, out=np.empty(grouped.shape, np.float32)).reshape(weights.shape)
