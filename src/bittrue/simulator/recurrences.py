"""Recurrent layers."""

from collections.abc import Callable

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.program.ops import Cell, Gate, Recur
from bittrue.simulator import fma
from bittrue.simulator.functions import f32, log, maximum, minimum
from bittrue.simulator.meanings import meaning
from bittrue.simulator.memory import Floats, Memory
from bittrue.simulator.per_token_ops import WORD_LEVELS, words_of

LOG2_E = f32(1.44269504)


@meaning.register
def recur(op: Recur, memory: Memory) -> None:
    steps, batch, _ = op.x.shape
    lengths = memory[op.lengths] if op.lengths else np.full(batch, steps)
    if (outside := lengths[(lengths < 0) | (lengths > steps)]).size:
        raise BittrueError(
            f"layer {op.name}: a sequence has the length {outside[0]}. Give one from 0 to {steps}."
        )
    x, sequence = memory.load(op.x), op.out.shape[0] - op.cell.states
    for way in range(op.out.shape[2]):
        own = (slice(None), slice(way, way + 1))
        zeros = np.zeros((batch, op.out.shape[3]), f32)
        h, c = (memory.load(view, own)[:, 0] if view else zeros for view in (op.hidden, op.memory))
        sums = _product(op, way, 0, x.reshape(steps * batch, -1)).reshape(steps, batch, -1)
        for t in range(steps)[:: -1 if way or op.backward else 1]:
            running = (t < lengths)[:, None]
            new_h, new_c = _step(op, way, sums[t], h, c)
            h, c = np.where(running, new_h, h), np.where(running, new_c, c)
            if op.cell == Cell.LSTM_BOUNDED:
                c = _clamp(c, -op.clip, op.clip)
            if sequence:
                memory.store(op.out, np.where(running, h, zeros), (slice(t, t + 1), *own))
        last = np.where(lengths[:, None] > 0, np.stack([h, c][: op.cell.states]), zeros)
        memory.store(op.out, last, (slice(sequence, None), *own))


def _step(op: Recur, way: int, inputs: Floats, h: Floats, c: Floats) -> tuple[Floats, Floats]:
    def gate(which: int, v: Floats) -> Floats:
        alpha, beta = op.coefficients.values()[way, which]
        v = _clamp(v, -op.clip, op.clip) if which < 2 and op.cell != Cell.LSTM_BOUNDED else v
        return _GATES[Gate(op.functions.values()[way, which, 0])](v, alpha, beta)

    x, s = (np.split(sums, op.cell.gates, axis=1) for sums in (inputs, _product(op, way, 1, h)))
    if op.cell == Cell.RNN:
        return gate(0, x[0] + s[0]), c
    if op.cell.gates == 3:
        update, reset = gate(0, x[0] + s[0]), gate(0, x[1] + s[1])
        past = (
            reset * s[2] if op.cell == Cell.GRU else np.split(_product(op, way, 1, reset * h), 3, axis=1)[2]
        )
        return (f32(1) - update) * gate(1, x[2] + past) + update * h, c

    def peeping(index: int, memory: Floats) -> Floats:
        total = x[index] + s[index]
        return gate(0, total + op.peepholes.values()[way, index] * memory if op.peepholes else total)

    admit = peeping(0, c)
    forget = f32(1) - admit if op.cell == Cell.LSTM_COUPLED else peeping(2, c)
    c = forget * c + admit * gate(1, x[3] + s[3])
    return peeping(1, c) * gate(2, c), c


def _product(op: Recur, way: int, side: int, x: Floats) -> Floats:
    """Rows times the input's weights, or for side 1 the state's, with that side's bias."""
    weights, bias = (op.weights, op.feedback)[side].values()[way], op.bias.values()[way, side]
    if op.scales is None:  # a first term of 1 · bias starts the sum from it
        terms = np.concatenate([np.ones((len(x), 1), f32), x], axis=1)
        return fma.matmul(terms[None], np.concatenate([bias[None], weights.T])[None]).squeeze(0)
    words, step = words_of(x, min(WORD_LEVELS, (2**31 - 1) // 128 // x.shape[1]))
    sums = words.astype(np.float64) @ weights.T.astype(np.float64) + 0.0  # whole, and so exact
    result: Floats = sums.astype(f32) * step * op.scales.values()[way, side] + bias
    return result


def _clamp(x: Floats, low: float, high: float) -> Floats:
    return minimum(maximum(x, f32(low)), f32(high))


def _power_plus(t: Floats, add: float) -> Floats:
    t = _clamp(t, -60, 60)
    n = np.rint(t) + f32(0)
    r, power = t - n, np.ldexp(f32(1), np.nan_to_num(n).astype(np.int32))
    p = np.full_like(r, 0.0013324005)
    for coefficient in (0.009666204, 0.05550524, 0.24022353, 0.6931471):
        p = fma.fma(p, r, coefficient)
    return fma.fma(p, r * power, power + f32(add))


def _tanh(x: Floats) -> Floats:
    t = x * f32(2.88539008)
    return np.divide(_power_plus(t, -1), _power_plus(t, 1), dtype=f32)


_GATES: dict[Gate, Callable[[Floats, np.float32, np.float32], Floats]] = {
    Gate.SIGMOID: lambda x, a, b: np.divide(f32(1), _power_plus(x * -LOG2_E, 1), dtype=f32),
    Gate.TANH: lambda x, a, b: _tanh(x),
    Gate.RELU: lambda x, a, b: maximum(x, f32(0)),
    Gate.AFFINE: lambda x, a, b: a * x + b,
    Gate.LEAKY_RELU: lambda x, a, b: np.where(x < 0, a * x, x),
    Gate.THRESHOLDED_RELU: lambda x, a, b: np.where(x <= a, f32(0), x),
    Gate.SCALED_TANH: lambda x, a, b: a * _tanh(b * x),
    Gate.HARD_SIGMOID: lambda x, a, b: _clamp(a * x + b, 0, 1),
    Gate.ELU: lambda x, a, b: np.where(x < 0, a * _power_plus(x * LOG2_E, -1), x),
    Gate.SOFTSIGN: lambda x, a, b: np.divide(x, np.abs(x) + f32(1), dtype=f32),
    Gate.SOFTPLUS: lambda x, a, b: maximum(x, f32(0)) + log(_power_plus(np.abs(x) * -LOG2_E, 1)),
}
