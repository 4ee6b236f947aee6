"""Quicker forms of common functions, for after fusion has found where each one runs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bittrue.compiler import formula
from bittrue.compiler.formula import Read
from bittrue.compiler.op_graph import OpGraph
from bittrue.graph.expressions import Call, Expression, Number, call, parts_of
from bittrue.program.ops import Activation, Conv, Function, Map, Pool, Reduce, Reduction
from bittrue.program.tensors import FLOAT32, INT8, INT16, UINT8, constant

SWISH_SLOPE = -0.022606514  # with which the swish is SiLU
# Steps for each unit of a SiLU, up to which the swish's error under zero stays within half a step.
SWISH_GAINS = 2.0**-20, 3000
MOST_CONSTANTS = 1 << 13  # of which a Map may get a copy of its own
_SUMS = {Reduction.SUM, Reduction.MEAN, Reduction.PADDED_MEAN}


def take_shortcuts(graph: OpGraph) -> None:
    quantized = any(isinstance(op, Conv) and op.weights.dtype == INT8 for op in graph.ops)
    for op in graph.ops:
        if isinstance(op, Conv):
            graph.replace(op, _conv(op))
        elif isinstance(op, Map):
            graph.replace(op, _undivided(_map(op, quantized)))
        elif isinstance(op, Reduce | Pool):
            _sum_steps(graph, op)


def _sum_steps(graph: OpGraph, op: Reduce | Pool) -> None:
    """Bytes add up exactly, and faster, if their scale waits for the rounding. A long sum has two stages."""
    first = op if op.x.dtype == UINT8 else graph.private_writer(op.x, op)
    if not isinstance(first, Reduce | Pool) or first.name != op.name or first.x.dtype != UINT8:
        return
    scale = _ratio(op.out.scale, first.x.scale)
    if op.out.dtype in (UINT8, INT16) and {op.reduction, first.reduction} <= _SUMS and scale:
        first.x, op.out = replace(first.x, scale=1.0), replace(op.out, scale=scale)


def _undivided(op: Map) -> Map:
    """With the output's scale moved into its inputs, as a Conv's is."""
    if op.out.dtype != UINT8 or not op.steps:
        return op
    whole = formula.from_map(op)
    steps: dict[Expression, Expression | None] = {}
    for part in parts_of(whole):
        steps[part] = _divided(part, op.out.scale, steps)
    if (result := steps[whole]) is None or len(parts_of(result)) > len(parts_of(whole)):
        return op
    return formula.to_map(op.name, replace(op.out, scale=1.0), result)


def _divided(part: Expression, by: float, known: Mapping[Expression, Expression | None]) -> Expression | None:
    """`part` / `by`, if that takes no step of its own."""
    match part:
        case Number(value):
            return Number(_ratio(value, by)) if _ratio(value, by) or not value else None
        case Read(view) if view.dtype in (UINT8, INT16) and (scale := _ratio(view.scale, by)):
            return Read(replace(view, scale=scale))
        case Read(view) if view.dtype == FLOAT32 and (data := view.tensor.data) is not None:
            small = data.size <= MOST_CONSTANTS and _ratio(float(np.abs(data).max()), by)
            return (
                Read(replace(view, tensor=replace(view.tensor, data=data / np.float32(by))))
                if small
                else None
            )
        case Call(Function.ADD | Function.SUB | Function.MIN | Function.MAX as function, (a, b)):
            first, second = known[a], known[b]
            return first and second and call(function, first, second)
        case Call(Function.MUL | Function.LEAK as function, (a, b)) if first := known[a]:
            return call(function, first, b)
        case Call(Function.MUL, (a, b)) if second := known[b]:
            return a * second
    return None


def _ratio(a: float, b: float) -> float:
    """As a float32, or 0 if it is so far from 1 that something might overflow."""
    return float(np.float32(a / b)) if 2.0**-30 < abs(a / b) < 2.0**30 else 0.0


def _conv(op: Conv) -> Conv:
    """8 bits cannot tell SiLU from the swish, whose multiplier holds the gain too."""
    if op.activation != Activation.SILU or op.out.dtype != UINT8 or op.gain is None:
        return op
    gain = op.gain.values()
    if not ((SWISH_GAINS[0] < np.abs(gain)) & (np.abs(gain) < SWISH_GAINS[1])).all():
        return op
    return replace(
        op,
        activation=Activation.SWISH,
        multiplier=constant(op.multiplier.values() * gain),
        offset=op.offset and constant(op.offset.values() * gain),
        gain=constant(np.float32(SWISH_SLOPE) / gain),
    )


def _map(op: Map, quantized: bool) -> Map:
    parts = parts_of(formula.from_map(op))
    short: dict[Expression, Expression] = {}
    for part in parts:
        own = Call(part.function, tuple(short[x] for x in part.arguments)) if isinstance(part, Call) else part
        short[part] = _shortened(own, quantized)
    result = short[parts[-1]]
    match result:
        case Call(Function.MAX, (x, Number(0))) if op.out.dtype == UINT8 and not op.out.zero_point:
            result = x  # the rounding saturates there
        case Call(Function.MUL, (x, Call(Function.SIGMOID, (same,))) | (Call(Function.SIGMOID, (same,)), x)):
            if same == x and op.out.dtype == UINT8 and op.out.scale * SWISH_GAINS[1] > 1:
                result = call(Function.QUICK_SWISH, x, SWISH_SLOPE)
    return formula.to_map(op.name, op.out, result) if len(parts_of(result)) < len(parts) else op


def _shortened(part: Expression, quantized: bool) -> Expression:
    """As graph/expressions.py spells them. Only a quantized model can spare a sigmoid's last digits."""
    match part:
        case Call(Function.DIV, (Number(1), Call(Function.ADD, (Call(Function.EXP, (power,)), Number(1))))):
            match power:
                case Call(Function.MUL, (x, Number(-1))) if quantized:
                    return call(Function.SIGMOID, x)
        case Call(Function.ADD, (Call(Function.MAX, (x, Number(0))), Call(Function.MUL, (under, slope)))):
            match under:
                case Call(Function.MIN, (same, Number(0))) if same == x:
                    return call(Function.LEAK, x, slope)
    return part
