"""A Pad of zeros before a Conv becomes part of the Conv's own padding."""

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import Array, Editor, attribute, constant, dims, operand, producer, set_attributes


def fold_pads(editor: Editor) -> None:
    for node in editor.graph:
        while node.op_type == "Conv" and (pad := producer(node.inputs[0], "Pad")) is not None:
            widths = _zero_widths(pad)
            if widths is None or widths[:, :2].any() or (widths < 0).any():
                break
            set_attributes(node, pads=(widths[:, 2:].ravel() + attribute(node, "pads")).tolist())
            node.replace_input_with(0, pad.inputs[0])


def _zero_widths(pad: ir.Node) -> Array | None:
    """The widths before and after each axis, if `pad` fills with zeros."""
    operands = [operand(pad, index) for index in (1, 2, 3)]
    amounts, fill, axes = map(constant, operands)
    if amounts is None or any(value is not None and value.const_value is None for value in operands):
        return None
    if attribute(pad, "mode", "constant") != "constant" or (fill is not None and fill.any()):
        return None
    widths = np.zeros((2, len(dims(pad.inputs[0]))), np.int64)
    widths[:, slice(None) if axes is None else axes] = amounts.reshape(2, -1)
    return widths
