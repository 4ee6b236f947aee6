"""Long streams: the same bytes on every kernel set and in the simulator, in memory that does not grow.

python benchmarks/endurance.py [--frames N] [--arm BITTRUE_RUN] [--arm-frames N] [MODEL...]

Each model has its default quantization. `--arm` names an AArch64 build of bittrue-run, which qemu then runs.
"""

import argparse
import hashlib
import itertools
import shlex
import sys
from pathlib import Path

import numpy as np
import streaming

from bittrue import Runner
from bittrue.engines.native import isas

ARM = {"neon": "cortex-a53", "neondot": "cortex-a76", "neoni8mm": "max,sve=off,sme=off"}
SLACK_KB = 64  # for Python's own allocator


def endless(frames):
    """At another level each time round, so that no stretch comes twice."""
    for lap in itertools.count():
        gain = np.float32(0.3 + lap * 0.618 % 1)
        yield from ({name: x * gain for name, x in frame.items()} for frame in frames)


def digest(runner, frames):
    """Of every output, and of the last state."""
    found = hashlib.sha256()
    for frame in frames:
        for output in runner.run(frame).values():
            found.update(output)
    for state in runner.read_state().values():
        found.update(state)
    return found.hexdigest()[:12]


def resident_kb():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0])


def long_run(runner, frames, count):
    """The digests of a first hundredth and of the rest, and how much the process grew in the rest."""
    source = endless(frames)
    first = digest(runner, itertools.islice(source, count // 100))
    before = resident_kb()
    rest = digest(runner, itertools.islice(source, count - count // 100))
    return first + rest, resident_kb() - before


def outputs(runner, frames):
    return ([x.tobytes() for x in runner.run(frame).values()] for frame in frames)


def checks(artifact, recordings, count, arm=None, arm_count=0):
    """What was checked, and whether it holds."""
    frames, expected = [frame for each in recordings for frame in each], None
    for isa in isas():
        found, grown = long_run(Runner(artifact, isa=isa), frames, count)
        expected = expected or found
        yield f"{isa}: {count:,} frames, {found}, {grown:+} kB", found == expected and grown <= SLACK_KB
    for isa, cpu in ARM.items() if arm else ():
        with Runner(artifact, isa=isa, via=f"qemu-aarch64 -cpu {cpu} {shlex.quote(arm)}") as emulated:
            ours, theirs = (long_run(r, frames, arm_count)[0] for r in (Runner(artifact), emulated))
        yield f"{isa} under qemu: {arm_count:,} frames, {theirs}", ours == theirs

    longest, other = sorted(recordings, key=len)[:-3:-1]
    native, simulated = (digest(Runner(artifact, engine), longest) for engine in ("native", "simulator"))
    yield f"the simulator: a recording of {len(longest)} frames, {simulated}", native == simulated

    alone = [list(outputs(Runner(artifact), each)) for each in (longest, other)]
    first = Runner(artifact)
    together = zip(outputs(first, longest), outputs(first.clone(), other), strict=False)
    yield (
        "two streams, interleaved",
        list(together) == list(zip(*alone, strict=False)) and alone[0] != alone[1],
    )

    half, second = len(longest) // 2, Runner(artifact, isa=isas()[-1])
    first.reset()
    digest(first, longest[:half])
    second.restore_state(first.read_state())
    yield f"a state restored on {second.isa}", list(outputs(second, longest[half:])) == alone[0][half:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(streaming.MODELS))
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--arm")
    parser.add_argument("--arm-frames", type=int, default=1000)
    options, failed = parser.parse_args(), False
    for name in options.models:
        artifact = streaming.ours(name)
        for what, holds in checks(
            artifact, streaming.recordings(name), options.frames, options.arm, options.arm_frames
        ):
            print("PASS" if holds else "FAIL", name, what, flush=True)
            failed |= not holds
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
