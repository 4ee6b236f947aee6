"""Detectors through `eval`: the score, its labels in each format, and their faults."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import scenes
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tiny import cli, cli_json

import bittrue
from bittrue.data import PRESETS
from bittrue.data.annotations.boxes import Annotations, Box
from bittrue.tasks import Inference
from bittrue.tasks import class_names as names
from bittrue.tasks.detection.agreement import between_answers
from bittrue.tasks.detection.boxes import Detections, Objects, with_sizes
from bittrue.tasks.detection.mean_ap import Curves, match
from bittrue.tasks.detection.numbering import ModelClasses, numbering

V8 = ("--preprocess", "yolov8", "--no-diagnose")


@pytest.fixture
def s(tmp_path):
    return scenes.make(tmp_path)


def score(s, data, **options):
    return bittrue.evaluate(s.detector, data, **{"preprocess": "yolov8", "diagnose": False} | options)


def by_pycocotools(labels, results):
    truth = COCO()
    truth.dataset = labels
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return {
        "map": pytest.approx(scorer.stats[0], abs=1e-9),
        "map50": pytest.approx(scorer.stats[1], abs=1e-9),
    }


def test_any_draw_of_images_has_the_map_of_pycocotools():
    random, pairs = np.random.default_rng(0), []
    for count in random.integers(0, 9, 15):
        corners = random.uniform(0, 40, (count, 2))
        boxes = np.hstack([corners, corners + random.uniform(20, 40, (count, 2))])
        objects = Objects(boxes, random.integers(0, 4, count), random.random(count) < 0.2)
        guesses = boxes.repeat(3, 0) + random.normal(0, 2, (3 * count, 4))
        classes = np.where(random.random(3 * count) < 0.7, objects.classes.repeat(3), random.integers(0, 5))
        pairs.append((Detections(guesses, random.random(3 * count), classes), objects))
    curves = Curves([match(*pair) for pair in pairs])
    for rows in range(15), random.integers(0, 15, 15), [3, 3, 4]:
        labels, results = [], []
        for id, (found, objects) in enumerate(pairs[row] for row in rows):
            for box, c, crowd in zip(with_sizes(objects.boxes), objects.classes, objects.crowds, strict=True):
                own = {"id": len(labels) + 1, "iscrowd": int(crowd), "area": 1}
                labels.append({"image_id": id, "category_id": c, "bbox": box.tolist(), **own})
            for box, c, value in zip(with_sizes(found.boxes), found.classes, found.scores, strict=True):
                results.append({"image_id": id, "category_id": c, "bbox": box.tolist(), "score": value})
        lists = {"images": [{"id": n} for n in range(len(rows))], "categories": [{"id": n} for n in range(5)]}
        assert curves(rows) == by_pycocotools({"info": {}, "annotations": labels, **lists}, results)


def test_every_format_gives_the_score_of_pycocotools(tmp_path):
    s = scenes.make(tmp_path, slips=True)
    results = bittrue.predict(s.detector, s.json, preprocess="yolov8", min_score=0).records
    expected, classes = by_pycocotools(json.loads(s.json.read_text()), results), s.folder / "names.txt"
    (s.folder / "list.txt").write_text("".join(f"images/val/{n}.png xml/{n}.xml\n" for n in range(12)))
    shutil.copytree(s.images, s.folder / "voc/JPEGImages")
    shutil.copytree(s.folder / "xml", s.folder / "voc/Annotations")
    (split := s.folder / "voc/ImageSets/Main/val.txt").parent.mkdir(parents=True)
    split.write_text("".join(f"{n}\n" for n in range(12)))
    for image in s.folder.glob("voc/JPEGImages/*"):
        image.rename(image.with_suffix(".jpg"))
    (s.folder / "labels/val/0.txt").unlink()  # as good as an empty one
    for data, options in [
        (s.json, {}),
        (s.yaml, {"workers": 3}),
        (f"{s.yaml}:train", {"classes": classes}),
        (s.images, {}),
        (s.images, {"labels": s.json}),
        (s.images, {"labels": s.yaml}),
        (s.images, {"labels": s.folder / "xml", "classes": classes}),
        (s.folder / "list.txt", {"classes": classes}),
        (s.folder / "voc", {"classes": classes}),
        (split, {"classes": classes}),
    ]:
        result = score(s, data, **options)
        assert result.task.aggregate([p.sample_stats[0] for p in result.predictions]).values == expected
        assert result.warnings == []
    summary = result.summary()
    assert {key: summary[key] for key in expected} == expected
    assert 0.2 < summary["map_interval"][0] < summary["map"] < summary["map_interval"][1] < 0.9
    assert [c["name"] for c in summary["per_class"]] == scenes.NAMES
    assert np.mean([c["map"] for c in summary["per_class"]]) == expected["map"]


def test_boxes_return_to_the_image_from_any_framing(s, tmp_path):
    base = PRESETS["yolov8"]
    recipes = [base, replace(base, letterbox="top-left"), replace(base, letterbox=(64, 48), crop=48)]
    assert [score(s, s.json, preprocess=recipe).value for recipe in recipes] == [1, 1, 1]
    assert bittrue.evaluate(scenes.detector(tmp_path / "b.onnx", batch=5), s.json, preprocess=base).value == 1


def test_images_without_objects_have_no_map_and_no_error(s):
    summary = cli_json("eval", s.detector, s.json, *V8, "--limit", 1, "--report", s.folder / "r.html")
    assert summary["map"] is None and "no object to find" in summary["warnings"][0]


def test_voc_counts_from_one_in_its_own_files_and_ignores_what_is_difficult(s):
    box = "<bndbox><xmin>1</xmin><ymin>3</ymin><xmax>9</xmax><ymax>8</ymax></bndbox>"
    item = f"<object><name>Blue</name><difficult>1</difficult><part><name>hand</name></part>{box}</object>"
    source = "<source><database>The VOC2007 Database</database></source>"
    (s.folder / "xml/0.xml").write_text(f"<annotation>{source}{item}</annotation>")
    label = score(s, s.images, labels=s.folder / "xml", classes=s.folder / "names.txt").predictions[0].label
    assert (label.boxes.tolist(), label.classes.tolist(), label.crowds.tolist()) == (
        [[0, 2, 9, 8]],
        [2],
        [True],
    )


@pytest.mark.parametrize(
    "line",
    ["1 0.5 0.5 0.25 0.5", "1.0,0.5,0.5,0.25,0.5", "1\t0,5\t0,5\t0,25\t0,5", "1 .375 .25 .625 .25 .5 .75"],
)
def test_forms_of_a_line(s, line):
    (s.folder / "labels/val/0.txt").write_text(f"\ufeff{line}\r\n\r\n")
    label = score(s, s.yaml, limit=1).predictions[0].label
    assert (label.boxes.tolist(), label.classes.tolist()) == ([[36, 16, 60, 48]], [1])


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("val.json", '"3.png"', '"gone.png"', "gone.png (val.json images[3]): No such file"),
        (
            "val.json",
            '"category_id": 4',
            '"category_id": 5',
            "val.json annotations[1]: category_id 5 is none",
        ),
        ("val.json", '"image_id": 101', '"image_id": 9', "val.json annotations[0]: image_id 9 is none"),
        ("val.json", ", 16, 16]", ", 160, 16]", "lies outside its image, which is 96 wide"),
        ("val.json", ", 16, 16]", ", -16, 16]", "annotations[0]: the box from"),
        (
            "val.json",
            '"width": 96',
            '"width": 90',
            "96 wide and 64 high, but val.json images[0] is for 90 by 64",
        ),
        ("val.json", '"bbox"', '"box"', "val.json annotations[0] must have"),
        ("val.json", "}", "", "val.json: not valid JSON"),
        ("data.yaml", "val: images/val", "val: nowhere", "data.yaml: the images are not at"),
        ("data.yaml", "'red', ", "", "data.yaml"),
        ("labels/val/1.txt", "", "0 48 32 16 16\n", "1.txt line 1: the box has 48, so it looks like pixels"),
        ("labels/val/1.txt", "", "0 -0.1 0.5 0.5 0.5\n", "1.txt line 1: the box has -0.1"),
        ("labels/val/1.txt", "", "9 0.5 0.5 0.5 0.5\n", "1.txt line 1: class 9 is outside the model's 3"),
        ("labels/val/1.txt", "", "red 0.5 0.5 0.5 0.5\n", "1.txt line 1: 'red 0.5"),
        ("labels/val/77.txt", "", "", "77.txt has no image"),
        ("xml/1.xml", "red", "pink", "1.xml object 1: 'pink' is none of the model's classes"),
        ("xml/1.xml", "<xmin>", "<xmin>x", "1.xml object 1 must have a <bndbox>"),
        ("xml/1.xml", "</annotation>", "", "1.xml: not valid XML"),
    ],
)
def test_bad_labels_name_the_file_and_the_cause(s, monkeypatch, file, old, new, message):
    monkeypatch.chdir(s.folder)
    (path := s.folder / file).touch()
    path.write_text(path.read_text().replace(old, new, 1))
    data = {"val": ["val.json"], "xml": ["images/val", "--labels", "xml", "--classes", "names.txt"]}
    assert message in cli("eval", s.detector, *data.get(file[:3], ["data.yaml"]), *V8, status=2).stderr


def test_fractions_where_pixels_belong(s):
    scenes.write_labels(s.folder, [[(0, 0.1, 0.2, 0.3, 0.4)]] * 12)
    assert "fractions where pixels belong" in cli("eval", s.detector, s.json, *V8, status=2).stderr


def test_an_unreadable_image_can_be_skipped(s):
    (s.images / "3.png").write_bytes(b"damaged")
    assert "--skip-unreadable" in cli("eval", s.detector, s.json, *V8, status=2).stderr
    result = score(s, s.json, skip_unreadable=True)
    assert (result.samples, result.value, len(result.unreadable)) == (11, 1, 1)


def test_a_recipe_that_lacks_the_task_or_has_another_head(s):
    assert "[task]" in cli("eval", s.detector, s.json, "--preprocess", "unit", status=2).stderr
    (recipe := s.folder / "r.toml").write_text('std = 255\n[task]\nkind = "detect"\nhead = "gfl"')
    error = cli("eval", s.detector, s.json, "--preprocess", recipe, status=2).stderr
    assert f"{recipe} does not fit the model's outputs, (1, 7, 36)" in error and 'head = "yolov8"' in error
    assert "objectness" in cli("eval", s.detector, s.json, "--preprocess", "yolov5", status=2).stderr


def test_categories_find_the_models_classes():
    coco = {number + 1: name for number, name in enumerate(names.COCO_BY_ID) if name}
    assert (len(coco), coco[13], coco[90]) == (80, "stop sign", "toothbrush")

    def number(category, categories, count, gaps=False, offset=0, given=()):
        labels = Annotations("labels", [[Box("here", category, (0, 0, 1, 1))]], categories, image_ids=[1])
        return numbering(labels, ModelClasses(count, given, gaps, offset)).numbers[category] + offset

    assert number(90, coco, 80) == number(90, coco, None) == number("toothbrush", {}, 80) == 79
    assert number(90, coco, 90) == number(90, coco, None, gaps=True) == 89
    assert number(79, dict(enumerate(names.COCO)), None, gaps=True) == 89
    assert number(90, coco, 91, offset=1) == 90
    assert number(5, {2: "person", 5: "dog"}, 80) == 16  # some of COCO's classes
    assert number(2, {0: "pets", 1: "cat", 2: "dog"}, 2) == 1  # as Roboflow writes it
    assert number(1, {1: "cat", 2: "dog"}, 2, given=["Dog", "Cat"]) == 1
    bare = Annotations("labels", [[Box("here", 20, (0, 0, 1, 1))]])
    assert numbering(bare, ModelClasses(80, (), False, 0)).numbers == {20: 20}
    with pytest.raises(bittrue.BittrueError, match="gaps = false"):
        numbering(bare, ModelClasses(90, (), True, 0))
    with pytest.raises(bittrue.BittrueError, match="--label-offset 1"):
        number(90, coco, 91)


def test_a_baseline_gives_a_paired_test_a_budget_and_images(s):
    worse, page = scenes.detector(s.folder / "worse.onnx", (0, 2, 1)), s.folder / "report.html"
    command = ("eval", worse, s.json, *V8, "--baseline", s.detector, "--max-drop", 5, "--report", page)
    summary = cli_json(*command, status=1)
    assert (summary["baseline"]["map"], summary["flips"]) == (1, 11)
    assert summary["drop"] == pytest.approx(66.7, abs=0.5) and summary["paired"]["p_value"] < 0.01
    assert [(round(c["map"]), c["baseline"]["map"]) for c in summary["per_class"]] == [(1, 1), (0, 1), (0, 1)]
    assert page.with_suffix(".samples.html").read_text().count("<img") == 16


def test_agreement_falls_smoothly_and_counts_what_matters():
    def boxes(*rows):
        table = np.array(rows, float).reshape(-1, 6)
        return Detections(table[:, :4], table[:, 4], table[:, 5].astype(int))

    def distance(*pair):
        return between_answers(*pair).share

    sure, faint = (0, 0, 100, 100, 0.9, 0), (200, 0, 220, 20, 0.07, 1)
    reference = boxes(sure, faint)
    assert distance(reference, reference) == distance(boxes(), boxes()) == 0
    moved = [distance(boxes((n, 0, 100 + n, 100, 0.9, 0), faint), reference) for n in (1, 5, 20, 60)]
    assert moved == sorted(moved) and moved[0] < 0.005 and moved[-1] > 0.8
    assert distance(boxes(sure), reference) < 0.02
    assert distance(boxes((*sure[:4], 0.85, 0), faint), reference) < 0.005
    assert min(distance(x, reference) for x in (boxes(), boxes((*sure[:5], 2), faint))) > 0.75


def test_resuming_gives_the_same_answers(s):
    log = s.folder / "log.csv"
    whole = score(s, s.json, predictions=log)
    log.write_text("".join(log.read_text().splitlines(True)[:6]))
    again = score(s, s.json, predictions=log, resume=True)
    assert again.resumed == 5
    assert [p.answers for p in again.predictions] == [p.answers for p in whole.predictions]
    scenes.write_labels(s.folder, s.objects[::-1])
    with pytest.raises(bittrue.BittrueError, match="another model, recipe, label or data"):
        score(s, s.json, predictions=log, resume=True)
    with pytest.raises(bittrue.BittrueError, match="also an input"):
        score(s, s.yaml, predictions=s.folder / "labels/val/1.txt")


@pytest.mark.parametrize(
    ("keys", "cause", "advice"),
    [
        ({"color": "bgr"}, "color order", 'color = "rgb"'),
        ({"mean": (1e4,)}, "normalization", "Use that of the preset"),
        ({"letterbox": False}, "letterbox", "letterbox = "),
    ],
)
def test_the_diagnosis_names_a_wrong_recipe(s, keys, cause, advice):
    (finding,) = score(s, s.json, preprocess=replace(PRESETS["yolov8"], **keys), diagnose=True).diagnosis
    assert (finding.cause, finding.value) == (cause, pytest.approx(1, abs=0.02)) and advice in finding.message


def test_the_diagnosis_names_ids_that_are_off_by_one_and_nothing_in_poor_labels(s, tmp_path):
    scenes.write_labels(s.folder, [[(c + 1, *box) for c, *box in rows if c < 2] for rows in s.objects])
    for data in s.json, s.yaml:
        (finding,) = score(s, data, diagnose=True).diagnosis
        assert "--label-offset -1" in finding.message
        assert score(s, data, label_offset=-1).value == 1
    poor = scenes.make(tmp_path / "poor", slips=True)
    assert score(poor, poor.json, diagnose=True).diagnosis == []


def test_a_chips_results_are_scored(s):
    bittrue.export(s.detector, s.json, s.folder / "inputs", preprocess="yolov8")
    outputs = bittrue.run(s.detector, s.folder / "inputs").tensors["output0"]
    assert score(s, s.json, results=outputs).value == 1
    with pytest.raises(bittrue.BittrueError, match="integers, whose scale is unknown"):
        score(s, s.json, results=outputs.astype(np.int8), dtype="int8")


def test_deploy_keeps_a_budget_and_the_artifact_remembers_its_task(s):
    options = {"preprocess": "yolov8", "max_drop": 2, "effort": "fast"}
    result = bittrue.deploy(s.detector, s.images, output=s.folder / "out", evaluation=s.json, **options)
    assert result.ok and result.summary()["eval"]["map"] > 0.98
    assert cli_json("eval", result.files["artifact"], s.yaml)["map"] == result.evaluation.value


def test_the_loss_without_labels_grows_with_the_harm(s):
    result = score(s, s.json)
    outputs = [bittrue.Runner(s.detector).run(sample.feeds)["output0"] for sample in result.dataset]
    drop = result.task.policy.drop([Inference({"output0": x}, None) for x in outputs], None)
    changes = [0, [0.1, 0, 0, 0, 0, 0, 0], [2, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, -1, -1, -1], np.nan]
    losses = [
        drop([Inference({"output0": x + np.reshape(change, (-1, 1))}, None) for x in outputs]).expected
        for change in changes
    ]
    # Two pixels of eight leave an IoU of 0.6.
    assert losses == pytest.approx([0, 0.12, 80 * (np.hypot(0.2, 0.4) - 0.2), 40, 40], rel=0.05)


def test_a_camera_artifact_beside_its_float_model(s):
    bittrue.compile(s.detector, preprocess="yolov8", camera="bgr").save(artifact := s.folder / "m.btm")
    command = ("eval", artifact, s.json, "--baseline", s.detector)
    assert "--baseline-preprocess" in cli(*command, status=2).stderr
    assert cli_json(*command, "--baseline-preprocess", "yolov8")["agreement"] > 0.999
