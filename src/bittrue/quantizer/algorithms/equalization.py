"""Cross-layer equalization of activations: a gain for each channel, so that each fills its tensor's range.

A channel is multiplied by a gain in the layers that write it and divided by it in those that read it,
which leaves the float model's outputs as they were. In between may lie any operator that commutes with a
positive gain. So may ReLU6: no gain takes a channel past 6, and the quantized range ends there too.
SiLU and hard-swish do not commute. Our runtime multiplies their results, which costs their layers nothing.
Elsewhere a gain passes through them if they are gated: see `gating`.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bittrue.graph.edit import constant, dims, operand, producer
from bittrue.quantizer.algorithms.ranges import Peaks, least_error, splits_channels
from bittrue.quantizer.calibration.observers import MAX_CHANNELS, MinMaxObserver, channels_of
from bittrue.quantizer.layers import Floats, Layer, activations, name_of
from bittrue.quantizer.params import Range
from bittrue.quantizer.placement import SharedScaleGroup, Swish, ceiling

# For each tensor, the gain that each channel takes. Gain 0 is fixed at 1.
Channels = dict[str, NDArray[np.intp]]

FOLDS = 4
MAX_GAIN = 1e6
# Each is (power, margin): gain = (a channel's peak + margin * (that peak - its mean peak)) ** -power.
STRENGTHS = [(0.0, 0.0), (0.5, 0.0), (0.75, 0.5), (1.0, 1.0), (1.0, 0.3)]
# Channels share a zero point, and SiLU and hard-swish dip only a little under it. So with them, the range may
# be this many times longer above zero than below.
SKEWS = (1.0, 2.5, 6.0)


class Strength(NamedTuple):
    power: float
    margin: float
    skew: float
    two_sided: Collection[str]  # the tensors that take no skew


def tie_channels(
    graph: ir.Graph,
    layers: Mapping[ir.Node, Layer],
    rounded: set[ir.Value],
    free: Collection[ir.Value] = (),
    gated: Collection[Swish] = (),
) -> Channels:
    """Find the channels that must take the same gain. Tensors in `free` get theirs from a Mul."""
    ids: dict[ir.Value, NDArray[np.intp]] = {}
    count = 1
    for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
        if value.dtype == ir.DataType.FLOAT:
            ids[value] = np.arange(count, count + channels_of(value))
            count += channels_of(value)
    ties = [np.zeros((2, 1), np.intp)]
    fixed = [*graph.inputs, *graph.outputs, *(v for v in ids if dims(v)[1:2] != (channels_of(v),))]
    shuffles = [shuffle for node in graph if (shuffle := _shuffle(node))]
    for first, _, last in shuffles:
        order = ids[activations(first)[0]].reshape(dims(first.outputs[0])[1:3]).T.ravel()
        ties.append(np.stack([order, ids[last.outputs[0]]]))
        fixed += [*first.outputs, *activations(last)]
    for swish in gated:
        ties.append(np.stack([ids[swish.source], ids[swish.result]]))
        fixed += swish.inside
    tied = {node for nodes in (*shuffles, *(swish.nodes for swish in gated)) for node in nodes}
    for node in graph:
        if (node in layers and not layers[node].tangled) or node in tied:
            continue
        if node.outputs[0] in free:
            fixed += activations(node)
            continue
        if splits_channels(node):
            ties.append(np.stack([ids[activations(node)[0]], np.concatenate([ids[v] for v in node.outputs])]))
            continue
        carried = _carried(node, rounded)
        own = ids.get(node.outputs[0], np.zeros(0, np.intp))
        parts = [ids[value] for value in carried]
        parts = [np.concatenate(parts)] if parts and node.op_type == "Concat" else parts
        if parts and all(len(part) == len(own) for part in parts):
            ties += [np.stack([part, own]) for part in parts]
            fixed += [value for value in activations(node) if value not in carried]
        else:
            fixed += [*activations(node), *node.outputs]
    ties += [np.stack([ids[value], 0 * ids[value]]) for value in fixed if value in ids]
    edges = np.concatenate(ties, axis=1)
    _, labels = connected_components(
        coo_array((np.ones(edges.shape[1]), tuple(edges)), (count, count)), directed=False
    )
    return {name_of(value): labels[own].astype(np.intp) for value, own in ids.items() if labels[own].any()}


def _shuffle(node: ir.Node) -> tuple[ir.Node, ir.Node, ir.Node] | None:
    """The Reshape, Transpose and Reshape of ShuffleNet's channel shuffle, if `node` is the second."""
    first = producer(node.inputs[0], "Reshape") if node.op_type == "Transpose" else None
    if first is None or not activations(first):
        return None
    if any(len(v.consumers()) != 1 or v.is_graph_output() for v in (*first.outputs, *node.outputs)):
        return None
    (last,), shape, grouped = node.outputs[0].consumers(), dims(first.inputs[0]), dims(first.outputs[0])
    swaps = list(node.attributes.get_ints("perm", ())) == [0, 2, 1, *range(3, len(grouped))]
    whole = grouped[0] == shape[0] and shape[1:2] == (math.prod(grouped[1:3]),) and shape[1] <= MAX_CHANNELS
    back = last.op_type == "Reshape" and dims(last.outputs[0]) == shape
    return (first, node, last) if swaps and whole and back else None


def _carried(node: ir.Node, rounded: set[ir.Value]) -> list[ir.Value]:
    """The inputs whose gains pass to the output."""
    inputs, output = activations(node), node.outputs[0]
    if not inputs or len(node.outputs) > 1:
        return []
    same_channels = all(dims(v)[:2] == dims(output)[:2] for v in inputs)
    same_rank = all(len(dims(v)) == len(dims(output)) for v in inputs)
    first = inputs if same_channels and inputs == [node.inputs[0]] else []
    match node.op_type:
        case (
            "Relu" | "LeakyRelu" | "PRelu" | "MaxPool" | "AveragePool" | "GlobalAveragePool" | "GlobalMaxPool"
        ):
            return first
        case "Resize" | "Flatten" | "Reshape" | "Squeeze" | "Unsqueeze":
            return first
        case "ReduceMean" | "ReduceMax" | "ReduceSum":
            axes = constant(operand(node, 1))
            return first if axes is not None and axes.size and (axes % len(dims(inputs[0]))).min() > 1 else []
        case "Clip":
            floor = constant(operand(node, 1))
            return first if floor is not None and floor == 0 < ceiling(node) and output in rounded else []
        case "Add" | "Sub":
            return inputs if len(inputs) == 2 and same_channels and same_rank else []
        case "Mul":  # the larger factor: the other is a gate or a constant
            largest = max(inputs, key=lambda value: math.prod(dims(value)))
            return [largest] if dims(largest) == dims(output) and inputs.count(largest) == 1 else []
        case "Concat":
            along_channels = node.attributes.get_int("axis", 0) % len(dims(output)) == 1
            return inputs if along_channels and len(inputs) == len(node.inputs) else []
    return []


def importance(
    layers: Mapping[ir.Node, Layer], channels: Channels, peaks: Mapping[str, MinMaxObserver]
) -> dict[str, Floats]:
    """How much an error in each measured channel matters, judged by the weights that read it."""
    by_gain = np.zeros(1 + max((int(ids.max()) for ids in channels.values()), default=0), np.float32)
    for layer in layers.values():
        if layer.input in channels:
            energy = np.square(layer.rows()).sum(axis=1).reshape(-1, layer.taps).sum(axis=1)
            np.add.at(by_gain, channels[layer.input], energy / (energy.mean() + 1e-30))
    by_gain[0] = 1
    weights = {}
    for name, own in peaks.items():
        extents = np.maximum(own.high, -own.low).max(axis=0)
        weight = by_gain[channels[name]] if name in channels else np.ones_like(extents)
        # No channel is quite ignored, since other operators may read it too.
        typical = np.mean(weight * (extents / (extents.max() + 1e-30)) ** 2)
        weights[name] = weight + np.float32(0.05 * typical + 1e-30)
    return weights


def equalize(
    groups: Sequence[SharedScaleGroup],
    channels: Channels,
    peaks: Mapping[str, MinMaxObserver],
    weights: Mapping[str, Floats],
    skewed: Collection[str] = (),
    two_sided: Collection[str] = (),
) -> tuple[dict[str, Floats], dict[SharedScaleGroup, Range]]:
    """Each tensor's gains, and the ranges that go with them.

    A channel may go further on a new sample than it did in calibration. So a strength is judged, and
    the range is set, on peaks whose gains were fitted without them.
    """
    table = np.ones(1 + max((int(ids.max()) for ids in channels.values()), default=0), np.float32)
    ranges: dict[SharedScaleGroup, Range] = {}
    skewed_gains = [gain for name in skewed for gain in channels.get(name, ()) if gain]
    for coupled in _coupled(groups, channels):
        own = np.concatenate([channels.get(name_of(v), [0]) for group in coupled for v in group.sources])
        skews = SKEWS if np.isin(own, skewed_gains).any() else SKEWS[:1]
        strengths = [
            Strength(*pair, skew, two_sided)
            for pair in STRENGTHS
            for skew in (skews if pair[0] else skews[:1])
        ]
        trials = [_cross_validate(coupled, channels, peaks, weights, strength) for strength in strengths]
        best = int(np.argmin([sum(error for _, error in trial) for trial in trials]))
        ranges |= {group: limits for group, (limits, _) in zip(coupled, trials[best], strict=True)}
        ids, gains = _fit(coupled, channels, peaks, strengths[best], slice(None))
        table[ids] = gains
    return {name: table[ids] for name, ids in channels.items() if (table[ids] != 1).any()}, ranges


def _coupled(groups: Sequence[SharedScaleGroup], channels: Channels) -> list[list[SharedScaleGroup]]:
    """The groups that are coupled by shared gains, as along a residual stream."""
    members = [group for group in groups if any(name_of(value) in channels for value in group.sources)]
    edges = [
        (index, len(members) + gain)
        for index, group in enumerate(members)
        for value in group.sources
        for gain in channels.get(name_of(value), ())
        if gain
    ]
    if not edges:
        return []
    size = 1 + max(gain for _, gain in edges)
    _, labels = connected_components(
        coo_array((np.ones(len(edges)), tuple(np.transpose(edges))), (size, size)), directed=False
    )
    coupled = defaultdict(list)
    for group, label in zip(members, labels, strict=False):
        coupled[label].append(group)
    return list(coupled.values())


def _fit(
    coupled: Sequence[SharedScaleGroup],
    channels: Channels,
    peaks: Mapping[str, MinMaxObserver],
    strength: Strength,
    samples: slice | NDArray[np.bool_],
) -> tuple[NDArray[np.intp], Floats]:
    """The gains that `coupled` takes, in order, and their values as fitted on `samples`."""
    power, margin, skew, two_sided = strength
    ids, shares = [np.zeros(1, np.intp)], [np.ones(1)]
    for group in coupled:
        extents = {}
        for value in group.sources:
            own = peaks[name_of(value)]
            each = np.maximum(own.high, -(1 if name_of(value) in two_sided else skew) * own.low)[samples]
            top = each.max(axis=0)
            extents[value] = np.minimum(top + margin * (top - each.mean(axis=0)), ceiling(value.producer()))
        widest = max(float(extent.max()) for extent in extents.values())
        for value, extent in extents.items():
            if name_of(value) in channels:
                ids.append(channels[name_of(value)])
                shares.append(extent / max(min(widest, ceiling(value.producer())), 1e-30))
    unique, inverse = np.unique(np.concatenate(ids), return_inverse=True)
    share = np.zeros(len(unique))
    np.maximum.at(share, inverse, np.concatenate(shares))
    share[share == 0] = np.median(share[share > 0])  # a channel that never fired may yet
    return unique, (np.maximum(share, 1 / MAX_GAIN) ** -power).astype(np.float32)


def _cross_validate(
    coupled: Sequence[SharedScaleGroup],
    channels: Channels,
    peaks: Mapping[str, MinMaxObserver],
    weights: Mapping[str, Floats],
    strength: Strength,
) -> list[tuple[Range, float]]:
    fold = np.arange(len(peaks[name_of(coupled[0].sources[0])].low)) % FOLDS
    ids, gains = _fit(coupled, channels, peaks, strength, slice(None))
    others = [(fold != k) | (len(fold) == 1) for k in range(FOLDS)]  # a lone sample has only itself
    unseen = np.stack([_fit(coupled, channels, peaks, strength, samples)[1] for samples in others])

    def held_out(name: str) -> Peaks:
        own = peaks[name]
        index = np.searchsorted(ids, channels.get(name, np.zeros(own.low.shape[1], np.intp)))
        applied = unseen[:, index][fold]
        return Peaks(own.low * applied, own.high * applied, weights[name] / gains[index] ** 2, own.plane)

    return [least_error(group, [held_out(name_of(value)) for value in group.sources]) for group in coupled]
