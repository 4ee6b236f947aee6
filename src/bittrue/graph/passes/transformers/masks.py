"""Computes a mask in the smallest shape that broadcasts to it, and once for all layers.

Exporters expand a row of padding flags to a square for each head, and often again in each layer.
"""

import math

import numpy as np
import onnx_ir as ir

from bittrue.graph.axes import moves
from bittrue.graph.edit import constant, dims
from bittrue.graph.editor import Editor
from bittrue.graph.traits import ELEMENTWISE

_BROADCASTING = {*ELEMENTWISE} - {"PRelu"}  # whose slope cannot be the larger input
_NEUTRAL = {"Add": 0, "And": 1, "Mul": 1, "Or": 0}
_DEPTH = 64  # of the arithmetic that is followed


class Masks:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._known: dict[ir.Value, ir.Value] = {}

    def smallest(self, value: ir.Value, depth: int = _DEPTH) -> ir.Value:
        """A tensor of the same rank that broadcasts to `value`."""
        if value not in self._known:
            node, result = value.producer(), value
            if (values := constant(value)) is not None:
                fewer = moves.collapsed(values)
                result = value if fewer.shape == values.shape else self._editor.constant(fewer)
            elif depth and moves.is_move(node, moves.MOVES):
                result = self._moved(value, depth - 1)
            elif depth and node is not None and node.op_type in _BROADCASTING:
                result = self._computed(node, depth - 1)
            self._known[value] = result
        return self._known[value]

    def _moved(self, value: ir.Value, depth: int) -> ir.Value:
        editor, source, chain = self._editor, value, list[ir.Node]()
        while (node := source.producer()) and moves.is_move(node, moves.MOVES) and node.inputs[0]:
            source = node.inputs[0]
            chain.insert(0, node)
        small = self.smallest(source, depth)
        start = np.broadcast_to(moves.numbered(dims(small)), dims(source))
        found = moves.collapsed(moves.moved(start, *chain))
        size = math.prod(dims(small))
        if found.size == size and moves.in_order(found):
            return editor.reshape(small, found.shape)
        if small is source and found.shape == dims(value):
            return value
        return editor.op("Gather", editor.reshape(small, [size]), editor.ints(found))

    def _computed(self, node: ir.Node, depth: int) -> ir.Value:
        inputs = [value and self.smallest(value, depth) for value in node.inputs]
        if node.op_type in _NEUTRAL:
            for value, other in (inputs, inputs[::-1]):
                if (
                    value
                    and (values := constant(other)) is not None
                    and (values == _NEUTRAL[node.op_type]).all()
                ):
                    return self._editor.reshape(value, padded(dims(value), len(dims(node.outputs[0]))))
        return self._editor.op(node.op_type, *inputs, **{key: a.value for key, a in node.attributes.items()})


def padded(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + shape
