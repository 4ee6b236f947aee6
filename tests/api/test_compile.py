import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import parse
from PIL import Image
from tiny import cli, cli_json

import bittrue
from bittrue import BittrueError, Recipe, Runner
from bittrue.data import open_dataset

EXAMPLE = Path(__file__).parents[2] / "examples" / "fashion_mnist"
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 7, 3), np.uint8)
MANIFEST = f"""
[[model]]
path = "{EXAMPLE}/model.onnx"
name = "clothes"
id = 32769
version = "1.10"
calibration = "{EXAMPLE}/calib"
preprocess = "{EXAMPLE}/recipe.toml"
effort = "fast"

[[model]]
path = "tiny.onnx"
preprocess = "caffe"
batch = 2
"""


def tiny(channels_last=False, channels=3):
    shape = f"6,7,{channels}" if channels_last else f"{channels},6,7"
    first = "t = Transpose<perm=[0,3,1,2]>(x)" if channels_last else "t = Identity(x)"
    text = f"(float[1,{shape}] x) => (float[] y) {{ {first} y = Conv<pads=[1,1,1,1]>(t, w) }}"
    return parse(text, w=(4, channels, 3, 3))


@pytest.fixture
def manifest(tmp_path):
    onnx.save(tiny(), tmp_path / "tiny.onnx")
    (tmp_path / "models.toml").write_text(MANIFEST)
    return tmp_path / "models.toml"


def test_a_manifest_gives_each_model_its_own_settings(manifest):
    path = bittrue.compile(manifest).save(manifest.with_name("both.btm"))
    clothes, other = bittrue.inspect(path).models
    assert (clothes.name, clothes.id, clothes.version) == ("clothes", 32769, "1.10")
    assert (list(clothes.macs_by_precision), list(other.macs_by_precision)) == (["int8"], ["fp32"])
    assert Recipe.from_toml(clothes.recipe) == Recipe.load(EXAMPLE / "recipe.toml")
    assert Recipe.from_toml(other.recipe) == Recipe.load("caffe")
    assert Runner(path, model="tiny").inputs[0].shape == (2, 3, 6, 7)
    test, runner = np.load(EXAMPLE / "test.npz"), Runner(path, model="clothes")
    answers = [runner.run({"image": image[None]})["scores"].argmax() for image in test["image"][:200]]
    assert np.mean(answers == test["labels"][:200]) > 0.88


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch = 2", "bach = 2", "model 2: unknown key 'bach'. Use batch"),
        ("batch = 2", "id = 32769", "two models have the id 32769"),
        ("batch = 2", 'name = "clothes"', "two models have the name 'clothes'"),
        ("batch = 2", "id = -1", "has id -1"),
        ("batch = 2", 'precision = ""', "'' is not a precision"),
        ("batch = 2", 'shapes = { x = "1,3" }', r"Give a table, as in \{ x = "),
        ('"1.10"', "1.10", 'in quotes, as in "1.10"'),
        ('path = "tiny.onnx"', "", "model 2: it names no ONNX file"),
        ("tiny.onnx", "gone.onnx", "gone.onnx: No such file"),
        ("[[model]]", "", "not valid TOML"),
        ("[[model]]", "[[net]]", r"holds \[\[model\]\] tables"),
    ],
)
def test_manifest_faults_are_named(manifest, old, new, message):
    manifest.write_text(MANIFEST.replace(old, new))
    with pytest.raises(BittrueError, match=message):
        bittrue.compile(manifest)


def test_identical_weights_are_stored_once():
    one = bittrue.compile(model := onnx.load(EXAMPLE / "model.onnx")).to_bytes()
    assert len(bittrue.compile([model, model]).to_bytes()) < 1.1 * len(one)
    assert bittrue.compile(model).to_bytes() == one


def test_saving_never_overwrites_an_input(manifest):
    model = manifest.with_name("tiny.onnx")
    with pytest.raises(BittrueError, match="also an input"):
        bittrue.compile(model).save(model)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("color", "camera"), [("rgb", "rgb"), ("rgb", "bgr"), ("bgr", "rgb"), ("gray", "gray")]
)
def test_camera_input_gives_the_bytes_that_the_recipe_gives(
    tmp_path, color, camera, channels_last, precision
):
    Image.fromarray(PIXELS).save(tmp_path / "0.png")
    channels = 1 if color == "gray" else 3
    recipe = Recipe(color=color, mean=(120.5, 100, 90)[:channels], std=(58, 57.1, 40)[:channels])
    options = {"preprocess": recipe, "precision": precision, "effort": "fast"}
    plain, direct = (
        Runner(bittrue.compile(tiny(channels_last, channels), tmp_path, camera=order, **options))
        for order in (None, camera)
    )
    gray = np.asarray(Image.fromarray(PIXELS).convert("L"))[..., None]
    frame = {"rgb": PIXELS, "bgr": PIXELS[..., ::-1], "gray": gray}[camera][None]
    expected = plain.run(open_dataset(tmp_path, plain.inputs, recipe=recipe)[0].feeds)["y"]
    assert direct.run({"x": frame})["y"].tobytes() == expected.tobytes()
    remembered = open_dataset(tmp_path, direct.inputs, recipe=Recipe.from_toml(direct.recipe))
    np.testing.assert_array_equal(remembered[0].feeds["x"], frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"camera": "rgb"}, "Pass --preprocess"),
        ({"camera": "yuv", "preprocess": "unit"}, "rgb, bgr or gray"),
        ({"camera": "gray", "preprocess": "unit"}, "3 channel"),
    ],
)
def test_camera_faults_are_named(options, message):
    with pytest.raises(BittrueError, match=message):
        bittrue.compile(tiny(), **options)


def test_inspect_says_what_runs_in_float_and_why(tmp_path):
    model = parse(
        """(float[1,8,6,6] x) => (float[] y) {
            a = Conv(x, w) b = LRN<size=3>(a) c = Conv(b, w) y = Conv(c, w) }""",
        w=(8, 8, 1, 1),
    )
    samples = np.random.default_rng(0).standard_normal((8, 8, 6, 6), np.float32)
    bittrue.quantize(model, samples, layer_precision={"make_y": "fp32"}, effort="fast").save(
        tmp_path / "q.onnx"
    )
    bittrue.compile(tmp_path / "q.onnx").save(tmp_path / "q.btm")
    (summary,) = bittrue.inspect(tmp_path / "q.btm").models
    layers = {layer.name: layer for layer in summary.layers if layer.op in ("Conv", "Lrn")}
    assert (layers["make_a"].precision, layers["make_a"].why_float) == ("int8", None)
    assert "LRN has no integer form" in layers["make_b"].why_float
    assert layers["make_y"].precision == "fp32"
    assert summary.macs_by_precision == {"int8": 2 * 8 * 8 * 36, "fp32": 8 * 8 * 36}
    of_onnx = bittrue.inspect(tmp_path / "q.onnx")
    assert (of_onnx.operators["Conv"], of_onnx.models[0].layers) == (3, summary.layers)


def test_running_an_artifact_loads_none_of_the_compilers_libraries(tmp_path):
    script = """if True:
        import sys, bittrue, numpy
        bittrue.Runner(sys.argv[1]).run({"x": numpy.zeros((1, 3, 6, 7), "float32")})
        print(*{name.partition(".")[0] for name in sys.modules})
    """
    path = bittrue.compile(tiny()).save(tmp_path / "tiny.btm")
    loaded = set(subprocess.check_output([sys.executable, "-c", script, path], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {"onnx", "onnx_ir", "onnxruntime", "scipy", "PIL", "click", "rich", "matplotlib"}


def test_inspect_shows_a_model_with_open_sizes_and_how_to_fix_them(tmp_path):
    text = "(float[N,3,H,W] x) => (float[N,4,H,W] y) { a = Conv(x, w) y = Relu(a) }"
    onnx.save(parse(text, w=(4, 3, 1, 1)), path := tmp_path / "open.onnx")
    result = bittrue.inspect(path)
    (model,) = result.models
    assert (model.inputs[0].shape, model.outputs[0].shape) == (("N", 3, "H", "W"), ("N", 4, "H", "W"))
    assert (result.operators, model.weight_bytes, model.macs) == ({"Conv": 1, "Relu": 1}, 48, None)
    printed = " ".join(cli("inspect", path).stdout.split())
    assert "N x 3 x H x W" in printed
    advice = re.search(r"--shape \S+SIZE", printed)[0].replace("SIZE", "5").split()
    assert cli_json("inspect", path, *advice)["models"][0]["macs"] == 4 * 3 * 25


def test_estimate_names_a_layer_precision_that_changes_nothing(tmp_path):
    onnx.save(tiny(), path := tmp_path / "tiny.onnx")
    (warning,) = bittrue.estimate(path, target="kneron", layer_precision={"y": "int8"}).warnings
    assert "y=int8 changes nothing" in warning


def test_an_artifact_in_memory_can_be_inspected_and_estimated():
    artifact = bittrue.compile(parse("(float[1,8] x) => (float[1,3] y) { y = Gemm(x, w) }", w=(8, 3)))
    content = artifact.to_bytes()
    assert bittrue.inspect(content).summary() == bittrue.inspect(artifact).summary()
    assert bittrue.estimate(content, target="kneron") == bittrue.estimate(artifact, target="kneron")
    for function in (bittrue.inspect, bittrue.estimate):
        for wrong in (content[:40], 7):
            with pytest.raises(bittrue.BittrueError):
                function(wrong)
