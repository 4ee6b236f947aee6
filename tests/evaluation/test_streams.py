"""Whole streams through every command, beside the float model with its own state."""

import numpy as np
import onnx
import pytest
from graphs import parse, sqnr
from streams import STATE, by_hand, frames, recurrent, streamed
from tiny import cli, cli_json

import bittrue
from bittrue import BittrueError

LENGTHS = (60, 45, 80)
STREAMS = [frames(count, seed) for seed, count in enumerate(LENGTHS)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    (folder / "data").mkdir()
    for index, stream in enumerate(STREAMS):
        np.save(folder / "data" / f"{index}.npy", stream)
    bittrue.compile(recurrent(folder / "m.onnx"), state=STATE).save(folder / "m.btm")
    return folder


@pytest.fixture(scope="module")
def summing(tmp_path_factory):
    """Inputs that recur are rounded alike each time, and a running sum keeps each error."""
    text = """(float[1,16] x, float[1,16] s) => (float[1,16] y, float[1,16] t) {
        a = MatMul(x, W)  t = Add(s, a)  y = Tanh(t) }"""
    path = tmp_path_factory.mktemp("summing") / "m.onnx"
    onnx.save(parse(text, W=np.float32(np.eye(16) + np.eye(16, k=1) * 0.3)), path)
    random = np.random.default_rng(0)
    beats = [
        random.uniform(0.5, 1, (1, 1, 16)) * np.resize([1, 1, -2, 0.3, -0.3], 300)[:, None, None]
        for _ in range(6)
    ]
    return path, list(map(np.float32, beats))


@pytest.mark.parametrize("workers", [1, 3])
def test_run_starts_each_stream_from_zero(folder, workers):
    result = bittrue.run(folder / "m.btm", folder / "data", workers=workers)
    assert tuple(result.streams) == LENGTHS
    np.testing.assert_allclose(result.tensors["y"], np.concatenate([*map(by_hand, STREAMS)])[:, 0], atol=1e-5)
    assert bittrue.run(folder / "m.btm", STREAMS, limit=2).streams == [60, 45]


def test_verify_and_bench_stream(folder):
    assert cli_json("verify", folder / "m.btm", "--input", folder / "data", "--limit", 2)["samples"] == 105
    expected = {"y": np.concatenate([by_hand(stream[:6]) for stream in STREAMS])}
    short = [stream[:6] for stream in STREAMS]
    assert bittrue.verify(
        folder / "m.btm", short, reference=expected, tolerance=bittrue.Tolerance(min_sqnr=90)
    ).ok
    assert bittrue.bench(folder / "m.btm", folder / "data", repeat=200, workers=2).median_ms > 0
    with pytest.raises(BittrueError, match="has state"):
        bittrue.predict(folder / "m.btm", folder / "data")


def test_calibration_sees_the_states_of_real_streams(folder):
    result = bittrue.quantize(
        folder / "m.onnx", folder / "data", state=STATE, effort="fast", precision="int8"
    )
    runner = bittrue.Runner(bittrue.compile(result), all_tensors=True)
    scales = [info.scale for info in runner.tensors if info.scale and info.name.startswith("h")]
    assert scales and all(1.8 < 255 * scale <= 2 for scale in scales)  # a Tanh's range, and not that of zeros
    assert [info.name for info in runner.states] == ["h", "sum"] and list(result.measured.sqnr_db) == ["y"]


def test_one_stream_is_enough_to_calibrate_on(folder):
    result = bittrue.quantize(folder / "m.onnx", STREAMS[2], state=STATE)
    assert result.ok and result.self_check.samples == 80 and result.self_check.held_out == 27


def test_a_model_that_drifts_is_mended_or_fails(summing, tmp_path):
    model, streams = summing
    plain, default = (bittrue.compile(model, streams[:4], state={"t": "s"}, plain=x) for x in (True, False))
    assert not plain.ok and "the streams" in plain.warnings[-1] and default.ok
    truth = streamed(bittrue.Runner(model, state={"t": "s"}), streams[5])
    found = [streamed(bittrue.Runner(artifact), streams[5]) for artifact in (plain, default)]
    assert sqnr(found[0][:3], truth[:3]) > 35 > 25 > sqnr(found[0], truth) and sqnr(found[1], truth) > 30

    result = bittrue.evaluate(plain, streams[5], baseline=model)
    (drift,) = result.drifts
    assert not result.ok and drift.sqnr_db == pytest.approx(sqnr(found[0], truth), abs=0.01)
    assert drift.errors[-1] == pytest.approx(np.sqrt(np.mean((found[0] - truth)[-5:] ** 2)), rel=1e-3)
    assert drift.errors[-1] > 10 * drift.errors[0]
    lenient = bittrue.evaluate(plain, streams[5], baseline=model, min_sqnr=-20)
    assert [check.ok for check in lenient.checks] == [False, True]  # the build's own failure stays
    bittrue.write_report(result, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "Error against time" in page and f'title="frame 295: {drift.errors[-1]:.3g}"' in page


def test_compare_fails_an_error_that_comes_late(folder, tmp_path):
    result = bittrue.run(folder / "m.btm", STREAMS[2], tmp_path / "a.npz")
    late = result.tensors["y"].copy()
    late[60:] += np.random.default_rng(0).normal(0, 0.2 * late.std(), late[60:].shape)
    assert bittrue.compare({"y": late}, result.tensors).ok
    check = bittrue.compare({"y": late}, tmp_path / "a.npz").tensors[0]
    assert check.status == "FAIL" and "it drifts" in check.note


def test_eval_scores_a_label_for_each_frame(folder, tmp_path):
    labels = by_hand(STREAMS[0]).argmax(-1).ravel()
    labels[:6] = (labels[:6] + 1) % 5
    np.savez(tmp_path / "s.npz", x=STREAMS[0], labels=labels)
    summary = cli_json("eval", folder / "m.btm", tmp_path / "s.npz", "--baseline", folder / "m.onnx")
    assert (summary["value"], summary["drop"], summary["agreement"]) == (0.9, 0, 1)
    assert "90.00%" in cli("eval", folder / "m.btm", tmp_path / "s.npz").output
    assert "has no labels" in cli("eval", folder / "m.btm", folder / "data", status=2).output


def test_a_streams_own_label_is_for_its_last_frame(folder):
    last = [by_hand(stream)[-1].argmax() for stream in STREAMS]
    (folder / "list.txt").write_text(
        f"data/0.npy {last[0]}\ndata/1.npy {last[1]}\ndata/2.npy {(last[2] + 1) % 5}\n"
    )
    result = bittrue.evaluate(folder / "m.btm", folder / "list.txt", baseline=folder / "m.onnx")
    assert (result.metric, result.value, result.baseline.value) == ("top-1 of streams", 2 / 3, 2 / 3)


def test_deploy_streams(folder, summing, tmp_path):
    flags = [f"--state={output}={input}" for output, input in STATE.items()]
    data = [
        "--calib",
        folder / "data",
        "--eval",
        folder / "data" / "1.npy",
        "-o",
        tmp_path,
        "--precision=int8",
    ]
    summary = cli_json("deploy", folder / "m.onnx", *flags, *data)
    assert summary["warnings"] == ["1 of the 1 evaluation streams were also calibration streams."]
    assert summary["verify"]["samples"] == 45 and 25 < summary["eval"]["drift"][0]["sqnr_db"] < 100
    assert "Error against time" in (tmp_path / "report.html").read_text()

    model, streams = summing  # calibrated on streams that are too short to show the drift
    options = {"evaluation": streams[0], "state": {"t": "s"}, "plain": True}
    result = bittrue.deploy(model, [x[:3] for x in streams], tmp_path, **options)
    assert result.quantized.self_check.after.state == "near"
    assert not result.ok and "the streams" in result.verdict
    assert any("too few to show whether an error grows" in warning for warning in result.warnings)


def test_a_model_with_state_and_plans_is_held_against_onnx_runtime(tmp_path):
    text = """(float[1,n,4] x, float[1,4] h) => (float[1,4] y, float[1,4] g) {
        s = ReduceMean<keepdims=0>(x, one)  t = Add(s, h)  g = Tanh(t)  y = MatMul(g, w) }"""
    onnx.save(parse(text, w=(4, 4), one=np.int64([1])), model := tmp_path / "m.onnx")
    streams = list(np.random.default_rng(0).standard_normal((2, 6, 1, 8, 4), np.float32))
    result = bittrue.deploy(model, streams, tmp_path / "out", dims={"n": [4, 8]}, state={"g": "h"})
    assert result.ok and not any("not compared" in warning for warning in result.warnings)


def test_a_baseline_cannot_have_its_own_recipe(folder):
    flags = "--baseline", folder / "m.onnx", "--baseline-preprocess", "pixels"
    assert "same frames" in cli("eval", folder / "m.btm", folder / "data", *flags, status=2).output


def test_a_stream_of_choices_fails_if_they_change(tmp_path):
    text = """(float[1,24] x, float[1,24] h) => (int64[1] y, float[1,24] g) {
        a = Mul(x, sign)  g = Add(a, h)  y = ArgMax<axis=1, keepdims=0>(g) }"""
    for name, sign in ("good", 1), ("bad", -1):
        onnx.save(parse(text, sign=np.float32(sign)), tmp_path / f"{name}.onnx")
    options = {"baseline": tmp_path / "good.onnx", "state": {"g": "h"}}
    assert bittrue.evaluate(tmp_path / "good.onnx", STREAMS[0], **options).ok
    bad = bittrue.evaluate(tmp_path / "bad.onnx", STREAMS[0], **options)
    assert not bad.ok and "100.0% of 'y' changed" in bad.verdict
