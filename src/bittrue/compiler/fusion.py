"""Merges operators so that fewer tensors reach memory. No rounding to a narrower type comes or goes.

An elementwise operator arrives here as its formula in graph/traits.py, which also defines a Conv's epilogue.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from bittrue.compiler import formula, layout
from bittrue.compiler.activations import activation_of
from bittrue.compiler.formula import Read
from bittrue.compiler.op_graph import OpGraph
from bittrue.compiler.row_fusion import finish_resize, store_in_any_layout
from bittrue.graph.expressions import Call, Expression, Number, evaluate
from bittrue.graph.traits import Epilogue
from bittrue.program.ops import (
    Activation,
    Conv,
    Copy,
    Dense,
    Function,
    Gather,
    Lerp,
    Map,
    Op,
    Pick,
    Pool,
    Scatter,
    Table,
)
from bittrue.program.tensors import FLOAT32, INT16, UINT8, Tensor, View, constant


def fuse(ops: Iterable[Op], ports: Collection[Tensor]) -> list[Op]:
    graph = OpGraph(ops, ports)
    for rule in (
        merge_maps,
        narrow_before_copy,
        fuse_conv_epilogue,
        fuse_conv_activation,
        fuse_dense_epilogue,
        finish_resize,
        write_in_place,
        store_in_any_layout,
        tabulate,
        attach_table,
    ):
        graph.rewrite(rule)
    return graph.ops


def merge_maps(graph: OpGraph, op: Op) -> bool:
    """A float that passes from one Map to the next need not leave the cache."""
    if not isinstance(op, Map):
        return False
    for view in op.inputs:
        source = graph.private_writer(view, op) if view.dtype == FLOAT32 else None
        if not isinstance(source, Map):
            continue
        inputs = [layout.reshaped(x, view.shape) for x in source.inputs]
        known = {old: formula.read(new) for old, new in zip(source.inputs, inputs, strict=True) if new}
        if not all(inputs):
            continue
        expression = formula.from_map(op, {view: formula.from_map(source, known)})
        if formula.fits(expression):
            graph.replace(source)
            graph.replace(op, formula.to_map(op.name if op.steps else source.name, op.out, expression))
            return True
    return False


def narrow_before_copy(graph: OpGraph, op: Op) -> bool:
    """Quantizing before a shuffle moves fewer bytes, and brings the rounding next to its Conv."""
    if not isinstance(op, Map) or op.out.dtype.itemsize >= 4 or (view := _only_input(op)) is None:
        return False
    copy = graph.private_writer(view, op) if view.dtype == FLOAT32 else None
    if not isinstance(copy, Copy) or copy.x.size < copy.x.tensor.size:
        return False
    if (out := layout.reshaped(op.out, copy.x.shape)) is None:
        return False
    wide = copy.x.tensor
    narrow = Tensor(
        f"{op.out.tensor.name}/unshuffled", out.dtype, wide.shape, wide.perm, out.scale, out.zero_point
    )
    source, target = (tensor.whole().transpose(tensor.perm) for tensor in (wide, narrow))
    graph.replace(copy, formula.to_map(op.name, target, formula.from_map(op, {view: Read(source)})))
    graph.replace(
        op, Copy(copy.name, out, replace(copy.x, tensor=narrow, scale=out.scale, zero_point=out.zero_point))
    )
    return True


def fuse_conv_epilogue(graph: OpGraph, op: Op) -> bool:
    """A Conv can add a residual, clamp and round while its sums are still in cache."""
    if not isinstance(op, Map) or not (epilogue := Epilogue.of(formula.from_map(op))).suits_conv:
        return False
    views = [term.view for term in epilogue.terms if isinstance(term, Read)]
    for view in views:
        if (conv := _bare_conv(graph, view, op)) is None:
            continue
        out, *others = (_as_pixels(x, conv) for x in (op.out, *(x for x in views if x != view)))
        if out and all(others):
            fused = replace(
                conv, residual=others[0] if others else None, low=epilogue.low, high=epilogue.high
            )
            graph.replace(conv)
            graph.replace(op, _storing_as(fused, out))
            return True
    return False


def fuse_conv_activation(graph: OpGraph, op: Op) -> bool:
    """Before it rounds, a Conv can also do activation(sum) * gain + residual."""
    if not isinstance(op, Map) or op.out.dtype not in (UINT8, INT16):
        return False
    epilogue = Epilogue.of(formula.from_map(op))
    for index, term in enumerate(epilogue.terms):
        others = [x.view for x in epilogue.terms[:index] + epilogue.terms[index + 1 :] if isinstance(x, Read)]
        if len(others) + 1 != len(epilogue.terms) or not epilogue.low <= epilogue.high:
            continue
        for core, factor in _factorings(term):
            kind, argument = activation_of(core) or (None, None)
            if kind is None or not isinstance(argument, Read) or argument.view in others:
                continue
            conv = _bare_conv(graph, argument.view, op)
            if conv is None or (gain := _by_channel(factor, conv)) is None:
                continue
            out, *residuals = (_as_pixels(x, conv) for x in (op.out, *others))
            if out and all(residuals):
                activated = replace(conv, activation=kind, gain=gain, low=epilogue.low, high=epilogue.high)
                activated.residual = residuals[0] if residuals else None
                graph.replace(conv)
                graph.replace(op, _storing_as(activated, out))
                return True
    return False


def fuse_dense_epilogue(graph: OpGraph, op: Op) -> bool:
    """A Dense can do activation(sum) + residual, or either."""
    if not isinstance(op, Map) or op.out.dtype != FLOAT32:
        return False
    whole = formula.from_map(op)
    ways: list[tuple[Expression, View | None]] = [(whole, None)]
    if isinstance(whole, Call) and whole.function == Function.ADD:
        pairs = ((whole.first, whole.second), (whole.second, whole.first))
        ways += [(term, x.view) for term, x in pairs if isinstance(x, Read) and x.view.dtype == FLOAT32]
    for term, addend in ways:
        for view in op.inputs:
            dense = graph.private_writer(view, op) if view != addend else None
            if not isinstance(dense, Dense) or dense.residual or not layout.is_whole(dense.out):
                continue
            kind, argument = (dense.activation, term)
            if not (dense.activation or isinstance(term, Read)):
                # A dynamically quantized file's coarse steps would magnify an approximate activation.
                kinds = [Activation.RELU] if dense.least else [*Activation]
                kind, argument = activation_of(term, kinds) or (kind, term)
            out, residual = _as_pixels(op.out, dense), addend and _as_pixels(addend, dense)
            if argument == Read(view) and out and bool(residual) == bool(addend):
                graph.replace(dense)
                graph.replace(op, replace(dense, out=out, activation=kind, residual=residual))
                return True
    return False


def write_in_place(graph: OpGraph, op: Op) -> bool:
    """An operator whose result is only copied or converted can write the final form itself."""
    if isinstance(op, Map) and not op.steps and op.inputs[0].dtype == FLOAT32:
        source, converts = op.inputs[0], True
    elif isinstance(op, Copy):
        source, converts = op.x, False
    else:
        return False
    writers = graph.private_writers(source, op)
    moved = [_redirected(writer, op.out, converts) for writer in writers]
    if not writers or not all(moved):
        return False
    for writer, new in zip(writers, filter(None, moved), strict=True):
        graph.replace(writer, new)
    graph.replace(op)
    return True


def tabulate(graph: OpGraph, op: Op) -> bool:
    """Any function from one byte to one byte is a table."""
    if (
        not isinstance(op, Map)
        or (x := _only_input(op)) is None
        or x.dtype.itemsize + op.out.dtype.itemsize != 2
    ):
        return False
    stored = np.arange(256, dtype=np.uint8).view(x.dtype)
    values = evaluate(formula.from_map(op), (stored.astype(np.float32) - x.zero_point) * np.float32(x.scale))
    with np.errstate(over="ignore"):
        steps = np.rint(np.nan_to_num(values / np.float32(op.out.scale))) + op.out.zero_point
    limits = np.iinfo(op.out.dtype)
    graph.replace(op, Table(op.name, op.out, x, constant(steps.clip(limits.min, limits.max), op.out.dtype)))
    return True


def attach_table(graph: OpGraph, op: Op) -> bool:
    """A Conv can look its bytes up before it stores them."""
    if not isinstance(op, Table) or op.x.dtype != UINT8 or op.out.dtype != UINT8:
        return False
    conv = graph.private_writer(op.x, op)
    if not isinstance(conv, Conv) or conv.table or (out := _as_pixels(op.out, conv)) is None:
        return False
    out = replace(out, scale=conv.out.scale, zero_point=conv.out.zero_point)
    graph.replace(conv, replace(conv, out=out, table=op.table))
    graph.replace(op)
    return True


def _bare_conv(graph: OpGraph, view: View, reader: Op) -> Conv | None:
    """The Conv whose scaled sums `view` holds, for `reader` alone."""
    conv = graph.private_writer(view, reader) if view.dtype == FLOAT32 else None
    if not isinstance(conv, Conv) or conv.residual or (conv.low, conv.high) != (-np.inf, np.inf):
        return None
    return conv


def _factorings(term: Expression) -> list[tuple[Expression, Expression]]:
    if isinstance(term, Call) and term.function == Function.MUL:
        return [(term, Number(1)), (term.first, term.second), (term.second, term.first)]
    return [(term, Number(1))]


def _by_channel(factor: Expression, conv: Conv) -> View | None:
    """`factor` for each of the Conv's channels, if it is a constant that varies with nothing else."""
    if isinstance(factor, Number):
        return constant(np.full(conv.out.shape[3], factor.value), FLOAT32)
    if not isinstance(factor, Read) or factor.view.tensor.data is None or factor.view.dtype != FLOAT32:
        return None
    values = factor.view.values().reshape(-1, conv.out.shape[3])
    return constant(values[0]) if (values == values[0]).all() else None


def _only_input(op: Map) -> View | None:
    views = {view for view in op.inputs if isinstance(formula.read(view), Read)}
    return views.pop() if len(views) == 1 else None


def _as_pixels(view: View, op: Op) -> View | None:
    pixels = layout.reshaped(view, op.out.shape)
    return pixels if pixels and layout.has_even_rows(pixels) else None


def _storing_as(conv: Conv, out: View) -> Conv:
    """A float32 Conv that stores to `out`, whose scale it divides by ahead of time."""
    scale = np.float32(out.scale)

    def divided(value: float) -> float:
        return float(np.float32(value) / scale)

    with np.errstate(over="ignore"):
        if conv.gain:
            conv = replace(conv, gain=constant(conv.gain.values() / scale))
        else:
            offset = conv.offset and constant(conv.offset.values() / scale)
            conv = replace(conv, multiplier=constant(conv.multiplier.values() / scale), offset=offset)
        return replace(
            conv,
            out=out,
            residual=conv.residual and replace(conv.residual, scale=divided(conv.residual.scale)),
            low=divided(conv.low),
            high=divided(conv.high),
        )


def _redirected(writer: Op, target: View, converts: bool) -> Op | None:
    """`writer`, storing to its part of `target`, which holds the same elements as its tensor."""
    if target.is_dense:
        out: View | None = replace(writer.out, tensor=target.tensor, offset=target.offset + writer.out.offset)
    else:
        out = layout.reshaped(target, writer.out.shape) if layout.is_whole(writer.out) else None
    if out is None or (isinstance(writer, Conv | Pool) and not layout.has_even_rows(out)):
        return None
    if (isinstance(writer, Gather | Lerp | Scatter) and not out.is_dense) or (
        isinstance(writer, Gather | Pick | Scatter) and converts
    ):
        return None
    if not converts:
        return replace(writer, out=replace(out, scale=writer.out.scale, zero_point=writer.out.zero_point))
    out = replace(out, scale=target.scale, zero_point=target.zero_point)
    if isinstance(writer, Copy):
        return Map(writer.name, out, None, [writer.x])
    return _storing_as(writer, out) if isinstance(writer, Conv) else replace(writer, out=out)
