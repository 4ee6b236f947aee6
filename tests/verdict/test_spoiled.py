"""A spoiled model is repaired, or fails. Each result is checked in ONNX Runtime, on fresh samples."""

import json

import graphs
import numpy as np
import onnx
import pytest
import quantized
import tiny
from tiny import cli, cli_json

import bittrue

F = np.float32


def normal(*shape, seed=0, scale=1.0):
    return F(np.random.default_rng(seed).standard_normal(shape) * scale)


def saved(folder, model):
    onnx.save(model, path := folder / "model.onnx")
    return path


def ran(artifact, data):
    runner = bittrue.Runner(artifact)
    return np.concatenate([next(iter(runner.run({"x": x[None]}).values())) for x in data])


def two_layers(outputs=10, **more):
    return graphs.parse(
        f"(float[1,32] x) => (float[1,{outputs}] y) {{ a = Gemm(x, w1)\n r = Relu(a)\n y = Gemm(r, w2, b) }}",
        **{"w1": normal(32, 64, scale=0.2), "w2": normal(64, outputs, seed=1, scale=0.2)}
        | {"b": np.zeros(outputs, F)}
        | more,
    )


def test_quiet_samples_keep_their_answers(tmp_path):
    model, data = two_layers(), normal(200, 32, seed=2)
    data[1::2] /= 100
    result = bittrue.deploy(saved(tmp_path, model), data, tmp_path / "out")
    fresh = normal(300, 32, seed=3, scale=0.01)
    changed = ran(result.artifact, fresh).argmax(1) != quantized.outputs(model, fresh).argmax(1)
    assert result.ok
    assert changed.mean() < 0.03


@pytest.mark.parametrize("width", [1, 4])
def test_a_regression_is_judged_by_what_varies(tmp_path, width):
    """Its inputs, and so its hidden layer, have a large constant part, which takes up int8's range."""
    model, data = two_layers(width), 100 + normal(240, 32, seed=2)
    result = bittrue.deploy(saved(tmp_path, model), data[:200], tmp_path / "out")
    expected = quantized.outputs(model, data[200:])
    error = ran(result.artifact, data[200:]) - expected
    assert result.ok
    assert np.sqrt(np.mean(error**2)) < 0.3 * expected.std(axis=0).max()


def test_samples_that_no_task_explains_can_fail_a_build(tmp_path):
    model = graphs.parse("(float[1,3,8,8] x) => (float[1,4,8,8] y) { y = Conv(x, w) }", w=(4, 3, 1, 1))
    np.save(calibration := tmp_path / "calibration.npy", normal(40, 3, 8, 8))
    for name, scale, status in (("alike", 1, 0), ("louder", 6, 1), ("quieter", 0.01, 1)):
        np.save(unseen := tmp_path / f"{name}.npy", normal(20, 3, 8, 8, seed=1, scale=scale))
        command = ("deploy", saved(tmp_path, model), "--calib", calibration, "--eval", unseen)
        assert cli_json(*command, "-o", tmp_path / name, status=status)["ok"] == (not status)


def test_every_listed_size_is_calibrated(tmp_path):
    """A mean of 16 steps spreads far more widely than one of 512."""
    model = graphs.parse(
        """(float[1,4,time] x) => (float[1,6] y) {
        c = Conv(x, w)\n t = Tanh(c)\n m = ReduceMean<keepdims=0>(t, axes)\n y = Gemm(m, v) }""",
        w=(16, 4, 1),
        v=(16, 6),
        axes=np.int64([2]),
    )
    result = bittrue.deploy(
        saved(tmp_path, model), normal(40, 4, 512), tmp_path / "out", dims={"time": [16, 512]}
    )
    assert result.ok
    for length in (16, 512):
        fresh = normal(20, 4, length, seed=1)
        assert graphs.sqnr(ran(result.artifact, fresh), quantized.outputs(model, fresh)) > 16


def test_what_a_logarithm_reads_serves_samples_quieter_than_any_seen(tmp_path):
    window, steps, classes = 64, np.arange(256), 4
    angles = 2 * np.pi * np.outer(np.arange(32), np.arange(window)) / window
    bank = np.kron(np.eye(classes), np.ones(8))
    model = graphs.parse(
        f"""(float[1,1,256] x) => (float[1,{classes}] y) {{
        re = Conv<strides=[32]>(x, cos)\n im = Conv<strides=[32]>(x, sin)
        a = Mul(re, re)\n b = Mul(im, im)\n power = Add(a, b)
        mel = Conv(power, bank)\n lifted = Add(mel, tiny)\n log = Log(lifted)
        mean = ReduceMean<keepdims=0>(log, axes)\n y = Gemm(mean, w) }}""",
        cos=F(np.cos(angles) * np.hanning(window))[:, None],
        sin=F(np.sin(angles) * np.hanning(window))[:, None],
        bank=F(bank)[..., None],
        tiny=F(1e-6),
        axes=np.int64([2]),
        w=F(np.eye(classes) - 1 / classes),
    )

    def tones(amplitudes):
        labels = np.arange(len(amplitudes)) % classes
        waves = np.sin(2 * np.pi * np.outer(8 * labels + 4, steps) / window)
        return F(amplitudes[:, None] * (waves + normal(*waves.shape, scale=0.05)))[:, None], labels

    result = bittrue.deploy(saved(tmp_path, model), tones(np.linspace(0.1, 0.8, 48))[0], tmp_path / "out")
    quiet, labels = tones(np.full(20, 0.03))
    assert result.ok
    assert (ran(result.artifact, quiet).argmax(1) == labels).all()


def test_a_stream_of_changed_choices_fails(tmp_path):
    def stream(name, seed):
        model = graphs.parse(
            """(float[1,8] x, float[1,8] h) => (int64[1] y, float[1,8] next) {
            a = Gemm(x, w)\n sum = Add(a, h)\n next = Tanh(sum)\n y = ArgMax<axis=1, keepdims=0>(next) }""",
            w=normal(8, 8, seed=seed, scale=0.3),
        )
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    np.save(frames := tmp_path / "frames.npy", normal(200, 8))
    cli("compile", stream("a.onnx", 0), "--state", "next=h", "-o", artifact := tmp_path / "a.btm")
    cli("eval", artifact, frames, "--baseline", tmp_path / "a.onnx")
    assert "FAIL" in cli("eval", artifact, frames, "--baseline", stream("b.onnx", 1), status=1).stdout


@pytest.fixture
def spoiled(tmp_path):
    """Arguments with which int8 cannot tell the samples apart, and may not be left."""
    np.save(data := tmp_path / "data.npy", 3000 + normal(60, 32))
    return saved(tmp_path, two_layers(1)), "--calib", data, "--layer-precision", "*=int8"


def test_a_failure_travels_with_the_file(tmp_path, spoiled):
    data, qdq, artifact = spoiled[2], tmp_path / "q.onnx", tmp_path / "q.btm"
    cli("quantize", *spoiled, "-o", qdq, status=1)
    for command in (
        ("compile", qdq, "-o", artifact),
        ("deploy", qdq, "--eval", data, "-o", tmp_path / "out"),
        ("quantize", qdq, "--calib", data, "-o", tmp_path / "again.onnx"),
        ("verify", artifact, "--input", data),
    ):
        assert "failed its check" in " ".join(cli(*command, status=1).stdout.split())
    assert "failed its check" in cli_json("inspect", artifact)["warnings"][0]
    assert "failed its check" in cli("embed", artifact, "-o", tmp_path / "c", status=2).stderr
    assert not bittrue.compile(qdq).ok


def test_a_failed_build_never_replaces_one_that_passed(tmp_path, spoiled):
    out, good = tmp_path / "out", (*spoiled[:3], "--precision", "fp32")
    cli("deploy", *good, "-o", out)
    cli("compile", *good, "-o", out / "other.btm")
    cli("quantize", *good, "-o", out / "other.onnx")
    before = {path: path.read_bytes() for path in out.iterdir()}
    cli("deploy", *spoiled, "-o", out, status=1)
    cli("compile", *spoiled, "-o", out / "other.btm", status=1)
    cli("quantize", *spoiled, "-o", out / "other.onnx", status=1)
    with pytest.raises(bittrue.BittrueError, match="holds a good build"):
        bittrue.compile(spoiled[0], calibration=spoiled[2], layer_precision={"*": "int8"}).save(
            out / "other.btm"
        )
    assert {path: path.read_bytes() for path in before} == before
    assert not json.loads((out / "failed" / "summary.json").read_text())["ok"]
    assert {path.name for path in out.glob("*.failed.*")} == {"other.failed.btm", "other.failed.onnx"}


def test_a_long_run_names_its_stages_where_there_is_no_terminal(tmp_path):
    t = tiny.make(tmp_path)
    shown = cli("deploy", t.model, "--calib", t.npz, "-o", tmp_path / "out").stderr
    places = [shown.index(stage) for stage in ("Calibrating", "Quantizing", "Compiling", "Verifying")]
    assert places == sorted(places)
