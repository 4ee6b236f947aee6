"""Whether two tensors differ by more than rounding explains."""

from dataclasses import dataclass

import numpy as np

from bittrue.engines import TensorInfo
from bittrue.graph.edit import Array

FINE, COARSE = 1e-4, 1e-2  # of the tensor's norm: in float32, and in a model that rounds to fewer bits
FLOOR = 1e-6  # ONNX Runtime's Sigmoid and Erf are good to about this, however small their result
LONG_SUM = 4096  # terms: past this, the error of a plain float32 sum grows with their number
# The share of values that may lie on the other side of a step, as of a Floor or a hidden QuantizeLinear.
FINE_STRAYS, COARSE_STRAYS = 1e-5, 1e-3


@dataclass
class Mismatch:
    """Sums over the samples of one tensor."""

    coarse: bool
    terms: int = 1  # in the longest sum behind it
    signal: float = 0
    noise: float = 0
    worst: float = 0  # the largest error in one value

    def add(self, actual: Array, expected: Array, info: TensorInfo) -> None:
        a, e = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
        slack = FLOOR
        if info.scale is not None and info.stored_dtype is not None:  # the reference has yet to round it
            limits = np.iinfo(info.stored_dtype)
            e = np.where(np.isnan(e), a, e.clip(*info.dequantize(np.array([limits.min, limits.max]))))
            slack = 1.01 * info.scale
        differs = (a != e) & ~(np.isnan(a) & np.isnan(e))
        with np.errstate(invalid="ignore"):
            errors = np.nan_to_num(np.abs(a[differs] - e[differs]), nan=np.inf, posinf=np.inf)
        strays = int(e.size * (COARSE_STRAYS if self.coarse else FINE_STRAYS))
        if errors.size <= strays:
            errors = errors[:0]
        elif strays:
            errors = np.partition(errors, -strays)[:-strays]
        # In float32, a mask of -1e9 is equal on both sides, and must not drown the values beside it.
        weighed = e[np.isfinite(e) & (differs | self.coarse)]
        self.signal += float(np.square(weighed).sum())
        self.noise += float(np.square(np.maximum(errors - slack, 0)).sum())
        self.worst = max(self.worst, float(errors.max(initial=0)))

    def __bool__(self) -> bool:
        tolerance = COARSE if self.coarse else min(FINE * max(self.terms / LONG_SUM, 1), COARSE)
        return self.noise > tolerance**2 * self.signal
