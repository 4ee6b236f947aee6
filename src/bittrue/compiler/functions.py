"""The functions that formulas are written in. A bool is the float 0 or 1."""

import functools
import math

from bittrue.compiler.formula import Expression, Number, Term, call
from bittrue.program.ops import Function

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


def power(x: Expression, exponent: Expression) -> Expression:
    """The common exponents are quicker and closer by multiplying."""
    simple = {1.0: x * 1, 2.0: x * x, 3.0: x * x * x, 0.5: sqrt(x), -0.5: 1 / sqrt(x), -1.0: 1 / x}
    if isinstance(exponent, Number) and exponent.value in simple:
        return simple[exponent.value]
    return call(Function.POW, x, exponent)
