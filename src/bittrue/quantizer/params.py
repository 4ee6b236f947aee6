"""Quantization parameters: a tensor's scale and zero point."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bittrue.targets.profile import Rules

Range = tuple[float, float]
LEAST_SCALE = 1e-15  # the product of two scales is still a normal float32
INT16_HEADROOM = 2  # one of 16 bits buys safety from samples that calibration did not see
TIES = 0.1  # the share of values halfway between two steps that chance does not explain
OFF_TIES = 1 + 2**-10  # moves them off by far more than float32's error, and costs a hundredth of a decibel


@dataclass(frozen=True)
class QuantParams:
    scale: np.float32
    zero_point: np.integer[Any]

    @classmethod
    def over(cls, limits: Range, precision: Literal["int8", "int16"], rules: Rules) -> "QuantParams":
        """The finest scale that the rules allow and that covers `limits`."""
        low, high = limits if limits[1] > limits[0] else (0.0, 1.0)
        if precision == "int16":
            return cls(np.float32(legal_scale(INT16_HEADROOM * max(-low, high) / 32767, rules)), np.int16(0))
        if rules.symmetric:
            return cls(np.float32(legal_scale(max(-low / 128, high / 127), rules)), np.int8(0))
        scale = np.float32(legal_scale((high - low) / 255, rules))
        return cls(scale, np.uint8(np.clip(np.rint(-low / scale), 0, 255)))

    def ties(self, values: NDArray[np.float32]) -> bool:
        """Whether many `values` lie halfway between two steps, as pixels less 127.5 do.

        The last bit of whoever computes them would then decide how each is rounded.
        """
        steps = values.astype(np.float64) / self.scale
        return bool(np.count_nonzero(np.abs(steps % 1 - 0.5) < 1e-4) > TIES * len(values))


def legal_scale(least: float | NDArray[Any], rules: Rules) -> NDArray[np.float32]:
    scale = np.maximum(least, LEAST_SCALE)
    return np.asarray(
        np.exp2(np.ceil(np.log2(scale, dtype=np.float64))) if rules.power_of_two else scale, np.float32
    )


Format = QuantParams | Literal["bf16", "fp32"]
