"""Every product with a constant float matrix becomes Gemm(x, weights[outputs, inputs], bias[outputs])."""

import math

import numpy as np
import onnx_ir as ir

from bittrue.graph.edit import Array, attribute, constant, dims, is_matrix, operand, per_channel
from bittrue.graph.editor import Editor
from bittrue.graph.passes.fold_affine import absorb_affine


def make_gemms(editor: Editor) -> None:
    for node in editor.graph:
        weights = constant(node.inputs[1]) if node.op_type in ("Gemm", "MatMul") else None
        if weights is None or not is_matrix(weights) or weights.dtype != np.float32:
            continue
        if node.op_type == "MatMul":
            _from_matmul(editor, node, weights.reshape(weights.shape[-2:]))
        elif not _is_plain(node):
            _from_gemm(editor, node, weights)


def _is_plain(node: ir.Node) -> bool:
    bias = operand(node, 2)
    defaults = {"transA": 0, "transB": 0, "alpha": 1, "beta": 1}
    return [attribute(node, name, default) for name, default in defaults.items()] == [0, 1, 1, 1] and (
        bias is None or (bias.const_value is not None and dims(bias) == dims(node.outputs[0])[1:])
    )


def _from_matmul(editor: Editor, node: ir.Node, weights: Array) -> None:
    rows, shape = node.inputs[0], dims(node.outputs[0])
    assert rows is not None
    editor.reserve(weights.nbytes, node)
    # The bias and any scale have to go in now: afterwards a Reshape may stand between them and the Gemm.
    scale, bias = absorb_affine(editor, node, None, axis=len(shape) - 1) or (np.ones(1), None)
    if (scale != 1).any():
        weights = np.multiply(weights, scale, out=np.empty_like(weights))
    operands = [editor.constant(weights.T, f"{node.name}.weight")]
    if bias is not None:
        operands.append(editor.constant(bias, f"{node.name}.bias", np.float32))
    editor.after(node)
    if len(dims(rows)) != 2:
        rows = editor.reshape(rows, (math.prod(shape[:-1]), len(weights)))
    product = editor.op("Gemm", rows, *operands, transB=1)
    product.shape, product.dtype = ir.Shape((math.prod(shape[:-1]), shape[-1])), ir.DataType.FLOAT
    result = product if len(shape) == 2 else editor.reshape(product, shape)
    result.shape, result.dtype = ir.Shape(shape), ir.DataType.FLOAT
    editor.replace(node, result, heir=product)


def _from_gemm(editor: Editor, node: ir.Node, weights: Array) -> None:
    editor.after(node)
    editor.reserve(weights.nbytes, node)
    rows, addend, shape = node.inputs[0], operand(node, 2), dims(node.outputs[0])
    alpha, beta = (np.float32(attribute(node, name, 1)) for name in ("alpha", "beta"))
    if attribute(node, "transA"):
        rows = editor.op("Transpose", rows, perm=[1, 0])
    operands = [
        editor.constant((weights if attribute(node, "transB") else weights.T) * alpha, f"{node.name}.weight")
    ]
    if (bias := per_channel(addend, shape, axis=1)) is not None:
        operands.append(editor.constant(bias * beta, f"{node.name}.bias", np.float32))
    result = product = editor.op("Gemm", rows, *operands, transB=1)
    if addend is not None and bias is None and beta:
        if beta != 1:
            addend = editor.op("Mul", addend, editor.constant(beta, f"{node.name}.beta"))
        result = editor.op("Add", product, addend)
    for value in (product, result):
        value.shape, value.dtype = ir.Shape(shape), ir.DataType.FLOAT
    editor.replace(node, result, heir=product)
