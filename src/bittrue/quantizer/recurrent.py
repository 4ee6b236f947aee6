"""Models with state or a recurrent layer: their recurrent weights, and which layers the default rounds.

An error there comes back at the next step, and a signal's level is not that of the calibration data. So
a small model gets no 8-bit activations, which would save it little: its time goes into reading weights.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.graph.edit import constant, dims
from bittrue.graph.traits import RECURRENT
from bittrue.quantizer.layers import Floats, Layer, activations, find_layers
from bittrue.quantizer.params import LEAST_SCALE
from bittrue.quantizer.placement import is_move
from bittrue.targets.profile import Precision

MANY_MACS = 1 << 23  # from here on, a model's convolutions and products are worth int8
# Weights are worth rounding if there are so many that reading them takes time,
MANY_WEIGHTS = 1 << 15
# or if they are not few and this share of the model's.
FEW_WEIGHTS, LARGE_SHARE = 1 << 12, 1 / 8
HEADROOM = 4  # of a stream's 16-bit ranges over what calibration saw: 12 dB
_KEEP_RANGE = {
    "Abs",
    "Add",
    "Conv",
    "DFT",
    "Div",
    "Gemm",
    "Mul",
    "Neg",
    "Pow",
    "ReduceSum",
    "Sqrt",
    "STFT",
    "Sub",
}


@dataclass(frozen=True, eq=False)
class Recurrent(Layer):
    """An RNN, a GRU or an LSTM. A row of its weights is the input's and then the state's."""

    @classmethod
    def of(cls, node: ir.Node) -> "Recurrent | None":
        if node.op_type not in RECURRENT:
            return None
        first, second = map(constant, node.inputs[1:3])
        if (
            first is None
            or second is None
            or first.dtype != np.float32
            or first.shape[:2] != second.shape[:2]
        ):
            return None
        weights = np.concatenate([first, second], axis=2).reshape(math.prod(first.shape[:2]), -1)
        return cls(node, weights, np.zeros(0, np.float32)) if np.isfinite(weights).all() else None

    @property
    def macs(self) -> int:
        return self.weights.size * math.prod(dims(self.node.inputs[0])[:2])


def find_recurrent(graph: ir.Graph) -> dict[ir.Node, Layer]:
    return {node: layer for node in graph if (layer := Recurrent.of(node))}


def rounded_rows(weights: Floats) -> tuple[NDArray[Any], Floats]:
    """int8, and a scale for each row of the last axis."""
    scales = np.maximum(np.abs(weights).max(axis=-1, keepdims=True) / 127, np.float32(LEAST_SCALE))
    return np.rint(weights / scales).astype(np.int8), scales


def chosen_precisions(graph: ir.Graph, states: Collection[str]) -> dict[ir.Node, Precision]:
    """For the layers that the default does not give int8. `states` are the inputs that hold state."""
    plain, layers = find_layers(graph), find_recurrent(graph)
    total = sum(layer.weights.size for layer in (*plain.values(), *layers.values()))
    if sum(layer.macs for layer in plain.values()) < MANY_MACS:
        layers |= plain
    enough = min(MANY_WEIGHTS, max(FEW_WEIGHTS, total * LARGE_SHARE))
    signal = _signal(graph, states)
    return {
        node: "fp32"
        if layer.weights.size < enough or (node in plain and node.inputs[0] in signal)
        else "int16"
        for node, layer in layers.items()
    }


def _signal(graph: ir.Graph, states: Collection[str]) -> set[ir.Value]:
    """The inputs, and their spectra and whatever else comes before the first activation.

    These span so many decibels that a rounded weight leaks more from a loud part than a quiet one holds.
    """
    signal = {value for value in graph.inputs if value.name not in states}
    for node in graph:
        reads = [value in signal for value in activations(node)]
        if any(reads) and (is_move(node) or (node.op_type in _KEEP_RANGE and all(reads))):
            signal.update(node.outputs)
    return signal
