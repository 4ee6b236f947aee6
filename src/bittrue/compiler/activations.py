"""Recognizes the activations that a layer can fuse, however an exporter has decomposed them."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from bittrue.graph.expressions import Call, Expression, Floats, Number, evaluate, parts_of
from bittrue.program.ops import Activation, Function

# Formulas in these are continuous, so their values at many points tell what they are.
_SMOOTH = {Function.ADD, Function.SUB, Function.MUL, Function.DIV, Function.MIN, Function.MAX, Function.EXP}
_SMOOTH |= {Function.ERF, Function.TANH}
_STRAIGHT = {Function.ADD, Function.SUB, Function.MUL, Function.DIV, Function.MIN, Function.MAX, Function.ABS}
_LINE_POINTS = np.append(np.outer([-1, 1], 2.0 ** np.arange(-60, 61)), 0).astype(np.float32)
_FAR = np.geomspace(16, 1e30, 16)
_POINTS = np.concatenate([-_FAR, np.linspace(-16, 16, 513), _FAR])
_TANH_GELU = math.sqrt(2 / math.pi) * (_POINTS + 0.044715 * _POINTS**3)
_VALUES = {  # without SciPy, which takes 0.2 s to import
    Activation.SILU: _POINTS / 2 * (1 + np.tanh(_POINTS / 2)),
    Activation.HARD_SWISH: _POINTS * np.clip(_POINTS / 6 + 0.5, 0, 1),
    Activation.RELU: np.maximum(_POINTS, 0),
    Activation.GELU: _POINTS / 2 * (1 + np.vectorize(math.erf)(_POINTS / math.sqrt(2))),
    Activation.TANH_GELU: _POINTS / 2 * (1 + np.tanh(_TANH_GELU)),
}
SWISHES = (Activation.SILU, Activation.HARD_SWISH)
TOLERANCE = 1e-5  # TensorFlow writes a sixth as 0.166667


def activation_of(
    expression: Expression, kinds: Collection[Activation] = SWISHES
) -> tuple[Activation, Expression] | None:
    """The activation that `expression` is, and its argument."""
    parts = parts_of(expression)
    leaves = [part for part in parts if not isinstance(part, Call | Number)]
    if len(leaves) != 1 or not {part.function for part in parts if isinstance(part, Call)} <= _SMOOTH:
        return None
    values = evaluate(expression, _POINTS.astype(np.float32))
    if values[_POINTS == 0].any():  # a tiny floor or offset is there for a later logarithm or division
        return None
    alike = (
        kind
        for kind, own in _VALUES.items()
        if kind in kinds and np.allclose(values, own, TOLERANCE, TOLERANCE)
    )
    return next(((kind, leaves[0]) for kind in alike), None)


def slopes_of(expression: Expression, constants: Mapping[Expression, Floats]) -> tuple[Floats, Floats] | None:
    """Its slopes under zero and over it, if it is two straight lines that meet at zero, as PReLU is.

    It reads one tensor, and `constants` with a value for each channel.
    """
    if not {part.function for part in parts_of(expression) if isinstance(part, Call)} <= _STRAIGHT:
        return None
    x = _LINE_POINTS[:, None]
    values = evaluate(expression, x, constants)
    under, over = -values[_LINE_POINTS == -1][0], values[_LINE_POINTS == 1][0]
    with np.errstate(all="ignore"):
        lines = x * np.where(x < 0, under, over)
    return (under, over) if np.isfinite(lines).all() and np.allclose(values, lines, 1e-6, 0) else None
