"""Segmenters through `eval`: mIoU, masks as people save them, and the forms of the output."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
import scenes
from PIL import Image
from tiny import cli, cli_json

import bittrue
from bittrue.data.image.framing import Framing, frame
from bittrue.data.task_keys import TaskKeys
from bittrue.engines import TensorInfo
from bittrue.tasks import Inference
from bittrue.tasks.segmentation.maps import Maps
from bittrue.tasks.segmentation.masks import Mask
from bittrue.tasks.segmentation.task import Segmentation


@pytest.fixture
def s(tmp_path):
    return scenes.make(tmp_path, count=6)


def score(s, data=None, **options):
    return bittrue.evaluate(
        s.segmenter, data or s.images, **{"preprocess": s.segment, "diagnose": False} | options
    )


def change_masks(s, change):
    for path in (s.folder / "masks/val").iterdir():
        change(np.array(Image.open(path))).save(path)


def maps_of(array, size, values=None):
    return Maps.find(
        [TensorInfo("y", array.shape, array.dtype)], size, TaskKeys("segment", values=values), {}
    )


def test_miou_is_that_of_the_counted_pixels(s):
    change_masks(
        s, lambda x: Image.fromarray(np.where(np.arange(96) < 10, 255, np.roll(x, 3, 1)).astype(np.uint8))
    )
    result = score(s, classes=s.folder / "names.txt")
    said = np.array([p.answers[0].classes for p in result.predictions])[..., 10:]
    true = np.array([Image.open(s.folder / f"masks/val/{n}.png") for n in range(6)])[..., 10:]
    each = [((said == c) & (true == c)).sum() / ((said == c) | (true == c)).sum() for c in range(4)]
    summary = result.summary()
    assert 0.5 < summary["miou_interval"][0] < summary["miou"] == pytest.approx(np.mean(each))
    assert summary["pixel_accuracy"] == pytest.approx((said == true).mean())
    named = zip(["background", *scenes.NAMES], map(pytest.approx, each), strict=True)
    assert [(c["name"], c["miou"]) for c in summary["per_class"]] == list(named)


def with_palette(x):
    image = Image.fromarray(x)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    return image


@pytest.mark.parametrize(
    "saved",
    [with_palette, lambda x: Image.fromarray(x).convert("RGB"), lambda x: Image.fromarray(np.uint16(x))],
)
def test_masks_in_any_mode_and_place_give_one_score(s, saved):
    expected = score(s).value
    change_masks(s, saved)
    (s.folder / "list.txt").write_text("".join(f"images/val/{n}.png masks/val/{n}.png\n" for n in range(6)))
    values = [
        score(s, s.folder / "list.txt"),
        score(s, s.folder / "images"),
        score(s, labels=s.folder / "masks/val"),
    ]
    assert [result.value for result in values] == [expected] * 3 and expected > 0.9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: Image.fromarray(x[:32]), "0.png is for 96 by 32"),
        (lambda x: with_palette(x).convert("RGB"), "1.png: the mask has colours"),
        (lambda x: Image.fromarray(x * 3), "1.png: the value 6 is none of the model's classes (0..3)"),
        (lambda x: Image.fromarray(x + 1), "pass --label-offset -1"),
        (lambda x: Image.fromarray(x > 0).convert("L"), "black and white, but the model has 4 classes"),
    ],
)
def test_bad_masks_name_the_file_and_the_cause(s, change, message):
    change_masks(s, change)
    assert message in cli("eval", s.segmenter, s.images, "--preprocess", s.segment, status=2).stderr


def test_another_ignored_value_and_an_offset(s):
    expected = score(s).value
    change_masks(s, lambda x: Image.fromarray(x + 1))
    s.segment.write_text(scenes.SEGMENT + "ignore = 0")
    assert score(s, label_offset=-1).value == expected
    (s.folder / "masks/val/2.png").unlink()
    assert (
        "2.png has no mask" in cli("eval", s.segmenter, s.images, "--preprocess", s.segment, status=2).stderr
    )


def test_the_diagnosis(s):
    wrong = replace(bittrue.Recipe.load(s.segment), color="bgr")
    assert [f.cause for f in score(s, preprocess=wrong, diagnose=True).diagnosis] == ["color order"]
    change_masks(s, lambda x: Image.fromarray(np.where(x < 3, x + 1, 255).astype(np.uint8)))
    assert "--label-offset -1" in score(s, diagnose=True).diagnosis[0].message


def test_every_form_of_output_gives_the_classes():
    classes = np.random.default_rng(0).integers(0, 5, (4, 6))
    scores, odd = np.eye(5, dtype=np.float32)[classes][None], np.float32(classes % 2)[None, None]
    forms = [scores, scores.transpose(0, 3, 1, 2), classes[None]]
    for array, values, expected in [
        *((x, None, classes) for x in forms),
        (np.float32(classes)[None, ..., None], "classes", classes),
        (odd * 0.2 + 0.4, "probabilities", classes % 2),
        (odd * 2.5 - 2.3, "logits", classes % 2),
    ]:
        assert np.array_equal(
            maps_of(array, (8, 12), values).in_image(
                {"y": array}, Framing((4, 6), (8, 12), (8, 12), (0, 0), (8, 12), (0, 0))
            ),
            expected,
        )


def test_a_letterbox_is_taken_off_the_mask():
    classes = np.repeat([9, 1, 2, 9], 4).reshape(1, 4, 4)
    framing = frame(bittrue.Recipe(letterbox=True), (4, 8), (4, 4))
    assert (
        maps_of(classes, (4, 4)).in_image({"y": classes}, framing).tolist() == [[1] * 8] * 2 + [[2] * 8] * 2
    )


def test_a_lost_object_counts_though_it_is_small_and_a_doubtful_edge_does_not():
    whole = np.zeros((100, 100), int)
    whole[:20, :20] = 1
    speck = whole.copy()
    speck[-1, -1] = 2
    logits = np.linspace(-9, 9, 100, dtype=np.float32) * np.ones((1, 1, 100, 1), np.float32)
    task = Segmentation((), None, maps_of(logits, (100, 100), "logits"), None)
    lost, slight = (task.distance(Mask.of(x), Mask.of(whole)) for x in (whole * 0, speck))
    assert lost > 0.4 > 0.01 > slight
    drop = task.policy.drop([Inference({"y": logits}, None)] * 4, None)
    slight, grave = (drop([Inference({"y": logits + shift}, None)] * 4)[0] for shift in (0.2, 5))
    assert 0 < slight < 0.2 and grave > 15


def test_resuming_with_masks_that_pass_the_limit_of_a_cell(s):
    limit = csv.field_size_limit(100)
    try:
        first, again = (score(s, predictions=s.folder / "log.csv", resume=True) for _ in range(2))
    finally:
        csv.field_size_limit(limit)
    assert (first.resumed, again.resumed, again.value) == (0, 6, first.value)


def test_a_budget_holds_without_labels(s):
    shutil.rmtree(s.folder / "masks")
    options = ("--preprocess", s.segment, "--max-drop", 1)
    cli("compile", s.segmenter, "--calib", s.images, *options, "-o", s.folder / "m.btm")
    worse = scenes.segmenter(s.folder / "worse.onnx", (1, 0, 2))
    summary = cli_json("eval", worse, s.images, "--baseline", s.folder / "m.btm", *options, status=1)
    assert summary["miou"] is None and summary["agreement"] < 0.7
