"""The forms of attention that keep no cache."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import attribute, dims, operand
from bittrue.graph.editor import Editor
from bittrue.graph.passes.contrib_ops.integers import dequantized
from bittrue.graph.passes.contrib_ops.rules import FormError, Results, number, plus, rule

Sized = tuple[ir.Value, Sequence[int]]  # a tensor that the sweep has yet to meet, and its shape


@rule("Attention")
def _projecting(editor: Editor, node: ir.Node) -> Results:
    x, weights, bias, mask, past, term = (operand(node, index) for index in range(6))
    widths = attribute(node, "qkv_hidden_sizes") or [dims(weights)[1] // 3] * 3
    parts = zip(_parts(editor, weights, widths), _parts(editor, bias, widths), widths, strict=True)
    qkv = [(plus(editor, editor.op("MatMul", x, w), b), (*dims(x)[:2], width)) for w, b, width in parts]
    return _attend(editor, node, qkv, mask, term, past, like=x)


@rule("QAttention")
def _quantized(editor: Editor, node: ir.Node) -> Results:
    x, weights, bias, x_scale, w_scale, mask, x_zero, w_zero, past = (operand(node, i) for i in range(9))
    sides = dequantized(editor, x, x_scale, x_zero), dequantized(editor, weights, w_scale, w_zero)
    merged, width = plus(editor, editor.op("MatMul", *sides), bias), dims(weights)[1] // 3
    qkv = [(part, (*dims(x)[:2], width)) for part in _parts(editor, merged, [width] * 3) if part]
    return _attend(editor, node, qkv, mask, None, past, like=bias)


@rule("MultiHeadAttention")
def _projected(editor: Editor, node: ir.Node) -> Results:
    q, k, v, bias, mask, term, past = (operand(node, index) for index in range(7))
    if k is None or v is None or len(dims(q)) != 3:
        raise FormError("its queries, keys and values are packed together")
    widths = [dims(x)[-1] * (1 if len(dims(x)) == 3 else dims(x)[1]) for x in (q, k, v)]
    parts = zip((q, k, v), _parts(editor, bias, widths), strict=True)
    qkv = [(plus(editor, x, b if len(dims(x)) == 3 else None), dims(x)) for x, b in parts]
    return _attend(editor, node, qkv, mask, term, past, like=q)


def _parts(editor: Editor, value: ir.Value | None, widths: Sequence[int]) -> list[ir.Value | None]:
    """Along the last axis."""
    spans = itertools.pairwise(itertools.accumulate(widths, initial=0))
    return [
        value and editor.op("Slice", value, *(editor.constant([n], "bound", np.int64) for n in (*span, -1)))
        for span in spans
    ]


def _attend(
    editor: Editor,
    node: ir.Node,
    qkv: Sequence[Sized],
    mask: ir.Value | None,
    term: ir.Value | None,
    past: ir.Value | None,
    like: ir.Value | None,
) -> Results:
    """Each of `qkv` is (batch, tokens, all heads), or has its heads apart already."""
    if past is not None or attribute(node, "do_rotary"):
        raise FormError("it keeps a cache or turns its own keys; optimize the model without that fusion")
    heads = attribute(node, "num_heads")
    q, k, v = (
        value
        if len(shape) == 4
        else editor.op("Transpose", editor.reshape(value, (*shape[:2], heads, -1)), perm=[0, 2, 1, 3])
        for value, shape in qkv
    )
    (batch, queries, width), keys = qkv[0][1], qkv[1][1][-2]
    scale = attribute(node, "scale") or 1 / math.sqrt(width // heads)
    scores = editor.op("MatMul", q, editor.op("Transpose", k, perm=[0, 1, 3, 2]))
    scores = plus(editor, editor.op("Mul", scores, number(editor, scale, like)), term)
    if mask is not None:
        fill = number(editor, attribute(node, "mask_filter_value", -10000.0), like)
        hidden = editor.op("Where", _kept(editor, mask, batch, keys), number(editor, 0, like), fill)
        scores = editor.op("Add", scores, hidden)
    if attribute(node, "unidirectional"):
        editor.reserve(queries * keys, node)
        seen = np.tri(queries, keys, dtype=bool)
        seen[-1] = True  # the last query, or an only one, comes after every key
        earlier = editor.constant(seen, "earlier")
        scores = editor.op("Where", earlier, scores, number(editor, -np.inf, like))
    result = editor.op("MatMul", editor.op("Softmax", scores, axis=-1), v)
    return {0: editor.reshape(editor.op("Transpose", result, perm=[0, 2, 1, 3]), (batch, queries, -1))}


def _kept(editor: Editor, mask: ir.Value, batch: int, keys: int) -> ir.Value:
    """Which keys count, from flags, or from each sample's end and perhaps its start."""
    shape, floats = dims(mask), editor.cast(mask, ir.DataType.FLOAT)
    if len(shape) in (2, 3):
        flags = editor.reshape(floats, (shape[0], 1, -1, keys))
        return editor.op("Greater", flags, editor.constant(0, "zero", np.float32))
    if shape not in ((batch,), (2 * batch,)):
        raise FormError(f"its mask has the shape {list(shape)}")
    places = editor.constant(np.arange(keys), "places", np.float32)
    end, *start = (
        editor.reshape(part, (batch, 1, 1, 1))
        for part in _parts(editor, floats, [batch] * (shape[0] // batch))
        if part
    )
    before = editor.op("Less", places, end)
    return editor.op("And", before, editor.op("GreaterOrEqual", places, start[0])) if start else before
