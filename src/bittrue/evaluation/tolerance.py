"""How alike two tensors are, and whether that passes. docs/validation.md states the rules."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from bittrue.core import metrics
from bittrue.core.options import Tolerance as Tolerance

Status = Literal["PASS", "FAIL", "ABSENT"]
_PIECE = 1 << 16


@dataclass(frozen=True)
class TensorCheck:
    name: str
    status: Status
    note: str = ""
    shape: tuple[int, ...] = ()
    cosine: float = math.nan
    euclidean: float = math.nan
    sqnr_db: float = math.nan
    max_error: float = math.nan
    differing: int | None = None  # how many values are not identical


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


class Tally:
    """Sums over the samples of one tensor, so that none needs keeping."""

    def __init__(self, name: str, shape: tuple[int, ...], *, nan_matches: bool = False) -> None:
        self._name, self._shape, self._nan_matches = name, shape, nan_matches
        self._count = self._differing = self._nans = self._infinities = 0
        self._max_error = 0.0
        self._sums = np.zeros(9)

    def add(self, actual: Values, expected: Values) -> None:
        alike = (actual.stored.dtype, actual.quantization) == (expected.stored.dtype, expected.quantization)
        flat = actual.stored.ravel(), expected.stored.ravel()
        for start in range(0, flat[0].size, _PIECE):
            left, right = (array[start : start + _PIECE] for array in flat)
            with np.errstate(all="ignore"):
                a = Values(left, actual.quantization).real().astype(np.float64)
                e = Values(right, expected.quantization).real().astype(np.float64)
                bits = f"u{min(left.itemsize, 8)}"
                self._differing += int(
                    np.count_nonzero(left.view(bits) != right.view(bits) if alike else a != e)
                )
                self._add(a, e)

    def _add(self, a: NDArray[Any], e: NDArray[Any]) -> None:
        finite = np.isfinite(a) & np.isfinite(e)
        if not finite.all():
            nan = np.isnan(a) | np.isnan(e)
            self._nans += int((np.isnan(a) != np.isnan(e) if self._nan_matches else nan).sum())
            self._infinities += int((~finite & ~nan & (a != e)).sum())
            a, e = a[finite], e[finite]
        d, squares = a - e, e * e
        products = ((a, a), (e, e), (a, e), (d, d), (d, e), (a + e, a + e), (squares, squares))
        self._sums += [e.sum(), d.sum(), *(np.einsum("i,i", x, y) for x, y in products)]  # no BLAS threads
        self._count += len(a)
        self._max_error = max(self._max_error, float(np.abs(d).max(initial=0)))

    def check(self, tolerance: Tolerance | None) -> TensorCheck:
        """The verdict. Without a tolerance, the values must be identical."""
        _, _, aa, ee, ae, dd, _, both, _ = self._sums.tolist()
        if self._nans or self._infinities:
            note = f"{self._nans} NaN values" if self._nans else f"{self._infinities} infinite values differ"
            return TensorCheck(self._name, "FAIL", note, self._shape, differing=self._differing)
        cosine, euclidean, sqnr = 1.0, 1.0, metrics.sqnr(ee, dd)
        if dd:
            cosine = ae / math.sqrt(aa) / math.sqrt(ee) if aa and ee else 0.0
            euclidean = 1 - 2 * math.sqrt(dd / both) if both else -math.inf
        faults = [self._systematic()]
        if tolerance is None:
            faults.insert(0, f"{self._differing} values differ" if self._differing else "")
        else:
            limits = (
                (cosine >= tolerance.min_cosine, f"cosine under {tolerance.min_cosine:g}"),
                (euclidean >= tolerance.min_euclidean, f"Euclidean under {tolerance.min_euclidean:g}"),
                (sqnr >= tolerance.min_sqnr, f"SQNR under {tolerance.min_sqnr:g} dB"),
                (self._max_error <= tolerance.max_error, f"error over {tolerance.max_error:g}"),
            )
            faults += [fault for met, fault in limits if not met]
        note = "; ".join(filter(None, faults))
        figures = (cosine, euclidean, sqnr, self._max_error, self._differing)
        return TensorCheck(self._name, "FAIL" if note else "PASS", note, self._shape, *figures)

    def _systematic(self) -> str:
        """An offset or a factor that explains most of the error. Rounding noise has neither."""
        total, shift, _, ee, _, dd, de, _, e4 = self._sums.tolist()
        if not (dd and ee and e4) or self._count < 3:
            return ""
        offset, factor = shift / self._count, de / ee
        spread = math.sqrt(max(ee / self._count - (total / self._count) ** 2, 0) or ee / self._count)
        # Where a few values hold the energy, as after a softmax, any error in them looks like a factor.
        share, least = (0.6, 1e-3) if ee * ee / e4 >= 16 else (0.9999, 1e-2)
        explained, size, note = max(
            (offset * shift / dd, offset / spread, f"offset by {offset:+.4g}"),
            (factor * de / dd, factor, f"wrong scale: {1 + factor:.4g} times the expected"),
        )
        return note if explained >= share and abs(size) > least else ""


def transposition(actual: NDArray[Any], expected: NDArray[Any]) -> str:
    """Says so if `actual`, read as plain memory, is `expected` with its axes in another order."""
    if actual.size != expected.size or actual.size < 2:
        return ""
    axes = [axis for axis, size in enumerate(expected.shape) if size > 1]
    if len(axes) > 6:
        return ""
    squeezed = expected.squeeze()
    picks = np.random.default_rng(0).integers(0, squeezed.shape, (4096, len(axes))).T
    with np.errstate(all="ignore"):
        wanted, flat = np.nan_to_num(squeezed[tuple(picks)].astype(np.float64)), actual.ravel()

        def error(order: tuple[int, ...]) -> float:
            places = np.ravel_multi_index(picks[list(order)], [squeezed.shape[axis] for axis in order])
            return float(np.square(flat[places].astype(np.float64) - wanted).mean())

        plain, *others = itertools.permutations(range(len(axes)))
        best = min(others, key=error, default=plain)
        if not error(best) < 0.1 * min(wanted.var(), error(plain)):
            return ""
    moved = iter(axes[axis] for axis in best)
    order = tuple(next(moved) if axis in axes else axis for axis in range(expected.ndim))
    names: dict[tuple[int, ...], str] = {
        (0, 2, 3, 1): ", channels last for channels first",
        (0, 3, 1, 2): ", channels first for channels last",
    }
    return f"transposed layout: it has the expected axes in the order {order}{names.get(order, '')}"
