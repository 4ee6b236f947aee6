"""A camera's frames as images, in the integers that docs/spec/preprocessing.md writes down."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SHAPES = {
    "rgb": "(height, width, 3)",
    "bgr": "(height, width, 3)",
    "gray": "(height, width)",
    "nv12": "(height * 3 / 2, width), with an even height and width",
}


def decode(frame: NDArray[np.uint8], format: str) -> Image.Image:
    """The image in RGB. Raises ValueError with the cause."""
    if format not in _SHAPES:
        raise ValueError(f"format {format!r} is unknown. Use one of {', '.join(_SHAPES)}")
    fits = frame.shape[2:] == (3,) if format in ("rgb", "bgr") else frame.ndim == 2
    if fits and format == "nv12":
        fits = frame.shape[0] % 3 == frame.shape[1] % 2 == 0
    if not fits or frame.dtype != np.uint8 or not frame.size:
        raise ValueError(f"it is {frame.dtype} {frame.shape}. Give {format} as uint8 of {_SHAPES[format]}")
    pixels = _from_nv12(frame) if format == "nv12" else frame[..., ::-1] if format == "bgr" else frame
    return Image.fromarray(pixels).convert("RGB")


def _from_nv12(frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    luma, chroma = np.split(frame.astype(np.int32), [len(frame) // 3 * 2])
    y = np.maximum(luma - 16, 0) * 1220542 + (1 << 19)
    u, v = ((chroma[:, first::2] - 128).repeat(2, axis=0).repeat(2, axis=1) for first in (0, 1))
    sums = np.dstack([y + 1673527 * v, y - 409993 * u - 852492 * v, y + 2116026 * u])
    return np.asarray((sums >> 20).clip(0, 255), np.uint8)
