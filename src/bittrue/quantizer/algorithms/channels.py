"""Following each channel through the graph, to find those that equalization must give the same gain.

A gain passes through any operator that commutes with a positive factor. It also passes through ReLU6, since
no gain takes a channel past 6 and the quantized range ends there, and through a gated SiLU or hard-swish.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bittrue.graph.edit import constant, dims, operand, per_channel, producer, slice_ranges
from bittrue.quantizer.calibration.observers import MAX_CHANNELS, channels_of
from bittrue.quantizer.layers import Layer, activations, name_of
from bittrue.quantizer.placement import Swish, ceiling

# For each tensor, the index of the gain that each channel takes. Gain 0 is fixed at 1.
Channels = dict[str, NDArray[np.intp]]
T = TypeVar("T")


def gain_count(channels: Channels) -> int:
    return 1 + max((int(ids.max()) for ids in channels.values()), default=0)


def gains_of(values: Iterable[ir.Value], channels: Channels) -> NDArray[np.intp]:
    """The indices of their free gains."""
    ids = np.concatenate([np.zeros(0, np.intp), *(channels.get(name_of(value), [0]) for value in values)])
    return ids[ids > 0]


def coupled(gains: Mapping[T, NDArray[np.intp]]) -> list[list[T]]:
    """The keys that have gains, in sets that are linked by shared ones, as along a residual stream."""
    if not (free := {key: ids for key, ids in gains.items() if ids.size}):
        return []
    edges = [np.stack([np.full_like(ids, ids[0]), ids]) for ids in free.values()]
    labels, sets = _components(edges), defaultdict(list)
    for key, ids in free.items():
        sets[labels[ids[0]]].append(key)
    return list(sets.values())


def _components(edges: Sequence[NDArray[np.intp]], count: int = 0) -> NDArray[np.intp]:
    """A label for each vertex. `edges` are arrays of shape (2, n)."""
    pairs = np.concatenate(edges, axis=1)
    count = max(count, pairs.max() + 1)
    _, labels = connected_components(
        coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count)), directed=False
    )
    return labels.astype(np.intp)


def tie_channels(
    graph: ir.Graph,
    layers: Mapping[ir.Node, Layer],
    rounded: set[ir.Value],
    free: Collection[ir.Value] = (),
    gated: Collection[Swish] = (),
    *,
    everywhere: bool = False,
) -> Channels:
    """Find the channels that must take the same gain. Tensors in `free` get theirs from a Mul.

    Where every result is quantized, gains also pass through a Slice and a constant offset.
    """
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
        if everywhere and (taken := _sliced_channels(node)):
            ties.append(np.stack([ids[activations(node)[0]][taken], ids[node.outputs[0]]]))
            continue
        carried = (
            activations(node) if everywhere and offset_index(node) is not None else _carried(node, rounded)
        )
        own = ids.get(node.outputs[0], np.zeros(0, np.intp))
        parts = [ids[value] for value in carried]
        parts = [np.concatenate(parts)] if parts and node.op_type == "Concat" else parts
        if parts and all(len(part) == len(own) for part in parts):
            ties += [np.stack([part, own]) for part in parts]
            fixed += [value for value in activations(node) if value not in carried]
        else:
            fixed += [*activations(node), *node.outputs]
    ties += [np.stack([ids[value], 0 * ids[value]]) for value in fixed if value in ids]
    labels = _components(ties, count)
    return {name_of(value): labels[own] for value, own in ids.items() if labels[own].any()}


def _sliced_channels(node: ir.Node) -> range | None:
    if node.op_type != "Slice" or not activations(node) or channels_of(activations(node)[0]) == 1:
        return None
    return (
        slice_ranges(node)[1]
        if all(v is None or v.const_value is not None for v in node.inputs[1:])
        else None
    )


def offset_index(node: ir.Node) -> int | None:
    """Which input of an Add or Sub is a constant with at most one value for each channel."""
    if node.op_type not in ("Add", "Sub") or len(inputs := activations(node)) != 1:
        return None
    shape, index = dims(node.outputs[0]), 1 - node.inputs.index(inputs[0])
    fits = (
        len(shape) > 1 and dims(inputs[0]) == shape and per_channel(node.inputs[index], shape, 1) is not None
    )
    return index if fits else None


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


def splits_channels(node: ir.Node) -> bool:
    if node.op_type != "Split" or not activations(node):
        return False
    shape = dims(node.inputs[0])
    return node.attributes.get_int("axis", 0) % len(shape) == 1 and shape[1] <= MAX_CHANNELS
