"""Shows, node by node, that no padded position reaches a real one."""

from typing import NamedTuple

import onnx_ir as ir

from bittrue.compiler.padding.bounds import ZERO
from bittrue.compiler.padding.values import REAL, Region, Values, reach_of, regions
from bittrue.graph.axes import Step, Trace, Track
from bittrue.graph.edit import attribute, describe, dims, operand
from bittrue.graph.traits import POOLS, RECURRENT

_SIGNS = {"ArgMax": 1, "GlobalMaxPool": 1, "MaxPool": 1, "ReduceMax": 1, "ArgMin": -1, "ReduceMin": -1}


class UnprovedError(Exception):
    """Its text is a clause that says why."""

    @classmethod
    def at(cls, node: ir.Node) -> "UnprovedError":
        return cls(f"padding could change an answer at {describe(node)}")


class _Edge(NamedTuple):
    """The last real positions, which a window has mixed with padding. A later Slice may drop them."""

    width: int
    node: ir.Node


def check_leaks(graph: ir.Graph, trace: Trace) -> None:
    values = Values(graph, trace)
    edges: dict[tuple[ir.Value | None, Track], _Edge] = {}
    for step in trace.steps:
        node = step.node
        if step.lost or not _indices_fit(step, values):
            raise UnprovedError.at(node)
        arriving: dict[Track, _Edge] = {}
        for index, links in step.links.items():
            for track, moved in links.items():
                if edge := edges.get((node.inputs[index], track)):
                    arriving[moved] = max(edge, arriving.get(moved, edge), key=lambda each: each.width)
        for track in step.tracks:
            if edge := _edge_after(step, track, arriving.get(track), values, trace.length):
                edges[step.result, track] = edge
        values.add(step)
    for (value, _), edge in edges.items():
        if value is not None and value.is_graph_output():
            raise UnprovedError.at(edge.node)


def _edge_after(step: Step, track: Track, edge: _Edge | None, values: Values, length: int) -> _Edge | None:
    """Raises if the padding reaches further along `track` than an edge."""
    node, width = step.node, edge.width if edge else 0
    blamed = edge.node if edge else node
    if track in step.picked:  # only the first position is real at every length
        if step.picked[track] + width > track.size - length:
            raise UnprovedError.at(blamed)
        return None
    if track in step.margins:
        mode = attribute(node, "mode", "constant")
        if mode != "constant" and (mode != "edge" or edge):
            raise UnprovedError.at(blamed)
        width += step.margins[track][1]
        harmless = not edge and _is_neutral(step, track, values)
        return _Edge(width, blamed) if width > 0 and not harmless else None
    if track not in reach_of(step) or _is_causal(step, track):
        return edge
    if edge or not _is_neutral(step, track, values):
        raise UnprovedError.at(blamed)
    return None


def _is_causal(step: Step, track: Track) -> bool:
    node = step.node
    if track.axis < 0 or dims(step.result)[track.axis] != track.size:
        return False
    if node.op_type == "CumSum":
        return not attribute(node, "reverse")
    return node.op_type in RECURRENT and attribute(node, "direction", "forward") == "forward"


def _is_neutral(step: Step, track: Track, values: Values) -> bool:
    """Whether the node gives what it would give without the padding along `track`."""
    others = (reach_of(step) | step.margins.keys()) - {track}
    return all(_adds_nothing(step, region | {track}, values) for region in regions(others))


def _adds_nothing(step: Step, region: Region, values: Values) -> bool:
    node, padding = step.node, values.operand(step, 0, region)
    match node.op_type:
        case "Gemm" | "MatMul":
            return values.product(step, region).point == 0
        case "Softmax" | "LogSoftmax":
            return values.is_masked(step, region)
        case name if name in _SIGNS:
            real, sign = values.operand(step, 0, REAL), _SIGNS[name]
            loses = padding.high <= real.low if sign > 0 else padding.low >= real.high
            ties_lose = not attribute(node, "select_last_index")
            return (loses and ties_lose and not padding.nan) or values.is_masked(step, region, sign)
        case "Pad":
            fill = ZERO if operand(node, 2) is None else values.operand(step, 2, REAL)
            return (
                attribute(node, "mode", "constant") == "constant"
                and fill.point == padding.low == padding.high
            )
        case "AveragePool" if not attribute(node, "count_include_pad"):
            return False
        case name if name in ("Conv", "CumSum", "GlobalLpPool", "ReduceSum", *POOLS):
            return padding.point == 0
        case name if name in RECURRENT:  # lengths that come with the inputs end each sequence
            lengths = operand(node, 4)
            return lengths is not None and lengths.const_value is None
    return False


def _indices_fit(step: Step, values: Values) -> bool:
    """Whether the padding stays inside the table that it indexes, as far as can be told."""
    if step.node.op_type not in ("Gather", "GatherElements"):
        return True
    size = dims(step.node.inputs[0])[attribute(step.node, "axis", 0)]
    indices = (values.operand(step, 1, region) for region in regions(set(step.links[1].values())) if region)
    return all(each.low < size and each.high >= -size for each in indices)
