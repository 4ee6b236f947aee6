"""Conv and ConvTranspose."""

from dataclasses import replace
from operator import itemgetter

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read, read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, lowers
from bittrue.compiler.lowering.sums import LONG_PRODUCT, PRODUCT_STAGE
from bittrue.compiler.lowering.weights import Weights
from bittrue.compiler.lowering.window import Window, channels_last, pixels
from bittrue.graph import edit
from bittrue.graph.edit import Array
from bittrue.program import View, constant
from bittrue.program.ops import Conv
from bittrue.program.tensors import BFLOAT16, FLOAT32, INT8, INT16, INT32, UINT8


@lowers("Conv")
def conv(b: Builder, node: ir.Node) -> View:
    window, (weights, bias) = Window.of(node), _constants(node)
    weights = weights.rearranged(lambda w: np.moveaxis(w.reshape(*w.shape[:2], *window.kernel), 1, -1))
    rounding = dynamic_rounding(node.inputs[0])
    if rounding and weights.values.dtype in (UINT8, INT8) and weights.by_channel():
        # Less its zero point, which only a run knows, the input fits int16 and is padded with zeros.
        steps, step, zero = (Read(b.view(value)) for value in rounding.outputs)
        x = b.compute(steps - zero, steps.view.shape, dtype=INT16)
        y = Read(_windowed(b, node, x, weights, None, window, None)) * step
        shape = (-1, *[1] * (len(x.shape) - 2))
        return b.result(node, y + read(constant(bias.real().reshape(shape), FLOAT32)) if bias else y)
    return _windowed(b, node, b.view(node.inputs[0]), weights, bias, window, node.outputs[0].name)


def dynamic_rounding(value: ir.Value | None) -> ir.Node | None:
    """The DynamicQuantizeLinear whose result `value` stands for."""
    restoring = edit.producer(value, "DequantizeLinear")
    rounding = restoring and edit.producer(restoring.inputs[0], "DynamicQuantizeLinear")
    return rounding if restoring and rounding and tuple(restoring.inputs) == tuple(rounding.outputs) else None


def _windowed(
    b: Builder,
    node: ir.Node,
    x: View,
    weights: Weights,
    bias: Weights | None,
    window: Window,
    name: str | None,
) -> View:
    """The node as one Conv, without the taps that meet only padding and the pixels that meet no tap."""
    shape = edit.dims(node.outputs[0])
    for axis in range(4 - len(shape), 2):
        window, taps, pixels_read = window.trimmed(axis, x.shape[axis - 2], shape[axis - 2])
        weights = weights.rearranged(itemgetter((slice(None),) * (1 + axis) + (taps,)))
        x = layout.sliced(x, len(shape) + axis - 2, pixels_read)
    x, order = readable(b, x, weights), channels_last(len(shape))
    pointwise = window == Window() and len(shape) == 4 and not layout.has_even_rows(x.transpose(order))
    if pointwise and layout.has_even_rows(
        x.transpose(turned := (0, 3, 2, 1))
    ):  # pixels may come in any order
        out = b.tensor(shape, turned, name)
        convolve(b, out.transpose(turned), x.transpose(turned), weights, bias, window)
        return out
    x = pixels(b, x)
    out = b.tensor(shape, order, name)
    convolve(b, pixels(b, out), x, weights, bias, window)
    return out


@lowers("ConvTranspose")
def conv_transpose(b: Builder, node: ir.Node) -> View:
    """Each phase of the stride is an ordinary convolution. They run as one, and are then interleaved."""
    window, (weights, bias), shape = Window.of(node), _constants(node), edit.dims(node.outputs[0])
    groups, (sy, sx) = edit.attribute(node, "group", 1), window.strides
    if mirrored := window.mirrored((1, *edit.dims(node.inputs[0])[2:])[-2:], (1, *shape[2:])[-2:]):
        weights = _phases(weights, Window(window.kernel), groups)
        return _windowed(b, node, b.view(node.inputs[0]), weights, bias, mirrored, node.outputs[0].name)
    weights = _phases(weights, window, groups)
    if bias:
        bias = bias.rearranged(lambda v: np.tile(v.reshape(groups, -1), sy * sx).ravel())
    x = pixels(b, readable(b, b.view(node.inputs[0]), weights))

    taps, sizes = weights.values.shape[1:3], (1, *shape[2:])[-2:]
    before, after, cells, crops = [], [], [], []
    for axis, stride in enumerate(window.strides):
        lead = -(min(window.pads[axis], 0) // stride)  # negative padding asks for outputs before the first
        start = window.pads[axis] + lead * stride
        cells.append(max(-(-(start + sizes[axis]) // stride), x.shape[1 + axis] + lead))
        before.append(taps[axis] - 1 + lead)
        after.append(cells[axis] - x.shape[1 + axis] - lead)
        crops.append(range(start, start + sizes[axis]))
    n, channels = shape[:2]
    out = b.tensor((n, *cells, channels * sy * sx))
    convolve(b, out, x, weights, bias, Window(pads=(before[0], before[1], after[0], after[1])))

    out = b.reshape(out, (n, *cells, groups, sy, sx, channels // groups)).transpose((0, 3, 6, 1, 4, 2, 5))
    full = (n, channels, cells[0] * sy, cells[1] * sx)
    out = b.reshape(out, full, node.outputs[0].name if full == shape else None)
    return b.reshape(layout.sliced(layout.sliced(out, 2, crops[0]), 3, crops[1]), shape)


def readable(b: Builder, x: View, weights: Weights) -> View:
    """`x` in a type that a Conv with these weights reads."""
    return x if _is_integer(x, weights) or x.dtype in (FLOAT32, BFLOAT16) else b.compute(Read(x), x.shape)


def convolve(
    b: Builder, out: View, x: View, weights: Weights, bias: Weights | None, window: Window, gain: float = 1
) -> None:
    """Emit out = gain * conv(x, weights) + bias, all channels last. Fusion gives `out` its final type."""
    channels = len(weights.values)
    offset = None if bias is None else constant(bias.real(), FLOAT32)
    values, multiplier = constant(weights.values), constant(np.full(channels, gain), FLOAT32)
    op = Conv(b.layer, out, x, values, multiplier, offset=offset)
    op.strides, op.dilations, op.pads = window.strides, window.dilations, window.pads
    if not _is_integer(x, weights) or (by_channel := weights.by_channel()) is None:
        real = weights.real().astype(np.float32)
        short = real.astype(BFLOAT16)
        op.weights = constant(short if x.dtype == BFLOAT16 and np.array_equal(short, real) else real)
        b.ops += _chained(b, op, _float_parts(op))
        return

    shift = 128 if weights.values.dtype == UINT8 else 0
    stored, zero = ((part.astype(np.int16) - shift).astype(INT8) for part in (weights.values, by_channel[1]))
    op.weights, op.weight_zero = constant(stored), constant(zero) if zero.any() else None
    op.multiplier = constant(np.float32(x.scale) * by_channel[0] * np.float32(gain))
    whole = _whole_bias(bias, op.multiplier.values())
    if whole is not None and _sums_fit(x, stored, zero, whole):
        b.ops.append(replace(op, bias=constant(whole, INT32), offset=None))
    else:
        b.ops += _chained(b, op, _int32_parts(op, zero))


def _is_integer(x: View, weights: Weights) -> bool:
    return x.dtype in (UINT8, INT16) and weights.values.dtype in (UINT8, INT8) and bool(weights.by_channel())


def _whole_bias(bias: Weights | None, step: Array) -> Array | None:
    """The bias in steps of the sum, if that is how it was quantized."""
    if bias is None or bias.scale is None or bias.zero is None or not np.allclose(bias.scale, step, 1e-6, 0):
        return None
    whole: Array = bias.values.astype(np.int64) - bias.zero.astype(np.int64)
    return whole


def _float_parts(op: Conv) -> list[range]:
    """The input channels in as many parts as keep a float sum short."""
    _, height, width, inputs = op.weights.shape
    count = max(PRODUCT_STAGE // (height * width), 1) if height * width * inputs > LONG_PRODUCT else inputs
    return [range(inputs)[start : start + count] for start in range(0, inputs, count)]


def _int32_parts(op: Conv, zero: Array) -> list[range]:
    """The input channels in as many parts as keep each sum in int32."""
    weights, parts, start = op.weights.values(), [], 0
    while count := weights.shape[3] - start:
        while not _sums_fit(op.x, weights[..., start : start + count], zero):
            if count == 1:
                raise UnsupportedError(
                    "its kernel is so large that a sum may overflow int32; use int8 or fp32"
                )
            count = count // 16 * 8 or count // 2
        parts.append(range(start, start + count))
        start += count
    return parts


def _chained(b: Builder, op: Conv, spans: list[range]) -> list[Conv]:
    """`op` as a Conv for each span of its input channels. Each adds to the one before."""
    if len(spans) == 1:
        return [op]
    parts = list[Conv]()
    for span in spans:
        x = b.reshape(op.x, (*op.x.shape[:3], op.groups, op.weights.shape[3]))
        x = b.reshape(layout.sliced(x, 4, span), (*op.x.shape[:3], op.groups * len(span)))
        weights = constant(op.weights.values()[..., span.start : span.stop])
        part = replace(op, x=pixels(b, x.transpose((0, 3, 1, 2))), weights=weights)
        if parts:
            parts[-1].out, parts[-1].offset = b.tensor(op.out.shape), None
            part.residual = parts[-1].out
        parts.append(part)
    return parts


def _constants(node: ir.Node) -> tuple[Weights, Weights | None]:
    weights, bias = (Weights.of(edit.operand(node, index)) for index in (1, 2))
    if weights is None or (bias is None and edit.operand(node, 2)):
        raise UnsupportedError("its weights and bias must be constant")
    return weights, bias


def _phases(weights: Weights, window: Window, groups: int) -> Weights:
    """(inputs, outputs, h, w) to ((group, phase y, phase x, output), taps y, taps x, inputs)."""
    (sy, sx), (dy, dx) = window.strides, window.dilations
    ty, tx = (-(-window.extent(axis) // window.strides[axis]) for axis in range(2))

    def spread(w: Array, blank: Array) -> Array:
        w = w.reshape(*w.shape[:2], *window.kernel)
        full = np.empty((*w.shape[:2], ty * sy, tx * sx), w.dtype)
        full[...] = blank.reshape(*blank.shape[:2], -1)[..., :1, None]
        full[..., : window.extent(0) : dy, : window.extent(1) : dx] = w
        full = full.reshape(groups, -1, w.shape[1], ty, sy, tx, sx)[:, :, :, ::-1, :, ::-1]
        return full.transpose(0, 4, 6, 2, 3, 5, 1).reshape(-1, ty, tx, full.shape[1])

    if weights.scale is None or weights.zero is None:
        return Weights(spread(weights.values, np.zeros_like(weights.values)))
    scale, zero = weights.scale, weights.zero
    return Weights(spread(weights.values, zero), spread(scale, scale), spread(zero, zero))


def _sums_fit(x: View, weights: Array, zero: Array, bias: Array | None = None) -> bool:
    """Proves that each channel's sum fits int32, whatever the input. Channels are the first axis."""
    centred = weights.reshape(len(weights), -1).astype(np.int16) - zero[:, None]
    positive = centred.clip(min=0).sum(axis=1, dtype=np.int64)
    negative = centred.clip(max=0).sum(axis=1, dtype=np.int64)
    limits, total = np.iinfo(x.dtype), np.iinfo(np.int32)
    low, high = limits.min - x.zero_point, limits.max - x.zero_point
    start = 0 if bias is None else bias
    largest, smallest = start + high * positive + low * negative, start + low * positive + high * negative
    return bool(largest.max() <= total.max and smallest.min() >= total.min)
