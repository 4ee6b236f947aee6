"""--dim: the inputs' symbolic sizes, fixed by name."""

import difflib
from collections.abc import Collection

import onnx_ir as ir

from bittrue.core.dims import Dims, listed
from bittrue.core.errors import BittrueError, few
from bittrue.graph.read import DECLARED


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
