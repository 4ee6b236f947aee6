"""Writing a plan into the same model at other sizes."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.graph.edit import constant, describe
from bittrue.quantizer.qdq.plan import Plan
from bittrue.quantizer.qdq.writer import write

_WAY_OUT = "so one quantization cannot serve both. Compile each size alone."


def transfer(plan: Plan, model: ir.Model) -> ir.Model:
    """A plan finds its places by name. A reshape may come or go with the sizes, but no layer may change."""
    nodes = {node.name: node for node in model.graph}
    for layer in (*plan.layers, *plan.by_rows, *plan.tables):
        if not _same_weights(layer.node, nodes.get(layer.name)):
            raise BittrueError(
                f"{describe(layer.node)} has other weights than at the greatest size, {_WAY_OUT}"
            )
    names = {
        value.name for value in (*model.graph.inputs, *(v for node in model.graph for v in node.outputs))
    }
    if lost := {*plan.multiplied, *plan.offsets, *plan.gates} - names:
        raise BittrueError(f"the tensor {min(lost)!r} exists only at the greatest size, {_WAY_OUT}")
    return write(model, replace(plan, formats={name: f for name, f in plan.formats.items() if name in names}))


def _same_weights(node: ir.Node, other: ir.Node | None) -> bool:
    if other is None or (other.op_type, len(other.inputs)) != (node.op_type, len(node.inputs)):
        return False
    pairs = zip(map(constant, node.inputs), map(constant, other.inputs), strict=True)
    return all(a is b if a is None or b is None else np.array_equal(a, b) for a, b in pairs)
