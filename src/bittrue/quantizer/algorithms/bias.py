"""Bias correction: removing the offset that rounding leaves in each channel's mean."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from bittrue.core.progress import track
from bittrue.graph.edit import dims
from bittrue.inference.padding import Padding
from bittrue.inference.sampling import Samples
from bittrue.quantizer.calibration.session import open_model, open_nodes
from bittrue.quantizer.layers import Floats, Layer, name_of
from bittrue.quantizer.qdq.plan import Plan
from bittrue.quantizer.qdq.writer import write

SHRINKAGE = 5  # an offset whose square is under this many squared standard errors is left alone
MAX_SAMPLES = 24
TENSOR_BYTES = 1 << 27  # for the largest tensor of all samples together


class BiasCorrector:
    """Holds the mean of each layer's channels in the float model, for a few of the samples."""

    def __init__(self, model: ir.Model, layers: Sequence[Layer], samples: Samples, threads: int) -> None:
        self._model, self._layers, self._threads = model, {layer.name: layer for layer in layers}, threads
        largest = max(math.prod(dims(layer.node.outputs[0])) for layer in layers)
        self._samples = samples.spread(min(MAX_SAMPLES, max(2, TENSOR_BYTES // (4 * largest))))
        names = [layer.output for layer in layers]
        means = [
            {name: padding.channel_means(name, results.pop(name)) for name in names}
            for results, padding in open_model(model, names, threads).run(self._samples)
        ]
        self._means = {layer: np.stack([each[layer.output] for each in means]) for layer in layers}

    def __call__(self, plan: Plan, gains: Mapping[str, Floats]) -> Plan:
        """Correct one layer after another, so that each sees the inputs that it will really get."""
        batches = list(self._samples.batches())
        states, paddings = [dict(batch.feeds) for batch in batches], list(map(Padding, batches))
        quantized, corrected = write(self._model, plan), dict(plan.layers)
        unread = Counter(value for node in quantized.graph for value in node.inputs)
        for nodes in track(_segments(quantized.graph, self._layers), "Correcting biases"):
            unread.subtract(value for node in nodes for value in node.inputs)
            kept = [value for node in nodes for value in node.outputs if unread[value] or node is nodes[-1]]
            session = open_nodes(quantized, nodes, kept, self._threads)
            spent = [name_of(v) for node in nodes for v in node.inputs if v is not None and not unread[v]]
            for state, results in zip(states, session.map(states), strict=True):
                state |= results
                for name in spent:
                    state.pop(name, None)
            layer, name = self._layers[str(nodes[-1].name)], name_of(nodes[-1].outputs[0])
            means = [
                own.channel_means(name, state[name]) for state, own in zip(states, paddings, strict=True)
            ]
            offset = _shrunk_mean(self._means[layer] * gains.get(layer.output, 1) - np.stack(means))
            for state in states:
                state[name] += offset.reshape(-1, *[1] * (state[name].ndim - 2))
            form, weights = plan.layers[layer]
            corrected[layer] = form, replace(weights, bias=weights.bias + offset)
        return replace(plan, layers=corrected)


def _segments(graph: ir.Graph, layers: Mapping[str, Layer]) -> list[list[ir.Node]]:
    """The nodes in runs that each end with a layer."""
    segments: list[list[ir.Node]] = [[]]
    for node in graph:
        segments[-1].append(node)
        if node.name in layers:
            segments.append([])
    return segments[:-1]


def _shrunk_mean(errors: Floats) -> Floats:
    """Each channel's mean over the samples, shrunk by as much as it may be chance."""
    mean, chance = errors.mean(axis=0), errors.var(axis=0) / max(len(errors) - 1, 1)
    shrunk: Floats = np.nan_to_num(
        mean * np.maximum(1 - SHRINKAGE * chance / (mean**2 + 1e-30), 0), posinf=0, neginf=0
    )
    return shrunk
