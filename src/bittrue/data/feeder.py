"""From one stored sample (an image, raw bytes, arrays or text) to the model's inputs."""

import hashlib
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts
from bittrue.core.layouts import Layouts, layouts_in, sample_axis
from bittrue.data.image import images
from bittrue.data.image.frames import Frame
from bittrue.data.image.framing import Framing, Pair, frame
from bittrue.data.recipe import PRESETS, ImageRecipe, Recipe, TextRecipe
from bittrue.data.text.inputs import feeds_of, mask_of
from bittrue.data.text.padding import Mask, TokenPadding
from bittrue.engines.base import TensorInfo, Tensors

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Stored:
    """A sample as read from disk. Exactly one field is set."""

    image: bytes | None = None
    raw: bytes | None = None
    arrays: Tensors | None = None
    texts: tuple[str, ...] = ()  # one, or a pair

    def digest(self) -> bytes:
        content = hashlib.sha256(self.image or self.raw or b"")
        for array in (self.arrays or {}).values():
            content.update(array.tobytes())
        content.update(ascii(self.texts).encode() if self.texts else b"")
        return content.digest()


def squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


def data_axes(shape: Shape, channels_last: bool | None) -> Shape:
    """The axes of an input of this shape, in the order that data of this layout has them."""
    if len(shape) != 4 or channels_last in (None, images.layout_of(shape) == "nhwc"):
        return tuple(range(len(shape)))
    return (0, 2, 3, 1) if channels_last else (0, 3, 1, 2)


@dataclass(frozen=True)
class Feeder:
    """Raises ValueError for a fault of the sample, and BittrueError for one of the set-up."""

    inputs: tuple[TensorInfo, ...]
    recipe: Recipe | None = None
    channels_last: bool | None = None  # the order of arrays and raw tensors; None: the model's
    quantized: bool = False  # arrays and raw tensors hold the input's stored values
    whole: bool = False  # a sample fills the input, whose first axis is then no batch
    only_images: bool = False  # uint8 arrays are for the recipe, even in the shape of a uint8 input
    facts: Facts = field(default_factory=dict, compare=False, repr=False)  # the model's

    @property
    def image_recipe(self) -> ImageRecipe:
        return ImageRecipe.of(self.recipe)

    @property
    def text_recipe(self) -> TextRecipe:
        return TextRecipe.of(self.recipe)

    @property
    def batch(self) -> int:
        """How many samples one inference takes."""
        firsts = {info.shape[0] if info.shape else 1 for info in self.inputs}
        return 1 if self.whole or len(firsts) != 1 else firsts.pop()

    @property
    def implies_classes(self) -> bool:
        """Whether labels can only be classes. With a [task], or for texts, they may be boxes or scores."""
        return not (self.recipe and (self.recipe.task or self.text_recipe.tokenizer))

    def shape(self, info: TensorInfo) -> Shape:
        """That of one sample."""
        return info.shape if self.batch == 1 else (1, *info.shape[1:])

    def dtype(self, info: TensorInfo) -> np.dtype[Any]:
        if not self.quantized:
            return info.dtype
        if info.scale is None or info.stored_dtype is None:
            raise BittrueError(f"input {info.name!r} is not quantized in this model. Leave out --quantized.")
        return info.stored_dtype

    @property
    def raw_bytes(self) -> int:
        """The size of a raw file: the inputs one after another."""
        return sum(math.prod(self.shape(info)) * self.dtype(info).itemsize for info in self.inputs)

    @cached_property
    def layouts(self) -> Layouts:
        return layouts_in(self.facts)

    def is_batched(self, name: str, shape: Shape) -> bool:
        """Whether a tensor of the model has its samples along the first axis."""
        return sample_axis(self.layouts.get(name), shape, self.batch) == 0

    def padding(self, mask: Mask | None) -> TokenPadding:
        return TokenPadding(mask, self.layouts, self.batch)

    def mask(self, feeds: Tensors) -> Mask | None:
        """For a text model: true where the feeds have a token, and false for padding."""
        return mask_of(feeds, self.inputs, self.text_recipe, self.facts)

    def __call__(self, stored: Stored) -> Tensors:
        if stored.texts:
            return feeds_of(stored.texts, self.inputs, self.text_recipe, self.facts)
        if stored.image is not None:
            if len(self.inputs) != 1:
                raise BittrueError(
                    f"the model has {len(self.inputs)} inputs. Give an .npz keyed by name, or fix those "
                    "that take no image with --const."
                )
            image = images.decode(stored.image, self.image_recipe.exif)
            return {self.inputs[0].name: self.from_image(image, self.inputs[0])}
        if stored.raw is not None:
            return self._raw(stored.raw)
        assert stored.arrays is not None
        arrays = self.by_input(stored.arrays)
        return {info.name: self._array(arrays[info.name], info) for info in self.inputs}

    def original(self, stored: Stored) -> Image.Image | None:
        """The image that the recipe is applied to. None for a sample that is an input already."""
        if stored.image is not None:
            return images.decode(stored.image, self.image_recipe.exif)
        if stored.arrays is None or self.recipe is None:
            return None
        array = self.by_input(stored.arrays)[self.inputs[0].name]
        return as_image(array) if self._are_pixels(array, self.inputs[0]) else None

    def visible(self, stored: Stored) -> Image.Image | None:
        """For people to see: the original; or else the input, if it is shaped like an image."""
        if image := self.original(stored):
            return image
        array = next(iter(self(stored).values()))
        if not (layout := images.layout_of(array.shape)):
            return None
        values = np.nan_to_num(array[0].astype(np.float64))
        values = values.transpose(1, 2, 0) if layout == "nchw" else values
        pixels = ((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")

    @property
    def image_size(self) -> Pair:
        """The height and width of the first input."""
        return images.geometry(self.inputs[0], self.image_recipe)[2:]

    def framing(self, stored: Stored) -> Framing:
        """Where the sample's image lies in the input."""
        recipe = self.image_recipe
        if stored.image is not None:
            return frame(recipe, images.size_of(stored.image, recipe.exif), self.image_size)
        if image := self.original(stored):
            return frame(recipe, (image.height, image.width), self.image_size)
        return Framing.whole(self.image_size)

    def by_input(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """The array for each input. A lone one needs no matching name."""
        names = [info.name for info in self.inputs]
        if all(name in arrays for name in names):
            return {name: arrays[name] for name in names}
        if len(arrays) == len(names) == 1:
            return {names[0]: next(iter(arrays.values()))}
        way_out = "Use those names"
        if len(names) == 1:
            way_out = f"Stack the samples, at one shape, in an array named {names[0]!r}; name labels 'labels'"
        raise ValueError(f"it holds {list(arrays)[:8]}, but the model's inputs are {names}. {way_out}")

    def from_image(self, image: Image.Image | Frame, info: TensorInfo) -> NDArray[Any]:
        if self.recipe is None:
            raise BittrueError(
                "images need a recipe, and the model carries none. "
                f"Pass --preprocess with a .toml file or a preset: {', '.join(PRESETS)}."
            )
        self.recipe.check_steps()
        if (recipe := self.image_recipe).function is None:
            return images.preprocess(image if isinstance(image, Frame) else Frame.of(image), recipe, info)
        if recipe.call is None:
            raise BittrueError(
                f"the recipe is the Python function {recipe.function!r}, which runs only if you "
                "name it. Pass it as --preprocess file.py:function."
            )
        try:
            result = np.asarray(recipe.call(image.image() if isinstance(image, Frame) else image))
        except Exception as error:
            raise ValueError(f"{recipe.function} raised {error!r}") from error
        if squeezed(result.shape) != squeezed(self.shape(info)):
            raise BittrueError(
                f"{recipe.function} returned shape {result.shape}, but input {info.name!r} "
                f"takes {self.shape(info)}. Return that shape."
            )
        return _cast(result, info.dtype, info).reshape(self.shape(info))

    def _raw(self, content: bytes) -> Tensors:
        if len(content) not in (self.raw_bytes, self.raw_bytes + 4):
            raise ValueError(self.size_fault(len(content)))
        feeds, offset = {}, 0
        for info in self.inputs:
            values = np.frombuffer(content, self.dtype(info), math.prod(self.shape(info)), offset)
            offset += values.nbytes
            feeds[info.name] = self._reordered(values, info)
        return feeds

    def size_fault(self, size: int) -> str:
        tensors = " and ".join(f"{self.dtype(info)} {self.shape(info)}" for info in self.inputs)
        return (
            f"it has {size:,} bytes, but {tensors} takes {self.raw_bytes:,}, or {self.raw_bytes + 4:,} "
            "with an int32 label. Write it again"
        )

    def _array(self, array: NDArray[Any], info: TensorInfo) -> NDArray[Any]:
        shape, dtype = self.shape(info), self.dtype(info)
        have, axes = squeezed(array.shape), data_axes(info.shape, self.channels_last)
        other = squeezed(tuple(shape[axis] for axis in axes))
        if self._are_pixels(array, info):
            if self.recipe is not None and (image := as_image(array)):
                return self.from_image(image, info)
            if dtype.kind == "f":
                ways_out = ["Convert them"]
                if as_image(array):
                    ways_out.append("if they are pixels, pass --preprocess")
                if info.stored_dtype == np.uint8:
                    ways_out.append("if they are quantized already, pass --quantized")
                raise BittrueError(
                    f"the arrays hold uint8, but input {info.name!r} is {dtype}. {'; or '.join(ways_out)}."
                )
        if have == other:
            return self._reordered(_cast(array, dtype, info), info)
        if have == squeezed(shape):
            return _cast(array, dtype, info).reshape(shape)
        advice = _advice_on_shape(have, shape)
        raise ValueError(f"a sample has shape {array.shape}, but input {info.name!r} takes {shape}. {advice}")

    def _are_pixels(self, array: NDArray[Any], info: TensorInfo) -> bool:
        """Whether an array is for the recipe, and not the input as it stands."""
        shape, axes = self.shape(info), data_axes(info.shape, self.channels_last)
        fits = squeezed(array.shape) in (squeezed(shape), squeezed(tuple(shape[axis] for axis in axes)))
        is_input = info.dtype == np.uint8 and fits and not self.only_images
        return array.dtype == np.uint8 and not self.quantized and not is_input

    def _reordered(self, values: NDArray[Any], info: TensorInfo) -> NDArray[Any]:
        shape, axes = self.shape(info), data_axes(info.shape, self.channels_last)
        return values.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes).tolist()).copy()


def _advice_on_shape(have: Shape, shape: Shape) -> str:
    for last, flag in ((True, "--channels-last"), (False, "--channels-first")):
        if have == squeezed(tuple(shape[axis] for axis in data_axes(shape, last))):
            return f"The layout differs: pass {flag}"
    if have[1:] == squeezed(shape):
        return "That is several samples: save each in its own file, or all along the first axis of one"
    if len(have) < len(squeezed(shape)) or math.prod(have) == math.prod(shape):
        return "Save each sample in that shape: alone in its file, or along the first axis of one array"
    return "Resize or pad every sample to that shape"


def as_image(array: NDArray[Any]) -> Image.Image | None:
    """A uint8 array of (H, W), (H, W, C) or (C, H, W) pixels in RGB order."""
    pixels = np.squeeze(array)
    if pixels.ndim == 3 and pixels.shape[2] not in (3, 4) and pixels.shape[0] == 3:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4)):
        return Image.fromarray(pixels).convert("RGB")
    return None


def _cast(array: NDArray[Any], dtype: np.dtype[Any], info: TensorInfo) -> NDArray[Any]:
    """Floats of another width are converted, and integers that keep their values."""
    if array.dtype == dtype or array.dtype.kind == dtype.kind == "f":
        return np.asarray(array, dtype, order="C")
    if array.dtype.kind in "biu" and dtype.kind in "biu" and np.array_equal(array.astype(dtype), array):
        return array.astype(dtype, order="C")
    advice = (
        "If it is quantized already, pass --quantized" if array.dtype == info.stored_dtype else "Convert it"
    )
    raise ValueError(f"it holds {array.dtype} values, but input {info.name!r} takes {dtype}. {advice}")
