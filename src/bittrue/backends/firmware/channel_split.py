"""Lowers the peak of RAM, by computing a wide tensor some channels at a time. No byte of a result changes.

That works where a Conv feeds only a layer that does not mix channels: a pool, or a depthwise Conv.
"""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from bittrue.program import Tensor, View
from bittrue.program.ops import Conv, Op, Pool, Reduce
from bittrue.program.tensors import dense_strides

STEP = 16  # channels: one panel of a GEMM


def live_tensors(ops: Sequence[Op], ports: Collection[Tensor]) -> list[list[Tensor]]:
    """The tensors that are live in the arena at each step."""
    from bittrue.compiler.memory import lifetimes  # `estimate` imports this package, and mostly needs no ONNX

    live: list[list[Tensor]] = [[] for _ in ops]
    for tensor, steps in lifetimes(ops, ports).items():
        for step in steps:
            live[step].append(tensor)
    return live


def split(ops: Sequence[Op], ports: Collection[Tensor]) -> list[Op]:
    """Splits each such pair of layers into the fewest parts that reach the lowest peak."""
    live = live_tensors(ops, ports)
    uses = Counter(view.tensor for op in ops for view in op.views() if view)
    costs: dict[int, dict[int, int]] = {}  # of the pair that starts at a step, by the channels in a part
    for at, (first, second) in enumerate(itertools.pairwise(ops)):
        middle = first.out.tensor
        if middle not in ports and uses[middle] == 2 and _splits(first, second):
            channels = first.out.shape[-1]
            others = _size({*live[at], *live[at + 1]} - {middle})
            costs[at] = {n: others + middle.nbytes * n // channels for n in range(STEP, channels, STEP)}
            costs[at][channels] = max(_size(live[at]), _size(live[at + 1]))
    alone = [_size(tensors) for at, tensors in enumerate(live) if at not in costs and at - 1 not in costs]
    peak = max([0, *alone, *(min(cost.values()) for cost in costs.values())])

    result: list[Op] = []
    for at, op in enumerate(ops):
        if at in costs:
            assert isinstance(op, Conv)
            result += _parts(op, ops[at + 1], max(n for n, cost in costs[at].items() if cost <= peak))
        elif at - 1 not in costs:
            result.append(op)
    return result


def _size(tensors: Collection[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def _splits(first: Op, second: Op) -> bool:
    if not (isinstance(first, Conv) and first.groups == 1 and isinstance(second, Conv | Pool | Reduce)):
        return False
    out, x = first.out, second.x
    whole = all(v.tensor is out.tensor and v.is_dense and v.size == out.tensor.size for v in (out, x))
    per_channel = not isinstance(second, Conv) or second.groups == second.out.shape[-1] == x.shape[-1]
    return whole and per_channel and x.shape[-1] == out.shape[-1] > STEP


def _parts(first: Conv, second: Op, width: int) -> list[Op]:
    assert isinstance(second, Conv | Pool | Reduce)
    channels = first.out.shape[-1]
    if width == channels:
        return [first, second]
    parts: list[Op] = []
    for start in range(0, channels, width):
        part = range(start, min(start + width, channels))
        shape = (*first.out.shape[:-1], len(part))
        middle = Tensor(first.out.tensor.name, first.out.dtype, (math.prod(shape),), (0,))
        narrow = _narrowed(second, part) if isinstance(second, Conv) else second
        parts += [
            replace(_narrowed(first, part), out=_inside(middle, first.out, part)),
            replace(narrow, out=_slice(second.out, -1, part), x=_inside(middle, second.x, part)),
        ]
    return parts


def _narrowed(conv: Conv, part: range) -> Conv:
    """With the weights of these output channels."""

    def channels(view: View | None) -> View | None:
        return view and _slice(view, -1, part)

    return replace(
        conv,
        weights=_slice(conv.weights, 0, part),
        multiplier=_slice(conv.multiplier, -1, part),
        weight_zero=channels(conv.weight_zero),
        bias=channels(conv.bias),
        offset=channels(conv.offset),
        residual=channels(conv.residual),
        gain=channels(conv.gain),
    )


def _slice(view: View, axis: int, part: range) -> View:
    shape = list(view.shape)
    shape[axis] = len(part)
    return replace(view, shape=tuple(shape), offset=view.offset + part.start * view.strides[axis])


def _inside(tensor: Tensor, view: View, part: range) -> View:
    shape = (*view.shape[:-1], len(part))
    return replace(view, tensor=tensor, shape=shape, strides=dense_strides(shape))
