"""Pixels in a camera's formats, and resizing them with the runtime's `bt_resize`."""

from ctypes import byref
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bittrue.data.image.framing import Framing, Pair
from bittrue.native import capi

Pixels = NDArray[np.uint8]

# In the order of bt_pixel_format, from 1, and of bt_filter.
_SHAPES = {
    "rgb": "(height, width, 3)",
    "bgr": "(height, width, 3)",
    "gray": "(height, width)",
    "nv12": "(height * 3 / 2, width), with an even height and width",
}
_FORMATS = {name: number for number, name in enumerate(_SHAPES, 1)}
_FILTERS = ("linear", "nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")


@dataclass(frozen=True)
class Frame:
    pixels: Pixels
    format: str

    def __post_init__(self) -> None:
        pixels, format = self.pixels, self.format
        if format not in _SHAPES:
            raise ValueError(f"format {format!r} is unknown. Use one of {', '.join(_SHAPES)}")
        fits = pixels.shape[2:] == (3,) if format in ("rgb", "bgr") else pixels.ndim == 2
        if fits and format == "nv12":
            fits = pixels.shape[0] % 3 == pixels.shape[1] % 2 == 0
        if not fits or pixels.dtype != np.uint8 or not pixels.size:
            raise ValueError(
                f"it is {pixels.dtype} {pixels.shape}. Give {format} as uint8 of {_SHAPES[format]}"
            )

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        return cls(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), "rgb")

    @property
    def size(self) -> Pair:
        height, width = self.pixels.shape[:2]
        return height * 2 // 3 if self.format == "nv12" else height, width

    def image(self) -> Image.Image:
        return Image.fromarray(self.drawn(Framing.whole(self.size)))

    def drawn(self, plan: Framing, filter: str = "linear", color: str = "rgb", fill: int = 0) -> Pixels:
        """Resized, padded and cropped, as (height, width, channels)."""
        result = np.zeros((*plan.size, 1 if color == "gray" else 3), np.uint8)
        if plan.canvas != plan.scaled:
            result[_inside((-plan.cut_at[0], -plan.cut_at[1]), plan.canvas)] = fill
        (top, left), part = plan.shift, result[_inside(plan.shift, plan.scaled)]
        if not part.size:
            return result
        pixels, (height, width) = np.ascontiguousarray(self.pixels), self.size
        scratch = np.empty(
            max(4 * (height + 20) * (width + 20), 1 << 16), np.uint8
        )  # little of it is touched
        frame = capi.Frame(
            format=_FORMATS[self.format],
            width=width,
            height=height,
            pixels=pixels.ctypes.data,
            bytes=pixels.size,
        )
        options = capi.ResizeOptions(
            filter=_FILTERS.index(filter),
            format=_FORMATS[color],
            width=plan.scaled[1],
            height=plan.scaled[0],
            left=max(-left, 0),
            top=max(-top, 0),
            columns=part.shape[1],
            rows=part.shape[0],
            stride=result.strides[0],
            scratch=capi.Buffer(scratch.ctypes.data, scratch.size),
        )
        out = capi.Buffer(part.ctypes.data, result.ctypes.data + result.size - part.ctypes.data)
        capi.check(capi.library().bt_resize(byref(frame), byref(options), out), "the image")
        return result


def _inside(corner: Pair, size: Pair) -> tuple[slice, ...]:
    return tuple(slice(max(at, 0), max(at + length, 0)) for at, length in zip(corner, size, strict=True))
