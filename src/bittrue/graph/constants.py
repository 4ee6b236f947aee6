"""--const: an input that is always the same becomes a constant, so that what depends on it folds away."""

import json
import shlex
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from bittrue.core.errors import BittrueError, few
from bittrue.graph.edit import Array, constant
from bittrue.graph.ports import declared_shape
from bittrue.graph.shapes import check_limits

Constants = Mapping[str, ArrayLike]


def bind_constants(graph: ir.Graph, constants: Constants, shapes: Mapping[str, Sequence[int]]) -> None:
    """One number fills the input's shape, which `shapes` may give."""
    inputs = {value.name: value for value in graph.inputs if not value.is_initializer()}
    for name, given in constants.items():
        if name not in inputs:
            raise BittrueError(
                f"--const: the model has no input {name!r}. Use one of {few(map(repr, inputs))}."
            )
        value = inputs[name]
        declared = declared_shape(value)
        assert value.dtype is not None
        array = _typed(name, given, value.dtype)
        value.shape = ir.Shape(_shape(name, array, shapes.get(name, declared)))
        check_limits(value)
        shape = value.shape.numpy()
        filled = np.full(shape, array.item(), array.dtype) if array.size == 1 else array.reshape(shape)
        graph.inputs.remove(value)
        value.const_value = ir.Tensor(filled, name=name)
        graph.register_initializer(value)
    if constants and all(value.is_initializer() for value in graph.inputs):
        raise BittrueError("--const leaves the model with no input. Leave at least one.")


def _typed(name: str, given: ArrayLike, dtype: ir.DataType) -> Array:
    try:
        array = np.array(json.loads(f"[{given.lower()}]") if isinstance(given, str) else given)
    except (ValueError, RecursionError):
        array = np.array(None)
    if array.dtype.kind not in "biuf" or not array.size:
        raise BittrueError(f"--const {name}={given!s:.80}: give a number, true or false, or a list as 1,2,3.")
    with np.errstate(all="ignore"):
        typed = array.astype(dtype.numpy())
    if (np.isfinite(typed) != np.isfinite(array) if dtype.is_floating_point() else typed != array).any():
        raise BittrueError(
            f"--const {name}={given!s:.80}: the input is {dtype.name.lower()}. Give values that it can hold."
        )
    return typed


def _shape(name: str, array: Array, declared: Sequence[int | None] | None) -> tuple[int, ...]:
    if declared is None:
        return () if array.size == 1 else array.shape
    if array.size == 1:
        return tuple(size or 1 for size in declared)
    if array.ndim == len(declared) and all(
        a in (None, b) for a, b in zip(declared, array.shape, strict=True)
    ):
        return array.shape
    try:
        return array.reshape([size or -1 for size in declared]).shape
    except ValueError:
        raise BittrueError(
            f"--const {name}: {array.size} values do not fill its shape {list(declared)}. "
            "Give one value or all of them, and fix open sizes with --shape."
        ) from None


def advice(graph: ir.Graph) -> str:
    """A sentence on the inputs that alone decide an If, or nothing."""
    deciding: dict[ir.Value, str] = {}
    for node in graph:
        if node.op_type == "If" and node.inputs[0] is not None:
            found = _inputs_behind(node.inputs[0])
            if all(value.dtype and not value.dtype.is_floating_point() for value in found):
                deciding |= {value: _likely(value) for value in found}
    if not deciding:
        return ""
    names = " and ".join(repr(value.name) for value in deciding)
    options = " ".join(f"--const {shlex.quote(f'{v.name}={likely}')}" for v, likely in deciding.items())
    return f"An If depends on the input {names}. To keep one branch, make that a constant: {options}"


def _inputs_behind(value: ir.Value) -> list[ir.Value]:
    """The inputs on whose values, and not only shapes, `value` depends."""
    seen, waiting = {value: None}, [value]
    while waiting:
        node = waiting.pop().producer()
        if node is not None and node.op_type not in ("Shape", "Size"):
            new = [source for source in node.inputs if source is not None and source not in seen]
            seen |= dict.fromkeys(new)
            waiting += new
    return [source for source in seen if source.is_graph_input()]


def _likely(value: ir.Value) -> str:
    """The number that the model compares it with."""
    forms = [value, *(node.outputs[0] for node in value.consumers() if node.op_type == "Cast")]
    tests = (node for form in forms for node in form.consumers() if node.op_type == "Equal")
    others = (constant(x) for node in tests for x in node.inputs)
    return next((str(int(x.item())) for x in others if x is not None and x.size == 1), "VALUE")
