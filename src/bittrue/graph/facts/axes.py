"""Which axes of a model's tensors run over its samples and its tokens."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.layouts import SAMPLES, TOKENS, Layout, joined, to_section
from bittrue.core.state import stored_pairs
from bittrue.graph.axes import OPERATORS, Track, trace
from bittrue.graph.edit import dims, is_static
from bittrue.graph.editor import Editor
from bittrue.graph.passes.sweep import sweep
from bittrue.graph.read import SOURCE_NAMES, read
from bittrue.graph.traits import RESHAPES


def settle(model: ir.Model, folder: Path | None, stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """A tensor without tokens is left out if its samples come first, as is one of which nothing is known."""
    batch, length = _sizes(_inputs(model))
    if batch == length == 1:
        return {}
    if SOURCE_NAMES not in model.graph.meta:  # as its file has it, with no shapes
        try:
            sweep(Editor((model := read(model)).graph), {*OPERATORS, *RESHAPES})
        except BittrueError:  # ONNX Runtime may still run it
            return {}
    inputs = _inputs(model)
    samples, tokens = (
        trace(model.graph, size, dict.fromkeys(inputs, (axis,))).tracks if size > 1 else {}
        for axis, size in enumerate((batch, length))
    )
    layouts = {}
    for value in samples or tokens:
        rows = [track for track in samples.get(value, ()) if track.size == batch]
        along = [track for track in tokens.get(value, ()) if track.size == length]
        known = len(rows) == (batch > 1) and (rows or along) and (layout := _layout(value, rows, along))
        if known and (along or layout[0] != SAMPLES or dims(value)[0] != batch):
            layouts[str(value.name)] = layout
    return to_section(layouts)


def _inputs(model: ir.Model) -> list[ir.Value]:
    states = stored_pairs(model.metadata_props).values()
    return [value for value in model.graph.inputs if not value.is_initializer() and value.name not in states]


def _sizes(inputs: Collection[ir.Value]) -> tuple[int, int]:
    """The batch and the length, as samples are fed: along the first axis, and token ids along the second."""
    if not all(map(is_static, inputs)):
        return 1, 1
    shapes = {dims(value) or (1,) for value in inputs}
    if len(batches := {shape[0] for shape in shapes}) != 1:
        return 1, 1
    shape, has_ids = shapes.pop(), any(value.dtype and value.dtype.is_integer() for value in inputs)
    return batches.pop(), shape[1] if has_ids and not shapes and len(shape) == 2 else 1


def _layout(value: ir.Value, rows: Collection[Track], along: Collection[Track]) -> Layout:
    """Empty if two tracks claim the same part of an axis."""
    shape = dims(value)
    parts = [(track.stride(shape), track.size, SAMPLES) for track in rows]
    parts += [(track.stride(shape), track.size, TOKENS) for track in along]
    found: list[str | int] = []
    left = math.prod(shape)
    for stride, size, kind in sorted(parts, reverse=True):
        if not left or left % (stride * size):
            return ()
        found += [left // (stride * size), kind]
        left = stride
    return joined([*found, left])
