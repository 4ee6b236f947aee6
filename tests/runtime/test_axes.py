"""Softmax, Resize and Moments: against float64, and the same bytes on every kernel set."""

from dataclasses import replace

import numpy as np
import pytest
from programs import port, random_port, random_values, same_everywhere
from scipy.special import log_softmax

from bittrue.program import constant
from bittrue.program.ops import Moments, Reduce, Reduction, Resize, Softmax, Then
from bittrue.program.tensors import BFLOAT16, FLOAT32, INT16, INT32, INT64, UINT8

seeds = pytest.mark.parametrize("seed", range(32))


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def in_any_layout(rng, name, shape, dtype=None):
    perm = rng.permutation(len(shape))
    dtype = dtype or pick(rng, UINT8, INT16, BFLOAT16, FLOAT32, FLOAT32)
    return random_port(rng, name, np.array(shape)[perm], dtype).transpose(np.argsort(perm))


def run(rng, op, special):
    """The result, and the input as real numbers."""
    stored = random_values(rng, op.x, special)
    return same_everywhere(op, x=stored), (op.x.of(stored).astype(np.float64) - op.x.zero_point) * op.x.scale


@seeds
def test_softmax_and_argmax(seed):
    rng, special = np.random.default_rng(seed), seed % 4 > 1
    shape = pick(rng, 1, 3, 37), pick(rng, 1, 2, 16, 19, 48, 333), pick(rng, 1, 1, 3, 70)
    x = in_any_layout(rng, "x", shape)
    y, real = run(
        rng,
        Softmax("softmax", in_any_layout(rng, "y", shape, None if special else FLOAT32), x, seed % 2),
        special,
    )
    if not special:
        truth = log_softmax(real, axis=1)
        np.testing.assert_allclose(y, truth if seed % 2 else np.exp(truth), 2e-5, 1e-6 if seed % 2 else 1e-36)
    out = in_any_layout(rng, "y", shape[::2], pick(rng, INT64, INT32))
    y, real = run(rng, Reduce("argmax", out, x, Reduction.ARGMAX), special)
    assert np.array_equal(y, np.where(np.isnan(real), -np.inf, real).argmax(axis=1))


@seeds
def test_resize(seed):
    rng, then, special = np.random.default_rng(seed), Then(seed % 4), seed % 8 > 3
    n, c, old, new = pick(rng, 1, 2), pick(rng, 1, 3, 19, 140), rng.integers(1, 30, 2), rng.integers(1, 50, 2)
    pairs = [rng.integers(0, size, (count, 2)) for size, count in zip(old, new, strict=True)]
    pairs = pairs if seed % 3 else [np.sort(each, axis=0) for each in pairs]
    fractions = [rng.random(count, np.float32) for count in new]
    views = [
        constant(x, dtype) for at in range(2) for x, dtype in ((pairs[at], INT32), (fractions[at], FLOAT32))
    ]
    if then == Then.ARGMAX:
        out = in_any_layout(rng, "y", (n, *new, 1), INT64)
    else:
        out = in_any_layout(rng, "y", (n, *new, c), None if special else FLOAT32)
    y, truth = run(rng, Resize("resize", out, in_any_layout(rng, "x", (n, *old, c)), *views, then), special)
    if special:
        return
    for axis, shares in ((1, fractions[0][:, None, None]), (2, fractions[1][:, None])):
        a, b = (truth.take(side, axis) for side in pairs[axis - 1].T)
        truth = a * (1 - shares) + b * shares
    if then == Then.ARGMAX:
        y, truth = np.take_along_axis(truth, y, 3), truth.max(axis=3, keepdims=True)
    elif then:
        truth = log_softmax(truth, axis=3)
    np.testing.assert_allclose(y, np.exp(truth) if then == Then.SOFTMAX else truth, 1e-4, 2e-5)


@pytest.mark.parametrize("seed", range(12))
def test_moments(seed):
    rng = np.random.default_rng(seed)
    outer, n, inner = pick(rng, 1, 2), pick(rng, 1, 256, 300, 600), pick(rng, 1, 33, 64, 270)
    x = in_any_layout(rng, "x", (outer, n, inner))
    if seed % 2:
        x = replace(random_port(rng, "x", x.shape, UINT8, slack=seed % 3), scale=1.0)
    y, real = run(rng, Moments("moments", port("y", (outer, -(-n // 256), 2, inner), FLOAT32), x), False)
    for at, part in enumerate(np.split(real, range(256, n, 256), axis=1)):
        np.testing.assert_allclose(y[:, at, 0], part.mean(axis=1), 1e-5, 1e-4)
        np.testing.assert_allclose(y[:, at, 1], part.var(axis=1) * part.shape[1], 1e-3)


def test_the_greatest_of_a_row_is_its_first_zero():
    x = np.random.default_rng(0).choice(np.float32([-1, 0, -0.0, np.nan]), (40, 50, 1))
    out, rows = port("y", (40, 1), FLOAT32), port("x", x.shape, FLOAT32)
    y = same_everywhere(Reduce("max", out, rows, Reduction.MAX), x=x)
    assert y.tobytes() == np.take_along_axis(x, (x == 0).argmax(axis=1, keepdims=True), 1).tobytes()
