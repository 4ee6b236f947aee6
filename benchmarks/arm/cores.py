"""The instructions and modelled cycles of one inference on an Arm core, without the core.

qemu counts how often each block of code runs in one more inference, and llvm-mca schedules each block as a
loop on its model of the core. It has no caches and no branch misses: it compares code, and is not a time.
"""

import json
import os
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from programs import BUILD, output, plugin

DOT = "fp asimd atomics fphp asimdhp asimdrdm asimddp"
# llvm's name for a core: the qemu CPU with its instructions, its part number, and its features in Linux.
CORES = {
    "neoverse-n1": ("neoverse-n1", 0xD0C, DOT),  # the Cortex-A76's pipeline
    "cortex-a55": ("cortex-a76", 0xD05, DOT),
    "cortex-a53": ("cortex-a53", 0xD03, "fp asimd"),
    "neoverse-n2": ("max,sve=off,sme=off", 0xD49, f"{DOT} i8mm"),  # trust only its count of instructions
}
ITERATIONS = 50
SCHEDULED = 0.995  # of the instructions; the rest are taken to run at the same rate


class Block(NamedTuple):
    function: str
    code: str  # in hex
    runs: int

    @property
    def instructions(self) -> int:
        return self.runs * len(self.code) // 8


def count(core: str, command: list[object]) -> list[Block]:
    """The blocks that a second inference adds. "{}" in the command stands for the number of inferences."""
    cpu, part, features = CORES[core]
    fields = {
        "Features": features,
        "CPU implementer": "0x41",
        "CPU architecture": "8",
        "CPU variant": "0x1",
        "CPU part": hex(part),
        "CPU revision": "0",
    }
    entry = "".join(f"{name}\t: {value}\n" for name, value in fields.items())
    runs: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as root:
        # ONNX Runtime chooses kernels by /proc/cpuinfo, which qemu looks for in its -L folder first.
        Path(root, "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
        Path(root, "proc").mkdir()
        processors = (f"processor\t: {index}\n{entry}\n" for index in range(os.cpu_count() or 1))
        Path(root, "proc", "cpuinfo").write_text("".join(processors))
        emulator = "qemu-aarch64", "-L", root, "-cpu", cpu, "-plugin", plugin()
        for inferences, sign in ((2, 1), (1, -1)):
            words = (inferences if word == "{}" else word for word in command)
            output(*emulator, *words, BLOCKS=f"{root}/blocks", ORT_DISABLE_TELEMETRY="1")
            for times, code, function in map(str.split, Path(root, "blocks").read_text().splitlines()):
                runs[function, code] += sign * int(times)
    return [Block(*key, times) for key, times in runs.items() if times > 0]


def assembly(core: str, code: str) -> list[str]:
    text = re.sub("(..)", r"0x\1 ", code)
    listing = output("llvm-mc-19", "--disassemble", "-triple=aarch64", f"-mcpu={core}", text=text)
    return [line.strip() for line in listing.splitlines()[1:]]


def cycles(core: str, blocks: list[Block]) -> Counter[Block]:
    """The cycles spent in each of the blocks that hold nearly all of the instructions."""
    total, covered, chosen = sum(block.instructions for block in blocks), 0, []
    for block in sorted(blocks, key=lambda block: -block.instructions):
        if covered < SCHEDULED * total:
            chosen.append(block)
            covered += block.instructions
    each = _schedule(core, {block.code for block in chosen})
    return Counter({block: each[block.code] * block.runs * total / covered for block in chosen})


def _schedule(core: str, codes: set[str]) -> dict[str, float]:
    """The cycles of one pass through each block. They are kept, since most blocks come again."""
    path = BUILD / f"{core}.schedules.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    if new := sorted(codes - set(known)):
        lines, regions = iter(assembly(core, "".join(new))), ""
        for code in new:
            body = "\n".join(next(lines) for _ in range(len(code) // 8))
            regions += f"# LLVM-MCA-BEGIN\n{body}\n# LLVM-MCA-END\n"
        regions = re.sub(r"(?m)^(bl|blr|ret|svc)\b.*$", "nop", regions)  # a call would count as 100 cycles
        options = f"-mcpu={core}", f"-iterations={ITERATIONS}", "-all-views=false", "-summary-view"
        lenient = "-skip-unsupported-instructions=lack-sched"  # the models have no atomics
        report = output("llvm-mca-19", "-mtriple=aarch64", *options, lenient, text=regions)
        totals = (int(total) / ITERATIONS for total in re.findall(r"Total Cycles:\s+(\d+)", report))
        known |= dict(zip(new, totals, strict=True))
        path.write_text(json.dumps(known))
    return known
