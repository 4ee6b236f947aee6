"""The host's flush-to-zero and rounding mode change no result, and are left as they were."""

import contextlib
import ctypes
import platform
import struct

import numpy as np
import pytest
from graphs import parse
from programs import artifact_of, port

import bittrue
from bittrue.program.ops import Function, Map, steps_of

LIBM = ctypes.CDLL(None)
# Where glibc's fenv_t has the control register, and each mode's bits in it.
OFFSET, MODES = {
    "x86_64": (28, {"flush": 0x8040, "down": 0x2000, "up": 0x4000, "to zero": 0x6000}),
    "aarch64": (0, {"flush": 1 << 24, "down": 2 << 22, "up": 1 << 22, "to zero": 3 << 22}),
}.get(platform.machine(), (0, {}))
modes = pytest.mark.parametrize("mode", MODES)
RANDOM = np.random.default_rng(0)


def sensitive():
    return (np.arange(1, 99, dtype=np.uint32).view(np.float32) * np.float32(0.3)).tobytes()


@contextlib.contextmanager
def host_sets(mode):
    usual, saved, changed = sensitive(), *(ctypes.create_string_buffer(256) for _ in range(2))
    LIBM.fegetenv(saved)
    LIBM.fegetenv(changed)
    struct.pack_into("I", changed, OFFSET, struct.unpack_from("I", saved, OFFSET)[0] | MODES[mode])
    LIBM.fesetenv(changed)
    try:
        with np.errstate(under="ignore"):
            before = sensitive()
            yield
            assert sensitive() == before != usual
    finally:
        LIBM.fesetenv(saved)


@modes
@pytest.mark.parametrize(("engine", "threads"), [("simulator", 1), ("native", 1), ("native", 3)])
def test_a_run(mode, engine, threads):
    """Subnormal inputs, scales and products, in a layer that threads share."""
    a, b = RANDOM.normal(0, 1, 200_000).astype(np.float32), RANDOM.integers(0, 256, 200_000, np.uint8)
    views = [port("a", a.shape, np.float32), port("b", b.shape, np.uint8, 3e-41)]
    artifact = artifact_of(
        Map("map", port("y", a.shape, np.float32), steps_of([(Function.MUL, (0, 1))]), views)
    )
    expected = (a * (b * np.float32(3e-41))).tobytes()
    with host_sets(mode), bittrue.Runner(artifact, engine, threads=threads) as runner:
        assert {runner.run({"a": a, "b": b})["y"].tobytes() for _ in range(threads * 3)} == {expected}


@pytest.fixture(scope="module")
def compiled():
    """A model with constants to fold, weights to round and a table to fill; samples; and its artifact."""
    text = """(float[1,3,8,8] x) => (float[1,3,8,8] y, float[1,3,8,8] small) {
        c = Conv(x, w) t = Tanh(c) y = Conv(t, w) third = Div(tiny, three) small = Mul(x, third) }"""
    model = parse(text, w=(3, 3, 1, 1), tiny=np.float32(1e-38), three=np.float32(3))
    samples = RANDOM.normal(0, 1, (4, 3, 8, 8)).astype(np.float32)
    return model, samples, bittrue.compile(model, samples, effort="fast")


@modes
def test_compiling_and_verifying(mode, compiled):
    model, samples, artifact = compiled
    feeds, content = {"x": samples[:1]}, artifact.to_bytes()
    expected = bittrue.Runner(artifact, all_tensors=True).run(feeds)
    assert expected["small"].any()
    with host_sets(mode):
        assert bittrue.compile(model, samples, effort="fast").to_bytes() == content
        assert bittrue.verify(artifact, samples[:1]).ok
        actual = bittrue.Runner(artifact, all_tensors=True).run(feeds)
    assert {n: x.tobytes() for n, x in actual.items()} == {n: x.tobytes() for n, x in expected.items()}


@modes
def test_a_runner_that_compiles_its_model(mode, compiled, tmp_path):
    model, samples, _ = compiled
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    expected = bittrue.Runner(path, "native").run({"x": samples[:1]})
    with host_sets(mode):
        actual = bittrue.Runner(path, "native").run({"x": samples[:1]})
    assert {n: x.tobytes() for n, x in actual.items()} == {n: x.tobytes() for n, x in expected.items()}
