"""Dynamic quantization of each row of a matrix, as a pattern of standard ONNX nodes.

The quantizer and the TFLite reader write the pattern and lowering matches it, all from the one table here.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import Array, constant, dims, producer

MAX_INPUTS = 1 << 15  # of a product: up to here no sum of its bytes leaves int32


class Step(NamedTuple):
    op_type: str
    inputs: tuple[str, ...]  # "x", constants and earlier steps
    attributes: dict[str, int] = {}  # noqa: RUF012 - never changed
    dtype: ir.DataType = ir.DataType.FLOAT


CONSTANTS: dict[str, Array] = {
    "along": np.array([1], np.int64),
    "nought": np.array(0, np.float32),
    "steps": np.array(255, np.float32),
    "tiny": np.array(1e-30, np.float32),  # the scale of a row of zeros
}
STEPS = {
    "least": Step("ReduceMin", ("x", "along"), {"keepdims": 0}),
    "greatest": Step("ReduceMax", ("x", "along"), {"keepdims": 0}),
    "low": Step("Min", ("least", "nought")),
    "high": Step("Max", ("greatest", "nought")),
    "span": Step("Sub", ("high", "low")),
    "step": Step("Div", ("span", "steps")),
    "scale": Step("Max", ("step", "tiny")),
    "depth": Step("Neg", ("low",)),
    "below": Step("Div", ("depth", "scale")),
    "whole": Step("Round", ("below",)),
    "zero": Step("Cast", ("whole",), {"to": int(ir.DataType.UINT8)}, ir.DataType.UINT8),
    "q": Step("QuantizeLinear", ("x", "scale", "zero"), {"axis": 0}, ir.DataType.UINT8),
    "dq": Step("DequantizeLinear", ("q", "scale", "zero"), {"axis": 0}),
}


@dataclass(frozen=True)
class RowRounding:
    """`source * gain + shift`, rounded a row at a time."""

    source: ir.Value
    gain: Array | None
    shift: Array | None
    nodes: tuple[ir.Node, ...]  # nothing else reads what lies between them

    @staticmethod
    def of(value: ir.Value | None) -> "RowRounding | None":
        """The rounding whose result is `value`, if it is one's."""
        found: dict[str, ir.Value] = {}
        if not _matches("dq", value, found) or len(dims(source := found["x"])) != 2:
            return None
        nodes = [node for name in STEPS if (node := found[name].producer())]

        def is_private(inner: ir.Value) -> bool:
            return not inner.is_graph_output() and set(inner.consumers()) <= set(nodes)

        if not all(is_private(node.outputs[0]) for node in nodes[:-1]):
            return None
        operands: dict[str, Array] = {}
        for kind in ("Add", "Mul"):
            node = producer(source, kind)
            if node is None or not is_private(source) or (first := node.inputs[0]) is None:
                continue
            vector = constant(node.inputs[1])
            if vector is not None and vector.shape == dims(source)[1:] and dims(first) == dims(source):
                operands[kind], source = vector, first
                nodes.append(node)
        return RowRounding(source, operands.get("Mul"), operands.get("Add"), tuple(nodes))


def _matches(name: str, value: ir.Value | None, found: dict[str, ir.Value]) -> bool:
    if value is None or name in found:
        return value is not None and found[name] is value
    if name in CONSTANTS:
        given = constant(value)
        return (
            given is not None
            and given.dtype == CONSTANTS[name].dtype
            and np.array_equal(given, CONSTANTS[name])
        )
    found[name] = value
    if name not in STEPS:
        return True
    step = STEPS[name]
    return (
        (node := producer(value, step.op_type)) is not None
        and {key: given.value for key, given in node.attributes.items()} == step.attributes
        and len(node.inputs) == len(step.inputs)
        and all(_matches(*pair, found) for pair in zip(step.inputs, node.inputs, strict=True))
    )
