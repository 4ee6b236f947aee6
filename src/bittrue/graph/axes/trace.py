"""Follows one axis of the inputs through a graph with static shapes. Equal sizes decide nothing."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from bittrue.graph.axes.labels import AxisMap, Pick, axis_map, picks_of
from bittrue.graph.edit import Array, dims, is_static
from bittrue.graph.traits import RESHAPES

_SPREADING = ("Expand", "Slice", "Tile")  # the size of their result is an operand


class Track(NamedTuple):
    """Where a tensor has the traced axis: its own `axis` is (any, size, inner), as a Reshape may leave it.

    `size` is more than the inputs' where positions were added, such as a class token.
    """

    axis: int
    inner: int
    size: int

    def positions(self, shape: Sequence[int]) -> Array:
        """That of each element, in a shape that broadcasts."""
        along = np.arange(shape[self.axis]) // self.inner % self.size
        return along.reshape(-1, *[1] * (len(shape) - self.axis - 1))

    def stride(self, shape: Sequence[int]) -> int:
        return self.inner * math.prod(shape[self.axis + 1 :])


@dataclass
class Step:
    """What a node does with the axis, for one of its results. A track with a negative axis is consumed."""

    node: ir.Node
    result: ir.Value
    links: dict[int, dict[Track, Track]] = field(default_factory=dict)  # from each operand's tracks
    mixed: set[Track] = field(default_factory=set)  # along these, a position reads others
    margins: dict[Track, tuple[int, int]] = field(default_factory=dict)  # added before and after
    picked: dict[Track, int] = field(default_factory=dict)  # the last position that constant indices take
    lost: bool = False  # an operand has the axis, and nothing is known of what becomes of it

    @property
    def tracks(self) -> set[Track]:
        return {track for links in self.links.values() for track in links.values()}


@dataclass(frozen=True)
class Trace:
    length: int
    tracks: dict[ir.Value, frozenset[Track]]
    steps: list[Step]

    def of(self, value: ir.Value | None) -> frozenset[Track]:
        return self.tracks.get(value, frozenset()) if value is not None else frozenset()


def trace(graph: ir.Graph, length: int, axes: Mapping[ir.Value, Collection[int]]) -> Trace:
    """`axes` are known to be the traced one, of `length` 2 or more: in inputs, and perhaps in constants."""
    given = {value: frozenset(Track(at, 1, dims(value)[at]) for at in own) for value, own in axes.items()}
    given = {value: own for value, own in given.items() if own and _has_elements(value)}
    found = Trace(length, {value: own for value, own in given.items() if not value.producer()}, [])
    for node in graph:
        known = all(_has_elements(value) for value in node.inputs if value is not None)
        for result in node.outputs:
            if not result.uses() and not result.is_graph_output():
                continue
            step = Step(node, result)
            if not (known and _has_elements(result)):
                step.lost = any(map(found.of, node.inputs))
            elif node.op_type in RESHAPES:
                _reshape(step, found)
            else:
                _follow(step, axis_map(node, result), found)
            tracks = frozenset(track for track in step.tracks if track.axis >= 0)
            if node.op_type in _SPREADING:
                tracks |= given.get(result, frozenset())
            if _overlap(tracks):
                step.lost = True
            else:
                found.tracks[result] = tracks
            found.steps.append(step)
    return found


def _has_elements(value: ir.Value) -> bool:
    return is_static(value) and 0 not in dims(value)


def _reshape(step: Step, found: Trace) -> None:
    source = step.node.inputs[0]
    links = step.links[0] = {}
    for track in found.of(source):
        if moved := locate(dims(step.result), track.stride(dims(source)), track.size):
            links[track] = moved
        else:
            step.lost = True


def locate(shape: Sequence[int], stride: int, size: int) -> Track | None:
    """The track whose positions lie `stride` elements apart, unless it is split between axes."""
    for axis in range(len(shape)):
        after = math.prod(shape[axis + 1 :])
        if after and stride % after == 0 and after * shape[axis] % (stride * size) == 0:
            return Track(axis, stride // after, size)
    return None


def _follow(step: Step, mapping: AxisMap, found: Trace) -> None:
    node = step.node
    picks = picks_of(node) if found.of(node.inputs[0] if node.inputs else None) else {}
    sizes = {}  # of the axis that each track came from
    for index, value in enumerate(node.inputs):
        links, labels = step.links.setdefault(index, {}), mapping.labels.get(index)
        for track in found.of(value):
            label = labels[track.axis] if labels else None
            if label is None:
                moved = None
            elif index == 0 and track.axis in picks:
                moved = _picked(step, track, picks[track.axis], found.length)
            else:
                moved = _carried(
                    step, track._replace(axis=label), dims(value)[track.axis], mapping, found.length
                )
            if moved is None:
                step.lost = True
            else:
                links[track], sizes[moved] = moved, dims(value)[track.axis]
    # An operand that lines up with the axis has it too, as a causal mask or a table of positions does.
    for index, labels in mapping.labels.items():
        for axis, label in enumerate(labels if sizes else ()):
            for track, size in sizes.items():
                lined_up = track.axis == label and dims(node.inputs[index])[axis] == size
                if lined_up and track not in step.margins and not (index == 0 and axis in picks):
                    step.links[index].setdefault(track._replace(axis=axis), track)


def _carried(step: Step, track: Track, size: int, mapping: AxisMap, length: int) -> Track | None:
    """Where an operand's axis of this `size` leads, once `track` has its label."""
    if track.axis < 0:
        return track
    margins, grown = mapping.margins.get(track.axis, (0, 0)), dims(step.result)[track.axis]
    if any(margins) or grown != size:
        if track.size != size or grown < length:
            return None
        track = track._replace(size=grown)
        step.margins[track] = margins
    if track.axis in mapping.mixed:
        step.mixed.add(track)
    return track


def _picked(step: Step, track: Track, pick: Pick, length: int) -> Track | None:
    shape, size = dims(step.result), dims(step.node.inputs[0])[track.axis]
    positions = pick.indices.ravel() // track.inner % track.size
    if not positions.size:
        return None
    inner = int(np.argmax(positions != 0))
    if inner and np.array_equal(positions, np.arange(positions.size) // inner % track.size):
        after = math.prod(shape[pick.axis + pick.indices.ndim :])
        if moved := locate(shape, inner * after, track.size):
            return moved
    whole = track.size == size and pick.indices.ndim == 1
    if whole and positions.size >= length and (np.diff(positions) == 1).all():
        moved = Track(pick.axis, 1, positions.size)
        step.margins[moved] = -int(positions[0]), int(positions[-1]) + 1 - size
    else:
        moved = track._replace(axis=~track.axis)
        step.picked[moved] = int(positions.max())
    return moved


def _overlap(tracks: Collection[Track]) -> bool:
    return any(
        a.axis == b.axis and b.inner % (a.inner * a.size) for a, b in itertools.pairwise(sorted(tracks))
    )
