"""The simulator against exact arithmetic, since everything else is checked against the simulator."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import special

from bittrue.program.ops import Function
from bittrue.simulator import fma
from bittrue.simulator.functions import FUNCTIONS


def nearest_float32(exact):
    near = np.float32(exact)
    candidates = [np.nextafter(near, np.float32(side)) for side in (-np.inf, np.inf)] + [near]
    return min(candidates, key=lambda x: (abs(Fraction(float(x)) - exact), x.view(np.uint32) & 1))


def fused_dot(a, b):
    total = np.float32(0)
    for x, y in zip(a.tolist(), b.tolist(), strict=True):
        total = nearest_float32(Fraction(x) * Fraction(y) + Fraction(float(total)))
    return total


@pytest.mark.parametrize("size", [1, 1e-21])
def test_products_round_once_for_each_term(size):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(0, size, shape).astype(np.float32) for shape in ((1, 5, 9), (1, 9, 4)))
    expected = [[fused_dot(row, column) for column in b[0].T] for row in a[0]]
    assert fma.matmul(a, b)[0].tolist() == np.array(expected).tolist()


@pytest.mark.parametrize(("addend", "step"), [(1 + 2**-23, 2**-23), (2**-127 + 2**-149, 2**-149)])
def test_a_sum_just_short_of_a_tie_does_not_round_twice(addend, step):
    # The product is half a step less 2^-46 of it. In float64 the sum is the tie, which would go up to even.
    a = np.array([addend, (1 + 2**-23) * 2**-60], np.float32)
    b = np.array([1, (1 - 2**-23) * step * 2**59], np.float32)
    assert np.float32(float(a[1]) * float(b[1]) + addend) == np.float32(addend + step)
    assert fma.matmul(a[None, None], b[None, :, None]).item() == addend == fused_dot(a, b)


@pytest.mark.parametrize(
    ("function", "truth", "x", "error"),
    [
        (Function.EXP, np.exp, np.linspace(-87, 88, 100_001), 2e-7),
        (Function.LOG, np.log, np.geomspace(1e-44, 3e38, 100_000), 3e-7),
        (Function.TANH, np.tanh, np.linspace(-12, 12, 100_000), 8e-7),
        (Function.ERF, special.erf, np.linspace(-6, 6, 100_000), 8e-7),
        (Function.POW, lambda x: x**-3, np.linspace(-9, 9, 100_000), 3e-6),
    ],
)
def test_functions_have_their_stated_relative_error(function, truth, x, error):
    x = x.astype(np.float32)
    with np.errstate(all="ignore"):
        actual = FUNCTIONS[function](*[x, np.full_like(x, -3)][: function.arity])
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, truth(x.astype(np.float64)), rtol=error)


def test_functions_at_the_edges():
    x = np.array([-math.inf, -1, 0, math.inf, math.nan], np.float32)
    with np.errstate(all="ignore"):
        for function, truth in {Function.EXP: np.exp, Function.LOG: np.log, Function.TANH: np.tanh}.items():
            np.testing.assert_allclose(FUNCTIONS[function](x), truth(x), rtol=1e-6)
