"""From calibration statistics, a method and each layer's precision to a plan."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import onnx_ir as ir

from bittrue.quantizer import equalization, ranges
from bittrue.quantizer.calibration import Statistics, calibrate
from bittrue.quantizer.costs import seconds, takes_bound
from bittrue.quantizer.grids import Grid, Range, format_for
from bittrue.quantizer.histograms import counted_ranges
from bittrue.quantizer.layers import Floats, Layer, activations, find_layers, name_of
from bittrue.quantizer.placement import Site, find_sites
from bittrue.quantizer.samples import Samples
from bittrue.quantizer.weights import Inputs, Weights, quantize_weights
from bittrue.quantizer.writer import Plan
from bittrue.targets.profile import PRECISIONS, Precision, Rules

RangeMethod = Literal["mse", "minmax", "percentile", "kl"]
Precisions = Mapping[ir.Node, Precision]  # of every layer, and of any other node that was given one

TRADE = 1  # one percent of the model's time is worth this many percent of its noise


@dataclass(frozen=True)
class Method:
    ranges: RangeMethod = "minmax"
    percentile: float = 99.999
    equalize: bool = False
    compensate: bool = False
    bound: bool = False
    correct: bool = False


class Planner:
    """Makes plans for one canonical float model, and keeps the parts that they have in common."""

    def __init__(
        self, model: ir.Model, samples: Samples | None, rules: Rules, *, moments: bool, threads: int
    ) -> None:
        self.model, self.samples, self.rules, self.threads = model, samples, rules, threads
        self.layers = find_layers(model.graph)
        self.sites = find_sites(model.graph, self.layers, everywhere=rules.round_everything)
        self.statistics = Statistics()
        if samples and self.sites:
            tensors = [value for site in self.sites for value in site.tensors]
            self.statistics = calibrate(model, samples, tensors, [*self.layers.values()] * moments, threads)
            spans = {name: peaks.span for name, peaks in self.statistics.peaks.items()}
            self.sites = find_sites(model.graph, self.layers, spans, everywhere=rules.round_everything)
        self._ranges: dict[tuple[RangeMethod, bool], dict[Site, Range]] = {}
        self._weights: dict[tuple[Layer, Grid, Method], Weights] = {}

    def plan(self, method: Method, precisions: Precisions) -> Plan:
        gains = self.gains(method)
        plan = Plan(rescaled=set(gains))
        limits: dict[str, Range | None] = {}
        for site, precision in self._site_precisions(precisions).items():
            names = [name_of(value) for value in site.tensors]
            limits |= dict.fromkeys(names, self.ranges(method).get(site))
            # Whatever was clipped to spare 8 bits fits in 16.
            wide = self._equalized[1].get(site) if method.equalize else None
            own = limits[names[0]] if precision != "int16" else _union(wide, self.ranges(Method())[site])
            plan.formats |= dict.fromkeys(names, format_for(own, precision, self.rules))
        stored = {
            name_of(v): p for site, p in self._site_precisions(precisions).items() for v in site.tensors
        }
        for node, layer in self.layers.items():
            form = plan.formats[layer.input]
            if precisions[node] != stored[layer.input]:
                form = format_for(limits[layer.input], precisions[node], self.rules)
            plan.layers[layer] = (
                form,
                self._rounded(layer, form, method) if isinstance(form, Grid) else _rescaled(layer, gains),
            )
        return plan

    def gains(self, method: Method) -> dict[str, Floats]:
        return self._equalized[0] if method.equalize else {}

    def ranges(self, method: Method) -> dict[Site, Range]:
        if not self.statistics.peaks:
            return {}
        key = method.ranges, method.equalize
        if key not in self._ranges:
            self._ranges[key] = self._find_ranges(method)
        return self._ranges[key]

    def _find_ranges(self, method: Method) -> dict[Site, Range]:
        if method.equalize:
            plain = self.ranges(Method(method.ranges, method.percentile))
            return plain | self._equalized[1]
        if method.ranges == "percentile" or method.ranges == "kl":
            assert self.samples is not None
            extremes = self.ranges(Method())
            return counted_ranges(
                self.model, self.samples, extremes, method.ranges, method.percentile, self.threads
            )
        peaks = self.statistics.peaks
        if method.ranges == "minmax":
            return {site: ranges.extremes(site, peaks) for site in self.sites}
        return {site: ranges.fitted(self.model, site, peaks, self._importance) for site in self.sites}

    @cached_property
    def _channels(self) -> equalization.Channels:
        rounded = {value for site in self.sites for value in site.tensors}
        return equalization.tie_channels(self.model.graph, self.layers, rounded)

    @cached_property
    def _importance(self) -> dict[str, Floats]:
        return equalization.importance(self.layers, self.sites, self._channels)

    @cached_property
    def _equalized(self) -> tuple[dict[str, Floats], dict[Site, Range]]:
        return equalization.equalize(self.sites, self._channels, self.statistics.peaks, self._importance)

    def _site_precisions(self, precisions: Precisions) -> dict[Site, Precision]:
        """A site is as fine as its finest reader that has a precision, or else as the nodes before it."""
        inherited: dict[ir.Value, int] = {}
        for node in self.model.graph:
            before = max((inherited.get(value, -1) for value in activations(node)), default=-1)
            rank = PRECISIONS.index(precisions[node]) if node in precisions else before
            inherited |= dict.fromkeys(node.outputs, rank)
        coarsest = min(map(PRECISIONS.index, precisions.values()), default=0)
        result = {}
        for site in self.sites:
            read = [
                PRECISIONS.index(precisions[n])
                for v in site.tensors
                for n in v.consumers()
                if n in precisions
            ]
            result[site] = PRECISIONS[max(coarsest, *(read or [inherited.get(v, -1) for v in site.tensors]))]
        return result

    def _rounded(self, layer: Layer, grid: Grid, method: Method) -> Weights:
        method = Method(equalize=method.equalize, compensate=method.compensate, bound=method.bound)
        if (layer, grid, method) not in self._weights:
            gains = self.gains(method)
            own = gains.get(layer.input)
            spread = np.ones((1, 1), np.float32) if own is None else layer.per_column(own)
            inputs = Inputs(float(grid.scale), self.statistics.moments.get(layer), spread)
            bounded = method.bound and grid.zero_point.itemsize == 1 and takes_bound(layer)
            self._weights[layer, grid, method] = quantize_weights(
                layer,
                _rescaled(layer, gains),
                inputs,
                self.rules,
                compensate=method.compensate,
                price=self._price if bounded else None,
            )
        return self._weights[layer, grid, method]

    @cached_property
    def _price(self) -> float:
        """The noise that a second is worth, where each layer's input adds a noise of 1."""
        return TRADE * len(self.layers) / math.fsum(seconds(layer, "int8") for layer in self.layers.values())


def _union(first: Range | None, second: Range) -> Range:
    return second if first is None else (min(first[0], second[0]), max(first[1], second[1]))


def _rescaled(layer: Layer, gains: Mapping[str, Floats]) -> Weights:
    rows, bias = layer.rows(), layer.bias
    if layer.input in gains:
        rows = rows / layer.per_column(gains[layer.input])[:, None, :]
    if layer.output in gains:
        rows, bias = rows * gains[layer.output].reshape(*rows.shape[:2], 1), bias * gains[layer.output]
    return Weights(rows, bias)
