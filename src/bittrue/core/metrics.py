"""The signal-to-quantization-noise ratio, as every part of bittrue reports it."""

import math

MAX_DB = 200.0  # what equal tensors score, since JSON has no infinity


def sqnr(signal: float, noise: float, limit: float = math.inf) -> float:
    """In dB, from the sums of squares of the expected values and of the error; within ±`limit`."""
    if not noise:
        return limit
    if not (signal > 0 and noise < math.inf):
        return -limit
    return max(-limit, min(10 * (math.log10(signal) - math.log10(noise)), limit))
