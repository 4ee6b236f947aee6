"""Queries about which tensors of a graph depend on which."""

from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

from bittrue.graph.traits import RESHAPES, SELECTIONS

_KEEP_VALUES = (*RESHAPES, "Cast", "Expand", "Identity", "Transpose")


def readers(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """Each node that uses these values, and at which input, looking through casts and reshapes."""
    for node, index in value.uses():
        if node.op_type in _KEEP_VALUES and index == 0:
            yield from readers(node.outputs[0])
        else:
            yield node, index


def downstream(
    graph: ir.Graph, sources: Iterable[ir.Value], stops: Callable[[ir.Node], bool] = lambda _: False
) -> set[ir.Value]:
    """`sources` and all that is computed from them, but not through a node that `stops`."""
    found = set(sources)
    for node in graph:
        if not found.isdisjoint(node.inputs) and not stops(node):
            found.update(node.outputs)
    return found


def table_rows(graph: ir.Graph) -> dict[str, int]:
    """For each input that a Gather takes as its indices, as token ids are, the size of the smallest table."""
    found: dict[str, int] = {}
    for value in graph.inputs:
        for node, index in readers(value):
            if node.op_type == "Gather" and index == 1 and (table := node.inputs[0]) and table.shape:
                size = table.shape[node.attributes.get_int("axis", 0)]
                if isinstance(size, int):
                    found[str(value.name)] = min(size, found.get(str(value.name), size))
    return found


def has_dynamic_size(node: ir.Node) -> bool:
    """Whether the size of the node's result depends on values that are not constant."""
    deciding = node.inputs[1:] if node.op_type == "TopK" else node.inputs
    return node.op_type in SELECTIONS and any(v is not None and v.const_value is None for v in deciding)


def _is_integer_input(value: ir.Value | None) -> bool:
    """As the lengths of packed sequences are. No rounding can change their order."""
    while value is not None and (node := value.producer()) and node.op_type in _KEEP_VALUES:
        value = node.inputs[0]
    return (
        value is not None and value.is_graph_input() and value.dtype in (ir.DataType.INT32, ir.DataType.INT64)
    )


def after_selection(graph: ir.Graph, *, varying: bool = False, also: tuple[str, ...] = ()) -> set[ir.Value]:
    """The tensors that follow from a selection among live values. Small changes can reorder their rows.

    With `varying`, a TopK of a constant size does not count. The operators in `also` do.
    """
    live, later = {value for value in graph.inputs if not value.is_initializer()}, set[ir.Value]()
    for node in graph:
        if node.op_type in ("Shape", "Size") and later.isdisjoint(node.inputs):
            continue
        if not live.isdisjoint(node.inputs):
            live.update(node.outputs)
            selects = has_dynamic_size(node) or (
                not varying and node.op_type in SELECTIONS and not _is_integer_input(node.inputs[0])
            )
            if selects or node.op_type in also or not later.isdisjoint(node.inputs):
                later.update(node.outputs)
    return later


def incomparable(graph: ir.Graph) -> set[ir.Value]:
    """The tensors that cannot be compared with the float model's, since rounding may change a choice."""
    return after_selection(graph, also=("ArgMax", "ArgMin"))
