"""A QDQ model as a full-integer .tflite file. docs/guides/npu.md says what the file holds."""

from collections import defaultdict
from collections.abc import Sequence

import onnx_ir as ir

from bittrue.backends.tflite import elementwise, indexing, resize  # noqa: F401 - they register their rules
from bittrue.backends.tflite.builder import (
    RULES,
    Builder,
    after_clamps,
    name_of,
    quantization_after,
    quantization_of,
)
from bittrue.backends.tflite.flatbuffer import serialize
from bittrue.backends.tflite.tensors import NHWC, Operator, Quantization, Tensor, View
from bittrue.compiler.lowering.builder import UnsupportedError
from bittrue.core import facts
from bittrue.core.errors import BittrueError, few
from bittrue.core.state import stored_pairs
from bittrue.core.tflite.metadata import CHANGES, RECIPE_ENTRY
from bittrue.data.image.images import layout_of
from bittrue.engines.vendor import import_extra
from bittrue.graph import RECIPE_KEY
from bittrue.graph.edit import dims, sole_consumer
from bittrue.graph.unsupported import way_around
from bittrue.targets.profile import Profile


def check(model: ir.Model, target: Profile) -> None:
    import_extra("ai_edge_litert", "litert")
    if pairs := stored_pairs(model.metadata_props):
        raise BittrueError(
            f"the model keeps {few(map(repr, pairs.values()))} between runs, and the target {target.name!r} "
            "writes no state. Use the default target, or `embed` for a microcontroller."
        )
    if not target.rules.round_everything or not {*target.rules.precisions} <= {"int8", "int16"}:
        raise BittrueError(
            f"the target {target.name!r} writes TFLite, which takes only integers. Under [quantization], set "
            'round_everything = true and precisions = ["int8", "int16"].'
        )
    _lower(model.graph, target)


def write(model: ir.Model, target: Profile, probes: Sequence[str] = ()) -> bytes:
    if probes:
        model = model.clone()
        values = ir.convenience.create_value_mapping(model.graph)
        model.graph.outputs.extend(values[name] for name in probes)
    operators, inputs, outputs = _lower(model.graph, target)
    changed = {  # the engine undoes these, so that the source's samples fit the file
        "channels_last": [name_of(value) for value in model.graph.inputs if _is_channels_first(value)],
        "uint8": [name_of(value) for value in model.graph.inputs if value.dtype == ir.DataType.UINT8],
    }
    known = {**facts.stored_facts(model.metadata_props), CHANGES: {k: v for k, v in changed.items() if v}}
    recipe = facts.join(model.metadata_props.get(RECIPE_KEY, ""), known)
    return serialize(operators, inputs, outputs, {RECIPE_ENTRY: recipe})


def _lower(graph: ir.Graph, target: Profile) -> tuple[list[Operator], list[Tensor], list[Tensor]]:
    """The file's operators, inputs and outputs."""
    b = Builder(graph, target)
    inputs, outputs = [_input(b, value) for value in graph.inputs], list[Tensor]()
    _lower_nodes(b, graph)
    for value in graph.outputs:
        try:
            tensor = b.arranged(b.view(value), range(len(dims(value))))
        except UnsupportedError as error:
            raise BittrueError(
                f"output {value.name!r} cannot be written as TFLite: {error}. Choose others with --outputs."
            ) from error
        if tensor in (*inputs, *outputs):
            tensor = b.copied(tensor, name_of(value), tensor.shape)
        tensor.name = name_of(value)
        outputs.append(tensor)
    return _scheduled(b.operators, outputs), inputs, outputs


def _input(b: Builder, value: ir.Value) -> Tensor:
    if value.dtype == ir.DataType.FLOAT:
        quantization = quantization_after(value)
    elif value.dtype == ir.DataType.UINT8:
        reader = sole_consumer(value)
        scaled = reader is not None and reader.op_type == "DequantizeLinear"
        quantization = quantization_of(reader) if reader and scaled else Quantization(8, 1.0, -128)
    else:
        raise BittrueError(
            f"input {value.name!r} is {str(value.dtype).lower()}, and a TFLite target takes float32 or uint8 "
            "inputs. Use the default target for this model."
        )
    shape = dims(value)
    order = NHWC if _is_channels_first(value) else range(len(shape))
    tensor = Tensor.of(name_of(value), [shape[axis] for axis in order], quantization)
    b.views[value] = View.of(tensor, shape, order)
    return tensor


def _lower_nodes(b: Builder, graph: ir.Graph) -> None:
    faults: defaultdict[str, list[ir.Node]] = defaultdict(list)
    for node in graph:
        if after_clamps(node.outputs[0])[0] in b.views:  # a clamp that the operator before it has done
            continue
        try:
            if node.op_type not in RULES:
                raise UnsupportedError
            RULES[node.op_type](b, node)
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


def _is_channels_first(image: ir.Value) -> bool:
    """Whether a convolution reads this input with its axes where they are, or else its shape says so."""
    waiting, seen = [image] if len(dims(image)) == 4 else [], set[ir.Node]()
    while waiting:
        for node in set(waiting.pop().consumers()) - seen:
            seen.add(node)
            if node.op_type in ("Conv", "ConvTranspose", "SpaceToDepth"):
                return True
            if node.op_type not in ("Transpose", "Reshape"):
                waiting += [value for value in node.outputs if len(dims(value)) == 4]
    return layout_of(dims(image)) == "nchw" and dims(image)[3] > 3


def _scheduled(operators: Sequence[Operator], outputs: Sequence[Tensor]) -> list[Operator]:
    """Those that the outputs need. The float tail comes last, so that an NPU gets its work in one piece."""
    needed, early, kept = set(outputs), set[Tensor](), []
    for op in reversed(operators):
        if not needed.isdisjoint(op.outputs):
            kept.append(op)
            needed.update(op.inputs)
            if op.outputs[0].quantization or op.code == "ARG_MAX" or op.outputs[0] in early:
                early.update([*op.outputs, *op.inputs])
    kept.reverse()
    return sorted(kept, key=lambda op: op.outputs[0] not in early)
