"""The operators other than Conv give the simulator's bytes, on odd shapes and extreme values."""

from dataclasses import replace

import numpy as np
import pytest
from programs import SPECIAL, port, random_port, random_values, same_everywhere

from bittrue.program import DTYPES, constant
from bittrue.program.ops import (
    Copy,
    Function,
    Gather,
    Lerp,
    Lrn,
    Map,
    MatMul,
    Pool,
    RankIntegers,
    Reduce,
    Reduction,
    RoiAlign,
    Table,
    WeightedGather,
    steps_of,
)
from bittrue.program.tensors import BFLOAT16, FLOAT32, INT16, INT32, INT64, UINT8

ACTIVATIONS = (UINT8, UINT8, INT16, FLOAT32, FLOAT32, BFLOAT16)
seeds = pytest.mark.parametrize("seed", range(24))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def shuffled(rng, name, shape, dtype):
    """A view of this shape whose axes lie in any order, and perhaps backwards or broadcast."""
    perm = rng.permutation(len(shape))
    view = random_port(rng, name, np.array(shape)[perm], dtype).transpose(np.argsort(perm))
    axis, factor = rng.integers(len(shape)), pick(rng, (1, 1, 0, -1))
    strides = list(view.strides)
    offset = strides[axis] * (view.shape[axis] - 1) if factor < 0 else 0
    strides[axis] *= factor
    return replace(view, strides=tuple(strides), offset=offset)


def check(rng, op, special=True):
    views = [view for view in op.reads() if view.tensor.data is None]
    same_everywhere(op, **{view.tensor.name: random_values(rng, view, special) for view in views})


@pytest.mark.parametrize("function", Function, ids=lambda function: function.name)
def test_functions_over_the_whole_range(function):
    rng = np.random.default_rng(function)
    bits = rng.integers(0, 1 << 32, (2, 20_000), np.uint32).view(np.float32)
    pairs = np.array(np.meshgrid(SPECIAL, [*SPECIAL, 2, 3, -3])).reshape(2, -1)
    with np.errstate(invalid="ignore"):
        a, b = np.hstack([bits, pairs, rng.normal(0, 2, (2, 9000)), rng.uniform(-110, 95, (2, 9000))]).astype(
            FLOAT32
        )
    y, *views = (port(name, a.shape, FLOAT32) for name in "yabc")
    steps = steps_of([(function, range(function.arity))])
    same_everywhere(Map("map", y, steps, views), a=a, b=b, c=b[::-1])


@pytest.mark.parametrize("source", DTYPES.values(), ids=str)
def test_every_type_converts_to_every_other(source):
    rng = np.random.default_rng(source.itemsize)
    for target in DTYPES.values():
        shape = (7, pick(rng, (1, 16, 31, 67)))
        out = random_port(rng, "y", shape, target, pick(rng, (0, 3)))
        check(rng, Map("map", out, None, [random_port(rng, "x", shape, source)]))


@seeds
def test_map(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 6, rng.integers(4)), pick(rng, (3, 24, 1100)))
    inputs = [shuffled(rng, f"x{i}", shape, pick(rng, ACTIVATIONS)) for i in range(3)]
    steps = constant([(rng.integers(6), 2 + i, rng.integers(3 + i)) for i in range(4)], INT32)
    check(rng, Map("map", random_port(rng, "y", shape, pick(rng, ACTIVATIONS), seed % 2), steps, inputs))


@seeds
def test_copy_and_table(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 9, rng.integers(4)), pick(rng, (1, 3, 24, 200, 9000)))
    dtype = pick(rng, [*DTYPES.values()])
    check(rng, Copy("copy", port("y", shape, dtype, slack=seed % 2), shuffled(rng, "x", shape, dtype)))
    table = constant(rng.permutation(256), UINT8)
    check(
        rng, Table("table", port("y", shape, UINT8, slack=seed % 2), shuffled(rng, "x", shape, UINT8), table)
    )


@pytest.mark.parametrize("groups", [2, 3])
@pytest.mark.parametrize("channels", [15, 16, 17, 58, 5000])
def test_a_shuffle_of_channels(groups, channels):
    x = port("x", (3, groups, channels), UINT8)
    values = np.random.default_rng(channels).integers(0, 256, x.shape, UINT8)
    shuffle = Copy("copy", port("y", (3, channels, groups), UINT8), x.transpose((0, 2, 1)))
    np.testing.assert_array_equal(same_everywhere(shuffle, x=values), values.transpose(0, 2, 1))


@pytest.mark.parametrize("shape", [(7, 90), (8, 8), (130, 21), (1100, 80)], ids=str)
def test_transposed_floats_and_the_maxima_of_short_rows(shape):
    x, values = port("x", shape, FLOAT32), np.random.default_rng(0).normal(size=shape).astype(FLOAT32)
    turn = Map("map", port("y", shape[::-1], FLOAT32), None, [x.transpose((1, 0))])
    np.testing.assert_array_equal(same_everywhere(turn, x=values), values.T)
    rows, out = port("x", (*shape, 1), FLOAT32), port("y", (shape[0], 1), FLOAT32)
    found = same_everywhere(Reduce("reduce", out, rows, Reduction.MAX), x=values[..., None])
    np.testing.assert_array_equal(found, values.max(1, keepdims=True))


@seeds
def test_pool(seed):
    rng = np.random.default_rng(seed)
    kernel, strides, dilations = (rng.integers(1, 4, 2) for _ in range(3))
    extent, pads, ceil = (kernel - 1) * dilations + 1, rng.integers(0, 3, 4), seed % 2
    size = extent + rng.integers(0, 30, 2)
    count = (size + pads[:2] + pads[2:] - extent + ceil * (strides - 1)) // strides + 1
    count -= ceil * ((count - 1) * strides >= size + pads[:2])
    channels = pick(rng, (1, 5, 64, 1030))
    x = random_port(rng, "x", (2, *size, channels), UINT8 if seed < 8 else pick(rng, ACTIVATIONS))
    out = random_port(rng, "y", (2, *count, channels), pick(rng, ACTIVATIONS))
    how = pick(rng, [how for how in Reduction if how != Reduction.ARGMAX])
    if seed < 8:
        out, how = port("y", out.shape, UINT8, x.scale, x.zero_point, slack=seed % 3), Reduction.MAX
    window = (tuple(part.tolist()) for part in (strides, dilations, pads, kernel))
    check(rng, Pool("pool", out, x, *window, ceil, how))


@seeds
def test_reduce(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.integers(1, 4), pick(rng, (1, 49, 1500)), pick(rng, (1, 7, 300)))
    x, out = shuffled(rng, "x", shape, pick(rng, ACTIVATIONS)), port("y", shape[::2], FLOAT32)
    check(rng, Reduce("reduce", out, x, Reduction(seed % 5)), special=seed % 5 > 1)


@seeds
def test_matmul(seed):
    rng = np.random.default_rng(seed)
    batch, m, k, n = rng.integers(1, 3), rng.integers(1, 60), pick(rng, (1, 15, 300)), rng.integers(1, 50)
    a = shuffled(rng, "a", (batch, m, k), pick(rng, ACTIVATIONS))
    b = shuffled(rng, "b", (batch, k, n), pick(rng, ACTIVATIONS))
    out = random_port(rng, "y", (batch, m, n), pick(rng, ACTIVATIONS))
    check(rng, MatMul("matmul", out, a, b), special=k < 3)


@seeds
def test_gather_lerp_and_lrn(seed):
    rng = np.random.default_rng(seed)
    outer, n, m, inner = (
        rng.integers(1, 60),
        rng.integers(1, 9),
        rng.integers(1, 40),
        pick(rng, (1, 21, 1100)),
    )
    outer = min(outer, 3) if inner > 100 else outer
    x = random_port(rng, "x", (outer, n, inner), pick(rng, ACTIVATIONS))
    indices = np.sort(rng.integers(0, n, (m, 2)), axis=0)
    check(rng, Gather("gather", port("y", (outer, m, inner), x.dtype), x, constant(indices[:, 0], INT32)))
    signed = constant(rng.integers(-n, n, m), np.dtype(np.int64))
    check(rng, Gather("gather", port("y", (outer, m, inner), x.dtype), x, signed))
    out = random_port(rng, "y", (outer, m, inner), pick(rng, ACTIVATIONS))
    check(rng, Lerp("lerp", out, x, constant(indices, INT32), constant(rng.random(m), FLOAT32)))
    x, out = (random_port(rng, name, (outer, inner), pick(rng, ACTIVATIONS)) for name in "xy")
    check(rng, Lrn("lrn", out, x, int(n), 0.25, pick(rng, (0.75, 0.5)), 2.0))


@seeds
def test_weighted_gather(seed):
    rng = np.random.default_rng(seed)
    (outer, n, m, taps), inner = rng.integers(1, (4, 9, 70, 11)), pick(rng, (1, 3, 33, 1100))
    out = random_port(rng, "y", (outer, inner, m), pick(rng, ACTIVATIONS)).transpose((0, 2, 1))
    x = shuffled(rng, "x", (outer, n, inner), pick(rng, ACTIVATIONS))
    indices = constant(rng.integers(-1, n + 1, (taps, outer, m)), INT32).transpose((1, 2, 0))
    check(rng, WeightedGather("taps", out, x, indices, shuffled(rng, "w", indices.shape, FLOAT32)), seed % 2)


@seeds
def test_roi_align(seed):
    rng = np.random.default_rng(seed)
    (batch, height, width, rows, columns), channels = (
        rng.integers(1, (3, 9, 9, 4, 4)),
        pick(rng, (1, 19, 1030)),
    )
    corners = rng.integers(-8, 24, (9, 4)) * pick(rng, (0.5, 0.37))
    corners[np.arange(3), rng.integers(4, size=3)] = rng.choice([np.nan, np.inf, -np.inf, 3e38, -900], 3)
    out = random_port(rng, "y", (9, rows, columns, channels), pick(rng, ACTIVATIONS), slack=seed % 2)
    x = shuffled(rng, "x", (batch, height, width, channels), pick(rng, ACTIVATIONS))
    boxes, images = constant(corners, FLOAT32), constant(rng.integers(-batch, batch, 9), INT64)
    how = pick(rng, (Reduction.MEAN, Reduction.MAX))
    check(rng, RoiAlign("roi", out, x, boxes, images, 0.75, seed % 3, seed // 3 % 2, how), seed % 4 == 0)


@seeds
def test_rank_integers(seed):
    rng = np.random.default_rng(seed)
    x = shuffled(rng, "x", (3, n := rng.integers(1, 70)), pick(rng, (INT32, INT64)))
    check(rng, RankIntegers("rank", port("y", (3, rng.integers(1, n + 1)), INT64), x, seed % 2))
