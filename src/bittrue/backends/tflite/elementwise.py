"""Activations, arithmetic and Softmax."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.backends.tflite import composites
from bittrue.backends.tflite.builder import (
    Builder,
    after_clamps,
    clamp_of,
    constant_for,
    name_of,
    quantization_after,
    real_values,
    writes,
)
from bittrue.backends.tflite.layers import affine
from bittrue.backends.tflite.tensors import Quantization, Tensor, View, aligned
from bittrue.compiler.lowering.builder import UnsupportedError
from bittrue.core.tflite.operators import BUILTIN_FOR
from bittrue.graph.edit import Array, attribute, constant, dims


@writes("HardSigmoid")
def hard_sigmoid(b: Builder, node: ir.Node) -> None:
    x = b.view(node.inputs[0])
    step = b.step("DEPTHWISE_CONV_2D", node, [x])
    own = step.quantization and Quantization.over(0, 1, step.quantization.bits)  # it saturates at both ends
    step = replace(step, quantization=own, low=max(step.low, 0.0), high=min(step.high, 1.0))
    affine(b, step, x, x.order(), attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5))


@writes("Abs", "Elu", "Exp", "Floor", "Gelu", "HardSwish", "LeakyRelu", "Log", "Sigmoid", "Sqrt", "Tanh")
def function(b: Builder, node: ir.Node) -> None:
    if _needs_spelling(b, node) or (node.op_type == "Elu" and attribute(node, "alpha", 1) != 1):
        return composites.spell(b, node)
    x = b.view(node.inputs[0])
    options = {
        "LeakyRelu": {"alpha": attribute(node, "alpha", 0.01)},
        "Gelu": {"approximate": attribute(node, "approximate") == "tanh"},
    }
    return b.mapped(b.step(BUILTIN_FOR[node.op_type], node, [x]), x, **options.get(node.op_type, {}))


def _needs_spelling(b: Builder, node: ir.Node) -> bool:
    """Whether it reads or writes int16, for which its builtin has no kernel."""
    if node.op_type not in composites.FORMULAS:
        return False
    sides = b.view(node.inputs[0]).quantization, quantization_after(node.outputs[0])
    return any(each and each.bits == 16 for each in sides)


@writes("Neg")
def negate(b: Builder, node: ir.Node) -> None:
    x = b.view(node.inputs[0])
    affine(b, b.step("DEPTHWISE_CONV_2D", node, [x]), x, x.order(), -1, 0)


@writes("Relu", "Clip")
def clamp(b: Builder, node: ir.Node) -> None:
    if (bounds := clamp_of(node)) is None:
        raise UnsupportedError("its bounds are not constant")
    x, (out, low, high) = b.view(node.inputs[0]), after_clamps(node.outputs[0], *bounds)
    own, wanted = x.quantization, quantization_after(out)
    if own and wanted and own != wanted and own.bits == wanted.bits and low == 0:
        result, low = b.add("RELU", [x.tensor], Tensor.of(name_of(out), x.tensor.shape, wanted)), -math.inf
    else:
        result = b.converted(x, own and wanted).tensor
    b.views[out] = replace(x, tensor=b.clamped(result, low, high))


@writes("Softmax", "LogSoftmax")
def softmax(b: Builder, node: ir.Node) -> None:
    x = b.view(node.inputs[0])
    step, axis = b.step(BUILTIN_FOR[node.op_type], node, [x]), attribute(node, "axis", -1) % len(x.shape)
    order = x.order_ending_in(axis)
    options: dict[str, Any] = {"beta": 1.0} if step.code == "SOFTMAX" else {}
    b.finish(step, [b.operand(x, step, order)], order, **options)


@writes("Add", "Sum", "Mean", "Sub", "Mul", "Div", "Max", "Min", "Pow", "PRelu")
def arithmetic(b: Builder, node: ir.Node) -> None:
    if node.outputs[0].dtype != ir.DataType.FLOAT:
        raise UnsupportedError("it computes with integers")
    if clamp_of(node):
        return clamp(b, node)
    if node.op_type == "Mean" or (node.op_type == "Sum" and len(node.inputs) != 2):
        return composites.total(b, node)
    if _needs_spelling(b, node):
        return composites.spell(b, node)
    if len(node.inputs) != 2:
        raise UnsupportedError("TFLite's has two operands")
    shape, kind = dims(node.outputs[0]), "Add" if node.op_type == "Sum" else node.op_type
    operands: list[View | Array] = [
        b.view(value).reshaped(aligned(dims(value), shape))
        if (values := real_values(value)) is None
        else values.reshape(aligned(values.shape, shape))
        for value in node.inputs
    ]
    if kind == "Div" and not isinstance(operands[1], View):
        kind, operands[1] = "Mul", 1 / operands[1]
    if kind == "Pow" and (power := constant(node.inputs[1])) is not None and power.ravel().tolist() == [2]:
        kind, operands[1] = "Mul", operands[0]
    views = [each for each in operands if isinstance(each, View)]
    step = b.step(BUILTIN_FOR[kind], node, views)
    order = max(views, key=lambda view: math.prod(view.shape)).order()
    if step.quantization and kind in ("Add", "Sub", "Mul") and len(views) == 1 and views[0].shape == shape:
        first = isinstance(operands[0], View)
        values = np.asarray(operands[first])
        if 1 < values.size == values.shape[order[-1]]:
            sign = 1 if first else -1
            terms = {"Add": (1, values), "Sub": (sign, -sign * values), "Mul": (values, 0)}[kind]
            return affine(b, replace(step, code="DEPTHWISE_CONV_2D"), views[0], order, *terms)
    inputs = [
        b.operand(each, step, order) if isinstance(each, View) else constant_for(step, each.transpose(order))
        for each in operands
    ]
    options: dict[str, Any] = {"potScaleInt16": False} if kind in ("Add", "Sub") else {}
    return b.finish(step, inputs, order, **options)
