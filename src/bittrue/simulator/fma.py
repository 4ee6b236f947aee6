"""Fused multiply-adds, and float matrix products in the stated order: from zero, one for each term."""

import numpy as np
from numpy.typing import NDArray

from bittrue.simulator.memory import Floats

Doubles = NDArray[np.float64]

_BLOCK = 1 << 14  # sums worked on together, few enough to stay in cache
_DROPPED, _TIE = (1 << 29) - 1, 1 << 28  # the bits that float64 has beyond float32


def matmul(a: Floats, b: Floats) -> Floats:
    """(batch, m, k) times (batch, k, n)."""
    batch, m, n = a.shape[0], a.shape[1], b.shape[2]
    if m > n:  # NumPy is quickest along a long last axis
        return matmul(b.mT, a.mT).mT
    # Products this small can make an inexact subnormal sum, whose ties lie at other bits.
    careful = _smallest(a) * _smallest(b) < 2.0**-100
    left = np.ascontiguousarray(a.transpose(2, 0, 1), np.float64)[..., None]
    result = np.empty((batch, m, n), np.float32)
    width = max(_BLOCK // (batch * m), 256)
    for start in range(0, n, width):
        right = np.ascontiguousarray(b[..., start : start + width].transpose(1, 0, 2), np.float64)[:, :, None]
        total = np.zeros_like(result[..., start : start + width], order="C")
        for column, row in zip(left, right, strict=True):
            total = _add(column * row, total, careful)
        result[..., start : start + width] = total
    return result


def fma(a: Floats | np.float32, b: Floats | np.float32, c: Floats | float) -> Floats:
    """a * b + c, rounded once, for a `c` that broadcasts to the product."""
    product = np.multiply(a, b, dtype=np.float64, order="C")
    addend = np.asarray(c, np.float32)
    # Beside an addend that is not tiny, a subnormal sum is exact.
    careful = bool((np.abs(addend) < 2.0**-60).any())
    return _add(product, np.broadcast_to(addend, product.shape), careful)


def _add(product: Doubles, addend: Floats, careful: bool) -> Floats:
    """Round `product + addend` once. The product of two float32 numbers is exact in float64."""
    total = product + addend
    # Rounding to float64 first only does harm when it lands on a float32 tie.
    ties = (total.view(np.int64) & _DROPPED) == _TIE
    if careful:
        ties |= np.abs(total) < 2.0**-126
    if ties.any():
        at = np.flatnonzero(ties)
        total.flat[at] = _round_to_odd(product.flat[at], addend.flat[at].astype(np.float64))
    return total.astype(np.float32)


def _round_to_odd(a: Doubles, b: Doubles) -> Doubles:
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)
    even = total.view(np.int64) & 1 == 0
    return np.where((np.abs(error) > 0) & even, np.nextafter(total, np.copysign(np.inf, error)), total)


def _smallest(x: Floats) -> float:
    size = np.abs(x)
    return float(size.min(where=size > 0, initial=1))
