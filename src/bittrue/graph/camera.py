"""Moves an input's preprocessing into the graph, so that it takes a camera's bytes."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from bittrue.graph.editor import Editor
from bittrue.graph.importer import load


def take_pixels(
    model: ir.Model,
    pixels_shape: tuple[int, ...],
    *,
    channels_first: bool,
    swap_colours: bool,
    mean: Sequence[float],
    std: Sequence[float],
) -> ir.Model:
    """Return a canonical model whose one input is uint8 pixels of shape (batch, height, width, channels).

    The new nodes do in float32 what a recipe does, so the rest of the model sees the very same values.
    Scaling the first layer's weights instead would change its rounding, and what its padding means.
    """
    model = model.clone()
    graph, editor = model.graph, Editor(model.graph)
    old = graph.inputs[0]
    assert old.dtype is not None and old.shape is not None
    x = pixels = ir.val(old.name, ir.DataType.UINT8, pixels_shape)
    users = old.uses()
    graph.inputs[0] = pixels

    editor.after(None)
    if swap_colours:
        x = editor.op("Gather", x, editor.constant([2, 1, 0], "colour_order", np.int64), axis=3)
    if channels_first:
        x = editor.op("Transpose", x, perm=[0, 3, 1, 2])
    if old.dtype != ir.DataType.UINT8 or any(mean) or set(std) != {1}:
        x = editor.cast(x, ir.DataType.FLOAT)
    for op_type, name, values, neutral in (("Sub", "mean", mean, 0), ("Div", "std", std, 1)):
        if set(values) != {neutral}:
            shape = () if len(set(values)) == 1 else (3, 1, 1) if channels_first else (3,)
            x = editor.op(op_type, x, editor.constant(np.resize(values, shape), name, np.float32))
    if old.dtype.is_integer() and set(std) != {1}:
        x = editor.op("Round", x)
    x = editor.cast(x, old.dtype)
    if len(old.shape) != len(pixels_shape):
        x = editor.reshape(x, old.shape.numpy())
    for user, index in users:
        user.replace_input_with(index, x)
    return load(model)
