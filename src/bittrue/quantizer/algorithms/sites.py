"""The sites that are rounded: those of the placement, less what is rounded already or holds a mask."""

from collections.abc import Collection, Mapping

import onnx_ir as ir

from bittrue.quantizer.calibration.observers import MinMaxObserver
from bittrue.quantizer.layers import name_of
from bittrue.quantizer.placement import Activated, SharedScaleGroup, find_sites
from bittrue.quantizer.prequantized import is_settled, live_values

_PEAKS = ("GlobalMaxPool", "MaxPool", "ReduceMax")

# For each site, the masked tensors that take its grid without a say in its range.
Sites = dict[SharedScaleGroup, list[ir.Value]]


def choose_sites(
    graph: ir.Graph,
    layers: Collection[ir.Node],
    peaks: Mapping[str, MinMaxObserver],
    activated: Activated,
    *,
    everywhere: bool,
    states: Collection[ir.Value],
) -> Sites:
    """`peaks` is empty before calibration."""
    spans, live = {name: own.span for name, own in peaks.items()}, live_values(graph)
    read = {node.inputs[0] for node in layers}
    sites: Sites = {}
    for site in find_sites(graph, layers, spans, everywhere=everywhere, activated=activated, states=states):
        if read.isdisjoint(site.tensors) and is_settled(site, live):
            continue
        masked = [value for value in site.tensors if (own := peaks.get(name_of(value))) and own.masked]
        clean = tuple(value for value in site.tensors if value not in masked)
        # A mask that loses every comparison may as well be the least value of the grid.
        losing = [value for value in masked if _only_loses(value, clean)]
        if not masked or read.intersection(masked) or (everywhere and losing != masked):
            sites[site] = []
        elif clean:
            sites[SharedScaleGroup(clean, site.table if clean[0] is site.tensors[0] else ())] = losing
    return sites


def _only_loses(value: ir.Value, clean: Collection[ir.Value]) -> bool:
    lost = (node.op_type in _PEAKS and node.outputs[0] in clean for node in value.consumers())
    return not value.is_graph_output() and all(lost)
