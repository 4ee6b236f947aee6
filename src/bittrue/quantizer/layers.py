"""Convolutions and products with a constant matrix, all seen as rows of weights times columns of inputs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.graph.edit import constant, dims, operand, producer

Floats = NDArray[np.float32]


def name_of(value: ir.Value | None) -> str:
    assert value is not None and value.name is not None
    return value.name


def activations(node: ir.Node) -> list[ir.Value]:
    """The float inputs of `node` that are not constant."""
    return [
        v for v in node.inputs if v is not None and v.const_value is None and v.dtype == ir.DataType.FLOAT
    ]


@dataclass(frozen=True, eq=False)
class Layer:
    """A node with weights to quantize."""

    node: ir.Node
    weights: Floats
    bias: Floats

    @classmethod
    def of(cls, node: ir.Node) -> "Layer | None":
        if node.op_type not in ("Conv", "ConvTranspose", "Gemm") or activations(node) != [node.inputs[0]]:
            return None
        if node.op_type == "Conv" and dims(node.outputs[0])[1] == 1 and producer(node.inputs[0], "Softmax"):
            return None  # a mean under probabilities, as for a box's sides: little work, and 8 bits bias it
        weights, bias = constant(operand(node, 1)), constant(operand(node, 2))
        channels = dims(node.outputs[0])[1]
        if weights is None:
            return None
        if bias is not None and bias.shape not in ((), (1,), (1, 1), (channels,), (1, channels)):
            return None
        return cls(node, weights, np.zeros(channels, np.float32) + (0 if bias is None else bias.ravel()))

    @property
    def name(self) -> str:
        return str(self.node.name)

    @property
    def input(self) -> str:
        return name_of(self.node.inputs[0])

    @property
    def output(self) -> str:
        return name_of(self.node.outputs[0])

    @property
    def groups(self) -> int:
        return self.node.attributes.get_int("group", 1)

    @property
    def transposed(self) -> bool:
        return self.node.op_type == "ConvTranspose"

    @property
    def taps(self) -> int:
        return math.prod(self.weights.shape[2:])

    @property
    def macs(self) -> int:
        shape = dims(self.node.inputs[0] if self.transposed else self.node.outputs[0])
        return self.weights.size * math.prod(shape) // shape[1]

    @property
    def tangled(self) -> bool:
        """Whether several output channels share each scale, as in a grouped ConvTranspose."""
        return self.transposed and self.groups > 1

    def ints(self, name: str, default: int) -> list[int]:
        spatial = self.weights.ndim - 2
        return list(self.node.attributes.get_ints(name, [default] * spatial * (1 + (name == "pads"))))

    def rows(self) -> Floats:
        """The weights as (group, output channel, input channel and tap)."""
        if self.transposed:
            return self.weights.swapaxes(0, 1).reshape(1, self.weights.shape[1], -1)
        return self.weights.reshape(self.groups, len(self.weights) // self.groups, -1)

    def from_rows(self, rows: NDArray[Any]) -> NDArray[Any]:
        if self.transposed:
            return rows.reshape(self.weights.swapaxes(0, 1).shape).swapaxes(0, 1)
        return rows.reshape(self.weights.shape)

    def per_column(self, per_channel: Floats) -> Floats:
        """Spread one figure for each input channel to (group, column)."""
        return np.repeat(per_channel, self.taps).reshape(1 if self.transposed else self.groups, -1)

    def columns(self, x: Floats, count: int, random: np.random.Generator) -> Floats:
        """What up to `count` output positions read, as (group, column, position). Not for ConvTranspose."""
        batch, _, *extent = dims(self.node.outputs[0])
        total = batch * math.prod(extent)
        chosen = np.sort(random.choice(total, min(count, total), replace=False))
        sample, *positions = np.unravel_index(chosen, (batch, *extent))
        taps = np.indices(self.weights.shape[2:]).reshape(len(extent), self.taps, 1)
        geometry = zip(self.ints("strides", 1), self.ints("dilations", 1), self.ints("pads", 0), strict=False)
        index, outside = sample[None], np.zeros((self.taps, len(chosen)), bool)
        for axis, (stride, dilation, pad) in enumerate(geometry):
            size = x.shape[2 + axis]
            place = positions[axis] * stride + (taps[axis] * dilation - pad)
            outside |= (place < 0) | (place >= size)
            index = index * size + place
        gathered: Floats = x.swapaxes(0, 1).reshape(x.shape[1], -1).take(index, axis=1, mode="clip")
        gathered[:, outside] = 0
        return gathered.reshape(self.groups, -1, len(chosen))


def find_layers(graph: ir.Graph) -> dict[ir.Node, Layer]:
    return {node: layer for node in graph if (layer := Layer.of(node))}
