"""A compiled model."""

from dataclasses import dataclass

from bittrue.program.ops import Map, Op
from bittrue.program.tensors import Tensor, View


@dataclass
class Port:
    """An input or output, in the caller's memory and in its ONNX shape and type."""

    tensor: Tensor
    conversion: Map | None = None  # quantizes or dequantizes it; callers can bypass this
    state: bool = (
        False  # the runner keeps it. Such ports come last, and the outputs feed the inputs in order.
    )

    @property
    def stored(self) -> View | None:
        """The quantized side of the conversion."""
        if self.conversion is None:
            return None
        return self.conversion.inputs[0] if self.conversion.out.tensor is self.tensor else self.conversion.out


@dataclass
class Program:
    name: str
    inputs: list[Port]
    outputs: list[Port]
    ops: list[Op]
    arena_bytes: int = 0
    recipe: str = ""  # preprocessing, as TOML
    id: int = 0
    version: str = ""

    @property
    def pairs(self) -> dict[str, str]:
        """For each output that is state, the input that it feeds."""
        outputs, inputs = ([p.tensor.name for p in side if p.state] for side in (self.outputs, self.inputs))
        return dict(zip(outputs, inputs, strict=False))

    def activations(self) -> list[Tensor]:
        """The inputs, and then each computed tensor, in the order in which they are first written."""
        tensors = [port.tensor for port in self.inputs] + [op.out.tensor for op in self.ops]
        return list(dict.fromkeys(tensors))

    def constants(self) -> list[Tensor]:
        tensors = (view.tensor for op in self.ops for view in op.reads())
        return list(dict.fromkeys(tensor for tensor in tensors if tensor.data is not None))
