"""What a model has decided already. Fixed scales are kept, and the rest is quantized around them."""

import numpy as np
import onnx_ir as ir

from bittrue.compiler.lowering.weights import Weights
from bittrue.graph import load
from bittrue.graph.edit import constant, operand, producer
from bittrue.graph.editor import Editor
from bittrue.graph.per_token import RowRounding
from bittrue.graph.traits import RECURRENT
from bittrue.quantizer.layers import activations, find_layers, name_of
from bittrue.quantizer.params import QuantParams
from bittrue.quantizer.placement import SharedScaleGroup, is_move

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def is_quantized(model: ir.Model) -> bool:
    """Whether any part of it is."""
    return any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in model.graph)


def is_dynamic(model: ir.Model) -> bool:
    """Whether it takes every activation's range as it runs, so that it has no calibration to keep."""
    kinds = {node.op_type for node in model.graph}
    return "DynamicQuantizeLinear" in kinds and "QuantizeLinear" not in kinds


def dequantized(model: ir.Model) -> ir.Model:
    """The float model that a dynamically quantized one stands for, with its weights as they were rounded."""
    model = model.clone()
    editor = Editor(model.graph)
    for node in [node for node in model.graph if node.op_type == "DequantizeLinear"]:
        editor.after(node)
        rounding, rows = (producer(node.inputs[0], kind) for kind in ("DynamicQuantizeLinear", "Gather"))
        if rounding and tuple(node.inputs) == tuple(rounding.outputs):
            editor.replace(node, editor.op("Identity", rounding.inputs[0]))
        elif rows and constant(rows.inputs[0]) is not None and params_of(node.outputs[0]):  # an embedding
            table = editor.op("DequantizeLinear", rows.inputs[0], *node.inputs[1:])
            editor.replace(node, *editor.copy(rows, table))
    for node in list(model.graph):
        if node.op_type == "DequantizeLinear" and (weights := Weights.of(node.outputs[0])):
            editor.replace(node, editor.constant(weights.real()))
    return load(model)


def is_ours(graph: ir.Graph) -> bool:
    """Whether bittrue quantized it, by the names that every release has given to a layer's bias."""
    if any(RowRounding.of(node.inputs[0]) for node in kept_layers(graph)):  # or by a form that is ours
        return True
    if any(node.op_type in RECURRENT and name_of(node.inputs[1]).endswith(".dq") for node in graph):
        return True
    biases = {node.name: operand(node, 2) for node in kept_layers(graph)}
    return any(bias is not None and bias.name == f"{name}.bias.dq" for name, bias in biases.items())


def has_float_layers(graph: ir.Graph) -> bool:
    """Whether some layer has float weights, or reads floats that were never rounded."""
    return bool(find_layers(graph)) or not all(_is_rounded(node.inputs[0]) for node in kept_layers(graph))


def kept_layers(graph: ir.Graph) -> list[ir.Node]:
    """The layers whose weights are integers."""
    return [
        node
        for node in graph
        if node.op_type in _PRODUCTS
        and node.inputs[0] in activations(node)
        and (source := producer(node.inputs[1], "DequantizeLinear"))
        and constant(source.inputs[0]) is not None
    ]


def params_of(value: ir.Value | None) -> QuantParams | None:
    """The parameters that `value` is dequantized with."""
    if (node := producer(value, "DequantizeLinear")) is None or (source := node.inputs[0]) is None:
        return None
    scale, zero_point = constant(operand(node, 1)), constant(operand(node, 2))
    if scale is None or scale.size != 1 or source.dtype is None or source.const_value is not None:
        return None
    zero = np.zeros(1, source.dtype.numpy()) if zero_point is None else zero_point
    return QuantParams(np.float32(scale.item()), zero.ravel()[0])


def given_params(group: SharedScaleGroup) -> QuantParams | None:
    """The parameters that all of `group` is already quantized with, if there is one set."""
    params, *others = set(map(params_of, group.sources))
    return None if others else params


def is_settled(group: SharedScaleGroup, live: set[ir.Value]) -> bool:
    """Whether `group` is made of constants, or is about to be rounded anyway."""
    readers = (node.op_type for value in group.tensors for node in value.consumers())
    return live.isdisjoint(group.tensors) or "QuantizeLinear" in readers


def live_values(graph: ir.Graph) -> set[ir.Value]:
    """The tensors that depend on an input."""
    live = set(graph.inputs)
    for node in graph:
        if not live.isdisjoint(node.inputs):
            live.update(node.outputs)
    return live


def _is_rounded(value: ir.Value | None) -> bool:
    while value is not None and (node := value.producer()) is not None and is_move(node):
        value = node.inputs[0]
    return producer(value, "DequantizeLinear") is not None
