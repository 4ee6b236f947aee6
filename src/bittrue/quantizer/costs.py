"""Rough times of layers on one AVX2 core, for weighing speed against error. Only their ratios matter."""

import math
from collections.abc import Mapping

import onnx_ir as ir

from bittrue.engines.native import conv_method
from bittrue.graph.edit import dims, producer
from bittrue.native.capi import ConvShape
from bittrue.program.bounds import Bound
from bittrue.quantizer.calibration.observers import channels_of
from bittrue.quantizer.layers import Layer
from bittrue.quantizer.placement import SharedScaleGroup, find_activated
from bittrue.targets.profile import Precision

# Multiply-adds a second.
BOUNDED: dict[Bound, float] = {"octet": 122e9, "quad": 108e9, "pair": 90e9, "none": 70e9}
WINOGRAD = 150e9
DENSE: dict[Precision, float] = {"int16": 55e9, "bf16": 40e9, "fp32": 40e9}
DEPTHWISE: dict[Precision, float] = {"int8": 20e9, "int16": 10e9, "bf16": 8.5e9, "fp32": 8.5e9}
BANDWIDTH = 17e9  # bytes of weights a second, which is what limits a classifier's last layer
TRADE = 4  # one percent of the model's time is worth this many percent of its noise
# Seconds for each element: of a layer's epilogue, and of one with SiLU or hard-swish; and what int16 adds to
# storing one, to a function that a table served, and to a MaxPool's result.
EPILOGUE, ACTIVATED_EPILOGUE = 0.15e-9, 0.7e-9
WIDE_STORE, WIDE_FUNCTION, WIDE_POOL = 0.35e-9, 3e-9, 18e-9
LEAST_ROW = 32  # channels: a pixel with fewer takes as long to store


def takes_bound(layer: Layer) -> bool:
    return not layer.transposed and _method(layer) == "gemm"


def seconds(layer: Layer, precision: Precision, bound: Bound = "quad") -> float:
    if (method := _method(layer)) == "depthwise":
        return layer.macs / DEPTHWISE[precision]
    if precision == "int8":
        rate, width = (WINOGRAD if method == "winograd" else BOUNDED[bound]), 1
    else:
        rate, width = DENSE[precision], 1 if precision == "int16" else 4
    return max(layer.macs / rate, layer.weights.size * width / BANDWIDTH)


def model_seconds(layers: Mapping[ir.Node, Layer]) -> float:
    """In int8, with their epilogues."""
    activated = find_activated(layers)
    return math.fsum(
        seconds(layer, "int8")
        + sum(math.prod(dims(v)) for v in node.outputs if v.name)
        * (ACTIVATED_EPILOGUE if node in activated else EPILOGUE)
        for node, layer in layers.items()
    )


def widening_seconds(group: SharedScaleGroup) -> float:
    """What holding a group in int16 adds, besides its readers' multiplies."""
    stored = sum(math.prod(dims(v)) * max(LEAST_ROW / channels_of(v), 1) for v in group.sources)
    pooled = sum(math.prod(dims(v)) for v in group.tensors if producer(v, "MaxPool"))
    return stored * (WIDE_STORE + WIDE_FUNCTION * bool(group.table)) + pooled * WIDE_POOL


def _method(layer: Layer) -> str:
    outputs, inputs, *kernel = layer.weights.shape
    if not kernel:
        return "gemm"
    batch, _, *out = dims(layer.node.outputs[0])
    axes = {"out": out, "kernel": kernel, **{name: layer.ints(name, 1) for name in ("strides", "dilations")}}
    pairs = {name: (1, *sizes)[-2:] for name, sizes in axes.items()}  # a 1-D layer is one row
    channels = {"groups": layer.groups, "inputs": inputs, "outputs": outputs // layer.groups}
    return conv_method(ConvShape(batch=batch, **channels, **pairs))
