"""Converts between expressions and the steps of a Map."""

from collections.abc import Mapping
from dataclasses import dataclass

from bittrue.compiler.layout import broadcast
from bittrue.graph.expressions import Call, Expression, Number, call, parts_of
from bittrue.program.ops import MAX_MAP_INPUTS, MAX_MAP_STEPS, Map, steps_of
from bittrue.program.tensors import FLOAT32, View, constant


@dataclass(frozen=True)
class Read(Expression):
    view: View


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


def fits(expression: Expression) -> bool:
    """Whether one Map can hold it."""
    parts = parts_of(expression)
    steps = sum(isinstance(part, Call) for part in parts)
    return steps <= MAX_MAP_STEPS and len(parts) - steps <= MAX_MAP_INPUTS


def _value(part: Expression) -> float:
    assert isinstance(part, Number)
    return part.value
