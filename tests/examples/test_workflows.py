"""The five workflows of examples/workflows, as a user runs them: each passes, and fails when it should."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bittrue import Runner, TensorInfo
from bittrue.data import open_dataset

WORKFLOWS = Path(__file__).parents[2] / "examples" / "workflows"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    subprocess.run([sys.executable, WORKFLOWS / "make_inputs.py", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def truth(made):
    """The float model's top-1 in percent, on ONNX Runtime."""
    runner, data = Runner(made / "model.onnx"), np.load(WORKFLOWS.parent / "fashion_mnist" / "test.npz")
    answers = [runner.run({"image": image[None]})["scores"].argmax() for image in data["image"][:500]]
    return 100 * np.mean(answers == data["labels"][:500])


@pytest.fixture
def folder(made, tmp_path):
    return shutil.copytree(made, tmp_path / "inputs")


@pytest.fixture
def run(folder, shell_environment):
    def run(script, *arguments, status=0):
        command = [sys.executable if script.endswith(".py") else "sh", WORKFLOWS / script, *arguments]
        done = subprocess.run(command, cwd=folder, env=shell_environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr + done.stdout

    return run


def top1s(text):
    """The final scores, without the running ones."""
    return [float(figure) for figure in re.findall(r"(?<!\d: )top-1:? +([\d.]+)%", text)]


def test_poprt(run, truth):
    arguments = ("poprt.py", "model.onnx", "scores", "img.txt", "recipe.toml")
    text = run(*arguments, "0.9")
    assert top1s(text) == [pytest.approx(truth, abs=0.05)] and text.count("top five") == 500
    assert "top-1 is under 99.0%" in run(*arguments, "0.99", status=1)


def test_the_googlenet_recipe_swaps_and_subtracts(tmp_path):
    Image.new("RGB", (30, 50), (200, 100, 0)).save(tmp_path / "orange.png")
    port = TensorInfo("x", (1, 3, 224, 224), np.dtype(np.float32))
    x = open_dataset(tmp_path, [port], recipe=WORKFLOWS / "googlenet.toml")[0].feeds["x"]
    assert x[0, :, 0, 0] == pytest.approx([0 - 103.939, 100 - 116.779, 200 - 123.68], abs=1e-4)


def test_paddle_lite(run, folder, truth):
    assert top1s(run("paddle_lite.sh", "."))[-1] == pytest.approx(truth, abs=1.5)
    (folder / "paddle" / "217").unlink()
    assert "217" in run("paddle_lite.sh", ".", status=2).partition("error:")[2]


def test_mindspore_lite(run, folder, truth):
    scores = top1s(run("mindspore_lite.sh", "."))
    assert scores[0] == scores[-1] == pytest.approx(truth, abs=1.5)
    short = folder / "mindspore" / "00003.bin"
    short.write_bytes(short.read_bytes()[:-8])
    assert "00003.bin" in run("mindspore_lite.sh", ".", status=2).partition("error:")[2]


def test_kneron(run, folder):
    text = run("kneron.sh", ".")
    assert "frames a second" in text and "FAIL" not in text
    # Labelled with the float model's own answers, every flip is a loss.
    runner, images = Runner(folder / "model.onnx"), np.load(folder / "channels_last.npz")["image"]
    answers = [runner.run({"image": image.reshape(1, 1, 28, 28)})["scores"].argmax() for image in images]
    np.savez(folder / "channels_last.npz", image=images, labels=answers)
    assert "FAIL" in run("kneron.sh", ".", "0.1", status=1).rpartition("PASS")[2]


@pytest.mark.parametrize(("precision", "dtype"), [("int8", np.uint8), ("bf16", np.uint16)])
def test_cvitek(run, folder, precision, dtype):
    if precision == "int8":
        assert "FAIL" not in run("cvitek.sh", ".")
    reference = dict(np.load(folder / f"{precision}.npz"))
    assert reference["relu_3"].dtype == dtype
    reference["relu_3"].flat[100] ^= 1
    np.savez(folder / f"{precision}.npz", **reference)
    assert "The first to diverge is 'relu_3'" in run("cvitek.sh", ".", status=1)
