"""Gemm and MatMul. A product with a constant matrix is a 1x1 Conv."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read, read
from bittrue.compiler.lowering.builder import Builder, dtype_of, lowers, refuse_integers
from bittrue.compiler.lowering.convolution import convolve, readable
from bittrue.compiler.lowering.sums import LONG_PRODUCT, PRODUCT_STAGE, reduce_into
from bittrue.compiler.lowering.weights import Weights
from bittrue.compiler.lowering.window import Window
from bittrue.core.limits import MAX_TENSOR_BYTES
from bittrue.graph import edit
from bittrue.graph.edit import is_matrix
from bittrue.graph.expressions import Expression
from bittrue.program import View
from bittrue.program.ops import MatMul, Reduction


@lowers("Gemm")
def gemm(b: Builder, node: ir.Node) -> View:
    alpha, beta = edit.attribute(node, "alpha", 1.0), edit.attribute(node, "beta", 1.0)
    shape, name, addend = edit.dims(node.outputs[0]), node.outputs[0].name, edit.operand(node, 2)
    flip_a, flip_b = ((1, 0) if edit.attribute(node, key) else (0, 1) for key in ("transA", "transB"))
    refuse_integers(dtype_of(node.inputs[0]))
    x, weights = b.view(node.inputs[0]).transpose(flip_a), Weights.of(node.inputs[1])
    result: Expression
    if weights is None:
        result = Read(_product(b, x, b.view(node.inputs[1]).transpose(flip_b), shape, None)) * alpha
    else:
        weights, bias = weights.rearranged(lambda w: w.transpose(flip_b).T), Weights.of(addend)
        if addend is None or (bias and beta == 1 and math.prod(bias.values.shape[:-1]) == 1):
            bias = bias and bias.rearranged(lambda v: np.broadcast_to(v.ravel(), shape[1]))
            return times_constant(b, x, weights, bias, alpha, name)
        result = Read(times_constant(b, x, weights, None, alpha, None))
    return b.compute(result + read(b.view(addend)) * beta if addend else result, shape, name)


@lowers("MatMul")
def matmul(b: Builder, node: ir.Node) -> View:
    refuse_integers(dtype_of(node.inputs[0]))
    x, weights, out = b.view(node.inputs[0]), Weights.of(node.inputs[1]), node.outputs[0]
    if weights and is_matrix(weights.values):
        matrix = weights.rearranged(lambda w: w.reshape(w.shape[-2:]).T)
        rows = b.reshape(x, (*edit.dims(out)[:-1], x.shape[-1]))
        return times_constant(b, rows, matrix, None, 1, out.name)
    return _product(b, x, b.view(node.inputs[1]), edit.dims(out), out.name)


def times_constant(
    b: Builder, x: View, weights: Weights, bias: Weights | None, gain: float, name: str | None
) -> View:
    """x times (outputs, inputs) weights, along its last axis."""
    outputs, inputs = weights.values.shape
    weights = weights.rearranged(lambda w: w[:, None, None])
    x = readable(b, x, weights)
    if not layout.has_even_rows(x):
        x = b.arranged(x, range(len(x.shape)))
    out, rows = b.tensor((*x.shape[:-1], outputs), name=name), x.size // inputs
    views = b.reshape(out, (1, 1, rows, outputs)), b.reshape(x, (1, 1, rows, inputs))
    convolve(b, *views, weights, bias, Window(), gain)
    return out


def _product(b: Builder, left: View, right: View, shape: tuple[int, ...], name: str | None) -> View:
    left = left if len(left.shape) > 1 else layout.repeated(left, 0, 1)
    right = right if len(right.shape) > 1 else layout.repeated(right, 1, 1)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (
        b.reshape(layout.broadcast(side, (*batch, *side.shape[-2:])), (math.prod(batch), *side.shape[-2:]))
        for side in (left, right)
    )
    out = b.tensor(shape, name=name)
    result, terms = b.reshape(out, (*left.shape[:2], right.shape[2])), left.shape[2]
    parts = min(-(-terms // PRODUCT_STAGE), MAX_TENSOR_BYTES // 4 // out.tensor.nbytes)
    if terms <= LONG_PRODUCT or parts < 2:
        b.ops.append(MatMul(b.layer, result, left, right))
        return out
    partial = b.tensor((1, parts, out.size))
    for part in range(parts):
        span = range(terms * part // parts, terms * (part + 1) // parts)
        target = b.reshape(layout.sliced(partial, 1, range(part, part + 1)), result.shape)
        b.ops.append(MatMul(b.layer, target, layout.sliced(left, 2, span), layout.sliced(right, 1, span)))
    reduce_into(b, b.reshape(out, (1, out.size)), partial, Reduction.SUM)
    return out
