"""--state at import. The graph keeps its ports, and the model's metadata says which are pairs."""

import json
from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from bittrue.core.state import STATE_KEY, Form, Pairs, check_names, check_pairs, stored_pairs


def declare(model: ir.Model, state: Pairs | None) -> dict[str, str]:
    """Record `state` in the model, and return its pairs. None keeps those that it has."""
    pairs = stored_pairs(model.metadata_props) if state is None else state
    inputs = [str(value.name) for value in model.graph.inputs if not value.is_initializer()]
    check_names(pairs, inputs, [str(value.name) for value in model.graph.outputs])
    model.metadata_props.pop(STATE_KEY, None)
    if pairs:
        model.metadata_props[STATE_KEY] = json.dumps(dict(pairs))
    return dict(pairs)


def open_batches(
    graph: ir.Graph, pairs: Pairs, shapes: Mapping[str, Sequence[int]], sized: bool
) -> dict[str, Sequence[int]]:
    """Shapes for the states whose one open size is not their first: a recurrent layer has its batch there.

    There are none if the user has `sized` the batch or any named size.
    """
    if sized or any(shape and shape[0] != 1 for shape in shapes.values()):
        return {}
    states = {name: form.shape for name, form in forms(graph.inputs).items() if name in pairs.values()}
    return {name: [n or 1 for n in shape] for name, shape in states.items() if shape.count(None) == 1}


def check(model: ir.Model) -> None:
    check_pairs(stored_pairs(model.metadata_props), forms(model.graph.inputs), forms(model.graph.outputs))


def forms(ports: Iterable[ir.Value]) -> dict[str, Form]:
    return {
        str(port.name): Form(
            port.dtype.numpy().name if port.dtype else "unknown",
            tuple(n if isinstance(n, int) and n > 0 else None for n in port.shape or ()),
        )
        for port in ports
    }
