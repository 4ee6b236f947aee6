"""How alike two tensors are, and whether that passes. docs/guides/compare.md states the rules."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bittrue.core.metrics import ErrorStats
from bittrue.core.options import Tolerance

Status = Literal["PASS", "FAIL", "ABSENT"]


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


def check_tensor(
    name: str,
    shape: tuple[int, ...],
    errors: ErrorStats,
    tolerance: Tolerance | None = None,
    *,
    nan_matches: bool = False,
) -> TensorCheck:
    """The verdict, from detailed sums. Without a tolerance, the values must be identical."""
    if (nans := errors.nans + (0 if nan_matches else errors.shared_nans)) or errors.infinities:
        note = f"{nans} NaN values" if nans else f"{errors.infinities} infinite values differ"
        return TensorCheck(name, "FAIL", note, shape, differing=errors.differing)
    _, _, aa, ae, _, both, _ = errors.moments.tolist()
    cosine = euclidean = 1.0
    if errors.noise:
        cosine = ae / math.sqrt(aa) / math.sqrt(errors.signal) if aa and errors.signal else 0.0
        euclidean = 1 - 2 * math.sqrt(errors.noise / both) if both else -math.inf
    faults = [_systematic(errors)]
    if tolerance is None:
        faults.insert(0, f"{errors.differing} values differ" if errors.differing else "")
    else:
        limits = (
            (cosine >= tolerance.min_cosine, f"cosine under {tolerance.min_cosine:g}"),
            (euclidean >= tolerance.min_euclidean, f"Euclidean under {tolerance.min_euclidean:g}"),
            (errors.sqnr_db >= tolerance.min_sqnr, f"SQNR under {tolerance.min_sqnr:g} dB"),
            (errors.max_error <= tolerance.max_error, f"error over {tolerance.max_error:g}"),
        )
        faults += [fault for met, fault in limits if not met]
    note = "; ".join(filter(None, faults))
    figures = (cosine, euclidean, errors.sqnr_db, errors.max_error, errors.differing)
    return TensorCheck(name, "FAIL" if note else "PASS", note, shape, *figures)


def _systematic(errors: ErrorStats) -> str:
    """An offset or a factor that explains most of the error. Rounding noise has neither."""
    total, shift, _, _, de, _, e4 = errors.moments.tolist()
    ee, dd, count = errors.signal, errors.noise, errors.count
    if not (dd and ee and e4) or count < 3:
        return ""
    offset, factor = shift / count, de / ee
    spread = math.sqrt(max(ee / count - (total / count) ** 2, 0) or ee / count)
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
