"""Verifies every tensor against the simulator on emulated CPUs, through `--via`.

    python tests/device/emulate.py              the small artifacts, and all real models in int8
    python tests/device/emulate.py mnist yunet  the small artifacts, and these

It needs the builds that .ci/device leaves in build/device. Real models come from BITTRUE_SHARED.
"""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import bittrue

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("BITTRUE_SHARED", ROOT.parent / "shared"))
RELEASED = ROOT / "tests" / "compatibility" / "v1"
SHAPES = {"ppocr_v4_det": {"x": (1, 3, 320, 320)}, "ppocr_v4_rec": {"x": (1, 3, 48, 320)}}
BUILT = ["googlenet", "resnet18", "resnet50"]

# The emulator, the build, and the kernel set that must be chosen or is asked for.
DEVICES = [
    ("qemu-aarch64 -cpu cortex-a53", "aarch64", "neon"),
    ("qemu-aarch64 -cpu cortex-a76", "aarch64", "neondot"),
    ("qemu-aarch64 -cpu max,sve=off,sme=off", "aarch64", "neoni8mm"),
    ("qemu-arm -cpu cortex-a7", "arm", "portable"),
    ("qemu-x86_64 -cpu Nehalem", "shared", "portable"),
    ("", "no-threads", "avx2"),
    ("", "simde", "avx512vnni"),
    ("", "simde", "avxvnni"),
]


def noise(model: Path, count: int) -> dict[str, np.ndarray]:
    """Samples, or a stream's frames. Integers are indices, lengths or a mask."""
    runner, random, feeds = bittrue.Runner(model), np.random.default_rng(count), {}
    whole = runner.states or len({port.shape[0] for port in runner.inputs}) > 1  # there is no batch axis
    for port in runner.inputs:
        shape = (count, *(port.shape if whole else port.shape[1:]))
        ends = (0, 2) if port.name == "which" else (1, 5)  # RoiAlign picks one of two images
        values = random.normal(size=shape) if port.dtype.kind == "f" else random.integers(*ends, shape)
        feeds[port.name] = (np.sign(values) if "mask" in port.name else values).astype(port.dtype)
    return feeds


def cases(names: list[str]) -> Iterator[tuple[Path, object]]:
    """Each artifact, with the data to run it on."""
    for path in sorted((ROOT / "build" / "artifacts").glob("*.btm")):
        yield path, noise(path, 1)
    for precision in ("int8", "int16", "bf16", "fp32"):
        yield RELEASED / f"{precision}.btm", {"image": np.load(RELEASED / "image.npy")}
    if not (SHARED / "models").is_dir():
        print("skipping the real models: set BITTRUE_SHARED to their folder")
        return
    for name in names or [*sorted(path.stem for path in (SHARED / "models").glob("*.onnx")), *BUILT]:
        model = (ROOT / "build" if name in BUILT else SHARED) / "models" / f"{name}.onnx"
        if not model.exists() and name in BUILT:
            subprocess.run([sys.executable, SHARED / "tools" / "build_models.py", model.parent], check=True)
        recipe = next((SHARED / "models").glob(f"{name}.toml"), None)
        data = SHARED / "data" / "imagenet" / "calib" if recipe else noise(model, 4)
        compiled = bittrue.compile(
            model, data, preprocess=recipe, shapes=SHAPES.get(name), effort="fast", limit=4
        )
        compiled.save(path := ROOT / "build" / "device" / f"{name}.btm")
        yield path, data


def main() -> int:
    os.environ.setdefault("BITTRUE_DEVICE_TIMEOUT", "3600")
    failures = 0
    for path, data in cases(sys.argv[1:]):
        for emulator, build, isa in DEVICES:
            via = f"{emulator} {shlex.quote(str(ROOT / 'build' / 'device' / build / 'bittrue-run'))}"
            threads = 1 if build == "no-threads" else 2
            result = bittrue.verify(
                path, data, via=via, isa=None if emulator else isa, threads=threads, limit=1
            )
            passed = result.ok and result.isa == isa
            failures += not passed
            print("PASS" if passed else "FAIL", path.stem, "on", emulator or build, result.isa, flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
