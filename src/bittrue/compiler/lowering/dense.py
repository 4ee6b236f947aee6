"""Products whose input is quantized per token. All that share one such input become one Dense."""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.lowering.builder import Builder, lowers_groups
from bittrue.compiler.lowering.weights import Weights
from bittrue.graph import edit
from bittrue.graph.edit import Array
from bittrue.graph.per_token import MAX_INPUTS, RowRounding
from bittrue.program import View, constant
from bittrue.program.ops import Dense
from bittrue.program.tensors import INT8


@dataclass(frozen=True)
class Product:
    node: ir.Node
    weights: Array
    scales: Array
    bias: Array

    @staticmethod
    def of(node: ir.Node, index: int) -> "Product | None":
        """None unless `node` multiplies its input `index` by symmetric int8 weights."""
        form = [
            edit.attribute(node, *pair) for pair in (("transA", 0), ("transB", 0), ("alpha", 1), ("beta", 1))
        ]
        if node.op_type != "Gemm" or index or form != [0, 1, 1, 1]:
            return None
        weights, addend = Weights.of(node.inputs[1]), edit.operand(node, 2)
        if weights is None or weights.values.dtype != INT8 or weights.values.shape[1] > MAX_INPUTS:
            return None
        outputs, parameters = len(weights.values), weights.by_channel()
        bias = Weights.of(addend) if addend else Weights(np.zeros(outputs, np.float32))
        if parameters is None or parameters[1].any() or bias is None or bias.values.shape != (outputs,):
            return None
        return Product(node, weights.values, parameters[0], bias.real())


@dataclass(eq=False)
class Merged:
    rounding: RowRounding
    products: list[Product]
    out: View | None = None  # of them all, side by side, once the first has been lowered


@dataclass(frozen=True)
class Member:
    merged: Merged
    index: int

    @property
    def nodes(self) -> tuple[ir.Node, ...]:
        return (*self.merged.rounding.nodes, self.merged.products[self.index].node)


def find_members(graph: ir.Graph) -> list[Member]:
    members, order = [], {node: index for index, node in enumerate(graph)}
    for value in (node.outputs[0] for node in graph):
        if rounding := RowRounding.of(value):
            uses = sorted(value.uses(), key=lambda use: order[use.node])
            merged = Merged(rounding, [product for use in uses if (product := Product.of(*use))])
            members += [Member(merged, index) for index in range(len(merged.products))]
    return members


@lowers_groups(find_members)
def member(b: Builder, group: Member) -> View:
    merged = group.merged
    merged.out = merged.out or _dense(b, merged.rounding, merged.products)
    edges = [0, *itertools.accumulate(len(product.weights) for product in merged.products)]
    return layout.sliced(merged.out, 1, range(edges[group.index], edges[group.index + 1]))


def _dense(b: Builder, rounding: RowRounding, products: list[Product]) -> View:
    x = b.view(rounding.source)
    weights, scales, bias = (
        constant(np.concatenate(parts))
        for parts in zip(*((p.weights, p.scales, p.bias) for p in products), strict=True)
    )
    gain, shift = (None if v is None else constant(v) for v in (rounding.gain, rounding.shift))
    name = products[0].node.outputs[0].name if len(products) == 1 else None
    out = b.tensor((x.shape[0], weights.shape[0]), name=name)
    b.ops.append(Dense(b.layer, out, x, weights, scales, offset=bias, gain=gain, shift=shift))
    return out
