"""Bias correction: removing the offset that rounding leaves in each channel's mean."""

import math
from collections import Counter
from collections.abc import Mapping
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


def correct_biases(
    model: ir.Model, plan: Plan, gains: Mapping[str, Floats], samples: Samples, threads: int
) -> Plan:
    """Correct one layer after another, so that each sees the inputs that it will really get."""
    largest = max(math.prod(dims(layer.node.outputs[0])) for layer in plan.layers)
    samples = samples.spread(min(MAX_SAMPLES, max(2, TENSOR_BYTES // (4 * largest))))
    batches = list(samples.batches())
    states, paddings = [dict(batch.feeds) for batch in batches], list(map(Padding, batches))
    wanted = _float_means(model, plan, samples, threads)
    quantized = write(model, plan)
    layers = {layer.name: layer for layer in plan.layers}
    corrected = dict(plan.layers)
    unread = Counter(value for node in quantized.graph for value in node.inputs)
    for nodes in track(_segments(quantized.graph, layers), "Correcting biases"):
        unread.subtract(value for node in nodes for value in node.inputs)
        kept = [value for node in nodes for value in node.outputs if unread[value] or node is nodes[-1]]
        session = open_nodes(quantized, nodes, kept, threads)
        spent = [name_of(v) for node in nodes for v in node.inputs if v is not None and not unread[v]]
        for state, results in zip(states, session.map(states), strict=True):
            state |= results
            for name in spent:
                state.pop(name, None)
        layer, name = layers[str(nodes[-1].name)], name_of(nodes[-1].outputs[0])
        errors = wanted[layer] * gains.get(layer.output, 1) - np.stack(
            [
                padding.channel_means(name, state[name])
                for state, padding in zip(states, paddings, strict=True)
            ]
        )
        offset = _shrunk_mean(errors)
        for state in states:
            state[name] += offset.reshape(-1, *[1] * (state[name].ndim - 2))
        form, weights = plan.layers[layer]
        corrected[layer] = form, replace(weights, bias=weights.bias + offset)
    return replace(plan, layers=corrected)


def _float_means(model: ir.Model, plan: Plan, samples: Samples, threads: int) -> dict[Layer, Floats]:
    names = [layer.output for layer in plan.layers]
    means = [
        {name: padding.channel_means(name, results[name]) for name in names}
        for results, padding in open_model(model, names, threads).run(samples)
    ]
    return {layer: np.stack([each[layer.output] for each in means]) for layer in plan.layers}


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
