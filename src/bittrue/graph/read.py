"""From a file, a proto or an ir.Model to a private, sorted ir.Model with its weights in memory."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, read_bytes
from bittrue.core.formats import naming_foreign
from bittrue.core.limits import MAX_NODES
from bittrue.graph.edit import describe
from bittrue.graph.sparse import densified
from bittrue.graph.weights import load_weights

RECIPE_KEY = "bittrue.recipe"  # in metadata_props: the preprocessing recipe, as TOML
DECLARED = "bittrue.declared"  # in a value's meta: its sizes in the file, each a number, a name or None
SOURCE_NAMES = "bittrue.names"  # in the graph's meta: the tensors that --outputs can name

# What onnx-ir warns of in a damaged file becomes our own error.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())

Source = StrPath | onnx.ModelProto | ir.Model


def read(source: Source) -> ir.Model:
    with _refusing_damage():
        model = _parse(source)
        _inline_functions(model)
        common.TopologicalSortPass()(model)
        _refuse_loose_ends(model.graph)
        common.NameFixPass()(model)
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
        common.RemoveInitializersFromInputsPass()(model)
        load_weights(model, _path(source))
        for graph in model.graphs():
            _prepare(graph, model.opset_imports)
        model.graph.meta.setdefault(SOURCE_NAMES, {v.name for node in model.graph for v in node.outputs})
    return model


def as_stored(source: Source) -> ir.Model:
    """A private copy with its weights in memory, and its nodes as they were written."""
    with _refusing_damage():
        model = _parse(source)
        load_weights(model, _path(source))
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


def _parse(source: Source) -> ir.Model:
    model = source.clone() if isinstance(source, ir.Model) else _deserialize(source)
    model.graph.outputs[:] = list(dict.fromkeys(model.graph.outputs))  # results are given by name
    for node in model.graph.all_nodes():
        node.version = None  # the model's opset decides
    return model


def _deserialize(source: StrPath | onnx.ModelProto) -> ir.Model:
    with naming_foreign(source):
        proto = (
            source if isinstance(source, onnx.ModelProto) else onnx.load_model_from_string(read_bytes(source))
        )
        if not proto.graph.output or not proto.opset_import:
            raise ValueError("it has no outputs or no opset")
    _limit_nodes(len(proto.graph.node))
    model = ir.serde.deserialize_model(densified(proto))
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
