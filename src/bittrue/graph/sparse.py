"""Sparse initializers and constants become dense ones, before onnx-ir reads the model: it has no others."""

import math
from collections.abc import Iterator

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

from bittrue.core.errors import BittrueError
from bittrue.core.limits import MAX_FOLDED_BYTES

Body = onnx.GraphProto | onnx.FunctionProto


def densified(model: onnx.ModelProto) -> onnx.ModelProto:
    """`model` itself if it has no sparse tensor, and otherwise a copy."""
    if not (tensors := _sparse_tensors(model)):
        return model
    size = sum(math.prod(map(abs, t.dims)) * _values(t).itemsize for t in tensors)
    if size > (limit := MAX_FOLDED_BYTES + 8 * sum(t.ByteSize() for t in tensors)):
        raise BittrueError(
            f"its sparse weights stand for {size:,} bytes, and the limit is {limit:,}. Store them dense."
        )
    result = onnx.ModelProto()
    result.CopyFrom(model)
    for body in _bodies(result.graph, *result.functions):
        if isinstance(body, onnx.GraphProto):
            body.initializer.extend(map(_dense, body.sparse_initializer))
            del body.sparse_initializer[:]
        for attribute in _sparse_values(body):
            attribute.CopyFrom(onnx.helper.make_attribute("value", _dense(attribute.sparse_tensor)))
    return result


def _sparse_tensors(model: onnx.ModelProto) -> list[onnx.SparseTensorProto]:
    found: list[onnx.SparseTensorProto] = []
    for body in _bodies(model.graph, *model.functions):
        found += body.sparse_initializer if isinstance(body, onnx.GraphProto) else ()
        found += (attribute.sparse_tensor for attribute in _sparse_values(body))
    return found


def _bodies(*roots: Body) -> Iterator[Body]:
    for body in roots:
        yield body
        yield from _bodies(*(a.g for node in body.node for a in node.attribute if a.HasField("g")))


def _sparse_values(body: Body) -> list[onnx.AttributeProto]:
    return [a for node in body.node for a in node.attribute if a.name == "sparse_value"]


def _values(sparse: onnx.SparseTensorProto) -> np.ndarray:
    if onnx.TensorProto.EXTERNAL in (sparse.values.data_location, sparse.indices.data_location):
        raise BittrueError(f"the sparse weight {sparse.values.name!r} is in another file. Store it dense.")
    return to_array(sparse.values)


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, shape = _values(sparse), tuple(sparse.dims)
    dense = np.zeros(shape, values.dtype)
    if values.size:
        indices = to_array(sparse.indices)  # positions in the flat tensor, or a row of coordinates each
        dense[tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, shape)] = values
    return from_array(dense, sparse.values.name)
