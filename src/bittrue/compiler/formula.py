"""Elementwise formulas as expressions, and as the steps of a Map."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.compiler.layout import broadcast
from bittrue.program.ops import MAX_MAP_INPUTS, MAX_MAP_STEPS, Function, Map, steps_of
from bittrue.program.tensors import FLOAT32, View, constant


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


@dataclass(frozen=True)
class Read(Expression):
    view: View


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


def read(view: View) -> Expression:
    """A view's values; a Number if it is a single constant."""
    varies = any(size > 1 and stride for size, stride in zip(view.shape, view.strides, strict=True))
    if varies or view.tensor.data is None or view.dtype != FLOAT32:
        return Read(view)
    return Number(float(view.values().flat[0]))


def to_map(name: str, out: View, expression: Expression) -> Map:
    """A Map of `expression`, whose views have the shape of `out`."""
    parts = parts_of(expression)
    leaves = [part for part in parts if not isinstance(part, Call)]
    calls = [part for part in parts if isinstance(part, Call)]
    number = {part: index for index, part in enumerate([*leaves, *calls])}
    steps = [(part.function, [number[x] for x in part.arguments]) for part in calls]
    inputs = [
        leaf.view if isinstance(leaf, Read) else broadcast(constant(_value(leaf), FLOAT32), out.shape)
        for leaf in leaves
    ]
    return Map(name, out, steps_of(steps), inputs)


def from_map(op: Map, known: Mapping[View, Expression] | None = None) -> Expression:
    """The Map's expression, with `known` expressions in place of those inputs."""
    values = [known[view] if known and view in known else read(view) for view in op.inputs]
    for function, arguments in op.formula():
        values.append(call(function, *(values[number] for number in arguments)))
    return values[-1]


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


def fits(expression: Expression) -> bool:
    """Whether one Map can hold it."""
    parts = parts_of(expression)
    steps = sum(isinstance(part, Call) for part in parts)
    return steps <= MAX_MAP_STEPS and len(parts) - steps <= MAX_MAP_INPUTS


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


def evaluate(expression: Expression, x: NDArray[np.float32]) -> NDArray[np.float32]:
    """The value of an expression that reads one tensor, where that tensor holds `x`."""
    values: dict[Expression, NDArray[np.float32]] = {}
    with np.errstate(all="ignore"):
        for part in parts_of(expression):
            if isinstance(part, Call):
                values[part] = _NUMPY[part.function](*(values[each] for each in part.arguments))
            else:
                values[part] = np.full_like(x, part.value) if isinstance(part, Number) else x
    return values[expression]


def _value(part: Expression) -> float:
    assert isinstance(part, Number)
    return part.value
