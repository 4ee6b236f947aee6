"""The report in a real browser, and users' text wherever it is shown."""

import csv
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import tiny
from tiny import cli

NAMES = ["<script>document.title='run'<", "=cmd()", '"><img src=x onerror=alert(1)>', "[bold]\x1b[31m{{7*7}}"]
SHOWN = [name.replace("\x1b", "\\x1b") for name in NAMES]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Open a page, and check that it is self-contained and fits a phone."""

    def open_page(path):
        page, requests = browser.new_page(offline=True, viewport={"width": 400, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert page.locator("script, [onerror]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        return page

    return open_page


def test_the_page_of_a_deployment(tmp_path, visit):
    data = tiny.EXAMPLE / "test.npz"
    options = ("--calib", data, "--eval", data, "--limit", 30, "--effort", "fast")
    summary = tiny.cli_json("deploy", tiny.EXAMPLE / "model.onnx", *options, "-o", tmp_path)
    page = visit(tmp_path / "report.html")
    assert page.locator("#verdict b").inner_text() == "PASS"
    tops = [
        page.locator(part).bounding_box()["y"]
        for part in ("#verdict", "#accuracy", "#error", "#time", "#command")
    ]
    assert tops == sorted(tops)
    assert f"{summary['eval']['top1']:.2%}" in page.locator("#accuracy").inner_text()
    heights = page.locator("#time .columns i").evaluate_all(
        "bars => bars.map(bar => bar.getBoundingClientRect().height)"
    )
    times = np.array([layer["median_ms"] for layer in summary["bench"]["layers"]])
    np.testing.assert_allclose(heights, times / times.max() * max(heights), atol=2.1)


def test_tensor_names_stay_text(tmp_path, visit):
    np.savez(tmp_path / "a.npz", **{name: np.float32([1, 2]) for name in NAMES})
    np.savez(tmp_path / "b.npz", **{name: np.float32([2, 1]) for name in NAMES})
    outputs = ("--report", tmp_path / "r.html", "--junit", tmp_path / "j.xml")
    printed = cli("compare", tmp_path / "a.npz", tmp_path / "b.npz", *outputs, status=1).stdout
    assert all(name in printed for name in SHOWN)
    assert [case.get("name") for case in ElementTree.parse(tmp_path / "j.xml").iter("testcase")] == SHOWN
    page = visit(tmp_path / "r.html")
    assert page.locator(".tensors td:nth-child(2)").all_inner_texts() == SHOWN
    assert page.locator("#verdict b").inner_text() == "FAIL"


def test_file_names_stay_text_and_flips_have_images(tmp_path, visit):
    t = tiny.make(tmp_path, count=4)
    for index, name in enumerate(NAMES):
        (tmp_path / f"images/{index}.png").rename(tmp_path / f"images/{name}.png")
    opposite = tiny.classifier(tmp_path / "<b>.onnx", -t.weights)
    command = ("eval", t.model, tmp_path / "images", "--preprocess", t.recipe, "--baseline", opposite)
    cli(*command, "--report", tmp_path / "r.html", "--predictions", tmp_path / "p.csv")
    shared = (tmp_path / "r.html").read_text()
    assert "data:image" not in shared and "cmd()" not in shared and str(tmp_path) not in shared
    page = visit(tmp_path / "r.samples.html")
    assert sorted(page.locator("figcaption .quiet").all_inner_texts()) == sorted(
        f"{name}.png" for name in SHOWN
    )
    assert page.locator("figure img").evaluate_all("all => all.map(img => img.naturalWidth)") == [128] * 4
    with (tmp_path / "p.csv").open() as file:
        assert "'=cmd().png" in [row["sample"] for row in csv.DictReader(file)]
    (tmp_path / f"images/{NAMES[3]}.png").write_text("junk")
    assert SHOWN[3] in cli(*command, status=2).stderr
