"""The runtime's sources and its header, as other compilers see them."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tiny

import bittrue

RUNTIME = Path(__file__).parents[2] / "runtime"
STRICT = ["-Wall", "-Wextra", "-pedantic-errors", "-Werror", f"-I{RUNTIME / 'include'}"]


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_cpp_passes_constant_inputs_without_a_warning(build, tmp_path):
    bittrue.compile(tiny.EXAMPLE / "model.onnx").save(model := tmp_path / "model.btm")
    image = np.random.default_rng(0).random((1, 1, 28, 28), np.float32)
    image.tofile(tmp_path / "image")
    options = ["-std=c++11", "-Wold-style-cast", "-Wcast-qual", *STRICT, "-pthread", "-o", tmp_path / "user"]
    subprocess.run(["c++", RUNTIME / "tests/from_cpp.cpp", build / "libbittrue.a", *options], check=True)
    scores = subprocess.check_output([tmp_path / "user", model, tmp_path / "image"])
    assert scores == bittrue.Runner(model, "simulator").run({"image": image})["scores"].tobytes()


@pytest.mark.skipif(not shutil.which("clang"), reason="needs Clang")
def test_the_portable_build_needs_no_extension():
    """Clang stands in for a compiler that is neither it nor GCC."""
    unknown = [
        "-fgnuc-version=0",
        "-U__clang__",
        "-U__linux__",
        "-Wno-literal-range",
    ]  # the last: glibc's INFINITY then
    patterns = ("src/**/*.c", "kernels/*.c", "kernels/portable/*.c", "tools/*.c")
    sources = [path for pattern in patterns for path in RUNTIME.glob(pattern)]
    options = [
        "-std=c11",
        "-Wvla",
        "-D_GNU_SOURCE",
        f"-I{RUNTIME / 'src'}",
        f"-I{RUNTIME / 'kernels'}",
        *STRICT,
    ]
    subprocess.run(["clang", "-fsyntax-only", *unknown, *options, *sources], check=True)
