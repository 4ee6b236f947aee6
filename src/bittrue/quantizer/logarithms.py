"""What a logarithm reads stays in float. It spreads out the smallest values, which integers round to zero."""

import onnx_ir as ir

from bittrue.graph.edit import constant, operand
from bittrue.quantizer.layers import activations, find_layers

# Behind these, the level of the input no longer sets that of the logarithm's.
_LEVELLING = (
    *("Exp", "HardSigmoid", "Sigmoid", "Softmax", "Softplus", "Tanh"),
    *("GroupNormalization", "InstanceNormalization", "LayerNormalization"),
    *("DequantizeLinear", "GRU", "LSTM", "RNN"),
)


def before_logarithms(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that lead to one, such as a spectrum and its mel bank, back to a layer with a bias."""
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
