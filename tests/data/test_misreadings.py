"""Data that could be read in a wrong way without any error."""

import io
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageOps

import bittrue
from bittrue import BittrueError, Recipe, TensorInfo
from bittrue.data import open_dataset
from bittrue.data.image import images

INPUTS = [TensorInfo("x", (1, 3, 4, 4), np.dtype("float32"))]
UPRIGHT = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
AS_TEXT = sorted(map(str, range(12)))  # 0, 1, 10, 11, 2...


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folders(tmp_path):
    def make(names):
        for name in names:
            (tmp_path / "val" / name).mkdir(parents=True)
            Image.fromarray(UPRIGHT).save(f"val/{name}/a.png")
        return tmp_path / "val"

    return make


@pytest.fixture
def lines(tmp_path):
    def write(name, rows):
        (tmp_path / name).write_text("".join(f"{row}\n" for row in rows), "utf-8")
        return name

    return write


def read(source, recipe="pixels", **options):
    return open_dataset(source, INPUTS, recipe=recipe, **options)


def labels(dataset):
    return [entry.label for entry in dataset.entries]


def nfd(text):
    return unicodedata.normalize("NFD", text)


def test_the_classes_win_over_names_that_look_like_numbers(folders, lines):
    val, classes, wanted = folders(AS_TEXT), lines("c.txt", AS_TEXT), [0, 1, 4, 5, 6, 7, 8, 9, 10, 11, 2, 3]
    named = read(val, classes=classes)
    assert (labels(named), named.warnings) == (wanted, [])
    listed = read(lines("l.txt", (f"val/{n}/a.png {n}" for n in range(12))), classes=classes)
    assert labels(listed) == wanted
    assert "label 10 is a name in the list of classes, and so was taken for class 2" in listed.warnings[0]
    assert labels(read(val, labels=lines("n.txt", range(12)), classes=classes)) == wanted
    assert labels(read(val, labels=np.arange(12), classes=classes)) == list(range(12))  # these are no text


@pytest.mark.parametrize("names", [["5", "50", "200"], ["7", "jack", "king"], ["007", "08", "9"]])
def test_numbers_of_any_size_can_be_names(folders, lines, names):
    dataset = read(folders(names), classes=lines("c.txt", names[::-1]))
    assert {e.name: e.label for e in dataset.entries} == {f"{n}/a.png": 2 - i for i, n in enumerate(names)}


def test_numbers_that_are_not_all_names_stay_numbers(folders, lines):
    assert labels(read(folders("012"), classes=lines("c.txt", ["2", "cat", "1"]))) == [0, 1, 2]
    assert "label 0 is none of them" in read("val", classes=lines("c.txt", "213")).warnings[0]


def test_accents_match_in_either_form(folders, lines):
    names = ["zebra", "élan", "한국"]
    val = folders(map(nfd, names))
    assert labels(read(val, classes=lines("c.txt", names[::-1]))) == [2, 1, 0]
    assert read(val).classes == names
    listed = lines("l.txt", (f"val/{name}/a.png {nfd(name)}" for name in names))
    assert [sample.label for sample in read(listed, classes="c.txt")] == [2, 1, 0]
    by_name = lines("n.txt", (f"{name}/a.png {n}" for n, name in enumerate(names)))
    assert labels(read(val, labels=by_name)) == [0, 1, 2]


def test_what_systems_leave_in_folders_is_no_sample(folders):
    val = folders(["cat", "dog"])
    files = [
        "Icon\r",
        "a.png:Zone.Identifier",
        "a.png\uf03aZone.Identifier",
        "Thumbs.db:encryptable",
        "a.png~",
    ]
    for folder in (val, val / "cat"):
        for name in [*files, "a.png@SynoEAStream", "a.png:com.dropbox.attrs", "~$labels.xlsx"]:
            (folder / name).write_text("junk")
        for name in ("@eaDir/a.png", "$RECYCLE.BIN", "#recycle", "lost+found"):
            shutil.copytree(val / "dog", folder / name)
    assert [(sample.name, sample.label) for sample in read(val)] == [("cat/a.png", 0), ("dog/a.png", 1)]


def saved(image, form, **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("values", "form", "options"),
    [
        (np.float32([[0, 0.5, 1]]), "TIFF", {}),
        (np.float32([[0, 0.5, 1]]), "PPM", {}),
        (np.int32([[0, 100, 1 << 30]]), "TIFF", {}),
        (np.uint16([[0, 100, 255]]), "PNG", {}),
        (np.uint8([[0, 100, 255]]), "TIFF", {"tiffinfo": {339: 2}}),  # signed
    ],
)
def test_an_image_whose_white_is_unknown_is_refused(values, form, options):
    with pytest.raises(ValueError, match="Save it with 8"):
        images.decode(saved(Image.fromarray(values), form, **options))


def test_images_of_other_depths_reach_white():
    ramp = Image.fromarray(np.uint16([[0, 0x8000, 0xFFFF, 0]]))
    packed = Image.frombytes("I;16", (4, 1), bytes.fromhex("000800fff0000000"))
    sixteen, twelve = (bytes.fromhex(f"0201030001000000{bits:02x}") for bits in (16, 12))  # BitsPerSample
    ten = b"P5 4 1 1023\n" + np.array([0, 512, 1023, 0], ">u2").tobytes()
    for content in (
        saved(ramp, "TIFF"),
        saved(ramp, "PPM"),
        saved(packed, "TIFF").replace(sixteen, twelve),
        ten,
    ):
        assert np.asarray(images.decode(content))[0, :, 0].tolist() == [0, 128, 255, 0]


def tagged(pixels, form, tag):
    exif = Image.Exif()
    exif[274] = tag
    return saved(Image.fromarray(pixels), form, exif=exif, lossless=True)


@pytest.mark.parametrize("form", ["PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("tag", range(1, 9))
def test_the_recipe_decides_on_the_orientation_in_every_format(form, tag):
    content = tagged(UPRIGHT, form, tag)
    turned = ImageOps.exif_transpose(Image.open(io.BytesIO(tagged(UPRIGHT, "PNG", tag))))
    assert np.array_equal(images.decode(content, True), turned)
    assert np.array_equal(images.decode(content, False), UPRIGHT)
    assert np.array_equal(images.decode(content), turned)
    assert images.size_of(content) == turned.size[::-1]


def test_a_photograph_is_upright_unless_the_recipe_says_otherwise(tmp_path):
    (tmp_path / "a.jpg").write_bytes(tagged(np.rot90(UPRIGHT), "JPEG", 6))
    with Image.open("a.jpg") as image:
        stored = np.asarray(image)
        upright = np.rot90(stored, -1)[None]
        twice = lambda image: np.float32(ImageOps.exif_transpose(image))  # noqa: E731
        for source, recipe in [("a.jpg", "pixels"), (image, "pixels"), ("a.jpg", twice)]:
            assert np.array_equal(bittrue.preprocess(source, upright.shape, recipe), upright)
    assert np.array_equal(bittrue.preprocess("a.jpg", (1, 6, 4, 3), Recipe(exif=False))[0], stored)
    assert read("a.jpg").warnings == []


def test_a_damaged_exif_block_turns_nothing():
    Image.fromarray(UPRIGHT).save("a.png", exif=b"Exif\0\0nonsense")
    assert np.array_equal(bittrue.preprocess("a.png", (1, 4, 6, 3), "pixels")[0], UPRIGHT)


def test_an_image_that_is_drawn_only_in_its_transparency_is_refused():
    Image.fromarray(np.dstack([UPRIGHT * 0, UPRIGHT[..., 0]])).save("a.png")
    with pytest.raises(BittrueError, match=r"a\.png: it is drawn only in its transparency"):
        bittrue.preprocess("a.png", (1, 4, 6, 3), "pixels")


def test_samples_of_two_shapes_are_named(tmp_path):
    samples = [np.zeros((3, 4, 4), np.float32), np.zeros((3, 5, 4), np.float32)]
    for data in (samples, {"x": samples}, [{"x": x} for x in samples]):
        with pytest.raises(
            BittrueError, match=r"sample 1 has shape \(3, 5, 4\), and sample 0 has \(3, 4, 4\)"
        ):
            read(data)
