"""Expression trees for elementwise formulas, and their functions. A bool is the float 0 or 1."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.program.ops import Function

# 2 pi, as two parts of 12 bits and the rest.
_TURN = 3217 / 512, -2391 / 2**27, math.tau - 3217 / 512 + 2391 / 2**27


class Expression:
    def __add__(self, other: "Term") -> "Call":
        return call(Function.ADD, self, other)

    def __sub__(self, other: "Term") -> "Call":
        return call(Function.SUB, self, other)

    def __mul__(self, other: "Term") -> "Call":
        return call(Function.MUL, self, other)

    def __truediv__(self, other: "Term") -> "Call":
        return call(Function.DIV, self, other)

    def __rtruediv__(self, other: float) -> "Call":
        return call(Function.DIV, other, self)

    def __neg__(self) -> "Call":
        return self * -1


Term = Expression | float


@dataclass(frozen=True)
class Number(Expression):
    value: float


@dataclass(frozen=True, eq=False)
class Call(Expression):
    function: Function
    arguments: tuple[Expression, ...]

    @property
    def first(self) -> Expression:
        return self.arguments[0]

    @property
    def second(self) -> Expression:
        return self.arguments[1]


def call(function: Function, *arguments: Term) -> Call:
    assert len(arguments) == function.arity
    return Call(function, tuple(x if isinstance(x, Expression) else Number(x) for x in arguments))


def parts_of(expression: Expression) -> list[Expression]:
    """Each distinct part once, after the parts that it needs."""
    found: dict[Expression, None] = {}
    waiting = [expression]  # not by recursion: a Sum may have thousands of terms
    while waiting:
        part = waiting[-1]
        if isinstance(part, Call) and (needed := [x for x in part.arguments if x not in found]):
            waiting.append(needed[0])
        else:
            found[waiting.pop()] = None
    return list(found)


_NUMPY: dict[Function, Callable[..., Any]] = {
    Function.ADD: np.add,
    Function.SUB: np.subtract,
    Function.MUL: np.multiply,
    Function.DIV: np.divide,
    Function.MIN: lambda a, b: np.where(b < a, b, a),
    Function.MAX: lambda a, b: np.where(a < b, b, a),
    Function.POW: np.power,
    Function.ABS: np.abs,
    Function.FLOOR: np.floor,
    Function.SQRT: np.sqrt,
    Function.EXP: np.exp,
    Function.LOG: np.log,
    Function.TANH: np.tanh,
    Function.ERF: np.vectorize(math.erf, otypes=[np.float32]),
    Function.LESS: lambda a, b: np.float32(a < b),
    Function.LESS_OR_EQUAL: lambda a, b: np.float32(a <= b),
    Function.EQUAL: lambda a, b: np.float32(a == b),
    Function.WHERE: np.where,
    Function.ROUND: np.rint,
}


Floats = NDArray[np.float32]


def evaluate(expression: Expression, x: Floats, known: Mapping[Expression, Floats] | None = None) -> Floats:
    """The value of an expression, where each tensor that it reads is `known` or holds `x`."""
    values = dict(known or {})
    with np.errstate(all="ignore"):
        for part in parts_of(expression):
            if isinstance(part, Call):
                values[part] = _NUMPY[part.function](*(values[each] for each in part.arguments))
            elif part not in values:
                values[part] = np.full_like(x, part.value) if isinstance(part, Number) else x
    return values[expression]


exp = functools.partial(call, Function.EXP)
log = functools.partial(call, Function.LOG)
tanh = functools.partial(call, Function.TANH)
erf = functools.partial(call, Function.ERF)
sqrt = functools.partial(call, Function.SQRT)
floor = functools.partial(call, Function.FLOOR)
nearest = functools.partial(call, Function.ROUND)
absolute = functools.partial(call, Function.ABS)
minimum = functools.partial(call, Function.MIN)
maximum = functools.partial(call, Function.MAX)
less = functools.partial(call, Function.LESS)
at_most = functools.partial(call, Function.LESS_OR_EQUAL)
equal = functools.partial(call, Function.EQUAL)
where = functools.partial(call, Function.WHERE)


def negate(condition: Expression) -> Expression:
    return Number(1) - condition


def sign(x: Expression) -> Expression:
    return where(equal(x, x), less(0, x) - less(x, 0), x)


def total(*terms: Expression) -> Expression:
    return functools.reduce(Expression.__add__, terms)


def clip(x: Expression, low: Term | None = None, high: Term | None = None) -> Expression:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def sigmoid(x: Expression) -> Expression:
    return 1 / (exp(-x) + 1)


def softplus(x: Expression) -> Expression:
    return maximum(x, 0) + log(exp(-absolute(x)) + 1)


def leaky_relu(x: Expression, slope: Term) -> Expression:
    return maximum(x, 0) + minimum(x, 0) * slope


def elu(x: Expression, *, alpha: float = 1.0) -> Expression:
    return maximum(x, 0) + (exp(minimum(x, 0)) - 1) * alpha


def gelu(x: Expression, *, approximate: str = "none") -> Expression:
    if approximate == "tanh":
        return x * 0.5 * (tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)


def sin(x: Expression) -> Expression:
    angle = _within_a_turn(x)
    return _sine(maximum(minimum(angle, Number(math.pi) - angle), Number(-math.pi) - angle))


def cos(x: Expression) -> Expression:
    return _sine(Number(math.pi / 2) - absolute(_within_a_turn(x)))


def _within_a_turn(x: Expression) -> Expression:
    """x less the nearest multiple of 2 pi. Up to 2^24 turns, the large products are exact."""
    first, second, third = _TURN
    many = nearest(x * (1 / (4096 * math.tau))) * 4096
    rest, part = x - many * first, many * second
    few = nearest((rest - part) * (1 / math.tau))
    return rest - few * first - part - few * second - (many + few) * third


def _sine(x: Expression) -> Expression:
    """For x within a quarter turn of 0."""
    square = x * x
    series = ((square * 2.599749e-06 - 1.9806478e-04) * square + 8.3330154e-03) * square - 0.16666657
    return clip(x + x * square * series, -1, 1)


def power(x: Expression, exponent: Expression) -> Expression:
    """The common exponents are quicker and closer by multiplying."""
    simple = {1.0: x * 1, 2.0: x * x, 3.0: x * x * x, 0.5: sqrt(x), -0.5: 1 / sqrt(x), -1.0: 1 / x}
    if isinstance(exponent, Number) and exponent.value in simple:
        return simple[exponent.value]
    return call(Function.POW, x, exponent)
