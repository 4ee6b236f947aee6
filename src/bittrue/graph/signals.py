"""Recurrent layers and Fourier transforms get the sizes that they may leave out, which inference needs."""

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import Editor, attribute, constant, dims, operand, set_attributes, set_input

RECURRENT = ("GRU", "LSTM", "RNN")


def resolve(editor: Editor, node: ir.Node) -> bool:
    """Return True if other nodes took this one's place."""
    if node.op_type in RECURRENT:
        set_attributes(node, hidden_size=attribute(node, "hidden_size") or dims(operand(node, 2))[-1])
    elif node.op_type == "STFT" and len(shape := dims(signal := node.inputs[0])) == 2 and signal:
        # PyTorch leaves out a real signal's last axis, and ONNX Runtime lets it.
        operands = editor.reshape(signal, (*shape, 1)), *node.inputs[1:]
        editor.replace(node, editor.op("STFT", *operands, onesided=attribute(node, "onesided")))
        return True
    elif node.op_type == "STFT":
        set_attributes(node, onesided=attribute(node, "onesided", 1))
        window, samples = operand(node, 2), dims(node.inputs[0])[1]
        if operand(node, 3) is None:
            length = dims(window)[0] if window else samples
            set_input(node, 3, editor.constant(length, f"{node.name}.length", np.int64))
        hop, frame = (constant(node.inputs[index]) for index in (1, 3))
        if hop is not None and frame is not None and not (hop.item() > 0 and 0 < frame.item() <= samples):
            raise ValueError(f"it needs a positive step, and a frame of 1 to {samples} samples")
    return False
