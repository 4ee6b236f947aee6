"""The activations to quantize: those of the placement, less what is quantized already or holds a mask."""

from collections.abc import Collection, Mapping

import onnx_ir as ir

from bittrue.quantizer.calibration.observers import MinMaxObserver
from bittrue.quantizer.layers import name_of
from bittrue.quantizer.placement import Activated, SharedScaleGroup, find_groups
from bittrue.quantizer.prequantized import is_settled, live_values

_MAXIMA = ("GlobalMaxPool", "MaxPool", "ReduceMax")

# For each group, the masked tensors that take its parameters but do not count in its range.
Groups = dict[SharedScaleGroup, list[ir.Value]]


def choose_groups(
    graph: ir.Graph,
    layers: Collection[ir.Node],
    peaks: Mapping[str, MinMaxObserver],
    activated: Activated,
    *,
    everywhere: bool,
    states: Collection[ir.Value],
) -> Groups:
    """`peaks` is empty before calibration."""
    spans, live = {name: own.span for name, own in peaks.items()}, live_values(graph)
    read = {node.inputs[0] for node in layers}
    groups: Groups = {}
    for group in find_groups(graph, layers, spans, everywhere=everywhere, activated=activated, states=states):
        if read.isdisjoint(group.tensors) and is_settled(group, live):
            continue
        masked = [value for value in group.tensors if (own := peaks.get(name_of(value))) and own.masked]
        clean = tuple(value for value in group.tensors if value not in masked)
        # A mask that only a maximum reads can saturate to the least quantized value.
        saturating = [value for value in masked if _only_feeds_maxima(value, clean)]
        if not masked or read.intersection(masked) or (everywhere and saturating != masked):
            groups[group] = []
        elif clean:
            groups[SharedScaleGroup(clean, group.table if clean[0] is group.tensors[0] else ())] = saturating
    return groups


def _only_feeds_maxima(value: ir.Value, clean: Collection[ir.Value]) -> bool:
    maxima = (node.op_type in _MAXIMA and node.outputs[0] in clean for node in value.consumers())
    return not value.is_graph_output() and all(maxima)
