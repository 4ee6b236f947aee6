"""The operators that have no window."""

import numpy as np

from bittrue.program.ops import Copy, Gather, Lerp, Lrn, Map, MatMul, Reduce, Reduction, Table
from bittrue.simulator import fma
from bittrue.simulator.functions import FUNCTIONS, power
from bittrue.simulator.memory import Memory


def matmul(op: MatMul, memory: Memory) -> None:
    memory.store(op.out, fma.matmul(memory.load(op.a), memory.load(op.b)))


def reduce(op: Reduce, memory: Memory) -> None:
    x = memory.load(op.x)
    if op.reduction in (Reduction.SUM, Reduction.MEAN):
        # Unlike sum, cumsum adds strictly in order. Adding zero stands for starting from it.
        total = np.cumsum(x, axis=1)[:, -1] + np.float32(0)
        memory.store(op.out, total / np.float32(x.shape[1]) if op.reduction == Reduction.MEAN else total)
        return
    # The first best value wins, and NaN never does.
    x = np.where(np.isnan(x), np.float32(np.inf if op.reduction == Reduction.MIN else -np.inf), x)
    best = (
        x.argmin(axis=1, keepdims=True) if op.reduction == Reduction.MIN else x.argmax(axis=1, keepdims=True)
    )
    result = best if op.reduction == Reduction.ARGMAX else np.take_along_axis(x, best, axis=1)
    memory.store(op.out, result.astype(np.float32))


def map_(op: Map, memory: Memory) -> None:
    values = [memory.load(view) for view in op.inputs]
    for function, arguments in op.formula():
        values.append(FUNCTIONS[function](*(values[number] for number in arguments)))
    memory.store(op.out, values[-1])


def table(op: Table, memory: Memory) -> None:
    memory[op.out] = memory[op.table][memory[op.x].view(np.uint8)]


def copy(op: Copy, memory: Memory) -> None:
    memory[op.out] = memory[op.x]


def gather(op: Gather, memory: Memory) -> None:
    x, indices = memory[op.x], memory[op.indices]
    inside = (indices >= -x.shape[1]) & (indices < x.shape[1])
    result = x[:, np.where(inside, indices, 0)]
    result[:, ~inside] = np.frombuffer(b"\xff" * x.itemsize, x.dtype)
    memory[op.out] = result


def lerp(op: Lerp, memory: Memory) -> None:
    x, indices = memory.load(op.x), memory[op.indices]
    a, b = x[:, indices[:, 0]], x[:, indices[:, 1]]
    memory.store(op.out, a + (b - a) * memory[op.fractions][:, None])


def lrn(op: Lrn, memory: Memory) -> None:
    x = memory.load(op.x)
    squares = np.pad(x * x, ((0, 0), ((op.size - 1) // 2, op.size // 2)))
    total = np.zeros_like(x)
    for start in range(op.size):
        total += squares[:, start : start + x.shape[1]]
    base = np.float32(op.bias) + np.float32(op.alpha) * total
    if op.beta == 0.75:
        root = np.sqrt(base)
        memory.store(op.out, x / (root * np.sqrt(root)))
    else:
        memory.store(op.out, x / power(base, np.full_like(base, op.beta)))
