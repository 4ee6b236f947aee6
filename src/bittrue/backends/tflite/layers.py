"""Operators with weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.backends.tflite.builder import (
    Builder,
    Step,
    constant_for,
    name_of,
    quantization_after,
    real_values,
    writes,
)
from bittrue.backends.tflite.moves import sliced
from bittrue.backends.tflite.tensors import NHWC, SCORES, Quantization, Tensor, View
from bittrue.backends.tflite.windows import as_image, padded_for
from bittrue.compiler.lowering.builder import UnsupportedError
from bittrue.compiler.lowering.window import Window
from bittrue.core.tflite.operators import SAME, VALID
from bittrue.graph.edit import attribute, constant, dims, operand, producer

BIAS_LIMIT = {8: 1 << 30, 16: 1 << 38}  # Ethos-U has 40 bits for the wider one
_NWHC = (0, 3, 2, 1)


@dataclass(frozen=True)
class Weights:
    """With `scales`, one for each output channel, `values` are int8."""

    values: NDArray[Any]
    scales: NDArray[Any] | None
    bias: NDArray[Any]

    @classmethod
    def of(cls, node: ir.Node, axis: int = 0) -> "Weights":
        """`axis` counts the output channels, and comes first in the result."""
        values, bias = real_values(node.inputs[1]), real_values(given := operand(node, 2))
        if values is None or (given is not None and bias is None):
            raise UnsupportedError("its weights are not constant")
        count, scales = values.shape[axis], None
        if source := producer(node.inputs[1], "DequantizeLinear"):
            values, scales = constant(source.inputs[0]), constant(source.inputs[1])
            assert values is not None and scales is not None
            if (
                values.dtype != np.int8
                or np.any(constant(operand(source, 2)))
                or scales.size not in (1, count)
            ):
                raise UnsupportedError("its weights are not symmetric int8, with at most a scale a channel")
        count *= attribute(node, "group", 1) if axis else 1
        bias = np.zeros(count) if bias is None else np.broadcast_to(bias.ravel(), count)
        return cls(np.moveaxis(values, axis, 0), None if scales is None else np.resize(scales, count), bias)

    def tensors(self, name: str, x: Tensor, axis: int = 0) -> list[Tensor]:
        """The weights, with their output channels on `axis`, and the bias, for a layer that reads `x`."""
        if x.quantization is None:
            scales = 1 if self.scales is None else self.scales.reshape(-1, *[1] * (self.values.ndim - 1))
            values = np.swapaxes(self.values * scales, 0, axis)
            return [
                Tensor.constant(f"{name}.weights", values, None),
                Tensor.constant(f"{name}.bias", self.bias, None),
            ]
        assert self.scales is not None
        values, bits = np.swapaxes(self.values, 0, axis), x.quantization.bits
        scales = self.scales * np.float32(x.quantization.scale)
        bias = np.rint(self.bias / scales.astype(np.float64)).clip(-BIAS_LIMIT[bits], BIAS_LIMIT[bits])
        bias = bias.astype(f"int{4 * bits}")
        return [
            Tensor(f"{name}.weights", values.shape, values.dtype, None, values, self.scales, axis),
            Tensor(f"{name}.bias", bias.shape, bias.dtype, None, bias, scales),
        ]


@writes("Conv")
def convolution(b: Builder, node: ir.Node) -> None:
    window, weights, groups = Window.of(node), Weights.of(node), attribute(node, "group", 1)
    x, count = as_image(b.view(node.inputs[0])), len(weights.bias)
    depthwise = 1 < groups == x.shape[1]
    code = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D"
    step = b.step(code, node, [x], integer=weights.scales is not None)
    if x.quantization == SCORES and weights.scales is None and np.isin(weights.values, range(128)).all():
        # The mean of a detector's distribution over bins, after an int16 Softmax. Its weights are exact.
        most = np.abs(weights.bias).max() + weights.values.sum()
        step = replace(step, quantization=Quantization.over(0, float(most), 16))
        weights = Weights(weights.values.astype(np.int8), np.ones(count, np.float32), weights.bias)
    order, counts = NHWC, (1, *dims(step.value)[2:])[-2:]
    if window == Window() and not x.is_stored_as(NHWC) and x.is_stored_as(_NWHC):
        order = _NWHC  # a pointwise layer cannot tell height from width
    source = b.operand(x, step, order)
    source, padding = padded_for(b, source, window, counts, 0) if order == NHWC else (source, VALID)
    kernel = weights.values.reshape(count, -1, *window.kernel).transpose(NHWC)
    constants = replace(weights, values=kernel).tensors(str(node.name), source, 3 if depthwise else 0)
    options = {"padding": padding, "strideH": window.strides[0], "strideW": window.strides[1]}
    options |= {"dilationHFactor": window.dilations[0], "dilationWFactor": window.dilations[1]}
    options |= {"depthMultiplier": count // groups} if depthwise else {}
    b.finish(step, [source, *constants], order, (x.shape[0], count, *counts), **options)


@writes("ConvTranspose")
def transposed_convolution(b: Builder, node: ir.Node) -> None:
    window, weights, x = Window.of(node), Weights.of(node, 1), as_image(b.view(node.inputs[0]))
    if min(window.pads[:2]) < 0:
        raise UnsupportedError("its padding is negative")
    step = b.step("TRANSPOSE_CONV", node, [x], integer=weights.scales is not None)
    source, count, groups = b.operand(x, step, NHWC), len(weights.bias), attribute(node, "group", 1)
    # TFLite's has no groups and no dilation, so zeros stand between the weights.
    extents, (down, across) = (window.extent(0), window.extent(1)), window.dilations
    kernel = np.zeros((groups, count // groups, groups, x.shape[1] // groups, *extents), weights.values.dtype)
    for group, own in enumerate(np.split(weights.values, groups, axis=1)):
        kernel[group, :, group, :, ::down, ::across] = own.reshape(*own.shape[:2], *window.kernel)
    kernel = kernel.reshape(count, -1, *extents).transpose(NHWC)
    kernels, bias = replace(weights, values=kernel).tensors(str(node.name), source)
    wanted = (1, *dims(step.value)[2:])[-2:]
    axes = list(zip(x.shape[2:], extents, window.strides, window.pads[:2], wanted, strict=True))
    # Where TFLite's own padding is not the model's, the whole result is computed and then cropped.
    same = all(out == n * s and before == max(k - s, 0) // 2 for n, k, s, before, out in axes)
    sizes = wanted if same else [max((n - 1) * s + k, before + out) for n, k, s, before, out in axes]
    result = Tensor.of(name_of(step.value), (x.shape[0], *sizes, count), step.quantization)
    inputs = [Tensor.indices(f"{result.name}.shape", result.shape), kernels, source, bias]
    padding = SAME if same else VALID
    result = b.clamped_operator(
        step, inputs, result, padding=padding, strideH=window.strides[0], strideW=window.strides[1]
    )
    view = View.of(result, (x.shape[0], count, *sizes), NHWC)
    if not same:
        crops = [range(before, before + out) for *_, before, out in axes]
        view = sliced(b, view, [range(x.shape[0]), range(count), *crops], result.name)
    b.views[step.value] = view.reshaped(dims(step.value))


@writes("Gemm")
def fully_connected(b: Builder, node: ir.Node) -> None:
    """As a 1x1 convolution. Runtimes differ in how FULLY_CONNECTED rounds, and in its per-channel scales."""
    plain = {"transA": 0, "transB": 1, "alpha": 1, "beta": 1}
    if any(attribute(node, name, int(name[0] != "t")) != value for name, value in plain.items()):
        raise UnsupportedError("it is no plain product with constant weights")
    weights, x = Weights.of(node), b.view(node.inputs[0])
    step = b.step("CONV_2D", node, [x], integer=weights.scales is not None)
    # A flattened feature map stays channels-last, and the weights' columns move instead.
    positions = x.positions()
    if np.array_equal(positions, positions[0] + x.shape[1] * np.arange(x.shape[0])[:, None]):
        weights = replace(weights, values=weights.values[:, np.argsort(positions[0])])
        x = View.of(x.tensor, x.shape)
    source = b.operand(x.reshaped((1, 1, *x.shape)), step, range(4))
    constants = replace(weights, values=weights.values[:, None, None]).tensors(str(node.name), source)
    shape = (1, 1, *dims(step.value))
    b.finish(step, [source, *constants], range(4), shape, padding=VALID, strideH=1, strideW=1)


def affine(b: Builder, step: Step, x: View, order: Sequence[int], gain: Any, offset: Any) -> None:
    """`x * gain + offset` along the last axis of `order`, as a depthwise 1x1 layer.

    Its scale for each channel keeps the constants exact, and NPUs run it faster than a MUL.
    """
    source = b.operand(x, step, order)
    *outer, width, count = (1, 1, *source.shape)
    source = b.reshaped(source, (1, math.prod(outer), width, count))
    gain, offset = (np.broadcast_to(np.ravel(each), count).astype(np.float64) for each in (gain, offset))
    weights = Weights(gain.reshape(count, 1, 1, 1), None, offset)
    if own := source.quantization:
        least = np.abs(offset) / own.scale / BIAS_LIMIT[own.bits]
        scales = np.maximum(np.abs(gain) / 127, least.clip(1e-9)).astype(np.float32)
        weights = Weights(np.rint(gain / scales).astype(np.int8).reshape(count, 1, 1, 1), scales, offset)
    result = Tensor.of(name_of(step.value), source.shape, step.quantization)
    inputs = [source, *weights.tensors(result.name, source, 3)]
    result = b.clamped_operator(step, inputs, result, padding=VALID, strideH=1, strideW=1, depthMultiplier=1)
    b.views[step.value] = View.of(result, x.shape, order)


@writes("BatchNormalization")
def batch_normalization(b: Builder, node: ir.Node) -> None:
    x, (scale, shift, mean, variance) = b.view(node.inputs[0]), map(constant, node.inputs[1:5])
    if scale is None or shift is None or mean is None or variance is None:
        raise UnsupportedError("its statistics are not constant")
    gain = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    order = (0, *range(2, len(x.shape)), 1)
    affine(b, b.step("DEPTHWISE_CONV_2D", node, [x]), x, order, gain, shift - mean * gain)


@writes("MatMul")
def product(b: Builder, node: ir.Node) -> None:
    if min(len(dims(value)) for value in node.inputs) < 2:
        raise UnsupportedError("it multiplies by a vector")
    views = {value: b.views[value] for value in node.inputs if value in b.views}
    step = b.step("BATCH_MATMUL", node, [*views.values()])
    if b.for_small_ethos and step.quantization and (wanted := quantization_after(step.value)):  # only in int8
        views = {v: b.converted(x, x.quantization and x.quantization.narrowed()) for v, x in views.items()}
        step = replace(step, quantization=wanted.narrowed())
    inputs = [
        b.operand(views[value], step, range(len(dims(value))))
        if (values := real_values(value)) is None
        else constant_for(step, values)
        for value in filter(None, node.inputs)
    ]
    b.finish(step, inputs, range(len(dims(step.value))))
