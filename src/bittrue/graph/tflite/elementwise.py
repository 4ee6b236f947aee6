"""Elementwise operators, changes of type, and reductions."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from bittrue.core.tflite.file import OperatorRecord
from bittrue.core.tflite.operators import BUILTINS, FUSED_CLAMPS
from bittrue.graph.tflite.builder import (
    Builder,
    Tensor,
    UnsupportedError,
    common_order,
    dtype_of,
    reads,
    without,
)
from bittrue.graph.traits import ELEMENTWISE

_CLAMPS = {"RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}
_FUSED = {number: bounds for bounds, number in FUSED_CLAMPS.items()}
FUSED_TANH = 4


def activated(b: Builder, value: ir.Value, fused: int) -> ir.Value:
    """After an operator's fused activation."""
    if not fused:
        return value
    if fused not in _FUSED:
        raise UnsupportedError("its fused activation is not a clamp")
    return b.op("Relu", value) if _FUSED[fused][1] == np.inf else _clip(b, value, *_FUSED[fused])


def _clip(b: Builder, value: ir.Value, low: float, high: float) -> ir.Value:
    return b.op("Clip", value, *(np.array(bound, dtype_of(value)) for bound in (low, high)))


def _aligned(b: Builder, *inputs: Tensor) -> tuple[list[ir.Value], tuple[int, ...]]:
    order = common_order(inputs)
    return [b.read(x, order if x.rank else ()) for x in inputs], order


@reads(*(code for code, builtin in BUILTINS.items() if builtin.onnx in ELEMENTWISE))
def same_in_onnx(b: Builder, op: OperatorRecord, *inputs: Tensor) -> Tensor:
    values, order = _aligned(b, *inputs)
    attributes = {"alpha": op.options["alpha"]} if op.code == "LEAKY_RELU" else {}
    if op.options.get("approximate"):
        attributes["approximate"] = "tanh"
    return Tensor(b.op(str(BUILTINS[op.code].onnx), *values, **attributes), order)


@reads(*_CLAMPS)
def clamp(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    return Tensor(_clip(b, b.read(x, x.order), *_CLAMPS[op.code]), x.order)


@reads("RSQRT")
def reciprocal_root(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    return Tensor(b.op("Reciprocal", b.op("Sqrt", b.read(x, x.order))), x.order)


@reads("SQUARE", "SQUARED_DIFFERENCE")
def square(b: Builder, op: OperatorRecord, *inputs: Tensor) -> Tensor:
    values, order = _aligned(b, *inputs)
    (base,) = values if op.code == "SQUARE" else [b.op("Sub", *values)]
    return Tensor(b.op("Mul", base, base), order)


@reads("NOT_EQUAL")
def not_equal(b: Builder, op: OperatorRecord, *inputs: Tensor) -> Tensor:
    values, order = _aligned(b, *inputs)
    return Tensor(b.op("Not", b.op("Equal", *values)), order)


@reads("FLOOR_DIV", "FLOOR_MOD")
def floor_division(b: Builder, op: OperatorRecord, *inputs: Tensor) -> Tensor:
    (x, y), order = _aligned(b, *inputs)
    if dtype_of(x).kind == "f":
        quotient = b.op("Floor", b.op("Div", x, y))
        result = quotient if op.code == "FLOOR_DIV" else b.op("Sub", x, b.op("Mul", quotient, y))
    else:  # ONNX's Div rounds towards zero, and its Mod down
        rest = b.op("Mod", x, y)
        result = b.op("Div", b.op("Sub", x, rest), y) if op.code == "FLOOR_DIV" else rest
    return Tensor(result, order)


@reads("SELECT")
def select(b: Builder, op: OperatorRecord, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A vector of conditions chooses along the first axis."""
    if condition.rank == 1:
        condition = Tensor.of(b.reshape(b.read(condition), (*condition.shape, *[1] * (x.rank - 1))))
    values, order = _aligned(b, condition, x, y)
    return Tensor(b.op("Where", *values), order)


@reads("QUANTIZE", "DENSIFY", "REAL")
def unchanged(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    """Constants are dense already, and any result is rounded as its record says."""
    return replace(x, imaginary=None)


@reads("DEQUANTIZE")
def dequantize(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    if x.is_constant:
        return replace(x, is_dequantized=True)
    return Tensor(b.cast(b.read(x, x.order), np.float32), x.order)


@reads("CAST")
def cast(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    """It takes the integers of a quantized tensor, and not what they stand for."""
    value, source = b.read(x, x.order), op.inputs[0]
    if source and source.quantization and x.quantization:
        value = b.quantize(value, x.quantization, source.type)
    return Tensor(b.cast(value, np.dtype(op.outputs[0].type)), x.order)


@reads("FAKE_QUANT")
def fake_quantize(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    """The range is nudged so that zero is one of its steps."""
    low, high, bits = (op.options[key] for key in ("min", "max", "numBits"))
    if op.options["narrowRange"] or not 2 <= bits <= 16 or not low < high:
        raise UnsupportedError("its range is narrow or empty")
    step = (np.float32(high) - np.float32(low)) / np.float32(steps := (1 << bits) - 1)
    zero = np.clip(np.floor(0.5 - low / step), 0, steps)
    low, high = float(-zero * step), float((steps - zero) * step)
    above = b.op("Sub", _clip(b, b.read(x, x.order), low, high), low)
    whole = b.op("Floor", b.op("Add", b.op("Mul", above, float(1 / step)), 0.5))
    return Tensor(b.op("Add", b.op("Mul", whole, float(step)), low), x.order)


@reads("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
def reduce(b: Builder, op: OperatorRecord, x: Tensor, axes: Tensor) -> Tensor:
    places, keeps = sorted({*map(x.place, axes.ints())}), int(op.options["keepDims"])
    if not places:
        return x
    if kind := BUILTINS[op.code].onnx:
        value = b.op(kind, b.read(x, x.order), places, keepdims=keeps)
    else:
        kind = "ReduceMax" if op.code == "REDUCE_ANY" else "ReduceMin"
        value = b.cast(b.op(kind, b.cast(b.read(x, x.order), np.float32), places, keepdims=keeps), np.bool)
    return Tensor(value, x.order if keeps else without(x.order, [x.order[at] for at in places]))


@reads("ARG_MAX", "ARG_MIN")
def arg_extreme(b: Builder, op: OperatorRecord, x: Tensor, axis: Tensor) -> Tensor:
    (place,) = map(x.place, axis.ints())
    value = b.op(str(BUILTINS[op.code].onnx), b.read(x, x.order), axis=place, keepdims=0)
    return Tensor(value, without(x.order, [x.order[place]]))


@reads("CUMSUM")
def cumulative_sum(b: Builder, op: OperatorRecord, x: Tensor, axis: Tensor) -> Tensor:
    (place,), flags = map(x.place, axis.ints()), {key: int(flag) for key, flag in op.options.items()}
    return Tensor(b.op("CumSum", b.read(x, x.order), np.array(place), **flags), x.order)


@reads("SOFTMAX", "LOG_SOFTMAX")
def softmax(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    value, beta = b.read(x, x.order), op.options.get("beta", 1)
    value = value if beta == 1 else b.op("Mul", value, beta)
    return Tensor(b.op(str(BUILTINS[op.code].onnx), value, axis=x.place(-1)), x.order)


@reads("L2_NORMALIZATION")
def normalize(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    value = b.read(x, x.order)
    length = b.op("Sqrt", b.op("ReduceSum", b.op("Mul", value, value), [x.place(-1)]))
    return Tensor(b.op("Div", value, b.op("Max", length, 1e-6)), x.order)


@reads("RFFT2D")
def spectrum(b: Builder, op: OperatorRecord, x: Tensor, lengths: Tensor) -> Tensor:
    rows, columns = lengths.ints()
    value = b.op("DFT", b.op("Unsqueeze", b.read(x), [-1]), np.array(columns), np.array(-2), onesided=1)
    if (rows, x.shape[-2]) != (1, 1):
        value = b.op("DFT", value, np.array(rows), np.array(-3))
    real, imaginary = (Tensor.of(b.op("Gather", value, np.array(part), axis=-1)) for part in (0, 1))
    return replace(real, imaginary=imaginary)


@reads("IMAG", "COMPLEX_ABS")
def of_complex(b: Builder, op: OperatorRecord, x: Tensor) -> Tensor:
    if x.imaginary is None:
        raise ValueError("its input is not complex")
    if op.code == "IMAG":
        return x.imaginary
    parts, order = _aligned(b, x, x.imaginary)
    return Tensor(b.op("Sqrt", b.op("Add", *(b.op("Mul", part, part) for part in parts))), order)
