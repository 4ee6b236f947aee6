"""One pass over the samples, for the products that round a row at a time."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from bittrue.core.progress import track
from bittrue.inference.sampling import Samples
from bittrue.quantizer.calibration.observers import COVARIANCE_BYTES, HUGE, MAX_COLUMNS, Moments
from bittrue.quantizer.calibration.session import open_model
from bittrue.quantizer.layers import Floats, Layer

KEPT_ROWS = 1024


class RowMoments(Moments):
    """The moments of a product's input, its extremes, and some of its rows in the order of their samples."""

    def __init__(self, layer: Layer, samples: int, *, full: bool) -> None:
        super().__init__(layer, samples, full=full)
        self.limits, self.finite = (0.0, 0.0), True
        self._kept: list[Floats] = []
        self._share, self._owed = KEPT_ROWS / samples, 0.0

    def add(self, x: Floats) -> None:
        low, high = float(x.min()), float(x.max())
        if not (high < HUGE and low > -HUGE):
            self.finite = False
            return self.add(np.where(np.abs(x) < HUGE, x, 0))
        self.limits = min(self.limits[0], low), max(self.limits[1], high)
        order = self._random.permutation(len(x))
        self._owed += self._share
        self._kept.append(x[order[: (count := int(np.ceil(self._owed)))]])
        self._owed -= count
        return self._add_columns(x[order[: self._each]].T[None])

    @property
    def rows(self) -> Floats:
        return np.concatenate(self._kept)


def observe_rows(
    model: ir.Model, samples: Samples, layers: Iterable[Layer], threads: int, *, full: bool
) -> dict[Layer, RowMoments]:
    """With `full`, the narrowest layers get covariances, while there is room."""
    found, room = {}, COVARIANCE_BYTES * full
    for layer in sorted(layers, key=lambda layer: layer.weights.shape[1]):
        width = layer.weights.shape[1]
        room -= 4 * width**2
        found[layer] = RowMoments(layer, len(samples), full=room > 0 and width <= MAX_COLUMNS)
    session = open_model(model, [layer.input for layer in found], threads)
    for results, padding in track(session.run(samples), "Calibrating rows", len(samples)):
        for layer, moments in found.items():
            moments.add(padding.real_rows(results[layer.input]))
    for moments in found.values():
        moments.finish()
    return found
