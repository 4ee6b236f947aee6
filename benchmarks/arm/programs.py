"""What runs under the emulator, built on first use and kept in build/arm."""

import os
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = ROOT / "build" / "arm"
ORT_VERSION = version("onnxruntime")


def output(*command: object, text: str = "", **environment: str) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, input=text, text=True, capture_output=True, env=os.environ | environment)
    except FileNotFoundError:
        sys.exit(f"{words[0]} is missing. --help lists the packages to install.")
    if done.returncode:
        sys.exit(f"{words[0]} failed: {done.stderr[-2000:]}")
    return done.stdout


@cache
def plugin() -> Path:
    BUILD.mkdir(parents=True, exist_ok=True)
    output("cc", "-O2", "-shared", "-fPIC", HERE / "blocks.c", "-o", path := BUILD / "blocks.so")
    return path


@cache
def bittrue_run() -> Path:
    folder, toolchain = BUILD / "runtime", "-DCMAKE_TOOLCHAIN_FILE=cmake/aarch64-linux-gnu.cmake"
    output("cmake", "-S", ROOT / "runtime", "-B", folder, toolchain)
    output("cmake", "--build", folder, "--target", "bittrue-run")
    return folder / "bittrue-run"


@cache
def ort_run() -> Path:
    """A driver for the library in ONNX Runtime's own aarch64 wheel, of the version that is installed here."""
    folder = BUILD / f"onnxruntime-{ORT_VERSION}"
    if not (path := folder / "ort_run").exists():
        wheel = "--no-deps", "--only-binary=:all:", "--platform=manylinux_2_28_aarch64", f"--target={folder}"
        output(sys.executable, "-m", "pip", "install", "--upgrade", *wheel, f"onnxruntime=={ORT_VERSION}")
        library = folder / "libonnxruntime.so.1"
        next(folder.glob("onnxruntime/capi/libonnxruntime.so.*")).replace(library)
        linking = f"-Wl,--allow-shlib-undefined,-rpath,{folder}"
        output("aarch64-linux-gnu-gcc", "-O2", HERE / "ort_run.c", library, linking, "-o", path)
    return path
