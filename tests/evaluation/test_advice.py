"""Each message's way out is followed, and must lead to the right result."""

import re

import graphs
import numpy as np
import onnx
import pytest
import tiny
from tiny import cli, cli_json

import bittrue
from bittrue import BittrueError, Recipe, TensorInfo
from bittrue.data import open_dataset


@pytest.fixture
def t(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tiny.make(tmp_path, noise=20)


def refusal(*command):
    return cli(*command, status=2).stderr


def test_files_of_two_shapes(t):
    (t.folder / "arrays").mkdir()
    np.save("arrays/0.npy", t.x[0])
    command = ("run", t.model, "--input", "arrays", "-o", "out.npz")
    for array, advice in [
        (t.x[1, :, :6], "Resize or pad"),
        (t.x[1:3], "several samples"),
        (t.x[1].transpose(1, 2, 0), "--channels-last"),
    ]:
        np.save("arrays/1.npy", array)
        assert re.search(f"1.npy.*{advice}", refusal(*command))
    assert cli_json(*command, "--channels-last")["samples"] == 2


def test_arrays_of_two_shapes_in_one_file(t):
    np.savez("apart.npz", t.x[0], t.x[1, :, :6])
    np.save("ragged.npy", np.array([t.x[0, 0], t.x[1, 0, :6]], object))
    for name in ("apart.npz", "ragged.npy"):
        assert "at one shape" in refusal("run", t.model, "--input", name, "-o", "out.npz")


def test_bytes_are_offered_only_the_options_that_fit_them(t):
    np.save("pixels.npy", t.pixels)
    message = refusal("run", t.model, "--input", "pixels.npy", "-o", "out.npz")
    assert "--preprocess" in message and "--quantized" not in message


@pytest.mark.parametrize(
    ("keys", "dtype"),
    [
        ({"resize": "12"}, "float32"),
        ({"resize": "12", "crop": "10"}, "float32"),
        ({"letterbox": "12"}, "float32"),
        ({}, "int8"),
    ],
)
def test_a_recipe_that_does_not_fit_the_input(t, keys, dtype):
    def first(keys):
        recipe = Recipe.from_toml("\n".join(f"{key} = {value}" for key, value in keys.items()))
        return open_dataset(t.list, [TensorInfo("x", (1, 3, 8, 6), np.dtype(dtype))], recipe=recipe)[0]

    with pytest.raises(BittrueError) as error:
        first(keys)
    key, value = re.search(r"Set (\w+) = (\[.*\]|\d+)", str(error.value)).groups()
    assert first(keys | {key: value}).feeds["x"].shape == (1, 3, 8, 6)


def test_a_baseline_with_an_open_shape_beside_an_artifact(t):
    text = "(float[1,3,H,W] x) => (float[1,10] y) { flat = Flatten(x) y = MatMul(flat, w) }"
    onnx.save(graphs.parse(text, w=np.float32(t.weights)), "open.onnx")
    bittrue.compile(t.model).save("m.btm")
    command = ("eval", "m.btm", t.npz, "--baseline", "open.onnx")
    assert "--shape x=1,3,SIZE,SIZE" in refusal(*command)
    assert cli_json(*command, "--shape", "x=1,3,8,8")["baseline"]["top1"] == 1


def test_a_label_offset_beside_all_of_the_model_s_classes(t):
    tiny.classifier("m.onnx", np.hstack([np.zeros((192, 1)), t.weights]))
    (t.folder / "c.txt").write_text("\n".join(["background", *"abcdefghij"]))
    assert "--label-offset 1" in cli("eval", "m.onnx", t.npz, "--classes", "c.txt").stdout
    result = bittrue.evaluate("m.onnx", t.npz, classes="c.txt", label_offset=1)
    assert (result.top1, result.truth.class_name(1), result.truth.class_name(10)) == (1, "a", "j")
    names = [chr(ord("a") + label) for label in t.labels]
    with pytest.raises(BittrueError, match="leave it out"):
        bittrue.evaluate("m.onnx", t.x, labels=names, classes="c.txt", label_offset=1)
    assert bittrue.evaluate("m.onnx", t.x, labels=names, classes="c.txt").top1 == 1


def test_no_offset_is_advised_that_the_labels_do_not_fit(t):
    assert bittrue.evaluate(t.model, t.npz, results=np.roll(t.scores, 1, axis=1)).diagnosis == []


def test_only_eval_is_told_to_skip_unreadable_samples(t):
    (t.folder / "images/20.png").write_text("junk")
    assert "--skip-unreadable" in refusal("eval", t.model, t.list, "--preprocess", t.recipe)
    with pytest.raises(BittrueError, match=r"20\.png.*remove it\.$"):
        bittrue.deploy(t.model, None, "out", evaluation=t.list, preprocess=t.recipe)


def test_a_function_that_reshapes_is_not_told_of_a_flag(t):
    def reshaped(image):
        return ((np.float32(image) - [120, 110, 100]) / [60, 50, 40]).reshape(3, 8, 8)

    (finding,) = bittrue.evaluate(t.model, t.list, preprocess=reshaped).diagnosis
    assert "In reshaped, transpose" in finding.message and finding.top1 == 1
