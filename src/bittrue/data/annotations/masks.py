"""Masks: images in which each pixel is a class's number."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data import images, orientation

SUFFIXES = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".jpg", ".jpeg")


def read(path: Path, exif: bool | None = None) -> NDArray[Any]:
    """A palette's indices, or grey values. A mask is turned by its own EXIF orientation, as images are."""
    try:
        with images.opened(images.read(path)) as image:
            values, mode = np.asarray(orientation.loaded(image, exif)), image.mode
    except OSError as error:
        raise BittrueError(f"{path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise BittrueError(f"{path}: {error}.") from error
    if image.format == "JPEG":
        raise BittrueError(f"{path}: JPEG blurs the numbers of a mask. Make the masks again as PNG.")
    if values.ndim == 3:
        planes = values[..., :1] if mode in ("LA", "PA") else values[..., :3]
        if (planes != planes[..., :1]).any():
            raise BittrueError(
                f"{path}: the mask has colours, not class numbers. Save it with a palette, or as grey."
            )
        values = planes[..., 0]
    if values.dtype.kind == "f" or values.min() < 0 or values.max() > 65535:
        raise BittrueError(f"{path}: a mask holds whole numbers from 0 to 65535. Save it with 8 or 16 bits.")
    return (values != 0 if mode == "1" else values).astype(np.uint16)
