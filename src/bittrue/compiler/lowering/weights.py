"""Constants, which may be integers behind a DequantizeLinear."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from bittrue.graph import edit
from bittrue.graph.edit import Array


@dataclass(frozen=True)
class Weights:
    """`scale` and `zero` are None for plain values, and otherwise broadcast to their shape."""

    values: Array
    scale: Array | None = None
    zero: Array | None = None

    @staticmethod
    def of(value: ir.Value | None) -> "Weights | None":
        """None unless `value` is constant."""
        if (values := edit.constant(value)) is not None:
            return Weights(values)
        if (node := edit.producer(value, "DequantizeLinear")) is None:
            return None
        values, scale, zero = (edit.constant(edit.operand(node, index)) for index in range(3))
        if values is None or scale is None or (zero is None and edit.operand(node, 2)):
            return None

        def spread(parameter: Array) -> Array:
            axis = edit.attribute(node, "axis", 1)
            if block := edit.attribute(node, "block_size"):
                return parameter.repeat(block, axis).take(range(values.shape[axis]), axis)
            if parameter.ndim:
                parameter = parameter.reshape(-1, *[1] * (values.ndim - 1 - axis % values.ndim))
            return np.broadcast_to(parameter, values.shape)

        zero = np.zeros_like(scale, values.dtype) if zero is None else zero
        return Weights(values, spread(scale.astype(np.float32)), spread(zero))

    def real(self) -> Array:
        if self.scale is None or self.zero is None:
            return self.values
        steps: Array = self.values.astype(np.float64) - self.zero.astype(np.float64)
        return np.asarray(steps.astype(np.float32) * self.scale)

    def rearranged(self, move: Callable[[Array], Array]) -> "Weights":
        if self.scale is None or self.zero is None:
            return Weights(move(self.values))
        return Weights(move(self.values), move(self.scale), move(self.zero))

    def by_channel(self) -> tuple[Array, Array] | None:
        """The scale and zero point of each index of the first axis, if these are quantized that way."""
        if self.scale is None or self.zero is None:
            return None
        first = (slice(None), *[slice(1)] * (self.values.ndim - 1))
        scale, zero = self.scale[first], self.zero[first]
        return (
            (scale.ravel(), zero.ravel())
            if (self.scale == scale).all() and (self.zero == zero).all()
            else None
        )
