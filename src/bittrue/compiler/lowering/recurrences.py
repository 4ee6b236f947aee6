"""RNN, GRU and LSTM."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, lowers
from bittrue.compiler.lowering.weights import Weights
from bittrue.graph import edit
from bittrue.graph.edit import Array
from bittrue.program import View, constant
from bittrue.program.ops import MAX_RECUR_TERMS, Cell, Gate, Recur
from bittrue.program.tensors import FLOAT32, INT8, INT32

# Each function's name in ONNX, and the defaults of the alpha and the beta that it takes.
_GATES: dict[str, tuple[Gate, tuple[float, ...]]] = {
    "affine": (Gate.AFFINE, (1, 0)),
    "elu": (Gate.ELU, (1,)),
    "hardsigmoid": (Gate.HARD_SIGMOID, (0.2, 0.5)),
    "leakyrelu": (Gate.LEAKY_RELU, (0.01,)),
    "relu": (Gate.RELU, ()),
    "scaledtanh": (Gate.SCALED_TANH, (1, 1)),
    "sigmoid": (Gate.SIGMOID, ()),
    "softplus": (Gate.SOFTPLUS, ()),
    "softsign": (Gate.SOFTSIGN, ()),
    "tanh": (Gate.TANH, ()),
    "thresholdedrelu": (Gate.THRESHOLDED_RELU, (1,)),
}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_WAYS = {"forward": 1, "reverse": 1, "bidirectional": 2}


@lowers(*_USUAL)
def recurrent(b: Builder, node: ir.Node) -> list[View | None]:
    cell, direction = _cell(node), edit.attribute(node, "direction", "forward")
    if direction not in _WAYS or not (clip := edit.attribute(node, "clip", math.inf)) > 0:
        raise UnsupportedError("its direction or its clip is not valid")
    x = b.view(node.inputs[0])
    (steps, batch, inputs), ways, units = x.shape, _WAYS[direction], edit.attribute(node, "hidden_size")
    if max(inputs, units) > MAX_RECUR_TERMS:
        raise UnsupportedError(f"its input or its state is wider than {MAX_RECUR_TERMS:,}")

    def live(index: int, what: str, *shape: int) -> View | None:
        return b.view(value) if (value := _operand(node, index, what, shape)) else None

    def fixed(index: int, what: str, *shape: int) -> Weights | None:
        value = _operand(node, index, what, shape)
        if (weights := Weights.of(value)) is None and value:
            raise UnsupportedError(f"its {what} must be constant")
        return weights

    def state(index: int) -> View | None:
        view = live(index, "initial state", ways, batch, units)
        return view and view.transpose((1, 0, 2))

    rows = cell.gates * units
    sides = [fixed(1, "weights", ways, rows, inputs), fixed(2, "weights", ways, rows, units)]
    bias, peepholes = fixed(3, "bias", ways, 2 * rows), fixed(7, "peepholes", ways, 3 * units)
    first = node.outputs[0]
    kept = steps if first.uses() or first.is_graph_output() else 0
    # One tensor holds the sequence and then the last states, with a step's directions side by side.
    out = b.tensor((kept + cell.states, batch, ways, units))
    weights, feedback, scales = _matrices([side for side in sides if side])
    b.ops.append(
        Recur(
            b.layer,
            out,
            x,
            weights,
            feedback,
            constant(bias.real().reshape(ways, 2, rows) if bias else np.zeros((ways, 2, rows)), FLOAT32),
            *_functions(node, ways),
            scales,
            hidden=state(5),
            memory=state(6),
            peepholes=constant(peepholes.real().reshape(ways, 3, units), FLOAT32) if peepholes else None,
            lengths=_unless_full(live(4, "sequence lengths", batch), steps),
            cell=cell,
            backward=int(direction == "reverse"),
            clip=float(clip),
        )
    )
    sequence = layout.sliced(out, 0, range(kept)).transpose((0, 2, 1, 3))
    last = [layout.sliced(out, 0, range(row, row + 1)) for row in range(kept, out.shape[0])]
    return [sequence if kept else None, *(view.transpose((2, 1, 3)) for view in last)]


def _cell(node: ir.Node) -> Cell:
    if node.op_type == "LSTM":
        return Cell.LSTM_COUPLED if edit.attribute(node, "input_forget") else Cell.LSTM
    if node.op_type == "GRU":
        return Cell.GRU if edit.attribute(node, "linear_before_reset") else Cell.GRU_RESET_FIRST
    return Cell.RNN


def _operand(node: ir.Node, index: int, what: str, shape: tuple[int, ...]) -> ir.Value | None:
    if (value := edit.operand(node, index)) and edit.dims(value) != shape:
        raise UnsupportedError(f"its {what} should have the shape {shape}, and not {edit.dims(value)}")
    return value


def _unless_full(lengths: View | None, steps: int) -> View | None:
    if lengths is None or lengths.tensor.data is None:
        return lengths
    if not 0 <= lengths.values().min() <= lengths.values().max() <= steps:
        raise UnsupportedError(f"a sequence's length is not within 0 to {steps}")
    return None if (lengths.values() == steps).all() else lengths


def _matrices(sides: list[Weights]) -> tuple[View, View, View | None]:
    """The two matrices, as int8 with their scales if each of their rows is symmetric with one scale."""
    scales: list[Array] = []
    for side in sides:
        found = side.rearranged(lambda w: w.reshape(-1, w.shape[2])).by_channel()
        if found and side.values.dtype == INT8 and not found[1].any():
            scales.append(found[0].reshape(side.values.shape[:2]))
    if len(scales) == 2:
        return constant(sides[0].values), constant(sides[1].values), constant(np.stack(scales, 1), FLOAT32)
    return constant(sides[0].real(), FLOAT32), constant(sides[1].real(), FLOAT32), None


def _functions(node: ir.Node, ways: int) -> tuple[View, View]:
    """The functions f, g and h of each direction, and their alphas and betas."""
    usual = _USUAL[node.op_type]
    names = [name.lower() for name in edit.attribute(node, "activations") or usual * ways]
    # ONNX's own default for an RNN lists two, also for one direction.
    if len(names) not in (len(usual) * ways, len(usual) * 2) or not _GATES.keys() >= set(names):
        raise UnsupportedError(f"its activations {names} are not {len(usual) * ways} of those in ONNX")
    given = [iter(edit.attribute(node, f"activation_{name}", ())) for name in ("alpha", "beta")]
    functions, coefficients = np.full((ways, 3, 1), Gate.TANH, INT32), np.zeros((ways, 3, 2), FLOAT32)
    for at, name in zip(np.ndindex(ways, len(usual)), names, strict=False):
        functions[at], defaults = _GATES[name]
        coefficients[at][: len(defaults)] = list(map(next, given, defaults))
    return constant(functions), constant(coefficients)
