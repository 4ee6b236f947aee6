"""One message for everything that cannot be compiled, with the --outputs that would cut it off."""

import shlex
from collections import defaultdict
from collections.abc import Collection

import onnx_ir as ir

from bittrue.errors import BittrueError
from bittrue.graph import qlinear, simplify
from bittrue.graph.edit import is_static
from bittrue.graph.expand import has_definition, has_subgraph
from bittrue.graph.shapes import schema

_NAMES_SHOWN = 10


def refuse_unsupported(graph: ir.Graph, supported: Collection[str] | None) -> None:
    faults: defaultdict[str, list[str]] = defaultdict(list)
    lost: set[ir.Value] = set()  # everything from a fault onwards
    would_fold: set[ir.Value] = set()  # shape arithmetic that only waits for a lost shape
    frontier: dict[ir.Value, None] = {}
    for node in graph:
        inputs = _reads(node)
        if node.op_type in ("Shape", "Size") or (
            would_fold.intersection(inputs) and all(v in would_fold or v.is_initializer() for v in inputs)
        ):
            would_fold.update(node.outputs)
        elif reason := _fault(node, supported, blocked=not all(map(is_static, inputs))):
            faults[reason].append(repr(node.name))
        elif lost.isdisjoint(inputs):
            continue
        lost.update(node.outputs)
        frontier.update((value, None) for value in inputs if value not in lost)
    if not faults:
        return

    lines = ["the model has operators that cannot be compiled:"]
    for reason, names in faults.items():
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        lines.append(f"  {reason}: {', '.join(names[:_NAMES_SHOWN])}{more}")
    frontier.update((value, None) for value in graph.outputs if value not in lost)
    live = _from_inputs(graph)
    if cut := [value.name or "" for value in frontier if value in live]:
        lines.append(f"To compile the part before them, pass --outputs {shlex.quote(','.join(cut))}")
    else:
        lines.append("They come first, so --outputs cannot cut them off. Export the model without them.")
    raise BittrueError("\n".join(lines))


def _reads(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, and what its subgraphs read from outside."""
    inner = [
        value
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.GRAPH
        for part in attribute.as_graph().all_nodes()
        for value in part.inputs
        if value is not None and value.graph is node.graph
    ]
    return [value for value in (*node.inputs, *inner) if value is not None]


def _from_inputs(graph: ir.Graph) -> set[ir.Value | None]:
    """The tensors that nodes compute from the graph's inputs."""
    live: set[ir.Value | None] = set(graph.inputs)
    for node in graph:
        if not live.isdisjoint(node.inputs):
            live.update(node.outputs)
    return live.difference(graph.inputs)


def _fault(node: ir.Node, supported: Collection[str] | None, *, blocked: bool) -> str | None:
    rewritten = (
        node.op_type in (*simplify.REMOVED, "Upsample") or (node.domain, node.op_type) in qlinear.CONVERTED
    )
    if blocked and (rewritten or has_definition(node)):
        return None
    if node.domain:
        return f"{node.domain}.{node.op_type}"
    if has_subgraph(node):
        return f"{node.op_type} (control flow)"
    if schema(node.op_type) is None:
        return node.op_type
    if not blocked and not all(is_static(output) for output in node.outputs if output.name):
        return f"{node.op_type} (its output's shape depends on the data)"
    return None if supported is None or node.op_type in supported else node.op_type
