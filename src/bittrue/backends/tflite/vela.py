"""Arm's Vela compiler: the file that an Ethos-U runs, and Vela's model of what it costs."""

import csv
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bittrue.backends.formats import TargetFile
from bittrue.backends.tflite.flatbuffer import listed_operators
from bittrue.core.errors import BittrueError, few
from bittrue.core.files import read_bytes
from bittrue.core.results import Result
from bittrue.engines.vendor import import_extra
from bittrue.targets.profile import Profile

_NPU = "ethos-u"  # the custom operator that holds one command stream
_MEMORIES = ("sram", "dram", "on_chip_flash", "off_chip_flash")
_ACCESSES = ("SRAM AC", "DRAM AC", "OnFlash AC", "OffFlash AC")


class NpuLayer(NamedTuple):
    name: str  # of its result
    operator: str
    macs: int
    cycles: int
    bound: str  # compute or memory


@dataclass(frozen=True)
class VelaReport(Result):
    """Cycles are Vela's model of the NPU alone. Operators on the CPU add to them."""

    extra_keys = ("latency_ms",)

    version: str
    accelerator: str
    system_config: str
    memory_mode: str
    clock_mhz: float
    cycles: int
    macs: int
    sram_bytes: int
    dram_bytes: int
    weight_bytes: int  # as Vela encodes them
    traffic_bytes: int
    partitions: int  # the NPU's separate command streams
    cpu_operators: dict[str, int]  # by type
    cpu_integer_tensors: list[str]  # the results of those that are not part of a float tail
    layers: list[NpuLayer] = field(repr=False)
    content: bytes = field(repr=False)

    @property
    def latency_ms(self) -> float:
        return self.cycles / self.clock_mhz / 1000

    @property
    def warnings(self) -> list[str]:
        if not self.cpu_integer_tensors and self.partitions == 1:
            return []
        left = (
            f"leaves {few(map(repr, self.cpu_integer_tensors))} to the CPU, and "
            if self.cpu_integer_tensors
            else ""
        )
        return [
            f"Vela {left}gives the NPU {self.partitions} partition(s). "
            "`vela --supported-ops-report` lists what it takes, and --outputs cuts off the model's end."
        ]


def version() -> str:
    return str(import_extra("ethosu.vela", "ethos-u").__version__)


def compile_for(file: TargetFile, target: Profile) -> VelaReport:
    installed, accelerator = version(), str(target.backend.vela)
    with file.on_disk() as path:
        options = [*target.backend.vela_options, "--accelerator-config", accelerator]
        done = _run(path, options)
        # Its scheduler can overshoot the SRAM cache by a few kB, and its allocator then gives up.
        if overshoot := re.search(r"Failed to allocate tensors\. Memory used \d+, limit (\d+)", done.stderr):
            done = _run(path, [*options, f"--arena-cache-size={int(overshoot[1]) * 15 // 16}"])
        compiled = path.with_name(f"{path.stem}_vela.tflite")
        if done.returncode or not compiled.exists():
            last = ((done.stderr.strip() or done.stdout.strip()).splitlines() or ["it crashed"])[-1]
            raise BittrueError(
                f"Vela could not compile the model for {accelerator}: {last.rstrip('.')}. "
                "Check the profile's [backend], or use --target tflite."
            )
        (totals,) = _rows(path.parent, "*_summary_*.csv")
        layers, content = _rows(path.parent, "*_per-layer.csv"), read_bytes(compiled)
    operators = listed_operators(content)
    on_cpu = [op for op in operators if op.code != _NPU]
    return VelaReport(
        version=installed,
        accelerator=accelerator,
        system_config=totals["system_config"],
        memory_mode=totals["memory_mode"],
        clock_mhz=float(totals["core_clock"]) / 1e6,
        cycles=_count(totals["cycles_total"]),
        macs=_count(totals["nn_macs"]),
        sram_bytes=round(1024 * float(totals["sram_memory_used"])),
        dram_bytes=round(1024 * float(totals["dram_memory_used"])),
        weight_bytes=_count(totals["total_npu_encoded_weights"]),
        traffic_bytes=sum(_count(totals[f"{memory}_total_bytes"]) for memory in _MEMORIES),
        partitions=len(operators) - len(on_cpu),
        cpu_operators=dict(Counter(op.code for op in on_cpu)),
        cpu_integer_tensors=[op.result for op in on_cpu if not op.in_float],
        layers=[
            NpuLayer(
                row["Name"],
                row["Original Operator"],
                _count(row["MAC Count"]),
                _count(row["Op Cycles"]),
                "memory" if max(_count(row[key]) for key in _ACCESSES) > _count(row["NPU"]) else "compute",
            )
            for row in layers
            if row["Target"] == "NPU" and _count(row["Op Cycles"])
        ],
        content=content,
    )


def _run(path: Path, options: list[str]) -> subprocess.CompletedProcess[str]:
    outputs = ["--verbose-performance", f"--output-dir={path.parent}"]
    command = [sys.executable, "-Pm", "ethosu.vela", str(path), *options, *outputs]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def _rows(folder: Path, pattern: str) -> list[dict[str, str]]:
    texts = (path.read_text("utf-8", "replace") for path in folder.glob(pattern))
    return [row for text in texts for row in csv.DictReader(text.splitlines())]


def _count(text: str) -> int:
    return round(float(text))
