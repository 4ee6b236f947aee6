"""Copy forwarding: a copy of copies reads their sources.

A streaming model cuts its state up, joins the parts with new values and writes them back, often through
several whole tensors. After this pass most elements go straight from the old state to the new one.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from bittrue.compiler import layout
from bittrue.compiler.op_graph import OpGraph
from bittrue.compiler.pieces import MOST_ELEMENTS, boxed, pieces, places
from bittrue.program.ops import Copy, Map, Op
from bittrue.program.tensors import FLOAT32, Tensor, View

MOST_PIECES = 24
# Rough cycles: for an operator, for a run of neighbouring elements, and for an element in a run or alone.
CALL, RUN, IN_RUN, ALONE = 100, 6, 0.12, 1.5


def forward_copies(ops: Sequence[Op], ports: Collection[Tensor]) -> list[Op]:
    graph = OpGraph(ops, ports)
    writers, readers = graph.writers, graph.readers

    def is_free(copy: Copy) -> bool:
        """Whether fusion will have its source written in place."""
        source = copy.x.tensor
        private = source.data is None and source not in ports and len(readers[source]) == 1
        return private and layout.is_whole(copy.x)

    for tensor in dict.fromkeys(op.out.tensor for op in ops):
        copies = [op for op in writers[tensor] if isinstance(op, Copy)]
        suits = tensor.dtype == FLOAT32 and tensor.size <= MOST_ELEMENTS and tensor not in ports
        if not suits or len(copies) < len(writers[tensor]) or not any(map(_source, readers[tensor])):
            continue
        direct = _direct(tensor, copies, readers[tensor])
        savings = {op: _cycles([op]) - _cycles(new) for op, new in direct.items()}
        free = [copy for copy in copies if is_free(copy)]
        filling = _cycles([copy for copy in copies if copy not in free])
        if len(direct) == len(readers[tensor]) and sum(savings.values()) + filling > 0:
            direct |= {copy: [] for copy in copies}
        else:
            direct = {op: new for op, new in direct.items() if savings[op] > _cycles(free)}
        for op, new in direct.items():
            graph.replace(op, *new)
    return _needed(graph.ops, ports)


def _needed(ops: Sequence[Op], ports: Collection[Tensor]) -> list[Op]:
    """Without the writers of tensors that have lost their readers."""
    live, kept = set(ports), []
    for op in reversed(ops):
        if op.out.tensor in live:
            live.update(view.tensor for view in op.reads())
            kept.append(op)
    return kept[::-1]


def _source(op: Op) -> View | None:
    """What an operator reads, if it only moves floats."""
    if op.out.dtype == FLOAT32 and isinstance(op, Copy):
        return op.x
    return op.inputs[0] if op.out.dtype == FLOAT32 and isinstance(op, Map) and not op.steps else None


def _direct(tensor: Tensor, copies: Sequence[Copy], readers: Collection[Op]) -> dict[Op, list[Op]]:
    """For each reader that can do without `tensor`, the operators that would take its place."""
    origins = np.zeros(tensor.size, np.int64)
    for number, copy in enumerate(copies):
        origins[places(copy.out)] = places(copy.x, number)
    direct: dict[Op, list[Op]] = {}
    for op in readers:
        if (x := _source(op)) and (parts := pieces(origins[places(x)], [c.x for c in copies], MOST_PIECES)):
            direct[op] = [
                replace(op, out=boxed(op.out, box), inputs=[part])
                if isinstance(op, Map)
                else Copy(op.name, boxed(op.out, box), part)
                for box, part in parts
            ]
    return direct


def _cycles(moves: Sequence[Op]) -> float:
    total = 0.0
    for op in moves:
        x, out = _source(op), op.out
        assert x is not None
        run = 1
        for axis in reversed(range(len(out.shape))):
            if out.shape[axis] > 1 and not out.strides[axis] == x.strides[axis] == run:
                break
            run = math.prod(out.shape[axis:])
        total += CALL + out.size * min(RUN / run + IN_RUN, ALONE)
    return total
