"""Merges operators so that fewer tensors reach memory. No rounding to a narrower type comes or goes.

An elementwise operator arrives here as its formula in graph/traits.py, which also defines a Conv's epilogue.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.compiler import formula, layout
from bittrue.compiler.activations import activation_of, slopes_of
from bittrue.compiler.formula import Read
from bittrue.compiler.op_graph import OpGraph
from bittrue.compiler.row_fusion import finish_resize, store_in_any_layout
from bittrue.compiler.shortcuts import take_shortcuts
from bittrue.graph.expressions import Call, Expression, Floats, Number, evaluate, parts_of
from bittrue.graph.traits import Epilogue
from bittrue.program.ops import (
    CONV_ACTIVATIONS,
    DENSE_ACTIVATIONS,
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
        merge_transposed,
        transpose_in_place,
    ):
        graph.rewrite(rule)
    graph.rewrite(tabulate, forwards=True)
    graph.rewrite(attach_table)
    take_shortcuts(graph)
    return graph.ops


def merge_maps(graph: OpGraph, op: Op) -> bool:
    """A float that passes from one Map to the next need not leave the cache."""
    return isinstance(op, Map) and any(_merge(graph, op, op, view) for view in op.inputs)


def merge_transposed(graph: OpGraph, op: Op) -> bool:
    """Likewise if the second Map reads nothing else, but in another order. The two take the first's."""
    if not isinstance(op, Map) or (view := _only_input(op)) is None or layout.is_whole(view):
        return False
    order = layout.order(view)
    turned = replace(op, out=op.out.transpose(order), inputs=[x.transpose(order) for x in op.inputs])
    return _merge(graph, op, turned, view.transpose(order))


def _merge(graph: OpGraph, old: Map, op: Map, view: View) -> bool:
    source = graph.private_writer(view, op) if view.dtype == FLOAT32 else None
    if not isinstance(source, Map) or not source.out.is_dense:
        return False
    inputs = [layout.reshaped(x, view.shape) for x in source.inputs]
    known = {was: formula.read(new) for was, new in zip(source.inputs, inputs, strict=True) if new}
    if not all(inputs):
        return False
    expression = formula.from_map(op, {view: formula.from_map(source, known)})
    if not formula.fits(expression):
        return False
    graph.replace(source)
    graph.replace(old, formula.to_map(op.name if op.steps else source.name, op.out, expression))
    return True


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
    """Before it rounds, a Conv can also apply an activation and a gain, and then add a residual."""
    if not isinstance(op, Map) or op.out.dtype not in (UINT8, INT16):
        return False
    whole = formula.from_map(op)
    epilogue = Epilogue.of(whole)
    ways: list[tuple[Expression, View | None, float, float]] = [(whole, None, -np.inf, np.inf)]
    for term, other in zip(epilogue.terms, epilogue.terms[::-1], strict=True):
        if epilogue.low <= epilogue.high and (len(epilogue.terms) == 1 or isinstance(other, Read)):
            addend = other.view if isinstance(other, Read) and len(epilogue.terms) > 1 else None
            ways.append((term, addend, epilogue.low, epilogue.high))
    for term, addend, low, high in ways:
        views = [x.view for x in parts_of(term) if isinstance(x, Read) and x.view.tensor.data is None]
        conv = _bare_conv(graph, views[0], op) if len(views) == 1 and addend not in views else None
        if conv is None or (activated := _bent(conv, term) or _curved(conv, term)) is None:
            continue
        out, residual = _as_pixels(op.out, conv), addend and _as_pixels(addend, conv)
        if not out or bool(residual) != bool(addend):
            continue
        if term is whole and activated.gain is not None and not activated.gain.values().any():  # a ReLU
            activated, low = replace(activated, activation=Activation.NONE, gain=None), 0
        graph.replace(conv)
        graph.replace(op, _storing_as(replace(activated, residual=residual, low=low, high=high), out))
        return True
    return False


def _bent(conv: Conv, term: Expression) -> Conv | None:
    """The Conv with `term` of its result, if that is a leaky ReLU with a positive gain, or only a gain."""
    leaves = [x for x in parts_of(term) if isinstance(x, Read) and x.view.tensor.data is not None]
    constants: dict[Expression, Floats] = {
        x: own for x in leaves if (own := _by_channel(x, conv)) is not None
    }
    if len(constants) < len(leaves) or (slopes := slopes_of(term, constants)) is None:
        return None
    under, over = (np.broadcast_to(slope, conv.out.shape[3]) for slope in slopes)
    if np.array_equal(under, over):
        return _scaled(conv, lambda values: values * over)
    if (over <= 0).any():
        return None
    leaky = replace(conv, activation=Activation.LEAKY_RELU, gain=constant(under / over))
    return _scaled(leaky, lambda values: values * over)


def _curved(conv: Conv, term: Expression) -> Conv | None:
    """Likewise for one of the other activations, and any gain."""
    for core, factor in _factorings(term):
        if (found := activation_of(core, CONV_ACTIVATIONS)) and (
            gain := _by_channel(factor, conv)
        ) is not None:
            return replace(conv, activation=found[0], gain=constant(gain))
    return None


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
                kinds = (Activation.RELU,) if dense.least else DENSE_ACTIVATIONS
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


def transpose_in_place(graph: OpGraph, op: Op) -> bool:
    """Maps and copies that fill a tensor which is only transposed can each write their part of the result."""
    if not isinstance(op, Map) or op.steps or op.inputs[0].dtype != FLOAT32:
        return False
    order = layout.order(op.inputs[0])
    source, target = op.inputs[0].transpose(order), op.out.transpose(order)
    writers = graph.private_writers(source, replace(op, inputs=[source]))
    outs = [layout.rebased(writer.out, source, target) for writer in writers]
    if not writers or not all(outs) or not all(isinstance(writer, Map | Copy) for writer in writers):
        return False
    for writer, out in zip(writers, filter(None, outs), strict=True):
        moved = Map(writer.name, out, None, [writer.x]) if isinstance(writer, Copy) else writer
        graph.replace(writer, replace(moved, out=out))
    graph.replace(op)
    return True


def tabulate(graph: OpGraph, op: Op) -> bool:
    """Any function from one byte to one byte is a table, even if it reads other tables of that byte."""
    if not isinstance(op, Map | Table) or op.out.dtype.itemsize != 1:
        return False
    reads = [op.x] if isinstance(op, Table) else [x for x in op.inputs if isinstance(formula.read(x), Read)]
    if not reads or any(x.dtype.itemsize != 1 for x in reads):
        return False
    traced = {x: _looked_up(graph, x) for x in reads}
    x, _ = traced[reads[0]]
    if any(_stored(root) != _stored(x) for root, _ in traced.values()) or (
        isinstance(op, Table) and x == op.x
    ):
        return False
    if isinstance(op, Table):
        entries = op.table.values()[traced[op.x][1].view(np.uint8)]
    else:
        known: dict[Expression, Floats] = {
            Read(view): (stored.astype(np.float32) - view.zero_point) * np.float32(view.scale)
            for view, (_, stored) in traced.items()
        }
        values = evaluate(formula.from_map(op), known[Read(reads[0])], known)
        with np.errstate(over="ignore"):
            steps = np.rint(np.nan_to_num(values / np.float32(op.out.scale))) + op.out.zero_point
        entries = steps.clip(np.iinfo(op.out.dtype).min, np.iinfo(op.out.dtype).max)
    graph.replace(op, Table(op.name, op.out, x, constant(entries, op.out.dtype)))
    for view in reads:
        graph.drop_unread(view.tensor)
    return True


def _looked_up(graph: OpGraph, view: View) -> tuple[View, NDArray[Any]]:
    """What a Table made these bytes of, or else themselves, and what each of those 256 has become."""
    table, *others = graph.writers[view.tensor] or [None]
    whole = isinstance(table, Table) and not others and layout.is_whole(view) and layout.is_whole(table.out)
    if whole and isinstance(table, Table) and (source := layout.reshaped(table.x, view.shape)):
        return source, table.table.values()
    return view, np.arange(256, dtype=np.uint8).view(view.dtype)


def _stored(view: View) -> View:
    return replace(layout.squeezed(view), scale=1.0, zero_point=0)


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
    found: list[tuple[Expression, Expression]] = [(term, Number(1))]
    if isinstance(term, Call) and term.function == Function.MUL:
        found += [(term.first, term.second), (term.second, term.first)]
    elif isinstance(term, Call) and term.function == Function.DIV:
        found.append((term.first, 1 / term.second))
    if len(found) > 1:  # a gain of the quantizer's, and then a scale for each channel
        found += [(core, inner * found[1][1]) for core, inner in _factorings(found[1][0])[1:2]]
    return found


def _by_channel(factor: Expression, conv: Conv) -> Floats | None:
    """`factor` for each of the Conv's channels, if it is a constant that varies with nothing else."""
    channels, known = conv.out.shape[3], dict[Expression, Floats]()
    for part in parts_of(factor):
        if not isinstance(part, Read):
            continue
        if part.view.tensor.data is None or part.view.dtype != FLOAT32:
            return None
        values = part.view.values().reshape(-1, channels)
        if not (values == values[0]).all():
            return None
        known[part] = values[0]
    return evaluate(factor, np.zeros(channels, np.float32), known)


def _scaled(conv: Conv, by: Callable[[Floats], Floats]) -> Conv:
    with np.errstate(over="ignore"):
        offset = conv.offset and constant(by(conv.offset.values()))
        return replace(conv, multiplier=constant(by(conv.multiplier.values())), offset=offset)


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
        if conv.gain and conv.activation != Activation.LEAKY_RELU:
            conv = replace(conv, gain=constant(conv.gain.values() / scale))
        else:
            conv = _scaled(conv, lambda values: values / scale)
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
