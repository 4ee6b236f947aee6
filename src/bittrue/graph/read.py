"""From a file, a proto or an ir.Model to a private, sorted ir.Model with its weights in memory."""

import contextlib
import functools
import logging
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx.numpy_helper import from_array, to_array
from onnx_ir.passes import common

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, read_bytes, suffix_of
from bittrue.core.formats import naming_foreign
from bittrue.core.limits import MAX_FOLDED_BYTES, MAX_NODES, MAX_TENSOR_BYTES
from bittrue.core.options import Importing
from bittrue.core.tflite.file import MARK
from bittrue.graph.edit import describe

DECLARED = "bittrue.declared"  # in a value's meta: its sizes in the file, each a number, a name or None
SOURCE_NAMES = "bittrue.names"  # in the graph's meta: the tensors that --outputs can name

# What onnx-ir warns of in a damaged file becomes our own error.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())

Source = StrPath | onnx.ModelProto | ir.Model

_Body = onnx.GraphProto | onnx.FunctionProto


def read(source: Source, options: Importing | None = None) -> ir.Model:
    """A .tflite file becomes ONNX here, for the sizes and the state in `options`."""
    with _refusing_damage():
        model = _parse(source, options)
        _inline_functions(model)
        common.TopologicalSortPass()(model)
        _refuse_loose_ends(model.graph)
        common.NameFixPass()(model)
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
        common.RemoveInitializersFromInputsPass()(model)
        _load_weights(model, _path(source))
        for graph in model.graphs():
            _prepare(graph, model.opset_imports)
        model.graph.meta.setdefault(SOURCE_NAMES, {v.name for node in model.graph for v in node.outputs})
    return model


def as_stored(source: Source, options: Importing | None = None) -> ir.Model:
    """A private copy with its weights in memory, and its nodes as they were written."""
    with _refusing_damage():
        model = _parse(source, options)
        _load_weights(model, _path(source))
    return model


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except BittrueError:
        raise
    except Exception as error:  # protobuf, onnx and onnx-ir each raise their own kinds for a damaged file
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise BittrueError(
            f"this is not an ONNX model, or it is damaged ({str(cause)[:200]}). Copy or export it again."
        ) from error


def stored_bytes(path: StrPath) -> int:
    """The size of a model that `read` accepts, with its weights in other files."""
    tensors = (value.const_value for value in _parse(path).graph.initializers.values())
    return Path(path).stat().st_size + sum(t.nbytes for t in tensors if isinstance(t, ir.ExternalTensor))


def _path(source: Source) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) else None


def _parse(source: Source, options: Importing | None = None) -> ir.Model:
    model = source.clone() if isinstance(source, ir.Model) else _deserialize(source, options)
    model.graph.outputs[:] = list(dict.fromkeys(model.graph.outputs))  # results are given by name
    for node in model.graph.all_nodes():
        node.version = None  # the model's opset decides
    return model


def _deserialize(source: StrPath | onnx.ModelProto, options: Importing | None) -> ir.Model:
    with naming_foreign(source):
        content = b"" if isinstance(source, onnx.ModelProto) else read_bytes(source)
        if content[4:8] == MARK or suffix_of(source) == ".tflite":
            from bittrue.graph.tflite import to_onnx

            return to_onnx(content, options or Importing())
        proto = source if isinstance(source, onnx.ModelProto) else onnx.load_model_from_string(content)
        del content
        if not proto.graph.output or not proto.opset_import:
            raise ValueError("it has no outputs or no opset")
    _limit_nodes(len(proto.graph.node))
    model = ir.serde.deserialize_model(_densified(proto))
    for value, info in zip(model.graph.inputs, proto.graph.input, strict=True):
        if value.is_graph_output():  # where its shape may be left blank
            ir.serde.deserialize_value_info_proto(info, value)
    if not isinstance(source, onnx.ModelProto):
        ir.external_data.set_base_dir(model.graph, Path(source).absolute().parent)
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    return model


def _limit_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise BittrueError(f"the model has {count:,} nodes, and the limit is {MAX_NODES:,}. Split it.")


def _inline_functions(model: ir.Model) -> None:
    @functools.cache
    def size(body: ir.Graph | ir.Function) -> int:
        callees = (model.functions.get(node.op_identifier()) for node in body.all_nodes())
        return sum(1 if callee is None else size(callee) for callee in callees)

    # Counted first, because a few nested functions can stand for billions of nodes.
    _limit_nodes(size(model.graph))
    for function in model.functions.values():
        # A function may be from another opset than the model. Its nodes keep theirs, and are lifted from it.
        opsets = function.opset_imports
        if "ai.onnx" in opsets:
            opsets[""] = opsets.pop("ai.onnx")
        for node in function.all_nodes():
            node.version = opsets.get(node.domain)
        for domain, version in opsets.items():
            opsets[domain] = model.opset_imports.setdefault(domain, version)
    if model.functions:
        common.InlinePass()(model)


def _refuse_loose_ends(graph: ir.Graph) -> None:
    read_values = [value for node in graph.all_nodes() for value in node.inputs]
    for value in (*read_values, *graph.outputs):
        if value is not None and not (value.producer() or value.is_graph_input() or value.is_initializer()):
            raise ValueError(f"nothing computes the tensor {value.name!r}")


def _prepare(graph: ir.Graph, opsets: dict[str, int]) -> None:
    for value in (*graph.inputs, *graph.outputs):
        value.meta[DECLARED] = tuple(getattr(size, "value", size) for size in value.shape or ())
    for node in graph:
        if node.domain not in opsets:
            raise ValueError(f"{describe(node)} is from {node.domain!r}, which the model does not import")
        node.version = node.version or opsets[node.domain]
        # What the file says of shapes is often stale, and always is after --shape.
        for output in node.outputs:
            output.shape, output.type, output.const_value = None, None, None


def _load_weights(model: ir.Model, path: Path | None) -> None:
    """Brings weights into memory, only from the folder of `path`, the file that `model` came from."""
    for graph in model.graphs():
        for value in graph.initializers.values():
            assert value.const_value is not None
            value.const_value = tensor = _in_memory(value.const_value, path)
            value.shape, value.type = ir.Shape(tensor.numpy().shape), ir.TensorType(tensor.dtype)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR:
                    node.attributes[name] = ir.AttrTensor(name, _in_memory(attribute.as_tensor(), path))


def _in_memory(tensor: ir.TensorProtocol, model: Path | None) -> ir.TensorProtocol:
    if tensor.dtype == ir.DataType.STRING:
        return tensor
    if tensor.nbytes > MAX_TENSOR_BYTES:
        raise BittrueError(
            f"the weight {tensor.name!r} takes {tensor.nbytes:,} bytes, and the limit is "
            f"{MAX_TENSOR_BYTES:,}. Split that layer."
        )
    if not isinstance(tensor, ir.ExternalTensor):
        return ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name)
    where = f"the weight {tensor.name!r} is stored in {str(tensor.location)!r}"
    if not tensor.base_dir:  # onnx-ir confines reads to this folder, and to nothing if there is none
        raise BittrueError(f"{where}, and the model's folder is unknown. Pass the model as a path.")
    try:
        return ir.Tensor(np.array(_beside(tensor, model).numpy()), tensor.dtype, name=tensor.name)
    except (OSError, ValueError) as error:
        raise BittrueError(
            f"{where}, which cannot be read ({error}). Copy the whole file into the model's own folder."
        ) from error


def _beside(tensor: ir.ExternalTensor, model: Path | None) -> ir.ExternalTensor:
    """In a Hugging Face cache, the model and its weights are links to files that lie side by side."""
    location = Path(tensor.location)
    if model is None or location.is_absolute() or ".." in location.parts:
        return tensor
    target = Path(os.path.realpath(tensor.path))
    if target.parent != model.resolve().parent:
        return tensor
    place = target.name, tensor.offset, tensor.length
    return ir.ExternalTensor(
        *place, tensor.dtype, shape=tensor.shape, name=tensor.name, base_dir=target.parent
    )


def _densified(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx-ir has no sparse tensors. Returns `model` itself if it has none, and otherwise a dense copy."""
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


def _bodies(*roots: _Body) -> Iterator[_Body]:
    for body in roots:
        yield body
        yield from _bodies(*(a.g for node in body.node for a in node.attribute if a.HasField("g")))


def _sparse_values(body: _Body) -> list[onnx.AttributeProto]:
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
