import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from bittrue import BittrueError, Recipe, TensorInfo
from bittrue.data import PRESETS, open_dataset
from bittrue.data.image import images
from bittrue.data.image.frames import Frame


def tensor(image, recipe, shape, dtype="float32"):
    file = io.BytesIO()
    image.save(file, "PNG")
    recipe = Recipe.from_toml(recipe) if isinstance(recipe, str) else recipe
    return images.preprocess(
        Frame.of(images.decode(file.getvalue())), recipe, TensorInfo("x", shape, np.dtype(dtype))
    )


def noise(height, width):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def test_a_shrunk_checkerboard_is_antialiased():
    board = Image.fromarray((np.indices((63, 63)).sum(0) % 2 * 255).astype(np.uint8))
    x = tensor(board, "resize = [9, 9]", (1, 1, 9, 9))
    assert np.array_equal(x[0, 0], board.resize((9, 9), Image.Resampling.BILINEAR))
    assert abs(x - 127.5).max() < 3


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "LA", "1", "I;16"])
def test_odd_images_equal_their_rgb_form(mode):
    odd = noise(20, 30).convert(mode.replace("I;16", "L"))
    rgb = odd.convert("RGB")
    if mode == "I;16":
        odd = Image.fromarray(np.uint16(np.asarray(odd)) * 257)
    assert np.array_equal(*(tensor(p, "resize = [8, 8]", (1, 3, 8, 8)) for p in (odd, rgb)))


@pytest.mark.parametrize(
    ("size", "resized", "corner"),  # the long side is truncated, and an offset's half rounds to even
    [
        ((375, 500), (256, 341), (16, 58)),
        ((500, 333), (384, 256), (80, 16)),
        ((256, 259), (256, 259), (16, 18)),
    ],
)
def test_the_imagenet_preset_rounds_as_torchvision_does(size, resized, corner):
    image, (top, left) = noise(*size), corner
    pixels = np.asarray(image.resize(resized[::-1], Image.Resampling.BILINEAR))
    wanted = (pixels[top : top + 224, left : left + 224] / 255 - [0.485, 0.456, 0.406]) / [
        0.229,
        0.224,
        0.225,
    ]
    np.testing.assert_allclose(tensor(image, PRESETS["imagenet"], (1, 224, 224, 3))[0], wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("preset", "wanted"),
    [("caffe", [-103.939, -65.779, 131.32]), ("tensorflow", [1, -0.6, -1]), ("unit", [1, 0.2, 0])],
)
def test_presets(preset, wanted):
    x = tensor(Image.new("RGB", (9, 7), (255, 51, 0)), PRESETS[preset], (1, 3, 4, 4))
    np.testing.assert_allclose(x[0, :, 2, 1], wanted, atol=1e-5)


def test_letterbox_keeps_the_aspect_and_fills_the_rest():
    x = tensor(Image.new("L", (16, 8), 200), "letterbox = true\nfill = 7", (1, 1, 8, 8))
    assert x[0, 0, :, 3].tolist() == [7, 7, 200, 200, 200, 200, 7, 7]


def test_an_integer_input_takes_pixels_and_refuses_normalized_values():
    assert np.array_equal(tensor(noise(5, 6), "std = 1", (1, 5, 6, 3), "uint8")[0], noise(5, 6))
    with pytest.raises(BittrueError, match="Remove mean and std"):
        tensor(noise(5, 6), "std = 255", (1, 5, 6, 3), "uint8")


@pytest.mark.parametrize(
    "recipe", [*PRESETS.values(), Recipe(resize=(4, 5), crop=3, letterbox=True, layout="nhwc")]
)
def test_a_recipe_survives_toml(recipe):
    assert Recipe.from_toml(recipe.to_toml()) == recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("resise = 8", "Use resize"),
        ("resize = 0", "whole number"),
        ("resize = 99999", "16384"),
        ("std = [1, 0, 1]", "above 0"),
        ("mean = [1, 2]", "one number or three"),
        ("mean = nan", "not valid"),
        ('color = "cmyk"', "rgb, bgr, gray"),
        ("mean = [0.485, 0.456, 0.406]\nstd = [0.229, 0.224, 0.225]", r"mean = \[123.675"),
        ("resize: 8", "line 1"),
        ("resize = 9", r"9 high and 9 wide.*resize = \[8, 8\]"),
        ('layout = "nhwc"', "layout"),
        ('color = "gray"', "3 channel"),
    ],
)
def test_a_bad_recipe_is_explained(text, message):
    with pytest.raises(BittrueError, match=message):
        tensor(noise(8, 8), text, (1, 3, 8, 8))


def test_a_function_runs_only_when_the_user_names_it(tmp_path):
    script = tmp_path / "pre.py"
    script.write_text("import numpy as np\ndef half(image):\n    return np.asarray(image) / 2\n")
    noise(4, 4).save(tmp_path / "a.png")
    inputs = [TensorInfo("x", (1, 4, 4, 3), np.dtype("float32"))]
    dataset = open_dataset(tmp_path, inputs, recipe=f"{script}:half")
    assert np.array_equal(dataset[0].feeds["x"][0] * 2, noise(4, 4))
    carried = Recipe.from_toml(f'function = "{script}:half"')
    with pytest.raises(BittrueError, match="runs only if you name it"):
        open_dataset(tmp_path, inputs, recipe=carried)[0]


@pytest.mark.parametrize("side", [8001, 60000])
def test_an_image_past_the_limit_is_refused_from_its_header(side):
    file = io.BytesIO()
    noise(4, 4).save(file, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + file.getvalue()[24:29]
    content = file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:]
    with pytest.raises(ValueError, match="64,000,000 pixels"):
        images.decode(content)


def test_a_sliver_that_would_grow_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="limit"):
        tensor(Image.new("L", (1, 60000)), PRESETS["imagenet"], (1, 3, 224, 224))
