"""ONNX nodes to Program operators. Each module here registers the rules for one family."""

import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read
from bittrue.compiler.lowering import (  # noqa: F401 - imported for their rules
    casts,
    convolution,
    elementwise,
    logic,
    moves,
    pooling,
    products,
    reductions,
    resize,
)
from bittrue.compiler.lowering.builder import RULES, Builder, UnsupportedError, dtype_of
from bittrue.errors import BittrueError
from bittrue.graph import edit
from bittrue.program import Tensor, View

OPERATORS = frozenset(RULES)


def lower(graph: ir.Graph) -> Builder:
    builder = Builder(graph)
    builder.inputs = [_port(value) for value in graph.inputs]
    builder.outputs = [_port(value) for value in graph.outputs]
    for value, tensor in zip(graph.inputs, builder.inputs, strict=True):
        builder.bind(value, tensor.whole())

    faults = []
    for node in graph:
        builder.layer = node.name or node.op_type
        try:
            _lower_node(builder, node)
        except UnsupportedError as error:
            faults.append(f"  {edit.describe(node)}: {error}")
            # Stand-ins let the later nodes be tried too, so that one message lists every fault.
            for value in filter(edit.is_static, node.outputs):
                builder.bind(value, layout.broadcast(builder.tensor(()), edit.dims(value)))
    if faults:
        way_out = "Cut the model before them with --outputs, or export it without them."
        raise BittrueError("\n".join(["these nodes cannot be compiled:", *faults, way_out]))

    for value, tensor in zip(graph.outputs, builder.outputs, strict=True):
        builder.layer = tensor.name
        view = builder.view(value)
        if tensor.dtype.kind in "iu":
            builder.copy(view, tensor.whole())
        else:
            # A Map makes NaN canonical. Stored values are put in order first, so that callers can have them.
            ordered = builder.arranged(view, tensor.perm) if view.dtype.kind in "iu" else view
            builder.store(Read(ordered), tensor.whole())
    return builder


def _lower_node(builder: Builder, node: ir.Node) -> None:
    if node.op_type not in RULES:
        raise UnsupportedError("this operator is not supported")
    used = [value for value in node.outputs if value.uses() or value.is_graph_output()]
    if any(0 in edit.dims(value) for value in used):
        raise UnsupportedError("its result is empty")
    result = RULES[node.op_type](builder, node)
    if result is None:
        return
    views = dict(zip(node.outputs, [result] if isinstance(result, View) else result, strict=False))
    for value in used:
        if (view := views.get(value)) is None:
            raise UnsupportedError(f"its output {value.name!r} is not supported")
        assert view.shape == edit.dims(value), edit.describe(node)
        builder.bind(value, view)


def _port(value: ir.Value) -> Tensor:
    shape = edit.dims(value)
    try:
        dtype = dtype_of(value)
    except UnsupportedError as error:
        raise BittrueError(f"{error}, which an input or output cannot have. Cast it to float32.") from error
    if 0 in shape:
        raise BittrueError(f"{value.name!r} has the empty shape {shape}. Remove it from the model.")
    return Tensor(value.name or "", dtype, shape, tuple(range(len(shape))))
