"""This CPU's ceiling for multiply-adds."""

import functools

import numpy as np

from bittrue.engines import Runner
from bittrue.program import Artifact, Port, Program, Tensor, constant
from bittrue.program.ops import Conv
from bittrue.program.tensors import FLOAT32, INT8, UINT8


@functools.cache
def peak_gmacs(isa: str | None = None) -> float:
    """GMAC/s on one thread, for a product that stays in cache and admits the fastest kernel.

    Winograd layers can pass it, since they skip multiplies.
    """
    rows, depth, outputs = 48, 512, 256
    x = Tensor("x", UINT8, (1, 1, rows, depth), (0, 1, 2, 3))
    y = Tensor("y", UINT8, (1, 1, rows, outputs), (0, 1, 2, 3))
    weights, multiplier = (
        constant(np.ones((outputs, 1, 1, depth)), INT8),
        constant(np.zeros(outputs), FLOAT32),
    )
    product = Conv("product", y.whole(), x.whole(), weights, multiplier)
    feeds = {"x": np.ones(x.shape, UINT8)}
    with Runner(Artifact([Program("peak", [Port(x)], [Port(y)], [product])]), isa=isa) as runner:
        return product.macs / min(runner.profile(feeds)[0].seconds for _ in range(200)) / 1e9
