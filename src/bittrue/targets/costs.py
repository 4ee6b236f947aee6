"""What a Program costs on a target, layer by layer."""

import difflib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bittrue.core import machine
from bittrue.core.errors import BittrueError
from bittrue.engines.native import Kernel
from bittrue.program import Program, View, ops
from bittrue.program.ops import Function, Reduction
from bittrue.targets import work
from bittrue.targets.profile import Profile

_REDUCTIONS = {Reduction.ARGMAX: "ArgMax"} | {r: f"Reduce{r.name.title()}" for r in list(Reduction)[:4]}
_FUNCTIONS = {function: function.name.title().replace("_", "") for function in Function}
_OTHERS = {ops.Lerp: "Resize", ops.Lrn: "LRN"}
# An accelerator does these as their parts.
_PARTS = {
    ops.Attention: ("MatMul", "Mul", "Add", "ReduceMax", "Sub", "Exp", "ReduceSum", "Div"),
    ops.Normalize: ("ReduceMean", "Sub", "Mul", "Add", "Sqrt", "Div"),
    ops.Softmax: ("ReduceMax", "Sub", "Exp", "ReduceSum", "Div"),
    ops.Moments: ("ReduceMean", "Sub", "Mul"),
    ops.Resize: ("Resize",),
}
_UNLISTED = (ops.Pool, ops.Reduce, ops.Map, ops.Dense, *_PARTS)
# What a profile's `operators` may list.
OPERATORS = (
    *(_OTHERS.get(kind, kind.__name__) for kind in ops.OPS if kind not in _UNLISTED),
    *("MaxPool", "AveragePool"),
    *_REDUCTIONS.values(),
    *_FUNCTIONS.values(),
)
_PRECISIONS = {"uint8": "int8", "int16": "int16", "bfloat16": "bf16"}


@dataclass(frozen=True)
class LayerCost:
    name: str  # of the ONNX node
    operators: tuple[str, ...]
    macs: int
    weight_bytes: int
    traffic_bytes: int  # each weight and operand read once, and the output written once
    latency_ms: float | None  # None if the accelerator does not run it
    bound: str  # compute, memory or overhead; without a time, cpu or port
    reason: str | None = None  # why it is left to the CPU


def on_host(program: Program, kernels: Sequence[Kernel], prices: Mapping[str, float]) -> list[LayerCost]:
    layers = []
    for op, kernel in zip(program.ops, kernels, strict=True):
        seconds: dict[str, float] = dict.fromkeys(("compute", "memory", "overhead"), 0.0)
        for kind, amount in work.count(op, kernel).items():
            seconds[work.category(kind)] += amount * prices[kind]
        layers.append(_layer(op, sum(seconds.values()), max(seconds, key=seconds.__getitem__)))
    return layers


def on_accelerator(program: Program, profile: Profile) -> list[LayerCost]:
    """A layer takes the longer of its multiplies at the full rate and its traffic at the full bandwidth."""
    chip = profile.accelerator
    if not (chip.macs_per_cycle and chip.clock_mhz and chip.bandwidth_gb_per_s):
        raise BittrueError(
            f"the target {profile.name!r} lacks cost figures. "
            "Give macs_per_cycle, clock_mhz and bandwidth_gb_per_s under [accelerator]."
        )
    reasons = _refusals(program, profile)
    ports = {port.conversion for port in (*program.inputs, *program.outputs)}
    layers = []
    for op in program.ops:
        compute = op.macs / (chip.macs_per_cycle * chip.clock_mhz * 1e6)
        memory = _traffic(op) / (chip.bandwidth_gb_per_s * 1e9)
        if op in ports:
            layers.append(_layer(op, None, "port"))
        elif op.name in reasons:
            layers.append(_layer(op, None, "cpu", reasons[op.name]))
        else:
            layers.append(_layer(op, max(compute, memory), "compute" if compute > memory else "memory"))
    return layers


def untimed(program: Program) -> list[LayerCost]:
    return [_layer(op, None, "cpu") for op in program.ops]


def main_bound(layers: Sequence[LayerCost]) -> str:
    """What bounds the layers that take the most time between them."""
    microseconds = Counter[str]()
    for layer in layers:
        microseconds[layer.bound] += math.ceil(1000 * (layer.latency_ms or 0))
    return microseconds.most_common(1)[0][0] if microseconds.total() else "cpu"


def capacity(profile: Profile) -> int | None:
    """The target's bytes of memory, if known."""
    if profile.is_host:
        return machine.memory_bytes()
    megabytes = profile.accelerator.memory_mb
    return None if megabytes is None else round(megabytes * 1e6)


def _refusals(program: Program, profile: Profile) -> dict[str, str]:
    """By node, why the accelerator cannot take it. It takes all of a node's layers or none."""
    known = {name.lower(): name for name in OPERATORS}
    taken = {name.strip().lower() for name in profile.accelerator.operators or OPERATORS}
    for name in sorted(taken - known.keys()):
        close = difflib.get_close_matches(name, known, 1, 0.8)
        raise BittrueError(
            f"the target {profile.name!r} lists the operator {name!r}, which no compiled layer has. "
            f"Use {known[close[0]] if close else ', '.join(OPERATORS)}: see docs/reference/profiles.md."
        )
    missing: dict[str, dict[str, None]] = {}
    computing = {op.name for op in program.ops if _operators(op) != ("Copy",)}
    for op in program.ops:
        if op.name in computing and _operators(op) == ("Copy",):
            continue  # a change of layout for our kernels, which is no fault of the node
        lacks = [name for name in _operators(op) if name.lower() not in taken]
        if isinstance(op, ops.Conv | ops.MatMul | ops.Attention | ops.Dense):
            stored = _PRECISIONS.get(op.reads()[0].dtype.name, "fp32")
            precision = "int8" if isinstance(op, ops.Dense) else stored
            if precision not in profile.rules.precisions:
                lacks.append(precision)
        missing.setdefault(op.name, {}).update(dict.fromkeys(lacks))
    return {name: f"the target has no {', '.join(lacks)}" for name, lacks in missing.items() if lacks}


def _operators(op: ops.Op) -> tuple[str, ...]:
    match op:
        case ops.Conv() | ops.Dense():
            table = op.activation or (isinstance(op, ops.Conv) and op.table)
            return ("Conv", *(name for name, fused in (("Add", op.residual), ("Table", table)) if fused))
        case ops.Pool():
            return ("MaxPool" if op.reduction == Reduction.MAX else "AveragePool",)
        case ops.Reduce():
            return (_REDUCTIONS[op.reduction],)
        case ops.Softmax() if op.logarithm:
            return (*_PARTS[ops.Softmax][:-1], "Log")
        case ops.Resize() if op.then == ops.Then.ARGMAX:
            return ("Resize", "ArgMax")
        case ops.Resize() if op.then:
            return ("Resize", *_operators(ops.Softmax(op.name, op.out, op.x, op.then - ops.Then.SOFTMAX)))
        case ops.Map():
            return tuple(dict.fromkeys(_FUNCTIONS[function] for function, _ in op.formula())) or ("Copy",)
    return _PARTS.get(type(op)) or (_OTHERS.get(type(op), type(op).__name__),)


def _layer(op: ops.Op, seconds: float | None, bound: str, reason: str | None = None) -> LayerCost:
    weights = sum(_bytes(view) for view in op.reads() if view.tensor.data is not None)
    milliseconds = None if seconds is None else seconds * 1e3
    return LayerCost(op.name, _operators(op), op.macs, weights, _traffic(op), milliseconds, bound, reason)


def _traffic(op: ops.Op) -> int:
    return sum(_bytes(view) for view in op.views() if view)


def _bytes(view: View) -> int:
    """A value that is broadcast counts once."""
    return (
        math.prod(n for n, step in zip(view.shape, view.strides, strict=True) if step) * view.dtype.itemsize
    )
