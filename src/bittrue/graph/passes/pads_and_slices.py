"""Merges Pad and Slice nodes with their neighbours, so that less is copied and computed."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import (
    Array,
    attribute,
    constant,
    dims,
    has_constant_operands,
    operand,
    producer,
    set_attributes,
    set_input,
    slice_ranges,
)
from bittrue.graph.editor import Editor


def fuse_slices(editor: Editor) -> None:
    """A Slice of a Slice becomes one, so that nothing is copied twice."""
    for node in editor.graph:
        if node.op_type != "Slice" or (inner := producer(node.inputs[0], "Slice")) is None:
            continue
        axes = [
            range(first.start + first.step * then.start, first.start + first.step * then.stop, step)
            for first, then in zip(slice_ranges(inner), slice_ranges(node), strict=True)
            for step in [first.step * then.step]
        ]
        if not all(axes):
            continue
        node.replace_input_with(0, inner.inputs[0])
        _select(editor, node, axes)


def crop_convolutions(editor: Editor) -> None:
    """A Conv without padding computes only the pixels that the Slices after it take."""
    for node in editor.graph:
        if node.op_type != "Conv" or any(attribute(node, "pads")) or node.outputs[0].is_graph_output():
            continue
        result, readers = node.outputs[0], node.outputs[0].consumers()
        if not readers or any(
            reader.op_type != "Slice" or 0 in dims(reader.outputs[0]) for reader in readers
        ):
            continue
        taken = {reader: slice_ranges(reader) for reader in readers}
        needed = [
            range(
                min(min(side[0], side[-1]) for side in sides),
                max(max(side[0], side[-1]) for side in sides) + 1,
            )
            for sides in zip(*taken.values(), strict=True)
        ]
        needed[:2] = map(range, dims(result)[:2])
        if (shape := tuple(map(len, needed))) == dims(result):
            continue
        read = [*map(range, dims(node.inputs[0])[:2])]
        geometry = (attribute(node, name) for name in ("kernel_shape", "strides", "dilations"))
        for side, kernel, stride, dilation in zip(needed[2:], *geometry, strict=True):
            read.append(range(side[0] * stride, side[-1] * stride + (kernel - 1) * dilation + 1))
        editor.after(node)
        crop = editor.node("Slice", node.inputs[:1], {}, f"{node.name}>Slice")
        _select(editor, crop, read)
        crop.outputs[0].shape, crop.outputs[0].type = ir.Shape(map(len, read)), result.type
        editor.graph.insert_after(crop, node)
        node.replace_input_with(0, crop.outputs[0])
        result.name, result.shape = editor.fresh(f"{result.name}.cropped"), ir.Shape(shape)
        for reader, sides in taken.items():
            pairs = zip(sides, needed, strict=True)
            _select(editor, reader, [range(a.start - b.start, a.stop - b.start, a.step) for a, b in pairs])


def _select(editor: Editor, node: ir.Node, axes: Sequence[range]) -> None:
    before_first = np.iinfo(np.int64).min  # -1 would mean the last element
    operands = {
        "starts": [axis.start for axis in axes],
        "ends": [axis.stop if axis.stop >= 0 else before_first for axis in axes],
        "axes": range(len(axes)),
        "steps": [axis.step for axis in axes],
    }
    for index, (name, values) in enumerate(operands.items(), start=1):
        set_input(node, index, editor.constant(values, f"{node.name}.{name}", np.int64))


def fold_pads(editor: Editor) -> None:
    """A Pad of zeros before a Conv becomes part of the Conv's own padding."""
    for node in editor.graph:
        while node.op_type == "Conv" and (pad := producer(node.inputs[0], "Pad")) is not None:
            widths = _zero_widths(pad)
            if widths is None or widths[:, :2].any() or (widths < 0).any():
                break
            set_attributes(node, pads=(widths[:, 2:].ravel() + attribute(node, "pads")).tolist())
            node.replace_input_with(0, pad.inputs[0])


def _zero_widths(pad: ir.Node) -> Array | None:
    """The widths before and after each axis, if `pad` fills with zeros."""
    amounts, fill, axes = (constant(operand(pad, index)) for index in (1, 2, 3))
    if amounts is None or not has_constant_operands(pad):
        return None
    if attribute(pad, "mode", "constant") != "constant" or (fill is not None and fill.any()):
        return None
    widths = np.zeros((2, len(dims(pad.inputs[0]))), np.int64)
    widths[:, slice(None) if axes is None else axes] = amounts.reshape(2, -1)
    return widths
