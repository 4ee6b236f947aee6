"""DynamicQuantizeLinear, which quantizes a tensor over its own range, and the layers after it."""

import itertools
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read
from bittrue.compiler.lowering.builder import Builder, lowers, lowers_groups
from bittrue.compiler.lowering.convolution import dynamic_rounding
from bittrue.compiler.lowering.sums import LONG_PRODUCT
from bittrue.compiler.lowering.weights import Weights
from bittrue.graph import edit
from bittrue.graph import expressions as f
from bittrue.graph.edit import Array, other_input, per_channel
from bittrue.program import View, constant
from bittrue.program.ops import Dense, Reduce, Reduction
from bittrue.program.tensors import FLOAT32, INT8, UINT8


@lowers("DynamicQuantizeLinear")
def quantize(b: Builder, node: ir.Node) -> list[View]:
    x, names = b.view(node.inputs[0]), [value.name for value in node.outputs]
    stored = x.transpose(layout.order(x))
    least, greatest = (Read(b.reshape(end, ())) for end in _ends(b, _as_rows(b, stored)))
    low = f.minimum(least, 0)
    span = f.maximum(greatest, 0) - low
    scale = b.compute(f.where(span, span / 255, 1), (), names[1])
    zero = b.compute(-low / Read(scale), (), names[2], dtype=UINT8)
    return [
        b.compute(f.nearest(Read(x) / Read(scale)) + Read(zero), x.shape, names[0], dtype=UINT8),
        scale,
        zero,
    ]


@dataclass(frozen=True, eq=False)
class Product:
    """A rounding, a product with int8 weights, and perhaps a bias. All with one input are one Dense."""

    nodes: list[ir.Node]
    columns: tuple[Array, Array, Array, Array]  # for each output: weights, scale, zero point and bias
    shared: "SharedInput"


@dataclass
class SharedInput:
    products: list[Product] = field(default_factory=list)
    results: dict[Product, View] = field(default_factory=dict)


def _find_products(graph: ir.Graph) -> list[Product]:
    by_input: dict[tuple[ir.Value | None, tuple[int, ...]], SharedInput] = {}
    for node in graph:
        rounding = dynamic_rounding(node.inputs[0]) if node.op_type == "MatMul" else None
        if not rounding or not (restoring := edit.producer(node.inputs[0], "DequantizeLinear")):
            continue
        weights = Weights.of(node.inputs[1])
        if weights is None or weights.values.ndim != 2 or weights.values.dtype not in (INT8, UINT8):
            continue
        weights = weights.rearranged(np.transpose)
        if (parameters := weights.by_channel()) is None or weights.values.shape[1] > LONG_PRODUCT:
            continue
        values, zero = (
            x if x.dtype == INT8 else (x ^ 128).view(INT8) for x in (weights.values, parameters[1])
        )
        nodes, bias = [rounding, restoring, node], np.zeros(len(values))
        if (add := edit.sole_consumer(result := node.outputs[0])) and add.op_type == "Add":
            terms = per_channel(other_input(add, result), edit.dims(result), -1)
            nodes, bias = (nodes, bias) if terms is None else ([*nodes, add], terms)
        x = source = rounding.inputs[0]
        while reshape := edit.producer(source, "Reshape"):  # a tool may give each product its own
            source = reshape.inputs[0]
        shared = by_input.setdefault((source, edit.dims(x)), SharedInput())
        shared.products.append(Product(nodes, (values, parameters[0], zero, bias), shared))
    return [product for shared in by_input.values() for product in shared.products]


@lowers_groups(_find_products)
def dense(b: Builder, product: Product) -> View:
    shared = product.shared
    if not shared.results:
        x = b.view(product.nodes[0].inputs[0])
        rows = _as_rows(b, x)
        least, greatest = (layout.broadcast(b.reshape(end, [1]), rows.shape[:1]) for end in _ends(b, rows))
        weights, scale, zero, bias = map(
            np.concatenate, zip(*(p.columns for p in shared.products), strict=True)
        )
        name = product.nodes[-1].outputs[0].name if len(shared.products) == 1 else None
        out = b.tensor((*x.shape[:-1], len(weights)), name=name)
        op = Dense(
            product.nodes[2].name or b.layer, _as_rows(b, out), rows, constant(weights), constant(scale)
        )
        op.weight_zero = constant(zero) if zero.any() else None
        op.offset, op.least, op.greatest = constant(bias, FLOAT32), least, greatest
        b.ops.append(op)
        edges = itertools.accumulate((len(p.columns[0]) for p in shared.products), initial=0)
        for each, span in zip(shared.products, itertools.pairwise(edges), strict=True):
            shared.results[each] = layout.sliced(out, len(out.shape) - 1, range(*span))
    return shared.results[product]


def _as_rows(b: Builder, x: View) -> View:
    width = x.shape[-1] if x.shape else 1
    return b.reshape(x, (x.size // width, width))


def _ends(b: Builder, rows: View) -> list[View]:
    """The least value and the greatest. Columns come first, since they fill vectors."""
    ends = []
    for how in (Reduction.MIN, Reduction.MAX):
        columns, end = b.tensor((1, rows.shape[1])), b.tensor((1, 1))
        b.ops.append(Reduce(b.layer, columns, layout.repeated(rows, 0, 1), how))
        b.ops.append(Reduce(b.layer, end, layout.repeated(columns, 2, 1), how))
        ends.append(end)
    return ends
