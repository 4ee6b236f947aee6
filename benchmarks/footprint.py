"""What a runner costs besides its latency: loading, its arena, idling, and too many threads.

python benchmarks/footprint.py [MODEL...]
"""

import os
import statistics
import sys
import time
from functools import partial

import peers
from speed import race

import bittrue
from bittrue import Runner

ROUNDS = 9
IDLE_SECONDS = 1


def load_times(name):
    """Milliseconds from the file to a runner, for us and for ONNX Runtime's default INT8."""
    loaders = partial(Runner, peers.ours(name)), partial(peers.load, name, "ort-fast")
    times = [], []
    for _ in range(ROUNDS):
        for load, own in zip(loaders, times, strict=True):
            start = time.perf_counter()
            loaded = load()
            own.append((time.perf_counter() - start) * 1e3)
            del loaded
    return map(statistics.median, times)


def idle_share(runner, feeds):
    runner.run(feeds)
    time.sleep(0.05)  # workers spin for under a millisecond first
    start = time.process_time()
    time.sleep(IDLE_SECONDS)
    return (time.process_time() - start) / IDLE_SECONDS


def main():
    cores = len(os.sched_getaffinity(0))
    print(f"| Model | Load, ms | ONNX Runtime's | Arena, MB | Idle CPU | {4 * cores} threads / {cores} |")
    print("|---" + "|--:" * 5 + "|")
    for name in sys.argv[1:] or ("resnet18", "resnet50", "mobilenet_v2"):
        feeds = peers.dataset(name, peers.calibration_path(name))[0].feeds
        ours, theirs = load_times(name)
        arena = bittrue.bench(peers.ours(name), warmup=0, repeat=1).arena_bytes / 1e6
        runners = {threads: Runner(peers.ours(name), threads=threads) for threads in (cores, 4 * cores)}
        times = race({threads: partial(runner.run, feeds) for threads, runner in runners.items()}, ROUNDS)
        crowded, idle = statistics.median(times[4 * cores] / times[cores]), idle_share(runners[cores], feeds)
        print(
            f"| {name} | {ours:.0f} | {theirs:.0f} | {arena:.2f} | {idle:.1%} | {crowded:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
