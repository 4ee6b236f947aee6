"""From `deploy --camera` to the boxes that runtime/examples/boxes.c prints."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import pytest
import scenes
from onnx import helper, numpy_helper
from PIL import Image
from tiny import cli

import bittrue
from bittrue import BittrueError, Recipe
from bittrue.data.task_keys import TaskKeys


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    shop = scenes.make(tmp_path_factory.mktemp("shop"), count=6)
    options = ("--preprocess", "yolov8", "--camera", "bgr", "--effort", "fast", "-o", shop.folder / "out")
    cli("deploy", shop.detector, "--calib", shop.images, "--eval", shop.json, *options)
    shop.artifact = shop.folder / "out/detector.btm"
    return shop


@pytest.fixture
def boxes(build, tmp_path):
    """The example's rows for a frame, or with `status` its error."""

    def run(artifact, format, frame, size=(scenes.WIDTH, scenes.HEIGHT), status=0):
        frame.tofile(tmp_path / "frame")
        command = [build / "bittrue-boxes", artifact, format, *map(str, size), tmp_path / "frame"]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stderr or [[float(n) for n in line.split()] for line in result.stdout.splitlines()]

    return run


def test_deploy_scores_and_verifies_the_camera_artifact(shop):
    summary = json.loads((shop.folder / "out/summary.json").read_text())
    assert summary["ok"] and summary["verified"]
    assert summary["eval"]["map"] == summary["eval"]["baseline"]["map"] == pytest.approx(1)
    with bittrue.Runner(shop.artifact) as runner:
        assert (runner.inputs[0].shape, runner.inputs[0].dtype) == ((1, 48, 48, 3), np.uint8)
    with pytest.raises(BittrueError, match="--baseline-preprocess"):
        bittrue.evaluate(shop.artifact, shop.json, baseline=shop.detector)
    cli("eval", shop.artifact, shop.json, "--baseline", shop.detector, "--baseline-preprocess", "yolov8")


def test_arrays_of_pixels_keep_their_colours_and_inputs_are_refused(shop, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 48, 48, 3), np.uint8)
    options = {"preprocess": "yolov8", "camera": "bgr"}
    assert bittrue.deploy(shop.detector, None, tmp_path, evaluation=pixels, **options).ok
    with pytest.raises(BittrueError, match="Give images as --eval"):
        bittrue.deploy(shop.detector, np.zeros((2, 3, 48, 48), np.float32), tmp_path, **options)


def as_nv12(image):
    y, u, v = np.asarray(image.convert("YCbCr"), float).transpose(2, 0, 1)
    chroma = (np.dstack([u, v])[::2, ::2].reshape(len(y) // 2, -1) - 128) * 224 / 255 + 128
    return np.vstack([y * 219 / 255 + 16, chroma]).round().astype(np.uint8)


@pytest.mark.parametrize("index", [0, 1, 2])
def test_the_example_finds_the_squares(shop, boxes, index):
    image = Image.open(shop.images / f"{index}.png")
    expected = [[c, x, y, x + w, y + h] for c, x, y, w, h in shop.objects[index]]
    for format, frame in {"rgb": np.asarray(image), "nv12": as_nv12(image)}.items():
        assert sorted([c, *corners] for c, _, *corners in boxes(shop.artifact, format, frame)) == expected


def test_the_example_refuses_a_frame_of_another_size(shop, boxes):
    frame = np.zeros((scenes.HEIGHT, scenes.WIDTH, 3), np.uint8)
    assert "more bytes than one frame" in boxes(shop.artifact, "nv12", frame, status=2)
    assert "too few" in boxes(shop.artifact, "rgb", frame[1:], status=2)


@pytest.mark.parametrize("kept_in", ["--classes", "the recipe", "no list"])
def test_a_classifier_goes_from_a_frame_to_a_name(build, tmp_path, kept_in):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[1,3,8,8] x) => (float[1,3] y) { means = GlobalAveragePool(x) y = Flatten(means) }""")
    names, options = ["red]", 'a "green" \\ leaf, grün', "blue"], {}
    recipe = Recipe(resize=10, crop=8, interpolation="bicubic")
    if kept_in == "the recipe":
        recipe = replace(recipe, task=TaskKeys("classify", classes=tuple(names)))
    elif kept_in == "--classes":
        (tmp_path / "classes.txt").write_text("\n".join(names), "utf-8")
        options = {"classes": tmp_path / "classes.txt"}
    artifact = bittrue.compile(model, preprocess=recipe, camera="rgb", **options).save(tmp_path / "m.btm")
    np.full((40, 60, 3), (9, 200, 30), np.uint8).tofile(tmp_path / "frame")
    command = [build / "bittrue-classes", artifact, "rgb", "60", "40", tmp_path / "frame"]
    name = "" if kept_in == "no list" else names[1]
    assert subprocess.check_output(command, encoding="utf-8") == f"1 200 {name}\n"


def compiled(model, head, folder):
    recipe = Recipe(letterbox=True, fill=0, antialias=False, task=TaskKeys("detect", head))
    return bittrue.compile(model, preprocess=recipe, camera="rgb").save(folder / "head.btm")


def rows(count, at):
    table = np.zeros((1, count, len(next(iter(at.values())))), np.float32)
    table[0, list(at)] = list(at.values())
    return table


# Each is one box of class 1 from (8, 16) to (24, 24) in the input. A YOLO's has a worse twin.
CORNERS, SCORES = np.float32([[8, 16, 24, 24], [0, 0, 0, 0]]), np.float32([0.75, 0])
BLACK, FOUND = np.zeros((64, 96), np.uint8), [[1, 0.75, 16, 16, 48, 32]]
HEADS = {
    "table": ("boxes", [rows(8, {0: [8, 16, 24, 24, 0.75, 1]})]),
    "table as yolov8": ("yolov8", [rows(300, {0: [8, 16, 24, 24, 0.75, 1]})]),
    "lists": ("boxes", [CORNERS, SCORES, np.int64([1, 0])]),
    "tensorflow": (
        "boxes",
        [CORNERS[None, :, [1, 0, 3, 2]] / 48, *map(np.float32, ([[1, 0]], [[0.75, 0.5]], [1]))],
    ),
    "yolov5": ("yolov5", [rows(9, {1: [17, 20, 16, 8, 0.5, 0, 1], 3: [16, 20, 16, 8, 0.75, 0.1, 1]})]),
    "yolox": (
        "yolox",
        [rows(49, {13: [1, 0.5, np.log(2), 0, 0.5, 0, 1], 40: [0, 0.25, 0, np.log(0.5), 0.75, 0, 1]})],
    ),
}


@pytest.mark.parametrize(("head", "outputs"), HEADS.values(), ids=HEADS)
def test_the_example_reads_each_head(boxes, tmp_path, head, outputs):
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["black"], keepdims=0),
        *(helper.make_node("Add", ["black", f"c{i}"], [f"f{i}"]) for i in range(len(outputs))),
    ]
    kinds = [helper.np_dtype_to_tensor_dtype(output.dtype) for output in outputs]
    nodes += [helper.make_node("Cast", [f"f{i}"], [f"y{i}"], to=kind) for i, kind in enumerate(kinds)]
    graph = helper.make_graph(
        nodes,
        "head",
        [helper.make_tensor_value_info("x", 1, [1, 3, 48, 48])],
        [helper.make_tensor_value_info(f"y{i}", kinds[i], y.shape) for i, y in enumerate(outputs)],
        [numpy_helper.from_array(y.astype(np.float32), f"c{i}") for i, y in enumerate(outputs)],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    assert boxes(compiled(model, head, tmp_path), "gray", BLACK) == FOUND


def test_the_example_reads_a_model_that_suppresses(boxes, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[1,3,48,48] x) => (float[N,4] corners, float[N] scores, int64[N] classes)
        <float[1,3,4] all = {9,16,25,24, 8,16,24,24, 0,8,4,12}, float[1,2,3] given = {0,0,0, 0.5,0.75,0},
         int64[1] most = {3}, float[1] half = {0.5}, float[1] least = {0.1}, int64 one = {1}, int64 two = {2},
         int64[2] flat = {3,4}> {
            black = ReduceMax<keepdims=0>(x)
            each = Add(black, given)
            kept = NonMaxSuppression(all, each, most, half, least)
            classes = Gather<axis=1>(kept, one)
            rows = Gather<axis=1>(kept, two)
            table = Reshape(all, flat)
            corners = Gather(table, rows)
            scores = GatherND(each, kept) }""")
    assert boxes(compiled(model, "boxes", tmp_path), "gray", BLACK) == FOUND
