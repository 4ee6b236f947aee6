"""The one builder, with which every pass adds nodes and constants and replaces old ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from bittrue.core.errors import BittrueError
from bittrue.core.limits import MAX_FOLDED_BYTES
from bittrue.graph import shapes
from bittrue.graph.edit import OPSET, Names, constant, describe, dims, nbytes, same_value

# lazy: a new node has no shape, so the next sweep visits it.
# infer: it gets its shape at once, so a sweep passes over it.
# reuse: as infer, but `op` folds constants and returns an equal node's output if there is one. Rewriting
#   what is already in standard form then changes nothing. If it has `changed` the graph, sort that.
Mode = Literal["lazy", "infer", "reuse"]


@dataclass
class _Cursor:
    """What the editors of one graph share."""

    names: Names
    allowance: int  # bytes of constants that may still be computed
    last: ir.Node | None = None


class Editor:
    def __init__(self, source: "ir.Graph | Editor", mode: Mode = "lazy") -> None:
        """Given an editor, this one carries on from it in another mode."""
        if isinstance(source, Editor):
            graph, cursor = source.graph, source._cursor
        else:  # each weight may be widened, transposed and scaled before any of the allowance is used
            weights = sum(map(nbytes, source.initializers.values()))
            graph, cursor = source, _Cursor(Names(source), MAX_FOLDED_BYTES + 8 * weights)
        self.graph: ir.Graph = graph
        self._cursor: _Cursor = cursor
        self._mode = mode
        self.fresh = cursor.names.fresh
        self.changed = False

    def reserve(self, size: int, node: ir.Node) -> None:
        """Call before computing `size` bytes of constants for `node`."""
        self._cursor.allowance -= size
        if self._cursor.allowance < 0:
            raise BittrueError(
                f"{describe(node)} computes a constant of {size:,} bytes, which takes folded constants past "
                f"their limit of {MAX_FOLDED_BYTES:,} bytes. Make it smaller, or store it as a weight."
            )

    def constant(self, values: ArrayLike, stem: str = "constant", dtype: Any = None) -> ir.Value:
        name = self.fresh("constant" if self._mode == "reuse" else stem)  # which belongs to no one node
        tensor = ir.Tensor(np.asarray(values, dtype, order="C"), name=name)
        value = ir.Value(name=name, shape=tensor.shape, type=ir.TensorType(tensor.dtype), const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def ints(self, values: ArrayLike) -> ir.Value:
        return self.constant(values, "sizes", np.int64)

    def floats(self, values: ArrayLike) -> ir.Value:
        return self.constant(values, "numbers", np.float32)

    def after(self, node: ir.Node | None) -> None:
        """Put the next new nodes after `node`, where a loop over the graph will visit them, or first."""
        self._cursor.last = node

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any],
        stem: str,
        *,
        outputs: int = 1,
        domain: str = "",
        version: int | None = OPSET,
    ) -> ir.Node:
        node = ir.node(op_type, inputs, attributes, domain=domain, num_outputs=outputs, version=version)
        node.name = self.fresh(stem)
        for output in node.outputs:
            output.name = self.fresh(f"{stem}.out")
        if self._cursor.last is None:
            self.graph.insert_before(self.graph[0], node)
        else:
            self.graph.insert_after(self._cursor.last, node)
        self._cursor.last, self.changed = node, True
        if self._mode != "lazy":
            shapes.infer(node)
        return node

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """The output of a node that has one, named after its first input."""
        given = [value for value in inputs if value is not None]
        live = next((value for value in given if value.const_value is None), None)
        if self._mode == "reuse" and live is not None:
            wanted = _settings(ir.convenience.convert_attributes(attributes))
            for node in live.consumers():
                if (node.op_type, len(node.inputs)) != (op_type, len(inputs)):
                    continue
                if (
                    all(map(same_value, node.inputs, inputs))
                    and _settings(node.attributes.values()) == wanted
                ):
                    return node.outputs[0]
        node = self.node(op_type, inputs, attributes, _stem(given[0], op_type))
        if self._mode == "reuse" and live is None:
            return self.constant(shapes.evaluate(node, {str(v.name): constant(v) for v in given})[0])
        return node.outputs[0]

    def copy(self, node: ir.Node, *inputs: ir.Value | None) -> Sequence[ir.Value]:
        """The outputs of a copy of `node`, with these inputs in place of its first ones."""
        operands = [*inputs, *node.inputs[len(inputs) :]]
        return self.node(
            node.op_type, operands, node.attributes, str(node.name), outputs=len(node.outputs)
        ).outputs

    def cast(self, value: ir.Value | None, dtype: ir.DataType | None) -> ir.Value:
        assert dtype is not None
        return self.op("Cast", value, to=int(dtype))

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        if self._mode == "reuse" and dims(value) == tuple(shape):
            return value
        return self.op("Reshape", value, self._target(value, shape), **_allow_zero(shape))

    def transpose(self, value: ir.Value, perm: Sequence[int]) -> ir.Value:
        return value if list(perm) == sorted(perm) else self.op("Transpose", value, perm=list(perm))

    def replace(self, node: ir.Node, *values: ir.Value, heir: ir.Value | None = None) -> None:
        """Remove `node`. New `values` take over its outputs with their names; `heir`'s producer its name."""
        if values[0] is node.outputs[0]:
            return
        self.changed = True
        if self._mode == "reuse" and (values[0].uses() or values[0].is_graph_output()):
            self.bypass(node, values[0])  # it is not new, and has a name to keep
            return
        for old, new in zip(node.outputs, values, strict=False):
            new.name = old.name or new.name
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        if (successor := (values[0] if heir is None else heir).producer()) is not None:
            successor.name = node.name
        self.graph.remove(node, safe=True)

    def bypass(self, node: ir.Node, source: ir.Value) -> None:
        """Remove `node`, whose first output equals `source`. The graph's ports keep their names."""
        output = node.outputs[0]
        if output.is_graph_output():
            if source.producer() is None or source.is_graph_output():
                self.after(node)
                inputs, zero = [source, self._target(source, dims(source))], _allow_zero(dims(source))
                self.replace(node, *self.node("Reshape", inputs, zero, _stem(source, "Reshape")).outputs)
                return
            source.name = output.name
        output.replace_all_uses_with(source, replace_graph_outputs=True)
        self.graph.remove(node, safe=True)

    def absorb(self, node: ir.Node, consumer: ir.Node) -> None:
        """Remove `consumer`, whose work `node` now does. `node`'s output takes its output's name."""
        node.outputs[0].name = consumer.outputs[0].name
        consumer.outputs[0].replace_all_uses_with(node.outputs[0], replace_graph_outputs=True)
        self.graph.remove(consumer, safe=True)

    def _target(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        return self.constant(shape, f"{value.name}.shape", np.int64)


def _allow_zero(shape: Sequence[int]) -> dict[str, int]:
    return {"allowzero": 1} if 0 in shape else {}


def _stem(source: ir.Value, op_type: str) -> str:
    return f"{(source.name or '').partition('>')[0]}>{op_type}"


def _settings(attributes: Any) -> dict[str, Any]:
    return {each.name: np.asarray(each.value).tolist() for each in attributes}
