"""What every operator's rule needs: its operands in a type and an order, and a place for its result.

An operator computes in integers if its operands and its result are quantized, and otherwise in float32.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.backends.tflite.tensors import SCORES, Operator, Quantization, Shape, Tensor, View
from bittrue.compiler.lowering.builder import UnsupportedError
from bittrue.core.tflite.operators import BUILTINS, FUSED_CLAMPS
from bittrue.graph.edit import attribute, constant, dims, operand, producer, sole_consumer
from bittrue.graph.traits import Epilogue, Operand, Rules, expression_of, traits_of
from bittrue.targets.profile import Profile

Rule = Callable[["Builder", ir.Node], None]
RULES = writes = Rules[Rule]()
LAYERS = ("Conv", "ConvTranspose", "Gemm")
MAX_RANK = 5
_UNLIKE = 16  # up to this ratio of ranges, one int16 scale holds several int8 tensors with bits to spare
_SOFTMAX_VALUES = 1 << 20  # Vela takes 65,535 rows, and a box's side has 16 bins


@dataclass(frozen=True)
class Step:
    """An operator to come. `value` is its result after any clamp that follows it."""

    code: str
    value: ir.Value
    quantization: Quantization | None
    low: float = -math.inf
    high: float = math.inf


class Builder:
    def __init__(self, graph: ir.Graph, target: Profile) -> None:
        self.for_ethos = target.backend.vela is not None
        self.for_small_ethos = str(target.backend.vela).startswith(("ethos-u55", "ethos-u65"))
        self.operators: list[Operator] = []
        self.views: dict[ir.Value, View] = {}
        self._made: dict[tuple[Any, ...], Tensor] = {}
        self._before_layers: set[ir.Node | None] = set()
        for node in reversed(graph):
            if node.op_type in LAYERS or node in self._before_layers:
                self._before_layers.update(value.producer() for value in node.inputs if value)

    def view(self, value: ir.Value | None) -> View:
        if value is None or value not in self.views:
            raise UnsupportedError("a constant stands where TFLite needs a computed tensor")
        return self.views[value]

    def is_tail(self, node: ir.Node) -> bool:
        """Whether no layer depends on it."""
        return node not in self._before_layers

    def require_tail(self, node: ir.Node) -> None:
        if not self.is_tail(node):
            raise UnsupportedError("TFLite computes it only in float, and layers follow it")

    def step(self, code: str, node: ir.Node, operands: Sequence[View], *, integer: bool = True) -> Step:
        """Choose the type that `code` computes in: the widest among its operands and its result."""
        builtin, (value, *bounds) = BUILTINS[code], after_clamps(node.outputs[0])
        if not builtin.int8:
            self.require_tail(node)
        has_constants = code in ("CONCATENATION", "MAXIMUM", "MINIMUM") and len(operands) < len(node.inputs)
        given, wanted = [view.quantization for view in operands], quantization_after(value)
        if builtin.keeps and len(set(given)) == 1 and not has_constants:
            wanted = given[0]
        elif wanted is None and self.for_ethos and not has_constants:
            wanted = _int16_tail(code, operands)
        if not integer or wanted is None or None in given:
            return Step(code, value, None, *bounds)
        bits = max(each.bits for each in (*given, wanted) if each)
        if not (builtin.int8 if bits == 8 else builtin.int16):
            return Step(code, value, None, *bounds)
        own = Quantization.fixed(*builtin.fixed, bits) if builtin.fixed else wanted.widened(bits)
        return Step(code, value, own, *bounds)

    def typed(self, view: View, step: Step) -> View:
        """`view` as an operand of `step`."""
        wanted, own = step.quantization, view.quantization
        if wanted and own and not BUILTINS[step.code].keeps:
            wanted = own.widened(wanted.bits)
        return self.converted(view, wanted)

    def operand(self, view: View, step: Step, order: Sequence[int]) -> Tensor:
        return self.arranged(self.typed(view, step), order)

    def finish(
        self,
        step: Step,
        inputs: Sequence[Tensor],
        order: Sequence[int],
        shape: Shape | None = None,
        **options: Any,
    ) -> None:
        """Add the operator. Its result has the axes of `shape`, by default its ONNX one, in `order`."""
        shape = dims(step.value) if shape is None else shape
        result = Tensor.of(name_of(step.value), [shape[axis] for axis in order], step.quantization)
        if BUILTINS[step.code].keeps:  # they may be indices
            result.dtype = inputs[0].dtype
        result = self.clamped_operator(step, inputs, result, **options)
        self.views[step.value] = View.of(result, shape, order).reshaped(dims(step.value))

    def clamped_operator(
        self, step: Step, inputs: Sequence[Tensor], result: Tensor, **options: Any
    ) -> Tensor:
        low, high = step.low, step.high
        fused = next((pair for pair in ((low, high), (low, math.inf)) if pair in FUSED_CLAMPS), None)
        if fused and BUILTINS[step.code].fuses:
            options["fusedActivationFunction"] = FUSED_CLAMPS[fused]
            low, high = -math.inf, math.inf if high == fused[1] else high
        return self.clamped(self.add(step.code, inputs, result, **options), low, high)

    def clamped(self, tensor: Tensor, low: float, high: float) -> Tensor:
        """A bound that the quantized range implies needs no operator."""
        own = tensor.quantization
        least, most = own.limits if own else (-math.inf, math.inf)
        if high < least or low > most:  # its range cannot hold the result
            return self.clamped(self.converted(View.of(tensor, tensor.shape), None).tensor, low, high)
        slack = own.scale / 2 if own else 0
        for code, bound, needed in (
            ("MAXIMUM", low, low > least + slack),
            ("MINIMUM", high, high < most - slack),
        ):
            if needed:
                limit = Tensor.constant(f"{tensor.name}.limit", [bound], own)
                tensor = self.add(code, [tensor, limit], tensor.like(tensor.name, tensor.shape))
        return tensor

    def add(self, code: str, inputs: Sequence[Tensor], *results: Tensor, **options: Any) -> Tensor:
        if max(len(tensor.shape) for tensor in (*inputs, *results)) > MAX_RANK:
            raise UnsupportedError(f"it needs more than {MAX_RANK} axes")
        self.operators.append(Operator(code, inputs, results, options))
        return results[0]

    def converted(self, view: View, quantization: Quantization | None) -> View:
        source = view.tensor
        if source.quantization == quantization:
            return view
        if (key := (source, quantization)) not in self._made:
            result = Tensor.of(f"{source.name}.converted", source.shape, quantization)
            self._made[key] = self.add("QUANTIZE" if quantization else "DEQUANTIZE", [source], result)
        return replace(view, tensor=self._made[key])

    def mapped(self, step: Step, x: View, **options: Any) -> None:
        """Add a function of one tensor, which works in whatever order that has."""
        x = self.typed(x, step)
        result = Tensor.of(name_of(step.value), x.tensor.shape, step.quantization)
        self.views[step.value] = replace(x, tensor=self.clamped_operator(step, [x.tensor], result, **options))

    def transposed(self, view: View, perm: Sequence[int]) -> View:
        moved = view.transposed(perm) or View.of(self._dense(view), view.shape).transposed(perm)
        assert moved is not None
        return moved

    def arranged(self, view: View, order: Sequence[int]) -> Tensor:
        """A tensor that has the axes of `view` in this order."""
        view = self.transposed(view, order)
        return self.reshaped(self._dense(view), view.shape)

    def reshaped(self, source: Tensor, shape: Sequence[int]) -> Tensor:
        source = self._made.get((source, "before reshaping"), source)
        if source.shape == tuple(shape):
            return source
        if (key := (source, "reshaped", *shape)) not in self._made:
            self._made[key] = self.copied(source, f"{source.name}.reshaped", shape)
            self._made[self._made[key], "before reshaping"] = source
        return self._made[key]

    def copied(self, source: Tensor, name: str, shape: Sequence[int]) -> Tensor:
        return self.add("RESHAPE", [source, Tensor.indices(f"{name}.shape", shape)], source.like(name, shape))

    def _dense(self, view: View) -> Tensor:
        if view.is_dense:
            return view.tensor
        if (key := (view.tensor, view.pieces)) not in self._made:
            stored = sorted(view.pieces, key=lambda piece: -piece[1])
            ones = max(4 - len(stored), 0)  # NPUs think in four axes, with a batch of one
            source = self.reshaped(view.tensor, [1] * ones + [size for size, _ in stored])
            perm = [*range(ones), *(ones + stored.index(piece) for piece in view.pieces)]
            result = source.like(f"{view.tensor.name}.transposed", [source.shape[axis] for axis in perm])
            self._made[key] = self.add(
                "TRANSPOSE", [source, Tensor.indices(f"{result.name}.perm", perm)], result
            )
        return self._made[key]


def _int16_tail(code: str, operands: Sequence[View]) -> Quantization | None:
    """An Ethos-U's CPU is slow, so the costly start of a detector's tail runs in int16 on the NPU."""
    given = [view.quantization for view in operands if view.quantization]
    if code == "LOGISTIC" or (code == "SOFTMAX" and math.prod(operands[0].shape) < _SOFTMAX_VALUES):
        return SCORES
    if code == "CONCATENATION" and given and SCORES not in given:  # scores never share a scale with boxes
        spans = [max(-low, high) for low, high in (each.limits for each in given)]
        return Quantization.over(0, max(spans), 16) if max(spans) <= _UNLIKE * min(spans) else None
    return None


def name_of(value: ir.Value) -> str:
    return str(value.name)


def constant_for(step: Step, values: NDArray[Any]) -> Tensor:
    own = step.quantization
    if own and not BUILTINS[step.code].keeps:
        own = Quantization.over(float(values.min()), float(values.max()), own.bits)
    return Tensor.constant(f"{step.value.name}.constant", values, own)


def clamp_of(node: ir.Node) -> tuple[float, float] | None:
    """The bounds of a Relu, a Clip or their like."""
    if not traits_of(node).exact or traits_of(node).formula is None:
        return None
    epilogue = Epilogue.of(expression_of(node))
    alone = len(epilogue.terms) == 1 and isinstance(epilogue.terms[0], Operand)
    return (epilogue.low, epilogue.high) if alone else None


def after_clamps(
    value: ir.Value, low: float = -math.inf, high: float = math.inf
) -> tuple[ir.Value, float, float]:
    """The result of the clamps that alone read `value`, one after another, and its bounds."""
    while (reader := sole_consumer(value)) and (bounds := clamp_of(reader)):
        value, (low, high) = reader.outputs[0], np.clip((low, high), *bounds).tolist()
    return value, low, high


def quantization_after(value: ir.Value) -> Quantization | None:
    """That of the QuantizeLinear which reads `value`, after any clamps."""
    readers = (node for node in after_clamps(value)[0].consumers() if node.op_type == "QuantizeLinear")
    return next(map(quantization_of, readers), None)


def quantization_of(node: ir.Node) -> Quantization:
    """A QuantizeLinear's or its reverse's. TFLite's activations are signed, so uint8 is shifted."""
    scale, zero_point = constant(node.inputs[1]), constant(operand(node, 2))
    if scale is None or zero_point is None or scale.size != 1 or zero_point.dtype not in ("u1", "i1", "i2"):
        raise UnsupportedError(
            "TFLite needs 8 or 16 bits, and one constant scale and zero point for a tensor"
        )
    shift = 128 if zero_point.dtype == np.uint8 else 0
    return Quantization(8 * zero_point.itemsize, float(scale.item()), int(zero_point.item()) - shift)


def real_values(value: ir.Value | None) -> NDArray[Any] | None:
    """A constant's values, whether or not they are stored as integers."""
    node = producer(value, "DequantizeLinear")
    if node is None or (integers := constant(node.inputs[0])) is None:
        return constant(value)
    shape = [-1 if axis == attribute(node, "axis", 1) % integers.ndim else 1 for axis in range(integers.ndim)]
    scale, zero_point = (constant(operand(node, index)) for index in (1, 2))
    assert scale is not None
    steps = integers.astype(np.float64) - (0 if zero_point is None else zero_point.reshape(shape))
    return np.asarray(steps * scale.reshape(shape))
