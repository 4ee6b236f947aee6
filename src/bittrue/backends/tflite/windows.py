"""Pools, reductions and resizing."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.backends.tflite.builder import Builder, name_of, writes
from bittrue.backends.tflite.moves import padded
from bittrue.backends.tflite.operators import BUILTIN_FOR, INT64, SAME, VALID
from bittrue.backends.tflite.tensors import Tensor, View, channels_last
from bittrue.compiler.lowering.builder import UnsupportedError, required
from bittrue.compiler.lowering.resize import ROUNDINGS, coordinates, scales_of
from bittrue.compiler.lowering.window import Window
from bittrue.graph.edit import Array, attribute, dims, operand

NHWC = channels_last(4)


def as_image(x: View) -> View:
    """A signal is an image of height 1."""
    return x.reshaped((*x.shape[:2], *[1] * (4 - len(x.shape)), *x.shape[2:]))


def padded_for(b: Builder, x: Tensor, window: Window, fill: float | None = 0) -> tuple[Tensor, int]:
    """`x` and the padding mode that give the window's padding. With no `fill`, it must be TFLite's own."""
    totals = [
        max((-(-size // stride) - 1) * stride + window.extent(axis) - size, 0)
        for axis, (size, stride) in enumerate(zip(x.shape[1:3], window.strides, strict=True))
    ]
    if not any(window.pads):
        return x, VALID
    counts = [
        (size + sum(window.pads[axis::2]) - window.extent(axis)) // window.strides[axis] + 1
        for axis, size in enumerate(x.shape[1:3])
    ]
    whole = [-(-size // stride) for size, stride in zip(x.shape[1:3], window.strides, strict=True)]
    if counts == whole and list(window.pads[:2]) == [total // 2 for total in totals]:
        return x, SAME
    if fill is None:
        raise UnsupportedError("it leaves its padding out of the average, and TFLite's padding differs")
    return padded(b, x, [(0, 0), window.pads[0::2], window.pads[1::2], (0, 0)], fill), VALID


@writes("MaxPool", "AveragePool")
def pool(b: Builder, node: ir.Node) -> None:
    window, x = Window.of(node), as_image(b.view(node.inputs[0]))
    if window.dilations != (1, 1) or attribute(node, "ceil_mode") or len(node.outputs) > 1:
        raise UnsupportedError("TFLite's has no dilation, ceil_mode or indices")
    averages = node.op_type == "AveragePool"
    if averages and window.kernel == x.shape[2:] and not any(window.pads):
        return _reduce(b, node, "MEAN", x, [2, 3])  # unlike a pool, it has a scale of its own
    step = b.step(BUILTIN_FOR[node.op_type], node, [x])
    source = b.operand(x, step, NHWC)
    if averages and attribute(node, "count_include_pad"):
        source, padding = padded(b, source, [(0, 0), window.pads[0::2], window.pads[1::2], (0, 0)], 0), VALID
    else:
        source, padding = padded_for(b, source, window, None if averages else -math.inf)
    return b.finish(
        step,
        [source],
        NHWC,
        (*x.shape[:2], *(1, *dims(step.value)[2:])[-2:]),
        padding=padding,
        strideH=window.strides[0],
        strideW=window.strides[1],
        filterHeight=window.kernel[0],
        filterWidth=window.kernel[1],
    )


@writes("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, node: ir.Node) -> None:
    x, code = b.view(node.inputs[0]), "MEAN" if node.op_type == "GlobalAveragePool" else "REDUCE_MAX"
    _reduce(b, node, code, x, [*range(2, len(x.shape))])


@writes("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
def reduction(b: Builder, node: ir.Node) -> None:
    x = b.view(node.inputs[0])
    axes = (required(node, 1, "axes") % len(x.shape)).tolist() if operand(node, 1) else []
    if not axes and attribute(node, "noop_with_empty_axes"):
        b.views[node.outputs[0]] = x
    else:
        _reduce(b, node, BUILTIN_FOR[node.op_type], x, axes or [*range(len(x.shape))])


def _reduce(b: Builder, node: ir.Node, code: str, x: View, axes: list[int]) -> None:
    step, order = b.step(code, node, [x]), x.order()
    stored = Tensor.indices(f"{node.name}.axes", sorted(map(order.index, axes)))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    b.finish(step, [b.operand(x, step, order), stored], order, shape, keepDims=True)


@writes("ArgMax")
def arg_max(b: Builder, node: ir.Node) -> None:
    if attribute(node, "select_last_index"):
        raise UnsupportedError("TFLite's takes the first of equal values")
    x, out = b.view(node.inputs[0]), node.outputs[0]
    axis = attribute(node, "axis", 0) % len(x.shape)
    others = [each for each in x.order() if each != axis]
    source = b.arranged(
        x if not x.quantization or x.quantization.bits == 8 else b.converted(x, None), [*others, axis]
    )
    result = Tensor(name_of(out), source.shape[:-1], np.dtype(np.int64))
    b.add("ARG_MAX", [source, Tensor.indices(f"{node.name}.axis", len(others))], result, outputType=INT64)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    b.views[out] = View.of(result, shape, [*others, axis]).reshaped(dims(out))


@writes("Resize")
def resize(b: Builder, node: ir.Node) -> None:
    x, shape, mode = b.view(node.inputs[0]), dims(node.outputs[0]), attribute(node, "mode", "nearest")
    if shape == x.shape:
        b.views[node.outputs[0]] = x
        return
    order = next(
        (
            each
            for each in (NHWC, (0, 1, 2, 3))
            if len(shape) == 4 and all(shape[a] == x.shape[a] for a in each[::3])
        ),
        None,
    )
    scales = scales_of(node, x.shape, shape)
    if (
        order is None
        or mode not in ("nearest", "linear")
        or (attribute(node, "antialias") and scales.min() < 1)
    ):
        raise UnsupportedError("TFLite resizes only an image's height and width, by nearest or linear")
    places = [coordinates(node, x.shape[a], shape[a], scales[a]).clip(0, x.shape[a] - 1) for a in order[1:3]]
    if mode == "nearest":
        places = [*map(ROUNDINGS[attribute(node, "nearest_mode", "round_prefer_floor")], places)]
    for corners, centres in ((False, False), (True, False), (False, True)):
        own = [_sampled(x.shape[a], shape[a], mode, corners=corners, centres=centres) for a in order[1:3]]
        if all(np.allclose(*pair, rtol=0, atol=1e-3) for pair in zip(own, places, strict=True)):
            step = b.step("RESIZE_NEAREST_NEIGHBOR" if mode == "nearest" else "RESIZE_BILINEAR", node, [x])
            size = Tensor.indices(f"{node.name}.size", [shape[axis] for axis in order[1:3]])
            b.finish(
                step, [b.operand(x, step, order), size], order, alignCorners=corners, halfPixelCenters=centres
            )
            return
    raise UnsupportedError("none of TFLite's modes samples at its coordinates")


def _sampled(old: int, new: int, mode: str, *, corners: bool, centres: bool) -> Array:
    """Where TFLite's kernels read, in their float32."""
    scale = np.float32(old - 1) / (new - 1) if corners and new > 1 else np.float32(old) / new
    at: Array = (np.arange(new, dtype=np.float32) + (0.5 if centres else 0)) * scale
    if mode == "nearest":
        return np.floor(at + 0.5 if corners else at).clip(0, old - 1)
    return (at - 0.5 if centres else at).clip(0, old - 1)
