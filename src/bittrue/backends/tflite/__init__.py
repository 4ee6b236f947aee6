"""A QDQ model as a full-integer .tflite file. docs/npu.md says what the file holds."""

from collections import defaultdict
from collections.abc import Sequence

import onnx_ir as ir

from bittrue.backends.tflite import elementwise
from bittrue.backends.tflite.builder import RULES, Builder, name_of, quantization_after
from bittrue.backends.tflite.flatbuffer import serialize
from bittrue.backends.tflite.tensors import Operator, Tensor, View, channels_last
from bittrue.compiler.lowering.builder import UnsupportedError
from bittrue.core import facts
from bittrue.core.errors import BittrueError, few
from bittrue.core.state import stored_pairs
from bittrue.engines.litert import RECIPE_ENTRY
from bittrue.engines.vendor import import_extra
from bittrue.graph import RECIPE_KEY
from bittrue.graph.edit import dims
from bittrue.graph.refusals import way_around
from bittrue.targets.profile import Profile


def check(model: ir.Model, target: Profile) -> None:
    import_extra("ai_edge_litert", "litert")
    if pairs := stored_pairs(model.metadata_props):
        raise BittrueError(
            f"the model keeps {few(map(repr, pairs.values()))} between runs, and the target {target.name!r} "
            "writes no state. Use the default target, or `embed` for a microcontroller."
        )
    _lower(model.graph)


def write(model: ir.Model, target: Profile, probes: Sequence[str] = ()) -> bytes:
    if probes:
        model = model.clone()
        values = ir.convenience.create_value_mapping(model.graph)
        model.graph.outputs.extend(values[name] for name in probes)
    b, inputs = _lower(model.graph)
    outputs: list[Tensor] = []
    for value in model.graph.outputs:
        tensor = b.arranged(b.view(value), range(len(dims(value))))
        if tensor in (*inputs, *outputs):
            tensor = b.copied(tensor, name_of(value), tensor.shape)
        tensor.name = name_of(value)
        outputs.append(tensor)
    moved = [name_of(value) for value in model.graph.inputs if _is_channels_first(value)]
    known = {**facts.stored_facts(model.metadata_props), "tflite": {"channels_last": moved} if moved else {}}
    recipe = facts.join(model.metadata_props.get(RECIPE_KEY, ""), known)
    return serialize(_tail_last(b.operators), inputs, outputs, {RECIPE_ENTRY: recipe})


def _lower(graph: ir.Graph) -> tuple[Builder, list[Tensor]]:
    b, inputs = Builder(graph), []
    for value in graph.inputs:
        if value.dtype != ir.DataType.FLOAT:
            raise BittrueError(
                f"input {value.name!r} is {str(value.dtype).lower()}, and a TFLite target quantizes float32 "
                "inputs. Export the model with one."
            )
        shape = dims(value)
        order = channels_last(4) if _is_channels_first(value) else range(len(shape))
        inputs.append(Tensor.of(name_of(value), [shape[axis] for axis in order], quantization_after(value)))
        b.views[value] = View.of(inputs[-1], shape, order)

    spelled = {node: found for node in graph if (found := elementwise.spelled_hard_swish(node))}
    inner = {each for _, nodes in spelled.values() for each in nodes[1:]}
    faults: defaultdict[str, list[ir.Node]] = defaultdict(list)
    for node in graph:
        if node in inner or node.outputs[0] in b.views:  # the operator before it has done its work
            continue
        try:
            if node in spelled:
                elementwise.hard_swish(b, node, spelled[node][0])
            elif node.op_type == "HardSwish":
                elementwise.hard_swish(b, node, node.inputs[0] or node.outputs[0])
            elif node.op_type in RULES:
                RULES[node.op_type](b, node)
            else:
                raise UnsupportedError
        except UnsupportedError as error:
            faults[f"{node.op_type} ({error})" if error.args else node.op_type].append(node)
        for value in node.outputs if faults else ():  # carry on, to name every fault at once
            b.views.setdefault(value, View.of(Tensor.of("", dims(value), None), dims(value)))
    if faults:
        lines = [f"  {reason}: {few(repr(node.name) for node in nodes)}" for reason, nodes in faults.items()]
        advice = way_around(graph, {node for nodes in faults.values() for node in nodes})
        raise BittrueError(
            "\n".join(["the model has operators that cannot be written as TFLite:", *lines, advice])
        )
    return b, inputs


def _is_channels_first(image: ir.Value) -> bool:
    """Whether a convolution reads this input with its axes where they are."""
    waiting, seen = [image] if len(dims(image)) == 4 else [], set[ir.Node]()
    while waiting:
        for node in set(waiting.pop().consumers()) - seen:
            seen.add(node)
            if node.op_type in ("Conv", "ConvTranspose", "SpaceToDepth"):
                return True
            if node.op_type not in ("Transpose", "Reshape"):
                waiting += [value for value in node.outputs if len(dims(value)) == 4]
    return False


def _tail_last(operators: Sequence[Operator]) -> list[Operator]:
    """Float operators that no integer one needs come last, so that an NPU gets its work in one piece."""
    needed: set[Tensor] = set()
    for op in reversed(operators):
        if op.output.dtype.kind != "f" or op.output in needed:
            needed.update([op.output, *op.inputs])
    return sorted(operators, key=lambda op: op.output not in needed)
