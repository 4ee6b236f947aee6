"""Bilinear resizing without antialiasing: OpenCV's bytes, as docs/spec/preprocessing.md specifies."""

import numpy as np
from numpy.typing import NDArray

ONE = 2048  # the sum of two weights

Integers = NDArray[np.int64]


def resize(pixels: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint8]:
    """`pixels` are (rows, columns) or (rows, columns, channels)."""
    if pixels.shape[:2] == (height, width):
        return pixels
    planes = np.atleast_3d(pixels)
    left, right, across = _taps(pixels.shape[1], width)
    above, below, down = _taps(pixels.shape[0], height)
    across, down = np.repeat(across, planes.shape[2]), down[:, None]
    used, place = np.unique([above, below], return_inverse=True)
    first, second = (planes[used].take(side, axis=1).reshape(len(used), -1) for side in (left, right))
    rows = (first * (ONE - across) + second * across) >> 4
    upper, lower = rows[place.reshape(2, -1)]
    sums = ((upper * (ONE - down)) >> 16) + ((lower * down) >> 16)
    return np.asarray((sums + 2) >> 2, np.uint8).reshape(height, width, *pixels.shape[2:])


def _taps(source: int, target: int) -> tuple[Integers, Integers, NDArray[np.int32]]:
    """For each target pixel: its two source pixels, and the weight of the second."""
    numerator = (2 * np.arange(target, dtype=np.int64) + 1) * source - target
    # OpenCV holds the position in a float, which has 24 bits for its whole part and its fraction.
    whole_bits = np.frexp(np.maximum(numerator, 0) // (2 * target))[1].astype(np.int64)
    unit = 1 << np.maximum(24 - whole_bits, 0)
    index, fraction = np.divmod(_rounded(numerator * unit, 2 * target), unit)
    weight = _rounded(fraction * ONE, unit).astype(np.int32)
    return index.clip(0, source - 1), (index + 1).clip(0, source - 1), weight


def _rounded(numerator: Integers, denominator: Integers | int) -> Integers:
    """The nearest whole quotient, and of two the even one."""
    quotient, rest = np.divmod(numerator, denominator)
    return np.asarray(quotient + (2 * rest + (quotient & 1) > denominator))
