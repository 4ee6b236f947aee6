import csv
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tiny
from tiny import cli, cli_json

import bittrue
from bittrue import BittrueError


@pytest.fixture
def t(tmp_path):
    return tiny.make(tmp_path)


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("engine", ["onnxruntime", "native"])
@pytest.mark.parametrize(("workers", "batch"), [(1, 1), (3, 1), (1, 7), (2, 64)])
def test_answers_do_not_depend_on_workers_or_batch_size(t, engine, workers, batch):
    result = bittrue.evaluate(t.model, t.npz, engine=engine, workers=workers, batch=batch)
    best = np.argsort(-t.scores)[:, :5]
    assert [list(p.answers[0].top) for p in result.predictions] == best.tolist()
    assert (result.samples, result.top1, result.top5) == (
        30,
        t.top1,
        (best == t.labels[:, None]).any(1).mean(),
    )


def test_equal_scores_give_chance_level(t):
    result = bittrue.evaluate(tiny.classifier(t.folder / "zero.onnx", t.weights * 0), t.npz)
    assert (result.top1, result.top5) == (0.1, 0.5)
    assert "class 0 for every sample" in result.warnings[0]


def test_scores_may_all_be_negative_and_nan_is_never_right(t):
    assert bittrue.evaluate(t.model, t.npz, results=t.scores - 1000).top1 == t.top1
    result = bittrue.evaluate(t.model, t.npz, results=np.where(np.eye(10)[t.labels], np.nan, 0))
    assert result.top5 == 0
    assert "NaN scores for 30 samples" in result.warnings[0]


def test_a_background_class_is_named_and_not_applied(t):
    weights = np.random.default_rng(0).normal(0, 0.001, (192, 1001))
    weights[:, 1:11] = t.weights
    model = tiny.classifier(t.folder / "background.onnx", weights)
    summary = cli_json("eval", model, t.npz)
    assert summary["top1"] < 0.2
    assert "--label-offset 1" in summary["diagnosis"][0]["message"]
    assert cli_json("eval", model, t.npz, "--label-offset", 1)["top1"] == t.top1


def test_a_baseline_adds_flips_and_a_budget(t):
    weights = t.weights + np.random.default_rng(1).normal(0, 0.2, t.weights.shape)
    worse = tiny.classifier(t.folder / "worse.onnx", weights)
    ours, theirs = (t.x.reshape(30, -1) @ weights).argmax(1), t.scores.argmax(1)
    drop = 100 * (t.top1 - (ours == t.labels).mean())
    summary = cli_json("eval", worse, t.npz, "--baseline", t.model, "--max-drop", drop + 0.01)
    assert summary["flips"] == (ours != theirs).sum() > 0
    assert summary["paired"]["lost"] == ((theirs == t.labels) & (ours != t.labels)).sum()
    assert summary["baseline"]["top1"] == t.top1
    assert (
        "FAIL" in cli("eval", worse, t.npz, "--baseline", t.model, "--max-drop", drop - 0.01, status=1).stdout
    )
    unlabelled = bittrue.evaluate(worse, t.x, baseline=t.model)
    assert (unlabelled.top1, len(unlabelled.flips)) == (None, summary["flips"])
    assert "--baseline" in cli("eval", worse, t.npz, "--max-drop", 1, status=2).stderr


def test_worst_classes_lead_with_the_one_that_is_always_missed(t):
    scores = np.eye(10)[np.where(t.labels == 4, 7, t.labels)]
    scores[0] = np.eye(10)[1]
    worst = bittrue.evaluate(t.model, t.npz, results=scores).summary()["worst_classes"]
    assert [(c["label"], c["mistaken_for"]) for c in worst] == [(4, 7), (0, 1)]


def test_an_unreadable_sample_stops_the_run_or_is_listed(t):
    (t.folder / "images/4.png").write_bytes(b"junk")
    (t.folder / "images/9.png").unlink()
    command = ("eval", t.model, t.list, "--preprocess", t.recipe)
    assert "line 10" in cli(*command, status=2).stderr
    summary = cli_json(*command, "--skip-unreadable")
    assert [sample["name"] for sample in summary["unreadable"]] == ["images/4.png", "images/9.png"]
    assert summary["samples"] == 28
    assert summary["top1"] == np.delete(t.scores.argmax(1) == t.labels, [4, 9]).mean()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_keeps_its_predictions_and_resumes(t, stop):
    script, log = t.folder / "pre.py", t.folder / "p.csv"
    script.write_text(
        "import os, time, numpy as np\ncalls = []\n"
        "def f(image):\n"
        "    calls.append(1)\n"
        "    if len(calls) == 20 and 'STOP' in os.environ:\n"
        "        os.kill(os.getpid(), int(os.environ['STOP']))\n"
        "    return ((np.float32(image) - [120, 110, 100]) / [60, 50, 40]).transpose(2, 0, 1)\n"
    )
    command = ("eval", t.model, t.list, "--preprocess", f"{script}:f", "--predictions", log, "--workers", "1")
    stopped = subprocess.run(
        ["env", f"STOP={stop.value}", sys.executable, "-m", "bittrue.cli", *command],
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    assert stopped.returncode in (130, -signal.SIGKILL), stopped.stderr
    kept = len(rows(log))
    assert 0 < kept < 30
    log.write_text(log.read_text()[:-20])
    summary = cli_json(*command, "--resume")
    assert (summary["resumed"], summary["samples"], summary["top1"]) == (kept - 1, 30, t.top1)
    assert [int(row["top1"]) for row in rows(log)] == t.scores.argmax(1).tolist()


def test_resuming_refuses_another_model_recipe_or_sample(t):
    log = t.folder / "p.csv"
    first = {"source": t.model, "data": t.list, "preprocess": t.recipe, "predictions": log, "resume": True}
    bittrue.evaluate(**first, limit=10)
    assert bittrue.evaluate(**first).resumed == 10
    other = tiny.classifier(t.folder / "other.onnx", -t.weights)
    for change in [{"source": other}, {"preprocess": "unit"}, {"data": t.npz}, {"baseline": other}]:
        with pytest.raises(BittrueError, match="--resume"):
            bittrue.evaluate(**first | change)
    assert len(rows(log)) == 30


def test_a_closed_chip_gets_raw_inputs_and_its_outputs_are_scored(t):
    folder, back = t.folder / "in", t.folder / "back"
    cli("export", t.model, "--input", t.list, "--preprocess", t.recipe, "-o", folder, "--layout", "nhwc")
    back.mkdir()
    for path in folder.glob("*.bin"):
        x = np.fromfile(path, np.float32).reshape(8, 8, 3).transpose(2, 0, 1)
        np.int16(x.ravel() @ t.weights * 1000).tofile(back / path.name)
    command = (
        "eval",
        t.model,
        folder,
        "--labels",
        folder / "labels.txt",
        "--channels-last",
        "--results",
        back,
    )
    summary = cli_json(*command, "--dtype", "int16", "--baseline", t.model)
    assert (summary["top1"], summary["flips"]) == (t.top1, 0)
    np.save(t.folder / "float.npy", np.float32(t.scores))
    cli("compare", back, t.folder / "float.npy", "--dtype", "int16", "--scale", 0.001)
    assert "20 bytes" in cli(*command, status=2).stderr
    (back / "00029.bin").unlink()
    assert "29 results for 30" in cli(*command, "--dtype", "int16", status=2).stderr


@pytest.mark.parametrize(
    ("rounding", "wanted"),
    [
        ("half-even", [-2, 0, 0, 0, 2, 127]),
        ("half-away", [-2, -1, 0, 1, 3, 127]),
        ("half-up", [-1, 0, 0, 1, 3, 127]),
        ("floor", [-2, -1, 0, 0, 2, 127]),
        ("truncate", [-1, 0, 0, 0, 2, 127]),
    ],
)
def test_export_rounds_by_the_rule(t, rounding, wanted):
    x = np.zeros((1, 3, 8, 8), np.float32)
    x.flat[:6] = np.float32([-1.5, -0.5, np.nextafter(np.float32(0.5), 0), 0.5, 2.5, 128]) / 128
    result = bittrue.export(t.model, x, t.folder / "in", scale=1 / 128, rounding=rounding)
    assert np.fromfile(t.folder / "in/00000.bin", np.int8)[:6].tolist() == wanted
    assert result.clipped == 1 / 192


def test_deploy_gives_its_recipe_to_a_baseline_that_carries_another(t):
    model = onnx.load(t.model)
    onnx.helper.set_model_props(model, {"bittrue.recipe": "mean = 5000"})
    onnx.save(model, t.model)
    result = bittrue.deploy(t.model, None, t.folder / "out", evaluation=t.list, preprocess=t.recipe)
    assert result.evaluation.baseline.top1 == result.evaluation.top1 == t.top1
