"""Decoding images and applying a recipe to them."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base

from bittrue.core.errors import BittrueError
from bittrue.data.image import orientation
from bittrue.data.image.frames import Frame
from bittrue.data.image.framing import Pair, frame
from bittrue.data.recipe import ImageRecipe
from bittrue.engines.base import TensorInfo

MAX_PIXELS = 64_000_000
MAX_BYTES = 1 << 30
_SMALL_BYTES = 1 << 24
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")

# Our own limit is lower, and is an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def check_bytes(size: int) -> None:
    if size >= MAX_BYTES:
        raise ValueError(f"the file has {size:,} bytes, and the limit for an image is under 1 GiB. Remove it")


def read(path: Path) -> bytes:
    """An image file's content. A large one is read only if its size and its header allow it."""
    check_bytes(size := path.stat().st_size)
    if size > _SMALL_BYTES:
        with opened(path):
            pass
    return path.read_bytes()


def decode(content: bytes, exif: bool | None = None) -> Image.Image:
    """The image in RGB; `exif` is the recipe's key. Raises ValueError with the cause."""
    with opened(content) as image:
        tags = dict(getattr(image, "tag_v2", {}))  # a TIFF's, which loading changes
        turned = orientation.loaded(image, exif)
    return as_rgb(turned, image.format, tags)


def size_of(content: bytes, exif: bool | None = None) -> Pair:
    """The height and width that `decode` gives. But for a TIFF, its header tells them."""
    with opened(content) as image:
        if image.format == "TIFF":
            return orientation.loaded(image, exif).size[::-1]
        sideways = exif is not False and orientation.tag_of(image) > 4
        return image.size if sideways else image.size[::-1]


@contextmanager
def opened(source: bytes | Path) -> Iterator[Image.Image]:
    """The image, yet to be decoded. Whatever fails in the block becomes a ValueError with the cause."""
    too_large = f"the image has over {MAX_PIXELS:,} pixels, the limit. Shrink it"
    try:
        with Image.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS
        ) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise ValueError(too_large) from error
    except UnidentifiedImageError as error:
        known = ", ".join(FORMATS)
        raise ValueError(f"not an image ({known}) of up to 16 bits. Replace or remove it") from error
    except Exception as error:  # decoders raise many types
        raise ValueError(f"the image is damaged ({error}). Replace or remove it") from error


def as_rgb(image: Image.Image, form: str | None, tags: dict[int, Any]) -> Image.Image:
    image = _eight_bits(image, form, tags)
    if image.mode == "P":
        image = image.convert("RGBA")
    if image.mode in ("RGBA", "LA"):
        *colours, alpha = (np.ptp(band.getextrema()) for band in image.split())
        if alpha and not any(colours):
            raise ValueError(
                "it is drawn only in its transparency, which is dropped, so it would be blank. "
                "Save it on the background that the model was trained with"
            )
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(image: Image.Image, form: str | None, tags: dict[int, Any]) -> Image.Image:
    """Pillow would clip wider grey values to 0..255."""
    unsigned = set(tags.get(Base.SampleFormat, ())) <= {1}
    if image.mode == "F" or not unsigned or (image.mode == "I" and form == "TIFF"):
        raise ValueError(
            "its pixels are floats, signed or of 32 bits, so the value of white is unknown. "
            "Save it with 8 or 16 bits, or save the model's input as .npy"
        )
    if not image.mode.startswith("I"):
        return image
    values, bits = np.asarray(image), tags.get(Base.BitsPerSample, (16,))[0]
    if 0 < values.max() < 1 << (bits - 8):
        raise ValueError(
            f"it has {bits} bits, but no value over {values.max()}, so it would be black. Save it with 8 bits"
        )
    narrow = Image.fromarray((values >> (bits - 8)).astype(np.uint8))
    narrow.info = image.info
    return narrow


def layout_of(shape: tuple[int, ...]) -> str | None:
    """Where a four-axis input has its colours, if it looks like an image."""
    if len(shape) != 4:
        return None
    for channels in (3, 1):
        if channels in (shape[1], shape[3]):
            return "nchw" if shape[1] == channels else "nhwc"
    return None


def geometry(info: TensorInfo, recipe: ImageRecipe) -> tuple[str, int, int, int]:
    """Layout, channels, height and width of the image that an input takes."""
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
            f"{named}, which is not a batch of images. Give arrays, or --preprocess file.py:function."
        )
    colours = {None: channels, "gray": 1}.get(recipe.color, 3)
    if colours != channels or max(len(recipe.mean), len(recipe.std)) > channels:
        raise BittrueError(
            f"{named}, with {channels} channel(s), which the recipe's color, mean or std does not fit. "
            "Use this model's recipe."
        )
    return layout, channels, height, width


def preprocess(image: Frame, recipe: ImageRecipe, info: TensorInfo) -> NDArray[Any]:
    """One sample for the input, with a first axis of 1."""
    layout, channels, height, width = geometry(info, recipe)
    plan = frame(recipe, image.size, (height, width))
    if math.prod(plan.scaled) > MAX_PIXELS:
        raise ValueError(f"resized, the image would pass the limit of {MAX_PIXELS:,} pixels. Crop it")
    if plan.size != (height, width):
        key = "crop" if recipe.crop else "resize" if isinstance(recipe.letterbox, bool | str) else "letterbox"
        raise BittrueError(
            f"the recipe makes images {plan.size[0]} high and {plan.size[1]} wide, but input "
            f"{info.name!r} takes {height} by {width}. Set {key} = [{height}, {width}]."
        )
    color = "gray" if channels == 1 else recipe.color or "rgb"
    pixels = image.drawn(plan, recipe.interpolation if recipe.antialias else "linear", color, recipe.fill)
    if info.dtype == np.uint8 and layout == "nhwc" and (recipe.mean, recipe.std) == ((0,), (1,)):
        return pixels[None]
    mean, std = (np.resize(np.array(v, np.float32), channels) for v in (recipe.mean, recipe.std))
    if layout == "nhwc":  # NumPy is slow along an axis of three
        values, mean, std = pixels.astype(np.float32), np.tile(mean, (width, 1)), np.tile(std, (width, 1))
    else:
        values = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
        mean, std = mean[:, None, None], std[:, None, None]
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
    return np.ascontiguousarray(values, info.dtype).reshape(1, *info.shape[1:])
