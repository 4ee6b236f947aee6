"""What each ONNX operator is like. Lowering, fusion and the quantizer's placement all go by this table."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import onnx_ir as ir

from bittrue.compiler import functions as f
from bittrue.compiler.formula import Call, Expression, Number
from bittrue.graph.edit import attribute, constant, dims
from bittrue.program.ops import Function


class Role(Enum):
    COMPUTES = auto()
    MOVES = auto()  # its result holds only values of its data, so the two can share a scale
    PICKS = auto()  # likewise, but only some of them
    POOLS = auto()
    ATTENDS = auto()  # runs in float, often beside a huge mask


@dataclass(frozen=True)
class Traits:
    """An operator with a `formula` is elementwise, and needs no other rule.

    A formula takes the node's inputs in order, and its attributes as keywords.
    """

    formula: Callable[..., Expression] | None = None
    role: Role = Role.COMPUTES
    exact: bool = False  # it only compares and chooses, so it suits small integers too
    normalizes: bool = False  # a norm that is spelled out in elementwise operators has this among them


TRAITS: dict[str, Traits] = {
    "Abs": Traits(lambda x: f.absolute(x)),
    "Add": Traits(lambda a, b: a + b),
    "And": Traits(lambda a, b: a * b),
    "ArgMax": Traits(),
    "ArgMin": Traits(),
    "AveragePool": Traits(role=Role.POOLS),
    "BatchNormalization": Traits(),
    "Cast": Traits(),
    "Ceil": Traits(lambda x: -f.floor(-x)),
    "Clip": Traits(f.clip, exact=True),
    "Concat": Traits(role=Role.MOVES),
    "Conv": Traits(),
    "ConvTranspose": Traits(),
    "CumSum": Traits(),
    "DepthToSpace": Traits(role=Role.MOVES),
    "DequantizeLinear": Traits(),
    "DFT": Traits(),
    "Div": Traits(lambda a, b: a / b),
    "DynamicQuantizeLinear": Traits(),
    "Elu": Traits(f.elu),
    "Equal": Traits(lambda a, b: f.equal(a, b), exact=True),
    "Erf": Traits(lambda x: f.erf(x)),
    "Exp": Traits(lambda x: f.exp(x)),
    "Expand": Traits(role=Role.MOVES),
    "Flatten": Traits(role=Role.MOVES),
    "Floor": Traits(lambda x: f.floor(x)),
    "Gather": Traits(role=Role.PICKS),
    "GatherElements": Traits(role=Role.PICKS),
    "GatherND": Traits(role=Role.PICKS),
    "Gelu": Traits(f.gelu),
    "Gemm": Traits(),
    "GlobalAveragePool": Traits(role=Role.POOLS),
    "GlobalLpPool": Traits(),
    "GlobalMaxPool": Traits(role=Role.POOLS),
    "Greater": Traits(lambda a, b: f.less(b, a), exact=True),
    "GreaterOrEqual": Traits(lambda a, b: f.at_most(b, a), exact=True),
    "GroupNormalization": Traits(),
    "GRU": Traits(),
    "HardSigmoid": Traits(lambda x, *, alpha=0.2, beta=0.5: f.clip(x * alpha + beta, 0, 1)),
    "HardSwish": Traits(lambda x: x * f.clip(x * (1 / 6) + 0.5, 0, 1)),
    "InstanceNormalization": Traits(),
    "IsNaN": Traits(lambda x: f.negate(f.equal(x, x))),
    "LayerNormalization": Traits(),
    "LeakyRelu": Traits(lambda x, *, alpha=0.01: f.leaky_relu(x, alpha)),
    "Less": Traits(lambda a, b: f.less(a, b), exact=True),
    "LessOrEqual": Traits(lambda a, b: f.at_most(a, b), exact=True),
    "Log": Traits(lambda x: f.log(x)),
    "LogSoftmax": Traits(role=Role.ATTENDS),
    "LpPool": Traits(),
    "LRN": Traits(),
    "LSTM": Traits(),
    "MatMul": Traits(role=Role.ATTENDS),
    "Max": Traits(lambda *xs: functools.reduce(f.maximum, xs), exact=True),
    "MaxPool": Traits(role=Role.MOVES),
    "Mean": Traits(lambda *xs: f.total(*xs) / len(xs)),
    "Min": Traits(lambda *xs: functools.reduce(f.minimum, xs), exact=True),
    "Mish": Traits(lambda x: x * f.tanh(f.softplus(x))),
    "Mul": Traits(lambda a, b: a * b),
    "Neg": Traits(lambda x: -x),
    "NonMaxSuppression": Traits(),
    "NonZero": Traits(),
    "Not": Traits(f.negate),
    "Or": Traits(lambda a, b: f.maximum(a, b)),
    "Pad": Traits(role=Role.MOVES),
    "Pow": Traits(f.power),
    "PRelu": Traits(f.leaky_relu),
    "QuantizeLinear": Traits(),
    "Reciprocal": Traits(lambda x: 1 / x),
    "ReduceMax": Traits(role=Role.POOLS),
    "ReduceMean": Traits(role=Role.POOLS, normalizes=True),
    "ReduceMin": Traits(role=Role.POOLS),
    "ReduceSum": Traits(role=Role.POOLS, normalizes=True),
    "Relu": Traits(lambda x: f.maximum(x, 0), exact=True),
    "Reshape": Traits(role=Role.MOVES),
    "Resize": Traits(),  # but see `traits_of`
    "RNN": Traits(),
    "Round": Traits(lambda x: f.nearest(x)),
    "ScatterND": Traits(),
    "Selu": Traits(lambda x, *, alpha=1.6732632, gamma=1.050701: f.elu(x, alpha=alpha) * gamma),
    "Sigmoid": Traits(f.sigmoid),
    "Sign": Traits(f.sign, exact=True),
    "Slice": Traits(role=Role.PICKS),
    "Softmax": Traits(role=Role.ATTENDS),
    "Softplus": Traits(f.softplus),
    "Softsign": Traits(lambda x: x / (f.absolute(x) + 1)),
    "SpaceToDepth": Traits(role=Role.MOVES),
    "Split": Traits(role=Role.PICKS),
    "Sqrt": Traits(lambda x: f.sqrt(x)),
    "Squeeze": Traits(role=Role.MOVES),
    "STFT": Traits(),
    "Sub": Traits(lambda a, b: a - b),
    "Sum": Traits(f.total),
    "Tanh": Traits(lambda x: f.tanh(x)),
    "Tile": Traits(role=Role.MOVES),
    "TopK": Traits(),
    "Transpose": Traits(role=Role.MOVES),
    "Unsqueeze": Traits(role=Role.MOVES),
    "Where": Traits(lambda c, a, b: f.where(c, a, b), Role.ATTENDS, exact=True),
    "Xor": Traits(lambda a, b: f.absolute(a - b)),
}


def traits_of(node: ir.Node) -> Traits:
    if node.op_type == "Resize" and attribute(node, "mode", "nearest") == "nearest":
        return Traits(role=Role.MOVES)
    return TRAITS.get(node.op_type, Traits())


@dataclass(frozen=True)
class Operand(Expression):
    """An ONNX tensor in a formula, for those who ask about a node before it is lowered."""

    value: ir.Value


def operand_of(value: ir.Value) -> Expression:
    single = constant(value) if math.prod(dims(value)) == 1 else None
    return Operand(value) if single is None else Number(float(single.item()))


def expression_of(node: ir.Node, leaf: Callable[[ir.Value], Expression] = operand_of) -> Expression:
    """An elementwise node's formula, over the `leaf` of each input."""
    formula = traits_of(node).formula
    assert formula is not None
    keywords = inspect.getfullargspec(formula).kwonlyargs
    attributes = {name: attribute(node, name) for name in keywords if name in node.attributes}
    return formula(*(None if value is None else leaf(value) for value in node.inputs), **attributes)


@dataclass(frozen=True)
class Finish:
    """A formula read as clamp(term or term + term, low, high)."""

    terms: tuple[Expression, ...]
    low: float
    high: float

    @staticmethod
    def of(expression: Expression) -> "Finish":
        expression, high = _strip_bound(expression, Function.MIN, math.inf)
        expression, low = _strip_bound(expression, Function.MAX, -math.inf)
        if isinstance(expression, Call) and expression.function == Function.ADD:
            return Finish(expression.arguments, low, high)
        return Finish((expression,), low, high)

    @property
    def suits_conv(self) -> bool:
        """Whether a Conv can do it on its way out, given that one term is its result."""
        tensors = {term for term in self.terms if not isinstance(term, Call | Number)}
        return len(tensors) == len(self.terms) and self.low <= self.high


def _strip_bound(expression: Expression, function: Function, default: float) -> tuple[Expression, float]:
    if (
        isinstance(expression, Call)
        and expression.function == function
        and isinstance(expression.second, Number)
    ):
        return expression.first, expression.second.value
    return expression, default
