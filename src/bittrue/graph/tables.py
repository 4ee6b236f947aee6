"""The tables that a model's inputs index, as token ids do."""

import onnx_ir as ir

_KEEPING = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def table_rows(graph: ir.Graph) -> dict[str, int]:
    """For each input that a Gather takes as its indices, the size of the smallest such table."""
    sizes = {str(value.name): _sizes(value) for value in graph.inputs}
    return {name: min(found) for name, found in sizes.items() if found}


def _sizes(indices: ir.Value) -> list[int]:
    found = []
    for node, place in indices.uses():
        if node.op_type in _KEEPING and place == 0:
            found += _sizes(node.outputs[0])
        elif node.op_type == "Gather" and place == 1 and (table := node.inputs[0]) and table.shape:
            size = table.shape[node.attributes.get_int("axis", 0)]
            found += [size] if isinstance(size, int) else []
    return found
