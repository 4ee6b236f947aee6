"""Layer normalization becomes its operator. Opset 21 has none for RMS normalization, which becomes

Div(x, Sqrt(Add(ReduceMean(Mul(x, x)), epsilon))), and then perhaps Mul(weight) and Add(bias)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import (
    Array,
    attribute,
    constant,
    dims,
    operand,
    other_input,
    per_channel,
    producer,
    scalar,
    sole_consumer,
)
from bittrue.graph.editor import Editor

Reader = Callable[[ir.Value | None], Array | None]  # a constant's values


@dataclass(frozen=True)
class Norm:
    """A normalization along the last axis or the channels, with constants that vary along no other."""

    x: ir.Value
    axis: int
    weight: Array | None
    bias: Array | None
    epsilon: float
    centered: bool
    nodes: tuple[ir.Node, ...]  # the last gives the result


def find_norms(graph: ir.Graph, read: Reader = constant) -> list[Norm]:
    found = (
        _operator(node, read) if node.op_type == "LayerNormalization" else _decomposed(node) for node in graph
    )
    return [norm for norm in found if norm and norm.x.dtype == ir.DataType.FLOAT]


def standardize_norms(editor: Editor) -> None:
    for node in list(editor.graph):  # one at a time, since a rewrite may replace the next one's input
        if (norm := _decomposed(node)) is None or norm.x.dtype != ir.DataType.FLOAT:
            continue
        x, last = norm.x, norm.nodes[-1]
        editor.after(last)
        order = sorted(range(len(dims(x))), key=lambda axis: axis == norm.axis)
        if turned := order != sorted(order):
            x = editor.op("Transpose", x, perm=order)
        weight, bias = (
            None if values is None else editor.constant(np.float32(values))
            for values in (norm.weight, norm.bias)
        )
        if norm.centered:
            operands = [weight or editor.constant(np.ones(dims(x)[-1], np.float32)), *filter(None, [bias])]
            result = editor.op("LayerNormalization", x, *operands, axis=-1, epsilon=norm.epsilon)
        else:
            mean = editor.op("ReduceMean", editor.op("Mul", x, x), editor.ints([-1]))
            result = editor.op(
                "Div", x, editor.op("Sqrt", editor.op("Add", mean, editor.floats(norm.epsilon)))
            )
            result = editor.op("Mul", result, weight) if weight else result
            result = editor.op("Add", result, bias) if bias else result
        if turned:
            result = editor.op("Transpose", result, perm=np.argsort(order).tolist())
        editor.replace(last, result)


def _operator(node: ir.Node, read: Reader) -> Norm | None:
    x, *terms = (operand(node, index) for index in range(3))
    assert x is not None
    if attribute(node, "axis", -1) not in (-1, axis := len(dims(x)) - 1):
        return None
    if any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
        return None
    affine: list[Array | None] = [None, None]
    for at, term in enumerate(terms):
        if term is not None:
            if (values := read(term)) is None or values.size != math.prod(values.shape[-1:]):
                return None
            affine[at] = np.broadcast_to(values.ravel(), dims(x)[-1])
    return Norm(x, axis, affine[0], affine[1], attribute(node, "epsilon", 1e-5), True, (node,))


def _decomposed(mean: ir.Node) -> Norm | None:
    """The norm in which `mean` averages the squares."""
    axis = _axis_of(mean)
    if axis is None or mean.inputs[0] is None or (square := mean.inputs[0].producer()) is None:
        return None
    x, other = operand(square, 0), operand(square, 1)
    if x is None or not {"Pow": scalar(other) == 2, "Mul": other is x}.get(square.op_type):
        return None
    if (add := sole_consumer(mean.outputs[0])) is None or add.op_type != "Add":
        return None
    epsilon = scalar(other_input(add, mean.outputs[0]))
    if epsilon is None or not 0 <= epsilon < np.inf or not (division := _division(add.outputs[0])):
        return None
    dividend = other_input(division[-1], division[-2].outputs[0])
    uncentered = _uncentered(x, axis)
    if dividend is not x and (uncentered is None or uncentered is not _uncentered(dividend, axis)):
        return None
    if dims(division[-1].outputs[0]) != dims(x):
        return None

    nodes = [square, mean, add, *division]
    affine: list[Array | None] = []
    for op_type in ("Mul", "Add"):
        reader = sole_consumer(result := nodes[-1].outputs[0])
        term = other_input(reader, result) if reader is not None and reader.op_type == op_type else None
        affine.append(per_channel(term, dims(x), axis))
        if reader is not None and affine[-1] is not None:
            nodes.append(reader)
    return Norm(uncentered or x, axis, affine[0], affine[1], epsilon, uncentered is not None, tuple(nodes))


def _division(variance: ir.Value) -> list[ir.Node]:
    """The nodes that divide something by the root of `variance`, if any."""
    nodes, value, power = [], variance, 1.0
    while (node := sole_consumer(value)) is not None:
        nodes.append(node)
        first, second = operand(node, 0), operand(node, 1)
        if node.op_type == "Reciprocal" or (node.op_type == "Div" and scalar(first) == 1):
            power = -power
        elif node.op_type == "Sqrt":
            power /= 2
        elif node.op_type == "Pow" and (exponent := scalar(second)) in (0.5, -0.5):
            power *= exponent
        else:
            divides = node.op_type == "Div" and second is value and power == 0.5
            return nodes if divides or (node.op_type == "Mul" and power == -0.5) else []
        value = node.outputs[0]
    return []


def _uncentered(value: ir.Value | None, axis: int) -> ir.Value | None:
    """x, if `value` is x less its mean."""
    if (node := producer(value, "Sub")) is None or (mean := producer(node.inputs[1], "ReduceMean")) is None:
        return None
    return node.inputs[0] if _axis_of(mean) == axis and mean.inputs[0] is node.inputs[0] else None


def _axis_of(node: ir.Node) -> int | None:
    """That of a mean which keeps its axes, if it is the last or an image's channels."""
    axes = constant(operand(node, 1)) if node.op_type == "ReduceMean" else None
    if (
        axes is None
        or axes.size != 1
        or not attribute(node, "keepdims", 1)
        or not (rank := len(dims(node.inputs[0])))
    ):
        return None
    axis: int = axes.item() % rank
    return axis if axis == rank - 1 or (axis == 1 and rank >= 4) else None
