"""Convolutions and pools get explicit kernel_shape, strides, dilations and pads."""

import onnx_ir as ir

from bittrue.graph.edit import attribute, dims, set_attributes

POOLS = ("AveragePool", "LpPool", "MaxPool")


def resolve(node: ir.Node) -> None:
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
