"""The operators that have no window."""

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.program.ops import (
    Copy,
    Function,
    Gather,
    Lerp,
    Lrn,
    Map,
    MatMul,
    Op,
    Reduce,
    Reduction,
    Scatter,
    Table,
)
from bittrue.simulator import fma
from bittrue.simulator.boxes import boxes
from bittrue.simulator.functions import FUNCTIONS, power
from bittrue.simulator.meanings import meaning
from bittrue.simulator.memory import Floats, Memory

_ALL = slice(None)


@meaning.register
def matmul(op: MatMul, memory: Memory) -> None:
    batch, m, n = op.out.shape
    k = op.a.shape[2]
    for matrices, columns in boxes((batch, n), k):
        b = memory.load(op.b, (matrices, _ALL, columns))
        for (rows,) in boxes((m,), len(b) * max(b.shape[1:])):
            a = memory.load(op.a, (matrices, rows))
            memory.store(op.out, fma.matmul(a, b), (matrices, rows, columns))


@meaning.register
def reduce(op: Reduce, memory: Memory) -> None:
    for outer, inner in boxes(op.out.shape, op.x.shape[1]):
        memory.store(op.out, reduced(memory.load(op.x, (outer, _ALL, inner)), op.reduction), (outer, inner))


def reduced(x: Floats, reduction: Reduction) -> Floats:
    if reduction in (Reduction.SUM, Reduction.MEAN):
        # Unlike sum, cumsum adds strictly in order. Adding zero stands for starting from it.
        total: Floats = np.cumsum(x, axis=1)[:, -1] + np.float32(0)
        return total / np.float32(x.shape[1]) if reduction == Reduction.MEAN else total
    # The first best value wins, and NaN never does.
    x = np.where(np.isnan(x), np.float32(np.inf if reduction == Reduction.MIN else -np.inf), x)
    best = x.argmin(axis=1, keepdims=True) if reduction == Reduction.MIN else x.argmax(axis=1, keepdims=True)
    result = best if reduction == Reduction.ARGMAX else np.take_along_axis(x, best, axis=1)
    return result[:, 0].astype(np.float32)


@meaning.register
def map_(op: Map, memory: Memory) -> None:
    formula = op.formula()
    for box in boxes(op.out.shape, len(op.inputs) + len(formula)):
        values = [memory.load(view, box) for view in op.inputs]
        for function, arguments in formula:
            values.append(FUNCTIONS[function](*(values[number] for number in arguments)))
        memory.store(op.out, values[-1], box)


@meaning.register
def table(op: Table, memory: Memory) -> None:
    for box in boxes(op.out.shape):
        memory[op.out][box] = memory[op.table][memory[op.x].view(np.uint8)[box]]


@meaning.register
def copy(op: Copy, memory: Memory) -> None:
    memory[op.out] = memory[op.x]


@meaning.register
def gather(op: Gather, memory: Memory) -> None:
    indices = memory[op.indices].ravel()
    check_indices(op, indices, op.x.shape[1])
    memory[op.out] = memory[op.x][:, indices]


@meaning.register
def scatter(op: Scatter, memory: Memory) -> None:
    indices = memory[op.indices]
    sizes = np.broadcast_to(op.x.shape[:-1], indices.shape)
    if (outside := (indices < -sizes) | (indices >= sizes)).any():
        check_indices(op, indices[outside], sizes[outside][0])
    memory[op.out] = memory[op.x]
    for index, update in zip(indices, memory[op.updates], strict=True):
        if op.combination:
            combine = FUNCTIONS[Function[op.combination.name]]
            memory.store(op.out, combine(memory[op.out][tuple(index)], update), tuple(index))
        else:
            memory[op.out][tuple(index)] = update


def check_indices(op: Op, indices: NDArray[np.integer], n: int) -> None:
    if (outside := indices[(indices < -n) | (indices >= n)]).size:
        raise BittrueError(
            f"layer {op.name}: index {outside[0]} is outside its axis of size {n}. "
            f"Give indices from {-n} to {n - 1}."
        )


@meaning.register
def lerp(op: Lerp, memory: Memory) -> None:
    for outer, along, inner in boxes(op.out.shape):
        a, b = (memory.load(op.x, (outer, ends, inner)) for ends in memory[op.indices][along].T)
        memory.store(op.out, a + (b - a) * memory[op.fractions][along, None], (outer, along, inner))


@meaning.register
def lrn(op: Lrn, memory: Memory) -> None:
    for rows in boxes(op.x.shape[:1], op.x.shape[1] + op.size):
        x = memory.load(op.x, rows)
        squares = np.pad(x * x, ((0, 0), ((op.size - 1) // 2, op.size // 2)))
        total = np.zeros_like(x)
        for start in range(op.size):
            total += squares[:, start : start + x.shape[1]]
        base = np.float32(op.bias) + np.float32(op.alpha) * total
        if op.beta == 0.75:
            root = np.sqrt(base)
            memory.store(op.out, x / (root * np.sqrt(root)), rows)
        else:
            memory.store(op.out, x / power(base, np.full_like(base, op.beta)), rows)
