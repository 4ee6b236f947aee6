"""Batch-1 latency from float input to float output through Python, beside other INT8 runtimes.

    python benchmarks/speed.py [MODEL...] [--threads 1 2] [--rounds 15] [--chart FILE] [--fp32] [--avx2]

Each round gives every runtime one short turn, so that they all meet the same noise. A ratio is the peer's
time over ours in the same round; the table has its median and quartiles.
"""

import argparse
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import peers
import runtimes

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
OTHERS = ["yunet", "ppocr_v4_det"]
RIVALS = ("ort-fast", "openvino", "litert")  # ort-exact is never the fastest
FLOAT_RIVALS = ("ort-fp32",)


def contestants(name: str, threads: int, rivals: tuple[str, ...]) -> runtimes.Calls:
    feeds = peers.dataset(name, peers.calibration_path(name))[0].feeds
    if rivals == FLOAT_RIVALS:
        ours = Runner(peers.model_path(name), "native", threads=threads, shapes=peers.SHAPES.get(name))
    else:
        ours = Runner(peers.ours(name), threads=threads)
    calls = {"bittrue": partial(ours.run, feeds)}
    for peer in rivals:
        if peer == "litert":
            calls[peer] = runtimes.litert(peers.tflite(name), threads, feeds)
        else:
            calls[peer] = partial(peers.load(name, peer, threads), feeds)
    return calls


def table(
    models: list[str], threads: int, rounds: int, rivals: tuple[str, ...] = RIVALS
) -> dict[str, runtimes.Race]:
    """Prints one row for each model."""
    columns, races = ["bittrue", *rivals], {}
    runtimes.row(runtimes.heading(threads), *columns, "Fastest peer / bittrue", header=True)
    for name in models:
        races[name] = race = runtimes.race(contestants(name, threads, rivals), rounds)
        runtimes.row(Path(name).name, *map(race.ms, columns), str(race))
    if headline := [races[name].ratio for name in races if name not in OTHERS]:
        print(f"\nGeometric mean of {len(headline)}: {statistics.geometric_mean(headline):.2f}")
    return races


def draw(ratios: dict[int, dict[str, runtimes.Race]], path: Path) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bittrue"})
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(ratios)
    for index, (threads, by_model) in enumerate(ratios.items()):
        low, middle, high = np.array([race.quartiles for race in by_model.values()]).T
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
    rivals = FLOAT_RIVALS if args.fp32 else RIVALS
    ratios = {threads: table(args.models, threads, args.rounds, rivals) for threads in args.threads}
    if args.chart:
        draw(ratios, args.chart)


if __name__ == "__main__":
    main()
