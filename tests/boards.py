"""Builds what `bittrue embed` wrote, and runs it on this CPU or on an emulated Cortex-M."""

import shutil
import subprocess
from pathlib import Path

import numpy as np

import bittrue
from bittrue.backends.firmware import CPUS
from bittrue.simulator import simulate

BOARD = Path(__file__).parents[1] / "examples/microcontroller"
MACHINES = {"cortex-m3": "mps2-an385", "cortex-m4": "mps2-an386", "cortex-m55": "mps3-an547"}
PRESENT = bool(shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm"))
FOR_BOARDS = (
    "--specs=rdimon.specs",
    "-nostartfiles",
    "-Wl,--gc-sections",
    "-T",
    BOARD / "board.ld",
    BOARD / "board.c",
)
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")

# Runs each frame of in.bin into out.bin. On a board it first paints the stack, and prints what the test took.
MAIN = """
#include "model.h"
#include <stdio.h>
{buffers}
int main(void) {{
#ifdef __arm__
    volatile uint32_t *top, *mark;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (mark = top - 1; mark > top - 8192; mark--) *mark = 0xA5C3E187;
#endif
    if (model_self_test()) return 3;
#ifdef __arm__
    for (mark++; *mark == 0xA5C3E187; mark++) {{}}
    printf("%d\\n", (int)(top - mark) * 4);
#endif
#if defined(__arm__) && defined(__ARM_FP) /* a caller that flushes subnormals and rounds toward zero */
    __asm__ volatile("vmrs r0, fpscr\\n orr r0, #0x01C00000\\n vmsr fpscr, r0" ::: "r0");
#endif
    FILE *in = fopen("in.bin", "rb"), *out = fopen("out.bin", "wb");
    while ({reads}) {{
        fputc(model_run({arguments}), out);
        {writes}
    }}
    return fclose(out);
}}
"""


def call(*command, folder=None):
    done = subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"{command[0]} gave {done.returncode}\n{done.stdout}{done.stderr[-3000:]}"
    return done.stdout


def clang_for_boards():
    newlib = Path(call("arm-none-eabi-gcc", "-print-file-name=libc.a").strip()).parents[1]
    return "clang", "--target=arm-none-eabi", "-fshort-enums", "-isystem", newlib / "include"


def emulator(cpu, program):
    quiet = "-display", "none", "-monitor", "none", "-serial", "none"
    return "qemu-system-arm", "-M", MACHINES[cpu], *quiet, "-semihosting", "-kernel", program


class Embedded:
    """An artifact, embedded as `model` in a folder."""

    def __init__(self, artifact, folder, **options):
        self.folder, self.artifact = folder, artifact
        self.result = bittrue.embed(artifact, folder, name="model", **{"target": "host"} | options)
        self.program = (bittrue.Artifact.load(artifact) if isinstance(artifact, Path) else artifact).select()
        sides = self.program.inputs, self.program.outputs
        self.inputs, self.outputs = ([port.tensor for port in side if not port.state] for side in sides)
        ports = {f"b{i}": info for i, info in enumerate(self.inputs + self.outputs)}
        names = list(ports)
        inputs, outputs = names[: len(self.inputs)], names[len(self.inputs) :]
        main = MAIN.format(
            buffers="".join(f"static _Alignas(8) char {b}[{info.nbytes}];\n" for b, info in ports.items()),
            reads=" && ".join(f"fread({b}, sizeof {b}, 1, in)" for b in inputs),
            arguments=", ".join(f"(void *){b}" for b in names),
            writes=" ".join(f"fwrite({b}, sizeof {b}, 1, out);" for b in outputs),
        )
        (folder / "main.c").write_text(main)

    def build(self, where, *flags, clang=False):
        """`where` is a CPU of MACHINES, or a compiler for this one."""
        compiler = ("arm-none-eabi-gcc", *CPUS[where]) if where in MACHINES else (where,)
        linking = FOR_BOARDS if where in MACHINES else ()
        first = (*clang_for_boards(), *compiler[1:]) if clang else compiler
        call(*first, *STRICT, *flags, "-c", "model.c", folder=self.folder)
        sources = "main.c", "model.o", "model_self_test.c"
        call(*compiler, *STRICT, *flags, *sources, *linking, "-lm", "-o", "program", folder=self.folder)
        self.command = emulator(where, "program") if where in MACHINES else (self.folder / "program",)
        return self

    def run(self, frames, *options):
        """Each frame's status and outputs, as bytes. On a board it also sets `stack`."""
        content = b"".join(frame[info.name].tobytes() for frame in frames for info in self.inputs)
        (self.folder / "in.bin").write_bytes(content)
        self.stack = int(call(*self.command, *options, folder=self.folder) or 0)
        results, size = (self.folder / "out.bin").read_bytes(), 1 + sum(i.nbytes for i in self.outputs)
        return [(results[at], results[at + 1 : at + size]) for at in range(0, len(results), size)]

    def simulated(self, frames):
        program, results = self.program, []
        state = {p.tensor.name: np.zeros(p.tensor.shape, p.tensor.dtype) for p in program.inputs if p.state}
        for frame in frames:
            values = simulate(program, frame | state, [port.tensor.whole() for port in program.outputs])
            state = dict(zip(program.pairs.values(), values[len(self.outputs) :], strict=True))
            results.append((0, b"".join(x.tobytes() for x in values[: len(self.outputs)])))
        return results

    def noise(self, count):
        random = np.random.default_rng(1)

        def values(port):
            info, spread = port.tensor, 50 * port.stored.scale if port.stored else 1
            if info.dtype.kind in "iu":
                return random.integers(0, 256 if info.dtype.itemsize == 1 else 2, info.shape, info.dtype)
            return np.asarray(random.normal(0, spread, info.shape)).astype(info.dtype)

        return [{p.tensor.name: values(p) for p in self.program.inputs if not p.state} for _ in range(count)]
