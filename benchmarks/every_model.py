"""Compile every real model in every precision, and check the results.

    python benchmarks/every_model.py [MODEL...]

A model without a recipe gets random inputs. Each cell is the lowest SQNR in dB of any output against ONNX
Runtime's on the original model. The exit status is 1 if any output byte differs between the simulator and a
kernel set, or if fp32 is under 70 dB.
"""

import sys

import numpy as np
import onnx
import peers

import bittrue
from bittrue.engines.native import isas
from bittrue.graph.session import plain_session

PRECISIONS = ("fp32", "bf16", "int16", "int8")
SAMPLES = 9  # the first is the test, and the rest calibrate


def sqnr(actual, expected):
    signal, noise = (np.sum(np.square(x, dtype=float)) for x in (expected, actual.astype(float) - expected))
    return 10 * np.log10(signal / noise) if noise else np.inf


def check(name):
    """Yield a cell for each precision, and whether it passes."""
    path, shapes = peers.model_path(name), peers.SHAPES.get(name)
    model, as_it_comes = onnx.load(path), bittrue.compile(path, shapes=shapes)
    inputs = bittrue.Runner(as_it_comes).inputs
    if peers.recipe_path(name).exists():
        dataset = peers.dataset(name, peers.calibration_path(name))
        feeds, *calibration = (dataset[index].feeds for index in range(SAMPLES))
    else:
        random = np.random.default_rng(0)
        feeds, *calibration = (
            {info.name: random.standard_normal(info.shape, np.float32) for info in inputs}
            for _ in range(SAMPLES)
        )
    expected = plain_session(model).run(None, feeds)
    is_quantized = any(node.op_type == "DequantizeLinear" for node in model.graph.node)
    for precision in PRECISIONS:
        if is_quantized and precision != "int8":
            yield "", True
            continue
        artifact = as_it_comes
        if not is_quantized and precision != "fp32":
            artifact = bittrue.compile(path, calibration, shapes=shapes, precision=precision, effort="fast")
        simulated = bittrue.Runner(artifact, "simulator").run(feeds)
        runs = [bittrue.Runner(artifact, isa=isa, threads=2).run(feeds) for isa in isas()]
        same = all(run[name].tobytes() == simulated[name].tobytes() for run in runs for name in simulated)
        lowest = min(
            sqnr(simulated[port.name], want) for port, want in zip(model.graph.output, expected, strict=True)
        )
        yield (
            f"{lowest:.0f}" + ("" if same else " BYTES DIFFER"),
            same and (precision != "fp32" or lowest >= 70),
        )


def main():
    print(f"| Model | {' | '.join(PRECISIONS)} |\n|---|{'--:|' * len(PRECISIONS)}")
    failed = False
    for name in sys.argv[1:] or peers.every_name():
        cells, passes = zip(*check(name), strict=True)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        failed |= not all(passes)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
