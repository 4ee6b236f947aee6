"""Convolutions, products, pools and resizing."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.core.tflite.file import OperatorRecord, Quantization
from bittrue.core.tflite.operators import BUILTINS, SAME, VALID
from bittrue.graph import per_token
from bittrue.graph.edit import constant, dims, producer
from bittrue.graph.tflite.builder import NCHW, Builder, Tensor, UnsupportedError, reads

_LAST_FIRST = (3, 0, 1, 2)  # ONNX's order for the weights of a depthwise or a transposed convolution
_WHOLE_STEPS = Quantization(np.ones(1, np.float32), np.zeros(1, np.int64))


@reads("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(b: Builder, op: OperatorRecord, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    depthwise, (*_, channels) = op.code == "DEPTHWISE_CONV_2D", x.shape
    window = _window(op.options, x.shape[1:3], w.shape[1:3])
    window["group"] = channels if depthwise else channels // w.shape[3]
    kernel = b.read(signed(x, w), _LAST_FIRST if depthwise else NCHW)
    symmetric = not depthwise and w.quantization is not None and np.ptp(w.quantization.scale) == 0
    return _layer(b, x, w, bias, symmetric, lambda image, *more: b.op("Conv", image, kernel, *more, **window))


@reads("TRANSPOSE_CONV")
def transposed_convolution(
    b: Builder, op: OperatorRecord, shape: Tensor, w: Tensor, x: Tensor, bias: Tensor | None = None
) -> Tensor:
    return _transposed(b, op.options, shape.ints()[1:3], x, w, bias)


@reads("Convolution2DTransposeBias")
def mediapipe_convolution(b: Builder, op: OperatorRecord, x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """Its options are a C struct, in which SAME is 1."""
    padding, across, down = struct.unpack_from("<3i", op.custom_options.tobytes())
    options = {"padding": padding - 1, "strideW": across, "strideH": down}
    sizes = [
        size * stride + (kernel - stride) * (options["padding"] == VALID)
        for size, kernel, stride in zip(x.shape[1:3], w.shape[1:3], (down, across), strict=True)
    ]
    return _transposed(b, options, sizes, x, w, bias)


def _transposed(
    b: Builder, options: dict[str, Any], sizes: Sequence[int], x: Tensor, w: Tensor, bias: Tensor | None
) -> Tensor:
    """The padding is that of the convolution which would take the result back to the input."""
    window, kernel = _window(options, sizes, w.shape[1:3]), b.read(w, _LAST_FIRST)
    steps = zip(x.shape[1:3], window["strides"], w.shape[1:3], window["pads"][:2], sizes, strict=True)
    spare = [(n - 1) * stride + taps - before - size for n, stride, taps, before, size in steps]
    window["pads"][2:], window["output_padding"] = [max(n, 0) for n in spare], [max(-n, 0) for n in spare]
    return _layer(
        b, x, w, bias, False, lambda image, *more: b.op("ConvTranspose", image, kernel, *more, **window)
    )


def _layer(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, symmetric: bool, product: Callable[..., ir.Value]
) -> Tensor:
    """`product` takes the image and any bias."""
    if x.rank != 4:
        raise ValueError(f"its input has {x.rank} axes, and not 4")
    image = b.read(x, NCHW)
    if not _is_dynamic_range(x, w):
        return Tensor(product(image, *_bias(b, x, w, bias)), NCHW)
    # As in LiteRT, each image is rounded over its own range: to 127 steps each way, or to 255 in all.
    clamp = producer(image, "Clip")
    positive = bool(producer(image, "Relu") or (clamp and constant(clamp.inputs[1]) == 0))
    span = b.op("Max", _extreme(b, "ReduceMax", image), 1e-30)
    if not positive:
        below = b.op("Neg", _extreme(b, "ReduceMin", image))
        span = b.op("Max", span, below) if symmetric else b.op("Add", span, b.op("Max", below, 0.0))
    steps, dtype = (127.0, np.int8) if symmetric else (255.0, np.uint8 if positive else np.int16)
    whole = b.rounded(b.op("Mul", image, b.op("Div", steps, span)), _WHOLE_STEPS, dtype)
    result = b.op("Mul", product(whole), b.op("Div", span, steps))
    return Tensor(b.op("Add", result, b.read(bias, NCHW)) if bias else result, NCHW)


def _extreme(b: Builder, kind: str, image: ir.Value) -> ir.Value:
    """The pixels come first, since channels fill vectors."""
    return b.op(kind, b.op(kind, image, [2, 3]), [1])


def _is_dynamic_range(x: Tensor, w: Tensor) -> bool:
    return bool(w.is_constant and w.quantization and not w.is_dequantized and not x.quantization)


def signed(x: Tensor, w: Tensor) -> Tensor:
    """The first dynamic-range files call their int8 weights uint8."""
    if _is_dynamic_range(x, w) and w.stored().dtype == np.uint8:
        assert w.quantization is not None
        own = replace(w.quantization, zero_point=np.zeros_like(w.quantization.zero_point))
        return Tensor.of(w.stored().view(np.int8), own)
    return w


def _bias(b: Builder, x: Tensor, w: Tensor, bias: Tensor | None) -> list[ir.Value]:
    """Integers count steps of the sum, whatever scale the file gives them."""
    if bias is None:
        return []
    if not (bias.is_constant and x.quantization and w.quantization) or bias.stored().dtype.kind == "f":
        return [b.reshape(b.read(bias), [math.prod(bias.shape)])]
    whole, scale = bias.stored().ravel(), x.quantization.scale * w.quantization.scale
    own, narrow = Quantization(scale, np.zeros(scale.shape, np.int64)), whole.astype(np.int32)
    if (narrow == whole).all() and not b.folding:
        return [b.dequantize(narrow, own)]
    return [b.read(Tensor.of(Tensor.of(whole, own).real()))]


def _window(options: dict[str, Any], sizes: Sequence[int], kernel: Sequence[int]) -> dict[str, Any]:
    """ONNX's attributes. SAME pads as little as gives ceil(size / stride) results, with any odd one last."""
    strides = [options["strideH"], options["strideW"]]
    dilations = [options.get("dilationHFactor", 1), options.get("dilationWFactor", 1)]
    if min(*strides, *dilations, *kernel) < 1 or options["padding"] not in (SAME, VALID):
        raise ValueError("its padding, a stride, a dilation or its kernel's size is out of range")
    totals = [
        max((size - 1) // stride * stride + (taps - 1) * dilation + 1 - size, 0)
        * (options["padding"] == SAME)
        for size, taps, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True)
    ]
    pads = [*(total // 2 for total in totals), *(total - total // 2 for total in totals)]
    return {"kernel_shape": list(kernel), "strides": strides, "dilations": dilations, "pads": pads}


@reads("FULLY_CONNECTED")
def fully_connected(
    b: Builder, op: OperatorRecord, x: Tensor, w: Tensor, bias: Tensor | None = None
) -> ir.Value:
    if op.options["weightsFormat"]:
        raise UnsupportedError("its weights are shuffled")
    result = dense(b, x, w, bias)
    return b.reshape(result, (*x.shape[:-1], w.shape[0])) if op.options["keepNumDims"] else result


def dense(b: Builder, x: Tensor, w: Tensor, bias: Tensor | None) -> ir.Value:
    """The rows of `x` times (outputs, inputs) weights."""
    _, inputs = w.shape
    rows = b.reshape(b.read(x), (math.prod(x.shape) // inputs, inputs))
    if _is_dynamic_range(x, w):
        known: dict[str, Any] = {"x": rows, **per_token.CONSTANTS}
        for name, step in per_token.STEPS.items():
            known[name] = rows = b.op(step.op_type, *map(known.get, step.inputs), **step.attributes)
    return b.op("Gemm", rows, b.read(signed(x, w)), *_bias(b, x, w, bias), transB=1)


@reads("BATCH_MATMUL")
def batch_product(b: Builder, op: OperatorRecord, x: Tensor, y: Tensor) -> ir.Value:
    x, y = (
        each.transposed((*range(each.rank - 2), each.rank - 1, each.rank - 2)) if op.options[flag] else each
        for each, flag in ((x, "adjX"), (y, "adjY"))
    )
    if y.is_constant and y.rank == 2:
        return b.reshape(dense(b, x, y.transposed((1, 0)), None), (*x.shape[:-1], y.shape[1]))
    return b.op("MatMul", b.read(x), b.read(y))


@reads("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    image, given = b.read(x, NCHW), (op.options["filterHeight"], op.options["filterWidth"])
    # A window of this size meets the whole input wherever it is, and a larger one only takes longer.
    kernel = tuple(min(taps, 2 * size + 1) for taps, size in zip(given, x.shape[1:3], strict=True))
    window = _window(op.options, x.shape[1:3], kernel)
    if op.code == "L2_POOL_2D":
        return Tensor(b.op("Sqrt", b.op("AveragePool", b.op("Mul", image, image), **window)), NCHW)
    if op.code == "AVERAGE_POOL_2D" and kernel == x.shape[1:3] and not any(window["pads"]):
        return Tensor(b.op("GlobalAveragePool", image), NCHW)
    return Tensor(b.op(str(BUILTINS[op.code].onnx), image, **window), NCHW)


@reads("MaxPoolingWithArgmax2D")
def pool_with_places(b: Builder, op: OperatorRecord, x: Tensor) -> list[Tensor]:
    """MediaPipe's. A place counts the elements of its window, row by row."""
    (down, across), (batch, height, width, channels) = _tiling(op), x.shape
    if height % down or width % across:
        raise UnsupportedError("its windows do not fit its input")
    rows, columns = height // down, width // across
    windows = b.reshape(b.read(x), (batch, rows, down, columns, across, channels))
    windows = b.op("Transpose", windows, perm=[0, 1, 3, 2, 4, 5])
    windows = b.reshape(windows, (batch, rows, columns, down * across, channels))
    greatest = b.op("MaxPool", b.read(x, NCHW), kernel_shape=[down, across], strides=[down, across])
    return [
        Tensor(greatest, NCHW),
        Tensor.of(b.cast(b.op("ArgMax", windows, axis=3, keepdims=0), np.float32)),
    ]


@reads("MaxUnpooling2D")
def unpool(b: Builder, op: OperatorRecord, x: Tensor, places: Tensor) -> ir.Value:
    (down, across), (batch, rows, columns, channels) = _tiling(op), x.shape
    values, chosen = (b.reshape(b.read(each), (batch, rows, 1, columns, 1, channels)) for each in (x, places))
    numbers = b.reshape(b.op("Range", 0.0, float(down * across), 1.0), (down, 1, across, 1))
    spread = b.op("Where", b.op("Equal", chosen, numbers), values, 0.0)
    return b.reshape(spread, (batch, rows * down, columns * across, channels))


def _tiling(op: OperatorRecord) -> tuple[int, int]:
    """The height and width of windows that lie side by side, from a C struct."""
    _, across, down, *kernel, fused = struct.unpack_from("<6i", op.custom_options.tobytes())
    if kernel != [across, down] or fused:
        raise UnsupportedError("its windows overlap or leave gaps, or it has an activation")
    return down, across


@reads("LOCAL_RESPONSE_NORMALIZATION")
def local_response(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    radius, bias, alpha, beta = (float(op.options[key]) for key in ("radius", "bias", "alpha", "beta"))
    size = 2 * int(radius) + 1
    return Tensor(b.op("LRN", b.read(x, NCHW), size=size, bias=bias, alpha=alpha * size, beta=beta), NCHW)


@reads("RESIZE_BILINEAR")
def resize_bilinear(b: Builder, op: OperatorRecord, x: Tensor, size: Tensor) -> Tensor:
    image, corners, centres = b.read(x, NCHW), op.options["alignCorners"], op.options["halfPixelCenters"]
    if corners and centres:
        raise ValueError("it aligns both corners and centres")
    shape = (*dims(image)[:2], *size.ints())
    if x.shape[1:3] == (1, 1):
        return x.moved(b.op("Expand", image, shape), NCHW)
    mode = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    value = b.op("Resize", image, None, None, shape, mode="linear", coordinate_transformation_mode=mode)
    return Tensor(value, NCHW)


@reads("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(b: Builder, op: OperatorRecord, x: Tensor, size: Tensor) -> Tensor:
    """ONNX divides by a scale where TFLite multiplies, so only whole multiples are sure to round alike."""
    image, corners, centres = b.read(x, NCHW), op.options["alignCorners"], op.options["halfPixelCenters"]
    sources, repeats = [], True
    for old, new in zip(x.shape[1:3], size.ints(), strict=True):
        b.reserve(32 * max(new, 0))
        aligned = corners and new > 1
        at = (np.arange(new, dtype=np.float32) + centres / 2) * (np.float32(old - aligned) / (new - aligned))
        sources.append(np.floor(at.astype(float) + corners / 2).clip(0, old - 1).astype(np.int64))
        repeats &= np.array_equal(sources[-1], np.arange(old).repeat(new // old))
    if repeats:
        how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return x.moved(b.op("Resize", image, None, None, (*dims(image)[:2], *size.ints()), **how), NCHW)
    return x.moved(b.op("Gather", b.op("Gather", image, sources[1], axis=3), sources[0], axis=2), NCHW)
