"""Keypoints and instance masks: their scores against pycocotools', their labels, and the commands."""

import json

import numpy as np
import pytest
import scenes
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.ndimage import map_coordinates
from tiny import cli, cli_json

import bittrue
from bittrue import BittrueError, Recipe
from bittrue.data.annotations.shapes import mask_of, pixels_of
from bittrue.quantizer.search import sensitivity
from bittrue.tasks import Inference

BOTH = pytest.mark.parametrize("task", ["pose", "segment"])
SIGMAS = Recipe.from_toml(f'[task]\nkind = "pose"\nsigmas = {scenes.SIGMAS}')


@pytest.fixture
def s(tmp_path):
    return scenes.make(tmp_path, slips=True)


def model_for(s, task, **options):
    return scenes.ultralytics(s.folder / f"{task}.onnx", task, **options)


def score(model, data, **options):
    return bittrue.evaluate(model, data, diagnose=False, **options)


def by_pycocotools(labels, results, task):
    truth = COCO(labels)
    scorer = COCOeval(truth, truth.loadRes(str(results)), "keypoints" if task == "pose" else "segm")
    scorer.params.kpt_oks_sigmas = np.array(scenes.SIGMAS)
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return pytest.approx(list(scorer.stats[:2]), abs=1e-9)


def edited(s, change):
    change(content := json.loads(s.json.read_text()))
    s.json.write_text(json.dumps(content))


def as_runs(annotation, text):
    runs = rle.frPyObjects(annotation["segmentation"], scenes.HEIGHT, scenes.WIDTH)[0]
    edges = np.flatnonzero(np.diff(rle.decode(runs).ravel("F"), prepend=0))
    numbers = np.diff(edges, prepend=0, append=scenes.HEIGHT * scenes.WIDTH).tolist()
    annotation["segmentation"] = {
        "size": runs["size"],
        "counts": runs["counts"].decode() if text else numbers,
    }


@BOTH
@pytest.mark.parametrize("end_to_end", [False, True])
def test_the_score_is_that_of_pycocotools(s, task, end_to_end):
    def vary(content):
        crowd, text, bare, part, *_ = content["annotations"]
        as_runs(crowd, text=False), as_runs(text, text=True)
        crowd["iscrowd"], part["keypoints"][:3], part["area"] = 1, [0, 0, 0], 90
        bare |= {"keypoints": [0] * 9, "num_keypoints": 0}
        content["categories"][0] |= {"keypoints": list("abc"), "skeleton": [[1, 3]], "sigmas": scenes.SIGMAS}

    edited(s, vary)
    model, out = model_for(s, task, end_to_end=end_to_end), s.folder / "out"
    cli("predict", model, s.json, "--min-score", 0, "-o", out)
    summary = cli_json("eval", model, s.json, "--no-diagnose")
    assert [summary["map"], summary["map50"]] == by_pycocotools(s.json, out / "predictions.json", task)
    assert 0.1 < summary["map"] < 0.9 and summary["warnings"] == []
    assert summary["recipe_origin"] == "Ultralytics' metadata"


@pytest.mark.parametrize(("task", "numbers"), [("pose", 3), ("pose", 2), ("segment", None)])
def test_ultralytics_labels_score_as_cocos(s, task, numbers):
    edited(s, lambda content: [each.pop("area") for each in content["annotations"]])
    model, config = model_for(s, task), scenes.as_ultralytics(s, task, numbers)
    recipe = SIGMAS if task == "pose" else None
    expected = score(model, s.json, preprocess=recipe).value
    assert score(model, config).value == score(model, config.parent / "images/val", preprocess=recipe).value
    assert score(model, config).value == pytest.approx(expected) and 0.1 < expected < 0.9
    # A detector takes the same labels for their boxes.
    assert score(model_for(s, "detect"), config).value == score(model_for(s, "detect"), s.json).value


def test_keypoints_with_no_sigmas_get_ultralytics_and_a_warning(s):
    result = score(model_for(s, "pose"), s.json)
    thirds = Recipe.from_toml(f'[task]\nkind = "pose"\nsigmas = {[1 / 3] * 3}')
    assert result.value == score(model_for(s, "pose"), s.json, preprocess=thirds).value
    assert "each is 1/3" in result.warnings[0]


def test_a_mask_is_the_resized_logits_within_its_box(s):
    model, image = model_for(s, "segment"), s.images / "1.png"
    pixels = np.array(Image.open(image))
    pixels[::5], pixels[:, ::7] = 128, 128
    Image.fromarray(pixels).resize((131, 75)).save(image)
    with bittrue.Runner(model) as runner:
        outputs = runner.run({"images": bittrue.preprocess(image, runner)})
    records = bittrue.predict(model, image, min_score=0.01).records
    rows, columns = np.indices((75, 131)) + 0.5
    for record in records:
        table, (x, y, w, h) = outputs["output0"][0], record["bbox"]
        cell = np.abs(table[4 + record["category_id"]] - record["score"]).argmin()
        logits = np.tensordot(table[7:, cell], outputs["output1"][0], 1)
        places = rows * 27 / 75 + 10 - 0.5, columns * 48 / 131 - 0.5
        inside = (columns >= x) & (columns < x + w) & (rows >= y) & (rows < y + h)
        expected = (map_coordinates(logits, places, order=1, mode="nearest") > 0) & inside
        assert record["segmentation"]["counts"] == rle.encode(np.asfortranarray(expected))["counts"].decode()
    assert any(rle.area(record["segmentation"]) for record in records)


def test_run_lengths_are_read_as_pycocotools_writes_them():
    random = np.random.default_rng(0)
    for share in (0, 0.001, 0.5, 1):
        pixels = np.asfortranarray(random.random((300, 200)) < share, np.uint8)
        runs = {"size": [300, 200], "counts": rle.encode(pixels)["counts"].decode()}
        assert mask_of(runs, (300, 200)) == runs and np.array_equal(pixels_of(runs), pixels)


@BOTH
def test_predict_draws_inside_the_box(s, task):
    _, x, y, w, h = scenes.make(folder := s.folder / "exact").objects[1][0]
    drawn = [
        np.asarray(
            Image.open(
                bittrue.predict(model_for(s, each), folder / "images/val/1.png", s.folder / each).images[0]
            )
        )
        for each in (task, "detect")
    ]
    assert (drawn[0] != drawn[1])[y + 4 : y + h - 4, x + 4 : x + w - 4].any(axis=2).mean() > 0.5


@pytest.mark.parametrize(
    ("task", "fault", "message"),
    [
        ("pose", {"keypoints": None}, "it has no keypoints"),
        ("pose", {"keypoints": [5, 5, 2]}, "it has 1 keypoints .* the model has 3"),
        ("pose", {"keypoints": [5, 5, 0.7] * 3}, "visibility is not 0"),
        ("pose", {"keypoints": [0.5, 0.5, 2] * 3}, "fractions"),
        ("pose", {"keypoints": [500, 5, 2] * 3}, "far outside"),
        ("pose", {"keypoints": ["x"] * 9}, "lists of numbers"),
        ("segment", {"segmentation": []}, "it has no segmentation"),
        ("segment", {"segmentation": [[1, 2, 3, 4]]}, "three or more points"),
        ("segment", {"segmentation": [1, 2, 3, 4, 5, 6]}, "lists of numbers"),
        ("segment", {"segmentation": [[1, 2, 3, 4, 5, 1e9]]}, "far outside"),
        ("segment", {"segmentation": {"size": [96, 64], "counts": [6144]}}, r"size \[96, 64\]"),
        ("segment", {"segmentation": {"size": [64, 96], "counts": [5, 5]}}, "do not add up"),
        ("segment", {"segmentation": {"size": [64, 96], "counts": "~~"}}, "damaged"),
    ],
)
def test_a_faulty_annotation_is_named(s, task, fault, message):
    edited(s, lambda content: content["annotations"][2].update(fault))
    with pytest.raises(BittrueError, match=rf"annotations\[2\]: .*{message}"):
        score(model_for(s, task), s.json)


def test_lines_for_another_task_are_refused(s):
    for task, data, message in [
        ("pose", s.yaml, "line 1 has 0 numbers after its box"),
        ("segment", s.yaml, "line 1 has a box and no outline"),
        ("pose", scenes.as_ultralytics(s, "segment"), "line 1 has 4 numbers after its box"),
        ("segment", scenes.as_ultralytics(s, "pose"), "line 1 has a box and no outline"),
    ]:
        with pytest.raises(BittrueError, match=message):
            score(model_for(s, task), data)


@BOTH
def test_a_run_resumes(s, task):
    model, log = model_for(s, task), s.folder / "log.csv"
    whole = score(model, s.json, predictions=log)
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:8]))
    resumed = score(model, s.json, predictions=log, resume=True)
    assert (resumed.resumed, resumed.value) == (7, whole.value)
    assert [p.answers for p in resumed.predictions] == [p.answers for p in whole.predictions]


@BOTH
@pytest.mark.parametrize(("target", "end_to_end"), [("host", False), ("host", True), ("tflite", False)])
def test_deploy_holds_a_budget_in_the_tasks_own_map(s, task, target, end_to_end):
    model, out = model_for(s, task, end_to_end=end_to_end), s.folder / "out"
    result = bittrue.deploy(model, s.json, out, evaluation=s.json, max_drop=2, target=target, effort="fast")
    assert result.ok and result.evaluation.value == pytest.approx(result.evaluation.baseline.value, abs=0.02)
    assert f"{'keypoint' if task == 'pose' else 'mask'} mAP" in (out / "report.html").read_text("utf-8")


@BOTH
@pytest.mark.parametrize("end_to_end", [False, True])
def test_the_self_check_sees_errors_that_leave_the_boxes_alone(s, task, end_to_end):
    result = score(model := model_for(s, task, end_to_end=end_to_end), s.json)
    with bittrue.Runner(model) as runner:
        exact = [
            Inference(runner.run(result.dataset[n].feeds), lambda n=n: result.dataset.read(n)) for n in (1, 2)
        ]

    def spoiled(inference, by):
        outputs = {name: values.copy() for name, values in inference.outputs.items()}
        if task == "pose":
            (outputs["output0"][..., 6::3] if end_to_end else outputs["output0"][:, 7::3])[...] += by
        else:
            outputs["output1"] = np.roll(outputs["output1"], by, axis=3)
        return inference._replace(outputs=outputs)

    drop, decode = result.task.policy.drop(exact, None), result.task.decode
    points = [drop([spoiled(each, by) for each in exact]).points for by in (0, 1, 3)]
    apart = [result.task.distance(decode(spoiled(exact[0], by)), decode(exact[0])) for by in (0, 1, 3)]
    assert points[0] == apart[0] == 0 < apart[1] < apart[2] and 0 < points[1] < points[2]


def test_a_recipe_stands_in_for_the_metadata(s):
    steps = "letterbox = true\nstd = 255\nantialias = false\n[task]\n"
    for task, keys in ("pose", 'kind = "pose"\nkeypoints = [3, 3]'), ("segment", 'kind = "instances"'):
        for end_to_end in (False, True):
            expected = score(model := model_for(s, task, end_to_end=end_to_end), s.json).value
            (proto := scenes.onnx.load(model)).ClearField("metadata_props")
            scenes.onnx.save(proto, model)
            assert score(model, s.json, preprocess=Recipe.from_toml(steps + keys)).value == expected
    with pytest.raises(BittrueError, match="Set keypoints"):
        score(s.detector, s.json, preprocess=Recipe.from_toml(steps + 'kind = "pose"'))
    with pytest.raises(BittrueError, match="prototypes"):
        score(s.detector, s.json, preprocess=Recipe.from_toml(steps + 'kind = "instances"'))


def test_layers_are_ranked_on_images_that_have_objects(s, monkeypatch):
    """A large model affords one image. With the empty one, every layer would seem harmless."""
    monkeypatch.setattr("bittrue.quantizer.pipeline.SENSITIVITY", 1)
    ranked, honest = [], sensitivity.Probe.__call__
    monkeypatch.setattr(
        sensitivity.Probe,
        "__call__",
        lambda probe, on: ranked.append(probe.comparator.samples.rows) or honest(probe, on),
    )
    # Every other image is blank, and so is the first that is held out.
    images = np.random.default_rng(0).integers(100, 128, (40, scenes.HEIGHT, scenes.WIDTH, 3), np.uint8)
    first = min(np.random.default_rng(0).permutation(40)[:8])
    images[1 - first % 2 :: 2, 16:32, 16:32] = 255, 0, 0
    bittrue.quantize(model_for(s, "pose"), images, sensitivity=True, effort="fast")
    assert [row % 2 for row in ranked[0]] == [1 - first % 2]
