"""Whether the graph allows a new --shape.

A size that is written into a node can stay valid at another shape and mean something else: a Reshape to
[-1, C] makes four rows of one image. So the graph is held against itself at the sizes that its file gives.
"""

import logging
import math

import numpy as np
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.graph.edit import attribute, constant, describe, dims, is_static, operand, slice_ranges
from bittrue.graph.read import DECLARED
from bittrue.graph.traits import POOLS

Twins = dict[ir.Node, ir.Node]  # each node at the new sizes, and at the model's own


def check_fit(graph: ir.Graph, own: ir.Graph | None) -> None:
    """Both graphs have been swept. There is no `own` if the new shape only fills in dynamic sizes."""
    by_name = {node.name: node for node in own or () if _is_shaped(node)}
    twins = {node: by_name[node.name] for node in graph if node.name in by_name and _is_shaped(node)}
    outgrown = [node for node, twin in twins.items() if _covers(twin) and not _covers(node)]
    causes = [_outgrown(node, twins[node]) for node in outgrown]
    fault = _more_rows(graph, own) or _regrouped(twins)
    if fault or (own and any(_pools_pixels(node, graph, own) for node in outgrown)):
        raise BittrueError(
            f"the graph does not allow this --shape: {'; '.join(filter(None, [*causes[:3], fault]))}. "
            "Give the sizes that the model was made for, or export it at these."
        )
    for cause in causes:
        logging.getLogger("bittrue").warning("note: with this --shape, %s.", cause)


def _is_shaped(node: ir.Node) -> bool:
    return all(is_static(value) for value in (*node.inputs, *node.outputs[:1]) if value is not None)


def _covers(node: ir.Node) -> bool:
    """Whether one window of a pool is the whole map, or a Slice runs to the end of each axis."""
    if node.op_type in POOLS:
        return bool(np.greater_equal(attribute(node, "kernel_shape"), dims(node.inputs[0])[2:]).all()) and (
            math.prod(dims(node.outputs[0])[2:]) == 1
        )
    if node.op_type == "Slice":
        axes = zip(slice_ranges(node), dims(node.inputs[0]), strict=True)
        return all(taken.step < 0 or taken.stop >= size for taken, size in axes)
    return False


def _outgrown(node: ir.Node, twin: ir.Node) -> str:
    old, new = (list(dims(each.inputs[0])) for each in (twin, node))
    return f"{describe(node)} reaches to the end of {old}, but not of {new}"


def _pools_pixels(node: ir.Node, graph: ir.Graph, own: ir.Graph) -> bool:
    """Whether what was a global pool now leaves several pixels, which a row of scores would mix."""
    outputs = [(dims(a), dims(b)) for a, b in zip(graph.outputs, own.outputs, strict=True) if is_static(b)]
    return node.op_type in POOLS and any(new != old and len(old) <= 2 for new, old in outputs)


def _more_rows(graph: ir.Graph, own: ir.Graph | None) -> str:
    """An output that has a row for each sample must keep that."""
    if not graph.inputs or not (batch := dims(graph.inputs[0])[:1]):
        return ""
    if own is None:
        first = graph.inputs[0].meta[DECLARED][:1]
        kept = [
            v for v in graph.outputs if first not in ((), (None,)) and v.meta.get(DECLARED, ())[:1] == first
        ]
    elif any(1 in _changed(old, new) for old, new in zip(own.inputs, graph.inputs, strict=True)):
        return ""  # as when one step of a sequence becomes several, each with a row
    else:
        pairs = zip(graph.outputs, own.outputs, strict=True)
        kept = [new for new, old in pairs if is_static(old) and dims(old)[:1] == batch]
    for output in kept:
        value, rows = output, dims(output)[:1]
        while rows != batch and (node := value.producer()):
            if node.op_type == "Reshape" and dims(node.inputs[0])[:1] == batch:
                count = f"{math.prod(rows)} rows for a batch of {batch[0]}"
                return f"{_reshaping(node)}, so {output.name!r} has {count}"
            if not (earlier := [v for v in node.inputs if v is not None and v.producer()]):
                break
            value = earlier[0]
    return ""


def _changed(old: ir.Value, new: ir.Value) -> list[int]:
    return [size for size, other in zip(dims(old), dims(new), strict=True) if size != other]


def _regrouped(twins: Twins) -> str:
    """A Reshape to a fixed target must part its axes where it did, and a Squeeze must drop the same ones."""
    for node, twin in twins.items():
        if node.op_type == "Squeeze" and len(dims(node.outputs[0])) != len(dims(twin.outputs[0])):
            return _reshaping(node)
        if node.op_type == "Reshape" and _target(node) == _target(twin):
            now = {place for places in _partings(node).values() for place in places}
            total = math.prod(dims(twin.inputs[0]))
            if any(1 < count < total and now.isdisjoint(places) for count, places in _partings(twin).items()):
                return f"{_reshaping(node)}, which mixes axes that it kept apart"
    return ""


def _target(node: ir.Node) -> object:
    return np.asarray(constant(operand(node, 1))).tolist()


def _partings(node: ir.Node) -> dict[int, list[tuple[int, int]]]:
    """Each (i, j) where the first i axes of the input hold as many elements as the first j of the output."""
    old, new = dims(node.inputs[0]), dims(node.outputs[0])
    found: dict[int, list[tuple[int, int]]] = {}
    for i in range(len(old) + 1):
        for j in range(len(new) + 1):
            if (count := math.prod(old[:i])) == math.prod(new[:j]):
                found.setdefault(count, []).append((i, j))
    return found


def _reshaping(node: ir.Node) -> str:
    return f"{describe(node)} turns {list(dims(node.inputs[0]))} into {list(dims(node.outputs[0]))}"
