"""Pools and reductions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.backends.tflite.builder import Builder, name_of, writes
from bittrue.backends.tflite.moves import padded
from bittrue.backends.tflite.tensors import NHWC, Quantization, Tensor, View
from bittrue.compiler.lowering.builder import UnsupportedError, required
from bittrue.compiler.lowering.window import Window
from bittrue.core.tflite.operators import BUILTIN_FOR, SAME, VALID
from bittrue.graph.edit import Array, attribute, dims, operand

_PADDED_STRIDE = 3  # the longest that an Ethos-U55 takes with SAME padding


def as_image(x: View) -> View:
    """A signal is an image of height 1."""
    return x.reshaped((*x.shape[:2], *[1] * (4 - len(x.shape)), *x.shape[2:]))


def is_same(sizes: Sequence[int], counts: Sequence[int], window: Window) -> bool:
    """Whether TFLite's SAME padding gives these `counts` of outputs, from windows that start as ours do."""
    return all(
        count == -(-size // stride)
        and before == max((count - 1) * stride + window.extent(axis) - size, 0) // 2
        for axis, (size, count, stride, before) in enumerate(
            zip(sizes, counts, window.strides, window.pads[:2], strict=True)
        )
    )


def padded_for(
    b: Builder, x: Tensor, window: Window, counts: Sequence[int], fill: float, *, same: bool = True
) -> tuple[Tensor, int]:
    """`x` and the padding mode that give `counts` outputs along its height and width."""
    widths = [
        (before, max((count - 1) * stride + window.extent(axis) - size - before, 0))
        for axis, (size, count, stride, before) in enumerate(
            zip(x.shape[1:3], counts, window.strides, window.pads[:2], strict=True)
        )
    ]
    if (
        np.any(widths)
        and same
        and is_same(x.shape[1:3], counts, window)
        and max(window.strides) <= _PADDED_STRIDE
    ):
        return x, SAME
    return padded(b, x, [(0, 0), *widths, (0, 0)], fill), VALID


@writes("MaxPool", "AveragePool")
def pool(b: Builder, node: ir.Node) -> None:
    window, x = Window.of(node), as_image(b.view(node.inputs[0]))
    if window.dilations != (1, 1) or len(node.outputs) > 1:
        raise UnsupportedError("TFLite's has no dilation and gives no indices")
    counts, averages = (1, *dims(node.outputs[0])[2:])[-2:], node.op_type == "AveragePool"
    inside = _covered(x.shape[2:], counts, window, with_padding=False)
    divisors = _covered(x.shape[2:], counts, window, with_padding=attribute(node, "count_include_pad"))
    if averages and inside.size == 1 and inside == divisors == math.prod(x.shape[2:]):
        return _reduce(b, node, "MEAN", x, [2, 3])  # unlike a pool, it has a scale of its own
    step, shape = b.step(BUILTIN_FOR[node.op_type], node, [x]), (*x.shape[:2], *counts)
    # TFLite's own padding stays out of the average, and explicit padding is in it.
    same, fill = ((inside == divisors).all(), 0) if averages else (True, -math.inf)
    source, padding = padded_for(b, b.operand(x, step, NHWC), window, counts, fill, same=same)
    options: dict[str, Any] = {"padding": padding, "strideH": window.strides[0], "strideW": window.strides[1]}
    options |= {"filterHeight": window.kernel[0], "filterWidth": window.kernel[1]}
    factors = math.prod(window.kernel) / divisors[None, :, :, None]
    if not averages or padding == SAME or (factors == 1).all():
        return b.finish(step, [source], NHWC, shape, **options)
    means = b.add(step.code, [source], source.like(str(node.name), [shape[axis] for axis in NHWC]), **options)
    own = None
    if step.quantization:  # with 1 on a step, so that only the border is rounded again
        own = Quantization.over(0, float(factors.max()), step.quantization.bits)
        own = own._replace(scale=1 / math.floor(1 / own.scale))
    inputs = [means, Tensor.constant(f"{node.name}.factors", factors, own)]
    return b.finish(replace(step, code="MUL"), inputs, NHWC, shape)


def _covered(sizes: Sequence[int], counts: Sequence[int], window: Window, *, with_padding: bool) -> Array:
    """How many values each window of a pool holds."""
    lengths = []
    for axis, (size, count) in enumerate(zip(sizes, counts, strict=True)):
        before, after = window.pads[axis::2]
        starts = np.arange(count) * window.strides[axis] - before
        limits = (-before, size + after) if with_padding else (0, size)
        lengths.append((starts + window.kernel[axis]).clip(*limits) - starts.clip(*limits))
    return np.asarray(np.outer(*lengths).clip(1))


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
    step = b.step(code, node, [x])
    result = reduced(b, code, b.typed(x, step), axes, name_of(step.value), step.quantization)
    result = replace(result, tensor=b.clamped(result.tensor, step.low, step.high))
    b.views[step.value] = result.reshaped(dims(step.value))


def reduced(
    b: Builder, code: str, x: View, axes: Sequence[int], name: str, quantization: Quantization | None
) -> View:
    """The reduced axes stay, with a size of 1."""
    order = x.order()
    source, stored = b.arranged(x, order), sorted(map(order.index, axes))
    if stored == [len(order) - 1]:  # an Ethos-U reduces channels only along one row of pixels
        source, stored = b.reshaped(source, (1, 1, math.prod(source.shape[:-1]), source.shape[-1])), [3]
    result = Tensor.of(
        name, [1 if at in stored else size for at, size in enumerate(source.shape)], quantization
    )
    b.add(code, [source, Tensor.indices(f"{name}.axes", stored)], result, keepDims=True)
    return View.of(result, [1 if axis in axes else size for axis, size in enumerate(x.shape)], order)
