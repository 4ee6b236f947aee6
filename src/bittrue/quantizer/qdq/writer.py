"""Writing precision decisions into a copy of the float model, as standard ONNX."""

from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from bittrue.graph import per_token
from bittrue.graph.edit import Names, dims
from bittrue.program.ops import Activation
from bittrue.quantizer.layers import Layer, name_of
from bittrue.quantizer.params import Format, QuantParams
from bittrue.quantizer.prequantized import params_of
from bittrue.quantizer.qdq.plan import BIAS_LIMIT, Gate, Plan, Smoothing, Weights
from bittrue.quantizer.row_scales import rounded_rows

# Ends the name of a tensor whose channels were rescaled, so that nobody takes it for the original.
EQUALIZED = ".eq"
STANDS_FOR = "stands_for"  # in the `meta` of the value that a tensor's readers get: that tensor's name


def write(model: ir.Model, plan: Plan) -> ir.Model:
    result = model.clone()
    _Writer(result.graph).apply(plan)
    return RemoveUnusedNodesPass()(result).model


def _set_inputs(node: ir.Node, *values: ir.Value) -> None:
    node.resize_inputs(len(values))
    for index, value in enumerate(values):
        node.replace_input_with(index, value)


class _Writer:
    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self.fresh = Names(graph).fresh
        self.nodes: list[ir.Node] = []
        self.rounded: dict[tuple[str, Format], ir.Value] = {}
        self.stored: dict[str, ir.Value] = {}  # what the readers of each tensor get
        self.smoothed: dict[Smoothing, ir.Value] = {}

    def apply(self, plan: Plan) -> None:
        layers = {layer.name: layer for layer in plan.layers}
        by_rows = {layer.name: own for layer, own in plan.by_rows.items()}
        tables = {table.name: weights for table, weights in plan.tables.items()}
        originals = list(self.graph)
        self.graph.remove(originals)
        for value in self.graph.inputs:
            self.store(value, plan)
        for node in originals:
            if layer := layers.get(str(node.name)):
                self.rewrite(node, layer, plan)
            elif node.name in by_rows:
                self.rewrite_by_rows(node, *by_rows[node.name])
            elif node.name in tables:
                self.rewrite_table(node, tables[node.name])
            elif node.name in plan.recurrent:
                self.rewrite_recurrent(node)
            elif gate := plan.gates.get(str(node.outputs[0].name)):
                self.rewrite_swish(node, gate)
            elif (name := str(node.outputs[0].name)) in plan.offsets:
                index, offset = plan.offsets[name]
                node.replace_input_with(index, self.constant(f"{name}.offset", offset))
            if node.op_type == "AveragePool" and set(node.attributes.get_ints("dilations", ())) == {1}:
                del node.attributes["dilations"]  # ONNX Runtime's integer pooling refuses even the default
            self.nodes.append(node)
            for value in node.outputs:
                self.store(value, plan)
        self.graph.extend(self.nodes)

    def store(self, value: ir.Value, plan: Plan) -> None:
        name = name_of(value)
        readers = list(value.uses())
        if name in plan.multiplied:
            gains = plan.multiplied[name].reshape(-1, *[1] * (len(dims(value)) - 2))
            value = self.add("Mul", [value, self.constant(f"{name}.gain", gains)], name + EQUALIZED)
        elif name in plan.rescaled:
            value.name = self.fresh(name + EQUALIZED)
        rounded = self.stored[name] = self.round(value, plan.formats.get(name, "fp32"))
        rounded.meta[STANDS_FOR] = name
        for reader, index in readers:
            reader.replace_input_with(index, rounded)
        if rounded is not value and value.is_graph_output() and not value.is_graph_input():
            value.name, rounded.name = self.fresh(f"{name}.float"), name
            self.graph.outputs[self.graph.outputs.index(value)] = rounded

    def round(self, value: ir.Value, form: Format) -> ir.Value:
        name = name_of(value)
        if form in ("fp32", params_of(value)):
            return value
        if (name, form) not in self.rounded:
            if isinstance(form, QuantParams):
                params = [
                    self.constant(f"{name}.scale", form.scale),
                    self.constant(f"{name}.zero", form.zero_point),
                ]
                stored = self.add("QuantizeLinear", [value, *params], f"{name}.q", params[1].dtype)
                self.rounded[name, form] = self.add("DequantizeLinear", [stored, *params], f"{name}.dq")
            else:
                half = ir.DataType.BFLOAT16
                stored = self.add("Cast", [value], f"{name}.q", half, to=int(half))
                self.rounded[name, form] = self.add("Cast", [stored], f"{name}.dq", to=int(ir.DataType.FLOAT))
        return self.rounded[name, form]

    def rewrite(self, node: ir.Node, layer: Layer, plan: Plan) -> None:
        form, weights = plan.layers[layer]
        source, stem = node.inputs[0], name_of(node.inputs[1])
        assert source is not None
        if form != plan.formats.get(layer.input, "fp32"):  # another reader wanted it finer
            source = self.round(source, form)
        shaped = replace(weights, rows=layer.from_rows(weights.rows))
        _set_inputs(node, source, *self.operands(layer.name, stem, form, shaped, int(layer.transposed)))

    def operands(self, name: str, stem: str, form: Format, weights: Weights, axis: int) -> list[ir.Value]:
        """The kernel and the bias of a layer that reads `form`."""
        if isinstance(form, QuantParams):
            assert weights.scales is not None
            scales = weights.scales.ravel()
            kernel = self.dequantized(stem, weights.rows, scales, axis)
            scales = np.resize(scales, len(weights.bias)) * form.scale
            steps = np.rint(weights.bias.astype(np.float64) / scales).clip(-BIAS_LIMIT, BIAS_LIMIT)
            bias = self.dequantized(f"{name}.bias", steps.astype(np.int32), scales, 0)
        else:
            bias = self.constant(f"{name}.bias", weights.bias)
            if form == "bf16":
                stored = self.constant(f"{stem}.q", weights.rows.astype(ml_dtypes.bfloat16))
                kernel = self.add("Cast", [stored], f"{stem}.dq", to=int(ir.DataType.FLOAT))
            else:
                kernel = self.constant(stem, weights.rows)
        return [kernel, bias]

    def rewrite_swish(self, node: ir.Node, gate: Gate) -> None:
        """`node` is the last of those that spell it. The others lose their reader."""
        x = source = self.stored[gate.source]
        name = f"{gate.source}.gate"
        node.attributes.clear()
        if gate.weights:
            channels, spatial = dims(source)[1], len(dims(source)) - 2
            shaped = replace(gate.weights, rows=gate.weights.rows.reshape(channels, 1, *[1] * spatial))
            operands = self.operands(name, f"{name}.weight", gate.form, shaped, 0)
            x = self.add("Conv", [source, *operands], name, group=channels, kernel_shape=[1] * spatial)
        if gate.kind == Activation.SILU:
            x = self.add("Sigmoid", [self.round(x, gate.argument) if gate.weights else x], f"{name}.opening")
        elif gate.weights:
            ends = (self.constant(f"{name}.{end}", np.float32(i)) for i, end in enumerate(("shut", "open")))
            x = self.add("Clip", [x, *ends], f"{name}.opening")
        else:
            node.op_type = "HardSwish"
            _set_inputs(node, source)
            return
        node.op_type = "Mul"
        _set_inputs(node, source, self.round(x, gate.opening))

    def rewrite_by_rows(self, node: ir.Node, smoothing: Smoothing, weights: Weights) -> None:
        source = node.inputs[0]
        assert source is not None and weights.scales is not None
        if smoothing not in self.smoothed:
            self.smoothed[smoothing] = self.round_rows(source, smoothing, f"{node.name}.rows")
        kernel = self.dequantized(name_of(node.inputs[1]), weights.rows[0], weights.scales[0], 0)
        bias = self.constant(f"{node.name}.offset", weights.bias)
        _set_inputs(node, self.smoothed[smoothing], kernel, bias)

    def round_rows(self, x: ir.Value, smoothing: Smoothing, stem: str) -> ir.Value:
        for kind, role, vector in (("Mul", "gain", smoothing.gain), ("Add", "shift", smoothing.shift)):
            if vector is not None:
                x = self.add(kind, [x, self.constant(f"{stem}.{role}", vector)], f"{stem}.with_{role}")
        known = {"x": x} | {
            name: self.constant(f"{stem}.{name}", own) for name, own in per_token.CONSTANTS.items()
        }
        for name, step in per_token.STEPS.items():
            inputs = [known[each] for each in step.inputs]
            known[name] = self.add(step.op_type, inputs, f"{stem}.{name}", step.dtype, **step.attributes)
            if step.op_type.startswith("Reduce"):
                known[name].shape = ir.Shape(dims(x)[:1])
        return known["dq"]

    def rewrite_table(self, node: ir.Node, weights: Weights) -> None:
        """Only the rows that are looked up are dequantized, so the Gather becomes the Mul that ends that."""
        (table, indices), out = node.inputs, node.outputs[0]
        assert indices is not None and weights.scales is not None
        stem, name = name_of(table), str(node.name)
        integers = self.constant(f"{stem}.q", weights.rows[0])
        integers = self.add("Gather", [integers, indices], f"{name}.q", ir.DataType.INT8)
        scales = self.add(
            "Gather", [self.constant(f"{stem}.scale", weights.scales.T), indices], f"{name}.scale"
        )
        integers.shape, scales.shape = out.shape, ir.Shape((*dims(indices), 1))
        node.op_type = "Mul"
        node.attributes.clear()
        node.replace_input_with(0, self.add("Cast", [integers], f"{name}.steps", to=int(ir.DataType.FLOAT)))
        node.replace_input_with(1, scales)

    def rewrite_recurrent(self, node: ir.Node) -> None:
        """Two directions need a block for each row, since no one axis counts the rows."""
        for index, value in enumerate(node.inputs[1:3], start=1):
            assert value is not None and value.const_value is not None
            stem, (integers, scales) = name_of(value), rounded_rows(value.const_value.numpy())
            if len(integers) == 1:
                weights = self.dequantized(stem, integers, scales.ravel(), 1)
            else:
                inputs = [self.constant(f"{stem}.q", integers), self.constant(f"{stem}.scale", scales)]
                weights = self.add(
                    "DequantizeLinear", inputs, f"{stem}.dq", axis=2, block_size=integers.shape[2]
                )
            node.replace_input_with(index, weights)

    def dequantized(self, stem: str, integers: NDArray[Any], scales: NDArray[Any], axis: int) -> ir.Value:
        scale = scales[0] if (scales == scales[0]).all() else scales
        parts = {"q": integers, "scale": scale, "zero": np.zeros_like(scale, integers.dtype)}
        inputs = [self.constant(f"{stem}.{suffix}", part) for suffix, part in parts.items()]
        return self.add("DequantizeLinear", inputs, f"{stem}.dq", axis=axis)

    def add(
        self,
        kind: str,
        inputs: list[ir.Value],
        name: str,
        dtype: ir.DataType | None = None,
        **attributes: int | list[int],
    ) -> ir.Value:
        output = ir.val(self.fresh(name), dtype or ir.DataType.FLOAT, inputs[0].shape)
        self.nodes.append(ir.node(kind, inputs, attributes, outputs=[output], name=output.name))
        return output

    def constant(self, name: str, content: NDArray[Any] | np.generic) -> ir.Value:
        tensor = ir.Tensor(np.asarray(content, order="C"), name=self.fresh(name))
        value = ir.val(tensor.name, tensor.dtype, tensor.shape, const_value=tensor)
        self.graph.register_initializer(value)
        return value
