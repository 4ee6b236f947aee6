"""State that a runner keeps, on every engine."""

import importlib.util
import runpy
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import parse
from streams import STATE, by_hand, frames, recurrent, streamed
from tiny import cli

import bittrue
from bittrue import BittrueError, NotFiniteError, Runner, RunTimeoutError
from bittrue.core.state import Form, likely_pairs
from bittrue.engines.native import isas

X = frames(12)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return recurrent(tmp_path_factory.mktemp("state") / "m.onnx")


@pytest.fixture(scope="module")
def artifact(model):
    return bittrue.compile(model, state=STATE).save(model.with_suffix(".btm"))


@pytest.fixture(params=["native", "simulator", "onnxruntime", "remote"])
def runner(request, model, artifact):
    if request.param == "remote":
        options = {"via": shlex.quote(str(request.getfixturevalue("build") / "bittrue-run"))}
    else:
        options = {"state": STATE} if request.param == "onnxruntime" else {}
    with Runner(model if "state" in options else artifact, request.param, **options) as opened:
        yield opened


def test_state_starts_at_zero_is_hidden_and_is_reset(runner):
    names = [[info.name for info in side] for side in (runner.inputs, runner.outputs, runner.states)]
    assert names == [["x"], ["y"], ["h", "sum"]]
    first = streamed(runner, X)
    np.testing.assert_allclose(first, by_hand(X), atol=1e-5)
    runner.reset()
    assert not any(map(np.any, runner.read_state().values()))
    assert streamed(runner, X).tobytes() == first.tobytes()


def test_a_restored_state_continues_with_the_same_bytes(runner):
    streamed(runner, X[:5])
    saved, rest = runner.read_state(), streamed(runner, X[5:])
    runner.restore_state(dict(reversed(saved.items())))
    saved["h"][...] = 9  # the runner has its own copy
    assert streamed(runner, X[5:]).tobytes() == rest.tobytes()
    for wrong, cause in [
        ({"h": saved["h"]}, r"state is \['h', 'sum'\]"),
        (saved | {"h": saved["sum"]}, "'h' has shape"),
        (saved | {"h": saved["h"] * np.inf}, "state 'h' would hold NaN"),
    ]:
        with pytest.raises(BittrueError, match=cause):
            runner.restore_state(wrong)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_frame_that_is_not_finite_is_refused_and_leaves_no_trace(runner, value):
    before, bad = streamed(runner, X[:5]), X[5].copy()
    bad[0, -1] = value
    with pytest.raises(NotFiniteError, match="input 'x' holds NaN or infinity"):
        runner.run({"x": bad})
    after = streamed(runner, X[5:])
    runner.reset()
    assert np.concatenate([before, after]).tobytes() == streamed(runner, X).tobytes()


@pytest.mark.parametrize("engine", ["native", "simulator"])
@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_state_that_would_overflow_stays_as_it_was(tmp_path, engine, kind, dtype):
    text = f"({kind}[3] x, {kind}[3] s) => ({kind}[3] y, {kind}[3] t) {{ t = Add(x, s) y = Neg(s) }}"
    onnx.save(parse(text), tmp_path / "m.onnx")
    runner, most = Runner(tmp_path / "m.onnx", engine, state={"t": "s"}), np.finfo(dtype).max
    runner.run({"x": dtype([1, 2, most])})
    with pytest.raises(NotFiniteError, match="state 's' would hold NaN or infinity"):
        runner.run({"x": dtype([1, 2, most])})
    assert runner.read_state()["s"].tolist() == [1, 2, most]


@pytest.mark.parametrize("engine", ["native", "simulator"])
def test_a_run_that_times_out_leaves_the_state(artifact, engine):
    runner = Runner(artifact, engine)
    streamed(runner, X[:3])
    before = runner.read_state()
    with pytest.raises(RunTimeoutError):
        runner.run({"x": X[3]}, timeout=1e-9)
    np.testing.assert_equal(runner.read_state(), before)


def test_interleaved_streams_equal_those_run_alone_on_every_kernel_set(artifact):
    other, simulator = frames(12, seed=1), Runner(artifact, "simulator")
    alone = [streamed(Runner(artifact, "simulator"), other), streamed(simulator, X)]
    for isa in isas():
        first = Runner(artifact, isa=isa)
        results = [first.run({"x": other[0]})["y"]]
        second = first.clone()
        pairs = [
            (second.run({"x": x})["y"], first.run({"x": o})["y"]) for x, o in zip(X, other[1:], strict=False)
        ]
        assert np.array(results + [pair[1] for pair in pairs]).tobytes() == alone[0].tobytes()
        assert np.array([pair[0] for pair in pairs]).tobytes() == alone[1][:-1].tobytes()
        second.run({"x": X[-1]})
        np.testing.assert_equal(second.read_state(), simulator.read_state())


def test_a_long_quantized_stream_passes_the_endurance_checks(model, monkeypatch):
    monkeypatch.syspath_prepend(folder := Path(__file__).parents[2] / "benchmarks")
    checks = runpy.run_path(str(folder / "endurance.py"))["checks"]
    quantized = bittrue.compile(model, frames(64), state=STATE, effort="fast")
    found = dict(checks(quantized, [[{"x": x} for x in frames(20, seed)] for seed in (1, 2)], 5000))
    assert len(found) == len(isas()) + 3 and [what for what, holds in found.items() if not holds] == []


def test_only_a_file_with_state_has_version_3(model, artifact):
    assert (artifact.read_bytes()[8], bittrue.compile(model).to_bytes()[8]) == (3, 1)
    assert bittrue.Artifact.load(artifact).to_bytes() == artifact.read_bytes()


def test_the_c_program_runs_a_stream_in_two_parts(artifact, build, tmp_path):
    def tool(arguments):
        command = [build / "bittrue-run", artifact, *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    X[:5].tofile(tmp_path / "a")
    X[5:].tofile(tmp_path / "b")
    assert not tool("-i a -o ya --save-state s --repeat 2") + tool("-i b -o yb --load-state s")
    joined = (tmp_path / "ya").read_bytes() + (tmp_path / "yb").read_bytes()
    assert joined == streamed(Runner(artifact), X).tobytes()
    np.where(np.arange(12)[:, None, None] == 7, np.nan, X).tofile(tmp_path / "nan")
    assert "frame 7: input 'x' holds NaN" in tool("-i nan -o y") and not [
        *tmp_path.glob("y.*"),
        *tmp_path.glob("y"),
    ]
    assert "takes 96 a frame" in tool("-i s -o y")
    assert "It needs 116" in tool("-i a -o y --load-state b")
    assert "is also an input" in tool("-i a --load-state s --save-state s")


@pytest.mark.parametrize("engine", ["native", "onnxruntime"])
@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"h_out": "sum"}, r"'h_out' is float32 \[1, 24\], but 'sum' is float32 \[1, 5\]"),
        ({"h": "h_out"}, "the output comes first. Write --state h_out=h"),
        ({"hn": "h"}, "no output 'hn'"),
        ({"h_out": "c"}, "no input 'c'"),
        ({"y": "sum", "sum_out": "sum"}, "another output feeds 'sum'"),
        (["h_out=h"], "Give a dict"),
    ],
)
def test_a_wrong_pair_is_explained(model, engine, state, cause):
    with pytest.raises(BittrueError, match=cause):
        Runner(model, engine, state=state)


def test_a_pair_of_two_types_is_refused(tmp_path):
    text = "(float[3] x, int32[3] s) => (float[3] y, float[3] t) { t = Cast<to=1>(s) y = Neg(x) }"
    onnx.save(parse(text), tmp_path / "m.onnx")
    with pytest.raises(BittrueError, match=r"'t' is float32 \[3\], but 's' is int32 \[3\]"):
        bittrue.compile(tmp_path / "m.onnx", state={"t": "s"})


def test_likely_pairs_are_suggested_once(model, tmp_path):
    hint = "--state sum_out=sum --state h_out=h"
    for arguments in (["inspect", model], ["compile", model, "-o", tmp_path / "m.btm"]):
        assert " ".join(cli(*arguments).output.split()).count(hint) == 1
        shown = cli(*arguments, *hint.split()).output
        assert "--state" not in shown and "fed by h_out" in shown


@pytest.mark.parametrize(
    ("inputs", "outputs", "expected"),
    [
        ("input h0 c0", "output cn hn", {"cn": "c0", "hn": "h0"}),
        (
            "mix a_cache b_cache",
            "enh b_cache_out a_cache_out",
            {"b_cache_out": "b_cache", "a_cache_out": "a_cache"},
        ),
        ("state x", "stateN y", {"stateN": "state"}),
        ("input", "output", {}),
        ("left right", "sum", {}),
    ],
)
def test_pairs_are_found_by_name_among_ports_of_one_shape(inputs, outputs, expected):
    sides = (dict.fromkeys(side.split(), Form("float32", (1, None))) for side in (inputs, outputs))
    assert likely_pairs(*sides) == expected


def test_the_quick_call_checks_as_the_general_one_does(artifact):
    runner = Runner(artifact)
    for feeds, cause in [
        ({"x": X[0], "h": X[0]}, "inputs are"),
        ({"X": X[0]}, "inputs are"),
        ({"x": X[0, 0]}, "has shape"),
        ({"x": np.float64(X[0])}, "is float32"),
        ({"x": X[0].astype(">f4")}, "is float32"),
    ]:
        with pytest.raises(BittrueError, match=cause):
            runner.run(feeds)
    y = np.zeros((1, 5), np.float32)
    for out, cause in [
        (X[0, :, :5], "overlaps"),
        (np.broadcast_to(y, y.shape), "read-only"),
        (y[0], "has shape"),
    ]:
        with pytest.raises(BittrueError, match=cause):
            runner.run({"x": X[0]}, {"y": out})
    assert runner.clone().run({"x": X[0]}, {"y": y})["y"] is y
    np.testing.assert_allclose(y, by_hand(X[:1])[0], atol=1e-5)
    strided = np.repeat(X, 2, axis=2)[..., ::2]
    assert streamed(runner, strided).tobytes() == streamed(Runner(artifact, all_tensors=True), X).tobytes()
    runner.close()
    for call in (lambda: runner.run({"x": X[0]}), runner.reset, runner.read_state):
        with pytest.raises(BittrueError, match="closed"):
            call()


@pytest.mark.parametrize("engine", ["native", "simulator"])
def test_no_pairs_leave_an_artifacts_state_alone(artifact, engine):
    np.testing.assert_allclose(streamed(Runner(artifact, engine, state={}), X), by_hand(X), atol=1e-5)


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_other_engines_keep_the_pairs_that_a_file_remembers(model, engine, tmp_path):
    if engine == "openvino" and not importlib.util.find_spec(engine):
        pytest.skip("needs OpenVINO")
    bittrue.quantize(model, state=STATE).save(saved := tmp_path / "q.onnx")
    np.testing.assert_allclose(streamed(Runner(saved, engine), X), by_hand(X), atol=1e-5)
    assert len(Runner(saved, engine, state={}).inputs) == 3


def test_a_model_with_state_knows_its_tables(tmp_path):
    text = """(int64[1] ids, float[1,4] h) => (float[1,4] y, float[1,4] g) {
        row = Gather(table, ids)  g = Add(row, h)  y = Tanh(g) }"""
    onnx.save(parse(text, table=(7, 4)), path := tmp_path / "m.onnx")
    assert Runner(path, state={"g": "h"}).tables == {"ids": 7}
