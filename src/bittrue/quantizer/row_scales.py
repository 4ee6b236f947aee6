"""The layers that have a scale for each row: a transformer's products and tables, and recurrent layers."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.graph.edit import constant, dims, producer
from bittrue.graph.per_token import MAX_INPUTS
from bittrue.graph.traits import RECURRENT, traits_of
from bittrue.quantizer.layers import Floats, Layer, activations, find_layers
from bittrue.quantizer.params import LEAST_SCALE
from bittrue.quantizer.placement import is_move

LEAST_TABLE = 1 << 15  # elements: a smaller table costs little as it is
LEAST_WIDTH = 16  # and a narrower one's scales would take much of what its bytes save


@dataclass(frozen=True, eq=False)
class EmbeddingTable(Layer):
    """A Gather of a constant matrix's rows, by indices that arrive with the input."""

    @classmethod
    def of(cls, node: ir.Node) -> "EmbeddingTable | None":
        if node.op_type != "Gather" or node.attributes.get_int("axis", 0) not in (0, -2):
            return None
        table = constant(node.inputs[0])
        if table is None or table.dtype != np.float32 or table.ndim != 2:
            return None
        fits = table.size >= LEAST_TABLE and table.shape[1] >= LEAST_WIDTH and np.isfinite(table).all()
        return cls(node, table, np.zeros(0, np.float32)) if fits else None

    @property
    def macs(self) -> int:
        return math.prod(dims(self.node.outputs[0]))


def find_tables(graph: ir.Graph) -> dict[ir.Node, EmbeddingTable]:
    return {node: table for node in graph if (table := EmbeddingTable.of(node))}


@dataclass(frozen=True, eq=False)
class Recurrent(Layer):
    """An RNN, a GRU or an LSTM. A row of its weights is the input's and then the state's."""

    @classmethod
    def of(cls, node: ir.Node) -> "Recurrent | None":
        if node.op_type not in RECURRENT:
            return None
        first, second = map(constant, node.inputs[1:3])
        if (
            first is None
            or second is None
            or first.dtype != np.float32
            or first.shape[:2] != second.shape[:2]
        ):
            return None
        weights = np.concatenate([first, second], axis=2).reshape(math.prod(first.shape[:2]), -1)
        return cls(node, weights, np.zeros(0, np.float32)) if np.isfinite(weights).all() else None

    @property
    def macs(self) -> int:
        return self.weights.size * math.prod(dims(self.node.inputs[0])[:2])


def find_recurrent(graph: ir.Graph) -> dict[ir.Node, Layer]:
    return {node: layer for node in graph if (layer := Recurrent.of(node))}


def rounded_rows(weights: Floats) -> tuple[NDArray[Any], Floats]:
    """int8, and a scale for each row of the last axis."""
    scales = np.maximum(np.abs(weights).max(axis=-1, keepdims=True) / 127, np.float32(LEAST_SCALE))
    return np.rint(weights / scales).astype(np.int8), scales


def find_products(graph: ir.Graph) -> dict[ir.Node, Layer]:
    """The layers that can round their input a row at a time."""
    layers = find_layers(graph).items()
    return {n: layer for n, layer in layers if n.op_type == "Gemm" and layer.weights.shape[1] <= MAX_INPUTS}


def attends(graph: ir.Graph) -> bool:
    return any(map(is_attention, graph))


def is_attention(node: ir.Node) -> bool:
    """Whether it is that operator, or a Softmax of one product of activations that weighs another."""
    if node.op_type != "Softmax":
        return node.op_type == "Attention"
    before, after = [node], [node]
    for near in before:
        sources = (value.producer() for value in activations(near) if near.op_type != "MatMul")
        before += [n for n in sources if n and n not in before and _passes(n)]
    for near in after:
        readers = near.outputs[0].consumers() if near.op_type != "MatMul" else ()
        after += [n for n in readers if n not in after and _passes(n)]
    return all(any(n.op_type == "MatMul" for n in side) for side in (before, after))


def _passes(node: ir.Node) -> bool:
    if node.op_type == "MatMul":
        return len(activations(node)) == 2
    return bool(traits_of(node).formula) or is_move(node) or node.op_type == "Cast"


def sharing_input(layers: Iterable[Layer]) -> list[tuple[Layer, ...]]:
    """The products in groups that read the same rows, as Q, K and V do."""
    groups = defaultdict(list)
    for layer in layers:
        value = layer.node.inputs[0]
        shape = dims(value)
        while reshape := producer(value, "Reshape"):
            value = reshape.inputs[0]
        groups[value, shape].append(layer)
    return [tuple(group) for group in groups.values()]
