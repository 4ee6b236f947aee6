"""What a runner costs besides its latency: loading, its arena, idling, and too many threads. And for a
transformer with three lengths, its file and the memory that it takes once loaded.

python benchmarks/footprint.py [MODEL...]
"""

import os
import statistics
import subprocess
import sys
import time
from functools import partial
from importlib import resources
from pathlib import Path

import lengths
import peers
import transformer_peers
from runtimes import race

import bittrue
from bittrue import Runner

ROUNDS = 9
IDLE_SECONDS = 1
# Prints what a runner and a run of each plan add to a new process, less the runner's own memory.
IN_PYTHON = """
import os, sys, numpy, bittrue.engines
def private():
    _, resident, shared, *_ = map(int, open("/proc/self/statm").read().split())
    return (resident - shared) * os.sysconf("SC_PAGESIZE")
before = private()
runner = bittrue.Runner(sys.argv[1])
for sizes in [{}, *({dim.name: value} for dim in runner.dims for value in dim.values)]:
    runner.resize(sizes)
    runner.run({info.name: numpy.ones(info.shape, info.dtype) for info in runner.inputs})
print(private() - before - runner.memory[0], runner.memory[0])
"""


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


def numbers(*command):
    return list(map(int, subprocess.check_output(command).split()))


def memory_table(names):
    program, library = peers.ROOT / "build" / "resident", resources.files("bittrue.native") / "libbittrue.so"
    source, headers = Path(__file__).with_name("resident.c"), peers.ROOT / "runtime" / "include"
    subprocess.run(["cc", source, f"-I{headers}", str(library), "-o", program], check=True)
    print("\n| Model | File, MB | Of float | Loaded in C | As it says | In Python | In place | Runner, MB |")
    print("|---" + "|--:" * 7 + "|")
    for name in names:
        size = (path := lengths.ours(name)).stat().st_size
        in_python, runner = numbers(sys.executable, "-c", IN_PYTHON, path)
        loaded = (*numbers(program, path), in_python, numbers(program, path, "in-place")[0])
        share = size / transformer_peers.model_path(name).stat().st_size
        cells = " | ".join(f"{each / size:.2f}" for each in loaded)
        print(f"| {name} | {size / 1e6:.1f} | {share:.3f} | {cells} | {runner / 1e6:.2f} |", flush=True)


def time_table(names):
    cores = len(os.sched_getaffinity(0))
    print(f"| Model | Load, ms | ONNX Runtime's | Arena, MB | Idle CPU | {4 * cores} threads / {cores} |")
    print("|---" + "|--:" * 5 + "|")
    for name in names:
        feeds = peers.dataset(name, peers.calibration_path(name))[0].feeds
        ours, theirs = load_times(name)
        arena = bittrue.bench(peers.ours(name), warmup=0, repeat=1).arena_bytes / 1e6
        runners = {threads: Runner(peers.ours(name), threads=threads) for threads in (cores, 4 * cores)}
        calls = {
            "bittrue": partial(runners[cores].run, feeds),
            "crowded": partial(runners[4 * cores].run, feeds),
        }
        crowded, idle = race(calls, ROUNDS).ratio, idle_share(runners[cores], feeds)
        print(
            f"| {name} | {ours:.0f} | {theirs:.0f} | {arena:.2f} | {idle:.1%} | {crowded:.2f} |", flush=True
        )


def main():
    names = sys.argv[1:] or ("resnet18", "resnet50", "mobilenet_v2", *transformer_peers.MODELS)
    if others := [name for name in names if name not in transformer_peers.MODELS]:
        time_table(others)
    if transformers := [name for name in names if name in transformer_peers.MODELS]:
        memory_table(transformers)


if __name__ == "__main__":
    main()
