"""Exporters write the batch size into Reshape, Resize and Concat nodes; a new batch has to replace it."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import attribute, constant, dims, operand
from bittrue.graph.editor import Editor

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
        if self.inputs and node.op_type == "Concat":
            self._repeat_constants(editor, node)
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

    def _repeat_constants(self, editor: Editor, node: ir.Node) -> None:
        """Each sample needs its own copy of a constant that is joined to it, such as a class token."""
        batches = {dims(value)[:1] for value in node.inputs if constant(value) is None}
        if batches != {(self.new,)} or attribute(node, "axis") % len(dims(node.inputs[0])) == 0:
            return
        for index, value in enumerate(node.inputs):
            if (part := constant(value)) is not None and len(part) == self.old:
                editor.reserve(part.nbytes * self.new // self.old, node)
                repeated = np.resize(part, (self.new, *part.shape[1:]))
                node.replace_input_with(index, editor.constant(repeated, f"{node.name}.part"))
                self.rewritten.append(node)
