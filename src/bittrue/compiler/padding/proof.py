"""A padded run gives the answer of a shorter model if nothing leaks, and if that model is the same model.

Import turns a size into constants: a table of positions is cut, or a sum is divided by it. So the graph is
imported at shorter sizes too, where each constant must be the start of its longer self.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from bittrue.compiler.lowering import OPERATORS
from bittrue.compiler.padding.leaks import UnprovedError, check_leaks
from bittrue.core.errors import BittrueError
from bittrue.graph.axes import Step, Trace, Track, picks_of, trace
from bittrue.graph.edit import Array, constant, describe, dims
from bittrue.graph.shape_variants import ShapeVariants
from bittrue.graph.traits import RESHAPES

# Operands that only give the result's shape.
_SHAPE_OPERAND = {**dict.fromkeys((*RESHAPES, "Expand", "Tile"), 1), "Resize": 3}


def prove_padding(variants: ShapeVariants, dim: str, compiled: ir.Graph) -> dict[str, set[int]]:
    """The axes of each output that have the size `dim`. Raises UnprovedError.

    `compiled` is the graph at the greatest sizes as it will run: quantizing may add a bias to zeros.
    """
    length = variants.greatest[dim]
    inputs = {name: [at for at, own in enumerate(axes) if own == dim] for name, axes in variants.axes.items()}
    longest = variants.plain(variants.greatest, OPERATORS).graph
    # Both ends show any threshold, and neighbours any rounding to a multiple.
    sizes = sorted({size for size in (1, 2, 3, length - 1, *variants.values[dim]) if size < length})[::-1]
    found = None
    for size in sizes:
        try:
            shorter = variants.plain(variants.greatest | {dim: size}, OPERATORS).graph
        except BittrueError as error:
            raise UnprovedError(f"the model itself cannot take {dim}={size}") from error
        pairs = _paired(longest, shorter, f"the graph has other nodes at {dim}={size}")
        if found is None:
            check_leaks(longest, found := trace(longest, length, _varying(pairs, length - size)))
        for step in found.steps:
            if not _is_alike(step, found, pairs, length - size):
                raise UnprovedError(f"{describe(step.node)} depends on that size")
    assert found is not None
    check_leaks(compiled, trace(compiled, length, {v: inputs.get(str(v.name), ()) for v in compiled.inputs}))
    for value in longest.outputs:
        if any(dims(value)[track.axis] != length for track in found.of(value)):
            raise UnprovedError(f"the output {value.name!r} has an axis that only follows that size")
    return {str(value.name): {track.axis for track in found.of(value)} for value in longest.outputs}


Pairs = Mapping[ir.Value | None, ir.Value]


def _paired(longest: ir.Graph, shorter: ir.Graph, fault: str) -> Pairs:
    """Each tensor's twin in the shorter graph."""

    def outline(node: ir.Node) -> object:
        settings = {name: repr(each.value) for name, each in node.attributes.items()}
        return node.op_type, settings, [value is None for value in node.inputs], len(node.outputs)

    if list(map(outline, longest)) != list(map(outline, shorter)):
        raise UnprovedError(fault)
    ours, theirs = (
        [*graph.inputs, *graph.outputs, *(v for n in graph for v in (*n.inputs, *n.outputs) if v is not None)]
        for graph in (longest, shorter)
    )
    pairs: dict[ir.Value | None, ir.Value] = {}
    if any(pairs.setdefault(a, b) is not b for a, b in zip(ours, theirs, strict=True)):
        raise UnprovedError(fault)
    return pairs


def _varying(pairs: Pairs, fewer: int) -> dict[ir.Value, list[int]]:
    return {
        value: [at for at, (a, b) in enumerate(zip(dims(value), dims(twin), strict=False)) if a - b == fewer]
        for value, twin in pairs.items()
        if value is not None and value.shape is not None and twin.shape is not None
    }


def _is_alike(step: Step, found: Trace, pairs: Pairs, fewer: int) -> bool:
    """Whether the shorter graph's node is this one, less the last positions of each track."""
    node, twin = step.node, pairs[step.result].producer()
    shape, tracks = dims(step.result), found.of(step.result)
    if twin is None or dims(pairs[step.result]) != tuple(map(len, _kept(shape, tracks, fewer))):
        return False
    if picks := picks_of(node):
        data, theirs = node.inputs[0], picks_of(twin)
        places = _kept(dims(data), found.of(data), fewer)
        for axis, (indices, first) in picks.items():
            along = [t._replace(axis=t.axis - first) for t in tracks if 0 <= t.axis - first < indices.ndim]
            if not np.array_equal(
                _cut(indices, along, fewer), places[axis].take(theirs[axis][0], mode="clip")
            ):
                return False
    for index, value in enumerate(node.inputs[: 1 if picks else None]):
        if value is None or value.const_value is None or index == _SHAPE_OPERAND.get(node.op_type):
            continue
        if value.const_value is pairs[value].const_value:  # a weight of the file's
            continue
        values, other = (
            _cut(value.const_value.numpy(), step.links.get(index, ()), fewer),
            constant(pairs[value]),
        )
        if other is None or (values.shape, values.tobytes()) != (other.shape, other.tobytes()):
            return False
    return True


def _kept(shape: Sequence[int], tracks: Iterable[Track], fewer: int) -> list[Array]:
    """The indices of each axis that remain at the shorter size."""
    kept = [np.arange(size) for size in shape]
    for axis, inner, size in tracks:
        kept[axis] = kept[axis][kept[axis] // inner % size < size - fewer]
    return kept


def _cut(values: Array, tracks: Collection[Track], fewer: int) -> Array:
    return values[np.ix_(*_kept(values.shape, tracks, fewer))] if tracks else values
