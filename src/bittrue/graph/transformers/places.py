"""Follows a run of nodes that only move values, by sending each element's number through them."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from bittrue.graph import fold
from bittrue.graph.edit import Array, attribute, constant, dims

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
SPREADS = (*RESHAPES, "Concat", "Expand", "Tile", "Transpose")  # these keep every element
MOVES = (*SPREADS, "Gather", "GatherND", "Slice")


def is_move(node: ir.Node | None, op_types: Sequence[str]) -> bool:
    """Whether `node` is one of these, and moves its first input in a way that is known now."""
    if node is None or node.op_type not in op_types or (node.op_type == "Concat" and len(node.inputs) > 1):
        return False
    if node.op_type.startswith("Gather") and (indices := constant(node.inputs[1])) is not None:
        shape, first = dims(node.inputs[0]), attribute(node, "batch_dims", 0)
        sizes = (
            shape[attribute(node, "axis", 0)]
            if node.op_type == "Gather"
            else shape[first:][: indices.shape[-1]]
        )
        return bool(((indices < sizes) & (indices >= np.negative(sizes))).all())
    return all(value is None or value.const_value is not None for value in node.inputs[1:])


def numbered(shape: Sequence[int]) -> Array:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def moved(places: Array, nodes: Sequence[ir.Node]) -> Array:
    for node in nodes:
        shape = dims(node.outputs[0])
        if node.op_type == "Transpose":
            places = places.transpose(attribute(node, "perm"))
        elif node.op_type == "Expand":
            places = np.broadcast_to(places, shape)
        elif node.op_type in (*RESHAPES, "Concat"):
            places = places.reshape(shape)
        else:
            given = [places, *map(constant, node.inputs[1:])]
            feeds = {str(value.name): x for value, x in zip(node.inputs, given, strict=True) if value}
            places = np.reshape(fold.evaluate(node, feeds)[0], shape)
    return places


def collapsed(values: Array, axes: int | None = None) -> Array:
    """With size 1 on each axis, or each of the first `axes`, along which nothing changes."""
    for axis in range(values.ndim)[:axes]:
        first = values[(*[slice(None)] * axis, slice(1))]
        if (values == first).all():
            values = first
    return values


def in_order(places: Array) -> bool:
    return np.array_equal(places, numbered(places.shape))
