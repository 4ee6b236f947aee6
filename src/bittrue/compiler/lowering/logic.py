"""Comparisons and choices. A bool is held as the float 0 or 1.

These are exact, and rest on how a Map's minimum and maximum treat NaN: they keep it as their first argument,
and drop it as their second.
"""

import math
from collections.abc import Callable

import onnx_ir as ir

from bittrue.compiler.formula import Expression, Number, Term, read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, dtype_of, lowers
from bittrue.compiler.lowering.elementwise import absolute, maximum, minimum
from bittrue.graph import edit
from bittrue.program import View

_HUGE = 2.0**100  # twice over, it lifts the smallest float past 1


def greater(a: Expression, b: Term) -> Expression:
    return minimum(maximum(0, a - b) * _HUGE * _HUGE, 1)


def negate(condition: Expression) -> Expression:
    return Number(1) - condition


def is_number(x: Expression) -> Expression:
    return minimum(maximum(0, absolute(x) + 1), 1)


def at_least(a: Expression, b: Expression) -> Expression:
    return negate(greater(b, a)) * is_number(a) * is_number(b)


def equal(a: Expression, b: Expression) -> Expression:
    return at_least(a, b) - greater(a, b)


def where(condition: Expression, a: Expression, b: Expression) -> Expression:
    gate = (condition - 0.5) * math.inf
    valid = condition * is_number(a) + negate(condition) * is_number(b)
    return maximum(minimum(gate, a), minimum(-gate, b)) * (valid / valid)  # 0/0 brings a chosen NaN back


def round_(x: Expression) -> Expression:
    """From 2^23 on every float is whole, so adding that rounds to even."""
    shift = greater(Number(2**23), absolute(x)) * (greater(x, 0) * 2 - 1) * 2**23
    return x + shift - shift


_FORMULAS: dict[str, Callable[..., Expression]] = {
    "And": lambda a, b: a * b,
    "Equal": equal,
    "Greater": greater,
    "GreaterOrEqual": at_least,
    "IsNaN": lambda x: negate(is_number(x)),
    "Less": lambda a, b: greater(b, a),
    "LessOrEqual": lambda a, b: at_least(b, a),
    "Not": negate,
    "Or": maximum,
    "Round": round_,
    "Sign": lambda x: where(is_number(x), greater(x, 0) - greater(Number(0), x), x),
    "Where": where,
    "Xor": lambda a, b: absolute(a - b),
}


@lowers(*_FORMULAS)
def logic(b: Builder, node: ir.Node) -> View:
    inputs = [_exact(b, value) for value in node.inputs]
    out = node.outputs[0]
    return b.compute(_FORMULAS[node.op_type](*inputs), edit.dims(out), out.name, dtype=dtype_of(out))


def _exact(b: Builder, value: ir.Value | None) -> Expression:
    if (dtype := dtype_of(value)).kind in "iu" and dtype.itemsize > 2:
        raise UnsupportedError(f"it computes on {dtype}, and activations are float or quantized")
    return read(b.view(value))
