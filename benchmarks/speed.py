"""Batch-1 latency from float input to float output through Python, beside other INT8 runtimes.

    python benchmarks/speed.py [MODEL...] [--threads 1 2] [--rounds 15] [--chart FILE] [--fp32] [--avx2]

Each round gives every runtime one short turn, so that they all meet the same noise. A ratio is the peer's
time over ours in the same round; the table has its median and quartiles. LiteRT joins for the models that
benchmarks/litert.py has converted.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import peers

from bittrue import Runner
from bittrue.engines.native import isas

CLASSIFIERS = [
    "resnet18",
    "resnet50",
    "googlenet",
    "mobilenet_v2",
    "efficientnet_lite0",
    "squeezenet",
    "mobilenet_v1_025",
]
OTHERS = ["yolox_nano", "yunet", "deeplab_v3", "ppocr_v4_det"]
TURN_SECONDS = 0.12
REST_SECONDS = 0.06  # lets the last runtime's threads stop spinning


def contestants(
    name: str, threads: int, fp32: bool, rivals: tuple[str, ...] = peers.PEERS
) -> dict[str, Callable[[], object]]:
    feeds = peers.dataset(name, peers.calibration_path(name))[0].feeds
    if fp32:
        options = {"threads": threads, "shapes": peers.SHAPES.get(name)}
        runs = {"bittrue": Runner(peers.model_path(name), "native", **options).run}
        runs["ort-fp32"] = peers.load(name, "ort-fp32", threads)
    else:
        runs = {"bittrue": Runner(peers.ours(name), "native", threads=threads).run}
        runs |= {peer: peers.load(name, peer, threads) for peer in rivals}
    calls = {runtime: lambda run=run: run(feeds) for runtime, run in runs.items()}
    if not fp32 and (converted := peers.CACHE / f"{name}.litert.tflite").exists():
        litert = Runner(converted, threads=threads)
        (port,), (x,) = litert.inputs, feeds.values()
        pixels = {port.name: x if x.shape == port.shape else np.ascontiguousarray(np.moveaxis(x, 1, -1))}
        calls["litert"] = lambda: litert.run(pixels)
    return calls


def turn(call: Callable[[], object]) -> float:
    """The median milliseconds of a call, once it is warm."""
    time.sleep(REST_SECONDS)
    call()
    times, end = [], time.perf_counter() + TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def race(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, np.ndarray]:
    times, order = {runtime: [] for runtime in calls}, np.random.default_rng(0)
    for _ in range(rounds):
        for runtime in order.permutation(list(calls)):
            times[runtime].append(turn(calls[runtime]))
    return {runtime: np.array(values) for runtime, values in times.items()}


def table(models: list[str], threads: int, rounds: int, fp32: bool) -> dict[str, np.ndarray]:
    """Print one row for each model, and return the quartiles of its ratio to the fastest peer."""
    columns = ["bittrue", *(["ort-fp32"] if fp32 else [*peers.PEERS, "litert"])]
    print(f"\n| {threads} thread{'s' * (threads > 1)}, ms | {' | '.join(columns)} | Fastest peer / bittrue |")
    print("|---" * (len(columns) + 2) + "|")
    ratios = {}
    for name in models:
        times = race(contestants(name, threads, fp32), rounds)
        medians = {runtime: np.median(values) for runtime, values in times.items()}
        fastest = min(set(times) - {"bittrue"}, key=medians.get)
        ratios[name] = low, middle, high = np.quantile(times[fastest] / times["bittrue"], [0.25, 0.5, 0.75])
        cells = [f"{medians[runtime]:#.3g}" if runtime in medians else "" for runtime in columns]
        print(f"| {name} | {' | '.join(cells)} | {middle:.2f} ({low:.2f} to {high:.2f}) |", flush=True)
    if classifiers := [ratios[name][1] for name in ratios if name in CLASSIFIERS]:
        mean = statistics.geometric_mean(classifiers)
        print(f"\nGeometric mean of {len(classifiers)} classifiers: {mean:.2f}")
    return ratios


def draw(ratios: dict[int, dict[str, np.ndarray]], path: Path) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bittrue"})
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(ratios)
    for index, (threads, by_model) in enumerate(ratios.items()):
        low, middle, high = np.array(list(by_model.values())).T
        rows = np.arange(len(by_model)) + (index + 0.5) * height - 0.4
        label, colour = f"{threads} thread{'s' * (threads > 1)}", ("#1f5f9f", "#8fbbe0")[index % 2]
        axes.barh(
            rows, middle, height, xerr=[middle - low, high - middle], label=label, color=colour, ecolor="#555"
        )
        axes.set_yticks(range(len(by_model)), list(by_model))
    axes.axvline(1, color="#b03030", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("Times faster than the fastest other runtime (median and quartiles)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def restart_as_avx2() -> None:
    library = peers.ROOT / "build" / "only_avx2.so"
    source = Path(__file__).with_name("only_avx2.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    os.execve(sys.executable, sys.orig_argv, os.environ | {"LD_PRELOAD": str(library)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=CLASSIFIERS + OTHERS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--fp32", action="store_true", help="compare float builds with ONNX Runtime instead")
    parser.add_argument("--avx2", action="store_true", help="hold every runtime to AVX2 on a newer CPU")
    args = parser.parse_args()
    if args.avx2 and "vnni" in isas()[0]:
        restart_as_avx2()
    print(f"Kernels: {isas()[0]}")
    ratios = {threads: table(args.models, threads, args.rounds, args.fp32) for threads in args.threads}
    if args.chart:
        draw(ratios, args.chart)


if __name__ == "__main__":
    main()
