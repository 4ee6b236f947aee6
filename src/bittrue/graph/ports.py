"""Applies the options for a model's inputs and outputs: --shape, --dim, --batch, --outputs and --state."""

import difflib
import json
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx_ir as ir

from bittrue.core.dims import Dims, listed
from bittrue.core.errors import BittrueError, DynamicShapeError, few
from bittrue.core.state import STATE_KEY, Form, Pairs, check_names, check_pairs, stored_pairs
from bittrue.graph.edit import dims
from bittrue.graph.read import DECLARED
from bittrue.graph.shapes import check_limits

_INPUTS_SHOWN = 3


def cut(graph: ir.Graph, outputs: Sequence[str]) -> None:
    computed = {value.name: value for node in graph for value in node.outputs if value.name}
    for name in outputs:
        if name not in computed:
            close = difflib.get_close_matches(name, computed)
            advice = f"Did you mean {' or '.join(map(repr, close))}?" if close else "Name a node's output."
            raise BittrueError(f"--outputs: no node computes a tensor named {name!r}. {advice}")
    graph.outputs.clear()
    graph.outputs.extend(computed[name] for name in dict.fromkeys(outputs))


def drop_unused_inputs(graph: ir.Graph) -> list[str]:
    """Inputs that only fed what --outputs cut off need neither a shape nor data. Returns their names."""
    unused = [value for value in graph.inputs if not value.uses() and not value.is_graph_output()]
    for value in unused:
        graph.inputs.remove(value)
    return [str(value.name) for value in unused]


def own_shapes(graph: ir.Graph, shapes: Mapping[str, Sequence[int]]) -> dict[str, list[int]] | None:
    """`shapes` with the file's sizes after the batch, where it has them. None if that changes nothing."""
    given = {name: list(shape) for name, shape in shapes.items()}
    own = dict(given)
    for value in graph.inputs:
        if (shape := given.get(name := str(value.name))) and (declared := declared_shape(value)):
            own[name] = [shape[0], *(old or new for old, new in zip(declared[1:], shape[1:], strict=False))]
    return None if own == given else own


def fix_inputs(
    graph: ir.Graph, shapes: Mapping[str, Sequence[int]], batch: int | None, named: dict[str, int]
) -> tuple[dict[ir.Value, int | None], int]:
    """Give every input a static shape.

    Returns the inputs whose batch changed, with what the file declared (None if dynamic), and the new batch.
    """
    names = [value.name for value in graph.inputs]
    for name in shapes:
        if name not in names:
            raise BittrueError(
                f"--shape: the model has no input {name!r}. Use one of {few(map(repr, names))}."
            )
    if batch is not None and batch < 1:
        raise BittrueError(f"--batch {batch}: the batch must be 1 or more.")

    declared = {value: declared_shape(value) for value in graph.inputs}
    leading = {value: shape[0] for value, shape in declared.items() if shape}
    # The batch is the dynamic first axis or, if there is none, the first input's first axis.
    old = None if None in leading.values() else next(iter(leading.values()), None)
    batched = [value for value, size in leading.items() if size == old]
    new = batch or next((shapes[v.name][0] for v in batched if v.name and shapes.get(v.name)), old or 1)
    unfixed = {}
    for value, shape in declared.items():
        if value.name and value.name in shapes:
            shape = _given(value, shape, shapes[value.name], batch if value in batched else None)
            shape = filled(value, shape, named, f"--shape {value.name}")
        elif shape and value in batched:
            shape = filled(value, [new, *shape[1:]], named, f"--batch {batch}" if batch else None)
        elif shape:
            shape = filled(value, shape, named, None)
        if shape is None or None in shape:
            unfixed[value] = shape
        else:
            value.shape = ir.Shape(shape)
            check_limits(value)
    if unfixed:
        raise DynamicShapeError(open_sizes(unfixed))
    changed = [value for value in batched if dims(value)[0] != (old or 1)]
    return dict.fromkeys(changed, old), dims(changed[0])[0] if changed else 1


def open_sizes(unfixed: Mapping[ir.Value, list[int | None] | None]) -> str:
    """Which inputs have sizes that are still None, and the options that fix them."""
    names = {
        name: None
        for value, shape in unfixed.items()
        for name, size in zip(symbols(value) or [None], shape or [None], strict=True)
        if size is None
    }
    by_name = few((f"--dim {shlex.quote(f'{name}=SIZE')}" for name in names), " ")
    ways = [] if None in names else [by_name]
    if not ways or len(unfixed) <= _INPUTS_SHOWN:
        ways.append(few((_shape_option(value, shape) for value, shape in unfixed.items()), " "))
    faults = (f"the input {v.name!r} has the dynamic shape {v.shape or '(unknown)'}" for v in unfixed)
    return f"{few(faults, ', and ', _INPUTS_SHOWN)}. Fix it with {', or with '.join(ways)}."


def _shape_option(value: ir.Value, shape: list[int | None] | None) -> str:
    sizes = "1,3,224,224" if shape is None else ",".join(str(n or "SIZE") for n in shape)
    return f"--shape {shlex.quote(f'{value.name}={sizes}')}"


def declared_shape(value: ir.Value) -> list[int | None] | None:
    if not isinstance(value.type, ir.TensorType) or value.dtype in (
        ir.DataType.STRING,
        ir.DataType.UNDEFINED,
    ):
        raise BittrueError(f"the input {value.name!r} is not a tensor of numbers. Export it as one.")
    if value.shape is None:
        return None
    return [size if isinstance(size, int) and size > 0 else None for size in value.shape]


def _given(
    value: ir.Value, declared: list[int | None] | None, given: Sequence[int], batch: int | None
) -> list[int | None]:
    option = f"--shape {value.name}={','.join(map(str, given))}"
    if any(size < 1 for size in given):
        raise BittrueError(f"{option}: every size must be 1 or more.")
    if declared is not None and len(declared) != len(given):
        raise BittrueError(f"{option}: the input's shape is {value.shape}. Give {len(declared)} sizes.")
    if batch is not None and given[0] != batch:
        raise BittrueError(f"{option} contradicts --batch {batch}. Leave one of them out.")
    return [int(size) for size in given]


def symbols(value: ir.Value) -> list[str | None]:
    """The name of each axis that has one."""
    return [None if isinstance(size, int) else size.value or None for size in value.shape or ()]


def largest(graph: ir.Graph, dims: Dims | None) -> dict[str, int]:
    """Each name's greatest value. Refuses a name that no input has."""
    known = list(dict.fromkeys(name for value in graph.inputs for name in symbols(value) if name))
    sizes = {name: values[-1] for name, values in listed(dims).items()}
    for name in sizes:
        if name in known:
            continue
        close = difflib.get_close_matches(name.lower(), known, 1)
        advice = f"Its names are {few(map(repr, known))}." + "".join(f" Did you mean {n!r}?" for n in close)
        raise BittrueError(
            f"--dim: the model's inputs have no size named {name!r}. "
            + (advice if known else "None of their sizes has a name: leave it out, or use --shape.")
        )
    return sizes


def share_batch(graph: ir.Graph, sizes: Collection[str], shaped: Collection[str]) -> None:
    """Let a name that --dim gives to one input's first axis reach the others, as --batch does.

    Exporters often make up a name for each input's batch. `shaped` are the inputs that --shape fixes.
    """
    inputs = [value for value in graph.inputs if value.shape and isinstance(value.shape[0], ir.SymbolicDim)]
    given = {name for value in inputs if (name := symbols(value)[0]) in sizes}
    later = {name for value in graph.inputs for name in symbols(value)[1:] if name}
    for value in inputs if len(given) == 1 else ():
        if value.shape and value.name not in shaped and symbols(value)[0] not in later:
            value.shape = ir.Shape([*given, *value.shape[1:]])
            value.meta[DECLARED] = (*given, *value.meta.get(DECLARED, ())[1:])


def filled(
    value: ir.Value, shape: list[int | None], sizes: dict[str, int], by: str | None
) -> list[int | None]:
    """`shape` with the named `sizes`. `by` is the option that chose its numbers, if one did."""
    shape = list(shape)
    for axis, name in enumerate(symbols(value)):
        if name in sizes:
            if by and shape[axis] not in (None, sizes[name]):
                raise BittrueError(f"--dim {name}={sizes[name]} contradicts {by}. Leave one of them out.")
            shape[axis] = sizes[name]
    return shape


def declare_state(model: ir.Model, state: Pairs | None) -> dict[str, str]:
    """Record `state` in the metadata, and return its pairs. None keeps those that it has."""
    pairs = stored_pairs(model.metadata_props) if state is None else state
    inputs = [str(value.name) for value in model.graph.inputs if not value.is_initializer()]
    check_names(pairs, inputs, [str(value.name) for value in model.graph.outputs])
    model.metadata_props.pop(STATE_KEY, None)
    if pairs:
        model.metadata_props[STATE_KEY] = json.dumps(dict(pairs))
    return dict(pairs)


def state_shapes(
    graph: ir.Graph, pairs: Pairs, shapes: Mapping[str, Sequence[int]], sized: bool
) -> dict[str, Sequence[int]]:
    """Shapes for the states whose one open size is not their first: a recurrent layer has its batch there.

    There are none if the user has `sized` the batch or any named size.
    """
    if sized or any(shape and shape[0] != 1 for shape in shapes.values()):
        return {}
    states = {name: form.shape for name, form in _forms(graph.inputs).items() if name in pairs.values()}
    return {name: [n or 1 for n in shape] for name, shape in states.items() if shape.count(None) == 1}


def check_state(model: ir.Model) -> None:
    check_pairs(stored_pairs(model.metadata_props), _forms(model.graph.inputs), _forms(model.graph.outputs))


def _forms(ports: Iterable[ir.Value]) -> dict[str, Form]:
    return {
        str(port.name): Form(
            port.dtype.numpy().name if port.dtype else "unknown",
            tuple(n if isinstance(n, int) and n > 0 else None for n in port.shape or ()),
        )
        for port in ports
    }
