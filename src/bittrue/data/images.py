"""Decoding pictures and applying a recipe to them."""

import io
import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base

from bittrue.data import orientation
from bittrue.data.recipe import Recipe, Size
from bittrue.engines.base import TensorInfo
from bittrue.errors import BittrueError

MAX_PIXELS = 64_000_000
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")

# Our own limit is lower, and is an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode(content: bytes, exif: bool | None = None) -> Image.Image:
    """The picture in RGB; `exif` is the recipe's key. Raises ValueError with the cause."""
    too_large = f"the picture has over {MAX_PIXELS:,} pixels, the limit. Shrink it"
    try:
        picture: Image.Image = Image.open(io.BytesIO(content), formats=orientation.FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        tags = dict(getattr(picture, "tag_v2", {}))  # a TIFF's, which loading changes
        picture.load()
        turned = orientation.applied(picture, exif, tags)
    except Image.DecompressionBombError as error:
        raise ValueError(too_large) from error
    except UnidentifiedImageError as error:
        known = ", ".join(orientation.FORMATS)
        raise ValueError(f"not a picture ({known}) of up to 16 bits. Replace or remove it") from error
    except Exception as error:  # decoders raise many types
        raise ValueError(f"the picture is damaged ({error}). Replace or remove it") from error
    picture = _eight_bits(turned, picture.format, tags)
    if picture.mode == "P":
        picture = picture.convert("RGBA")
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _eight_bits(picture: Image.Image, form: str | None, tags: dict[int, Any]) -> Image.Image:
    """Pillow would clip wider grey values to 0..255."""
    unsigned = set(tags.get(Base.SampleFormat, ())) <= {1}
    if picture.mode == "F" or not unsigned or (picture.mode == "I" and form == "TIFF"):
        raise ValueError(
            "its pixels are floats, signed or of 32 bits, so the value of white is unknown. "
            "Save it with 8 or 16 bits, or save the model's input as .npy"
        )
    if not picture.mode.startswith("I"):
        return picture
    values, bits = np.asarray(picture), tags.get(Base.BitsPerSample, (16,))[0]
    if 0 < values.max() < 1 << (bits - 8):
        raise ValueError(
            f"it has {bits} bits, but no value over {values.max()}, so it would be black. Save it with 8 bits"
        )
    narrow = Image.fromarray((values >> (bits - 8)).astype(np.uint8))
    narrow.info = picture.info
    return narrow


def layout_of(shape: tuple[int, ...]) -> str | None:
    """Where a four-axis input has its colours, if it looks like a picture."""
    if len(shape) != 4:
        return None
    for channels in (3, 1):
        if channels in (shape[1], shape[3]):
            return "nchw" if shape[1] == channels else "nhwc"
    return None


def geometry(info: TensorInfo, recipe: Recipe) -> tuple[str, int, int, int]:
    """Layout, channels, height and width of the picture that an input takes."""
    shape, layout = info.shape, recipe.layout or layout_of(info.shape)
    named = f"input {info.name!r} has shape {shape}"
    if len(shape) == 4 and layout:
        channels, height, width = shape[1:] if layout == "nchw" else (shape[3], shape[1], shape[2])
        if channels not in (1, 3):
            raise BittrueError(f"{named}, which is not layout = {layout!r}. Remove layout from the recipe.")
    elif len(shape) == 3 and shape[2] > 3:
        layout, channels, height, width = "nchw", 1, shape[1], shape[2]
    else:
        raise BittrueError(
            f"{named}, which is not a batch of pictures. Give arrays, or --preprocess file.py:function."
        )
    colours = {None: channels, "gray": 1}.get(recipe.color, 3)
    if colours != channels or max(len(recipe.mean), len(recipe.std)) > channels:
        raise BittrueError(
            f"{named}, with {channels} channel(s), which the recipe's color, mean or std does not fit. "
            "Use this model's recipe."
        )
    return layout, channels, height, width


def preprocess(picture: Image.Image, recipe: Recipe, info: TensorInfo) -> NDArray[Any]:
    """One sample for the input, with a first axis of 1."""
    layout, channels, height, width = geometry(info, recipe)
    mode = "L" if channels == 1 else "RGB"
    picture = _fit(picture if picture.mode == mode else picture.convert(mode), recipe, height, width)
    if picture.size != (width, height):
        key = "crop" if recipe.crop else "resize" if isinstance(recipe.letterbox, bool) else "letterbox"
        raise BittrueError(
            f"the recipe makes pictures {picture.height} high and {picture.width} wide, but input "
            f"{info.name!r} takes {height} by {width}. Set {key} = [{height}, {width}]."
        )
    planes = np.asarray(picture).reshape(height, width, channels).transpose(2, 0, 1)
    values = (planes[::-1] if recipe.color == "bgr" else planes).astype(np.float32, order="C")
    mean, std = (np.array(v, np.float32).reshape(-1, 1, 1) for v in (recipe.mean, recipe.std))
    values -= mean
    values /= std
    if info.dtype.kind in "iu":
        limits = np.iinfo(info.dtype)
        if (-mean / std).min() < limits.min or ((255 - mean) / std).max() > limits.max or std.max() > 2:
            way_out = "Set mean = 128 and remove std" if info.dtype == np.int8 else "Remove mean and std"
            raise BittrueError(
                f"input {info.name!r} is {info.dtype}, which cannot hold the recipe's normalized values. "
                f"{way_out}: such a model normalizes its own input."
            )
        values = np.rint(values)
    if layout == "nhwc":
        values = values.transpose(1, 2, 0)
    return np.ascontiguousarray(values, info.dtype).reshape(1, *info.shape[1:])


def _fit(picture: Image.Image, recipe: Recipe, height: int, width: int) -> Image.Image:
    """Resize, pad and crop, rounding sizes and offsets as torchvision does."""
    resize, crop = recipe.resize, recipe.crop
    if fraction := recipe.crop_fraction:
        crop = (height, width)
        resize = (
            int(height / fraction) if height == width else (int(height / fraction), int(width / fraction))
        )
    if recipe.letterbox:
        h, w = _pair((resize or (height, width)) if recipe.letterbox is True else recipe.letterbox)
        ratio = min(h / picture.height, w / picture.width)
        inner = _resized(picture, (round(picture.height * ratio), round(picture.width * ratio)), recipe)
        picture = Image.new(picture.mode, (w, h), (recipe.fill,) * len(picture.getbands()))
        picture.paste(inner, ((w - inner.width) // 2, (h - inner.height) // 2))
    elif isinstance(resize, int):
        long = int(resize * max(picture.size) / min(picture.size))
        picture = _resized(
            picture, (long, resize) if picture.width <= picture.height else (resize, long), recipe
        )
    elif resize or not crop:
        picture = _resized(picture, resize or (height, width), recipe)
    if crop:
        h, w = _pair(crop)
        top, left = (round(n / 2) if n > 0 else int(n / 2) for n in (picture.height - h, picture.width - w))
        picture = picture.crop((left, top, left + w, top + h))
    return picture


def _resized(picture: Image.Image, size: tuple[int, int], recipe: Recipe) -> Image.Image:
    if math.prod(size) > MAX_PIXELS:
        raise ValueError(f"resized, the picture would pass the limit of {MAX_PIXELS:,} pixels. Crop it")
    return picture.resize((max(size[1], 1), max(size[0], 1)), Image.Resampling[recipe.interpolation.upper()])


def _pair(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size
