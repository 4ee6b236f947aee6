"""The quantities in a model's outputs. One SQNR over boxes in pixels and scores would be the boxes' alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from bittrue.engines.base import Tensors
from bittrue.graph.edit import dims
from bittrue.graph.selecting import after_selection
from bittrue.quantizer.layers import activations, name_of

UNLIKE = 8  # the gap in size that parts an output's columns
FAINT = 0.25  # energy that scores have in each sample besides their own, so that finding nothing is no noise
SQUASHES = ("HardSigmoid", "Sigmoid", "Softmax")
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class Part:
    name: str  # for people
    tensor: str
    where: NDArray[np.bool_]
    floor: float  # `FAINT` for scores, and else 0


def comparable(graph: ir.Graph) -> list[ir.Value]:
    """The outputs; but for those that a selection has reordered, what it chose from."""
    chosen = after_selection(graph, also=("ArgMax", "ArgMin"))
    sources = [v for node in graph if not chosen.isdisjoint(node.outputs) for v in activations(node)]
    found = [v for v in dict.fromkeys((*graph.outputs, *sources)) if v.producer() and v not in chosen]
    return found or [v for v in graph.outputs if v.producer()]


def choices(graph: ir.Graph) -> list[str]:
    """The outputs, if all come from an ArgMax. Beside scores, a choice among faint ones is no matter."""

    def chooses(value: ir.Value | None) -> bool:
        node = value.producer() if value else None
        passes = node is not None and node.op_type in ("Cast", "Transpose", *RESHAPES)
        return node is not None and (
            chooses(node.inputs[0]) if passes else node.op_type in ("ArgMax", "ArgMin")
        )

    return [name_of(value) for value in graph.outputs] if all(map(chooses, graph.outputs)) else []


def parts_of(value: ir.Value, expected: Sequence[Tensors]) -> Iterator[Part]:
    """Each tensor that a Concat put into `value`, with its small columns apart from its large ones."""
    tensor, origins = name_of(value), list[ir.Value]()
    values = np.stack([results[tensor] for results in expected]).astype(np.float32, copy=False)
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    labels, small = _origins(value, origins), _small_columns(values)
    for label, origin in enumerate(origins):
        own = labels == label
        name = repr(tensor) if len(origins) == 1 else f"{origin.name!r} in {tensor!r}"
        sides = {f"the small values of {name}": own & small, f"the large values of {name}": own & ~small}
        for text, where in (sides if all(map(np.any, sides.values())) else {name: own}).items():
            if where.any():
                scores = values[:, where].min() >= 0 and values[:, where].max() <= 1 and _is_squashed(origin)
                yield Part(text, tensor, where, FAINT * scores)


def _is_squashed(value: ir.Value) -> bool:
    """Whether it may hold scores: it is no float, or a Sigmoid or the like follows its last layer."""
    waiting, seen = [value], {value}
    while waiting:
        if (node := waiting.pop().producer()) and node.op_type not in LAYERS:
            if node.op_type in SQUASHES:
                return True
            waiting += (fresh := {*activations(node)} - seen)
            seen |= fresh
    return value.dtype != ir.DataType.FLOAT


def _origins(value: ir.Value, names: list[ir.Value]) -> NDArray[Any]:
    """For each element, the place in `names` of the tensor that it was moved from."""
    node = value.producer()
    inputs = [v for v in node.inputs if v is not None] if node else []
    if node and node.op_type == "Concat":
        return np.concatenate([_origins(v, names) for v in inputs], node.attributes.get_int("axis", 0))
    if node and node.op_type == "Transpose":
        return _origins(inputs[0], names).transpose(node.attributes.get_ints("perm"))
    if node and node.op_type in RESHAPES:
        return _origins(inputs[0], names).reshape(dims(value))
    names.append(value)
    return np.full(dims(value), len(names) - 1, np.int32)


def _small_columns(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Of samples along axis 0: the columns below a gap in size, if they stand together or are scores.

    Others are channels that happen to be weak, and matter as little as they are large.
    """
    for axis in reversed(range(1, values.ndim)):
        others = tuple(a for a in range(values.ndim) if a != axis)
        sizes = np.abs(values).mean(axis=others, keepdims=True, dtype=np.float64)
        ranked = np.sort(sizes[sizes > 0])
        if len(gaps := np.flatnonzero(ranked[1:] > UNLIKE * ranked[:-1])):
            small = sizes <= ranked[gaps[-1]]
            together = np.count_nonzero(np.diff(small.ravel())) == 1
            if together or ((values >= 0) & (values <= 1)).all(where=small):
                return np.broadcast_to(small[0], values.shape[1:])
    return np.zeros(values.shape[1:], bool)
