"""The host estimate against measured latency, on one thread, for each shared model.

    python benchmarks/estimate.py [MODEL...] [--rounds 7]

A shared machine's speed drifts by tens of percent within a minute, which no estimate can foresee. So each
model's runs take turns with passes over the synthetic layers, and the prices are fitted to those passes
alone. The last column is what a user gets: one fit, made at the start.
"""

import argparse
import statistics
from functools import partial

import numpy as np
import peers
from runtimes import turn

import bittrue
from bittrue.api.estimate import preview as preview_of
from bittrue.targets import costs, host
from bittrue.targets.profile import Profile

TOLERANCE = 0.25


def quantized(name):
    """What the default quantizer makes of the model, or the model if it came quantized."""
    path = peers.model_path(name)
    if name.endswith(("_qdq", "_qoperator")):
        return path
    if peers.recipe_path(name).exists():
        return peers.ours(name).with_suffix(".onnx")
    (port,) = bittrue.Runner(path).inputs
    return bittrue.quantize(
        path, np.random.default_rng(0).normal(size=(32, *port.shape[1:])).astype(port.dtype)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=peers.every_name())
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()

    probes, errors = host.Probes(), []
    kept, _ = host.prices(refit=True)
    print("| Model | Measured, ms | From the artifact | From the ONNX file | From the ONNX file, one fit |")
    print("|---|--:|--:|--:|--:|")
    for name in arguments.models:
        artifact = bittrue.compile(quantized(name))
        preview, *_ = preview_of(
            peers.model_path(name), {"shapes": peers.SHAPES.get(name)}, Profile.load("host")
        )
        with bittrue.Runner(artifact) as runner:
            random = np.random.default_rng(0)
            feeds = {port.name: random.uniform(0, 2, port.shape).astype(port.dtype) for port in runner.inputs}
            passes, times = zip(
                *((probes.time(), turn(partial(runner.run, feeds))) for _ in range(arguments.rounds)),
                strict=True,
            )
        measured, prices = statistics.median(times), probes.fit(list(passes))
        row = []
        for program, fitted in ((artifact.select(), prices), (preview, prices), (preview, kept)):
            layers = costs.on_host(program, host.kernels(program, None)[0], fitted)
            row.append(sum(layer.latency_ms for layer in layers) / measured - 1)
        errors.append(row)
        print(
            f"| {name} | {measured:.3g} | " + " | ".join(f"{error:+.0%}" for error in row) + " |", flush=True
        )
    within = (np.abs(errors) <= TOLERANCE).sum(axis=0)
    print(
        f"| Within {TOLERANCE:.0%} | | " + " | ".join(f"{count} of {len(errors)}" for count in within) + " |"
    )


if __name__ == "__main__":
    main()
