"""A decomposed GELU becomes the Gelu operator.

Exporters order its products in many ways, so a formula is recognized by its values.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import Array, dims, scalar, sole_consumer
from bittrue.graph.editor import Editor

_erf = np.vectorize(math.erf)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Div": np.divide, "Erf": _erf, "Mul": np.multiply, "Pow": np.power, "Tanh": np.tanh,
}  # fmt: skip
_X = np.concatenate([np.linspace(-6, 6, 49), [-100, 100]])
# By the function at its core: the operator's `approximate`, and its values.
_FORMS = {
    "Erf": ("none", _X / 2 * (1 + _erf(_X / math.sqrt(2)))),
    "Tanh": ("tanh", _X / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (_X + 0.044715 * _X**3)))),
}
_TOLERANCE = 5e-5  # allows constants that were rounded to float16
_STEPS = 8  # the most between the input and the core, or the core and the result


def standardize_gelu(editor: Editor) -> None:
    for core in [node for node in editor.graph if node.op_type in _FORMS]:
        approximate, expected = _FORMS[core.op_type]
        for last, x in ((last, x) for last in _after(core) for x in _before(core)):
            found = _values(last.outputs[0], x, 2 * _STEPS) if dims(x) == dims(last.outputs[0]) else None
            if found is not None and np.abs(found - expected).max() < _TOLERANCE:
                editor.after(last)
                editor.replace(last, editor.op("Gelu", x, approximate=approximate))
                break


def _after(node: ir.Node) -> Iterator[ir.Node]:
    for _ in range(_STEPS):
        if (reader := sole_consumer(node.outputs[0])) is None or reader.op_type not in _FUNCTIONS:
            return
        yield (node := reader)


def _before(node: ir.Node | None) -> Iterator[ir.Value]:
    for _ in range(_STEPS):
        if node is None or node.op_type not in _FUNCTIONS:
            return
        x = next(value for value in node.inputs if value is not None and value.const_value is None)
        if x.dtype == ir.DataType.FLOAT:
            yield x
        node = x.producer()


@np.errstate(all="ignore")
def _values(value: ir.Value | None, x: ir.Value, depth: int) -> Array | None:
    """What `value` is for each of the trial values of `x`, if nothing else decides it."""
    if value is x:
        return _X
    if (number := scalar(value)) is not None:
        return np.full_like(_X, number)
    if value is None or not depth or (node := value.producer()) is None or node.op_type not in _FUNCTIONS:
        return None
    arguments = []
    for each in node.inputs:
        if (argument := _values(each, x, depth - 1)) is None:
            return None
        arguments.append(argument)
    return np.asarray(_FUNCTIONS[node.op_type](*arguments))
