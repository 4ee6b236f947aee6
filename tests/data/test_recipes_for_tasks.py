"""OpenCV's resizing, letterboxes, the [task] table and `bittrue.preprocess`."""

import hashlib

import numpy as np
import pytest
import scenes
from PIL import Image

import bittrue
from bittrue import BittrueError, Recipe
from bittrue.data import PRESETS


def pattern(height, width):
    return np.uint8(np.arange(height * width * 3).reshape(height, width, 3) ** 2 // 7 % 256)


def resize(pixels, height, width):
    shape = (1, height, width, *(pixels.shape[2:] or [1]))
    recipe = Recipe(antialias=False, layout="nhwc")
    resized = bittrue.preprocess(pixels, shape, recipe, format="rgb" if pixels.ndim == 3 else "gray")
    return resized.astype(np.uint8).reshape(height, width, *pixels.shape[2:])


# The digests are of what cv2.resize gave, in OpenCV 5.1.
@pytest.mark.parametrize(
    ("source", "target", "digest"),
    [
        ((427, 640), (277, 416), "ccd693688a11"),
        ((37, 23), (101, 77), "a731f836b66c"),
        ((40, 60), (20, 30), "17d6af16a9a5"),
        ((1, 1), (3, 2), "60daa3a5f7db"),
        ((9, 3001), (5, 1999), "a71e8834645e"),
    ],
)
def test_resizing_gives_opencvs_bytes(source, target, digest):
    assert hashlib.sha256(resize(pattern(*source), *target).tobytes()).hexdigest()[:12] == digest


def test_resizing_by_hand():
    assert resize(np.uint8([[0, 100]]), 1, 4).tolist() == [[0, 25, 75, 100]]
    assert resize(np.uint8([[0, 10, 200, 20, 30, 40]]), 1, 2).tolist() == [[10, 30]]  # the rest is not seen


@pytest.mark.parametrize(("letterbox", "rows"), [("true", range(1, 8)), ('"Top-Left"', range(6))])
def test_letterboxes(letterbox, rows):
    recipe = Recipe.from_toml(f"letterbox = {letterbox}\nantialias = false\ncolor = 'bgr'")
    x = bittrue.preprocess(np.full((20, 30, 3), (1, 2, 3), np.uint8), (1, 3, 10, 10), recipe)
    assert x[0, :, :, 0].T.tolist() == [[3, 2, 1] if row in rows else [114] * 3 for row in range(10)]


def test_preprocess_gives_what_the_commands_feed(tmp_path):
    s = scenes.make(tmp_path, count=2)
    image, artifact = s.images / "1.png", tmp_path / "m.btm"
    bittrue.compile(s.detector, preprocess="yolov8").save(artifact)
    bittrue.export(artifact, image, tmp_path / "fed")
    for form in image, Image.open(image), np.array(Image.open(image)):
        for model in (artifact,), (bittrue.Runner(artifact),), ((1, 3, 48, 48), "yolov8"):
            assert bittrue.preprocess(form, *model).tobytes() == (tmp_path / "fed/00000.bin").read_bytes()
    with pytest.raises(BittrueError, match="carries no recipe"):
        bittrue.preprocess(image, s.detector)
    with pytest.raises(BittrueError, match="Give uint8"):
        bittrue.preprocess(np.zeros((4, 4, 3)), artifact)


def test_a_task_survives_its_toml_wherever_the_other_keys_stand():
    task = '[task]\nkind = "detect"\nhead = "YOLOX"\nclasses = ["Äpfel 🍎", "\\""]\n'
    forms = [f"std = 2\n{task}", f"[preprocess]\nstd = 2\n{task}", f"{task}std = 2"]
    (recipe,) = set(map(Recipe.from_toml, forms))
    assert (recipe.std, recipe.task.head, recipe.task.classes) == ((2,), "yolox", ("Äpfel 🍎", '"'))
    assert all(
        Recipe.from_toml(x.to_toml()) == x for x in (recipe, Recipe.from_toml(task), *PRESETS.values())
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('task = "detect"', "Write the line"),
        ('[task]\nhead = "gfl"', "has no kind"),
        ('[task]\nkind = "detect"', "has no head"),
        ('[task]\nkind = "segment"\niou = 0.5', 'iou is for kind = "detect"'),
        ('[task]\nkind = "detect"\nhead = "gfl"\niou = 50', "iou = 50 is not valid"),
        ('[task]\nkind = "detect"\nhaed = "gfl"', "Use head"),
        ('[task]\nkind = "detect"\nhead = "boxes"\ncolumns = ["box", "label"]', "columns = .* is not valid"),
        ('[task]\nkind = "classify"\nvalues = "classes"', 'is for kind = "segment"'),
        ('antialias = false\ninterpolation = "bicubic"', "OpenCV's bilinear"),
        ('letterbox = "left"', '"top-left"'),
    ],
)
def test_bad_keys(text, message):
    with pytest.raises(BittrueError, match=message):
        Recipe.from_toml(text)
