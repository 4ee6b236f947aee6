"""The compiler's stages, in order."""

import functools
from collections.abc import Sequence

import onnx_ir as ir

from bittrue import graph
from bittrue.compiler import fusion, layout, lowering, memory
from bittrue.compiler.forwarding import forward_copies
from bittrue.core import layouts
from bittrue.core.facts import stored_facts
from bittrue.core.float_modes import default_float_modes
from bittrue.core.state import stored_pairs
from bittrue.program import Port, Program, Tensor
from bittrue.program.ops import Map, Op
from bittrue.program.tensors import FLOAT32, INT16, UINT8

# `graph.load`, for a model that is to be compiled.
load = functools.partial(graph.load, supported=lowering.OPERATORS, objections=lowering.objections)


@default_float_modes()
def build(model: ir.Model, *, name: str = "model") -> Program:
    """Compile a model that `load` returned."""
    lowered = lowering.lower(model.graph)
    ports = {*lowered.inputs, *lowered.outputs}
    ops = fusion.fuse(forward_copies(lowered.ops, ports), ports)
    inputs, outputs = ([_port(t, ops, ports) for t in side] for side in (lowered.inputs, lowered.outputs))
    pairs = stored_pairs(model.metadata_props)
    inputs, outputs = _state_last(inputs, [*pairs.values()]), _state_last(outputs, [*pairs])
    recipe = model.metadata_props.get(graph.RECIPE_KEY, "")
    program = Program(name, inputs, outputs, ops, memory.plan(ops, ports), recipe)

    # Where a float was fused away, its quantized form takes its name, so that the two can be compared.
    names = {tensor.name for tensor in program.activations()}
    for tensor, ancestor in lowered.ancestors.items():
        if ancestor not in names:
            names.add(ancestor)
            tensor.name = ancestor

    facts = stored_facts(model.metadata_props)
    names = {tensor.name for tensor in program.activations()}
    kept = {name: layout for name, layout in layouts.layouts_in(facts).items() if name in names}
    program.facts = {**facts, layouts.SECTION: layouts.to_section(kept)}
    return program


def _state_last(ports: list[Port], names: list[str]) -> list[Port]:
    tensors = {port.tensor.name: port.tensor for port in ports}
    return [p for p in ports if p.tensor.name not in names] + [Port(tensors[n], state=True) for n in names]


def _port(tensor: Tensor, ops: Sequence[Op], ports: set[Tensor]) -> Port:
    users = [op for op in ops for view in op.views() if view and view.tensor is tensor]
    if tensor.dtype != FLOAT32 or len(users) != 1 or not isinstance(op := users[0], Map) or op.steps:
        return Port(tensor)
    plain, stored = (op.out, op.inputs[0]) if op.out.tensor is tensor else (op.inputs[0], op.out)
    in_arena = stored.tensor.data is None and stored.tensor not in ports
    converts = layout.is_whole(plain) and stored.is_dense and stored.dtype in (UINT8, INT16) and in_arena
    return Port(tensor, op if converts else None)
