"""A product of integers, times the two scales, becomes a product of two DequantizeLinear.

That is how a dynamically quantized file writes each layer, after a DynamicQuantizeLinear of its input.
"""

import math

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import attribute, constant, dims, operand, producer, sole_consumer
from bittrue.graph.editor import Editor
from bittrue.graph.passes.contrib_ops.rules import FormError, Results, default_domain_rule, plus, rule


def dequantized(
    editor: Editor, values: ir.Value | None, scale: ir.Value | None, zero: ir.Value | None, axis: int = -1
) -> ir.Value:
    """The scale and the zero point each have one value, or one for each index along `axis`."""
    count = max(math.prod(dims(each)) for each in (scale, zero) if each is not None)
    if count > 1 and (constant(values) is None or dims(values)[axis] != count):
        raise FormError("only its weights can have several scales, one for each output")

    def spread(value: ir.Value) -> ir.Value:
        if count == 1:
            return editor.reshape(value, ()) if dims(value) else value
        return editor.op("Expand", editor.reshape(value, [-1]), editor.constant([count], "count", "int64"))

    return editor.op("DequantizeLinear", values, *(spread(each) for each in (scale, zero) if each), axis=axis)


@default_domain_rule("MatMulInteger", "ConvInteger")
def _integer_layer(editor: Editor, node: ir.Node) -> Results:
    x, weights, x_zero, w_zero = (operand(node, index) for index in range(4))
    cast = sole_consumer(node.outputs[0])
    mul = sole_consumer(cast.outputs[0]) if cast and cast.op_type == "Cast" else None
    if cast is None or mul is None or mul.op_type != "Mul" or attribute(cast, "to") != ir.DataType.FLOAT:
        raise FormError("its sums are not cast to float32 and scaled")
    x_scale, w_scale = _scales(editor, x, next(v for v in mul.inputs if v is not cast.outputs[0]))
    is_conv = node.op_type == "ConvInteger"
    if is_conv and math.prod(dims(w_scale)) > 1 and dims(w_scale)[-1] > 1:
        raise FormError("its scales run along the pixels")
    sides = (
        dequantized(editor, x, x_scale, x_zero),
        dequantized(editor, weights, w_scale, w_zero, -1 + is_conv),
    )
    editor.absorb(node, cast)
    editor.absorb(node, mul)
    return {
        0: editor.node("Conv" if is_conv else "MatMul", sides, node.attributes, str(node.name)).outputs[0]
    }


def _scales(editor: Editor, x: ir.Value | None, both: ir.Value | None) -> tuple[ir.Value, ir.Value]:
    """That of the input, and that of the weights."""
    if both is not None and constant(both) is not None:
        return editor.constant(1, "scale", "float32"), both
    product, rounding = producer(both, "Mul"), producer(x, "DynamicQuantizeLinear")
    if product and rounding and (own := rounding.outputs[1]) in product.inputs:
        other = product.inputs[product.inputs[0] is own]
        if other is not None and other.shape is not None:
            return own, other
    raise FormError("its scale is neither a constant nor that of a DynamicQuantizeLinear times another")


@rule("MatMulIntegerToFloat")
def _scaled_product(editor: Editor, node: ir.Node) -> Results:
    x, weights, x_scale, w_scale, x_zero, w_zero, bias = (operand(node, index) for index in range(7))
    sides = dequantized(editor, x, x_scale, x_zero), dequantized(editor, weights, w_scale, w_zero)
    return {0: plus(editor, editor.op("MatMul", *sides), bias)}


@rule("DynamicQuantizeMatMul")
def _rounding_product(editor: Editor, node: ir.Node) -> Results:
    x, weights, scale, zero, bias = (operand(node, index) for index in range(5))
    rounding = editor.node("DynamicQuantizeLinear", [x], {}, f"{node.name}>round", outputs=3)
    rounded = editor.op("DequantizeLinear", *rounding.outputs)
    return {0: plus(editor, editor.op("MatMul", rounded, dequantized(editor, weights, scale, zero)), bias)}


@rule("DynamicQuantizeLSTM")
def _recurrent(editor: Editor, node: ir.Node) -> Results:
    """An LSTM with the same integers. Its input and its state keep more bits than in ONNX Runtime."""
    inputs = list(node.inputs[:8])
    for index in (1, 2):
        values, scale, zero = (constant(node.inputs[at]) for at in (index, 6 + 2 * index, 7 + 2 * index))
        if values is None or scale is None or zero is None:
            raise FormError("its weights, scales and zero points must be constant")
        ways, terms, rows = values.shape
        by_row = (np.broadcast_to(each.reshape(ways, -1, 1), (ways, rows, 1)) for each in (scale, zero))
        parts = (editor.constant(each, f"{node.name}.weight") for each in (values.swapaxes(1, 2), *by_row))
        inputs[index] = editor.op("DequantizeLinear", *parts, axis=2, block_size=terms)
    layer = editor.node("LSTM", inputs, node.attributes, str(node.name), outputs=len(node.outputs))
    return dict(enumerate(layer.outputs))
