"""The operators of transformers, which treat each row on its own: Dense, Normalize and Attention."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.program import View
from bittrue.program.ops import Attention, Dense, Normalize
from bittrue.simulator.boxes import Box, boxes
from bittrue.simulator.fma import fma, matmul
from bittrue.simulator.functions import activate, exp, f32, quick_exp2
from bittrue.simulator.meanings import meaning
from bittrue.simulator.memory import Floats, Memory

# float64 holds every integer sum exactly, whatever order BLAS adds in.
Integers = NDArray[np.float64]

LANES = 64
WORD_LEVELS = 32767


@meaning.register
def dense(op: Dense, memory: Memory) -> None:
    def vector(view: View | None, part: slice, absent: float) -> Floats:
        return memory.load(view, (part,)) if view else np.full(1, absent, f32)

    for (rows,) in boxes(op.x.shape[:1], op.x.shape[1]):
        u = memory.load(op.x, (rows,))
        if op.gain or op.shift:
            u = fma(u, vector(op.gain, slice(None), 1), vector(op.shift, slice(None), 0))
        low = np.minimum(u.min(axis=1, initial=0), vector(op.least, rows, 0))
        high = np.maximum(u.max(axis=1, initial=0), vector(op.greatest, rows, 0))
        x, step = _bytes_of(u, low[:, None], high[:, None])
        for (channels,) in boxes(op.out.shape[1:], max(x.shape)):
            weights = memory[op.weights][channels].astype(np.float64)
            if op.weight_zero:
                weights -= memory[op.weight_zero][channels, None]
            scaled = _as_floats(x @ weights.T) * step
            v = fma(scaled, vector(op.multiplier, channels, 1), vector(op.offset, channels, 0))
            v = activate(op.activation, v)
            if op.residual:
                v = v + memory.load(op.residual, (rows, channels))
            memory.store(op.out, v, (rows, channels))


def _bytes_of(u: Floats, low: Floats, high: Floats) -> tuple[Integers, Floats]:
    """Each row's bytes less its zero point, and its step."""
    step = _usable((high - low) / f32(255))
    inverse = f32(1) / step
    zero = np.rint(-low * inverse)
    steps = np.clip(_rounded_product(u, inverse) + zero, 0, 255) - zero
    return np.nan_to_num(steps), step


def _usable(size: Floats) -> Floats:
    """Not too small to divide by, and NaN unless it is finite."""
    result: Floats = np.maximum(size, f32(2.0**-60)) + (size - size)
    return result


def _rounded_product(a: Floats, b: Floats) -> Integers:
    """The integer nearest to the exact product."""
    result: Integers = np.rint(np.multiply(a, b, dtype=np.float64))
    return result


def _as_floats(sums: Integers) -> Floats:
    return sums.astype(np.int64).astype(np.int32).astype(f32)


@meaning.register
def normalize(op: Normalize, memory: Memory) -> None:
    n = f32(op.x.shape[1])
    for rows in boxes(op.x.shape[:1], op.x.shape[1] + LANES):
        x = memory.load(op.x, rows)
        if op.centered:
            x = x - _sum_in_lanes(x, np.ones_like(x)) / n
        x = x * np.reciprocal(np.sqrt(_sum_in_lanes(x, x) / n + f32(op.epsilon)))
        weight = memory.load(op.weight) if op.weight else f32(1)
        memory.store(op.out, fma(x, weight, memory.load(op.bias) if op.bias else 0), rows)


def _sum_in_lanes(a: Floats, b: Floats) -> Floats:
    lanes = np.zeros((len(a), LANES), f32)
    for start in range(0, a.shape[1], LANES):
        part = lanes[:, : a.shape[1] - start]
        part[...] = fma(a[:, start : start + LANES], b[:, start : start + LANES], part)
    while lanes.shape[1] > 1:
        half = lanes.shape[1] // 2
        lanes[:, :half] += lanes[:, half:]
        lanes = lanes[:, :half]
    return lanes


@meaning.register
def attention(op: Attention, memory: Memory) -> None:
    batch, heads, m, _ = op.out.shape
    for box in boxes((batch, heads, m), max(op.k.shape[2:]) * 4):
        q, k, v = (
            _stacked(memory, op.q, box),
            _stacked(memory, op.k, box[:2]),
            _stacked(memory, op.v, box[:2]),
        )
        mask = _stacked(memory, op.mask, box) if op.mask else np.zeros(1, f32)
        attend = _attend_in_integers if op.integer else _attend_in_floats
        memory.store(op.out, attend(q, k, v, mask, f32(op.scale)), box)


def _stacked(memory: Memory, view: View, box: Box) -> Floats:
    values = memory.load(view, box)
    return values.reshape(-1, *values.shape[2:])


def _attend_in_floats(q: Floats, k: Floats, v: Floats, mask: Floats, scale: np.float32) -> Floats:
    e = exp(_below_greatest(fma(matmul(q, k.mT), scale, mask)))
    return matmul(e * _ratio(f32(1), _sum_in_order(e)), v)


def _attend_in_integers(q: Floats, k: Floats, v: Floats, mask: Floats, scale: np.float32) -> Floats:
    levels = min(math.isqrt((2**31 - 1) // q.shape[2]), WORD_LEVELS)
    (queries, q_step), (keys, k_step) = words_of(q, levels), words_of(k, levels)
    values, v_step = words_of(v, WORD_LEVELS)
    scores = fma(_as_floats(queries @ keys.mT) * (q_step * scale), k_step.mT, mask)
    t = _below_greatest(scores) * f32(1.44269504)
    e = np.where(t < -30, f32(0), quick_exp2(np.maximum(t, f32(-30))))
    p = e * v_step.mT
    total = _sum_in_order(p)
    shares = np.nan_to_num(_rounded_product(p, _ratio(f32(WORD_LEVELS), total)))
    result: Floats = _as_floats(shares @ values) * _ratio(total, _sum_in_order(e) * f32(WORD_LEVELS)) + f32(0)
    return result


def words_of(x: Floats, levels: int) -> tuple[Integers, Floats]:
    size = _usable(np.abs(x).max(axis=-1, keepdims=True))
    return np.nan_to_num(_rounded_product(x, f32(levels) / size)), size * (f32(1) / f32(levels))


def _below_greatest(scores: Floats) -> Floats:
    result: Floats = scores - np.fmax.reduce(scores, axis=-1, keepdims=True, initial=np.finfo(f32).min)
    return result


def _sum_in_order(x: Floats) -> Floats:
    return np.cumsum(x, axis=-1)[..., -1:]


def _ratio(a: Floats | np.float32, b: Floats) -> NDArray[Any]:
    return np.where(b == 0, f32(0), a / b)
