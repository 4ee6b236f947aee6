"""Negative gains for the channels that lie mostly below zero.

After SiLU or hard-swish the zero point is low, so a channel that is always slightly negative has few steps.
Negated, it can use the many steps above the zero point.
"""

import copy
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from bittrue.quantizer.algorithms.channels import Channels, gain_count
from bittrue.quantizer.calibration.observers import MinMaxObserver
from bittrue.quantizer.layers import Floats, name_of

# A positive gain passes through these, and a negative one does not.
ONE_SIDED = ("Clip", "GlobalMaxPool", "LeakyRelu", "MaxPool", "PRelu", "ReduceMax", "Relu")


def choose_signs(
    graph: ir.Graph, channels: Channels, peaks: Mapping[str, MinMaxObserver]
) -> dict[str, Floats]:
    """The sign of each channel's gain, for the tensors that have a negative one."""
    above, below = np.zeros((2, gain_count(channels)))
    for name in channels.keys() & peaks.keys():
        np.maximum.at(above, channels[name], peaks[name].high.max(axis=0))
        np.maximum.at(below, channels[name], -peaks[name].low.min(axis=0))
    signs = np.where(below > above, -1, 1).astype(np.float32)
    signs[0] = 1
    for node in graph:
        if node.op_type in ONE_SIDED:
            signs[channels.get(name_of(node.outputs[0]), 0)] = 1
    return {name: signs[ids] for name, ids in channels.items() if (signs[ids] < 0).any()}


def flipped(peaks: Mapping[str, MinMaxObserver], signs: Mapping[str, Floats]) -> dict[str, MinMaxObserver]:
    result = dict(peaks)
    for name in signs.keys() & peaks.keys():
        own = result[name] = copy.copy(peaks[name])
        ends = own.low * signs[name], own.high * signs[name]
        own.low, own.high = np.minimum(*ends), np.maximum(*ends)
    return result
