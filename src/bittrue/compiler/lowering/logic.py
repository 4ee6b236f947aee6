"""Comparisons and choices. A bool is held as the float 0 or 1."""

import functools
from collections.abc import Callable

import onnx_ir as ir

from bittrue.compiler.formula import Expression, Number, call, read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, dtype_of, lowers
from bittrue.compiler.lowering.elementwise import absolute, maximum
from bittrue.graph import edit
from bittrue.program import View
from bittrue.program.ops import Function

less = functools.partial(call, Function.LESS)
at_most = functools.partial(call, Function.LESS_OR_EQUAL)
equal = functools.partial(call, Function.EQUAL)
where = functools.partial(call, Function.WHERE)


def negate(condition: Expression) -> Expression:
    return Number(1) - condition


_FORMULAS: dict[str, Callable[..., Expression]] = {
    "And": lambda a, b: a * b,
    "Equal": equal,
    "Greater": lambda a, b: less(b, a),
    "GreaterOrEqual": lambda a, b: at_most(b, a),
    "IsNaN": lambda x: negate(equal(x, x)),
    "Less": less,
    "LessOrEqual": at_most,
    "Not": negate,
    "Or": maximum,
    "Round": lambda x: call(Function.ROUND, x),
    "Sign": lambda x: where(equal(x, x), less(0, x) - less(x, 0), x),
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
