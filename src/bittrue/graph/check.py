"""After the passes, the model must have the original's shapes and give its outputs, in ONNX Runtime."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from bittrue.core import extents
from bittrue.core.dims import is_mask
from bittrue.core.errors import BittrueError
from bittrue.core.metrics import ErrorStats
from bittrue.core.random_inputs import random_inputs
from bittrue.graph.edit import IR_VERSION, Array, Names, attribute, describe, dims, input_types, nbytes
from bittrue.graph.passes.rebatch import Rebatcher
from bittrue.graph.shapes import schema
from bittrue.graph.traits import POOLS

Feeds = dict[str, Array]
Run = Callable[[Feeds], list[Array]]

_MOST_BYTES = 1 << 30  # of all activations: past this, the check costs more than compiling does
_LARGE_WEIGHT = 1 << 16  # bytes


def check(original: ir.Model, model: ir.Model, batch: Rebatcher, *, known: bool = False) -> None:
    """`known` says that `original` has itself been through the import."""
    changed = batch.needs_proof or _outline(original) != _outline(model)
    if known and not changed:
        return
    try:
        _require_checkable(original, model.graph)
        feeds = _random_feeds(model.graph)
        if batch.needs_proof:
            fault = _wrong_shape(model, model, feeds)[0] or _wrong_batch(original, model, batch, feeds)
        else:
            fault, reference = _wrong_shape(original, model, feeds)
            fault = fault or (_wrong_values(original, model, reference, feeds) if changed else None)
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        reason = " ".join(str(error).split())[:200]
        if batch.needs_proof:
            raise BittrueError(_batch_fault(batch, f"the result cannot be checked ({reason})")) from error
        logging.getLogger("bittrue").warning("note: the import was not checked in ONNX Runtime: %s", reason)
        return
    if fault:
        raise BittrueError(fault)


def is_too_large(graph: ir.Graph) -> bool:
    values = (*graph.inputs, *(value for node in graph for value in node.outputs if value.name))
    return sum(map(nbytes, values)) > _MOST_BYTES


def _wrong_shape(reference: ir.Model, model: ir.Model, feeds: Feeds) -> tuple[str | None, Run]:
    """The shapes that we inferred must be those that a run gives.

    Also returns a way to run `reference`, which has its outputs for `feeds` already.
    """
    ours = _tensors(model.graph) | dict(model.graph.initializers)
    varying = {
        *_capacities(model.graph),
        *(name for name, v in ours.items() if v.shape and v.shape.is_dynamic()),
    }
    doubtful = {name for name, value in ours.items() if name not in varying and not _keeps_shape(value)}
    theirs = {name: value for name, value in _tensors(reference.graph).items() if name in doubtful}
    run, count = _runner(reference, [*theirs], shapes=True), len(reference.graph.outputs)
    known = run(feeds)

    def outputs(given: Feeds) -> list[Array]:
        return (known if given is feeds else run(given))[:count]

    for (name, value), shape in zip(theirs.items(), known[count:], strict=True):
        if list(dims(ours[name])) != shape.tolist() and (node := value.producer()):
            return (
                f"{describe(node)} gives {name!r} the shape {list(dims(ours[name]))} by the standard, and "
                f"{shape.tolist()} in ONNX Runtime. Export it with explicit sizes, pads and axes."
            ), outputs
    return None, outputs


def _keeps_shape(value: ir.Value) -> bool:
    node = value.producer()
    return node is not None and node.op_type in ("DequantizeLinear", "QuantizeLinear")


def _wrong_values(original: ir.Model, model: ir.Model, reference: Run, feeds: Feeds) -> str | None:
    coarse = _rounds(original.graph, model.graph)
    ours = _runner(model)(feeds)[: len(original.graph.outputs)]  # any others are extents
    if not (differing := _differing(ours, _padding(original, model, reference), feeds, coarse=coarse)):
        return None
    names = ", ".join(repr(model.graph.outputs[index].name) for index in differing)
    first = _first_to_differ(original, model, feeds)
    if first is None and _rounds_unseen(model.graph):
        return None
    return (
        f"after import, the output {names} no longer matches the original in ONNX Runtime"
        + (f": the first to differ is {describe(first)}. " if first else ". ")
        + "This is a fault in one of the two tools: please report it. Another opset may avoid it."
    )


def _rounds_unseen(graph: ir.Graph) -> bool:
    """Whether it quantizes tensors that follow from token ids, which cannot be nudged to show the noise."""
    has_ids = any(value.dtype in (ir.DataType.INT32, ir.DataType.INT64) for value in graph.inputs)
    return has_ids and any(node.op_type in ("DynamicQuantizeLinear", "QuantizeLinear") for node in graph)


def _first_to_differ(original: ir.Model, model: ir.Model, feeds: Feeds) -> ir.Node | None:
    from bittrue.graph.difference import Counterpart, first_differing_node  # it imports ONNX Runtime

    ours, theirs = _tensors(model.graph), _tensors(original.graph)
    shared = [name for name in theirs if name in ours]
    stored = dict(zip(shared, _runner(model, shared)(feeds), strict=True))

    def match(expected: Feeds) -> dict[str, Counterpart]:
        alike = [n for n, x in expected.items() if (x.shape, x.dtype) == (stored[n].shape, stored[n].dtype)]
        return {name: Counterpart(name, stored[name].shape, stored[name].dtype) for name in alike}

    found = first_differing_node(original, shared, match, lambda _: stored, [feeds], _capacities(model.graph))
    return ours[found.tensor].producer() if found else None


def _wrong_batch(original: ir.Model, model: ir.Model, batch: Rebatcher, feeds: Feeds) -> str | None:
    reference, coarse = _sample_by_sample(original, batch), _rounds(original.graph, model.graph)
    if not (differing := _differing(_runner(model)(feeds), reference, feeds, coarse=coarse)):
        return None
    names = ", ".join(repr(model.graph.outputs[index].name) for index in differing)
    nodes = batch.rewritten or _first_to_lose_batch(model.graph, batch.new)
    cause = "".join(f"; {describe(node)} fixes the batch" for node in nodes[:5])
    return _batch_fault(batch, f"{names} would differ from separate runs{cause}")


def _capacities(graph: ir.Graph) -> dict[str, tuple[int, ...]]:
    """Those of the outputs whose size depends on the data."""
    outputs = {str(value.name): value for value in graph.outputs}
    return {name: dims(outputs[name]) for name in extents.extents_among(outputs)}


def _padding(original: ir.Model, model: ir.Model, run: Run) -> Run:
    """Gives the original's outputs, at the capacities that `model` has for them."""
    capacities = _capacities(model.graph)
    shapes = [capacities.get(str(value.name), ()) for value in original.graph.outputs]
    return lambda feeds: list(map(extents.padded, run(feeds), shapes))


def _tensors(graph: ir.Graph) -> dict[str, ir.Value]:
    return {value.name: value for node in graph for value in node.outputs if value.name}


def _batch_fault(batch: Rebatcher, cause: str) -> str:
    return (
        f"the batch cannot change from {batch.old} to {batch.new}: {cause}. "
        f"Keep it at {batch.old}, or export the model with a batch of {batch.new}."
    )


def _first_to_lose_batch(graph: ir.Graph, size: int) -> list[ir.Node]:
    return [node for node in graph if size in dims(node.inputs[0])[:1] and size not in dims(node.outputs[0])][
        :1
    ]


def _outline(model: ir.Model) -> object:
    """Equal outlines mean that no pass did anything, as when a canonical model is loaded again."""
    return model.opset_imports.get(""), [
        (
            node.op_identifier(),
            [v and v.name for v in node.inputs],
            {k: str(a) for k, a in node.attributes.items()},
        )
        for node in model.graph
    ]


def _require_checkable(original: ir.Model, graph: ir.Graph) -> None:
    if is_too_large(graph):
        raise ValueError("its tensors are too large")
    opset = original.opset_imports.get("")
    for node in original.graph:
        if not node.domain and node.version != opset and _form(node, node.version) != _form(node, opset):
            raise ValueError(f"{describe(node)} is from a function of opset {node.version}, which differs")
        if node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
            raise ValueError(f"{describe(node)} is random")
        if node.op_type in POOLS and attribute(node, "auto_pad", "").startswith("SAME"):
            strides = zip(attribute(node, "strides", ()), attribute(node, "kernel_shape"), strict=False)
            if max(attribute(node, "dilations", [1])) > 1 or any(step > size for step, size in strides):
                raise ValueError(f"it pads {describe(node)} otherwise than the standard does")


def _form(node: ir.Node, opset: int | None) -> object:
    """What the operator takes in `opset`."""
    if opset is None or (found := schema(node.op_type, opset)) is None:
        return None
    return len(found.inputs), {name: formal.default_value for name, formal in found.attributes.items()}


def _rounds(*graphs: ir.Graph) -> bool:
    """Whether the last bit of a float can turn into a whole step of something coarser."""
    values = [v for g in graphs for node in g for v in (*node.inputs[:1], *node.outputs) if v is not None]
    return any(value.dtype not in (None, ir.DataType.FLOAT, ir.DataType.INT64) for value in values)


def _random_feeds(graph: ir.Graph) -> Feeds:
    feeds = random_inputs(input_types(graph), index=1)  # they may also be sizes and divisors
    for name, x in feeds.items():
        if is_mask(name) and x.ndim > 1:  # its last quarter is padding
            x[..., x.shape[-1] - x.shape[-1] // 4 :] = 0
    return feeds


def _runner(model: ir.Model, tensors: Sequence[str] = (), *, shapes: bool = False) -> Run:
    """Gives these `tensors`, or else the model's outputs. With `shapes`: its outputs, then their shapes."""
    from bittrue.graph.session import make_inputs, plain_session  # slow, and canonical models never need it

    lean = model.clone()
    floats = (value for value in lean.graph.initializers.values() if value.dtype == ir.DataType.FLOAT)
    weights = make_inputs(lean.graph, (value for value in floats if nbytes(value) > _LARGE_WEIGHT))
    proto = ir.to_proto(lean)
    proto.ir_version = IR_VERSION  # the same content, in a version that ONNX Runtime is sure to know
    names = Names(model.graph)
    wanted = [names.fresh(name) for name in tensors]
    for name, probe in zip(tensors, wanted, strict=True):
        proto.graph.node.append(onnx.helper.make_node("Shape" if shapes else "Identity", [name], [probe]))
        proto.graph.output.add(name=probe)
    session = plain_session(proto)
    return lambda feeds: session.run(None if shapes else wanted or None, feeds | weights)


def _sample_by_sample(original: ir.Model, batch: Rebatcher) -> Run:
    for port in original.graph.inputs:
        if port.name in batch.inputs:
            port.shape = ir.Shape((batch.old, *dims(port)[1:]))
    run = _runner(original)

    def run_each(feeds: Feeds) -> list[Array]:
        results = []
        for start in range(0, batch.new, batch.old):
            rows = np.arange(start, start + batch.old) % batch.new
            results.append(run({name: x[rows] if name in batch.inputs else x for name, x in feeds.items()}))
        joined = [np.concatenate([np.atleast_1d(x) for x in parts]) for parts in zip(*results, strict=True)]
        return [x[: len(x) * batch.new // (len(results) * batch.old)] for x in joined]

    return run_each


def _differing(actual: list[Array], reference: Run, feeds: Feeds, *, coarse: bool) -> list[int]:
    """The outputs that moved by more than rounding explains.

    Some models magnify rounding. Nudging the input shows by how much, and widens the tolerance to match.
    """
    tolerance = 1e-2 if coarse else 1e-4
    expected = reference(feeds)
    errors = [_distance(a, e) for a, e in zip(actual, expected, strict=True)]
    if all(error <= tolerance for error in errors):
        return []
    random = np.random.default_rng(1)
    noise = np.zeros(len(errors))
    for _ in range(3):
        nudged = dict(feeds)
        for name, x in feeds.items():
            if x.dtype.kind == "f" or x.itemsize < 4:  # not indices
                nudged[name] = np.asarray(x * (1 - tolerance * random.random(x.shape)), x.dtype)
        noise = np.maximum(noise, [_distance(n, e) for n, e in zip(reference(nudged), expected, strict=True)])
    return [index for index, error in enumerate(errors) if not error <= tolerance + 3 * noise[index]]


def _distance(actual: Array, expected: Array) -> float:
    """The error relative to `expected`, where that is finite: random inputs may be out of a model's range."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return np.nan
    (errors := ErrorStats(where_finite=True)).add(actual, expected)
    return errors.relative_error
