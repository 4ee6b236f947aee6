"""One model in which each source of quantization noise has a switch, so that one session measures all."""

import itertools
from collections import ChainMap
from collections.abc import MutableMapping, Sequence

import numpy as np
import onnx_ir as ir

from bittrue.quantizer.layers import name_of
from bittrue.quantizer.placement import SharedScaleGroup
from bittrue.quantizer.qdq.plan import Plan
from bittrue.quantizer.qdq.writer import STANDS_FOR

SWITCHES = "bittrue.switches"  # the input that holds a bool for each source

# A group of activations; or a layer, which stands for its weights and any rounding of its input that is not
# among the other sources.
Source = SharedScaleGroup | ir.Node


def instrument(
    original: ir.Model, plan: Plan, quantized: ir.Model, floats: ir.Model, sources: Sequence[Source]
) -> ir.Model:
    """A model that computes like `quantized` where a switch is on, and like `floats` everywhere else.

    Both were written from `original`: the first by `plan`, and the second by the same plan in fp32.
    """
    switches: dict[str, int] = {}  # by the name of a layer
    rounded: dict[str, int | None] = {}  # by that of a tensor; None if its values were rounded upstream
    for index, source in enumerate(sources):
        if isinstance(source, ir.Node):
            switches[str(source.name)] = index
        else:
            rounded |= {name_of(v): index if v in source.sources else None for v in source.tensors}
    for node in original.graph:  # the roundings inside a gated activation go with that of its input
        if (gate := plan.gates.get(str(node.outputs[0].name))) and (
            own := rounded.get(gate.source)
        ) is not None:
            switches[str(node.name)] = own

    builder = _Builder(len(sources))
    (nodes_on, stored_on), (nodes_off, stored_off) = _index(quantized.graph), _index(floats.graph)

    def store(name: str) -> None:
        if name in rounded and name in stored_on and name in stored_off:
            builder.join([stored_on[name]], [stored_off[name]], rounded[name])
        elif name in stored_off:
            builder.copy(stored_off[name])

    inputs = [ir.val(name_of(v), v.dtype, v.shape) for v in floats.graph.inputs]
    for model in (quantized, floats):
        builder.copies.update(zip(model.graph.inputs, inputs, strict=True))
    for value in original.graph.inputs:
        store(name_of(value))
    for node in original.graph:
        if (on := nodes_on.get(node.name)) and (off := nodes_off.get(node.name)):
            builder.join(_named(on.outputs), _named(off.outputs), switches.get(str(node.name)))
            for value in _named(node.outputs):
                store(name_of(value))
    for value in (v for node in floats.graph for v in node.outputs if v in builder.copies):
        builder.copies[value].name = value.name
    graph = builder.graph([*inputs, builder.switches], list(map(builder.copy, floats.graph.outputs)))
    graph.opset_imports.update(floats.opset_imports)
    return ir.Model(graph, ir_version=floats.ir_version, metadata_props=dict(floats.metadata_props))


def _index(graph: ir.Graph) -> tuple[dict[str | None, ir.Node], dict[str, ir.Value]]:
    """The nodes by name, and what the readers of each of the original's tensors get."""
    values = (*graph.inputs, *(value for node in graph for value in node.outputs))
    return {node.name: node for node in graph}, {
        v.meta[STANDS_FOR]: v for v in values if STANDS_FOR in v.meta
    }


def _named(values: Sequence[ir.Value]) -> list[ir.Value]:
    return [value for value in values if value.name]


class _Builder:
    """Copies nodes from other graphs into a new one, or into a branch of it."""

    def __init__(self, switches: int, outer: "_Builder | None" = None) -> None:
        self.switches = ir.val(SWITCHES, ir.DataType.BOOL, [switches])
        self.copies: MutableMapping[ir.Value, ir.Value] = ChainMap({}, outer.copies) if outer else {}
        self._names: map[str] = outer._names if outer else map("bittrue.{}".format, itertools.count())
        self._nodes: list[ir.Node] = []
        self._constants: list[ir.Value] = []

    def copy(self, value: ir.Value) -> ir.Value:
        """Along with whatever it is computed from that has no copy yet."""
        if value in self.copies:
            return self.copies[value]
        if (node := value.producer()) is None:
            assert value.const_value is not None
            self.copies[value] = self._constant(value.const_value)
        else:
            inputs = [None if each is None else self.copy(each) for each in node.inputs]
            outputs = self._add(
                node.op_type, inputs, list(node.attributes.values()), node.outputs, node.domain
            )
            self.copies.update(zip(node.outputs, outputs, strict=True))
        return self.copies[value]

    def join(self, on: Sequence[ir.Value], off: Sequence[ir.Value], switch: int | None) -> None:
        """Give two versions of the same tensors one copy, which is `off` unless the switch is on."""
        if switch is None:
            outputs = list(map(self.copy, off))
        else:
            index = self._constant(ir.tensor(np.array(switch)))
            condition = self._add("Gather", [self.switches, index], [], [ir.val("on", ir.DataType.BOOL, [])])
            branches = [self._branch("then_branch", on), self._branch("else_branch", off)]
            outputs = self._add("If", condition, branches, off)
        for side in (on, off):
            self.copies.update(zip(side, outputs, strict=True))

    def graph(self, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> ir.Graph:
        return ir.Graph(
            inputs, outputs, nodes=self._nodes, initializers=self._constants, name=next(self._names)
        )

    def _branch(self, name: str, values: Sequence[ir.Value]) -> ir.Attr:
        inner = _Builder(0, self)
        outputs = [
            inner._add("Identity", [self.copies[v]], [], [v])[0] if v in self.copies else inner.copy(v)
            for v in values
        ]
        return ir.AttrGraph(name, inner.graph([], outputs))

    def _add(
        self,
        kind: str,
        inputs: Sequence[ir.Value | None],
        attributes: Sequence[ir.Attr],
        like: Sequence[ir.Value],
        domain: str = "",
    ) -> list[ir.Value]:
        outputs = [ir.Value(name=next(self._names) if v.name else "", type=v.type) for v in like]
        self._nodes.append(ir.Node(domain, kind, inputs, attributes, outputs=outputs, name=next(self._names)))
        return outputs

    def _constant(self, tensor: ir.TensorProtocol) -> ir.Value:
        self._constants.append(
            ir.val(next(self._names), tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        )
        return self._constants[-1]
