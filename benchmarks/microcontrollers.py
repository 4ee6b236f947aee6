"""Embeds small real models, checks their bytes on emulated Cortex-M boards, and counts their instructions.

    python benchmarks/microcontrollers.py [MODEL...] [--functions]

A model is a name or an artifact. These are counts of instructions under QEMU, and never times. It needs
Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from arm.programs import ROOT, plugin

import bittrue

sys.path.append(str(ROOT / "tests"))
import boards

SHARED = Path(os.environ.get("BITTRUE_SHARED", ROOT.parent / "shared"))
MODELS = ("kws_dscnn", "fashion_mnist", "mnist", "mobilenet_v1_025")


def artifact(name: str) -> Path:
    """Compiled with default settings on first use. The keyword model has no recordings, so it gets noise."""
    if name.endswith(".btm"):
        return Path(name)
    if not (path := ROOT / "build/microcontrollers" / f"{name}.btm").exists():
        example, model = ROOT / "examples/fashion_mnist", SHARED / "models" / f"{name}.onnx"
        if name == "fashion_mnist":
            built = bittrue.compile(
                example / "model.onnx", example / "calib", preprocess=example / "recipe.toml"
            )
        elif name == "kws_dscnn":
            built = bittrue.compile(model, np.random.default_rng(0).normal(0, 8, (32, 49, 10, 1)).astype("f"))
        else:
            images = example / "calib" if name == "mnist" else SHARED / "data/imagenet/calib"
            built = bittrue.compile(model, images, preprocess=model.with_suffix(".toml"))
        built.save(path)
    return path


def counted(model: boards.Embedded, frames: list[dict[str, np.ndarray]]) -> Counter[str]:
    """The instructions of a whole program, by function."""
    os.environ["BLOCKS"] = str(blocks := model.folder / "blocks")
    if model.run(frames, "-plugin", plugin()) != model.simulated(frames):
        sys.exit(f"{model.artifact} does not give the simulator's bytes.")
    counts = Counter[str]()
    for count, code, function in map(str.split, blocks.read_text().splitlines()):
        counts[function] += int(count) * len(code) // 8  # the plugin gives each instruction four bytes
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--cpus", nargs="+", default=["cortex-m4", "cortex-m55"], choices=boards.MACHINES)
    parser.add_argument("--flags", default="-Os", help="for the counted build, as in --flags='-O2'")
    parser.add_argument("--functions", action="store_true", help="show where the instructions go")
    options = parser.parse_args()
    print("| Model | Multiplies | CPU | Flash | Static RAM | Stack | Painted | Instructions a multiply |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for name in options.models:
        macs = sum(op.macs for op in bittrue.Artifact.load(artifact(name)).select().ops)
        for cpu in options.cpus:
            with tempfile.TemporaryDirectory() as folder:
                model = boards.Embedded(artifact(name), Path(folder), target=cpu)
                model.build(cpu, *options.flags.split())
                counts = counted(model, model.noise(1)) - counted(model, [])  # one run, with its files
            sizes = model.result.flash_bytes, model.result.ram_bytes, model.result.stack_bytes, model.stack
            cells = name, f"{macs:,}", cpu, *(f"{size:,}" for size in sizes), f"{counts.total() / macs:.2f}"
            print("|", " | ".join(cells), "|", flush=True)
            for function, count in counts.most_common(18 * options.functions):
                print(f"{count:>12,}  {function}")


if __name__ == "__main__":
    main()
