"""Runs a Program's operators in order."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import RunTimeoutError
from bittrue.core.float_modes import default_float_modes
from bittrue.program import Program, View
from bittrue.simulator import (  # noqa: F401
    axis_ops,
    interpolation,
    operators,
    per_token_ops,
    recurrences,
    selections,
    windows,
)
from bittrue.simulator.meanings import meaning
from bittrue.simulator.memory import Memory


@default_float_modes()
def simulate(
    program: Program, feeds: Mapping[str, NDArray[Any]], wanted: Sequence[View], timeout: float | None = None
) -> list[NDArray[Any]]:
    """The stored values of `wanted` after a run. A feed may be in its port's stored type."""
    started = time.monotonic()
    memory, bypassed = Memory(), set()
    for port in program.inputs:
        feed = feeds[port.tensor.name]
        if port.stored and feed.dtype == port.stored.dtype:
            memory[port.stored] = feed
            memory.store(port.tensor.whole(), memory.load(port.stored))
            bypassed.add(port.conversion)
        else:
            memory[port.tensor.whole()] = feed

    kept = {view.tensor for view in wanted}
    last_reader = {view.tensor: op for op in program.ops for view in op.reads()}
    with np.errstate(all="ignore"):  # infinities and NaN have stated results
        for op in program.ops:
            if timeout is not None and time.monotonic() - started > timeout:
                raise RunTimeoutError(f"the run passed its timeout of {timeout:g} s before layer {op.name}")
            if op not in bypassed:
                meaning(op, memory)
            for view in op.reads():
                if last_reader[view.tensor] is op and view.tensor not in kept:
                    memory.release(view.tensor)
    stored = [memory[view] for view in reversed(wanted)]
    del memory  # so that each tensor is freed as soon as it is copied
    return [stored.pop().copy() for _ in wanted]
