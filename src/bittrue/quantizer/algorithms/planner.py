"""From calibration statistics, a method and each layer's precision to a plan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from bittrue.core.options import Quantizing, RangeMethod
from bittrue.core.state import stored_pairs
from bittrue.graph.edit import constant, dims
from bittrue.inference.sampling import Samples
from bittrue.program.bounds import Bound
from bittrue.quantizer.algorithms import gating, ranges
from bittrue.quantizer.algorithms.bias import BiasCorrector
from bittrue.quantizer.algorithms.channels import offset_index
from bittrue.quantizer.algorithms.equalization import Equalized, Equalizer
from bittrue.quantizer.algorithms.groups import choose_groups
from bittrue.quantizer.algorithms.per_token_weights import RowPlanner
from bittrue.quantizer.algorithms.weights import Inputs, quantize_weights
from bittrue.quantizer.calibration.histograms import counted_ranges
from bittrue.quantizer.calibration.observers import MinMaxObserver, Statistics, calibrate
from bittrue.quantizer.calibration.variants import Variant
from bittrue.quantizer.costs import TRADE, seconds, takes_bound
from bittrue.quantizer.default_precisions import HEADROOM
from bittrue.quantizer.layers import Floats, Layer, activations, find_layers, name_of
from bittrue.quantizer.params import OFF_TIES, Format, QuantParams, Range
from bittrue.quantizer.placement import (
    SharedScaleGroup,
    Swish,
    before_layers,
    ceiling,
    find_activated,
    find_swishes,
)
from bittrue.quantizer.prequantized import given_params, kept_layers
from bittrue.quantizer.qdq.plan import Plan, Weights
from bittrue.quantizer.row_scales import find_recurrent
from bittrue.targets.profile import PRECISIONS, Precision, Rules

Precisions = Mapping[ir.Node, Precision]  # of every layer, and of any other node that was given one


@dataclass(frozen=True)
class Method:
    ranges: RangeMethod = "minmax"
    percentile: float = Quantizing.percentile
    equalize: bool = False
    compensate: bool = False
    bound: bool = False
    correct: bool = False
    trim: bool = False  # outlier samples do not count in the ranges of hidden tensors
    flip_signs: bool = False  # equalization may give a channel a negative gain
    ungated: frozenset[Swish] = frozenset()  # the activations whose gates do not pay for their time
    bounds: tuple[tuple[ir.Node, Bound], ...] = ()  # chosen by measured noise. Others go by expected noise.


class Planner:
    """Makes plans for one canonical float model, and keeps the parts that they have in common."""

    def __init__(
        self,
        model: ir.Model,
        samples: Samples | None,
        rules: Rules,
        *,
        moments: bool,
        threads: int,
        by_rows: Mapping[ir.Node, Layer] | None = None,
        smaller: Sequence[Variant] = (),
    ) -> None:
        self.model, self.samples, self.rules, self.threads = model, samples, rules, threads
        self.by_rows = by_rows = by_rows or {}  # the layers with a scale for each row
        self.per_tensor = {
            node: layer for node, layer in find_layers(model.graph).items() if node not in by_rows
        }
        self._recurrent = find_recurrent(model.graph) if rules.row_scales else {}
        found = {**self.per_tensor, **by_rows, **self._recurrent}
        self.layers = {node: found[node] for node in model.graph if node in found}
        self._states = [
            v for v in model.graph.inputs if v.name in stored_pairs(model.metadata_props).values()
        ]
        self.rows = RowPlanner(by_rows, rules, thorough=moments)
        self.kept = kept_layers(model.graph)
        readers, everywhere = {*self.per_tensor, *self.kept}, rules.round_everything
        # The tensors between layers.
        self.hidden = {v for v in before_layers(model.graph, readers) if v.producer()}
        self.statistics = Statistics()
        activated = find_activated(readers) if rules.fused_activations and not everywhere else {}
        self._activations = [chain[-1].outputs[0] for chain in activated.values()]
        self._swishes = find_swishes(model.graph) if everywhere else []
        self.groups = choose_groups(
            model.graph, readers, {}, activated, everywhere=everywhere, states=self._states
        )
        if samples and (self.groups or self.rows.observed):
            tensors = [value for group in self.groups for value in group.tensors]
            self.statistics = calibrate(
                model,
                samples,
                tensors,
                threads,
                self.per_tensor.values(),
                self.rows.observed,
                thorough=moments,
            )
            self.rows.moments = self.statistics.rows
        if samples and self.groups:
            for variant in smaller:
                self._widen_peaks(variant, samples)
            self.groups = choose_groups(
                model.graph,
                readers,
                self.statistics.peaks,
                activated,
                everywhere=everywhere,
                states=self._states,
            )
            if everywhere:
                ranges.skip_discarded(model, self.statistics.peaks, self._swishes)
        gateable = [s for s in self._swishes if rules.gated_activations and len(dims(s.source)) in (3, 4)]
        self.equalizer = Equalizer(
            model.graph,
            self.per_tensor,
            self.groups,
            self.statistics.peaks,
            self._activations,
            gateable,
            everywhere,
        )
        self._ranges: dict[tuple[RangeMethod, bool], dict[SharedScaleGroup, Range]] = {}
        self._equalizations: dict[tuple[frozenset[Swish], bool, bool], Equalized] = {}
        self._weights: dict[tuple[Layer, QuantParams, Method, float | Bound], Weights] = {}

    def _widen_peaks(self, variant: Variant, samples: Samples) -> None:
        """A mean over fewer positions is larger, and a sum smaller."""
        values = ir.convenience.create_value_mapping(variant.model.graph)
        tensors = [values[name] for name in self.statistics.peaks if name in values]
        for name, peaks in calibrate(
            variant.model, variant.fitted(samples), tensors, self.threads
        ).peaks.items():
            self.statistics.peaks[name].widen(peaks)

    def plan(self, method: Method, precisions: Precisions) -> Plan:
        gains = self.gains(method)
        multiplied = {name: gains[name] for name in map(name_of, self._activations) if name in gains}
        plan = Plan(
            rescaled=set(gains), multiplied=multiplied, offsets=_rescaled_offsets(self.model.graph, gains)
        )
        groups: dict[str, SharedScaleGroup] = {}
        for group, precision in self.group_precisions(precisions).items():
            names = [name_of(value) for value in (*group.tensors, *self.groups[group])]
            groups |= dict.fromkeys(names, group)
            plan.formats |= dict.fromkeys(names, self._format(group, precision, method))
        for node, layer in self.per_tensor.items():
            form = self._format(groups[layer.input], precisions[node], method)
            weights = (
                self._rounded(layer, form, method)
                if isinstance(form, QuantParams)
                else _rescaled(layer, gains)
            )
            plan.layers[layer] = form, weights
        plan.gates = {name_of(s.result): gating.gate_for(s, plan, gains, self.rules) for s in self._swishes}
        self.rows.add_to(plan, precisions)
        plan.recurrent = {layer.name for node, layer in self._recurrent.items() if "int" in precisions[node]}
        return plan

    @cached_property
    def corrector(self) -> BiasCorrector:
        assert self.samples is not None
        return BiasCorrector(self.model, list(self.per_tensor.values()), self.samples, self.threads)

    def gains(self, method: Method) -> dict[str, Floats]:
        return self._equalized(method).gains if method.equalize else {}

    def _format(self, group: SharedScaleGroup, precision: Precision, method: Method) -> Format:
        if precision == "bf16" or precision == "fp32":
            return precision
        if params := given_params(group):
            return params
        equalized = self._equalized(method).ranges if method.equalize else {}
        if precision == "int16" and (method.trim or group not in equalized):  # 16 bits need not clip
            limits = ranges.extremes(group, self.statistics.peaks, self.gains(method))
        else:
            limits = equalized.get(group) or self._plain_ranges(method)[group]
        if self._states and precision == "int16":
            limits = limits[0] * HEADROOM, limits[1] * HEADROOM
        params = QuantParams.over(limits, precision, self.rules)
        names = [name for name in map(name_of, group.sources) if name not in self.gains(method)]
        if not self.rules.power_of_two and any(params.ties(self.statistics.peaks[n].values) for n in names):
            return QuantParams.over((limits[0] * OFF_TIES, limits[1] * OFF_TIES), precision, self.rules)
        return params

    def _peaks(self, method: Method) -> dict[str, MinMaxObserver]:
        peaks = dict(self.statistics.peaks)
        for value in self.hidden if method.trim else ():
            # A gain fitted without the outliers would take them past a ReLU6's limit, in any precision.
            if (name := name_of(value)) in peaks and ceiling(value.producer()) == math.inf:
                peaks[name] = ranges.without_outliers(peaks[name])
        return peaks

    def _plain_ranges(self, method: Method) -> dict[SharedScaleGroup, Range]:
        if (key := (kind := method.ranges, method.trim)) not in self._ranges:
            assert self.samples is not None
            peaks = self._peaks(method)
            found = {group: ranges.extremes(group, peaks) for group in self.groups}
            if kind == "mse":
                weights = self.equalizer.importance
                found = {group: ranges.fitted(self.model, group, peaks, weights) for group in found}
            elif kind != "minmax":
                found = counted_ranges(self.model, self.samples, found, kind, method.percentile, self.threads)
            self._ranges[key] = found
        return self._ranges[key]

    def _equalized(self, method: Method) -> Equalized:
        if (key := (method.ungated, method.flip_signs, method.trim)) not in self._equalizations:
            peaks = self._peaks(method)
            self._equalizations[key] = self.equalizer(peaks, method.ungated, flip_signs=method.flip_signs)
        return self._equalizations[key]

    def group_precisions(self, precisions: Precisions) -> dict[SharedScaleGroup, Precision]:
        """A group is as fine as its finest reader that has a precision, or else as the nodes before it."""
        inherited = dict.fromkeys(self._states, PRECISIONS.index("fp32"))
        for node in self.model.graph:
            before = max((inherited.get(value, -1) for value in activations(node)), default=-1)
            rank = PRECISIONS.index(precisions[node]) if node in precisions else before
            inherited |= dict.fromkeys(node.outputs, rank)
        default = PRECISIONS.index("fp32" if self.samples is None else "int8")
        coarsest = min(map(PRECISIONS.index, precisions.values()), default=default)
        result = {}
        for group in self.groups:
            readers = (node for value in group.tensors for node in value.consumers())
            read = [PRECISIONS.index(precisions[node]) for node in readers if node in precisions]
            precision = PRECISIONS[max(coarsest, *(read or [inherited.get(v, -1) for v in group.tensors]))]
            # Promoting a layer must not change the type that an NPU's input has.
            is_port = self.rules.round_everything and group.tensors[0].is_graph_input()
            result[group] = PRECISIONS[coarsest] if is_port and precision == "int16" else precision
        return result

    def _rounded(self, layer: Layer, params: QuantParams, method: Method) -> Weights:
        price: float | Bound = "none"
        if method.bound and params.zero_point.itemsize == 1 and takes_bound(layer):
            price = dict(method.bounds).get(layer.node, self._price)
        method = replace(method, ranges="minmax", correct=False, bounds=())  # these change no weights
        if (key := (layer, params, method, price)) not in self._weights:
            gains = self.gains(method)
            own = gains.get(layer.input)
            spread = np.ones((1, 1), np.float32) if own is None else layer.per_column(own)
            inputs = Inputs(float(params.scale), self.statistics.moments.get(layer), spread)
            self._weights[key] = quantize_weights(
                layer, _rescaled(layer, gains), inputs, self.rules, compensate=method.compensate, price=price
            )
        return self._weights[key]

    @cached_property
    def _price(self) -> float:
        """The noise that a second is worth, where each layer's input adds a noise of 1."""
        return TRADE * len(self.layers) / math.fsum(seconds(layer, "int8") for layer in self.layers.values())


def _rescaled_offsets(graph: ir.Graph, gains: Mapping[str, Floats]) -> dict[str, tuple[int, Floats]]:
    found = {}
    for node in graph:
        if (name := str(node.outputs[0].name)) in gains and (index := offset_index(node)) is not None:
            own = gains[name].reshape(-1, *[1] * (len(dims(node.outputs[0])) - 2))
            found[name] = index, own * np.asarray(constant(node.inputs[index]))
    return found


def _rescaled(layer: Layer, gains: Mapping[str, Floats]) -> Weights:
    rows, bias = layer.rows(), layer.bias
    if layer.input in gains:
        rows = rows / layer.per_column(gains[layer.input])[:, None, :]
    if layer.output in gains:
        rows, bias = rows * gains[layer.output].reshape(*rows.shape[:2], 1), bias * gains[layer.output]
    return Weights(rows, bias)
