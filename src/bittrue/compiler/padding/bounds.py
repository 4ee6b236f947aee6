"""Interval arithmetic on the formulas of elementwise operators.

Sums and products of unknown finite values are taken to be finite.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bittrue.graph.edit import Array
from bittrue.graph.expressions import Call, Expression, Number, parts_of
from bittrue.program.ops import Function

_MOST = float(np.finfo(np.float32).max)
# Masks, as bfloat16 may round them. The first hides any score, and the second a score of normalized values.
STRONG_MASK, WEAK_MASK = -0.99e9, -0.99e4


@dataclass(frozen=True)
class Bounds:
    low: float
    high: float
    nan: bool = False
    mask: float = math.inf  # if finite: the values are unknown scores, to which at most this was added

    @classmethod
    def of(cls, values: Array) -> Self:
        if not values.size:
            return cls(0, 0)
        low, high = float(values.min()), float(values.max())
        return cls(-math.inf, math.inf, True) if math.isnan(low) else cls(low, high)

    @property
    def point(self) -> float | None:
        return self.low if self.low == self.high and not self.nan else None

    @property
    def is_finite(self) -> bool:
        return not self.nan and -math.inf < self.low and self.high < math.inf

    @property
    def depth(self) -> float:
        """How far down a mask has put the values, at the least."""
        return min(self.high, self.mask)

    def finite(self) -> "Bounds":
        return Bounds(min(max(self.low, -_MOST), self.high), min(self.high, _MOST), mask=self.mask)

    def negated(self) -> "Bounds":
        return Bounds(-self.high, -self.low, self.nan)

    def stored_as(self, dtype: np.dtype[Any]) -> "Bounds":
        if dtype == np.bool_:
            return _truth(self.low > 0 or self.high < 0, self.point == 0)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            fits = not self.nan and limits.min <= self.low and self.high <= limits.max
            least, most = (self.low, self.high) if fits else (limits.min, limits.max)
            return Bounds(float(math.trunc(least)), float(math.trunc(most)))
        with np.errstate(all="ignore"):
            low, high = np.array([self.low, self.high]).astype(dtype).astype(float).tolist()
        rounded = replace(self, low=low, high=high)
        return rounded.finite() if self.is_finite and self.point is None else rounded


ZERO, FINITE, ANY = Bounds(0, 0), Bounds(-_MOST, _MOST), Bounds(-math.inf, math.inf, True)


def union(parts: Iterable[Bounds]) -> Bounds:
    every = list(parts)
    low, high = min(x.low for x in every), max(x.high for x in every)
    depth = max(x.depth for x in every)
    return Bounds(low, high, any(x.nan for x in every), depth if depth <= WEAK_MASK else math.inf)


def unknown(parts: Iterable[Bounds]) -> Bounds:
    """The result of any arithmetic on these."""
    return FINITE if all(part.is_finite for part in parts) else ANY


def bounds_of(expression: Expression) -> Bounds:
    """Of a formula over numbers and leaves."""
    found: dict[Expression, Bounds] = {}
    for part in parts_of(expression):
        if isinstance(part, Call):
            found[part] = _called(part, [found[each] for each in part.arguments])
        else:
            found[part] = Bounds.of(np.array(part.value)) if isinstance(part, Number) else _leaf(part)
    return found[expression]


@dataclass(frozen=True, eq=False)
class Leaf(Expression):
    """A tensor in a formula. Two tensors with equal bounds are still two."""

    bounds: Bounds


def _leaf(part: Expression) -> Bounds:
    assert isinstance(part, Leaf)
    return part.bounds


def _called(call: Call, given: list[Bounds]) -> Bounds:
    twice = len(given) == 2 and call.first is call.second
    if twice and call.function == Function.EQUAL and not given[0].nan:
        return Bounds(1, 1)
    if twice and call.function == Function.MUL:
        given = [_absolute(given[0])] * 2
    return _RULES[call.function](*given)


def _corners(function: Callable[..., Any], *given: Bounds, overflows: bool = False) -> Bounds:
    """For a function that has its extremes at the ends of its arguments."""
    with np.errstate(all="ignore"):
        values = function(*np.ix_(*([x.low, x.high] for x in given)))
        result = Bounds.of(np.asarray(values, np.float32))
    if any(x.nan for x in given):
        return ANY
    vague = any(x.point is None for x in given) and all(x.is_finite for x in given)
    return result.finite() if vague and not (overflows or result.nan) else result


def _add(a: Bounds, b: Bounds) -> Bounds:
    depth = min(a.depth + max(b.low, 0), b.depth + max(a.low, 0))
    return replace(_corners(np.add, a, b), mask=depth if depth <= WEAK_MASK else math.inf)


def multiply(a: Bounds, b: Bounds) -> Bounds:
    if any(x.low <= 0 <= x.high and not other.is_finite for x, other in ((a, b), (b, a))):
        return ANY
    depths = [x.mask * other.low for x, other in ((a, b), (b, a)) if other.low > 0]
    return replace(_corners(np.multiply, a, b), mask=min(depths, default=math.inf))


def _divide(a: Bounds, b: Bounds) -> Bounds:
    if b.low <= 0 <= b.high:
        return ANY
    return replace(_corners(np.divide, a, b), mask=a.mask / b.high if 0 < b.high < math.inf else math.inf)


def _absolute(x: Bounds) -> Bounds:
    return Bounds(max(x.low, -x.high, 0), max(-x.low, x.high), x.nan)


def _power(x: Bounds, exponent: Bounds) -> Bounds:
    grows = x.low >= 0 and exponent.low > 0
    return _corners(np.power, x, exponent, overflows=exponent.point is None) if grows or x.low > 0 else ANY


def _truth(always: bool, never: bool) -> Bounds:
    return Bounds(float(always), float(not never))


def _compared(always: Callable[..., bool], never: Callable[..., bool]) -> Callable[[Bounds, Bounds], Bounds]:
    return lambda a, b: _truth(always(a, b) and not (a.nan or b.nan), never(a, b))


def _where(condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    truth = condition.stored_as(np.dtype(bool)).point
    return union([a, b]) if truth is None else a if truth else b


_RULES: dict[Function, Callable[..., Bounds]] = {
    Function.ADD: _add,
    Function.SUB: lambda a, b: _add(a, b.negated()),
    Function.MUL: multiply,
    Function.DIV: _divide,
    Function.MIN: lambda a, b: replace(_corners(np.minimum, a, b), mask=min(a.mask, b.mask)),
    Function.MAX: lambda a, b: replace(_corners(np.maximum, a, b), mask=union([a, b]).mask),
    Function.POW: _power,
    Function.ABS: _absolute,
    Function.FLOOR: lambda x: _corners(np.floor, x),
    Function.SQRT: lambda x: _corners(np.sqrt, x),
    Function.EXP: lambda x: (
        ZERO if x.depth <= STRONG_MASK and not x.nan else _corners(np.exp, x, overflows=True)
    ),
    Function.LOG: lambda x: _corners(np.log, x, overflows=True),
    Function.TANH: lambda x: _corners(np.tanh, x),
    Function.ERF: lambda x: _corners(np.vectorize(math.erf), x),
    Function.LESS: _compared(lambda a, b: a.high < b.low, lambda a, b: a.low >= b.high),
    Function.LESS_OR_EQUAL: _compared(lambda a, b: a.high <= b.low, lambda a, b: a.low > b.high),
    Function.EQUAL: _compared(
        lambda a, b: a.low == a.high == b.low == b.high, lambda a, b: a.high < b.low or b.high < a.low
    ),
    Function.WHERE: _where,
    Function.ROUND: lambda x: _corners(np.rint, x),
}
