"""What each ONNX operator is like. The passes, lowering, fusion and the quantizer all read this table."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeVar

import onnx_ir as ir

from bittrue.graph import expressions as f
from bittrue.graph.edit import attribute, constant, dims
from bittrue.graph.expressions import Call, Expression, Number
from bittrue.program.ops import Function

F = TypeVar("F")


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
    exact: bool = False  # it only compares and selects, so it suits small integers too
    normalizes: bool = False  # it occurs in a decomposed normalization


# Families of operators that rules treat alike.
RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
GATHERS = ("Gather", "GatherElements", "GatherND")
SCATTERS = ("ScatterElements", "ScatterND")
_KEEP_ALL = (*RESHAPES, "DepthToSpace", "Expand", "SpaceToDepth", "Tile", "Transpose")
_KEEP_SOME = (*GATHERS, "Slice", "Split")
DATA_MOVEMENT = (*_KEEP_ALL, *_KEEP_SOME)  # the result holds only elements of the first input
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
RECURRENT = ("GRU", "LSTM", "RNN")
POOLS = ("AveragePool", "LpPool", "MaxPool")
GLOBAL_POOLS = ("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
ARG_REDUCTIONS = ("ArgMax", "ArgMin")
COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
SELECTIONS = ("Compress", "NonMaxSuppression", "NonZero", "TopK")  # the result's size may depend on the data
SQUASHING = ("Sigmoid", "Softmax", "Tanh")  # the result is bounded, whatever the input
# The result lies between the least and the greatest of the input.
WITHIN_RANGE = ("GlobalAveragePool", "GlobalMaxPool", "ReduceMax", "ReduceMean", "ReduceMin")

# The operators that can be compiled.
TRAITS: dict[str, Traits] = {
    **dict.fromkeys(_KEEP_ALL, Traits(role=Role.MOVES)),
    **dict.fromkeys(_KEEP_SOME, Traits(role=Role.PICKS)),
    **dict.fromkeys((*ARG_REDUCTIONS, *RECURRENT, *SCATTERS), Traits()),
    "Abs": Traits(lambda x: f.absolute(x)),
    "Add": Traits(lambda a, b: a + b),
    "And": Traits(lambda a, b: a * b),
    "AveragePool": Traits(role=Role.POOLS),
    "BatchNormalization": Traits(),
    "Cast": Traits(),
    "Ceil": Traits(lambda x: -f.floor(-x)),
    "Clip": Traits(f.clip, exact=True),
    "Concat": Traits(role=Role.MOVES),
    "Conv": Traits(),
    "ConvTranspose": Traits(),
    "Cos": Traits(f.cos),
    "CumSum": Traits(),
    "DequantizeLinear": Traits(),
    "DFT": Traits(),
    "Div": Traits(lambda a, b: a / b),
    "DynamicQuantizeLinear": Traits(),
    "Elu": Traits(f.elu),
    "Equal": Traits(lambda a, b: f.equal(a, b), exact=True),
    "Erf": Traits(lambda x: f.erf(x)),
    "Exp": Traits(lambda x: f.exp(x)),
    "Floor": Traits(lambda x: f.floor(x)),
    "Gelu": Traits(f.gelu),
    "Gemm": Traits(),
    "GlobalAveragePool": Traits(role=Role.POOLS),
    "GlobalLpPool": Traits(),
    "GlobalMaxPool": Traits(role=Role.POOLS),
    "Greater": Traits(lambda a, b: f.less(b, a), exact=True),
    "GreaterOrEqual": Traits(lambda a, b: f.at_most(b, a), exact=True),
    "GridSample": Traits(),
    "GroupNormalization": Traits(),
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
    "Resize": Traits(),  # but see `traits_of`
    "RoiAlign": Traits(),
    "Round": Traits(lambda x: f.nearest(x)),
    "Selu": Traits(lambda x, *, alpha=1.6732632, gamma=1.050701: f.elu(x, alpha=alpha) * gamma),
    "Sigmoid": Traits(f.sigmoid),
    "Sign": Traits(f.sign, exact=True),
    "Sin": Traits(f.sin),
    "Softmax": Traits(role=Role.ATTENDS),
    "Softplus": Traits(f.softplus),
    "Softsign": Traits(lambda x: x / (f.absolute(x) + 1)),
    "Sqrt": Traits(lambda x: f.sqrt(x)),
    "STFT": Traits(),
    "Sub": Traits(lambda a, b: a - b),
    "Sum": Traits(f.total),
    "Tanh": Traits(lambda x: f.tanh(x)),
    "TopK": Traits(),
    "Where": Traits(lambda c, a, b: f.where(c, a, b), Role.ATTENDS, exact=True),
    "Xor": Traits(lambda a, b: f.absolute(a - b)),
}
# With those that the import folds or rewrites.
ELEMENTWISE = (*(name for name, traits in TRAITS.items() if traits.formula), "Cast", "Mod")


def traits_of(node: ir.Node) -> Traits:
    if node.op_type == "Resize" and attribute(node, "mode", "nearest") == "nearest":
        return Traits(role=Role.MOVES)
    return TRAITS.get(node.op_type, Traits())


class Rules(dict[str, F]):
    """A function for each operator type, registered with `@rules("Conv", "Gemm")`."""

    def __call__(self, *op_types: str) -> Callable[[F], F]:
        def register(rule: F) -> F:
            self.update(dict.fromkeys(op_types, rule))
            return rule

        return register


@dataclass(frozen=True)
class Operand(Expression):
    """An ONNX tensor in an expression, for analysing a node before it is lowered."""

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
class Epilogue:
    """A formula read as clamp(term or term + term, low, high)."""

    terms: tuple[Expression, ...]
    low: float
    high: float

    @staticmethod
    def of(expression: Expression) -> "Epilogue":
        expression, high = _strip_bound(expression, Function.MIN, math.inf)
        expression, low = _strip_bound(expression, Function.MAX, -math.inf)
        if isinstance(expression, Call) and expression.function == Function.ADD:
            return Epilogue(expression.arguments, low, high)
        return Epilogue((expression,), low, high)

    @property
    def suits_conv(self) -> bool:
        """Whether it can be fused into a Conv, given that one term is the Conv's result."""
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
