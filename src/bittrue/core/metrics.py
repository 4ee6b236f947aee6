"""The error of a tensor against a reference, as every part of bittrue measures it."""

import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

MAX_DB = 200.0  # what equal tensors score, since JSON has no infinity
_PIECE = 1 << 16  # values that are widened to float64 at a time

Floats = NDArray[np.float64]


def sqnr(signal: float, noise: float, limit: float = math.inf) -> float:
    """In dB, from the sums of squares of the expected values and of the error; within ±`limit`."""
    if not noise:
        return limit
    if not (signal > 0 and noise < math.inf):
        return -limit
    return max(-limit, min(10 * (math.log10(signal) - math.log10(noise)), limit))


class Values(NamedTuple):
    """An array as it is stored, with its scale and zero point if it is quantized."""

    stored: NDArray[Any]
    quantization: tuple[float, int] | None = None

    def real(self) -> NDArray[Any]:
        if self.quantization:
            scale, zero_point = self.quantization
            return np.asarray((self.stored.astype(np.float32) - zero_point) * np.float32(scale))
        if self.stored.dtype in (np.uint16, np.dtype("V2")):  # how NumPy files hold bf16
            return np.asarray(self.stored.view(ml_dtypes.bfloat16))
        return self.stored


class ErrorStats:
    """Running sums of one tensor's error, so that no sample needs keeping.

    NaN and infinity add nothing to the signal, and make the noise infinite unless both sides have the same.
    With `where_finite`, only positions with a finite expected value count. `detailed` also keeps `differing`
    and `moments`, at about three times the cost.
    """

    def __init__(self, *, where_finite: bool = False, detailed: bool = False) -> None:
        self._where_finite, self._detailed = where_finite, detailed
        self.signal = self.noise = 0.0  # the sums of squares of the expected values, and of the errors
        self.max_error = 0.0
        self.count = 0  # of the positions where both sides are finite
        self.nans = self.shared_nans = 0  # positions with NaN on one side, and on both
        self.infinities = 0  # other positions where an infinity is not matched
        self.differing = 0  # in their bits, if both sides are stored alike
        self.moments = np.zeros(7)  # the sums of e, d, a², ae, de, (a + e)² and e⁴, where d = a - e

    @property
    def sqnr_db(self) -> float:
        return sqnr(self.signal, self.noise)

    @property
    def relative_error(self) -> float:
        """The norm of the error over that of the expected values."""
        return math.sqrt(self.noise) / (math.sqrt(self.signal) + 1e-20)

    def add(
        self, actual: Values | NDArray[Any], expected: Values | NDArray[Any], samples: int = 1
    ) -> tuple[Floats, Floats]:
        """Add arrays that hold so many samples, one after another. Returns each sample's signal and noise."""
        sides = actual, expected
        left, right = ((x.stored if isinstance(x, Values) else x).reshape(samples, -1) for x in sides)
        scales = [x.quantization if isinstance(x, Values) else None for x in sides]
        alike = left.dtype == right.dtype and scales[0] == scales[1]
        signal, noise = np.zeros((2, samples))
        width = max(_PIECE // samples, 1)
        with np.errstate(all="ignore"):
            for start in range(0, right.shape[1], width):
                pieces = left[:, start : start + width], right[:, start : start + width]
                a, e = map(_widened, sides, pieces)
                if self._detailed:
                    x, y = (_bits(piece) for piece in pieces) if alike else (a, e)
                    self.differing += int(np.count_nonzero(x != y))
                self._add(a, e, signal, noise)
        self.signal += float(signal.sum())
        self.noise += float(noise.sum())
        return signal, noise

    def _add(self, a: Floats, e: Floats, signal: Floats, noise: Floats) -> None:
        d = a - e
        largest = float(np.abs(d).max())
        self.count += d.size
        if not math.isfinite(largest):
            finite, known = np.isfinite(d), np.isfinite(e)
            shared = np.isnan(a) & np.isnan(e)
            wrong = ~finite & (known if self._where_finite else (a != e) & ~shared)
            nans = int(np.count_nonzero(wrong & (np.isnan(a) | np.isnan(e))))
            self.nans += nans
            self.shared_nans += int(np.count_nonzero(shared))
            self.infinities += int(np.count_nonzero(wrong)) - nans
            self.count -= int(np.count_nonzero(~finite))
            noise[wrong.any(axis=1)] = np.inf
            d, e = np.where(finite, d, 0), np.where(known, e, 0)
            a, largest = np.where(finite, a, e), math.inf if wrong.any() else float(np.abs(d).max())
        self.max_error = max(self.max_error, largest)
        signal += np.einsum("ij,ij->i", e, e)  # BLAS would sum in an order that depends on its threads
        noise += np.einsum("ij,ij->i", d, d)
        if self._detailed:
            both, squares = a + e, e * e
            pairs = ((a, a), (a, e), (d, e), (both, both), (squares, squares))
            self.moments += [e.sum(), d.sum(), *(np.einsum("ij,ij", x, y) for x, y in pairs)]


def _widened(whole: Values | NDArray[Any], piece: NDArray[Any]) -> Floats:
    real = whole._replace(stored=piece).real() if isinstance(whole, Values) else piece
    return real.astype(np.float64)


def _bits(array: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(array).view(f"u{min(array.itemsize, 8)}")
