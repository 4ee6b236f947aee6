"""Measures firmware's flash, RAM and stack by building it with GCC for Arm."""

import re
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from bittrue.backends.firmware.codegen import Firmware
from bittrue.core.errors import BittrueError
from bittrue.core.files import scratch_folder

COMPILER, SIZE, OBJDUMP = "arm-none-eabi-gcc", "arm-none-eabi-size", "arm-none-eabi-objdump"
CPUS = {
    "cortex-m0": ("-mcpu=cortex-m0",),
    "cortex-m3": ("-mcpu=cortex-m3",),
    **{f"cortex-{core}": (f"-mcpu=cortex-{core}", "-mfloat-abi=hard") for core in ("m4", "m7", "m33", "m55")},
}
INSTALL = f"Put {COMPILER} on the PATH (on Debian: gcc-arm-none-eabi and libnewlib-arm-none-eabi)"
UNMEASURED = f"The code's flash and stack were not measured. {INSTALL}."

_LIBRARY_STACK = 64  # bytes for memcpy, a long division or a soft float, which the call graph does not cover
_SELF_TEST_STACK = 32  # its own frame
_FRAME = re.compile(r'title: "(?:[^":]+:)?([^"]+)" label: "[^"]*?(\d+) bytes')
_CALL = re.compile(r'sourcename: "(?:[^":]+:)?([^"]+)" targetname: "(?:[^":]+:)?([^"]+)"')
_ADDRESS_TAKEN = re.compile(r"R_ARM_\w*ABS\w*\s+(\S+)")
_STEP_FUNCTION = re.compile(r"(prepare|check|run)_")  # an operator's, as in run_conv_gemm


@dataclass(frozen=True)
class Footprint:
    """In bytes, without the caller's buffers. None means not measured."""

    constant_bytes: int
    arena_bytes: int
    state_bytes: int
    peaks: dict[str, str]  # the layer that takes the most of "flash", "ram" and "stack"
    flash_bytes: int | None = None
    ram_bytes: int | None = None
    stack_bytes: int | None = None


@dataclass(frozen=True)
class Budget:
    flash: int | str | None = None
    ram: int | str | None = None
    stack: int | str | None = None

    def limits(self) -> dict[str, int]:
        return {kind: _bytes(kind, limit) for kind, limit in vars(self).items() if limit is not None}

    def excesses(self, footprint: Footprint) -> list[str]:
        found = []
        for kind, limit in self.limits().items():
            if (taken := getattr(footprint, f"{kind}_bytes")) is None:
                raise BittrueError(f"--max-{kind} needs a build to measure. {INSTALL}, and give a --target.")
            if taken > limit:
                found.append(
                    f"it needs {taken:,} bytes of {kind.replace('ram', 'RAM')}, and the budget is {limit:,}. "
                    f"Layer {footprint.peaks[kind]} takes the most."
                )
        return found


def measure(firmware: Firmware, cpu: str | None) -> Footprint:
    """With no `cpu`, or no compiler for it, only what needs no build."""
    layout = firmware.layout
    constants = len(layout.constants) + 4 * sum(map(len, layout.words))
    peaks = {"flash": layout.flash_peak, "ram": layout.ram_peak}
    known = Footprint(constants, layout.arena_bytes, firmware.state_bytes, peaks)
    if cpu is None or not shutil.which(COMPILER):
        return known
    with scratch_folder() as folder:
        for name, text in firmware.files.items():
            Path(folder, name).write_text(text, "utf-8")
        compiler = (COMPILER, *CPUS[cpu], "-Os")
        _run(folder, *compiler, "-fcallgraph-info=su", "-c", f"{firmware.name}.c", "-o", "model.o")
        entry = f"-Wl,-e,{firmware.exported[0]}"
        _run(folder, *compiler, "-nostartfiles", entry, "model.o", "-lm", "-o", "elf")
        code, data, bss = map(int, _run(folder, SIZE, "elf").splitlines()[1].split()[:3])
        call_graph = Path(folder, "model.ci").read_text("utf-8")
        stack, layer = _stack_bound(firmware, call_graph, _run(folder, OBJDUMP, "--reloc", "model.o"))
    peaks = peaks | {"stack": layer}
    return replace(known, flash_bytes=code + data, ram_bytes=data + bss, stack_bytes=stack, peaks=peaks)


def _stack_bound(firmware: Firmware, call_graph: str, relocations: str) -> tuple[int, str]:
    """The bytes of the deepest chain of calls in GCC's -fcallgraph-info, and the layer that makes it."""
    frames = {function: int(size) for function, size in _FRAME.findall(call_graph)}
    callees = defaultdict[str, set[str]](set)
    for caller, callee in _CALL.findall(call_graph):
        callees[caller].add(callee)
    # An indirect call may reach any function whose address is taken, but only the main loop calls a step's.
    indirect = frames.keys() & _ADDRESS_TAKEN.findall(relocations)
    steps = set(filter(_STEP_FUNCTION.match, indirect))

    def depth(function: str, path: frozenset[str] = frozenset()) -> int:
        path |= {function}
        called = callees[function] - {"__indirect_call"}
        if "__indirect_call" in callees[function]:
            called |= indirect - steps if path & steps else indirect
        deeper = (depth(callee, path) for callee in called - path)
        return frames.get(function, _LIBRARY_STACK) + max(deeper, default=0)

    words = max(sorted(steps), key=depth).split("_")
    layers = (step.op.name for step in firmware.layout.steps if type(step.op).__name__.lower() in words)
    caller = _SELF_TEST_STACK + 4 * max(firmware.arguments - 4, 0)  # four arguments go in registers
    return caller + max(map(depth, firmware.exported)), next(layers, firmware.layout.ram_peak)


def _bytes(kind: str, limit: int | str) -> int:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)\s*(?:([km])i?)?b?", str(limit).strip().lower())
    if not match:
        raise BittrueError(f"--max-{kind} {limit}: give bytes, or a size such as 64K or 1.5M.")
    return int(float(match[1]) * {None: 1, "k": 1 << 10, "m": 1 << 20}[match[2]])


def _run(folder: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BittrueError(
            f"{command[0]} could not build the model to measure it:\n{done.stderr[-600:].strip()}\n"
            "It must be version 10 or later, with newlib. Give --target host to go without."
        )
    return done.stdout
