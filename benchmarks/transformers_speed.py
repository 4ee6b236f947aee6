"""Batch-1 latency of transformers through Python, beside ONNX Runtime's and OpenVINO's INT8.

    python benchmarks/transformers_speed.py [MODEL...] [--tokens 16 64 256] [--threads 1 2] [--avx2]

The rounds and ratios are those of speed.py. Each runtime is built for one length, and no token is padding.
"""

import argparse
import statistics
from collections.abc import Callable

import numpy as np
import runtimes
import speed
import transformer_peers as models

from bittrue import Runner
from bittrue.engines.native import isas

RIVALS = (*models.PEERS, "openvino-f32")


def contestants(name: str, tokens: int, threads: int) -> dict[str, Callable[[], object]]:
    ours, random = Runner(models.ours(name, tokens), threads=threads), np.random.default_rng(0)
    feeds = {}
    for port in ours.inputs:
        if port.dtype.kind == "f":
            values = random.normal(size=port.shape)
        elif "mask" in port.name or "type" in port.name:
            values = np.full(port.shape, "mask" in port.name)
        else:
            values = random.integers(1000, 20000, port.shape)
        feeds[port.name] = values.astype(port.dtype)
    runs = {"bittrue": ours.run} | {peer: models.load(name, peer, threads, tokens) for peer in RIVALS}
    return {runtime: lambda run=run: run(feeds) for runtime, run in runs.items()}


def table(names: list[str], lengths: list[int], threads: int, rounds: int) -> None:
    columns = ["Tokens", "bittrue", *RIVALS, "Fastest peer / bittrue"]
    runtimes.row(runtimes.heading(threads), *columns, header=True)
    headline = []
    for name in names:
        text = models.reads_text(name)
        for tokens in lengths if text else [models.TOKENS]:
            race = runtimes.race(contestants(name, tokens, threads), rounds)
            runtimes.row(name, str(tokens) * text, *map(race.ms, ["bittrue", *RIVALS]), str(race))
            if tokens == models.TOKENS:
                headline.append(race.ratio)
    if headline:
        mean = statistics.geometric_mean(headline)
        print(f"\nGeometric mean, with text at {models.TOKENS} tokens: {mean:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(models.MODELS))
    parser.add_argument("--tokens", type=int, nargs="+", default=[16, models.TOKENS, 256])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--avx2", action="store_true", help="hold every runtime to AVX2 on a newer CPU")
    args = parser.parse_args()
    if args.avx2 and "vnni" in isas()[0]:
        speed.restart_as_avx2()
    print(f"Kernels: {isas()[0]}")
    for threads in args.threads:
        table(args.models, args.tokens, threads, args.rounds)


if __name__ == "__main__":
    main()
