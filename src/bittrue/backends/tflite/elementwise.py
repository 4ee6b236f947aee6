"""Activations, arithmetic and Softmax."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from bittrue.backends.tflite.builder import (
    Builder,
    Step,
    clamp_of,
    name_of,
    quantization_after,
    real_values,
    writes,
)
from bittrue.backends.tflite.layers import affine
from bittrue.backends.tflite.operators import BUILTIN_FOR
from bittrue.backends.tflite.tensors import Quantization, Tensor, View
from bittrue.compiler.activations import activation_of
from bittrue.compiler.formula import Expression
from bittrue.compiler.lowering.builder import UnsupportedError
from bittrue.compiler.traits import Operand, expression_of, operand_of, traits_of
from bittrue.graph.edit import Array, attribute, dims
from bittrue.program.ops import Activation

_LONGEST_SPELLING = 4  # nodes: an Add, a Clip, a Div and a Mul


def spelled_hard_swish(last: ir.Node) -> tuple[ir.Value, list[ir.Node]] | None:
    """The argument and the nodes of a hard-swish that ends in `last`, with nothing rounded inside it."""
    nodes: list[ir.Node] = []

    def expanded(value: ir.Value) -> Expression:
        node = value.producer()
        if node is None or not traits_of(node).formula or len(nodes) == _LONGEST_SPELLING:
            return operand_of(value)
        nodes.append(node)
        return expression_of(node, expanded)

    if not traits_of(last).formula:
        return None
    found = activation_of(expanded(last.outputs[0]), [Activation.HARD_SWISH])
    inner = [node.outputs[0] for node in nodes[1:]]
    if not found or any(value.is_graph_output() or set(value.consumers()) - set(nodes) for value in inner):
        return None
    assert isinstance(found[1], Operand)
    return found[1].value, nodes


def hard_swish(b: Builder, last: ir.Node, argument: ir.Value) -> None:
    x = b.view(argument)
    order, step = x.order(), b.step("MUL", last, [x])
    if step.quantization and step.quantization.bits == 16:  # TFLite has no kernel for that
        gate = ir.val(f"{step.value.name}.gate")
        _hard_sigmoid(b, Step("DEPTHWISE_CONV_2D", gate, step.quantization), x, 1 / 6, 0.5)
        b.finish(step, [b.operand(view, step, order) for view in (x, b.views[gate])], order)
    else:
        b.finish(replace(step, code="HARD_SWISH"), [b.operand(x, step, order)], order)


@writes("HardSigmoid")
def hard_sigmoid(b: Builder, node: ir.Node) -> None:
    x = b.view(node.inputs[0])
    step = replace(b.step("LOGISTIC", node, [x]), code="DEPTHWISE_CONV_2D")
    _hard_sigmoid(b, step, x, attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5))


def _hard_sigmoid(b: Builder, step: Step, x: View, gain: float, offset: float) -> None:
    own = step.quantization and Quantization.over(0, 1, step.quantization.bits)
    step = replace(step, quantization=own, low=max(step.low, 0.0), high=min(step.high, 1.0))
    affine(b, step, x, x.order(), gain, offset)


@writes("Abs", "Elu", "Exp", "Floor", "Gelu", "LeakyRelu", "Log", "Sigmoid", "Sqrt", "Tanh")
def function(b: Builder, node: ir.Node) -> None:
    if node.op_type == "Elu" and attribute(node, "alpha", 1) != 1:
        raise UnsupportedError("TFLite's has no alpha")
    x = b.view(node.inputs[0])
    step, order = b.step(BUILTIN_FOR[node.op_type], node, [x]), x.order()
    options = {
        "LeakyRelu": {"alpha": attribute(node, "alpha", 0.01)},
        "Gelu": {"approximate": attribute(node, "approximate") == "tanh"},
    }
    b.finish(step, [b.operand(x, step, order)], order, **options.get(node.op_type, {}))


@writes("Neg")
def negate(b: Builder, node: ir.Node) -> None:
    x = b.view(node.inputs[0])
    affine(b, b.step("DEPTHWISE_CONV_2D", node, [x]), x, x.order(), -1, 0)


@writes("Relu", "Clip")
def clamp(b: Builder, node: ir.Node) -> None:
    if (bounds := clamp_of(node)) is None:
        raise UnsupportedError("its bounds are not constant")
    x, out = b.view(node.inputs[0]), node.outputs[0]
    wanted = quantization_after(out) if x.quantization else None
    if wanted and x.quantization and wanted.bits == x.quantization.bits and bounds[0] == 0:
        result = b.add("RELU", [x.tensor], Tensor.of(name_of(out), x.tensor.shape, wanted))
        b.views[out] = replace(x, tensor=b.clamped(result, -math.inf, bounds[1]))
    else:
        b.views[out] = replace(x, tensor=b.clamped(b.converted(x, wanted).tensor, *bounds))


@writes("Softmax", "LogSoftmax")
def softmax(b: Builder, node: ir.Node) -> None:
    x = b.view(node.inputs[0])
    step, axis = b.step(BUILTIN_FOR[node.op_type], node, [x]), attribute(node, "axis", -1) % len(x.shape)
    order = [*(each for each in x.order() if each != axis), axis]
    options: dict[str, Any] = {"beta": 1.0} if step.code == "SOFTMAX" else {}
    b.finish(step, [b.operand(x, step, order)], order, **options)


@writes("Add", "Sum", "Sub", "Mul", "Div", "Max", "Min", "Pow", "PRelu")
def arithmetic(b: Builder, node: ir.Node) -> None:
    if len(node.inputs) != 2 or node.outputs[0].dtype != ir.DataType.FLOAT:
        raise UnsupportedError("it needs two float operands")
    shape, kind = dims(node.outputs[0]), "Add" if node.op_type == "Sum" else node.op_type

    def aligned(own: tuple[int, ...]) -> tuple[int, ...]:
        return (*[1] * (len(shape) - len(own)), *own)

    operands: list[View | Array] = [
        b.view(value).reshaped(aligned(dims(value)))
        if (values := real_values(value)) is None
        else values.reshape(aligned(values.shape))
        for value in node.inputs
    ]
    if kind == "Div" and not isinstance(operands[1], View):
        kind, operands[1] = "Mul", 1 / operands[1]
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
        b.operand(each, step, order)
        if isinstance(each, View)
        else _constant(node, each.transpose(order), step)
        for each in operands
    ]
    options: dict[str, Any] = {"potScaleInt16": False} if kind in ("Add", "Sub") else {}
    return b.finish(step, inputs, order, **options)


def _constant(node: ir.Node, values: Array, step: Step) -> Tensor:
    own = step.quantization
    if own and node.op_type not in ("Max", "Min"):
        own = Quantization.over(float(values.min()), float(values.max()), own.bits)
    return Tensor.constant(f"{node.name}.constant", values, own)
