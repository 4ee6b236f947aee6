"""Activations, products, norms and embeddings."""

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import attribute, dims, operand
from bittrue.graph.editor import Editor
from bittrue.graph.passes.contrib_ops.rules import FormError, Results, default_domain_rule, number, plus, rule


@rule("BiasGelu", "FastGelu")
def _gelu(editor: Editor, node: ir.Node) -> Results:
    x = plus(editor, node.inputs[0], operand(node, 1))
    return {0: editor.op("Gelu", x, approximate="tanh" if node.op_type == "FastGelu" else "none")}


@rule("QuickGelu")
def _quick_gelu(editor: Editor, node: ir.Node) -> Results:
    x, alpha = node.inputs[0], attribute(node, "alpha", 1.702)
    scaled = x if alpha == 1 else editor.op("Mul", x, number(editor, alpha, x))
    return {0: editor.op("Mul", x, editor.op("Sigmoid", scaled))}


@rule("FusedMatMul")
def _product(editor: Editor, node: ir.Node) -> Results:
    sides = []
    for value, side in zip(node.inputs, "AB", strict=True):
        perm = list(range(len(dims(value))))
        if attribute(node, f"transBatch{side}"):
            perm = [*perm[1:-1], 0, perm[-1]]
        if attribute(node, f"trans{side}"):
            perm[-2:] = perm[-2:][::-1]
        sides.append(value if perm == sorted(perm) else editor.op("Transpose", value, perm=perm))
    result, alpha = editor.op("MatMul", *sides), attribute(node, "alpha", 1.0)
    return {0: result if alpha == 1 else editor.op("Mul", result, number(editor, alpha, node.inputs[0]))}


@rule("FusedGemm")
def _activated_gemm(editor: Editor, node: ir.Node) -> Results:
    given = {name: each.value for name, each in node.attributes.items()}
    own = {name: given.pop(name) for name in ("alpha", "beta", "transA", "transB") if name in given}
    activation = given.pop("activation")
    settings = {name.removeprefix("activation_"): value for name, value in given.items()}
    return {0: editor.op(activation, editor.op("Gemm", *node.inputs, **own), **settings)}


def _rms_norm(
    editor: Editor, x: ir.Value | None, node: ir.Node, weight: int, axis: int, epsilon: float
) -> ir.Value:
    axes = editor.constant(range(len(dims(node.inputs[0])))[axis:], "axes", np.int64)
    mean = editor.op("ReduceMean", editor.op("Mul", x, x), axes)
    least = number(editor, attribute(node, "epsilon", epsilon), node.inputs[0])
    normal = editor.op("Div", x, editor.op("Sqrt", editor.op("Add", mean, least)))
    return editor.op("Mul", normal, node.inputs[weight])


@default_domain_rule("SimplifiedLayerNormalization")
def _simplified_norm(editor: Editor, node: ir.Node) -> Results:
    return {0: _rms_norm(editor, node.inputs[0], node, 1, attribute(node, "axis", -1), 1e-5)}


@rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_norm(editor: Editor, node: ir.Node) -> Results:
    centered = node.op_type == "SkipLayerNormalization"
    total = plus(editor, plus(editor, node.inputs[0], operand(node, 4 if centered else 3)), node.inputs[1])
    if not centered:
        return {0: _rms_norm(editor, total, node, 2, -1, 1e-12), 3: total}
    epsilon = attribute(node, "epsilon", 1e-12)
    return {0: editor.op("LayerNormalization", total, *node.inputs[2:4], epsilon=epsilon), 3: total}


@rule("EmbedLayerNormalization", "QEmbedLayerNormalization")
def _embedding(editor: Editor, node: ir.Node) -> Results:
    """Inputs 2 to 6 are three tables, a weight and a bias. If those are integers, their scales come last."""
    quantized = node.op_type.startswith("Q")
    (batch, length), positions = dims(node.inputs[0]), None if quantized else operand(node, 8)
    if positions is None:
        if length > (limit := dims(node.inputs[3])[0]):
            raise ValueError(f"it has positions for {limit} tokens")
        positions = editor.constant(np.arange(length)[None], "positions", np.int64)

    def real(index: int, indices: ir.Value | None = None) -> ir.Value | None:
        value = node.inputs[index] if indices is None else editor.op("Gather", node.inputs[index], indices)
        if not quantized:
            return value
        scale, zero = node.inputs[index + 6 :: 5]
        if indices is not None:
            return editor.op("DequantizeLinear", value, scale, zero)
        steps = (editor.cast(each, ir.DataType.FLOAT) for each in (value, zero))
        return editor.op("Mul", editor.op("Sub", *steps), scale)  # which folds, as a norm's constants must

    total = plus(editor, real(2, node.inputs[0]), real(3, positions))
    if (segments := operand(node, 1)) is not None:
        total = plus(editor, total, real(4, segments))
    affine = [real(index) for index in (5, 6)]
    result = editor.op("LayerNormalization", total, *affine, epsilon=attribute(node, "epsilon", 1e-12))
    if (mask := operand(node, 7)) is None:
        return {0: result, 1: editor.constant(np.zeros(batch), "lengths", np.int32), 2: total}
    lengths = editor.op("ReduceSum", mask, editor.constant([1], "axes", np.int64), keepdims=0)
    return {0: result, 1: lengths, 2: total}


@rule("RotaryEmbedding")
def _rotary(editor: Editor, node: ir.Node) -> Results:
    """As the standard operator of opset 23, which the sweep then replaces by its definition."""
    x, positions, cosines, sines = node.inputs
    if attribute(node, "is_packed_batching") or attribute(node, "scale", 1.0) != 1:
        raise FormError("it has packed batches or a scale")
    shape, turned = dims(x), attribute(node, "rotary_embedding_dim", 0)
    rows, width = dims(cosines)
    heads = attribute(node, "num_heads") or shape[-1] // (2 * width)
    if len(dims(positions)) < 2:  # the first of a run. Looking it up checks it, and bounds the sum.
        first = editor.op("Gather", editor.ints(np.arange(rows)), positions)
        positions = editor.op("Add", first, editor.ints(np.tile(np.arange(shape[-2]), (shape[0], 1))))
    if turned and turned != 2 * width:  # ONNX Runtime reads a wider cache as rows of the width that it needs
        used = editor.ints([0]), editor.ints([rows * turned // 2])
        cosines, sines = (
            editor.reshape(
                editor.op("Slice", editor.op("Reshape", cache, editor.ints([-1])), *used), (rows, -1)
            )
            for cache in (cosines, sines)
        )
    settings = {"interleaved": attribute(node, "interleaved", 0), "rotary_embedding_dim": turned}
    if len(shape) == 3:
        settings["num_heads"] = heads
    inputs, stem = [x, cosines, sines, positions], f"{node.name}>RotaryEmbedding"
    return {0: editor.node("RotaryEmbedding", inputs, settings, stem, version=23).outputs[0]}
