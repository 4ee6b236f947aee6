"""What was released keeps working. The files in v1 are never made again: a later format gets a folder."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import bittrue
from bittrue.engines.native import isas

V1 = Path(__file__).parent / "v1"
PRECISIONS = ["int8", "int16", "bf16", "fp32"]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("isa", [None, *isas()])
def test_a_version_1_artifact_gives_its_bytes(precision, isa):
    path, expected = V1 / f"{precision}.btm", dict(np.load(V1 / f"{precision}.npz"))
    assert path.read_bytes()[8:12] == b"\1\0\0\0"
    runner = bittrue.Runner(path, "native" if isa else "simulator", isa=isa)
    actual = runner.run({"image": np.load(V1 / "image.npy")})
    assert list(actual) == ["scores", "attention", "best"]
    assert {n: x.tobytes() for n, x in actual.items()} == {n: x.tobytes() for n, x in expected.items()}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_c_program_gives_them_too(precision, build, tmp_path):
    np.load(V1 / "image.npy").tofile(tmp_path / "image")
    expected = np.load(V1 / f"{precision}.npz")
    outputs = [f"--output={name}={name}" for name in expected]
    command = [build / "bittrue-run", V1 / f"{precision}.btm", "--input=image", *outputs]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert all((tmp_path / name).read_bytes() == values.tobytes() for name, values in expected.items())


def test_a_version_1_recipe_and_profile_open_whole():
    recipe = bittrue.Recipe.load(V1 / "recipe.toml")
    assert (recipe.resize, recipe.interpolation, recipe.color, recipe.layout) == (
        12,
        "bicubic",
        "bgr",
        "nchw",
    )
    assert (recipe.crop, recipe.mean, recipe.std) == ((11, 10), (1, 2, 3), (4, 5, 6))
    estimate = bittrue.estimate(V1 / "int8.btm", target=V1 / "profile.toml")
    assert (estimate.target, estimate.memory_bytes) == ("chip", 2_000_000)
    assert estimate.figures["clock_mhz"] == {"value": 100, "basis": "fitted", "note": "to nothing"}
    stem = next(layer for layer in estimate.layers if layer.macs)
    assert stem.latency_ms == pytest.approx(11 * 10 * 16 * 27 / (8 * 100e3))


def test_a_released_predictions_file_resumes(tmp_path):
    model, log = V1 / "fp32.btm", shutil.copy(V1 / "predictions.csv", tmp_path)
    options = {"labels": [1], "scores": "scores", "preprocess": V1 / "recipe.toml", "baseline": model}
    result = bittrue.evaluate(
        model, V1 / "image.npy", predictions=log, resume=True, diagnose=False, **options
    )
    assert result.resumed == 1
