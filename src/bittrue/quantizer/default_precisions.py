"""The layers that the default does not give int8: in a model with state, and before a logarithm."""

from collections.abc import Collection

import onnx_ir as ir

from bittrue.graph.edit import constant, operand
from bittrue.quantizer.layers import activations, find_layers
from bittrue.quantizer.placement import is_move
from bittrue.quantizer.row_scales import find_recurrent
from bittrue.targets.profile import Precision

MANY_MACS = 1 << 23  # from here on, a model's convolutions and products are worth int8
# Weights are worth rounding if there are so many that reading them takes time,
MANY_WEIGHTS = 1 << 15
# or if they are not few and this share of the model's.
FEW_WEIGHTS, LARGE_SHARE = 1 << 12, 1 / 8
HEADROOM = 4  # of a stream's 16-bit ranges over what calibration saw: 12 dB
_KEEP_RANGE = {
    "Abs", "Add", "Conv", "DFT", "Div", "Gemm", "Mul", "Neg", "Pow", "ReduceSum", "Sqrt", "STFT", "Sub",
}  # fmt: skip
# Behind these, the level of the input no longer sets that of the logarithm's.
_LEVELLING = (
    *("Exp", "HardSigmoid", "Sigmoid", "Softmax", "Softplus", "Tanh"),
    *("GroupNormalization", "InstanceNormalization", "LayerNormalization"),
    *("DequantizeLinear", "GRU", "LSTM", "RNN"),
)


def recurrent_precisions(graph: ir.Graph, states: Collection[str]) -> dict[ir.Node, Precision]:
    """For a model with a recurrent layer, or with `states` among its inputs.

    An error there comes back at the next step, and a signal's level is not that of the calibration data. So
    a small model gets no 8-bit activations, which would save it little: its time goes into reading weights.
    """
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


def before_logarithms(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that lead to one, such as a spectrum and its mel bank, back to a layer with a bias.

    A logarithm spreads out the smallest values, which integers round to zero.
    """
    layers, found = find_layers(graph), list[ir.Node]()
    wide: set[ir.Value] = set()
    for node in reversed(graph):
        if _compresses(node) or (wide.intersection(node.outputs) and node.op_type not in _LEVELLING):
            found.append(node)
            if node not in layers or not layers[node].bias.any():
                wide.update(activations(node))
    return found


def _compresses(node: ir.Node) -> bool:
    exponent = constant(operand(node, 1)) if node.op_type == "Pow" else None
    return node.op_type == "Log" or (exponent is not None and bool(((exponent > 0) & (exponent < 0.5)).any()))
