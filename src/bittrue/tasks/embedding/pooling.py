"""From a row for each token to one vector, with the same bytes on every machine.

NumPy's `sum` and `dot` add in an order that follows the CPU. `cumsum` can only add from first to last.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def pooled(rows: NDArray[Any], pooling: str, normalize: bool) -> NDArray[np.float32]:
    """`rows` are those of the tokens, without padding. docs/text.md states the arithmetic."""
    wide = rows.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        if not len(wide):
            vector = np.zeros(wide.shape[1])
        elif pooling == "mean":
            vector = np.cumsum(wide, axis=0)[-1] / len(wide)
        else:
            vector = wide.max(axis=0) if pooling == "max" else wide[-1 if pooling == "last" else 0]
        if normalize:
            vector = vector / (np.sqrt(_dot(vector, vector)) or 1)
        return (vector + 0.0).astype(np.float32)  # the maximum of 0 and -0 may be either


def cosine(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Two zero vectors are alike, and one is unlike any other."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        size = np.sqrt(_dot(a, a) * _dot(b, b))
        return float(_dot(a, b) / size) if size else float(np.array_equal(a, b))


def _dot(a: NDArray[np.float64], b: NDArray[np.float64]) -> Any:
    return np.cumsum(a * b)[-1]
