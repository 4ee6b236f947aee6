"""The table from each operator to the function that says what it means."""

import functools

from bittrue.program.ops import Op
from bittrue.simulator.memory import Memory


@functools.singledispatch
def meaning(op: Op, memory: Memory) -> None:
    """Run `op`. A function under `@meaning.register` does that for the type of its first parameter."""
    raise NotImplementedError(f"{type(op).__name__} has no meaning")
