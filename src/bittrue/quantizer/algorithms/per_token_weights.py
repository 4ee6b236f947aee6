"""Plans for the layers that have a scale for each row."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import onnx_ir as ir

from bittrue.core.progress import track
from bittrue.program.bounds import Bound
from bittrue.quantizer.algorithms.rounding import least_scales, round_rows
from bittrue.quantizer.algorithms.smoothing import smooth
from bittrue.quantizer.algorithms.weights import (
    Inputs,
    expected_noise,
    feedback_for,
    lanes_of,
    quantize_weights,
)
from bittrue.quantizer.calibration.observers import RowMoments
from bittrue.quantizer.costs import TRADE, seconds
from bittrue.quantizer.layers import Floats, Layer
from bittrue.quantizer.params import LEAST_SCALE, QuantParams
from bittrue.quantizer.qdq.plan import Plan, Smoothing, Weights
from bittrue.quantizer.row_scales import EmbeddingTable, sharing_input
from bittrue.targets.profile import Precision, Rules

Group = tuple[Layer, ...]  # products that read the same rows, and run as one


class RowPlanner:
    """Without `thorough`, nothing is smoothed, and weights are rounded to nearest."""

    def __init__(self, layers: Mapping[ir.Node, Layer], rules: Rules, *, thorough: bool) -> None:
        self._rules, self._thorough = rules, thorough
        self._tables = [layer for layer in layers.values() if isinstance(layer, EmbeddingTable)]
        self._groups = sharing_input(
            layer for layer in layers.values() if not isinstance(layer, EmbeddingTable)
        )
        self.observed = [group[0] for group in self._groups]  # the products whose inputs to calibrate
        self.moments: Mapping[Layer, RowMoments] = {}  # what that found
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
    def _rounded_tables(self) -> dict[EmbeddingTable, Weights]:
        return {table: _round_table(table) for table in self._tables}

    @cached_property
    def _products(self) -> dict[Layer, tuple[Smoothing, Weights]]:
        total = math.fsum(seconds(layer, "int8") for group in self._groups for layer in group)
        bounded = self._thorough and self._rules.weight_bounds
        price: float | Bound = TRADE * len(self._groups) / total if bounded else "none"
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
                quantize_weights(layer, floats, inputs, self._rules, compensate=True, price="none"),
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
    group: Group, moments: RowMoments, smoothing: Smoothing, price: float | Bound
) -> dict[Layer, Weights]:
    """`price` is what a second is worth, in the input's rounding noise; or else the bound."""
    floats, mean = _stacked(group), moments.mean[0]
    gain = np.ones_like(mean) if smoothing.gain is None else smoothing.gain
    shift = np.zeros_like(mean) if smoothing.shift is None else smoothing.shift
    rows, x = (floats / gain)[None], moments.rows * gain + shift
    spans = x.max(axis=1, initial=0) - x.min(axis=1, initial=0)
    step = max(math.sqrt(np.square(spans, dtype=np.float64).mean()) / 255, LEAST_SCALE)
    feedback = feedback_for(inputs := Inputs(step, moments, gain[None]))  # none without a covariance
    noise = expected_noise(group, rows, inputs, feedback, price)
    lanes = lanes_of(group[0], noise.bound)
    scales = np.maximum(least_scales(rows, lanes), np.float32(LEAST_SCALE))
    integers, _ = round_rows(np.divide(rows, scales[..., None], dtype=np.float32), lanes, feedback)
    # What the mean input gives in float, less what it gives now. That also takes the shift back.
    offset = floats @ mean - (integers[0] @ (mean * gain + shift)) * scales[0]
    edges = np.cumsum([len(layer.weights) for layer in group])[:-1]
    parts = zip(
        group, np.split(integers, edges, 1), np.split(offset, edges), np.split(scales, edges, 1), strict=True
    )
    return {layer: Weights(own, layer.bias + more, scale, noise) for layer, own, more, scale in parts}
