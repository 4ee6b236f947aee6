"""bt_preprocess against bittrue.preprocess, and NV12 against the standard's formula."""

import functools
from ctypes import byref, c_double
from dataclasses import replace

import numpy as np
import onnx
import pytest
from PIL import Image

import bittrue
from bittrue import Artifact, BittrueError, Recipe
from bittrue.data.image.framing import frame as framing
from bittrue.engines import TensorInfo
from bittrue.engines.base import EngineOptions
from bittrue.engines.native import LoadedModel
from bittrue.native import capi

FORMATS = {"rgb": 1, "bgr": 2, "gray": 3, "nv12": 4}
PILLOW = int(Image.__version__.split(".")[0])
FILTERS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")
PLAIN = Recipe(antialias=False, layout="nhwc")


class Placement(capi.Sized):
    _fields_ = tuple((name, c_double) for name in ("scale_x", "scale_y", "offset_x", "offset_y"))


def model_of(shape, kind="uint8"):
    graph = f"g ({kind}{list(shape)} x) => (float{list(shape)} y) {{ a = Cast<to=1>(x) y = Neg(a) }}"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')


@functools.cache
def program_of(shape, kind="uint8"):
    return bittrue.compile(model_of(shape, kind)).select()


def loaded(shape, text, kind="uint8"):
    content = Artifact([replace(program_of(shape, kind), recipe=text)]).to_bytes()
    return LoadedModel(content, "model", EngineOptions())


def described(array, format, padding=0, split=False):
    """The frame as C takes it, in blocks that end with their last pixel."""
    height = len(array) * 2 // 3 if format == "nv12" else len(array)
    frame = capi.Frame(format=FORMATS[format], width=array.shape[1], height=height)
    rows = np.pad(array.reshape(len(array), -1), [(0, 0), (0, padding)], constant_values=77)
    planes = [rows[:height], rows[height:]] if split and format == "nv12" else [rows]
    frame.planes = [plane.ravel()[: plane.size - padding].copy() for plane in planes]
    frame.stride = rows.shape[1] if padding else 0
    frame.pixels, frame.bytes = frame.planes[0].ctypes.data, frame.planes[0].size
    if len(planes) == 2:
        frame.chroma, frame.chroma_bytes = frame.planes[1].ctypes.data, frame.planes[1].size
    return frame


def in_c(model, frame, shape):
    result, placement = np.full(shape, 99, np.uint8), Placement()
    buffer = capi.Buffer(result.ctypes.data, result.size)
    capi.check(capi.library().bt_preprocess(model.handle, byref(frame), buffer, byref(placement)), "C")
    return result, placement


def random_frame(random, format, height, width):
    if format == "nv12":
        return random.integers(0, 256, ((height + 1) // 2 * 3, width + width % 2), np.uint8)
    return random.integers(0, 256, (height, width) if format == "gray" else (height, width, 3), np.uint8)


def assert_same(shape, recipe, array, format, **layout):
    frame = described(array, format, **layout)
    actual, at = in_c(loaded(shape, recipe.to_toml()), frame, shape)
    expected = bittrue.preprocess(array, TensorInfo("x", shape, np.dtype(np.uint8)), recipe, format=format)
    np.testing.assert_array_equal(actual, expected, f"{recipe} {format} {array.shape}")
    plan = framing(recipe, (frame.height, frame.width), shape[1:3])
    assert ((at.scale_y, at.scale_x), (at.offset_y, at.offset_x)) == (plan.scale, plan.shift)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shape", [(1, 24, 24, 3), (1, 13, 530, 3), (1, 30, 257, 1), (1, 1, 2, 3)])
def test_c_gives_pythons_bytes(shape, format):
    random, size = np.random.default_rng([*shape, FORMATS[format]]), shape[1:3]
    for _ in range(4):
        other, side = tuple(random.integers(1, 70, 2).tolist()), int(random.integers(1, 40))
        for keys in (
            {},
            {"resize": size},
            {"letterbox": True},
            {"letterbox": "top-left"},
            {"letterbox": size},
            {"crop": size},
            {"resize": side, "crop": size},
            {"resize": other, "crop": size},
            {"letterbox": side, "crop": size},
            {"letterbox": "top-left", "resize": other, "crop": size},
        ):
            color = "gray" if shape[3] == 1 else [None, "rgb", "bgr"][random.integers(3)]
            recipe = replace(PLAIN, color=color, fill=int(random.integers(256)), **keys)
            if random.integers(2) and size != (1, 2):  # which would outgrow the stack
                recipe = replace(recipe, antialias=True, interpolation=str(random.choice(FILTERS)))
            array = random_frame(random, format, *np.exp(random.uniform(0, 6, 2)).astype(int))
            assert_same(
                shape, recipe, array, format, padding=random.integers(3) * 5, split=random.integers(2)
            )


@pytest.mark.parametrize("size", [(1080, 1920), (2, 65534), (65534, 2)])
def test_large_frames(size):
    array = random_frame(np.random.default_rng(0), "nv12", *size)
    assert_same((1, 13, 530, 3), replace(PLAIN, letterbox=True), array, "nv12")


@pytest.mark.parametrize("name", FILTERS)
def test_filters_give_pillows_bytes(name):
    random = np.random.default_rng(FILTERS.index(name))
    sizes = [np.exp(random.uniform(0, 6, 4)).astype(int).tolist() for _ in range(60)]
    for *source, height, width in [
        *sizes,
        (40, 30, 40, 7),
        (40, 30, 7, 30),
        (9, 70000, 2, 1),
        (1080, 1920, 256, 455),
    ]:
        if source[0] - height > max(0, 2 * (source[1] - width)) and PILLOW < 13:
            continue  # the older ones always resize across first
        pixels, mode = random_frame(random, "rgb", *source) // 128 * 255, random.choice(["RGB", "L"])
        expected = (
            Image.fromarray(pixels).convert(mode).resize((width, height), Image.Resampling[name.upper()])
        )
        expected = np.atleast_3d(expected)[None]
        actual = bittrue.preprocess(pixels, expected.shape, Recipe(interpolation=name, layout="nhwc"))
        np.testing.assert_array_equal(actual, expected, f"{source} to {height}, {width}")


def test_a_filter_that_outgrows_the_stack_is_refused():
    model, frame = loaded((1, 6, 8, 3), "std = [1.0]\n"), described(np.zeros((4, 60000), np.uint8), "gray")
    with pytest.raises(BittrueError, match="too far"):
        in_c(model, frame, (1, 6, 8, 3))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"filter": 7}, "known filter"),
        ({"format": 4}, "BT_GRAY"),
        ({"width": 0}, "a width and a height"),
        ({"left": 1, "columns": 3}, "a part that lies in them"),
        ({"top": 2}, "a part that lies in them"),
        ({"stride": 8}, "too small"),
        ({"height": 3}, "too small for 3 rows of 9 bytes"),
    ],
)
def test_bt_resize_refuses_bad_options(fields, message):
    frame, out = described(np.zeros((4, 4), np.uint8), "gray"), np.zeros(18, np.uint8)
    options = capi.ResizeOptions(**{"width": 3, "height": 2} | fields)
    with pytest.raises(BittrueError, match=message):
        capi.check(
            capi.library().bt_resize(byref(frame), byref(options), capi.Buffer(out.ctypes.data, 18)), "C"
        )


def test_a_letterbox_breaks_ties_as_python_does():
    shape, recipe = (1, 24, 24, 3), replace(PLAIN, letterbox=True)
    for width in range(16, 800, 16):  # the height becomes 1.5, 4.5 and so on, give or take a double's error
        for height in range(width // 16, width, width // 4):
            assert_same(shape, recipe, np.full((height, width), 9, np.uint8), "gray")


def test_nv12_follows_bt601():
    levels = np.append(np.arange(0, 256, 5), [16, 128])
    y, u, v = (each.reshape(-1, len(levels)) for each in np.meshgrid(levels, levels, levels))
    luma = np.kron(y, np.ones((2, 2), int))
    luma[1::2, ::2] //= 2  # the pixels of a block share only their colour
    array = np.vstack([luma, np.dstack([u, v]).reshape(len(u), -1)]).astype(np.uint8)
    shape = (1, *luma.shape, 3)
    actual = bittrue.preprocess(array, shape, PLAIN, format="nv12")[0]

    pb, pr = (np.kron(each - 128, np.ones((2, 2))) / 224 for each in (u, v))
    grey = np.maximum(luma - 16, 0) / 219
    red, blue = grey + 2 * (1 - 0.299) * pr, grey + 2 * (1 - 0.114) * pb
    exact = np.dstack([red, (grey - 0.299 * red - 0.114 * blue) / 0.587, blue]).clip(0, 1) * 255
    assert np.abs(actual - exact).max() < 0.75  # rounding, and coefficients of three decimals
    assert_same(shape, PLAIN, array, "nv12")


@pytest.mark.parametrize(
    ("recipe", "size"),
    [
        (Recipe(crop_fraction=224 / 232, antialias=False, mean=(9.0,), exif=True), (50, 70)),
        (Recipe.load("yolox"), (50, 70)),
        (Recipe(interpolation="bicubic", letterbox=True), (20, 32)),  # it needs no resizing
        (Recipe.load("imagenet"), (300, 400)),
    ],
)
def test_c_reads_the_recipe_that_compile_stores(recipe, size):
    artifact = bittrue.compile(model_of((1, 3, 32, 32), "float"), preprocess=recipe, camera="bgr")
    array = random_frame(np.random.default_rng(0), "rgb", *size)
    model = LoadedModel(artifact.to_bytes(), "model", EngineOptions())
    pixels, _ = in_c(model, described(array, "rgb"), (1, 32, 32, 3))
    with bittrue.Runner(artifact) as runner:
        actual = runner.run({"x": pixels})["y"]
    np.testing.assert_array_equal(actual, -bittrue.preprocess(array, (1, 3, 32, 32), recipe))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no recipe. Compile it with --camera"),
        ('interpolation = "sharp"\n', "sharp"),
        ("std = [255.0]\nantialias = false\n", r"std = \[255.0\]\. Compile it with --camera"),
        ('function = "mine.py:f"\n', "function"),
        ("a_key_of_a_later_version = 1\n", "a_key_of_a_later_version"),
        ("resize = -6\n", "resize = -6"),
        ('layout = "nchw"\n', "nchw"),
        ("resize = 6\nantialias = false\n", r"crop = \[6, 8\]"),
        ("resize = 16384\ncrop = [6, 8]\n", "64,000,000"),
    ],
)
def test_recipes_that_c_cannot_follow_are_refused(text, message):
    with pytest.raises(BittrueError, match=message):
        in_c(loaded((1, 6, 8, 3), text), described(np.zeros((4, 4), np.uint8), "gray"), (1, 6, 8, 3))


@pytest.mark.parametrize(
    ("shape", "kind"), [((1, 6, 8, 3), "float"), ((1, 3, 8, 3), "uint8"), ((1, 9), "uint8")]
)
def test_inputs_that_are_no_pixels_are_refused(shape, kind):
    with pytest.raises(BittrueError, match="--camera"):
        in_c(loaded(shape, "antialias = false\n", kind), described(np.zeros((4, 4), np.uint8), "gray"), shape)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"size": 0}, "`size` is not set"),
        ({"format": 5}, "no known format"),
        ({"pixels": None}, "no pixels"),
        ({"width": 0}, "0 wide"),
        ({"height": 3}, "even ones for NV12"),
        ({"width": 65536}, "1 to 65535"),
        ({"width": 9000, "height": 9000}, "64,000,000"),
        ({"stride": 3}, "stride is 3, but a row has 4"),
        ({"stride": 2**63}, "too few"),
        ({"bytes": 15}, "`bytes` is 15, too few for 4 rows"),
        ({"chroma": None}, "`bytes` is 16, too few for 6 rows"),
        ({"chroma_bytes": 7}, "`chroma_bytes` is 7"),
        ({}, "has 143 bytes. Give the 144"),
    ],
)
def test_bad_frames_are_refused(fields, message):
    frame = described(np.zeros((6, 4), np.uint8), "nv12", split=True)
    for name, value in fields.items():
        setattr(frame, name, value)
    with pytest.raises(BittrueError, match=message):
        in_c(loaded((1, 6, 8, 3), PLAIN.to_toml()), frame, 143)


@pytest.mark.parametrize(
    ("shape", "format", "message"),
    [
        ((4, 4), "nv12", "even"),
        ((6, 3), "nv12", "even"),
        ((6, 4), "bgr", "width, 3"),
        ((6, 4), "yuv", "nv12"),
    ],
)
def test_python_refuses_bad_frames(shape, format, message):
    with pytest.raises(BittrueError, match=message):
        bittrue.preprocess(np.zeros(shape, np.uint8), (1, 6, 8, 3), PLAIN, format=format)
