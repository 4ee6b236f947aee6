"""One message for everything that cannot be compiled, with the --outputs that would cut it off."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.graph import constants
from bittrue.graph.edit import REASON, TFLITE, dims, is_static
from bittrue.graph.passes import contrib_ops, qlinear_to_qdq, simplify
from bittrue.graph.passes.inline import has_definition, has_subgraph
from bittrue.graph.read import SOURCE_NAMES
from bittrue.graph.shapes import schema
from bittrue.program import DTYPES

# Finds the nodes that the compiler cannot take although it knows their operators, each with the reason.
Objections = Callable[[ir.Graph], Mapping[ir.Node, str]]

_NAMES_SHOWN = 10


def refuse_unsupported(
    graph: ir.Graph, supported: Collection[str] | None, objections: Objections | None = None
) -> None:
    faults: defaultdict[str, list[ir.Node]] = defaultdict(list)
    lost: set[ir.Value] = set()  # everything from a fault onwards
    would_fold: set[ir.Value] = set()  # shape arithmetic that only waits for a lost shape
    for node in graph:
        inputs = _reads(node)
        if node.op_type in ("Shape", "Size") or (
            would_fold.intersection(inputs) and all(v in would_fold or v.is_initializer() for v in inputs)
        ):
            would_fold.update(node.outputs)
        elif reason := _fault(node, supported, blocked=not all(map(is_static, inputs))):
            faults[reason].append(node)
        elif lost.isdisjoint(inputs):
            continue
        lost.update(node.outputs)
    if not faults:
        return

    culprits = {node for nodes in faults.values() for node in nodes}
    for node, reason in objections(graph).items() if objections else ():
        if lost.isdisjoint(node.outputs):  # the advice must cut these off too
            faults[f"{node.op_type} ({reason})"].append(node)
            culprits.add(node)
    lines = ["the model has operators that cannot be compiled:"]
    for reason, nodes in faults.items():
        more = f" and {len(nodes) - _NAMES_SHOWN} more" if len(nodes) > _NAMES_SHOWN else ""
        lines.append(f"  {reason}: {', '.join(repr(node.name) for node in nodes[:_NAMES_SHOWN])}{more}")
    raise BittrueError("\n".join([*lines, constants.advice(graph) or way_around(graph, culprits)]))


def way_around(graph: ir.Graph, culprits: Collection[ir.Node]) -> str:
    """Advice on how to compile what comes before these nodes."""
    if names := last_outputs(graph, culprits):
        return f"To compile the part before them, pass --outputs {shlex.quote(','.join(names))}"
    return "No tensor before them can be an output, so they cannot be cut off. Export the model without them."


def last_outputs(graph: ir.Graph, culprits: Collection[ir.Node]) -> list[str]:
    """The latest tensors that can be outputs and need none of `culprits`."""
    lost: set[ir.Value] = set()
    live = set(graph.inputs)  # what is computed from the inputs
    for node in graph:
        if node in culprits or not lost.isdisjoint(_reads(node)):
            lost.update(node.outputs)
        if not live.isdisjoint(_reads(node)):
            live.update(node.outputs)
    needed, chosen = set(graph.outputs), []
    for node in reversed(graph):
        wanted = [value for value in node.outputs if value in needed and value in live]
        usable = [value for value in wanted if value not in lost and _can_be_output(value)]
        chosen += usable[::-1]
        if len(usable) < len(wanted):
            needed.update(_reads(node))
    return [str(value.name) for value in reversed(chosen)]


def _can_be_output(value: ir.Value) -> bool:
    """It needs a type that a port can have, and a name from the file that the command line can carry."""
    assert value.graph is not None and value.name is not None
    named = value.name in value.graph.meta[SOURCE_NAMES] and "," not in value.name and value.name[0] != "-"
    return named and is_static(value) and value.dtype in DTYPES and 0 not in dims(value)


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


def _fault(node: ir.Node, supported: Collection[str] | None, *, blocked: bool) -> str | None:
    if REASON in node.meta:
        return f"{node.op_type} ({node.meta[REASON]})"
    rewritten = node.op_type in (*simplify.REMOVED, "Upsample") or contrib_ops.rule_of(node)
    if blocked and (
        rewritten or (node.domain, node.op_type) in qlinear_to_qdq.CONVERTED or has_definition(node)
    ):
        return None
    if node.domain == TFLITE:  # it follows one that has a reason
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
