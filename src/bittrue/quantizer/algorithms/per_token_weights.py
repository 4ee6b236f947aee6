"""Plans for the layers that have a scale for each row."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import onnx_ir as ir

from bittrue.core.progress import track
from bittrue.inference.sampling import Samples
from bittrue.program import bounds
from bittrue.program.bounds import Bound
from bittrue.quantizer.algorithms.rounding import Lanes, least_scales, round_rows
from bittrue.quantizer.algorithms.smoothing import smooth
from bittrue.quantizer.algorithms.weights import Inputs, feedback_for, quantize_weights
from bittrue.quantizer.calibration.observers import RowMoments, observe_rows
from bittrue.quantizer.costs import BOUNDED, TRADE, seconds
from bittrue.quantizer.layers import Floats, Layer
from bittrue.quantizer.params import LEAST_SCALE, QuantParams
from bittrue.quantizer.qdq.plan import Plan, Smoothing, Weights
from bittrue.quantizer.row_scales import EmbeddingTable, sharing_input
from bittrue.targets.profile import Precision, Rules

Group = tuple[Layer, ...]  # products that read the same rows, and run as one


class RowPlanner:
    """Without `thorough`, nothing is smoothed, and weights are rounded to nearest."""

    def __init__(
        self,
        model: ir.Model,
        layers: Mapping[ir.Node, Layer],
        samples: Samples | None,
        rules: Rules,
        *,
        thorough: bool,
        threads: int,
    ) -> None:
        self._model, self._samples, self._rules, self._threads = model, samples, rules, threads
        self._thorough = thorough
        self._tables = [layer for layer in layers.values() if isinstance(layer, EmbeddingTable)]
        self._groups = sharing_input(
            layer for layer in layers.values() if not isinstance(layer, EmbeddingTable)
        )
        self._wide: dict[Layer, tuple[QuantParams, Weights]] = {}

    def add_to(self, plan: Plan, precisions: Mapping[ir.Node, Precision]) -> None:
        for table in self._tables:
            if precisions[table.node] in ("int8", "int16"):
                plan.tables[table] = self._rounded_tables[table]
        for group in self._groups:
            for layer in group:
                precision = precisions[layer.node]
                if precision == "int8":
                    plan.by_rows[layer] = self._products[layer]
                elif precision == "int16":
                    plan.layers[layer] = self._in_int16(layer, self.moments[group[0]])
                else:
                    plan.layers[layer] = precision, Weights(layer.rows(), layer.bias)

    @cached_property
    def moments(self) -> dict[Layer, RowMoments]:
        """By the first layer of each group."""
        if not self._groups:
            return {}
        assert self._samples is not None
        firsts = [group[0] for group in self._groups]
        return observe_rows(self._model, self._samples, firsts, self._threads, full=self._thorough)

    @cached_property
    def _rounded_tables(self) -> dict[EmbeddingTable, Weights]:
        return {table: _round_table(table) for table in self._tables}

    @cached_property
    def _products(self) -> dict[Layer, tuple[Smoothing, Weights]]:
        total = math.fsum(seconds(layer, "int8") for group in self._groups for layer in group)
        price = TRADE * len(self._groups) / total if self._thorough and self._rules.weight_bounds else None
        found: dict[Layer, tuple[Smoothing, Weights]] = {}
        for group in track(self._groups, "Fitting products"):
            own, smoothing = self.moments[group[0]], Smoothing()
            if self._thorough:
                smoothing = smooth(own.rows, own.mean[0], own.variance[0], _stacked(group))
            rounded = _round_group(group, own, smoothing, price)
            found |= {layer: (smoothing, weights) for layer, weights in rounded.items()}
        return found

    def _in_int16(self, layer: Layer, moments: RowMoments) -> tuple[QuantParams, Weights]:
        """Sixteen bits need no scale for each row."""
        if layer not in self._wide:
            params = QuantParams.over(moments.limits, "int16", self._rules)
            inputs = Inputs(float(params.scale), moments, np.ones((1, 1), np.float32))
            floats = Weights(layer.rows(), layer.bias)
            self._wide[layer] = (
                params,
                quantize_weights(layer, floats, inputs, self._rules, compensate=True, price=None),
            )
        return self._wide[layer]


def _round_table(table: EmbeddingTable) -> Weights:
    rows = table.rows()
    scales = np.maximum(np.maximum(rows.max(axis=2), -rows.min(axis=2)) / 127, np.float32(LEAST_SCALE))
    steps = rows / scales[..., None]
    return Weights(np.rint(steps, out=steps).astype(np.int8), table.bias, scales)


def _stacked(group: Group) -> Floats:
    return np.concatenate([layer.weights for layer in group])


def _round_group(
    group: Group, moments: RowMoments, smoothing: Smoothing, price: float | None
) -> dict[Layer, Weights]:
    """`price` is what a second is worth, in the input's rounding noise; None for no bound."""
    floats, mean = _stacked(group), moments.mean[0]
    gain = np.ones_like(mean) if smoothing.gain is None else smoothing.gain
    shift = np.zeros_like(mean) if smoothing.shift is None else smoothing.shift
    rows, x = (floats / gain)[None], moments.rows * gain + shift
    spans = x.max(axis=1, initial=0) - x.min(axis=1, initial=0)
    step = max(math.sqrt(np.square(spans, dtype=np.float64).mean()) / 255, LEAST_SCALE)
    feedback = feedback_for(Inputs(step, moments, gain[None]))  # none without a covariance

    cost = float((feedback.cost if feedback else moments.variance * gain**2).sum(dtype=np.float64))
    some = rows[:, :: -(-rows.shape[1] // 256)]
    of_input = np.square(some).sum(dtype=np.float64) * step**2

    def total(bound: Bound) -> float:
        of_weights = np.square(least_scales(some, _lanes(rows, bound)), dtype=np.float64).sum() * cost
        return float(
            of_weights + of_input * (price or 0) * sum(seconds(layer, "int8", bound) for layer in group)
        )

    bound: Bound = "none" if price is None else min(BOUNDED, key=total)
    lanes = _lanes(rows, bound)
    scales = np.maximum(least_scales(rows, lanes), np.float32(LEAST_SCALE))
    integers, _ = round_rows(np.divide(rows, scales[..., None], dtype=np.float32), lanes, feedback)
    # What the mean input gives in float, less what it gives now. That also takes the shift back.
    offset = floats @ mean - (integers[0] @ (mean * gain + shift)) * scales[0]
    edges = np.cumsum([len(layer.weights) for layer in group])[:-1]
    parts = zip(
        group, np.split(integers, edges, 1), np.split(offset, edges), np.split(scales, edges, 1), strict=True
    )
    return {layer: Weights(own, layer.bias + more, scale) for layer, own, more, scale in parts}


def _lanes(rows: Floats, bound: Bound) -> Lanes | None:
    return None if bound == "none" else bounds.lanes(rows.shape[2], bound)
