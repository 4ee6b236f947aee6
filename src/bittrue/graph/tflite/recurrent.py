"""LSTM, RNN and SVDF. After its outputs, a rule returns the new value of each input that is a variable."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.core.tflite.file import OperatorRecord, Quantization, TensorRecord
from bittrue.graph.edit import dims
from bittrue.graph.tflite.builder import Builder, Tensor, UnsupportedError, reads
from bittrue.graph.tflite.elementwise import FUSED_TANH, activated
from bittrue.graph.tflite.layers import dense, signed

Inputs = Sequence[Tensor | None]
Results = tuple[ir.Value, ir.Value, ir.Value]  # the sequence, and the last hidden and cell states

_ONNX_GATES = (0, 3, 1, 2)  # TFLite's order is input, forget, cell, output
_SATURATED = 9  # from here on, tanh is 1 in float32
_FUNCTIONS = {1: "Relu", FUSED_TANH: "Tanh"}


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
def lstm(b: Builder, op: OperatorRecord, x: Tensor, *rest: Tensor | None) -> list[Tensor | ir.Value]:
    if op.options.get("kernelType") or len(rest) < 19:
        raise UnsupportedError("it has the form from before 2019, with its state among its outputs")
    cell = _Lstm(b, op, x, rest[:17], rest[19:], op.inputs[18:20])
    sequence, *states = cell.run(_steps(b, op, x), *rest[17:19])
    return [_as_input(b, op, x, sequence), *states]


@reads("BIDIRECTIONAL_SEQUENCE_LSTM")
def both_ways(b: Builder, op: OperatorRecord, x: Tensor, *rest: Tensor | None) -> list[Tensor | ir.Value]:
    if any(rest[38:]):
        raise UnsupportedError("it has an auxiliary input")

    def reverse(steps: ir.Value) -> ir.Value:
        return b.op("Slice", steps, [-1], [-(1 << 62)], [0], [-1])

    steps = _steps(b, op, x)
    forward, *first = _Lstm(b, op, x, rest[:17], (), op.inputs[35:37]).run(steps, *rest[34:36])
    backward, *second = _Lstm(b, op, x, rest[17:34], (), op.inputs[37:39]).run(reverse(steps), *rest[36:38])
    sequences = [forward, reverse(backward)]
    sequences = [b.op("Concat", *sequences, axis=2)] if op.options["mergeOutputs"] else sequences
    return [*(_as_input(b, op, x, sequence) for sequence in sequences), *first, *second]


@reads("UNIDIRECTIONAL_SEQUENCE_RNN", "RNN")
def rnn(
    b: Builder, op: OperatorRecord, x: Tensor, w: Tensor, r: Tensor, bias: Tensor, h: Tensor
) -> list[Tensor | ir.Value]:
    if (function := _FUNCTIONS.get(op.options.pop("fusedActivationFunction"))) is None:
        raise UnsupportedError("its activation is neither ReLU nor tanh")
    matrices = [b.read(signed(x, side), range(3)) for side in (w, r)]
    inputs = [_steps(b, op, x), *matrices, np.pad(bias.real(), (0, w.shape[0]))[None], None, _initial(b, h)]
    sequence, last = b.node("RNN", inputs, 2, hidden_size=w.shape[0], activations=[function])
    return [_as_input(b, op, x, b.op("Squeeze", sequence, [1])), b.op("Squeeze", last, [0])]


@reads("SVDF")
def svdf(
    b: Builder, op: OperatorRecord, x: Tensor, w: Tensor, taps: Tensor, bias: Tensor | None, past: Tensor
) -> list[ir.Value]:
    """Each filter weighs its latest results. A unit is the sum of `rank` filters."""
    (batch, _), (filters, length), rank = x.shape, taps.shape, op.options["rank"]
    latest = _stored(b, b.reshape(dense(b, x, w, None), (batch, filters, 1)), op.inputs[4])
    earlier = b.sliced(b.reshape(b.read(past), (batch, filters, length)), 2, 1, length)
    window = b.op("Concat", earlier, latest, axis=2)
    terms = b.reshape(b.op("Mul", window, signed(x, taps).real()), (batch, filters // rank, rank * length))
    result = b.op("ReduceSum", terms, [2], keepdims=0)
    result = b.op("Add", result, bias.real()) if bias else result
    fused = op.options.pop("fusedActivationFunction")
    # The integer kernel asks for ReLU, and leaves it to the result's range.
    return [result if x.quantization else _function(b, result, fused), b.reshape(window, past.shape)]


class _Lstm:
    def __init__(
        self,
        b: Builder,
        op: OperatorRecord,
        x: Tensor,
        weights: Inputs,
        norms: Inputs,
        states: Sequence[TensorRecord | None],
    ) -> None:
        weights = [each and signed(x, each) for each in weights]
        self.b, self.options, self.hidden = b, op.options, states[0]
        self.function = op.options["fusedActivationFunction"]
        self.w, self.r, self.bias = (_stacked(weights[at : at + 4]) for at in (0, 4, 11))
        self.units = self.w.shape[0] // 4
        self.peepholes = None
        if weights[9]:  # the cell's own gate has none
            self.peepholes = _stacked([*weights[8:10], weights[9], weights[10]]).real().reshape(4, -1)
        # Negating the weights has negated a missing input gate already.
        self.gains = (
            _stacked([norms[0] or norms[1], *norms[1:]]).real().reshape(4, -1) if any(norms) else None
        )
        self.projection, self.offset = weights[15:17]
        self.bound = op.options["cellClip"] if op.options["cellClip"] > 0 else math.inf
        if (record := states[1]) and record.quantization:
            self.bound = min(self.bound, float(record.quantization.scale[0]) * 32767)

    def run(self, x: ir.Value, h: Tensor | None, c: Tensor | None) -> Results:
        """`x` is (steps, batch, inputs)."""
        assert h is not None and c is not None
        b, (steps, batch, _) = self.b, dims(x)
        # With tanh, the cell moves by at most 1 a step.
        binds = self.bound < (steps if c.is_constant and self.function == FUSED_TANH else math.inf)
        # ONNX's LSTM cannot bound the cell, so that is done between steps. Only tanh must not notice.
        unseen = self.function == FUSED_TANH and self.bound >= _SATURATED and self.peepholes is None
        if (
            self.projection
            or self.gains is not None
            or self.function not in _FUNCTIONS
            or (binds and not unseen)
        ):
            zeros = (np.zeros((batch, each.shape[-1]), np.float32) for each in (h, c))
            return self._spelled(
                x, *(b.read(Tensor.of(z) if s.is_constant else s) for z, s in zip(zeros, (h, c), strict=True))
            )

        peepholes = None if self.peepholes is None else self.peepholes[:3].reshape(1, -1)
        biases = np.pad(self.bias.real(), (0, 4 * self.units))[None]
        weights = [b.read(self.w, range(3)), b.read(self.r, range(3)), b.constant(biases), None]
        attributes: dict[str, Any] = {"hidden_size": self.units}
        if self.function != FUSED_TANH:
            attributes["activations"] = ["Sigmoid", *[_FUNCTIONS[self.function]] * 2]
        hidden, cell = _initial(b, h), _initial(b, c)
        if binds or (self.hidden and self.hidden.quantization):
            results = []
            for step in range(steps):
                inputs = [b.sliced(x, 0, step, step + 1), *weights, hidden, cell, peepholes]
                _, hidden, cell = b.node("LSTM", inputs, 3, **attributes)
                hidden, cell = _stored(b, hidden, self.hidden), self._bounded(cell, self.bound)
                results.append(hidden)
            sequence = b.op("Concat", *results, axis=0)
        else:
            sequence, hidden, cell = b.node("LSTM", [x, *weights, hidden, cell, peepholes], 3, **attributes)
            sequence = b.op("Squeeze", sequence, [1])
        return sequence, b.op("Squeeze", hidden, [0]), b.op("Squeeze", cell, [0])

    def _spelled(self, x: ir.Value, h: ir.Value, c: ir.Value) -> Results:
        """Step by step in plain operators, for what ONNX's LSTM lacks."""
        b, (steps, batch, inputs), results = self.b, dims(x), []
        entering = b.op("Gemm", b.reshape(x, (steps * batch, inputs)), b.read(self.w), transB=1)
        for step in range(steps):
            sums = b.op("Gemm", h, b.read(self.r), transB=1)
            sums = b.op("Add", sums, b.sliced(entering, 0, step * batch, (step + 1) * batch))
            admit, forget = (b.op("Sigmoid", self._gate(sums, at, c)) for at in (0, 2))
            new = b.op("Mul", admit, _function(b, self._gate(sums, 3, None), self.function))
            c = self._bounded(b.op("Add", b.op("Mul", forget, c), new), self.bound)
            h = b.op("Mul", b.op("Sigmoid", self._gate(sums, 1, c)), _function(b, c, self.function))
            if self.projection:
                h = b.op(
                    "Gemm", h, b.read(self.projection), self.offset.real() if self.offset else None, transB=1
                )
                h = self._bounded(h, self.options["projClip"])
            h = _stored(b, h, self.hidden)
            results.append(b.op("Unsqueeze", h, [0]))
        return b.op("Concat", *results, axis=0), h, c

    def _gate(self, sums: ir.Value, index: int, cell: ir.Value | None) -> ir.Value:
        b, span = self.b, (index * self.units, (index + 1) * self.units)
        value, bias = b.sliced(sums, 1, *span), self.bias.real()[slice(*span)]
        if cell and self.peepholes is not None:
            value = b.op("Add", value, b.op("Mul", cell, self.peepholes[index]))
        if self.gains is None:
            return b.op("Add", value, bias)
        return b.op("LayerNormalization", value, self.gains[index], bias, epsilon=1e-8)

    def _bounded(self, value: ir.Value, bound: float) -> ir.Value:
        return self.b.op("Clip", value, -bound, bound) if 0 < bound < math.inf else value


def _stacked(gates: Inputs) -> Tensor:
    """Four gates' rows in ONNX's order. A missing input gate is 1 - forget: the sigmoid of the negative."""
    parts = [each for at in _ONNX_GATES if (each := gates[at] or gates[1])]
    signs = np.repeat([1 if gates[at] else -1 for at in _ONNX_GATES], parts[0].shape[0])
    scales = [own.scale for x in parts if (own := x.quantization) and not own.zero_point.any()]
    if parts[0].rank == 2 and len(scales) == 4:
        values = np.concatenate([x.stored() for x in parts])
        scale = np.concatenate([np.broadcast_to(each, parts[0].shape[:1]) for each in scales])
        values = (values * signs[:, None]).clip(-128, 127).astype(np.int8)
        return Tensor.of(values, Quantization(scale, np.zeros(len(scale), np.int64)))
    return Tensor.of((np.concatenate([x.real() for x in parts]).T * signs).T.astype(np.float32))


def _steps(b: Builder, op: OperatorRecord, x: Tensor) -> ir.Value:
    """As (steps, batch, inputs)."""
    return b.read(x, (0, 1, 2) if op.options.get("timeMajor", True) or x.rank == 2 else (1, 0, 2))


def _as_input(b: Builder, op: OperatorRecord, x: Tensor, sequence: ir.Value) -> Tensor:
    if x.rank == 2:
        return Tensor.of(b.op("Squeeze", sequence, [0]))
    return Tensor(sequence, (0, 1, 2) if op.options.get("timeMajor", True) else (1, 0, 2))


def _initial(b: Builder, state: Tensor) -> ir.Value | None:
    return None if state.is_constant and not state.real().any() else b.read(state, range(3))


def _stored(b: Builder, value: ir.Value, variable: TensorRecord | None) -> ir.Value:
    return b.rounded(value, variable.quantization, variable.type) if variable else value


def _function(b: Builder, value: ir.Value, fused: int) -> ir.Value:
    return b.op("Tanh", value) if fused == FUSED_TANH else activated(b, value, fused)
