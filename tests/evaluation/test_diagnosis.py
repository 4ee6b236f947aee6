"""Each usual mistake, planted in turn, is named; and nothing is named when there is none."""

from dataclasses import replace

import numpy as np
import pytest
import tiny

import bittrue
from bittrue import Recipe
from bittrue.data import open_dataset


@pytest.fixture
def diagnose(shared):
    model = shared / "models" / "mobilenet_v1_025.onnx"
    recipe, listed = Recipe.load(model.with_suffix(".toml")), shared / "data" / "imagenet" / "val.txt"

    def run(label_offset=1, raw=None, **changes):
        options = {"data": listed, "preprocess": replace(recipe, **changes), "limit": 160}
        if raw:
            samples = list(open_dataset(listed, bittrue.Runner(model).inputs, recipe=recipe, limit=80))
            options = {"data": [raw(s.feeds["input"]) for s in samples], "labels": [s.label for s in samples]}
        result = bittrue.evaluate(model, label_offset=label_offset, **options)
        return " ".join(f"{finding.cause}: {finding.message}" for finding in result.diagnosis)

    return run


@pytest.mark.parametrize(
    ("planted", "named"),
    [
        ({"label_offset": 0}, "--label-offset 1"),
        ({"color": "bgr"}, 'color = "rgb"'),
        ({"mean": (0,), "std": (1,)}, "normalization: "),
        ({"raw": lambda x: (x + 1) * 127.5}, "normalization: "),
        ({"raw": lambda x: x.transpose(0, 3, 1, 2).reshape(x.shape)}, "--channels-first"),
    ],
)
def test_a_planted_cause_is_named(diagnose, planted, named):
    assert named in diagnose(**planted)


def test_a_sound_set_up_gets_no_diagnosis(diagnose):
    assert diagnose() == ""


def test_images_on_their_side_are_named():
    with np.load(tiny.EXAMPLE / "test.npz") as data:
        turned, labels = data["image"][:100].swapaxes(2, 3), data["labels"][:100]
    result = bittrue.evaluate(tiny.EXAMPLE / "model.onnx", turned, labels=labels)
    assert result.top1 < 0.5
    assert "Swap height and width" in result.diagnosis[0].message
