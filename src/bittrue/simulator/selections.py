"""The operators that choose elements by their values."""

import numpy as np
from numpy.typing import NDArray

from bittrue.program.ops import Find, Pick, Rank, RankIntegers, Suppress
from bittrue.simulator.boxes import boxes
from bittrue.simulator.meanings import meaning
from bittrue.simulator.memory import Floats, Memory
from bittrue.simulator.operators import check_indices


@meaning.register
def pick(op: Pick, memory: Memory) -> None:
    indices = [memory[view] for view in op.indices]
    for along, size in zip(indices, op.x.shape, strict=False):
        check_indices(op, along, size)
    places = np.indices(op.x.shape[len(indices) :], sparse=True)
    memory[op.out] = memory[op.x][(*indices, *places)]


@meaning.register
def rank(op: Rank, memory: Memory) -> None:
    for rows in boxes(op.x.shape[:1], op.x.shape[1]):
        memory[op.out][rows] = _best_first(memory.load(op.x, rows))[:, : op.out.shape[1]]


@meaning.register
def rank_integers(op: RankIntegers, memory: Memory) -> None:
    keys = memory[op.x] if op.ascending else ~memory[op.x]
    memory[op.out] = np.argsort(keys, kind="stable")[:, : op.out.shape[1]]


@meaning.register
def find(op: Find, memory: Memory) -> None:
    found = np.argwhere(memory.load(op.x) != 0).T
    memory[op.out] = np.pad(found, ((0, 0), (0, op.x.size - found.shape[1])), constant_values=-1)


@meaning.register
def suppress(op: Suppress, memory: Memory) -> None:
    out, limit = memory[op.out], memory.load(op.overlap).ravel()
    out[...] = -1
    for sample, label in np.ndindex(out.shape[:2]):
        scores = memory.load(op.scores, (slice(sample, sample + 1), slice(label, label + 1))).ravel()
        left = _best_first(scores)
        if op.threshold:
            left = left[scores[left] > memory.load(op.threshold).ravel()]
        low, high = _corners(memory.load(op.boxes, (slice(sample, sample + 1), left))[0], op.centered)
        for slot in range(out.shape[2]):
            if not left.size:
                break
            out[sample, label, slot] = left[0]
            stays = ~_overlap_first(low, high, limit)
            stays[0] = False
            left, low, high = left[stays], low[stays], high[stays]


def _best_first(x: Floats) -> NDArray[np.intp]:
    return np.argsort(np.where(np.isnan(x), np.inf, -x), axis=-1, kind="stable")


def _corners(rows: Floats, centered: int) -> tuple[Floats, Floats]:
    p, q = rows[:, :2], rows[:, 2:]
    half = q / np.float32(2)
    return (p - half, p + half) if centered else (np.minimum(p, q), np.maximum(p, q))


def _overlap_first(low: Floats, high: Floats, limit: Floats) -> NDArray[np.bool]:
    areas = (high - low).prod(axis=1)
    sides = np.minimum(high, high[0]) - np.maximum(low, low[0])
    shared = sides.prod(axis=1)
    return np.asarray((sides > 0).all(axis=1) & (shared / (areas + areas[0] - shared) > limit))
