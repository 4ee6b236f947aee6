"""Built by hand with any flags, the runtime gives the simulator's bytes, or refuses to build or to load.

These take a minute and need Clang and AVX2, so .ci/device runs them, and `make test` does not.
"""

import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest
from compatibility import kept
from programs import SPECIAL, artifact_of, port

from bittrue import BittrueError, Runner
from bittrue.program.ops import Function, Map, steps_of

RUNTIME = Path(__file__).parents[1]
RELEASED = RUNTIME.parent / "tests" / "compatibility" / "v1"
SOURCES = ["src/**/*.c", "kernels/*.c", "kernels/portable/*.c", "kernels/avx2/*.c", "tools/*.c"]


def compile_with(command, *arguments):
    options = ["-Iinclude", "-Isrc", "-Ikernels", "-D_GNU_SOURCE", "-DBT_AVX2", "-march=native"]
    command = [*command.split(), *options, *arguments]
    return subprocess.run(command, cwd=RUNTIME, capture_output=True, text=True)


def build(command, folder):
    sources = [path for pattern in SOURCES for path in RUNTIME.glob(pattern)]
    result = compile_with(command, *sources, "-lm", "-pthread", "-o", folder / "bittrue-run")
    assert result.returncode == 0, result.stderr
    return str(folder / "bittrue-run")


def cases():
    random = np.random.default_rng(0)
    pairs = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))
    a, b = np.hstack([pairs, random.normal(0, 3, (2, 2000))]).astype(np.float32)
    y, *views = (port(name, a.shape, np.float32) for name in "yab")
    for function in Function:
        steps = steps_of([(function, (0, 1, 0)[: function.arity])])
        yield artifact_of(Map("map", y, steps, views)), {"a": a, "b": b}
    for precision in ("int8", "int16", "bf16", "fp32"):
        yield RELEASED / f"{precision}.btm", {"image": np.load(RELEASED / "image.npy")}


def differences(program):
    found = []
    for artifact, feeds in cases():
        expected = Runner(artifact, "simulator", all_tensors=True).run(feeds, raw=True)
        for isa in ("avx2", "portable"):
            with Runner(artifact, via=program, isa=isa, all_tensors=True) as runner:
                actual = runner.run(feeds, raw=True)
            found += [(isa, name) for name in expected if actual[name].tobytes() != expected[name].tobytes()]
    for path, isa in itertools.product(kept.FILES, ("avx2", "portable")):
        with Runner(path, via=program, isa=isa) as runner:
            found += [(isa, path.stem, name) for name in kept.differences(path, runner)]
    return found


@pytest.mark.parametrize("command", ["gcc -O2", "clang -O2"])
def test_a_compilers_own_contraction_is_undone(command, tmp_path):
    assert differences(build(command, tmp_path)) == []


def test_what_no_macro_shows_is_exact_or_refused_at_load(tmp_path):
    try:
        assert differences(build("clang -O1 -ffp-contract=fast", tmp_path)) == []
    except BittrueError as error:
        assert "do not give exact results" in str(error)


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"{cc} {flag}"
            for cc in ("gcc", "clang")
            for flag in ("-Ofast", "-ffast-math", "-ffinite-math-only")
        ),
        *(
            f"gcc {flag}"
            for flag in ("-funsafe-math-optimizations", "-freciprocal-math", "-fno-signed-zeros")
        ),
    ],
)
def test_what_a_macro_shows_does_not_build_until_the_advice_is_followed(command):
    assert "add -fno-fast-math" in compile_with(command, "-fsyntax-only", "src/load.c").stderr
    assert compile_with(command, "-fno-fast-math", "-fsyntax-only", "src/load.c").returncode == 0
