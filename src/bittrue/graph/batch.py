"""Exporters write the batch size into Reshape and Resize nodes; a new batch has to replace it there."""

import math

import onnx_ir as ir

from bittrue.graph.edit import Editor, constant, dims, operand

_SHAPE_OPERAND = {"Reshape": 1, "Resize": 3}


class Rebatcher:
    """Rewrites such nodes by guess. `check` then proves that the batch equals separate runs."""

    def __init__(self, inputs: dict[ir.Value, int | None], new: int) -> None:
        self.inputs = [value.name for value in inputs]
        self.was_static = any(inputs.values())
        self.old = next(iter(inputs.values()), None) or 1
        self.new = new
        self.rewritten: list[ir.Node] = []

    @property
    def needs_proof(self) -> bool:
        return self.was_static or bool(self.rewritten)

    def doubled(self, graph: ir.Graph) -> dict[str, tuple[int, ...]]:
        """The input shapes for twice the old batch."""
        return {
            str(port.name): (2 * self.old, *dims(port)[1:]) if port.name in self.inputs else dims(port)
            for port in graph.inputs
        }

    def rewrite(self, editor: Editor, node: ir.Node) -> None:
        if not self.inputs or node.op_type not in _SHAPE_OPERAND or constant(node.inputs[0]) is not None:
            return
        index = _SHAPE_OPERAND[node.op_type]
        target, source = constant(operand(node, index)), dims(node.inputs[0])
        if target is None or not target.size or not source or target[0] < 1 or target[0] % self.old:
            return
        sizes = [source[axis] if size == 0 else size for axis, size in enumerate(target.tolist())]
        if node.op_type == "Resize" or -1 in sizes:
            stale = (sizes[0], source[0]) == (self.old, self.new) and "axes" not in node.attributes
        else:
            stale = math.prod(sizes) * self.new == math.prod(source) * self.old
        if stale:
            scaled = [sizes[0] // self.old * self.new, *target[1:]]
            node.replace_input_with(index, editor.constant(scaled, f"{node.name}.shape", target.dtype))
            self.rewritten.append(node)
