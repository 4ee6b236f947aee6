"""What a rule of the reader works with: the tensors so far, and ways to add ONNX nodes.

TFLite's images are channels-last and ONNX's channels-first. So a tensor carries the order that its ONNX value
has its axes in, rules follow that order where they can, and a Transpose appears only where one cannot.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.limits import MAX_FOLDED_BYTES, MAX_NODES, MAX_RANK
from bittrue.core.tflite.file import Quantization
from bittrue.graph import shapes
from bittrue.graph.edit import Array, constant, dims, is_static, nbytes
from bittrue.graph.editor import Editor
from bittrue.graph.traits import Rules

Order = tuple[int, ...]
NCHW = (0, 3, 1, 2)
# A number is a float32 constant, and a sequence an int64 one.
Operand = ir.Value | Array | float | Sequence[int] | None


class UnsupportedError(Exception):
    """Why an operator that LiteRT may run has no ONNX form."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value whose axes are the file's axes `order`, or a constant as the file stores it.

    A value is real, even with `quantization`: that says which steps it has been rounded to.
    """

    content: ir.Value | Array
    order: Order
    quantization: Quantization | None = None
    is_dequantized: bool = False  # a constant that is stored in integers, and stands for floats
    imaginary: "Tensor | None" = None  # of a complex tensor

    @staticmethod
    def of(content: ir.Value | Array, quantization: Quantization | None = None) -> "Tensor":
        """In the file's order."""
        rank = len(dims(content)) if isinstance(content, ir.Value) else content.ndim
        return Tensor(content, tuple(range(rank)), quantization)

    def moved(self, value: ir.Value, order: Iterable[int] | None = None) -> "Tensor":
        """`value` holds only this tensor's values, so it needs no rounding."""
        order = range(len(dims(value))) if order is None else order
        return Tensor(value, tuple(order), None if self.is_constant else self.quantization)

    def transposed(self, perm: Sequence[int]) -> "Tensor":
        """Nothing moves: its axes only get other numbers."""
        own = self.quantization
        if own and own.scale.size > 1:
            own = replace(own, axis=perm.index(own.axis))
        return replace(self, order=tuple(map(perm.index, self.order)), quantization=own)

    @property
    def is_constant(self) -> bool:
        return not isinstance(self.content, ir.Value)

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> tuple[int, ...]:
        """In the file's order."""
        sizes = dims(self.content) if isinstance(self.content, ir.Value) else self.content.shape
        return tuple(sizes[self.order.index(axis)] for axis in range(self.rank))

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of its real values."""
        if isinstance(self.content, ir.Value):
            return dtype_of(self.content)
        return np.dtype(np.float32) if self.quantization else self.content.dtype

    def place(self, axis: int) -> int:
        """Where its value has the file's `axis`."""
        if not -self.rank <= axis < self.rank:
            raise ValueError(f"its input has no axis {axis}")
        return self.order.index(axis % self.rank)

    def stored(self) -> Array:
        if isinstance(self.content, ir.Value):
            raise UnsupportedError("an operand that must be constant depends on the data")
        return self.content.transpose(np.argsort(self.order).tolist())

    def real(self) -> Array:
        if (own := self.quantization) is None:
            return self.stored()
        spread = (along(each, own.axis, self.rank) for each in (own.zero_point, own.scale))
        return np.asarray((self.stored() - next(spread)).astype(np.float32) * next(spread))

    def ints(self) -> list[int]:
        """Sizes or axes."""
        if (values := self.stored()).dtype.kind not in "iu" or values.size > MAX_NODES:
            raise ValueError("its sizes or axes are not a short list of integers")
        return list(values.ravel().tolist())


Result = Tensor | ir.Value  # a bare value is in the file's order
# A rule takes the builder, the operator's record and its inputs, and returns its outputs.
RULES = reads = Rules[Callable[..., Result | Sequence[Result]]]()


class Builder:
    def __init__(self, graph: ir.Graph, file_size: int) -> None:
        graph.append(first := ir.node("Constant", [], {"value_int": 0}))  # the editor adds after a node
        self.editor = Editor(graph, "infer")
        self.editor.after(first)
        self.stem = ""  # of the names of new nodes
        self.folding = False  # the operator at hand has only constant inputs
        self._allowance = MAX_FOLDED_BYTES + 16 * file_size
        self._arranged: dict[tuple[Tensor, Order, bool], ir.Value] = {}

    def reserve(self, size: int) -> None:
        """Call before making `size` bytes of constants."""
        self._allowance -= size
        if self._allowance < 0:
            raise BittrueError(
                f"{self.stem!r} needs a constant of {size:,} bytes, which is far more than the file holds. "
                "If the file is not damaged, store its constants dense."
            )

    def constant(self, values: Operand) -> ir.Value | None:
        if values is None or isinstance(values, ir.Value):
            return values
        if not isinstance(values, np.ndarray | np.generic):
            values = np.array(values, np.int64 if isinstance(values, Sequence) else np.float32)
        self.reserve(values.nbytes)
        return self.editor.constant(values, f"{self.stem}.constant")

    def node(
        self, op_type: str, inputs: Sequence[Operand], outputs: int, **attributes: Any
    ) -> list[ir.Value]:
        """The outputs of a new node, with their shapes. Of constants, they are constants."""
        if len(self.editor.graph) > MAX_NODES:
            raise BittrueError(f"the model takes over {MAX_NODES:,} nodes, which is the limit. Split it.")
        operands = list(map(self.constant, inputs))
        node = self.editor.node(op_type, operands, attributes, f"{self.stem}>{op_type}", outputs=outputs)
        feeds = {str(value.name): constant(value) for value in operands if value}
        if op_type == "DequantizeLinear" or any(array is None for array in feeds.values()):
            return list(node.outputs)
        if not all(map(is_static, node.outputs)):
            raise ValueError("its result has no shape")
        self.reserve(sum(map(nbytes, node.outputs)))
        results = zip(node.outputs, shapes.evaluate(node, feeds), strict=True)
        return [self.editor.constant(np.reshape(x, dims(v)), str(v.name), dtype_of(v)) for v, x in results]

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        return self.node(op_type, inputs, 1, **attributes)[0]

    def cast(self, value: ir.Value, dtype: Any) -> ir.Value:
        return value if dtype_of(value) == dtype else self.op("Cast", value, to=int(data_type(dtype)))

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        if dims(value) == tuple(shape):
            return value
        return self.op("Reshape", value, shape, **({"allowzero": 1} if 0 in shape else {}))

    def sliced(self, value: ir.Value, axis: int, start: int, stop: int) -> ir.Value:
        return self.op("Slice", value, [start], [stop], [axis])

    def read(self, x: Tensor, order: Iterable[int] | None = None) -> ir.Value:
        """The real values of `x`, with the file's axes in `order`. Any more axes come first, as in NumPy."""
        key = (x, tuple(range(x.rank) if order is None else order), self.folding)
        if not x.rank <= len(key[1]) <= MAX_RANK:
            raise ValueError(f"an input has {x.rank} axes, and not {len(key[1])}")
        if key not in self._arranged:
            self._arranged[key] = self._arrange(x, key[1])
        return self._arranged[key]

    def quantize(self, value: ir.Value, own: Quantization, dtype: Any) -> ir.Value:
        return self.op("QuantizeLinear", value, *_parameters(own, dtype))

    def dequantize(self, stored: ir.Value | Array, own: Quantization) -> ir.Value:
        dtype = dtype_of(stored) if isinstance(stored, ir.Value) else stored.dtype
        axis = own.axis if own.scale.size > 1 else None
        return self.op("DequantizeLinear", stored, *_parameters(own, dtype), axis=axis)

    def rounded(self, value: ir.Value, own: Quantization | None, dtype: Any) -> ir.Value:
        """int8 becomes uint8, as in the runtime. ONNX Runtime fails on int8 that is moved and not rounded."""
        if own and np.dtype(dtype) == np.int8:
            own, dtype = replace(own, zero_point=own.zero_point + 128), np.uint8
        return self.dequantize(self.quantize(value, own, dtype), own) if own else value

    def _arrange(self, x: Tensor, order: Order) -> ir.Value:
        extra = len(order) - x.rank
        if isinstance(value := x.content, ir.Value):
            value = self.op("Unsqueeze", value, range(extra)) if extra else value
            held = (*range(extra), *(axis + extra for axis in x.order))
            return value if held == order else self.op("Transpose", value, perm=list(map(held.index, order)))
        own = None if self.folding or math.prod(x.shape) == 1 else x.quantization
        values = (x.stored() if own else x.real()).reshape((1,) * extra + x.shape).transpose(order)
        if own:
            axis = order.index(own.axis + extra) if own.scale.size > 1 else 0
            return self.dequantize(values, replace(own, axis=axis))
        self.reserve(values.nbytes)
        return self.editor.constant(values, f"{self.stem}.constant")


def along(values: Array, axis: int, rank: int) -> Array:
    """A scale or zero point, shaped to broadcast."""
    return values.reshape([-1 if each == axis else 1 for each in range(rank)] if values.size > 1 else ())


def common_order(inputs: Sequence[Tensor]) -> Order:
    """That of the largest input that has all the axes, so that the least is moved."""
    rank = max(x.rank for x in inputs)
    live = [x for x in inputs if x.rank == rank and not x.is_constant]
    lead = max(live, key=lambda x: (math.prod(x.shape), x.order), default=None)
    return lead.order if lead else tuple(range(rank))


def without(order: Order, axes: Iterable[int]) -> Order:
    """The order of what is left when the file's `axes` are gone."""
    kept = sorted({*order} - {*axes})
    return tuple(kept.index(axis) for axis in order if axis in kept)


def dtype_of(value: ir.Value) -> np.dtype[Any]:
    assert value.dtype is not None
    return value.dtype.numpy()


def data_type(dtype: Any) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))


def _parameters(own: Quantization, dtype: Any) -> tuple[Array, Array]:
    shape = own.scale.shape if own.scale.size > 1 else ()
    return own.scale.reshape(shape), own.zero_point.astype(dtype).reshape(shape)
