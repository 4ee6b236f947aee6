"""Where the error comes from: each layer's share alone, and the total as it builds up."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from bittrue.core.metrics import MAX_DB
from bittrue.core.progress import track
from bittrue.data.text.padding import without_padding
from bittrue.quantizer.algorithms.planner import Method, Planner, Precisions
from bittrue.quantizer.calibration.padding import with_masks
from bittrue.quantizer.calibration.samples import Samples
from bittrue.quantizer.calibration.session import open_model
from bittrue.quantizer.layers import name_of
from bittrue.quantizer.search.comparator import FloatComparator, Measured, energies, sqnr
from bittrue.targets.profile import Precision


@dataclass(frozen=True)
class Sensitivity:
    layer: str
    alone_db: float  # the SQNR of the model's worst output when only this layer is quantized
    share: float  # of the noise of all layers alone
    accumulated_db: float  # the SQNR of this layer's output when all are


def alone(
    planner: Planner, comparator: FloatComparator, method: Method, node: ir.Node, precision: Precision
) -> Measured:
    """With every other layer in fp32."""
    precisions: dict[ir.Node, Precision] = {**dict.fromkeys(planner.layers, "fp32"), node: precision}
    return comparator.of(planner.plan(method, precisions))


def noise_alone(
    planner: Planner, comparator: FloatComparator, method: Method, node: ir.Node, precision: Precision
) -> float:
    return 0 if precision == "fp32" else alone(planner, comparator, method, node, precision).noise


def rank_layers(
    planner: Planner,
    comparator: FloatComparator,
    method: Method,
    precisions: Precisions,
    quantized: ir.Model,
    reference: ir.Model,
) -> list[Sensitivity]:
    """The layers, from the most harmful to the least. `reference` is `quantized` without its roundings."""
    nodes = list(planner.layers)
    worst = [
        MAX_DB
        if precisions[n] == "fp32"
        else min(alone(planner, comparator, method, n, precisions[n]).sqnr.values())
        for n in track(nodes, "Measuring each layer")
    ]
    noises = [10 ** (-db / 10) * (db < MAX_DB) for db in worst]
    accumulated = _accumulated(
        reference, quantized, [str(node.name) for node in nodes], comparator.samples, comparator.threads
    )
    rows = [
        Sensitivity(str(node.name), db, noise / (sum(noises) or 1), total)
        for node, db, noise, total in zip(nodes, worst, noises, accumulated, strict=True)
    ]
    return sorted(rows, key=lambda row: row.alone_db)


def _accumulated(
    reference: ir.Model, quantized: ir.Model, layers: list[str], samples: Samples, threads: int
) -> list[float]:
    outputs = {node.name: next(name_of(v) for v in node.outputs if v.name) for node in reference.graph}
    names = [outputs[layer] for layer in layers]
    runs = [open_model(model, names, threads) for model in (reference, quantized)]
    total = np.zeros((len(names), 2))
    for (expected, mask), actual in zip(with_masks(runs[0], samples), runs[1].each(samples), strict=True):
        total += [energies(*(without_padding(n, x[n], mask) for x in (expected, actual))) for n in names]
    return [sqnr(*row) for row in total]
