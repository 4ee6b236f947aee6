"""The Program's operators. docs/spec/arithmetic.md says what each computes.

The order of an operator's fields is the order of its views and parameters in an artifact.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Self

from bittrue.program.tensors import INT32, View, constant

MAX_MAP_INPUTS = 16
MAX_MAP_STEPS = 48
MAX_AXIS = 1 << 16  # of a Softmax
MAX_SOURCE_ROW = 1 << 24  # elements, for a Resize
MOMENT_ROWS = 256
MAX_RECUR_TERMS = 1 << 16
MAX_ROI_SAMPLES = 4096  # along one side of a bin
ADDED = {"added": True}  # marks a last view that is left out when absent, as version 1 knows none there


class Function(IntEnum):
    """A Map's functions: each one's number, its count of arguments, and the format version that added it."""

    arity: int
    version: int

    def __new__(cls, number: int, arity: int = 0, version: int = 1) -> Self:
        function = int.__new__(cls, number)
        function._value_, function.arity, function.version = number, arity, version
        return function

    ADD = 0, 2
    SUB = 1, 2
    MUL = 2, 2
    DIV = 3, 2
    MIN = 4, 2
    MAX = 5, 2
    POW = 6, 2
    ABS = 7, 1
    FLOOR = 8, 1
    SQRT = 9, 1
    EXP = 10, 1
    LOG = 11, 1
    TANH = 12, 1
    ERF = 13, 1
    LESS = 14, 2, 2
    LESS_OR_EQUAL = 15, 2, 2
    EQUAL = 16, 2, 2
    WHERE = 17, 3, 2
    ROUND = 18, 1, 2
    SIGMOID = 19, 1, 4
    LEAK = 20, 2, 4
    QUICK_SWISH = 21, 2, 4


Step = tuple[Function, Sequence[int]]  # a function, and the number of each of its arguments


class Reduction(IntEnum):
    SUM = 0
    MEAN = 1
    MAX = 2
    MIN = 3
    ARGMAX = 4  # Reduce only
    PADDED_MEAN = 5  # Pool only: padding counts as zeros


class Activation(IntEnum):
    NONE = 0
    SILU = 1
    HARD_SWISH = 2
    RELU = 3  # for Dense only
    GELU = 4
    TANH_GELU = 5
    LEAKY_RELU = 6  # this and the next are for Conv only, whose gain is then their parameter
    SWISH = 7


CONV_ACTIVATIONS = tuple(kind for kind in Activation if kind != Activation.RELU)
DENSE_ACTIVATIONS = tuple(kind for kind in Activation if kind < Activation.LEAKY_RELU)


@dataclass(eq=False)
class Op:
    name: str  # of the ONNX node
    out: View

    def views(self) -> list[View | None]:
        """The output, and then each operand, with None for one that is absent."""
        found: list[View | None] = []
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type in (View, View | None) and (value or field.metadata != ADDED):
                found.append(value)
            elif field.type == list[View]:
                found += value
        return found

    def reads(self) -> list[View]:
        return [view for view in self.views()[1:] if view]

    @property
    def macs(self) -> int:
        return 0

    def unknown(self) -> str | None:
        """What it holds that only a later format can give a meaning, if anything."""
        return None

    @property
    def version(self) -> int:
        """The lowest format version that can hold this operator as it stands."""
        return 1


@dataclass(eq=False)
class Conv(Op):
    """A convolution over (n, h, w, c), and then scaling, an activation, a residual, a clamp and a table."""

    x: View
    weights: View  # (outputs, height, width, inputs in a group)
    multiplier: View  # this and the next three have a value for each output channel
    weight_zero: View | None = None
    bias: View | None = None  # int32, part of the sum
    offset: View | None = None  # float32, added after the multiplier
    residual: View | None = None
    table: View | None = None
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right
    low: float = -math.inf
    high: float = math.inf
    activation: Activation = Activation.NONE
    gain: View | None = dataclasses.field(default=None, metadata=ADDED)  # on each channel of an activation

    def unknown(self) -> str | None:
        return None if self.activation in CONV_ACTIVATIONS else "activation"

    @property
    def version(self) -> int:
        return 4 if self.activation > Activation.HARD_SWISH else 2 if self.activation else 1

    @property
    def groups(self) -> int:
        return self.x.shape[3] // self.weights.shape[3]

    @property
    def macs(self) -> int:
        return self.out.size * math.prod(self.weights.shape[1:])


@dataclass(eq=False)
class MatMul(Op):
    """(batch, m, k) times (batch, k, n), in float32."""

    a: View
    b: View

    @property
    def macs(self) -> int:
        return self.out.size * self.a.shape[2]


@dataclass(eq=False)
class Pool(Op):
    """A reduction over each window of (n, h, w, c)."""

    x: View
    strides: tuple[int, int]
    dilations: tuple[int, int]
    pads: tuple[int, int, int, int]
    kernel: tuple[int, int]
    ceil: int  # 1 if a last window may overhang the padding
    reduction: Reduction

    def unknown(self) -> str | None:
        if self.reduction == Reduction.ARGMAX:
            return "reduction"
        return None if self.ceil in (0, 1) else "parameter"


@dataclass(eq=False)
class Reduce(Op):
    """(outer, n, inner) to (outer, inner)."""

    x: View
    reduction: Reduction

    def unknown(self) -> str | None:
        return "reduction" if self.reduction == Reduction.PADDED_MEAN else None


@dataclass(eq=False)
class Map(Op):
    """A formula, element by element, over inputs of the output's shape.

    Values are numbered: the inputs, and then each step's result. The last one is stored.
    """

    steps: View | None  # int32 rows of a function and its arguments: see `steps_of`
    inputs: list[View]

    def formula(self) -> list[Step]:
        rows = self.steps.values().tolist() if self.steps else []
        return [(function := Function(row[0]), row[1 : 1 + function.arity]) for row in rows]

    def unknown(self) -> str | None:
        if self.steps is None:
            return None
        if self.steps.shape[1] > 1 + max(function.arity for function in Function):
            return "form of steps"
        return None if set(self.steps.values()[:, 0].tolist()) <= set(Function) else "function"

    @property
    def version(self) -> int:
        wide = self.steps is not None and self.steps.shape[1] > 3
        return max([1 + wide, *(function.version for function, _ in self.formula())])


def steps_of(formula: Sequence[Step]) -> View | None:
    """A Map's steps. Rows have two arguments unless one needs more, and a spare one repeats the first."""
    width = max([2, *(function.arity for function, _ in formula)])
    rows = [[function, *given, *[given[0]] * (width - len(given))] for function, given in formula]
    return constant(rows, INT32) if rows else None


@dataclass(eq=False)
class Table(Op):
    """Replaces each byte by its entry in a table of 256."""

    x: View
    table: View


@dataclass(eq=False)
class Copy(Op):
    """Moves stored values between two views of one shape."""

    x: View


@dataclass(eq=False)
class Gather(Op):
    """(outer, n, inner) to (outer, m, inner), by m indices."""

    x: View
    indices: View


@dataclass(eq=False)
class Lerp(Op):
    """(outer, n, inner) to (outer, m, inner), each a fraction of the way between two of the n."""

    x: View
    indices: View  # (m, 2)
    fractions: View


@dataclass(eq=False)
class Lrn(Op):
    """Local response normalization along each row of (rows, channels)."""

    x: View
    size: int
    alpha: float  # already divided by size
    beta: float
    bias: float


@dataclass(eq=False)
class Selection(Op):
    """The operators that came with format 2, to choose elements by their values."""

    @property
    def version(self) -> int:
        return 2


@dataclass(eq=False)
class Pick(Selection):
    """out[p] = x[i[p], j[p], ..., p], with a view of indices for each leading axis of x.

    Each other axis of x has the size that it has in the output, or is broadcast from 1.
    """

    x: View
    indices: list[View]


@dataclass(eq=False)
class Rank(Selection):
    """(rows, n) to (rows, k): the indices of each row's largest values, from the largest down."""

    x: View


@dataclass(eq=False)
class Suppress(Selection):
    """To (batch, classes, m): the boxes that each class keeps, from the best down, and then -1."""

    boxes: View  # (batch, n, 4)
    scores: View  # (batch, classes, n)
    overlap: View
    threshold: View | None
    centered: int  # 1 if a box is a centre and a size, and not two corners

    def unknown(self) -> str | None:
        return None if self.centered in (0, 1) else "parameter"


@dataclass(eq=False)
class Find(Selection):
    """To (rank, count of elements): the coordinates of what is not zero, and then -1."""

    x: View


@dataclass(eq=False)
class RowOp(Op):
    """The operators that came with format 3, for transformers. No row of a result depends on another."""

    @property
    def version(self) -> int:
        return 3


@dataclass(eq=False)
class Dense(RowOp):
    """(rows, inputs) to (rows, outputs), by int8 weights. Each row is quantized with its own scale."""

    x: View
    weights: View  # (outputs, inputs)
    multiplier: View  # this and the next two are constants with a value for each output
    weight_zero: View | None = None
    offset: View | None = None
    gain: View | None = None  # this and the next are constants with a value for each input
    shift: View | None = None
    least: View | None = None  # this and the next widen each row's range
    greatest: View | None = None
    residual: View | None = None
    activation: Activation = Activation.NONE

    def unknown(self) -> str | None:
        return None if self.activation in DENSE_ACTIVATIONS else "activation"

    @property
    def macs(self) -> int:
        return self.out.size * self.x.shape[1]


@dataclass(eq=False)
class Normalize(RowOp):
    """Layer normalization, or RMS normalization, of each row of (rows, n)."""

    x: View
    weight: View | None  # this and the next are float32 constants of n values
    bias: View | None
    epsilon: float
    centered: int  # 1 if the mean is taken away first

    def unknown(self) -> str | None:
        return None if self.centered in (0, 1) else "parameter"


@dataclass(eq=False)
class Attention(RowOp):
    """softmax(q k' scale + mask) v, to (batch, heads, m, width of v)."""

    q: View  # (batch, heads, m, d)
    k: View  # (batch, heads, n, d)
    v: View  # (batch, heads, n, any width)
    mask: View | None  # (batch, heads, m, n)
    scale: float
    integer: int  # 1 if both products are of int16

    def unknown(self) -> str | None:
        return None if self.integer in (0, 1) else "parameter"

    @property
    def macs(self) -> int:
        return (self.q.size + self.out.size) * self.k.shape[2]


class Cell(IntEnum):
    RNN = 0
    GRU = 1
    GRU_RESET_FIRST = 2  # the reset gate scales the state before its product
    LSTM = 3
    LSTM_COUPLED = 4  # the forget gate is 1 less the input gate
    LSTM_BOUNDED = 5  # `clip` bounds the memory after each step, and not the gates

    @property
    def gates(self) -> int:
        return (1, 3, 3, 4, 4, 4)[self]

    @property
    def states(self) -> int:
        return 2 if self.gates == 4 else 1


class Gate(IntEnum):
    """The functions of a cell's gates."""

    SIGMOID = 0
    TANH = 1
    RELU = 2
    AFFINE = 3
    LEAKY_RELU = 4
    THRESHOLDED_RELU = 5
    SCALED_TANH = 6
    HARD_SIGMOID = 7
    ELU = 8
    SOFTSIGN = 9
    SOFTPLUS = 10


@dataclass(eq=False)
class Recur(Op):
    """A recurrent layer, to (rows, batch, directions, units).

    The last rows are the final states: the hidden one, and an LSTM's memory. Any before them are the
    hidden state of each step. Gates are in ONNX's order.
    """

    x: View  # (steps, batch, inputs)
    weights: View  # (directions, gates * units, inputs), float32 or int8
    feedback: View  # (directions, gates * units, units), likewise
    bias: View  # (directions, 2, gates * units): of the weights, and of the feedback
    functions: View  # (directions, 3, 1): the Gate of f, g and h
    coefficients: View  # (directions, 3, 2): their alpha and beta
    scales: View | None = None  # for int8, in the shape of the bias
    hidden: View | None = None  # this and the next are (batch, directions, units), and 0 if absent
    memory: View | None = None
    peepholes: View | None = None  # (directions, 3, units)
    lengths: View | None = None  # (batch), int32 or int64
    cell: Cell = Cell.LSTM
    backward: int = 0  # 1 if an only direction runs from the end, as a second one always does
    clip: float = math.inf

    @property
    def version(self) -> int:
        return 4 if self.cell == Cell.LSTM_BOUNDED else 3

    @property
    def macs(self) -> int:
        return math.prod(self.x.shape[:2]) * (self.weights.size + self.feedback.size)

    def unknown(self) -> str | None:
        if not set(self.functions.values().ravel().tolist()) <= set(Gate):
            return "function"
        return None if self.backward in (0, 1) else "parameter"


class Combination(IntEnum):
    """What a Scatter does with the row that is there. The names are ONNX's."""

    NONE = 0
    ADD = 1
    MUL = 2
    MAX = 3
    MIN = 4


@dataclass(eq=False)
class Scatter(Op):
    """A copy of (..., inner), in which m rows then meet their updates, in order."""

    x: View
    indices: View  # (m, the axes before inner), int64
    updates: View  # (m, inner)
    combination: Combination

    @property
    def version(self) -> int:
        return 3


@dataclass(eq=False)
class AxisOp(Op):
    """The operators that came with format 4, to do in one pass over memory what took several."""

    @property
    def version(self) -> int:
        return 4


@dataclass(eq=False)
class Softmax(AxisOp):
    """Along n of (outer, n, inner)."""

    x: View
    logarithm: int  # 1 for LogSoftmax

    def unknown(self) -> str | None:
        return None if self.logarithm in (0, 1) else "parameter"


class Then(IntEnum):
    """What a Resize does with the channels of each pixel."""

    NONE = 0
    ARGMAX = 1
    SOFTMAX = 2
    LOG_SOFTMAX = 3


@dataclass(eq=False)
class Resize(AxisOp):
    """(n, h, w, c) to another height and width: a Lerp along w, and then one along h."""

    x: View
    row_pairs: View
    row_fractions: View
    column_pairs: View
    column_fractions: View
    then: Then = Then.NONE


@dataclass(eq=False)
class Moments(AxisOp):
    """(outer, n, inner) to (outer, parts, 2, inner).

    For each MOMENT_ROWS of the n: their mean, and the sum of their squared distances from it.
    """

    x: View


@dataclass(eq=False)
class WeightedGather(Op):
    """(outer, n, inner) to (outer, m, inner), each a weighted sum of some of the n."""

    x: View
    indices: View  # (outer, m, taps), int32
    weights: View  # likewise, float32

    @property
    def version(self) -> int:
        return 4


@dataclass(eq=False)
class RoiAlign(Op):
    """(n, h, w, c) to (boxes, rows, columns, c): a reduction over bilinear samples in each bin."""

    x: View
    boxes: View  # (boxes, 4): left, top, right, bottom
    images: View  # (boxes), int64: which of the n each is in
    scale: float  # from the boxes' units to pixels
    samples: int  # along each side of a bin, or 0 for one a pixel
    half_pixel: int  # 1 if a pixel's centre is half way across it
    reduction: Reduction

    @property
    def version(self) -> int:
        return 4

    def unknown(self) -> str | None:
        if self.reduction not in (Reduction.MEAN, Reduction.MAX):
            return "reduction"
        return None if self.half_pixel in (0, 1) else "parameter"


@dataclass(eq=False)
class RankIntegers(Op):
    """As Rank, by the stored int32 or int64 values, which float32 could not tell apart."""

    x: View
    ascending: int  # 1 if the least comes first

    @property
    def version(self) -> int:
        return 4

    def unknown(self) -> str | None:
        return None if self.ascending in (0, 1) else "parameter"


# An operator's index here is its number in an artifact.
OPS: tuple[type[Op], ...] = (
    *(Conv, MatMul, Pool, Reduce, Map, Table, Copy, Gather, Lerp, Lrn),
    *(Pick, Rank, Suppress, Find),
    *(Dense, Normalize, Attention),
    *(Recur, Scatter),
    *(Softmax, Resize, Moments),
    *(WeightedGather, RoiAlign, RankIntegers),
)
