"""Fusion rules for the operators that work along an axis."""

from dataclasses import replace

from bittrue.compiler import layout
from bittrue.compiler.op_graph import OpGraph
from bittrue.program.ops import Attention, Copy, Map, Op, Reduce, Reduction, Resize, Softmax, Then
from bittrue.program.tensors import FLOAT32, INT64


def finish_resize(graph: OpGraph, op: Op) -> bool:
    """A Resize can take each pixel's Softmax or ArgMax, so that its large result never reaches memory."""
    if isinstance(op, Softmax):
        then, out = Then.LOG_SOFTMAX if op.logarithm else Then.SOFTMAX, op.out.transpose((0, 2, 1))
    elif isinstance(op, Reduce) and op.reduction == Reduction.ARGMAX:
        then, out = Then.ARGMAX, layout.repeated(op.out, 2, 1)
    else:
        return False
    resize = graph.private_writer(op.x, op) if op.x.dtype == FLOAT32 else None
    if not isinstance(resize, Resize) or resize.then or op.x.shape[1] != resize.x.shape[3]:
        return False
    pixels = layout.reshaped(op.x.transpose((0, 2, 1)), resize.out.shape)
    target = layout.reshaped(out, (*resize.out.shape[:3], out.shape[2]))
    if pixels is None or target is None or layout.squeezed(pixels) != layout.squeezed(resize.out):
        return False
    graph.replace(resize)
    graph.replace(op, replace(resize, out=target, then=then))
    return True


def store_in_any_layout(graph: OpGraph, op: Op) -> bool:
    """These hold a tile in cache, so they transpose or convert their result as they store it."""
    if isinstance(op, Copy):
        source = op.x
    elif isinstance(op, Map) and not op.steps:
        source = op.inputs[0]
    else:
        return False
    move = Copy(op.name, *(view.transpose(layout.order(source)) for view in (op.out, source)))
    writer = graph.private_writer(move.x, move)
    if not isinstance(writer, Softmax | Resize | Reduce | Attention) or not _is_unrounded(writer):
        return False
    order = layout.order(writer.out)
    written = writer.out.transpose(order)
    target = layout.reshaped(move.out, written.shape) if layout.is_whole(written) else None
    if target is None:
        return False
    target = target.transpose([order.index(axis) for axis in range(len(order))])
    if isinstance(op, Copy):
        target = replace(target, scale=writer.out.scale, zero_point=writer.out.zero_point)
    graph.replace(writer, replace(writer, out=target))
    graph.replace(op)
    return True


def _is_unrounded(op: Op) -> bool:
    if isinstance(op, Reduce):
        return op.reduction == Reduction.ARGMAX and op.out.dtype == INT64
    return op.out.dtype == (INT64 if isinstance(op, Resize) and op.then == Then.ARGMAX else FLOAT32)
