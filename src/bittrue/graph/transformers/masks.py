"""Computes a mask in the smallest shape that broadcasts to it, and once for all layers.

Exporters expand a row of padding flags to a square for each head, and often again in each layer.
"""

import math

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import constant, dims
from bittrue.graph.transformers import places
from bittrue.graph.transformers.sharing import Sharing

_ELEMENTWISE = (
    "Add", "And", "Cast", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min",
    "Mul", "Neg", "Not", "Or", "Sub", "Where",
)  # fmt: skip
_NEUTRAL = {"Add": 0, "And": 1, "Mul": 1, "Or": 0}
_DEPTH = 64  # of the arithmetic that is followed


class Masks:
    def __init__(self, writer: Sharing) -> None:
        self._w = writer
        self._known: dict[ir.Value, ir.Value] = {}

    def smallest(self, value: ir.Value, depth: int = _DEPTH) -> ir.Value:
        """A tensor of the same rank that broadcasts to `value`."""
        if value not in self._known:
            node, result = value.producer(), value
            if (values := constant(value)) is not None:
                fewer = places.collapsed(values)
                result = value if fewer.shape == values.shape else self._w.constant(fewer)
            elif depth and places.is_move(node, places.MOVES):
                result = self._moved(value, depth - 1)
            elif depth and node is not None and node.op_type in _ELEMENTWISE:
                result = self._computed(node, depth - 1)
            self._known[value] = result
        return self._known[value]

    def _moved(self, value: ir.Value, depth: int) -> ir.Value:
        w, source, moves = self._w, value, list[ir.Node]()
        while (node := source.producer()) and places.is_move(node, places.MOVES) and node.inputs[0]:
            source = node.inputs[0]
            moves.insert(0, node)
        small = self.smallest(source, depth)
        start = np.broadcast_to(places.numbered(dims(small)), dims(source))
        found = places.collapsed(places.moved(start, moves))
        size = math.prod(dims(small))
        if found.size == size and places.in_order(found):
            return w.reshape(small, found.shape)
        if small is source and found.shape == dims(value):
            return value
        return w.op("Gather", w.reshape(small, [size]), w.ints(found))

    def _computed(self, node: ir.Node, depth: int) -> ir.Value:
        inputs = [self.smallest(value, depth) for value in node.inputs if value is not None]
        if node.op_type in _NEUTRAL:
            for value, other in (inputs, inputs[::-1]):
                if (values := constant(other)) is not None and (values == _NEUTRAL[node.op_type]).all():
                    return self._w.reshape(value, padded(dims(value), len(dims(node.outputs[0]))))
        return self._w.op(node.op_type, *inputs, **{key: a.value for key, a in node.attributes.items()})


def padded(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + shape
