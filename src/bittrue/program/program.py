"""A compiled model."""

from dataclasses import dataclass, field

from bittrue.core.dims import Axes, Dim, Dims, Sizes, chosen, explained
from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts
from bittrue.program.ops import Map, Op
from bittrue.program.tensors import Tensor, View


@dataclass
class Port:
    """An input or output, in the caller's memory and in its ONNX shape and type."""

    tensor: Tensor
    conversion: Map | None = None  # quantizes or dequantizes it; callers can bypass this
    # The runner keeps it. Such ports come last, and the outputs feed the inputs in order.
    state: bool = False
    axes: Axes = ()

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
    smaller: list["Program"] = field(default_factory=list)  # its plans for other sizes, the smallest last
    padded: frozenset[str] = frozenset()  # the named sizes that take any value up to their greatest
    facts: Facts = field(default_factory=dict)

    @property
    def plans(self) -> list["Program"]:
        return [self, *self.smaller]

    @property
    def sizes(self) -> Sizes:
        """This plan's value for each named size."""
        ports = (*self.inputs, *self.outputs)
        return {name: n for p in ports for name, n in zip(p.axes, p.tensor.shape, strict=False) if name}

    @property
    def dims(self) -> list[Dim]:
        sizes = [plan.sizes for plan in self.plans]
        dims = (Dim(n, tuple(sorted({each[n] for each in sizes})), n in self.padded) for n in sizes[0])
        return explained(dims, self.facts)

    def plan_for(self, dims: Dims | None) -> "Program":
        """The smallest plan that takes these sizes, and the greatest of those not given."""
        sizes = self.sizes | chosen(self.dims, dims)
        wanted = {dim.name: dim.planned(sizes[dim.name]) for dim in self.dims}
        if found := next((plan for plan in self.plans if plan.sizes == wanted), None):
            return found
        raise BittrueError(f"the model has no plan for {wanted}. Compile it again.")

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
