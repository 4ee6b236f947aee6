import json

import numpy as np
import onnx
import pytest
import tiny
from onnx import helper
from tiny import cli, cli_json

import bittrue
from bittrue.engines.native import NativeEngine


@pytest.fixture
def t(tmp_path):
    return tiny.make(tmp_path)


def command(t, *more):
    return (
        "deploy",
        t.model,
        "--calib",
        t.folder / "images",
        "--preprocess",
        t.recipe,
        "-o",
        t.folder / "out",
        *more,
    )


def test_deploy_leaves_files_that_give_the_figures_it_printed(t):
    printed = cli(*command(t, "--eval", t.list)).stdout
    out = t.folder / "out"
    assert {path.name for path in out.iterdir()} == {
        "model.qdq.onnx",
        "model.btm",
        "summary.json",
        "report.html",
    }
    summary = json.loads((out / "summary.json").read_text())
    assert summary["eval"]["baseline"]["top1"] == t.top1
    assert summary["eval"]["top1"] == bittrue.evaluate(out / "model.btm", t.list).top1
    assert summary["size_bytes"] == (out / "model.btm").stat().st_size
    assert abs(bittrue.evaluate(out / "model.qdq.onnx", t.list).top1 - t.top1) < 0.1
    for text in (
        f"{t.top1:.2%}",
        "agree byte for byte",
        "30 of the 30 evaluation samples were also calibration",
    ):
        assert text in printed
    assert len(printed.splitlines()) < 24


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("report.html", "<title>My report on bittrue</title>"),
        ("report.samples.html", "<p>Mine"),
        ("summary.json", '{"files": {"summary": "summary.json"}}'),
        ("summary.json", "[1]"),
        ("model.qdq.onnx", "from another quantizer"),
        ("model.btm", "notes"),
    ],
)
def test_deploy_replaces_no_file_of_another_s(t, name, content):
    (out := t.folder / "out").mkdir()
    (out / name).write_text(content)
    assert f"{name} exists, and bittrue did not write it" in cli(*command(t), status=2).stderr
    assert {path.name: path.read_text() for path in out.iterdir()} == {name: content}


def test_deploy_replaces_its_own_files_in_the_current_folder(t, monkeypatch):
    monkeypatch.chdir(t.folder)
    (t.folder / "other.onnx").write_bytes(t.model.read_bytes())
    for model in ("model.onnx", "model.onnx", "other.onnx", "model.onnx"):
        cli("deploy", model, "--calib", t.npz, "--effort", "fast", "-o", ".")
    (t.folder / "report.html").write_text("Mine, now")
    assert "report.html" in cli("deploy", "model.onnx", "--calib", t.npz, "-o", ".", status=2).stderr


def test_deploy_fails_if_the_runtime_and_the_simulator_disagree(t, monkeypatch):
    honest = NativeEngine.run

    def faulty(*args, **kwargs):
        results = honest(*args, **kwargs)
        return results | {"scores": np.nextafter(results["scores"], np.float32(99))}

    monkeypatch.setattr(NativeEngine, "run", faulty)
    summary = cli_json(*command(t), status=1)
    assert not summary["verified"]
    assert "'scores'" in summary["verdict"]


def test_a_model_that_is_no_classifier_is_judged_by_its_outputs(t):
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"])]
    weights = np.random.default_rng(0).normal(size=(4, 3, 1, 1))
    model = tiny.save_model(
        t.folder / "conv.onnx", nodes, {"x": [1, 3, 8, 8]}, {"y": [1, 4, 8, 8]}, w=weights
    )
    result = bittrue.deploy(model, t.x[:20], t.folder / "out", evaluation=t.x[20:])
    assert result.ok
    assert result.evaluation is None
    assert "SQNR of y" in result.files["report"].read_text("utf-8")
    assert 25 < result.errors[-1].sqnr_db < 60


def test_the_float_size_counts_weights_in_other_files(t):
    onnx.save(onnx.load(t.model), t.model, save_as_external_data=True, location="weights")
    expected = t.model.stat().st_size + (t.folder / "weights").stat().st_size
    assert cli_json(*command(t))["float_bytes"] == expected
    assert cli_json("inspect", t.model)["file_bytes"] == expected


@pytest.mark.parametrize(
    ("calibrated", "evaluated", "ranges"),
    [
        ((0, 255), (0, 1), "calibrated for 0 to 255, but in the data it runs from 0 to 1."),
        ((0, 1), (0, 255), "calibrated for 0 to 1, but in the data it runs from 0 to 255."),
        ((0, 1), (-1, 1), "calibrated for 0 to 1, but in the data it runs from -1 to 1."),
        ((0, 255), (20, 230), None),
    ],
)
def test_samples_on_another_scale_are_named(t, calibrated, evaluated, ranges):
    pixels = np.float32(t.pixels).transpose(0, 3, 1, 2) / 255
    first, second = (low + (high - low) * pixels for low, high in (calibrated, evaluated))
    deployed = bittrue.deploy(t.model, first[:20], t.folder / "out", evaluation=second[20:], effort="fast")
    again = bittrue.evaluate(deployed.files["artifact"], second, labels=t.labels, diagnose=False)
    ran = bittrue.run(deployed.files["artifact"], second)
    floats = bittrue.deploy(t.model, first[:20], t.folder / "out", evaluation=second[20:], precision="bf16")
    for result in (deployed, again, floats, ran):
        found = [warning for warning in result.warnings if "calibrated for" in warning]
        assert [ranges in warning for warning in found] == [True] * bool(ranges)
