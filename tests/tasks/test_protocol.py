"""A task that bittrue has never heard of goes through eval, the budget search, deploy and the report."""

import json
from types import SimpleNamespace

import graphs
import numpy as np
import onnx
import pytest
from PIL import Image
from tasks.spotting import Spotting
from tiny import cli, cli_json

import bittrue
from bittrue.tasks import TASKS

COUNT = 60
GOOD, POOR = [1, 0.0013, 0.00007], [1, 0.0013, 0.9371]  # how much of red, green and blue is heat


def finder(path, colours):
    """The heat is a mix of the colours. A huge channel beside it, which nothing reads, ruins int8."""
    first = np.float32([colours, [0, 3000, 0]]).reshape(2, 3, 1, 1)
    text = """(float[N,3,8,8] x) => (float[N,1,8,8] heat) {
        a = Conv(x, first) b = Elu(a) c = Conv(b, second) heat = Conv(c, third) }"""
    second, third = np.float32([1, 0]).reshape(1, 2, 1, 1), np.ones((1, 1, 1, 1), np.float32)
    onnx.save(graphs.parse(text, first=first, second=second, third=third), path)
    return path


@pytest.fixture
def s(tmp_path):
    """Images of several sizes with a red spot, which is sometimes fainter than the noise."""
    random, spots = np.random.default_rng(0), {}
    pixels = random.integers(0, 128, (COUNT, 8, 8, 3), np.uint8)
    places = random.integers(0, 64, COUNT)
    (tmp_path / "images").mkdir()
    for index, (row, column) in enumerate(zip(*divmod(places, 8), strict=True)):
        pixels[index, row, column, 0], zoom = random.integers(100, 256), 1 + index % 3
        Image.fromarray(pixels[index].repeat(zoom, 0).repeat(zoom, 1)).save(tmp_path / f"images/{index}.png")
        spots[f"{index}.png"] = [int(column * zoom), int(row * zoom)]
    (tmp_path / "spots.json").write_text(json.dumps(spots, indent=1))
    (tmp_path / "r.toml").write_text('interpolation = "nearest"\nstd = 255')

    def ap(colours):
        heat = (pixels @ np.float64(colours)).reshape(COUNT, 64)
        order = np.argsort(-heat.max(1), kind="stable")
        ranks = np.flatnonzero((heat.argmax(1) == places)[order]) + 1
        return sum(found / rank for found, rank in enumerate(ranks, 1)) / COUNT

    TASKS.append(Spotting)
    yield SimpleNamespace(
        model=finder(tmp_path / "m.onnx", GOOD),
        worse=finder(tmp_path / "worse.onnx", POOR),
        data=tmp_path / "images",
        flags=("--labels", tmp_path / "spots.json", "--preprocess", tmp_path / "r.toml"),
        options={"labels": tmp_path / "spots.json", "preprocess": tmp_path / "r.toml"},
        ap=ap,
    )
    TASKS.remove(Spotting)


@pytest.mark.parametrize(("workers", "batch"), [(1, 1), (3, 7)])
def test_eval_gives_its_metrics_with_intervals(s, workers, batch):
    summary = cli_json("eval", s.model, s.data, *s.flags, "--workers", workers, "--batch", batch)
    assert summary["ap"] == pytest.approx(s.ap(GOOD)) and 0.7 < summary["ap"] < 0.95
    assert summary["ap_interval"][0] < summary["ap"] < summary["ap_interval"][1]
    assert "top1" not in summary and summary["diagnosis"] == []


def test_a_baseline_gives_a_paired_test_and_a_report(s, tmp_path):
    command = ("eval", s.worse, s.data, *s.flags, "--baseline", s.model, "--no-diagnose", "--max-drop", 5)
    summary = cli_json(*command, "--report", tmp_path / "r.html", status=1)
    assert summary["drop"] == pytest.approx(100 * (s.ap(GOOD) - s.ap(POOR)))
    assert summary["paired"]["interval"][1] < 0 and "the difference is real" in summary["paired"]["sentence"]
    for text in (tmp_path / "r.html").read_text(), cli(*command, status=1).stdout:
        assert all(part in text for part in (f"{s.ap(POOR):.2%}", "AP drops", "Recall"))
        assert "top-1" not in text.lower()
    page = (tmp_path / "r.samples.html").read_text()
    assert "heat" in page and page.count("<img") > 5


def test_without_labels_the_furthest_answers_come_first(s):
    result = bittrue.evaluate(s.worse, s.data, preprocess=s.options["preprocess"], baseline=s.model)
    distances = [result.task.distance(*p.answers) for p in result.flips]
    assert distances == sorted(distances, reverse=True) and distances[0] > distances[-1] > 0
    assert result.drop == pytest.approx(100 * sum(distances) / COUNT)
    assert (result.scores[0].ap, result.top1) == (None, None)


def test_it_resumes(s, tmp_path):
    options = s.options | {"predictions": tmp_path / "p.csv", "resume": True, "diagnose": False}
    bittrue.evaluate(s.model, s.data, limit=25, **options)
    result = bittrue.evaluate(s.model, s.data, **options)
    assert (result.resumed, result.value) == (25, pytest.approx(s.ap(GOOD)))


def test_it_runs_on_a_cluster(s, tmp_path):
    distributed = pytest.importorskip("distributed", reason="needs the `dask` extra")
    private = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_port": 0, "dashboard_address": None}
    private |= {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}, "local_directory": str(tmp_path)}
    with distributed.LocalCluster(n_workers=1, processes=False, **private) as cluster:
        result = bittrue.evaluate(
            s.model, s.data, scheduler=cluster.scheduler_address, diagnose=False, **s.options
        )
    assert result.value == pytest.approx(s.ap(GOOD))


def test_a_chip_s_results_are_scored(s):
    heat = bittrue.run(s.worse, s.data, preprocess=s.options["preprocess"]).tensors["heat"]
    assert bittrue.evaluate(s.model, s.data, results=heat, **s.options).value == pytest.approx(s.ap(POOR))


def test_a_wrong_colour_order_is_diagnosed(s):
    s.options["preprocess"].write_text('interpolation = "nearest"\nstd = 255\ncolor = "bgr"')
    (finding,) = cli_json("eval", s.model, s.data, *s.flags)["diagnosis"]
    assert 'color = "rgb"' in finding["message"] and "raises AP" in finding["message"]
    assert finding["ap"] == pytest.approx(s.ap(GOOD), abs=0.1)


@pytest.mark.parametrize("labelled", [True, False])
def test_the_budget_search_keeps_its_metric(s, tmp_path, labelled):
    def ap(path):
        return bittrue.evaluate(path, s.data, engine="native", diagnose=False, **s.options).value

    command = (
        "quantize",
        s.model,
        "--calib",
        s.data,
        *s.flags[0 if labelled else 2 :],
        "-o",
        tmp_path / "q.onnx",
    )
    assert "keep their answer" in cli(*command, "--plain", status=1).stdout
    assert ap(tmp_path / "q.onnx") < s.ap(GOOD) - 0.3
    printed = cli(*command, "--max-drop", 5).stdout
    assert "AP falls" in printed and ("the labels" if labelled else "agreement") in printed
    assert ap(tmp_path / "q.onnx") > s.ap(GOOD) - 0.05


def test_deploy_reports_it(s, tmp_path):
    result = bittrue.deploy(s.model, None, tmp_path / "out", evaluation=s.data, **s.options)
    assert f"AP</span><strong>{s.ap(GOOD):.2%}" in result.files["report"].read_text("utf-8")
