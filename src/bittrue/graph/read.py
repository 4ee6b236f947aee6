"""From a file, a proto or an ir.Model to a private, sorted ir.Model with its weights in memory."""

import functools
import logging
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from bittrue.errors import BittrueError
from bittrue.files import StrPath, read_bytes
from bittrue.graph.edit import describe
from bittrue.limits import MAX_NODES, MAX_TENSOR_BYTES

RECIPE_KEY = "bittrue.recipe"  # in metadata_props: the preprocessing recipe, as TOML

# What onnx-ir warns of in a damaged file becomes our own error.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())

Source = StrPath | onnx.ModelProto | ir.Model


def read(source: Source) -> ir.Model:
    try:
        model = _parse(source)
        _inline_functions(model)
        common.TopologicalSortPass()(model)
        _refuse_loose_ends(model.graph)
        common.NameFixPass()(model)
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
        common.RemoveInitializersFromInputsPass()(model)
        for graph in model.graphs():
            _prepare(graph, model.opset_imports)
    except BittrueError:
        raise
    except Exception as error:  # protobuf, onnx and onnx-ir each raise their own kinds for a damaged file
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise BittrueError(
            f"this is not an ONNX model, or it is damaged ({str(cause)[:200]}). Copy or export it again."
        ) from error
    return model


def stored_bytes(path: StrPath) -> int:
    """The size of a model that `read` accepts, with its weights in other files."""
    tensors = (value.const_value for value in _parse(path).graph.initializers.values())
    return Path(path).stat().st_size + sum(t.nbytes for t in tensors if isinstance(t, ir.ExternalTensor))


def _parse(source: Source) -> ir.Model:
    if isinstance(source, ir.Model):
        return source.clone()
    proto = source if isinstance(source, onnx.ModelProto) else onnx.load_model_from_string(read_bytes(source))
    _limit_nodes(len(proto.graph.node))
    if not proto.graph.output or not proto.opset_import:
        raise ValueError("it has no outputs or no opset")
    model = ir.serde.deserialize_model(proto)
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
    if model.functions:
        common.InlinePass()(model)


def _refuse_loose_ends(graph: ir.Graph) -> None:
    read_values = [value for node in graph.all_nodes() for value in node.inputs]
    for value in (*read_values, *graph.outputs):
        if value is not None and not (value.producer() or value.is_graph_input() or value.is_initializer()):
            raise ValueError(f"nothing computes the tensor {value.name!r}")


def _prepare(graph: ir.Graph, opsets: dict[str, int]) -> None:
    for value in graph.initializers.values():
        assert value.const_value is not None
        value.const_value = tensor = _in_memory(value.const_value)
        value.shape, value.type = ir.Shape(tensor.numpy().shape), ir.TensorType(tensor.dtype)
    for node in graph:
        if node.domain not in opsets:
            raise ValueError(f"{describe(node)} is from {node.domain!r}, which the model does not import")
        node.version = opsets[node.domain]
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR:
                node.attributes[name] = ir.AttrTensor(name, _in_memory(attribute.as_tensor()))
        # What the file says of shapes is often stale, and always is after --shape.
        for output in node.outputs:
            output.shape, output.type, output.const_value = None, None, None


def _in_memory(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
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
        return ir.Tensor(np.array(tensor.numpy()), tensor.dtype, name=tensor.name)
    except (OSError, ValueError) as error:
        raise BittrueError(
            f"{where}, which cannot be read ({error}). Put the whole file in the model's own folder."
        ) from error
