"""Operators that TFLite lacks, or has only for int8, spelled in its int16 ones.

No calibration has seen the values in between, so each gets its scale from bounds that hold for any input.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from bittrue.backends.tflite.builder import Builder, name_of, writes
from bittrue.backends.tflite.moves import padded
from bittrue.backends.tflite.tensors import Quantization, Tensor, View, aligned, channels_last
from bittrue.backends.tflite.windows import reduced
from bittrue.compiler.lowering.builder import required
from bittrue.core.tflite.operators import BUILTINS, VALID
from bittrue.graph.edit import attribute, dims, operand

_SEGMENTS = 256  # that an int16 function's table has over the positive inputs
_MOST_DEVIATIONS = 24  # a normalized value saturates here, so that the squares of ordinary ones stay precise


@dataclass(frozen=True)
class Bounded:
    """An int16 tensor and the bounds of its values; or a float tensor, whose bounds mean nothing."""

    b: Builder
    name: str
    view: View
    low: float
    high: float

    @classmethod
    def of(cls, b: Builder, name: str, x: View) -> Self:
        own = x.quantization
        return cls(b, name, b.converted(x, own and own.widened(16)), *(own.limits if own else (-1, 1)))

    def __add__(self, other: "Bounded | ArrayLike") -> Self:
        low, high = _bounds(other)
        return self._apply("ADD", [other], self.low + low, self.high + high, potScaleInt16=False)

    def __sub__(self, other: "Bounded") -> Self:
        return self._apply("SUB", [other], self.low - other.high, self.high - other.low, potScaleInt16=False)

    def __mul__(self, other: "Bounded | ArrayLike") -> Self:
        return self.times(other, math.inf)

    def times(self, other: "Bounded | ArrayLike", most: float) -> Self:
        """A product that is known to stay within ±`most`, or may saturate there."""
        corners = np.outer((self.low, self.high), _bounds(other)).clip(-most, most)
        return self._apply("MUL", [other], 0 if other is self else corners.min(), corners.max())

    def at_least(self, bound: float) -> Self:
        return self._apply("MAXIMUM", [bound], max(self.low, bound), max(self.high, bound))

    def at_most(self, bound: float) -> Self:
        return self._apply("MINIMUM", [bound], min(self.low, bound), min(self.high, bound))

    def through(self, code: str, low: float, high: float) -> Self:
        """A builtin function, whose result has these bounds."""
        return self._apply(code, [], low, high)

    def mean(self, axes: Sequence[int], most: float = math.inf) -> Self:
        if (last := self.view.order()[-1]) in axes and len(axes) > 1:  # an Ethos-U takes channels apart
            return self.mean([axis for axis in axes if axis != last]).mean([last], most)
        low, high = self.low, min(self.high, most)
        view = reduced(self.b, "MEAN", self.view, axes, self.name, self._quantization("MEAN", low, high))
        return replace(self, view=view, low=low, high=high)

    def reshaped(self, shape: Sequence[int]) -> Self:
        return replace(self, view=self.view.reshaped(shape))

    def _quantization(self, code: str, low: float, high: float) -> Quantization | None:
        builtin = BUILTINS[code]
        if builtin.keeps or self.view.quantization is None:
            return self.view.quantization
        return Quantization.fixed(*builtin.fixed, 16) if builtin.fixed else Quantization.over(low, high, 16)

    def _apply(self, code: str, others: Sequence[Any], low: float, high: float, **options: Any) -> Self:
        """`others` are broadcast to this tensor's shape."""
        order, shape = self.view.order(), self.view.shape
        inputs, own = [self.b.arranged(self.view, order)], self._quantization(code, low, high)
        for other in others:
            if isinstance(other, Bounded):
                inputs.append(self.b.arranged(other.view.reshaped(aligned(other.view.shape, shape)), order))
            else:
                values = np.reshape(other, aligned(np.shape(other), shape)).transpose(order)
                exact = own if BUILTINS[code].keeps else own and Quantization.over(*_bounds(values), 16)
                inputs.append(Tensor.constant(f"{self.name}.constant", values, exact))
        result = self.b.add(code, inputs, Tensor.of(self.name, inputs[0].shape, own), **options)
        return replace(self, view=View.of(result, shape, order), low=float(low), high=float(high))


def _bounds(x: Bounded | ArrayLike) -> tuple[float, float]:
    return (x.low, x.high) if isinstance(x, Bounded) else (float(np.min(x)), float(np.max(x)))


def _input(b: Builder, node: ir.Node, index: int = 0) -> Bounded:
    return Bounded.of(b, name_of(node.outputs[0]), b.view(node.inputs[index]))


def _sigmoid(x: Bounded) -> Bounded:
    return x.through("LOGISTIC", 0, 1)


def _softplus(x: Bounded) -> Bounded:
    return x.at_least(0) - _sigmoid(x.through("ABS", 0, max(x.high, -x.low))).through("LOG", -math.log(2), 0)


def _elu(x: Bounded, alpha: float) -> Bounded:
    negative = x.at_most(0).times(1, 12)  # its table then spans little more than what exp tells from 0
    return x.at_least(0) + (negative.through("EXP", 0, 1) + -1) * alpha


def _normal_cdf(x: Bounded) -> Bounded:
    """GELU's approximation by tanh, which is within 0.0002."""
    x = x.times(1, 5)
    return _sigmoid(x * (x * x * 0.0713548 + 1.5957691))


def _softsign(x: Bounded) -> Bounded:
    root = (x.through("ABS", 0, max(x.high, -x.low)) + 1).through("RSQRT", 0, 1)
    return (x * root).times(root, 1)


FORMULAS: dict[str, Callable[[Bounded, ir.Node], Bounded]] = {
    "Elu": lambda x, node: _elu(x, attribute(node, "alpha", 1)),
    "Erf": lambda x, _: _normal_cdf(x * math.sqrt(2)) * 2 + -1,
    "Gelu": lambda x, _: x * _normal_cdf(x),
    "HardSwish": lambda x, _: x * (x.times(1 / 6, 0.5).at_least(-0.5).at_most(0.5) + 0.5),
    "Mish": lambda x, _: x * _softplus(x).through("TANH", 0, 1),
    "PRelu": lambda x, node: x.at_least(0) + x.at_most(0) * required(node, 1, "slope"),
    "Selu": lambda x, node: _elu(x, attribute(node, "alpha", 1.6732632)) * attribute(node, "gamma", 1.050701),
    "Softplus": lambda x, _: _softplus(x),
    "Softsign": lambda x, _: _softsign(x),
}


@writes("Erf", "Mish", "Selu", "Softplus", "Softsign")
def spell(b: Builder, node: ir.Node) -> None:
    b.views[node.outputs[0]] = FORMULAS[node.op_type](_input(b, node), node).view


def total(b: Builder, node: ir.Node) -> None:
    """A Sum or a Mean of any number of tensors."""
    terms = [_input(b, node, index) for index in range(len(node.inputs))]
    if not all(term.view.quantization for term in terms):
        terms = [replace(term, view=b.converted(term.view, None)) for term in terms]
    result = functools.reduce(Bounded.__add__, sorted(terms, key=lambda term: -math.prod(term.view.shape)))
    b.views[node.outputs[0]] = (result * (1 / len(terms)) if node.op_type == "Mean" else result).view


@writes("LayerNormalization", "InstanceNormalization", "GroupNormalization")
def normalization(b: Builder, node: ir.Node) -> None:
    x, shape = _input(b, node), dims(node.outputs[0])
    gain, offset = required(node, 1, "scale"), required(node, 2, "bias") if operand(node, 2) else None
    if node.op_type == "LayerNormalization":
        axes = range(attribute(node, "axis", -1) % len(shape), len(shape))
    else:
        gain, offset = (
            np.reshape(each, [-1] + [1] * (len(shape) - 2)) for each in (gain, np.asarray(offset))
        )
        if groups := attribute(node, "num_groups"):
            x = x.reshaped((shape[0], groups, shape[1] // groups, math.prod(shape[2:])))
        axes = range(2, len(x.view.shape))
    stored = b.view(node.inputs[0]).quantization
    passes = 1 + stored.bits // 8 if stored else 1
    result = _standardized(x, axes, attribute(node, "epsilon", 1e-5), passes).reshaped(shape) * gain
    b.views[node.outputs[0]] = (result if offset is None else result + offset).view


def _standardized(x: Bounded, axes: Sequence[int], epsilon: Bounded | float, passes: int) -> Bounded:
    """Variances span more than a table of rsqrt resolves. Each pass before the last brings them nearer 1."""
    most = min(math.sqrt(math.prod(x.view.shape[axis] for axis in axes)), _MOST_DEVIATIONS)
    x, greatest = x - x.mean(axes), ((x.high - x.low) / 2) ** 2
    for left in reversed(range(passes)):
        variance = (x * x).mean(axes, greatest) + epsilon
        least = variance.high / _SEGMENTS
        factor = (variance + least if left else variance).through("RSQRT", 0, least**-0.5)
        if left:
            epsilon = (factor * factor).times(epsilon, 1)
        x, greatest = x.times(factor, most), 1.5  # rounding can take it past 1
    return x


@writes("LRN")
def local_response_normalization(b: Builder, node: ir.Node) -> None:
    x, size = _input(b, node), attribute(node, "size")
    squares, shape = x * x, x.view.shape
    order = channels_last(len(shape))
    rows = b.reshaped(b.arranged(squares.view, order), (1, math.prod(shape) // shape[1], shape[1], 1))
    source = padded(b, rows, [(0, 0), (0, 0), ((size - 1) // 2, size // 2), (0, 0)], 0)
    window = {"filterHeight": 1, "filterWidth": size, "strideH": 1, "strideW": 1, "padding": VALID}
    means = b.add("AVERAGE_POOL_2D", [source], rows.like(x.name, rows.shape), **window)
    base = replace(squares, view=View.of(means, shape, order)) * attribute(node, "alpha", 1e-4)
    base += attribute(node, "bias", 1.0)
    power = base.through("LOG", math.log(base.low), math.log(base.high)) * -attribute(node, "beta", 0.75)
    b.views[node.outputs[0]] = (x * power.through("EXP", 0, math.exp(power.high))).view
