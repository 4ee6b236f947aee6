"""Operators that are a formula of their broadcast inputs."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from bittrue.compiler.formula import Expression, Number, Term, call, read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, dtype_of, lowers
from bittrue.graph import edit
from bittrue.program import View
from bittrue.program.ops import MAX_MAP_INPUTS, Function

exp = functools.partial(call, Function.EXP)
log = functools.partial(call, Function.LOG)
tanh = functools.partial(call, Function.TANH)
erf = functools.partial(call, Function.ERF)
sqrt = functools.partial(call, Function.SQRT)
floor = functools.partial(call, Function.FLOOR)
absolute = functools.partial(call, Function.ABS)
minimum = functools.partial(call, Function.MIN)
maximum = functools.partial(call, Function.MAX)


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


# A formula takes the node's inputs in order, and its attributes as keywords.
FORMULAS: dict[str, Callable[..., Expression]] = {
    "Abs": lambda x: absolute(x),
    "Add": lambda a, b: a + b,
    "Ceil": lambda x: -floor(-x),
    "Clip": clip,
    "Div": lambda a, b: a / b,
    "Elu": elu,
    "Erf": lambda x: erf(x),
    "Exp": lambda x: exp(x),
    "Floor": lambda x: floor(x),
    "Gelu": gelu,
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: clip(x * alpha + beta, 0, 1),
    "HardSwish": lambda x: x * clip(x * (1 / 6) + 0.5, 0, 1),
    "LeakyRelu": lambda x, *, alpha=0.01: leaky_relu(x, alpha),
    "Log": lambda x: log(x),
    "Max": lambda *xs: functools.reduce(maximum, xs),
    "Mean": lambda *xs: functools.reduce(Expression.__add__, xs) / len(xs),
    "Min": lambda *xs: functools.reduce(minimum, xs),
    "Mish": lambda x: x * tanh(softplus(x)),
    "Mul": lambda a, b: a * b,
    "Neg": lambda x: -x,
    "Pow": power,
    "PRelu": leaky_relu,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: maximum(x, 0),
    "Selu": lambda x, *, alpha=1.6732632, gamma=1.050701: elu(x, alpha=alpha) * gamma,
    "Sigmoid": sigmoid,
    "Softplus": softplus,
    "Softsign": lambda x: x / (absolute(x) + 1),
    "Sqrt": lambda x: sqrt(x),
    "Sub": lambda a, b: a - b,
    "Sum": lambda *xs: functools.reduce(Expression.__add__, xs),
    "Tanh": lambda x: tanh(x),
}
_SELECTING = ("Clip", "Max", "Min", "Relu")  # these pick one of their inputs, so they suit small integers too


@lowers(*FORMULAS)
def elementwise(b: Builder, node: ir.Node) -> View:
    out, formula = node.outputs[0], FORMULAS[node.op_type]
    dtype = dtype_of(out)
    if dtype.kind in "iu" and (node.op_type not in _SELECTING or dtype.itemsize > 2):
        raise UnsupportedError(f"it computes on {dtype}, and activations are float or quantized")
    if len(node.inputs) >= MAX_MAP_INPUTS:
        raise UnsupportedError(f"it has {MAX_MAP_INPUTS} or more inputs")
    inputs = [None if value is None else read(b.view(value)) for value in node.inputs]
    names = inspect.getfullargspec(formula).kwonlyargs
    attributes: dict[str, Any] = {
        name: node.attributes[name].value for name in names if name in node.attributes
    }
    return b.compute(formula(*inputs, **attributes), edit.dims(out), out.name, dtype=dtype)
