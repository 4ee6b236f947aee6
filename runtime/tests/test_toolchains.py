"""What CMake asks of the compilers that cannot run here, checked with Clang for their targets.

It needs Clang, LLVM's tools and Debian's cross packages, so .ci/platforms runs it, and `make test` does not.
"""

import json
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest

RUNTIME = Path(__file__).parents[1]
LLVM = Path(subprocess.check_output(["clang", "-print-resource-dir"], text=True).strip()).parents[2] / "bin"
HEADERS = "-idirafter /usr/include/wasm32-wasi"  # a C library that assumes no system or compiler
NO_LINKING = "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"
X86, ARM = {"avx2", "avxvnni", "avx512vnni"}, {"neon", "neondot", "neoni8mm"}


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def output(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def cmake(folder, system, flags, *options, compiler="clang"):
    return [
        *(
            "cmake",
            "-S",
            RUNTIME,
            "-B",
            folder,
            "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
            "-DBITTRUE_THREADS=OFF",
        ),
        *(f"-DCMAKE_SYSTEM_NAME={system}", f"-DCMAKE_C_COMPILER={compiler}", f"-DCMAKE_C_FLAGS={flags}"),
        *options,
    ]


def commands(folder):
    """For each source's stem, its compiler and flags."""
    listed = json.loads((folder / "compile_commands.json").read_text())
    split = {Path(each["file"]).stem: shlex.split(each["command"]) for each in listed}
    return {stem: [x for x in words if not x.startswith(("/Fo", "/Fd"))] for stem, words in split.items()}


def test_clang_cl_has_every_kernel_set_and_a_real_fma(tmp_path):
    (compiler := tmp_path / "clang-cl").symlink_to(LLVM / "clang")
    (tmp_path / "string.h").touch()
    (tmp_path / "math.h").write_text("float fmaf(float, float, float), sqrtf(float);")
    flags = f"--target=x86_64-pc-windows-msvc /imsvc {tmp_path}"
    tools = f"-DCMAKE_AR={LLVM / 'llvm-lib'}", f"-DCMAKE_RC_COMPILER={LLVM / 'llvm-rc'}"
    output(*cmake(tmp_path, "Windows", flags, NO_LINKING, *tools, compiler=compiler))
    found = commands(tmp_path)
    assert found.keys() >= X86
    (probe := tmp_path / "probe.c").write_text(
        '#include "exact_math.h"\nfloat f(float a, float b, float c) { return fmaf(a, b, sqrtf(c)); }\n'
    )
    output(*found["avx2"][:-1], probe, cwd=tmp_path)
    assert re.findall(
        r"\t(vsqrt|vfmadd|call|vcvt)", output("llvm-objdump", "-d", tmp_path / "probe.obj")
    ) == [
        "vsqrt",
        "vfmadd",
    ]


@pytest.mark.parametrize("project", ["pyproject.toml", "runner/pyproject.toml"])
def test_pip_on_windows_takes_clang(project):
    (override,) = tomllib.loads((RUNTIME.parent / project).read_text())["tool"]["scikit-build"]["overrides"]
    assert (override["if"], override["cmake"]) == ({"platform-system": "win32"}, {"args": ["-TClangCL"]})


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--target=wasm32-wasi", []),
        ("--target=x86_64-linux-gnu -U__x86_64__", ["-DCMAKE_SYSTEM_PROCESSOR=AMD64"]),  # like MSVC
    ],
)
def test_portable_kernels_are_never_a_silent_fallback(flags, options, tmp_path):
    command = cmake(tmp_path, "Generic", flags, NO_LINKING, *options)
    refused = run(*command)
    assert refused.returncode and "-DBITTRUE_PORTABLE=ON" in refused.stderr
    output(*command, "-DBITTRUE_PORTABLE=ON")
    assert not (X86 | {"simd128"}) & commands(tmp_path).keys()


def test_a_build_by_hand_says_that_it_has_no_simd_kernels():
    command = "cc", "-fsyntax-only", "-Iinclude", "kernels/kernels.c"
    assert "No SIMD kernels" in run(*command, cwd=RUNTIME).stderr
    assert run(*command, "-DBT_PORTABLE", cwd=RUNTIME).stderr == ""


def test_a_universal_macos_build_has_each_architectures_kernels(tmp_path):
    (tmp_path / "lipo").symlink_to(LLVM / "llvm-lipo")
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    options = NO_LINKING, "-DCMAKE_OSX_ARCHITECTURES=x86_64;arm64", f"-DCMAKE_AR={LLVM / 'llvm-ar'}"
    flags = f"--target=x86_64-apple-macos11 -nostdlibinc {HEADERS}"
    output(*cmake(tmp_path, "Darwin", flags, *options, "-DCMAKE_C_FLAGS_RELEASE=-DBT_UNSPECIALIZED"), env=env)
    found = commands(tmp_path)
    for stem in ("kernels", *X86, *ARM):
        output(*found[stem], "-o", tmp_path / f"{stem}.o", env=env, cwd=tmp_path)
    for arch, expected in ("x86_64", X86), ("arm64", ARM):
        symbols = output("llvm-nm", f"--arch={arch}", *tmp_path.glob("*.o"))
        for kind in ("U", "[DS]"):  # those that the table lists, and those that are there
            assert set(re.findall(rf" {kind} _bt_(\w+)", symbols)) & (X86 | ARM) == expected


def test_android_libraries_suit_16_kb_pages(tmp_path):
    options = NO_LINKING, "-DBUILD_SHARED_LIBS=ON", "-DCMAKE_SHARED_LINKER_FLAGS=-fuse-ld=lld -nostdlib"
    output(*cmake(tmp_path, "Linux", f"--target=aarch64-linux-android24 {HEADERS}", *options))
    assert commands(tmp_path).keys() >= ARM
    link = shlex.split((tmp_path / "CMakeFiles/bittrue.dir/link.txt").read_text())
    (tmp_path / "probe.c").write_text("int f(void) { return 1; }\n")
    output(*(x for x in link if not x.endswith((".o", "-lm"))), "probe.c", "-o", "probe.so", cwd=tmp_path)
    segments = output("llvm-readelf", "-l", tmp_path / "probe.so")
    assert set(re.findall(r"LOAD .* (\w+)\n", segments)) == {"0x4000"}


def test_clang_for_armv7_loads_a_model_and_gives_its_bytes(tmp_path):
    flags = "--target=arm-linux-gnueabihf -march=armv7-a -mfpu=neon"
    output(*cmake(tmp_path, "Linux", flags, "-DCMAKE_EXE_LINKER_FLAGS=-static"))
    output("cmake", "--build", tmp_path, "--target", "bittrue-run")
    released = RUNTIME.parent / "tests/compatibility/v1"
    np.load(released / "image.npy").tofile(tmp_path / "in")
    output("qemu-arm", "bittrue-run", released / "fp32.btm", "-i", "in", "-o", "scores=out", cwd=tmp_path)
    assert (tmp_path / "out").read_bytes() == np.load(released / "fp32.npz")["scores"].tobytes()
