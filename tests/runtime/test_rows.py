"""Dense, Normalize and Attention: against float64, and then the same bytes on every kernel set."""

from dataclasses import replace

import numpy as np
import pytest
from graphs import run_everywhere
from programs import SPECIAL, port, random_port, random_values, same_everywhere, simulated
from scipy.special import expit, ndtr, softmax

from bittrue.program import Artifact, Port, Program, constant
from bittrue.program.ops import DENSE_ACTIVATIONS, Activation, Attention, Cell, Dense, Gate, Normalize, Recur
from bittrue.simulator.functions import activate, quick_exp2

TRUE_ACTIVATIONS = {
    Activation.NONE: lambda x: x,
    Activation.SILU: lambda x: x * expit(x),
    Activation.HARD_SWISH: lambda x: x * np.clip(x + 3, 0, 6) / 6,
    Activation.RELU: lambda x: np.maximum(x, 0),
    Activation.GELU: lambda x: x * ndtr(x),
    Activation.TANH_GELU: lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
}


def f32(name, *shape):
    return port(name, shape, np.float32)


def normal(rng, *shape):
    return rng.normal(0, 1, shape).astype(np.float32)


def decibels(truth, actual):
    return 10 * np.log10(np.sum(truth**2) / np.sum((truth - actual) ** 2))


@pytest.mark.parametrize("kind", [Activation.GELU, Activation.TANH_GELU])
def test_gelu_is_as_close_as_stated(kind):
    x = np.concatenate([np.linspace(-12, 12, 20001), [-1e30, 1e30]]).astype(np.float32)
    np.testing.assert_allclose(activate(kind, x), TRUE_ACTIVATIONS[kind](x.astype(np.float64)), 0, 3e-5)


def test_exp2_is_the_same_from_either_side_of_a_tie():
    above, below = quick_exp2(np.float32([0.5, -0.5]))  # the kernels round such a tie the other way
    assert above == 2 * below


def test_a_dense_worked_by_hand():
    # The first row has step 2 and zero point 5, so it becomes -5, 2 (a tie) and 250 steps.
    x = np.float32([[-10, 5, 500], [0, 0, 0]])
    weights = constant([[1, 10, 0], [0, 0, -1]], np.int8)
    op = Dense("dense", f32("y", 2, 2), f32("x", 2, 3), weights, constant([1, 0.5], np.float32))
    assert simulated(op, x=x).tolist() == [[30, -250], [0, 0]]
    wider = replace(op, least=constant([-520, 0], np.float32))  # step 4: -2 (a tie), 1 and 125
    assert simulated(wider, x=x).tolist() == [[32, -250], [0, 0]]


@pytest.mark.parametrize("kind", DENSE_ACTIVATIONS)
def test_a_dense_is_close_to_float_on_rows_of_any_size(kind):
    rng = np.random.default_rng(kind)
    x, residual = normal(rng, 5, 70) * np.float32([[1e-3], [0.1], [1], [10], [1e3]]), normal(rng, 5, 60)
    weights, zeros = rng.integers(-100, 100, (60, 70), np.int8), rng.integers(-9, 9, 60, np.int8)
    multiplier, offset, gain, shift = normal(rng, 60) / 99, normal(rng, 60), normal(rng, 70), normal(rng, 70)
    constants = map(constant, (weights, multiplier, zeros, offset, gain, shift))
    op = Dense("dense", f32("y", 5, 60), f32("x", 5, 70), *constants, None, None, f32("r", 5, 60), kind)
    sums = (x.astype(np.float64) * gain + shift) @ (weights - zeros[:, None]).T
    truth = TRUE_ACTIVATIONS[kind](sums * multiplier + offset) + residual
    assert min(map(decibels, truth, simulated(op, x=x, r=residual))) > 30


@pytest.mark.parametrize("centered", [0, 1])
def test_a_normalization_is_close_to_float64(centered):
    rng = np.random.default_rng(centered)
    x, weight, bias = normal(rng, 3, 200) + 5, normal(rng, 200), normal(rng, 200)
    op = Normalize(
        "norm", f32("y", 3, 200), f32("x", 3, 200), constant(weight), constant(bias), 0.25, centered
    )
    d = x - centered * x.mean(axis=1, keepdims=True, dtype=np.float64)
    truth = d / np.sqrt((d * d).mean(axis=1, keepdims=True) + 0.25) * weight + bias
    assert decibels(truth, simulated(op, x=x)) > 120


def attention_of(feeds, integer):
    views = {name: f32(name, *values.shape) for name, values in feeds.items()}
    out = f32("y", *feeds["q"].shape[:3], feeds["v"].shape[3])
    return Attention("attention", out, **views, scale=0.25, integer=integer)


def heads(rng, m, n):
    sizes = {"q": (m, 24), "k": (n, 24), "v": (n, 10), "mask": (m, n)}
    return {name: normal(rng, 2, 3, *size) for name, size in sizes.items()}


@pytest.mark.parametrize(("integer", "least"), [(0, 120), (1, 60)])
def test_attention_is_close_to_float64(integer, least):
    feeds = heads(np.random.default_rng(0), 7, 50)
    q, k, v, mask = (values.astype(np.float64) for values in feeds.values())
    truth = softmax(q @ k.mT / 4 + mask, axis=3) @ v
    assert decibels(truth, simulated(attention_of(feeds, integer), **feeds)) > least


@pytest.mark.parametrize("integer", [0, 1])
@pytest.mark.parametrize("negative", [-1e4, np.finfo(np.float32).min, -np.inf])
def test_masked_keys_change_no_byte(integer, negative):
    padded = heads(np.random.default_rng(1), 7, 20)
    padded["mask"][..., 9:] = negative
    padded["v"][:, :, 9:] *= 1e6
    short = padded | {name: padded[name][:, :, :9] for name in "kv"} | {"mask": padded["mask"][..., :9]}
    first, second = (simulated(attention_of(feeds, integer), **feeds) for feeds in (padded, short))
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("integer", [0, 1])
def test_a_query_that_may_see_nothing_gives_zeros(integer):
    feeds = heads(np.random.default_rng(2), 3, 5)
    feeds["mask"][:, :, 1] = -np.inf
    y = simulated(attention_of(feeds, integer), **feeds)
    assert not y[:, :, 1].any() and y[:, :, 0].all()


def any_layout(rng, name, shape):
    """Mostly float32 rows, which are read in place; and sometimes another type or order."""
    if rng.random() < 0.7:
        return port(name, shape, np.float32, slack=int(rng.choice([0, 3])))
    dtype = rng.choice([np.float32, np.uint8, np.int16, np.float16])
    if name == "y" or rng.random() < 0.5:
        return random_port(rng, name, shape, dtype)
    return random_port(rng, name, shape[::-1], dtype).transpose(range(len(shape))[::-1])


def check_everywhere(rng, op):
    feeds = {view.tensor.name: random_values(rng, view) for view in op.reads() if view.tensor.data is None}
    for values in feeds.values():
        if values.dtype == np.float32 and rng.random() < 0.4:
            values[..., -1:, :] *= np.float32(rng.choice([0, 1, 1e-30, 1e-42]))
            values.flat[rng.integers(values.size, size=2)] = rng.choice(SPECIAL, 2)
    same_everywhere(op, **feeds)


def perhaps(rng, view):
    return view if rng.random() < 0.5 else None


@pytest.mark.parametrize("seed", range(36))
def test_a_dense_is_the_same_everywhere(seed):
    rng = np.random.default_rng(seed)
    rows, inputs, outputs = [1, 2, 7, 50, 80, 300][seed // 6], rng.integers(1, 90), rng.integers(1, 150)
    if seed % 9 == 4:
        inputs = 2600 + seed
    most = rng.choice([16, 32, 64, 127])  # one for each bound
    op = Dense(
        "dense",
        any_layout(rng, "y", (rows, outputs)),
        any_layout(rng, "x", (rows, inputs)),
        constant(rng.integers(-most - (most == 127), most + 1, (outputs, inputs)), np.int8),
        constant(normal(rng, outputs) / 300),
        constant(rng.integers(-9, 9, outputs), np.int8) if seed % 5 == 0 else None,
        *(perhaps(rng, constant(normal(rng, size))) for size in (outputs, inputs, inputs)),
        *(perhaps(rng, constant(normal(rng, rows) * 9)) for _ in range(2)),
        perhaps(rng, any_layout(rng, "r", (rows, outputs))),
        Activation(seed % 6),
    )
    check_everywhere(rng, op)


def test_a_dense_with_one_row_in_a_tile_has_more_tiles_than_rows_on_two_threads():
    rng, inputs = np.random.default_rng(0), 170_000
    weights, zeros = constant(rng.integers(-128, 128, (1, inputs)), np.int8), constant([9], np.int8)
    op = Dense("dense", f32("y", 49, 1), f32("x", 49, inputs), weights, constant([1], np.float32), zeros)
    same_everywhere(op, x=rng.random((49, inputs), np.float32))


@pytest.mark.parametrize("n", [1, 5, 16, 63, 64, 65, 200, 384, 2500])
def test_a_normalization_is_the_same_everywhere(n):
    rng = np.random.default_rng(n)
    shape = (rng.integers(1, 40), n)
    weight, bias = (perhaps(rng, constant(normal(rng, n))) for _ in range(2))
    views = any_layout(rng, "y", shape), any_layout(rng, "x", shape)
    check_everywhere(rng, Normalize("norm", *views, weight, bias, 2**-16, n % 3 != 2))


@pytest.mark.parametrize("seed", range(30))
def test_attention_is_the_same_everywhere(seed):
    rng = np.random.default_rng(seed)
    m, n = rng.choice([1, 3, 16, 17, 70], 2)
    d, width = rng.choice([1, 7, 32, 64, 75], 2)
    shapes = {"y": (m, width), "q": (m, d), "k": (n, d), "v": (n, width), "mask": (m, n)}
    *views, mask = (any_layout(rng, name, (2, 2, *shape)) for name, shape in shapes.items())
    if seed % 3 == 1:
        mask = replace(mask, strides=(mask.strides[0], 0, 0, mask.strides[3]))
    check_everywhere(rng, Attention("attention", *views, mask if seed % 3 else None, 0.125, seed % 2))


def test_a_dense_and_a_recurrent_layer_with_equal_weights_each_pack_their_own():
    rng = np.random.default_rng(0)
    weights, scales = rng.integers(-127, 128, (16, 16), np.int8), np.full((1, 2, 16), 1e-3, np.float32)
    dense = Dense("dense", f32("y", 2, 16), f32("x", 2, 16), constant(weights), constant(scales[0, 0]))
    tanh = constant(np.full((1, 3, 1), Gate.TANH, np.int32)), constant(np.zeros((1, 3, 2), np.float32))
    tied, bias = [constant(weights[None])] * 2, constant(np.zeros_like(scales))
    out, steps = f32("h", 1, 1, 1, 16), f32("steps", 2, 1, 16)
    recur = Recur("rnn", out, steps, *tied, bias, *tanh, constant(scales), cell=Cell.RNN)
    ops = [dense, recur]
    program = Program("tied", [Port(op.x.tensor) for op in ops], [Port(op.out.tensor) for op in ops], ops)
    run_everywhere(Artifact([program]), {"x": normal(rng, 2, 16), "steps": normal(rng, 2, 1, 16)})
