"""What firmware takes of flash, RAM and stack. Code is measured by building it with GCC for Arm."""

import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from bittrue.core.errors import BittrueError
from bittrue.core.files import scratch_folder
from bittrue.firmware.building import Firmware
from bittrue.firmware.stack import deepest

COMPILER, SIZE = "arm-none-eabi-gcc", "arm-none-eabi-size"
CPUS = {
    "cortex-m0": ("-mcpu=cortex-m0",),
    "cortex-m3": ("-mcpu=cortex-m3",),
    **{f"cortex-{core}": (f"-mcpu=cortex-{core}", "-mfloat-abi=hard") for core in ("m4", "m7", "m33", "m55")},
}
INSTALL = f"Put {COMPILER} on the PATH (on Debian: gcc-arm-none-eabi and libnewlib-arm-none-eabi)"
UNMEASURED = f"The code's flash and stack were not measured. {INSTALL}."


@dataclass(frozen=True)
class Footprint:
    """In bytes, without the caller's buffers. What is None was not measured."""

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
        stack, layer = deepest(Path(folder, "model.ci").read_text("utf-8"), firmware)
    measured = replace(known, flash_bytes=code + data, ram_bytes=data + bss, stack_bytes=stack)
    return replace(measured, peaks=peaks | {"stack": layer})


def _bytes(kind: str, limit: int | str) -> int:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)\s*(?:([km])i?)?b?", str(limit).strip().lower())
    if not match:
        raise BittrueError(f"--max-{kind} {limit}: give bytes, or a size such as 64K or 1.5M.")
    return int(float(match[1]) * {None: 1, "k": 1 << 10, "m": 1 << 20}[match[2]])


def _run(folder: str, *command: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BittrueError(
            f"{command[0]} could not build the model to measure it:\n{done.stderr[-600:].strip()}\n"
            "It must be version 10 or later, with newlib. Give --target host to go without."
        )
    return done.stdout
