"""Spending a little time where it removes the most noise.

Boxes and masks show every error, as a class does not, and a few roundings make most of it.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from bittrue.core.progress import track
from bittrue.quantizer.algorithms.planner import Method, Planner, Precisions
from bittrue.quantizer.costs import TRADE, model_seconds, seconds, widening_seconds
from bittrue.quantizer.layers import name_of
from bittrue.quantizer.placement import SharedScaleGroup
from bittrue.quantizer.search.comparator import FloatComparator

MORE_TIME = 0.13  # the share that may be added
MOST_RAISED = 0.15  # of the multiplies
LEAST_WORTH = 0.1  # the share of the noise that a raise must remove, over that of the time
PROBING = 4  # batches on which one rounding's noise is measured
# A large model has its first sites measured alone, at least this many, and the rest together.
PROBING_SECONDS, LEAST_ALONE = 25, 8


@dataclass(frozen=True)
class Offer:
    """Raising the layers that read one site."""

    nodes: list[ir.Node]
    sites: list[SharedScaleGroup]  # that become int16 with them
    time: float  # as a share of the model's
    macs: float  # likewise


def refine(
    planner: Planner,
    method: Method,
    start: Precisions,
    comparator: FloatComparator,
    pinned: Collection[ir.Node],
) -> tuple[Method, Precisions] | None:
    """The method with looser bounds for the layers that matter, and the layers to raise to int16."""
    sites = [site for site, precision in planner.site_precisions(start).items() if precision == "int8"]
    if not (offers := _offers(planner, start, sites, pinned)):
        return None
    shares = _noise_shares(planner, method, start, sites, comparator)

    def worth(offer: Offer) -> float:
        return math.fsum(shares[site] for site in offer.sites) / offer.time

    raised: list[ir.Node] = []
    time = macs = 0.0
    for offer in sorted(offers, key=worth, reverse=True):
        if worth(offer) < LEAST_WORTH:
            break
        if time + offer.time <= MORE_TIME and macs + offer.macs <= MOST_RAISED:
            raised, time, macs = raised + offer.nodes, time + offer.time, macs + offer.macs
    return replace(method, stakes=_stakes(planner, shares)), dict.fromkeys(raised, "int16")


def _readers(planner: Planner, site: SharedScaleGroup) -> list[ir.Node]:
    return [node for node in planner.gridded if node.inputs[0] in site.tensors]


def _offers(
    planner: Planner, start: Precisions, sites: list[SharedScaleGroup], pinned: Collection[ir.Node]
) -> list[Offer]:
    """Those that can be afforded."""
    offers, layers = [], planner.layers
    all_time, all_macs = model_seconds(layers), sum(layer.macs for layer in layers.values())
    for site in sites:
        if not (nodes := _readers(planner, site)) or any(node in pinned for node in nodes):
            continue
        after = planner.site_precisions({**start, **dict.fromkeys(nodes, "int16")})
        widened = [each for each in sites if after[each] != "int8"]
        time = math.fsum(seconds(layers[node], "int16") - seconds(layers[node], "int8") for node in nodes)
        time += math.fsum(map(widening_seconds, widened))
        offers.append(Offer(nodes, widened, time / all_time, sum(layers[n].macs for n in nodes) / all_macs))
    return [offer for offer in offers if offer.time <= MORE_TIME and offer.macs <= MOST_RAISED]


def _noise_shares(
    planner: Planner,
    method: Method,
    start: Precisions,
    sites: list[SharedScaleGroup],
    comparator: FloatComparator,
) -> dict[SharedScaleGroup, float]:
    """Each site's part of the noise, when it alone is rounded.

    The task's loss knows what matters, and the outputs' noise is steadier. Each has half the say.
    """
    probe = comparator.on_few(PROBING)
    assert probe.task is not None
    drop, formats = probe.task.policy.drop(probe.reference, None), planner.plan(method, start).formats
    floats = planner.plan(method, dict.fromkeys(start, "fp32"))
    each = len(probe.samples) * math.fsum(seconds(layer, "fp32") for layer in planner.layers.values())
    alone = max(int(PROBING_SECONDS / each), LEAST_ALONE)
    groups = [group for group in (*([site] for site in sites[:alone]), sites[alone:]) if group]
    found = []
    for group in track(groups, "Measuring each rounding"):
        rounded = {name: formats[name] for site in group for name in map(name_of, site.tensors)}
        measured = probe.of(replace(floats, formats=rounded))
        found.append((measured.noise, max(drop(measured.inferences).expected, 0)))
    harm = np.nan_to_num(found, posinf=0)
    shares = (harm / (harm.sum(axis=0) + 1e-30)).mean(axis=1)
    return {
        site: float(share) / len(group) for group, share in zip(groups, shares, strict=True) for site in group
    }


def _stakes(planner: Planner, shares: Mapping[SharedScaleGroup, float]) -> tuple[tuple[ir.Node, float], ...]:
    """A percent of time is now worth one of noise, and more in a layer whose input matters more."""
    return tuple(
        (node, TRADE * max(len(planner.layers) * share / len(nodes), 1))
        for site, share in shares.items()
        for nodes in [_readers(planner, site)]
        for node in nodes
    )
