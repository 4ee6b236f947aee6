"""`predict` for each task."""

import json

import numpy as np
import pytest
import scenes
import tiny
from PIL import Image
from pycocotools.mask import decode
from tiny import cli, cli_json

import bittrue


@pytest.fixture
def s(tmp_path):
    return scenes.make(tmp_path, count=3)


def changed(s, name):
    before, after = (np.array(Image.open(folder / name)) for folder in (s.images, s.folder / "out"))
    return (before != after).any(axis=2)


def test_boxes_are_drawn_and_written_as_cocos_results(s):
    printed = cli("predict", s.detector, s.json, "--preprocess", "yolov8", "-o", s.folder / "out").stdout
    assert "nothing" in printed and "Wrote 3 images" in printed
    results = json.loads((s.folder / "out/predictions.json").read_text())
    expected = [(100 + n, scenes.IDS[c], box) for n, rows in enumerate(s.objects) for c, *box in rows]
    assert sorted((r["image_id"], r["category_id"], r["bbox"]) for r in results) == expected
    assert not changed(s, "0.png").any()
    assert all(changed(s, "1.png")[top + 15, left + 8] for _, left, top, _, _ in s.objects[1])


def test_without_labels_an_image_has_its_name_and_a_class_its_number(s):
    options = {"preprocess": "yolov8", "classes": s.yaml}
    records = bittrue.predict(s.detector, s.images / "2.png", **options).records
    assert sorted((r["image_id"], r["category_id"], r["name"]) for r in records) == [
        (2, *c) for c in enumerate(scenes.NAMES)
    ]
    assert bittrue.predict(s.detector, s.images, min_score=1, **options).records == []


def test_eighty_classes_are_cocos_only_on_request(s):
    model = scenes.detector(s.folder / "80.onnx", [0] * 79 + [1])
    for classes, last in (None, (79, "79")), ("coco", (90, "toothbrush")):
        result = bittrue.predict(model, s.images, preprocess="yolov8", classes=classes)
        assert last in [(r["category_id"], r["name"]) for r in result.records] and not result.warnings


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # in pycocotools
def test_masks_are_drawn_and_written_as_run_lengths(s):
    summary = cli_json("predict", s.segmenter, s.images, "--preprocess", s.segment, "-o", s.folder / "out")
    said = sum(
        r["category_id"] * decode(r["segmentation"]) for r in summary["predictions"] if r["image_id"] == 1
    )
    assert (said == np.array(Image.open(s.folder / "masks/val/1.png"))).mean() > 0.98
    assert changed(s, "1.png")[said > 0].all() and not changed(s, "0.png").any()


def test_classes(tmp_path):
    t = tiny.make(tmp_path, count=4)
    for data, folder in (t.list, "a"), (t.npz, "b"):
        summary = cli_json("predict", t.model, data, "--preprocess", t.recipe, "-o", tmp_path / folder)
        assert [r["class"] for r in summary["predictions"]] == t.scores.argmax(1).tolist()
        assert len(list((tmp_path / folder).glob("*.png"))) == 4


def test_no_input_is_overwritten_and_a_failure_leaves_nothing(s):
    command = ("predict", s.detector, "--preprocess", "yolov8")
    assert "also an input" in cli(*command, s.images, "-o", s.images, status=2).stderr
    (s.folder / "list.txt").write_text("images/val/1.png\nmasks/val/1.png\nimages/val/2.png")
    assert len(set(cli_json(*command, s.folder / "list.txt", "-o", s.folder / "a")["images"])) == 3
    (s.images / "2.png").write_bytes(b"damaged")
    assert "2.png: not an image" in cli(*command, s.images, "-o", s.folder / "b", status=2).stderr
    assert list(s.folder.glob("b/*")) == []
