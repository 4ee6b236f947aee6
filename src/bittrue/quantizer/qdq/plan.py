"""Every decision about precision, apart from the model that it is for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from bittrue.program.bounds import Bound
from bittrue.program.ops import Activation
from bittrue.quantizer.layers import Floats, Layer
from bittrue.quantizer.params import Format

BIAS_LIMIT = 1 << 30  # half of int32 is left for the products


@dataclass(frozen=True)
class Noise:
    """What rounding is expected to add to the variance of a layer's results, as a share of it."""

    of_input: float
    of_weights: Mapping[Bound, float]  # under each bound that could be chosen
    bound: Bound  # the one that was

    def removed_by(self, bound: Bound) -> float:
        """The part of the weights' noise that this bound would take away. Negative for a tighter one."""
        return 1 - self.of_weights[bound] / now if (now := self.of_weights[self.bound]) else 0


@dataclass(frozen=True)
class Weights:
    """A layer's constants. With `scales`, `rows` are integers."""

    rows: NDArray[Any]
    bias: Floats
    scales: Floats | None = None  # (group, row)
    noise: Noise | None = None  # known if the layer's input was observed


@dataclass(frozen=True, eq=False)
class Smoothing:
    """Products read `x * gain + shift`, rounded a row at a time. Those that share one share the rounding."""

    gain: Floats | None = None
    shift: Floats | None = None


@dataclass(frozen=True)
class Gate:
    """How a SiLU or hard-swish is written. With `weights`, a depthwise layer undoes its source's gains."""

    kind: Activation
    source: str
    form: Format  # in which the depthwise layer reads it
    argument: Format  # of the Sigmoid
    opening: Format  # of the factor in 0..1
    weights: Weights | None = None


@dataclass
class Plan:
    formats: dict[str, Format] = field(default_factory=dict)  # how each tensor is stored
    layers: dict[Layer, tuple[Format, Weights]] = field(default_factory=dict)  # how each reads, and by what
    rescaled: set[str] = field(default_factory=set)
    multiplied: dict[str, Floats] = field(default_factory=dict)  # those of them whose gains need a Mul
    offsets: dict[str, tuple[int, Floats]] = field(
        default_factory=dict
    )  # an Add's constant input, with gains
    gates: dict[str, Gate] = field(default_factory=dict)  # by the activation's result
    by_rows: dict[Layer, tuple[Smoothing, Weights]] = field(default_factory=dict)  # int8 products, likewise
    tables: dict[Layer, Weights] = field(default_factory=dict)  # those in int8
    recurrent: set[str] = field(default_factory=set)  # the recurrent layers with int8 weights
