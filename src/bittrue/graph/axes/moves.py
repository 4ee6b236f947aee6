"""Runs data-movement nodes on NumPy arrays. An array of element numbers shows where each one goes."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import (
    Array,
    attribute,
    constant,
    dims,
    has_constant_operands,
    permutation,
    slice_ranges,
)
from bittrue.graph.traits import RESHAPES

SPREADS = (*RESHAPES, "Concat", "Expand", "Tile", "Transpose")  # these keep every element
MOVES = (*SPREADS, "Gather", "GatherND", "Slice")


def is_move(node: ir.Node | None, op_types: Sequence[str]) -> bool:
    """Whether `node` is one of these, and moves its first input in a way that is known at import."""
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
    return has_constant_operands(node)


def numbered(shape: Sequence[int]) -> Array:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def moved(values: Array, *nodes: ir.Node) -> Array:
    """What these MOVES, one after another, make of `values` as the first one's input."""
    for node in nodes:
        match node.op_type:
            case "Transpose":
                values = values.transpose(permutation(node))
            case "Expand":
                values = np.broadcast_to(values, dims(node.outputs[0]))
            case "Tile":
                values = np.tile(values, _second(node))
            case "Slice":
                cuts = (slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in slice_ranges(node))
                values = values[tuple(cuts)]
            case "Gather":
                values = values.take(_second(node), attribute(node, "axis", 0), mode="wrap")
            case "GatherND":
                indices = _second(node)
                batch = np.indices(indices.shape[:-1], sparse=True)[: attribute(node, "batch_dims", 0)]
                values = values[(*batch, *np.moveaxis(indices, -1, 0))]
        values = np.reshape(values, dims(node.outputs[0]))
    return values


def moved_axis(node: ir.Node, axis: int) -> int | None:
    """The axis of the result that is `axis` of the input, if a Transpose or a reshape leaves it whole."""
    old, new = dims(node.inputs[0]), dims(node.outputs[0])
    if node.op_type == "Transpose":
        found = (at for at, each in enumerate(permutation(node)) if each == axis)
    else:
        place = math.prod(old[:axis]), old[axis : axis + 1]
        found = (at for at in range(len(new)) if (math.prod(new[:at]), new[at : at + 1]) == place)
    return next(found, None)


def _second(node: ir.Node) -> Array:
    return np.asarray(constant(node.inputs[1]))


def collapsed(values: Array, axes: int | None = None) -> Array:
    """With size 1 on each axis, or each of the first `axes`, along which nothing changes."""
    for axis in range(values.ndim)[:axes]:
        first = values[(*[slice(None)] * axis, slice(1))]
        if (values == first).all():
            values = first
    return values


def in_order(places: Array) -> bool:
    return np.array_equal(places, numbered(places.shape))
