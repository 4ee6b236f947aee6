"""Boxes and masks as their own tools read them."""

import os
import shutil
import tracemalloc

import numpy as np
import pytest
import scenes
from PIL import Image

import bittrue
from bittrue import BittrueError, Recipe
from bittrue.data import PRESETS


@pytest.fixture
def s(tmp_path):
    return scenes.make(tmp_path, count=3)


def score(s, data, **options):
    return bittrue.evaluate(s.detector, data, **{"preprocess": "yolov8", "diagnose": False} | options).value


def of_xml(s):
    return score(s, s.images, labels=s.folder / "xml", classes=s.folder / "names.txt")


def test_a_repeated_line_counts_once(s):
    lines = (path := s.folder / "labels/val/1.txt").read_text()
    path.write_text(lines + lines.replace(" ", "\t"))
    assert score(s, s.yaml) == 1


def test_a_box_that_overhangs_is_clipped(s):
    pixels = np.array(Image.open(s.images / "0.png"))
    pixels[:16, :16] = 255, 0, 0
    Image.fromarray(pixels).save(s.images / "0.png")
    (s.folder / "labels/val/0.txt").write_text(f"0 0 0 {32 / 96} 0.5")
    assert score(s, s.yaml) == 1


def test_caches_letter_case_and_subfolders_change_nothing(s):
    np.save(s.images / "1.npy", np.zeros((64, 96, 3), np.uint8))
    (s.images / "labels.cache").write_bytes(b"\x80")
    (s.folder / "labels/val/1.txt").rename(s.folder / "labels/val/1.TXT")
    assert score(s, s.yaml) == score(s, s.images) == 1
    for name in ("images/val/2.png", "labels/val/2.txt"):
        os.renames(s.folder / name, s.folder / name.replace("val/", "val/more/"))
    assert score(s, s.yaml) == 1


@pytest.mark.parametrize("lines", ["0\n1\nthe 2\n", "0 -1\n1  1\nthe 2 0\n"])
def test_a_voc_list_names_images_of_any_format(s, lines):
    for old, new in [(s.images, "JPEGImages"), (s.folder / "xml", "Annotations")]:
        (last,) = shutil.copytree(old, s.folder / "voc" / new).glob("2.*")
        last.rename(last.with_stem("the 2"))
    (split := s.folder / "voc/ImageSets/Main/val.txt").parent.mkdir(parents=True)
    split.write_text(lines)
    assert score(s, split, classes=s.folder / "names.txt") == 1


def test_a_missing_xml_file_is_not_taken_for_an_empty_image(s):
    (s.folder / "xml/0.xml").unlink()
    with pytest.raises(BittrueError, match=r"0\.png has no .*0\.xml.*<annotation/>"):
        of_xml(s)
    (s.folder / "xml/0.xml").write_text("<annotation/>")
    assert of_xml(s) == 1


@pytest.mark.parametrize(("corner", "expected"), [((16, 16), 1), ((96, 64), (2 / 3 + 2) / 3)])
def test_a_box_is_ignored_only_if_it_matches_a_difficult_object(s, corner, expected):
    """The surest red box of three is unlabelled. It is the difficult object, or lies inside that."""
    pixels = np.array(Image.open(s.images / "0.png"))
    pixels[:16, :16] = 255, 0, 0
    Image.fromarray(pixels).save(s.images / "0.png")
    box = "<xmin>0</xmin><ymin>0</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corner)
    item = f"<object><name>red</name><difficult>1</difficult><bndbox>{box}</bndbox></object>"
    (s.folder / "xml/0.xml").write_text(f"<annotation>{item}</annotation>")
    assert of_xml(s) == pytest.approx(expected)


def store_turned(path, tag):
    exif = Image.Exif()
    exif[274] = tag
    Image.fromarray(np.rot90(np.array(Image.open(path)), {6: 1, 3: 2}[tag])).save(path, exif=exif)


@pytest.mark.parametrize("tag", [3, 6])
def test_labels_are_those_of_the_upright_image(s, tag):
    masks = lambda: bittrue.evaluate(s.segmenter, s.images, preprocess=s.segment).value  # noqa: E731
    before = masks()
    for path in (s.images / "1.png", s.images / "2.png", s.folder / "masks/val/2.png"):
        store_turned(path, tag)
    assert (score(s, s.json), score(s, s.yaml), of_xml(s), masks()) == (1, 1, 1, before)


def test_labels_of_the_stored_pixels_need_the_recipe_to_say_so(s):
    exif = Image.Exif()
    exif[274] = 6
    Image.open(s.images / "1.png").copy().save(s.images / "1.png", exif=exif)
    with pytest.raises(BittrueError, match="false for the pixels as they are stored"):
        score(s, s.json)
    stored = Recipe.from_toml("exif = false\n" + PRESETS["yolov8"].to_toml())
    assert score(s, s.json, preprocess=stored) == 1


@pytest.mark.parametrize("folder", ["images", "masks"])
def test_a_huge_file_is_refused_before_it_is_read(s, folder):
    os.truncate(s.folder / folder / "val/1.png", 1 << 30)
    model, recipe = (s.detector, "yolov8") if folder == "images" else (s.segmenter, s.segment)
    tracemalloc.start()
    try:
        with pytest.raises(BittrueError, match=r"1\.png.*1 GiB"):
            bittrue.evaluate(model, s.images, preprocess=recipe)
        assert tracemalloc.get_traced_memory()[1] < 1 << 27
    finally:
        tracemalloc.stop()
