"""What the commands that run samples have in common."""

import tracemalloc

import numpy as np
import onnx
import pytest
import tiny
from graphs import parse

import bittrue


@pytest.mark.parametrize("command", ["run", "predict", "bench", "export", "evaluate"])
def test_every_command_warns_of_a_build_that_failed_its_check(tmp_path, command):
    t = tiny.make(tmp_path, count=4)
    output = [tmp_path / "out"] if command == "export" else []
    artifact = bittrue.compile(t.model)
    for failures in [], ["it lost 40 points."]:
        artifact.select().facts = {**artifact.select().facts, "verdict": {"failures": failures}}
        folder = [path.with_name(f"out{len(failures)}") for path in output]
        data = None if command == "bench" else t.npz
        warnings = getattr(bittrue, command)(artifact, data, *folder).warnings
        assert sum("failed its check" in text and "40 points" in text for text in warnings) == len(failures)


def test_eval_holds_little_of_a_long_stream_and_needs_no_task(tmp_path):
    text = """(float[1,1] x, float[1,64,64] s) => (float[1,64,64] y, float[1,64,64] t) {
        t = Add(s, x)  y = Mul(t, gain) }"""
    for name, gain in ("model", 1.001), ("float", 1):
        onnx.save(parse(text, gain=np.float32(gain)), tmp_path / f"{name}.onnx")
    stream = np.random.default_rng(0).standard_normal((3000, 1, 1), np.float32)
    options = {"baseline": tmp_path / "float.onnx", "state": {"t": "s"}, "workers": 1}
    bittrue.evaluate(tmp_path / "model.onnx", stream[:2], **options)  # for its imports
    tracemalloc.start()
    try:
        result = bittrue.evaluate(tmp_path / "model.onnx", stream, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 80e6  # the outputs of both take 98 MB
    assert (result.ok, result.samples, result.value, result.agreement) == (True, 3000, None, None)
    assert result.drifts[0].sqnr_db == pytest.approx(60, abs=0.01)
    bittrue.write_report(result, tmp_path / "r.html")
    assert "Error against time" in (tmp_path / "r.html").read_text()
