"""Rough times of layers on one AVX2 core, for weighing speed against error. Only their ratios matter."""

from bittrue.graph.edit import dims
from bittrue.program import bounds
from bittrue.program.bounds import Bound
from bittrue.quantizer.layers import Layer
from bittrue.targets.profile import Precision

# Multiply-adds a second.
BOUNDED: dict[Bound, float] = {"octet": 121e9, "quad": 110e9, "pair": 90e9, "none": 65e9}
WINOGRAD = 150e9
DENSE: dict[Precision, float] = {"int16": 55e9, "bf16": 40e9, "fp32": 40e9}
DEPTHWISE: dict[Precision, float] = {"int8": 15e9, "int16": 8e9, "bf16": 7e9, "fp32": 7e9}
BANDWIDTH = 17e9  # bytes of weights a second, which is what limits a classifier's last layer


def takes_bound(layer: Layer) -> bool:
    return not layer.transposed and not _is_depthwise(layer) and not _is_winograd(layer)


def seconds(layer: Layer, precision: Precision, bound: Bound = "quad") -> float:
    if _is_depthwise(layer):
        return layer.macs / DEPTHWISE[precision]
    if precision == "int8":
        rate, width = (WINOGRAD if _is_winograd(layer) else BOUNDED[bound]), 2 if bound == "none" else 1
    else:
        rate, width = DENSE[precision], 2 if precision == "int16" else 4
    return max(layer.macs / rate, layer.weights.size * width / BANDWIDTH)


def _is_depthwise(layer: Layer) -> bool:
    return layer.groups > 1 and layer.weights.shape[1] == 1


def _is_winograd(layer: Layer) -> bool:
    geometry = layer.weights.shape[2:], layer.ints("strides", 1), layer.ints("dilations", 1), layer.groups
    return bounds.takes_winograd(*geometry, layer.weights.shape[1], dims(layer.node.outputs[0])[2:])
