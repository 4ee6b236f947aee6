"""Keeping the positions that only fill a sentence up to the model's length out of every statistic."""

import itertools
from collections.abc import Iterator

import numpy as np

from bittrue.data.text.padding import Mask, real
from bittrue.engines.base import Tensors
from bittrue.quantizer.calibration.samples import Samples
from bittrue.quantizer.calibration.session import Run
from bittrue.quantizer.layers import Floats


def with_masks(run: Run, samples: Samples) -> Iterator[tuple[Tensors, Mask | None]]:
    """Each batch's results, and which of its positions hold tokens."""
    fed, seen = itertools.tee(samples)
    return zip(run.each(fed), map(samples.dataset.feeder.mask, seen), strict=True)


def unpadded(run: Run, samples: Samples) -> Iterator[Tensors]:
    for results, mask in with_masks(run, samples):
        yield {name: refilled(name, x, mask) for name, x in results.items()}


def refilled(name: str, x: Floats, mask: Mask | None) -> Floats:
    """`x` with the values of its tokens, over and over, in place of its padding."""
    if (where := real(name, x.shape, mask)) is None:
        return x
    result = x.copy()
    result[~where] = np.resize(x[where], np.count_nonzero(~where))
    return result
