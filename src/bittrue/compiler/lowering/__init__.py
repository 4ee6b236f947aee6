"""ONNX nodes to Program operators. Each module here registers the rules for one family."""

import shlex

import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read, read
from bittrue.compiler.lowering import (  # noqa: F401 - imported for their rules
    bounded_lstm,
    casts,
    convolution,
    dense,
    dynamic,
    moves,
    norms,
    pooling,
    products,
    recurrences,
    reductions,
    resize,
    sampling,
    selections,
    spectra,
    transformers,
)
from bittrue.compiler.lowering.builder import (
    RULES,
    Builder,
    Rule,
    UnsupportedError,
    dtype_of,
    group_rules,
    refuse_integers,
)
from bittrue.core.errors import BittrueError
from bittrue.graph import edit, unsupported
from bittrue.graph.traits import TRAITS, expression_of, traits_of
from bittrue.program import DTYPES, Tensor, View
from bittrue.program.tensors import FLOAT32

OPERATORS = TRAITS.keys()


def lower(graph: ir.Graph) -> Builder:
    builder = Builder(graph)
    builder.inputs = [_port(value) for value in graph.inputs]
    builder.outputs = [_port(value) for value in graph.outputs]
    for value, tensor in zip(graph.inputs, builder.inputs, strict=True):
        builder.bind(value, tensor.whole())
    if faults := _lower_nodes(builder, graph, group_rules(graph)):
        lines = [f"  {edit.describe(node)}: {reason}" for node, reason in faults.items()]
        way_out = unsupported.way_around(graph, faults)
        raise BittrueError("\n".join(["these nodes cannot be compiled:", *lines, way_out]))

    for value, tensor in zip(graph.outputs, builder.outputs, strict=True):
        builder.layer = tensor.name
        view = builder.view(value)
        if tensor.dtype.kind in "iu":
            builder.copy(view, tensor.whole())
        else:
            # A Map makes NaN canonical. Stored values are put in order first, so that callers can have them.
            ordered = builder.arranged(view, tensor.perm) if view.dtype.kind in "iu" else view
            builder.store(Read(ordered), tensor.whole())
    transformers.use_integers(builder.ops)
    return builder


def objections(graph: ir.Graph) -> dict[ir.Node, str]:
    """The nodes that cannot be lowered, in a graph that the import is about to refuse."""
    builder = Builder(graph)
    for value in graph.inputs:
        builder.bind(value, _stand_in(builder, value))
    return _lower_nodes(builder, graph, {})


def _lower_nodes(builder: Builder, graph: ir.Graph, grouped: dict[ir.Node, Rule]) -> dict[ir.Node, str]:
    """Returns the reason for each node that fails. Stand-ins let the nodes after it be tried too."""
    faults = {}
    for node in graph:
        builder.layer = node.name or node.op_type
        try:
            _lower_node(builder, node, grouped.get(node))
        except UnsupportedError as error:
            faults[node] = str(error)
            for value in filter(edit.is_static, node.outputs):
                builder.bind(value, _stand_in(builder, value))
    return faults


def _stand_in(builder: Builder, value: ir.Value) -> View:
    return layout.broadcast(builder.tensor((), dtype=DTYPES.get(value.dtype or 0, FLOAT32)), edit.dims(value))


def _lower_node(builder: Builder, node: ir.Node, rule: Rule | None) -> None:
    rule = rule or (_elementwise if traits_of(node).formula else RULES.get(node.op_type))
    if (
        rule is None
        or node.domain
        or not all(edit.is_static(v) for v in (*node.inputs, node.outputs[0]) if v)
    ):
        raise UnsupportedError("this operator is not supported")
    used = [value for value in node.outputs if value.uses() or value.is_graph_output()]
    if any(0 in edit.dims(value) for value in used):
        raise UnsupportedError("its result is empty")
    result = rule(builder, node)
    if result is None:
        return
    views = dict(zip(node.outputs, [result] if isinstance(result, View) else result, strict=False))
    for value in used:
        if (view := views.get(value)) is None:
            raise UnsupportedError(f"its output {value.name!r} is not supported")
        assert view.shape == edit.dims(value), edit.describe(node)
        builder.bind(value, view)


def _elementwise(b: Builder, node: ir.Node) -> View:
    """The rule for every operator that has a formula in the table of traits."""
    exact = traits_of(node).exact
    for value in filter(None, node.inputs) if exact else node.outputs[:1]:
        refuse_integers(dtype_of(value), exact=exact)
    return b.result(node, expression_of(node, lambda value: read(b.view(value))))


def _port(value: ir.Value) -> Tensor:
    shape = edit.dims(value)
    try:
        dtype = dtype_of(value)
    except UnsupportedError as error:
        advice = "Cast it to float32"
        graph = None if value.is_graph_input() else value.graph
        if graph and (names := unsupported.last_outputs(graph, objections(graph))):
            advice += f", or pass --outputs {shlex.quote(','.join(names))}"
        raise BittrueError(f"{error}, which an input or output cannot have. {advice}") from error
    if 0 in shape:
        raise BittrueError(f"{value.name!r} has the empty shape {shape}. Remove it from the model.")
    return Tensor(value.name or "", dtype, shape, tuple(range(len(shape))))
