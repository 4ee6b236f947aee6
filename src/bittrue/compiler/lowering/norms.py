"""Normalizations. A row's is one operator. The others end in a Map, which takes in what follows them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read, read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, lowers, lowers_groups
from bittrue.compiler.lowering.reductions import reduce
from bittrue.compiler.lowering.sums import LONG_PRODUCT
from bittrue.compiler.lowering.weights import Weights
from bittrue.graph import edit
from bittrue.graph.expressions import Expression, maximum, sqrt
from bittrue.graph.passes.fold_affine import as_affine
from bittrue.graph.passes.transformers import Norm, find_norms
from bittrue.program import View, constant
from bittrue.program.ops import MOMENT_ROWS, Moments, Normalize, Reduction
from bittrue.program.tensors import FLOAT32, UINT8

SMALL = 1 << 15  # elements, which stay in cache for two passes. Those take less code in firmware.
WIDE = 64  # columns, which fill a few vectors


def _short_norms(graph: ir.Graph) -> list[Norm]:
    """Longer rows are summed in stages."""
    found = find_norms(graph, lambda value: weights.real() if (weights := Weights.of(value)) else None)
    return [norm for norm in found if edit.dims(norm.x)[norm.axis] <= LONG_PRODUCT]


@lowers_groups(_short_norms)
def normalize(b: Builder, norm: Norm) -> View:
    x = b.view(norm.x)
    rows = [axis for axis in layout.order(x) if axis != norm.axis]
    out = b.tensor(x.shape, [*rows, norm.axis], norm.nodes[-1].outputs[0].name)
    weight, bias = (
        None if values is None else constant(values, FLOAT32) for values in (norm.weight, norm.bias)
    )
    target, source = (b.grouped(view, rows, [norm.axis]) for view in (out, x))
    epsilon = float(np.float32(norm.epsilon))
    b.ops.append(Normalize(b.layer, target, source, weight, bias, epsilon, int(norm.centered)))
    return out


@lowers("LayerNormalization")
def layer_norm(b: Builder, node: ir.Node) -> list[View]:
    x = b.view(node.inputs[0])
    mean, variance = _moments(b, x, range(len(x.shape))[edit.attribute(node, "axis", -1) :])
    inverse = b.compute(_inverse_deviation(node, variance), mean.shape)
    y = (Read(x) - Read(mean)) * Read(inverse) * read(b.view(node.inputs[1]))
    if bias := edit.operand(node, 2):
        y = y + read(b.view(bias))
    return [b.result(node, y), mean, inverse]


@lowers("BatchNormalization")
def batch_norm(b: Builder, node: ir.Node) -> View:
    if edit.attribute(node, "training_mode"):
        raise UnsupportedError("it is in training mode")
    x = b.view(node.inputs[0])
    if x.dtype.kind in "iu" and (folded := as_affine(node, node.inputs[0], axis=1)):
        gain, shift = (read(constant(v.reshape(-1, *[1] * (len(x.shape) - 2)), FLOAT32)) for v in folded)
        return b.result(node, Read(x) * gain + shift)
    scale, bias, mean, variance = (_by_channel(b, node, index) for index in (1, 2, 3, 4))
    shape = (*edit.dims(node.inputs[1]), *[1] * (len(edit.dims(node.inputs[0])) - 2))
    factor = b.compute(scale / sqrt(variance + edit.attribute(node, "epsilon", 1e-5)), shape)
    return b.result(node, (Read(x) - mean) * Read(factor) + bias)


@lowers("InstanceNormalization", "GroupNormalization")
def group_norm(b: Builder, node: ir.Node) -> View:
    return _normalize_groups(b, GroupNorm(node, node.inputs[0], (node,)))


@dataclass(frozen=True)
class GroupNorm:
    norm: ir.Node
    x: ir.Value | None
    nodes: tuple[ir.Node, ...]
    weight: edit.Array | None = None  # this and the next follow the norm's own, with a value for each channel
    bias: edit.Array | None = None


def _find_group_norms(graph: ir.Graph) -> list[GroupNorm]:
    """As PyTorch exports them: an InstanceNormalization between two Reshapes, and then a Mul and an Add."""
    found = []
    for norm in (node for node in graph if node.op_type == "InstanceNormalization"):
        before, after = _reshaping(norm.inputs[0]), edit.sole_consumer(norm.outputs[0])
        if not before or after is None or after.op_type != "Reshape":
            continue
        x, (batch, groups, *_) = before[0].inputs[0], edit.dims(norm.inputs[0])
        shape = edit.dims(x)
        if len(shape) < 3 or shape != edit.dims(after.outputs[0]) or shape[0] != batch or shape[1] % groups:
            continue
        nodes, affine = [*before, norm, after], []
        for kind in ("Mul", "Add"):
            reader = edit.sole_consumer(result := nodes[-1].outputs[0])
            term = edit.other_input(reader, result) if reader is not None and reader.op_type == kind else None
            affine.append(edit.per_channel(term, shape, 1))
            if reader is not None and affine[-1] is not None:
                nodes.append(reader)
        found.append(GroupNorm(norm, x, tuple(nodes), *affine))
    return found


def _reshaping(value: ir.Value | None) -> list[ir.Node]:
    """The Reshape that gives `value`, and any rounding after it that changes nothing."""
    nodes = []
    if (last := edit.producer(value, "DequantizeLinear")) and (
        rounding := edit.producer(last.inputs[0], "QuantizeLinear")
    ):
        nodes, value = [rounding, last], rounding.inputs[0]
    if (reshape := edit.producer(value, "Reshape")) is None:
        return []
    first = edit.producer(reshape.inputs[0], "DequantizeLinear")
    same = all(first and _grid(node) == _grid(first) for node in nodes)
    return [reshape, *nodes] if same else []


def _grid(node: ir.Node) -> object:
    """Equal only for nodes with the same constant scale, zero point and type."""
    scale, zero = (edit.constant(edit.operand(node, index)) for index in (1, 2))
    return (
        node if scale is None or zero is None or scale.size > 1 else (scale.item(), zero.item(), zero.dtype)
    )


@lowers_groups(_find_group_norms)
def _normalize_groups(b: Builder, found: GroupNorm) -> View:
    x, norm = b.view(found.x), found.norm
    n, channels, *spatial = x.shape
    groups = edit.attribute(norm, "num_groups", edit.dims(norm.inputs[0])[1])
    split = b.reshape(x, (n, groups, channels // groups, math.prod(spatial)))
    large = x.size // n > SMALL and split.shape[3] >= WIDE
    mean, variance = _long_moments(b, split) if large else _moments(b, split, (2, 3))

    def vector(expression: Expression) -> Expression:
        shape = (*split.shape[:3], 1)
        view = expression.view if isinstance(expression, Read) else b.compute(expression, shape)
        return Read(b.reshape(layout.broadcast(view, shape), (n, channels, *[1] * len(spatial))))

    def by_group(view: View) -> Expression:
        return read(b.reshape(view, (groups, view.size // groups, 1)))

    factor, bias = (by_group(b.view(value)) for value in norm.inputs[1:])
    if found.weight is not None:
        factor, bias = (term * by_group(constant(found.weight, FLOAT32)) for term in (factor, bias))
    if found.bias is not None:
        bias = bias + by_group(constant(found.bias, FLOAT32))
    factor = factor * _inverse_deviation(norm, variance)
    if large and x.dtype == UINT8:  # whose mean is never so far from zero that it must be taken away first
        return b.result(found.nodes[-1], Read(x) * vector(factor) + vector(bias - Read(mean) * factor))
    return b.result(found.nodes[-1], (Read(x) - vector(Read(mean))) * vector(factor) + vector(bias))


def _moments(b: Builder, x: View, axes: Sequence[int]) -> tuple[View, View]:
    """The mean and the variance."""
    mean = reduce(b, x, axes, Reduction.MEAN)
    centred = Read(x) - Read(mean)
    return mean, reduce(b, b.compute(centred * centred, x.shape), axes, Reduction.MEAN)


def _long_moments(b: Builder, x: View) -> tuple[View, View]:
    """The same for each group of (n, groups, channels, pixels), from those of parts that take one pass."""
    *leading, pixels = x.shape
    channels, lanes = math.prod(leading[1:]), math.gcd(pixels, WIDE)
    planar = x.strides[3] == 1 and (lanes >= 16 or channels == 1)
    if not planar and (channels >= WIDE or x.strides[3] != channels):
        lanes = 1
    rows, step = pixels // lanes, x.scale if x.dtype == UINT8 else 1.0
    counts = np.minimum(rows - np.arange(0, rows, MOMENT_ROWS), MOMENT_ROWS)
    outer, inner = ([0, 1, 2], [5]) if planar else ([0], [5, 1, 2])
    parts = b.tensor((*leading, len(counts), 2, lanes), [*outer, 3, 4, *inner])
    steps = b.reshape(replace(x, scale=x.scale / step), (*leading, rows, 1, lanes))
    b.ops.append(
        Moments(b.layer, b.grouped(parts, outer, [3], [4], inner), b.grouped(steps, outer, [3, 4], inner))
    )

    def total(expression: Expression) -> View:
        terms = b.compute(expression, (*leading, len(counts), 1, lanes))
        return reduce(b, terms, range(2, 6), Reduction.SUM)

    size = leading[2] * pixels
    means, squares = (Read(layout.sliced(parts, 4, range(at, at + 1))) for at in range(2))
    shares = read(constant(counts[:, None, None] / size, FLOAT32))
    mean = total(means * step * shares)
    apart = means * step - Read(mean)
    variance = total(maximum(squares, 0) * step * (step / size) + apart * apart * shares)
    return b.reshape(mean, (*leading[:2], 1, 1)), b.reshape(variance, (*leading[:2], 1, 1))


def _inverse_deviation(node: ir.Node, variance: View) -> Expression:
    return 1 / sqrt(Read(variance) + edit.attribute(node, "epsilon", 1e-5))


def _by_channel(b: Builder, node: ir.Node, index: int) -> Expression:
    values = b.view(node.inputs[index])
    return read(b.reshape(values, (values.size, *[1] * (len(edit.dims(node.inputs[0])) - 2))))
