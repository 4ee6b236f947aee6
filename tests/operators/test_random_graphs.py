"""fp32 agrees with ONNX Runtime, and the runtime with the simulator in every precision."""

import os

import numpy as np
import pytest
from graphs import random_feeds, reference, sqnr
from random_graphs import random_graph

import bittrue
from bittrue.engines.native import isas

SEEDS = range(*map(int, os.environ.get("BITTRUE_SEEDS", "0:60").split(":")))


def run_everywhere(artifact, feeds):
    simulated = bittrue.Runner(artifact, "simulator", all_tensors=True).run(feeds, raw=True)
    for threads, isa in enumerate(isas(), 1):
        native = bittrue.Runner(artifact, isa=isa, threads=threads, all_tensors=True).run(feeds, raw=True)
        assert [name for name in simulated if native[name].tobytes() != simulated[name].tobytes()] == []
    return bittrue.Runner(artifact).run(feeds)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed):
    model = random_graph(seed)
    feeds = random_feeds(model, seed)
    calibration = [feeds, *(random_feeds(model, seed + offset) for offset in (1, 2, 3))]
    expected = reference(model, feeds)
    for name, actual in run_everywhere(bittrue.compile(model), feeds).items():
        assert sqnr(actual, expected[name]) > 70 or np.allclose(actual, expected[name], 0, 1e-6), name

    mixed = {f"n{index}": ("int16", "bf16", "fp32")[(seed + index) % 3] for index in (0, 2, 5)}
    for precision, layers in (("bf16", None), ("int16", None), ("int8", None), ("int8", mixed)):
        options = {"precision": precision, "layer_precision": layers, "effort": "fast"}
        quantized = bittrue.quantize(model, calibration, **options)
        outputs = run_everywhere(bittrue.compile(quantized), feeds)
        if precision != "bf16" and not layers:
            # The QDQ file says what should come out, but for roundings that fall the other way.
            for name, want in reference(quantized.model, feeds).items():
                noise = np.linalg.norm(want - expected[name]) + 1e-3 * np.linalg.norm(want) + 1e-5
                assert np.linalg.norm(outputs[name] - want) <= 2 * noise, (precision, name)
