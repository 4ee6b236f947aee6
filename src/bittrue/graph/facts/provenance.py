"""Follows each element of the outputs back to the last layers, to learn what kind of number it is.

It reads a graph's operators and constants, and never a sample.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from bittrue.graph.axes.moves import moved, moved_axis
from bittrue.graph.edit import Array, attribute, constant, dims, has_constant_operands, operand
from bittrue.graph.traits import ARG_REDUCTIONS, COMPARISONS, PRODUCTS, RESHAPES, Rules

_MOST_ELEMENTS = 1 << 24


class Kind(IntEnum):
    """Bits, so that a choice among elements is their union. A constant, such as padding, adds none."""

    CONSTANT = 0
    LINEAR = 1  # a layer's result, which nothing has bounded
    PROBABILITY = 2
    SOFTMAX = 4
    INDEX = 8
    BATCH = 16  # NonMaxSuppression's index of the image
    OTHER = 32


class Provenance(NamedTuple):
    """Both arrays broadcast to the tensor's shape."""

    kinds: Array
    # The value if every layer gave 0: a box's anchor. For an index, its greatest. NaN if unknown.
    at_zero: Array
    channels: int | None = None  # the axis of a layer's channels, from the end


Rule = Callable[[ir.Node, list[Provenance]], Provenance | list[Provenance]]


def _all(kind: Kind, at_zero: float, channels: int | None = None) -> Provenance:
    return Provenance(np.array(kind, np.uint8), np.array(at_zero, np.float32), channels)


_UNKNOWN = _all(Kind.OTHER, math.nan)
_RULES = _rule = Rules[Rule]()
_PLAIN = {*PRODUCTS, "Identity", "Sigmoid"}  # the same in every opset, and they need no shapes


def tail(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that the outputs are traced through, in order."""
    wanted, nodes = set[ir.Value | None](graph.outputs), []
    for node in reversed(graph):
        if not wanted.isdisjoint(node.outputs):
            nodes.append(node)
            if node.op_type in _RULES and node.op_type not in PRODUCTS:
                wanted.update(node.inputs)
    return nodes[::-1]


def is_plain(nodes: Iterable[ir.Node]) -> bool:
    """Whether they can be traced as a file has them. Others must be in canonical form."""
    return all(node.op_type in _PLAIN for node in nodes)


def trace(graph: ir.Graph) -> list[Provenance]:
    """One for each output."""
    traces: dict[ir.Value, Provenance] = {}

    def of(value: ir.Value | None) -> Provenance:
        if value is None or value.const_value is None or value.const_value.size > _MOST_ELEMENTS:
            return _UNKNOWN if value is None else traces.get(value, _UNKNOWN)
        return Provenance(np.array(Kind.CONSTANT, np.uint8), value.const_value.numpy().astype(np.float32))

    for node in tail(graph):
        if node.domain or node.op_type not in _RULES:
            continue
        try:
            with np.errstate(all="ignore"):
                given = [] if node.op_type in PRODUCTS else list(map(of, node.inputs))
                found = _RULES[node.op_type](node, given)
        except ValueError:  # a shape is open or too large, so nothing is proved
            continue
        traces.update(zip(node.outputs, [found] if isinstance(found, Provenance) else found, strict=False))
    return [traces.get(value, _UNKNOWN) for value in graph.outputs]


def _among(kinds: Array, allowed: int) -> Array:
    return np.asarray(kinds & (0xFF ^ allowed) == 0)


def _kept(kinds: Array, allowed: int) -> Array:
    return np.where(_among(kinds, allowed), kinds, np.uint8(Kind.OTHER))


_SCORE = Kind.PROBABILITY | Kind.SOFTMAX

# ---- Where a kind begins ----


@_rule(*PRODUCTS)
def _layer(node: ir.Node, _: list[Provenance]) -> Provenance:
    weights = node.inputs[1]
    if not node.op_type.startswith("Conv"):
        return _all(Kind.LINEAR, 0, -1)
    return _all(Kind.LINEAR, 0, 1 - len(weights.shape) if weights and weights.shape else None)


@_rule("Sigmoid", "HardSigmoid")
def _sigmoid(_: ir.Node, given: list[Provenance]) -> Provenance:
    return _all(Kind.PROBABILITY, 0.5, given[0].channels)


@_rule("Softmax")
def _softmax(node: ir.Node, _: list[Provenance]) -> Provenance:
    rank = len(dims(node.inputs[0]))
    return _all(Kind.SOFTMAX, math.nan, attribute(node, "axis", -1) % rank - rank)


@_rule(*COMPARISONS)
def _comparison(_: ir.Node, given: list[Provenance]) -> Provenance:
    return _all(Kind.PROBABILITY, 1, given[0].channels)


@_rule(*ARG_REDUCTIONS)
def _arg_max(node: ir.Node, _: list[Provenance]) -> Provenance:
    return _all(Kind.INDEX, dims(node.inputs[0])[attribute(node, "axis", 0)] - 1)


@_rule("NonMaxSuppression")
def _suppression(node: ir.Node, _: list[Provenance]) -> Provenance:
    kinds = np.array([Kind.BATCH, Kind.INDEX, Kind.INDEX], np.uint8)
    return Provenance(kinds, np.array(dims(node.inputs[1]), np.float32) - 1)


@_rule("NonZero")
def _non_zero(node: ir.Node, _: list[Provenance]) -> Provenance:
    return Provenance(np.array(Kind.INDEX, np.uint8), np.array(dims(node.inputs[0]), np.float32)[:, None] - 1)


# ---- Element by element ----


@_rule("Identity", "QuantizeLinear")
def _same(_: ir.Node, given: list[Provenance]) -> Provenance:
    return given[0]


@_rule("DequantizeLinear")
def _dequantize(node: ir.Node, given: list[Provenance]) -> Provenance:
    if constant(node.inputs[0]) is None:
        return given[0]
    values, scale, zero = [*(x.at_zero for x in given), np.zeros(())][:3]
    return given[0]._replace(at_zero=(values - zero) * scale if scale.size == 1 else _UNKNOWN.at_zero)


@_rule("Cast")
def _cast(node: ir.Node, given: list[Provenance]) -> Provenance:
    if not ir.DataType(attribute(node, "to")).is_integer():
        return given[0]
    return given[0]._replace(at_zero=np.trunc(given[0].at_zero))


_UNARY: dict[str, tuple[Callable[[Array], Array], int]] = {  # and the kinds that each keeps
    "Exp": (np.exp, 0),
    "Floor": (np.floor, Kind.INDEX),
    "Neg": (np.negative, Kind.LINEAR),
    "Relu": (lambda x: np.maximum(x, 0), _SCORE | Kind.INDEX | Kind.BATCH),
    "Round": (np.rint, Kind.PROBABILITY | Kind.INDEX),
    "Sqrt": (np.sqrt, Kind.PROBABILITY),
}


@_rule(*_UNARY)
def _unary(node: ir.Node, given: list[Provenance]) -> Provenance:
    (function, keeps), (kinds, at_zero, channels) = _UNARY[node.op_type], given[0]
    return Provenance(_kept(kinds, keeps), function(at_zero), channels)


@_rule("Clip", "Max", "Min")
def _bounded(node: ir.Node, given: list[Provenance]) -> Provenance:
    present = [x for x, value in zip(given, node.inputs, strict=True) if value is not None]
    kinds = _kept(reduce(np.bitwise_or, [x.kinds for x in present]), _SCORE | Kind.INDEX | Kind.BATCH)
    if node.op_type != "Clip":
        at_zero = reduce(np.maximum if node.op_type == "Max" else np.minimum, [x.at_zero for x in given])
    else:
        low, high = (given[n].at_zero if operand(node, n) else None for n in (1, 2))
        at_zero = np.clip(given[0].at_zero, low, high)
    return Provenance(kinds, at_zero, given[0].channels)


_BINARY: dict[str, Any] = {
    "Add": np.add, "Div": np.divide, "Mod": np.mod, "Mul": np.multiply, "Pow": np.power, "Sub": np.subtract
}  # fmt: skip


@_rule(*_BINARY)
def _binary(node: ir.Node, given: list[Provenance]) -> Provenance:
    (a, b), op = given, node.op_type
    both, at_zero = a.kinds | b.kinds, _BINARY[op](a.at_zero, b.at_zero)
    fixed = [x.kinds == Kind.CONSTANT for x in given]
    # A bias or a gain has a value for each channel at most. A table of more is a grid or its like.
    biased = all(x.kinds.any() or sum(n > 1 for n in x.at_zero.shape) < 2 for x in given)
    linear = op in ("Add", "Sub") or (fixed[0] | fixed[1] if op == "Mul" else fixed[1] & (op == "Div"))
    probable = {
        "Mul": ~fixed[0] & ~fixed[1],
        "Pow": fixed[1] & (b.at_zero > 0),
        "Sub": fixed[0] & (a.at_zero == 1),
    }.get(op, False)
    vanishes = (op == "Mul") & ((fixed[0] & (a.at_zero == 0)) | (fixed[1] & (b.at_zero == 0)))
    kinds = np.select(
        [
            vanishes | (both == Kind.CONSTANT),
            both == Kind.INDEX,
            (both == Kind.LINEAR) & linear & biased,
            _among(both, _SCORE) & probable,
        ],
        [Kind.CONSTANT, Kind.INDEX, Kind.LINEAR, Kind.PROBABILITY],
        Kind.OTHER,
    )
    if op == "Div" and (dtype := node.outputs[0].dtype) and dtype.is_integer():
        at_zero = np.trunc(at_zero)
    return Provenance(
        kinds.astype(np.uint8), np.where(vanishes, np.float32(0), at_zero), a.channels or b.channels
    )


@_rule("Where")
def _where(_: ir.Node, given: list[Provenance]) -> Provenance:
    a, b = given[1:]
    first = np.where((a.kinds > 0) == (b.kinds > 0), abs(a.at_zero) >= abs(b.at_zero), a.kinds > 0)
    return Provenance(a.kinds | b.kinds, np.where(first, a.at_zero, b.at_zero), a.channels or b.channels)


# ---- Moving elements ----


def spread(values: Array, shape: Sequence[int]) -> Array:
    if math.prod(shape) > _MOST_ELEMENTS:
        raise ValueError("too large to trace")
    return np.broadcast_to(values, shape)


def _moved(node: ir.Node, x: Provenance, move: Callable[[Array], Array], channels: int | None) -> Provenance:
    kinds, at_zero = (a.reshape(()) if a.size == 1 else move(spread(a, dims(node.inputs[0]))) for a in x[:2])
    return Provenance(kinds, at_zero, channels)


@_rule(*RESHAPES, "Slice", "Transpose")
def _rearranged(node: ir.Node, given: list[Provenance]) -> Provenance:
    old, new, channels = dims(node.inputs[0]), dims(node.outputs[0]), given[0].channels
    if node.op_type == "Slice" and not has_constant_operands(node):
        return _UNKNOWN
    if channels and node.op_type != "Slice":
        channels = None if (axis := moved_axis(node, channels + len(old))) is None else axis - len(new)
    return _moved(node, given[0], lambda a: moved(a, node), channels)


@_rule("Split")
def _split(node: ir.Node, given: list[Provenance]) -> list[Provenance]:
    axis = attribute(node, "axis", 0)
    ends = np.cumsum([dims(value)[axis] for value in node.outputs])[:-1]
    return [
        _moved(node, given[0], lambda a, n=n: np.split(a, ends, axis)[n], given[0].channels)  # type: ignore[misc]
        for n in range(len(node.outputs))
    ]


@_rule("Concat")
def _concat(node: ir.Node, given: list[Provenance]) -> Provenance:
    def joined(parts: list[Array]) -> Array:
        if all(part.size == 1 and np.array_equal(part, parts[0], equal_nan=True) for part in parts):
            return parts[0].reshape(())
        spread(parts[0].ravel()[:1], dims(node.outputs[0]))
        whole = [spread(part, dims(value)) for part, value in zip(parts, node.inputs, strict=True)]
        return np.concatenate(whole, attribute(node, "axis"))

    axes = {x.channels for x in given} - {None}
    kinds, at_zero = joined([x.kinds for x in given]), joined([x.at_zero for x in given])
    return Provenance(kinds, at_zero, axes.pop() if len(axes) == 1 else None)


@_rule("Expand")
def _expand(_: ir.Node, given: list[Provenance]) -> Provenance:
    return given[0]


@_rule("Tile", "Pad", "Resize", "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool")
def _resized(node: ir.Node, given: list[Provenance]) -> Provenance:
    old, new = dims(node.inputs[0]), dims(node.outputs[0])
    axes = [axis for axis, (a, b) in enumerate(zip(old, new, strict=True)) if a != b]
    found = _pooled(node, given[0], axes, lambda a: a)
    if node.op_type in ("Tile", "Pad"):
        return found
    mode = attribute(node, "mode", "nearest") if node.op_type == "Resize" else None
    kept = Kind.LINEAR if mode == "cubic" else Kind.LINEAR | _SCORE  # a cubic overshoots
    return found if mode == "nearest" else found._replace(kinds=_kept(found.kinds, kept))


# ---- Choosing elements ----


def _pooled(node: ir.Node, x: Provenance, axes: Sequence[int], place: Callable[[Array], Array]) -> Provenance:
    """Any element along `axes` may be chosen. `place` takes the result, in which they have size 1."""

    def pooled(values: Array, join: Any) -> Array:
        if values.size == 1:
            return values.reshape(())
        return place(join.reduce(spread(values, dims(node.inputs[0])), tuple(axes), keepdims=True))

    return Provenance(pooled(x.kinds, np.bitwise_or), pooled(x.at_zero, np.maximum), x.channels)


@_rule("Gather")
def _gather(node: ir.Node, given: list[Provenance]) -> Provenance:
    axis, x = attribute(node, "axis", 0), given[0]._replace(channels=None)
    if has_constant_operands(node):
        return _moved(node, x, lambda a: moved(a, node), None)
    anywhere = np.zeros([1] * len(dims(node.inputs[1])), np.int64)
    return _pooled(node, x, [axis], lambda a: np.take(a, anywhere, axis))


@_rule("GatherElements")
def _gather_elements(node: ir.Node, given: list[Provenance]) -> Provenance:
    cuts = tuple(map(slice, dims(node.outputs[0])))
    return _pooled(node, given[0], [attribute(node, "axis", 0)], lambda a: a[cuts])


@_rule("GatherND")
def _gather_nd(node: ir.Node, given: list[Provenance]) -> Provenance:
    depth = attribute(node, "batch_dims", 0) + dims(node.inputs[1])[-1]
    return _pooled(node, given[0]._replace(channels=None), range(depth), lambda a: a[(0,) * depth])


@_rule("TopK")
def _top_k(node: ir.Node, given: list[Provenance]) -> list[Provenance]:
    axis = attribute(node, "axis", -1)
    return [_pooled(node, given[0], [axis], lambda a: a), _all(Kind.INDEX, dims(node.inputs[0])[axis] - 1)]


@_rule("ReduceMax", "ReduceMin", "ReduceMean")
def _reduce(node: ir.Node, given: list[Provenance]) -> Provenance:
    listed, keep = constant(operand(node, 1)), attribute(node, "keepdims", 1)
    axes = tuple(listed.tolist() if listed is not None and listed.size else range(len(dims(node.inputs[0]))))
    found = _pooled(node, given[0], axes, lambda a: a if keep else a.squeeze(axes))
    return Provenance(
        _kept(found.kinds, Kind.LINEAR | _SCORE), found.at_zero, found.channels if keep else None
    )
