"""Makes explicit what a node leaves to defaults, or what tools disagree on, as ONNX Runtime reads it."""

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import attribute, constant, dims, operand, set_attributes, set_input
from bittrue.graph.editor import Editor
from bittrue.graph.shapes import resize_scales, scaled
from bittrue.graph.traits import POOLS, RECURRENT

_CROPS = "tf_crop_and_resize"
_ENDLESS = (np.iinfo(np.int32).max, np.iinfo(np.int64).max)


def resolve_window(node: ir.Node) -> None:
    """Convolutions and pools get explicit kernel_shape, strides, dilations and pads."""
    if node.op_type not in ("Conv", "ConvTranspose", *POOLS):
        return
    sizes = dims(node.inputs[0])[2:]
    rank = len(sizes)
    kernel = list(attribute(node, "kernel_shape", ()) if node.op_type in POOLS else dims(node.inputs[1])[2:])
    strides = list(attribute(node, "strides") or [1] * rank)
    dilations = list(attribute(node, "dilations") or [1] * rank)
    if not rank or len(kernel) != rank or min(*kernel, *strides, *dilations, attribute(node, "group", 1)) < 1:
        raise ValueError("it needs a positive kernel size, stride and dilation for each spatial axis")
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    axes = list(zip(sizes, spans, strides, strict=True))

    mode = attribute(node, "auto_pad") or "NOTSET"
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad is {mode!r}")
    pads = list((mode == "NOTSET" and attribute(node, "pads")) or [0] * 2 * rank)
    if node.op_type == "ConvTranspose":
        pads = _transposed_pads(node, axes, mode) or pads
    elif mode.startswith("SAME"):
        pads = _halve(
            [max((-(-size // step) - 1) * step + span - size, 0) for size, span, step in axes], mode
        )
    elif attribute(node, "ceil_mode"):
        pads = _without_ceil_mode(node, axes, kernel, pads)
    if node.op_type != "ConvTranspose" and not attribute(node, "ceil_mode"):
        for axis, (size, span, _) in enumerate(axes):
            if size + pads[axis] + pads[rank + axis] < span:
                raise ValueError("its window is larger than its padded input")
    if mode.startswith("SAME"):
        set_attributes(node, ceil_mode=None)
    set_attributes(node, auto_pad=None, kernel_shape=kernel, strides=strides, dilations=dilations, pads=pads)


def _halve(totals: list[int], mode: str) -> list[int]:
    begins = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
    return begins + [total - begin for total, begin in zip(totals, begins, strict=True)]


def _transposed_pads(node: ir.Node, axes: list[tuple[int, int, int]], mode: str) -> list[int] | None:
    if "output_shape" in node.attributes:
        wanted = list(node.attributes.pop("output_shape").as_ints())[-len(axes) :]
    elif mode.startswith("SAME"):
        wanted = [size * step for size, _, step in axes]
    else:
        return None
    extras = attribute(node, "output_padding") or [0] * len(axes)
    totals = [
        (size - 1) * step + span + extra - out
        for (size, span, step), extra, out in zip(axes, extras, wanted, strict=True)
    ]
    set_attributes(node, output_padding=[e - min(t, 0) for e, t in zip(extras, totals, strict=True)])
    return _halve([max(total, 0) for total in totals], mode)


def _without_ceil_mode(
    node: ir.Node, axes: list[tuple[int, int, int]], kernel: list[int], pads: list[int]
) -> list[int]:
    """Pad the end instead, where that means the same: tools disagree on ceil_mode's last window."""
    begins, ends = pads[: len(axes)], pads[len(axes) :]
    wider = []
    for (size, span, step), begin, end in zip(axes, begins, ends, strict=True):
        last = -(-(size + begin + end - span) // step) * step
        if last >= size + begin:  # a window may not start in the padding
            last -= step
        wider.append(max(end, last + span - size - begin))
    too_wide = any(end >= size for end, size in zip(wider, kernel, strict=True))  # for ONNX Runtime
    if wider != ends and (attribute(node, "count_include_pad") or too_wide):
        return pads
    set_attributes(node, ceil_mode=None)
    return begins + wider


def resolve_signal(editor: Editor, node: ir.Node) -> bool:
    """Recurrent layers and STFT get the sizes that they may leave out. True if `node` is gone."""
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


def resolve_size(editor: Editor, node: ir.Node) -> bool:
    """Write `node` so that ONNX's inference gives the size that ONNX Runtime does. True if it is gone."""
    if node.op_type == "Slice":
        _endless_backwards(editor, node)
    return node.op_type == "Resize" and _scales_to_sizes(editor, node)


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
