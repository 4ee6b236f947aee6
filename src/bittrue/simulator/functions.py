"""The functions of a Map. Every operation is one float32 rounding, and none comes from libm."""

from collections.abc import Callable, Sequence

import numpy as np

from bittrue.program.ops import Activation, Function
from bittrue.simulator.fma import fma
from bittrue.simulator.memory import Floats

f32 = np.float32
LN2_HIGH, LN2_LOW = f32(0.693359375), f32(float.fromhex("-0x1.bd0106p-13"))  # exact in any rounding mode

# GELU is ReLU less |x| times a tail. These fit the tail's fourth root, lowest power first, up to a limit.
_ROUNDER = f32(1.5 * 2**23 + 127)
_GELU_ROOTS = {
    Activation.GELU: (
        4.5,
        [0.84084855, -0.16680325, -0.052962714, 0.007355307, 0.0031939595, -0.00053121579],
    ),
    Activation.TANH_GELU: (
        4.25,
        [0.84085175, -0.16672451, -0.053582601, 0.0086829366, 0.0024723366, -0.00043705286],
    ),
}


def minimum(a: Floats, b: Floats | np.float32) -> Floats:
    return np.where(b < a, b, a)


def maximum(a: Floats, b: Floats | np.float32) -> Floats:
    return np.where(a < b, b, a)


def where(condition: Floats, a: Floats, b: Floats) -> Floats:
    return np.where(condition != 0, a, b)


def exp(x: Floats) -> Floats:
    x = minimum(maximum(x, f32(-104)), f32(89))
    n = np.rint(x * f32(1.44269504))
    r = x - n * LN2_HIGH - n * LN2_LOW
    series = _horner(r, [1, 1, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720, 1 / 5040])
    result: Floats = np.ldexp(series, np.nan_to_num(n).astype(np.int32))
    return result


def activate(kind: Activation, x: Floats) -> Floats:
    if kind == Activation.NONE:
        return x
    if kind == Activation.RELU:
        return maximum(x, f32(0))
    if kind in _GELU_ROOTS:
        return _gelu(x, *_GELU_ROOTS[kind])
    if kind == Activation.HARD_SWISH:
        return x * minimum(maximum(fma(x, f32(1 / 6), 0.5), f32(0)), f32(1))
    t = minimum(maximum(x * f32(-1.44269504), f32(-120)), f32(120))
    result: Floats = np.divide(x, quick_exp2(t) + f32(1), dtype=f32)
    return result


def with_gain(kind: Activation, x: Floats, gain: Floats) -> Floats:
    """A Conv's activation and gain."""
    if kind == Activation.LEAKY_RELU:
        return leak(x, gain)
    return swish(x, gain) if kind == Activation.SWISH else activate(kind, x) * gain


def swish(x: Floats, slope: Floats) -> Floats:
    y = maximum(fma(x, slope, float(f32(0.6911475))), f32(0))
    power = fma(y, y, float(f32(0.52228476)))
    for _ in range(4):
        power = power * power
    result: Floats = np.divide(x, fma(power, power, 1), dtype=f32)
    return result


def leak(x: Floats, slope: Floats) -> Floats:
    return np.where(x < 0, x * slope, x)


def sigmoid(x: Floats) -> Floats:
    t = minimum(maximum(x * f32(-1.44269504), f32(-126)), f32(128))
    n = t + _ROUNDER - _ROUNDER
    power = _horner(t - n, [1, 0.69311684, 0.24022971, 0.055962723, 0.009661447])
    result: Floats = f32(1) / (power * np.ldexp(f32(1), np.nan_to_num(n).astype(np.int32)) + f32(1))
    return result


def quick_exp2(t: Floats) -> Floats:
    n = np.rint(t)
    r = t - n
    series = fma(fma(fma(f32(0.05500893), r, 0.24221097), r, 0.69328293), r, 1)
    power: Floats = np.ldexp(series, np.nan_to_num(n).astype(np.int32))
    return power


def _gelu(x: Floats, limit: float, coefficients: Sequence[float]) -> Floats:
    a = minimum(np.abs(x), f32(limit))
    root = np.full_like(a, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        root = fma(root, a, coefficient)
    square = root * root
    return fma(-a, square * square, maximum(x, f32(0)))


def log(x: Floats) -> Floats:
    m, e = np.frexp(x)
    low = m < f32(0.70710678)
    m, n = np.where(low, m + m, m), (e - low).astype(f32)
    s = np.divide(m - f32(1), m + f32(1), dtype=f32)
    y = n * LN2_HIGH + (n * LN2_LOW + s * _horner(s * s, [2, 2 / 3, 2 / 5, 2 / 7, 2 / 9]))
    return np.select([x == 0, x == np.inf, x > 0], [f32(-np.inf), x, y], f32(np.nan))


def tanh(x: Floats) -> Floats:
    a = np.abs(x)
    near = a * _horner(a * a, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    far = f32(1) - f32(2) / (exp(a + a) + f32(1))
    result: Floats = np.copysign(np.where(a < 0.25, near, far), x)
    return result


def erf(x: Floats) -> Floats:
    a = np.abs(x)
    near = a * f32(1.12837917) * _horner(a * a, [1, -1 / 3, 1 / 10, -1 / 42, 1 / 216, -1 / 1320])
    t = f32(1) / (f32(1) + f32(0.3275911) * a)
    tail = t * _horner(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    result: Floats = np.copysign(np.where(a < 0.5, near, f32(1) - tail * exp(-(a * a))), x)
    return result


def power(a: Floats, b: Floats) -> Floats:
    size = exp(b * log(np.abs(a)))
    half = b * f32(0.5)
    signed = np.where(np.floor(half) == half, size, -size)
    return np.select([b == 0, ~(a < 0), np.floor(b) == b], [f32(1), size, signed], f32(np.nan))


def _horner(x: Floats, coefficients: Sequence[float]) -> Floats:
    """The polynomial with these coefficients, lowest power first."""
    total = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + f32(coefficient)
    return total


FUNCTIONS: dict[Function, Callable[..., Floats]] = {
    Function.ADD: np.add,
    Function.SUB: np.subtract,
    Function.MUL: np.multiply,
    Function.DIV: np.divide,
    Function.MIN: minimum,
    Function.MAX: maximum,
    Function.POW: power,
    Function.ABS: np.abs,
    Function.FLOOR: np.floor,
    Function.SQRT: np.sqrt,
    Function.EXP: exp,
    Function.LOG: log,
    Function.TANH: tanh,
    Function.ERF: erf,
    Function.LESS: lambda a, b: (a < b).astype(f32),
    Function.LESS_OR_EQUAL: lambda a, b: (a <= b).astype(f32),
    Function.EQUAL: lambda a, b: (a == b).astype(f32),
    Function.WHERE: where,
    Function.ROUND: np.rint,
    Function.SIGMOID: sigmoid,
    Function.LEAK: leak,
    Function.QUICK_SWISH: swish,
}
