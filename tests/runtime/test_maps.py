"""A Map's formulas and layouts, which the runtime turns into instructions and tiles."""

from dataclasses import replace

import numpy as np
import pytest
from programs import random_port, random_values, same_everywhere
from scipy.special import expit

from bittrue.program.ops import Function, Map, Table, steps_of
from bittrue.program.tensors import BFLOAT16, FLOAT32, INT16, UINT8, constant

TYPES = (UINT8, UINT8, INT16, FLOAT32, FLOAT32, BFLOAT16)
# Short rows, rows that run alone, a last tile under one accumulator, and tiles of small axes.
SHAPES = [(2, 700, 3), (3, 50, 96), (2, 9, 128), (2, 3, 600), (1, 1, 4100), (5, 300, 20), (40, 2, 2, 2, 12)]
COMMON = [Function.ADD, Function.SUB, Function.MUL, Function.DIV, Function.MIN, Function.MAX]


def laid_out(rng, name, shape, dtype, broadcast):
    """Dense, with gaps between rows or in another order; and perhaps the same along some axes."""
    perm = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    view = random_port(rng, name, np.array(shape)[perm], dtype, 3 * (rng.random() < 0.3))
    view = view.transpose(np.argsort(perm))
    moves = rng.random(len(shape)) < (0.4 if broadcast else 1)
    return replace(view, strides=tuple(int(stride) for stride in view.strides * moves))


def feeds(rng, views):
    return {view.tensor.name: random_values(rng, view, special=rng.random() < 0.3) for view in views}


@pytest.mark.parametrize("seed", range(70))
def test_any_formula_in_any_layout(seed):
    rng, shape = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    out, *inputs = (
        laid_out(rng, f"x{i}", shape, TYPES[rng.integers(len(TYPES))], i > 1 and rng.random() < 0.6)
        for i in range(rng.integers(2, 6))
    )
    steps = []
    for count in range(len(inputs), len(inputs) + rng.integers(7)):
        function = Function(rng.choice(COMMON if rng.random() < 0.7 else [*Function]))
        arguments = [count - 1, *rng.integers(count, size=function.arity - 1)]
        steps.append((function, rng.permutation(arguments) if rng.random() < 0.8 else [0] * function.arity))
    same_everywhere(Map("map", out, steps_of(steps), inputs), **feeds(rng, inputs))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_table_in_any_layout(shape):
    rng = np.random.default_rng(shape)
    out, x = (laid_out(rng, name, shape, UINT8, False) for name in "yx")
    given, table = feeds(rng, [x]), rng.permutation(256).astype(UINT8)
    result = same_everywhere(Table("table", out, x, constant(table)), **given)
    np.testing.assert_array_equal(result, table[x.of(given["x"])])


def test_the_sigmoid_is_near_the_true_one():
    x = np.append(np.linspace(-80, 80, 20001), [-np.inf, np.inf]).astype(FLOAT32)
    out, view = (random_port(None, name, x.shape, FLOAT32) for name in "yx")
    result = same_everywhere(Map("map", out, steps_of([(Function.SIGMOID, [0])]), [view]), x=x)
    np.testing.assert_allclose(result, expit(x.astype(np.float64)), rtol=1e-5)
