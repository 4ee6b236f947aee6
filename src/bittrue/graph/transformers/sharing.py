"""Writes a node only if the graph lacks it.

So what all layers need is computed once, and a rewrite of what is already standard changes nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.graph import fold, shapes
from bittrue.graph.edit import Editor, constant, dims


class Sharing:
    """What it finds may stand later than its new reader, so the graph needs sorting if it has `changed`."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.changed = False

    def op(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        live = [value for value in inputs if value.const_value is None]
        wanted = _settings(ir.convenience.convert_attributes(attributes))
        for node in live[0].consumers() if live else ():
            alike = node.op_type == op_type and len(node.inputs) == len(inputs)
            if (
                alike
                and all(map(same, node.inputs, inputs))
                and _settings(node.attributes.values()) == wanted
            ):
                return node.outputs[0]
        self.changed = True
        result = self.editor.op(op_type, *inputs, **attributes)
        made = result.producer()
        assert made is not None
        shapes.infer(made)
        if live:
            return result
        (values,) = fold.evaluate(made, {str(value.name): constant(value) for value in inputs})
        return self.editor.constant(values, "constant")

    def number(self, value: float) -> ir.Value:
        return self.constant(np.float32(value))

    def ints(self, values: Any) -> ir.Value:
        return self.constant(np.asarray(values, np.int64))

    def constant(self, values: Any) -> ir.Value:
        return self.editor.constant(values, "constant")

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        return value if dims(value) == tuple(shape) else self.op("Reshape", value, self.ints(shape))

    def transpose(self, value: ir.Value, perm: Sequence[int]) -> ir.Value:
        return value if list(perm) == sorted(perm) else self.op("Transpose", value, perm=list(perm))

    def replace(self, node: ir.Node, value: ir.Value, heir: ir.Value | None = None) -> None:
        """`value` takes the place of the node's output, unless it is that."""
        if value is node.outputs[0]:
            return
        self.changed = True
        if value.uses() or value.is_graph_output():  # it was found, and has a name to keep
            self.editor.bypass(node, value)
        else:
            self.editor.replace(node, value, heir=heir)


def same(first: ir.Value | None, second: ir.Value | None) -> bool:
    if first is second:
        return True
    a, b = constant(first), constant(second)
    return a is not None and b is not None and a.dtype == b.dtype and np.array_equal(a, b)


def scalar(value: ir.Value | None) -> float | None:
    """A float32 constant of one element."""
    values = constant(value)
    return (
        float(values.item())
        if values is not None and values.size == 1 and values.dtype == np.float32
        else None
    )


def beside(node: ir.Node, value: ir.Value) -> ir.Value | None:
    """The other input of a node that has two."""
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def scaling(node: ir.Node | None) -> tuple[ir.Value, float] | None:
    """The tensor that `node` multiplies by a positive number, and that number."""
    if node is None or node.op_type not in ("Div", "Mul"):
        return None
    for x, factor in (node.inputs, node.inputs[::-1])[: 1 + (node.op_type == "Mul")]:
        if (
            x is not None
            and (size := scalar(factor))
            and 0 < size < np.inf
            and dims(x) == dims(node.outputs[0])
        ):
            return x, size if node.op_type == "Mul" else 1 / size
    return None


def _settings(attributes: Any) -> dict[str, Any]:
    return {each.name: np.asarray(each.value).tolist() for each in attributes}
