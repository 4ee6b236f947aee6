"""Gives a static shape to each tensor whose size depends on the data, in standard ONNX.

Such a tensor is ragged: one axis is as long as it could ever be, and a count says how much of it is in use.
What lies past the count is arbitrary, so a rule fills it in before any node could tell.
"""

import math

import numpy as np
import onnx_ir as ir

from bittrue.core import extents
from bittrue.core.errors import BittrueError
from bittrue.graph.dataflow import downstream, has_dynamic_size
from bittrue.graph.edit import REASON, dims, is_static
from bittrue.graph.editor import Editor
from bittrue.graph.passes.inline import has_subgraph
from bittrue.graph.passes.selections import (  # noqa: F401 - for their rules
    arithmetic,
    branches,
    indexing,
    propagation,
    sources,
)
from bittrue.graph.passes.selections.counts import UnboundedError
from bittrue.graph.passes.selections.scope import INT64, RULES, Rule, Scope

_TAKE_SIZES = ("ConstantOfShape", "Expand", "Pad", "Range", "Reshape", "Slice", "TopK")


class Selections:
    """Follows one sweep."""

    def __init__(self, editor: Editor) -> None:
        self._scope = Scope(editor)

    def follow(self, node: ir.Node) -> bool:
        """Call for every node in order. True if it is in a branch of an If that only a run decides."""
        self._scope.taken = node.meta.pop(branches.TAKEN, self._scope.taken)
        return self._scope.taken is not None

    def branch(self, node: ir.Node) -> bool:
        """True if `node` is such an If, and is now gone or left for `unsupported`."""
        if node.op_type == "If":
            self._apply(branches.inline_both if has_subgraph(node) else branches.choose, node)
        return node.op_type == "If"

    def measure(self, node: ir.Node) -> bool:
        """Answer a Shape or Size of a ragged tensor. True if `node` is gone."""
        if node.op_type not in ("Shape", "Size") or node.inputs[0] not in self._scope.ragged:
            return False
        arithmetic.measure(self._scope, node)
        return True

    def visit(self, node: ir.Node) -> bool:
        """True if `node` is gone, or is left for `unsupported`."""
        s = self._scope
        if branches.guard(s, node):
            return True
        ragged = any(value in s.ragged for value in node.inputs)
        sized = any(value in s.tables for value in node.inputs)
        if sized and not ragged and arithmetic.tabulate(s, node):
            return True
        if not (ragged or has_dynamic_size(node) or (sized and node.op_type in _TAKE_SIZES)):
            return False
        self._apply(RULES.get(node.op_type), node)
        return True

    def _apply(self, rule: Rule | None, node: ir.Node) -> None:
        try:
            if rule is None:
                raise UnboundedError("its input's shape depends on the data")
            rule(self._scope, node)
        except UnboundedError as error:
            node.meta[REASON] = str(error)
            for value in node.outputs:
                value.shape = None

    def finish(self) -> None:
        """Give each ragged output zeros past its count, and an extent."""
        s, graph = self._scope, self._scope.graph
        if not s.ragged:
            return
        s.after(graph[-1])
        # A padded tensor is not the file's tensor, and must not be compared with it.
        names = {value: str(value.name) for value in s.ragged}
        for value, name in names.items():
            value.name = s.fresh(f"{name}.padded")
        for index, value in enumerate(list(graph.outputs)):
            if value not in names:
                continue
            name = names[value] + extents.SUFFIX
            if s.fresh(name) != name:
                raise BittrueError(
                    f"the shape of the output {names[value]!r} depends on the data, and is given as "
                    f"{name!r}, which is the name of another tensor. Rename that one."
                )
            filled, extent = s.filled(value, 0), s.look_up(arithmetic.shape_table(s.shape(value)))
            assert dims(filled) == dims(value)
            filled.name, extent.name = names[value], name
            graph.outputs[index] = filled
            graph.outputs.append(extent)
        for picked, missed in s.misses.items():
            _zero_after(s, picked, missed)


def _zero_after(s: Scope, picked: ir.Value, missed: ir.Value) -> None:
    """The outputs that follow from a row that is not there are zeros. ONNX Runtime stops with an error."""
    graph, later = s.graph, downstream(s.graph, [picked])
    for index, value in enumerate(list(graph.outputs)):
        if value not in later or value.dtype is None or not is_static(value):
            continue
        name, shape = str(value.name), dims(value)
        if name.endswith(extents.SUFFIX) or 0 in shape:
            continue
        zeros = s.constant(np.zeros((1, math.prod(shape)), value.dtype.numpy()), "zeros")
        value.name = s.fresh(f"{name}.padded")
        both = s.op("Concat", s.op("Reshape", value, s.ints([1, -1])), zeros, axis=0)
        graph.outputs[index] = s.op("Reshape", s.op("Gather", both, s.cast(missed, INT64)), s.ints(shape))
        graph.outputs[index].name = name
