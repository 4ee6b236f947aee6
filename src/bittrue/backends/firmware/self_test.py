"""The self-test's sample, and the checksum of the simulator's outputs for it."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bittrue.core.random_inputs import random_inputs
from bittrue.program import Port, Program, View
from bittrue.simulator import simulate

FRAMES = 3  # for a model with state, so that the state is fed back twice


class Sample(NamedTuple):
    inputs: list[NDArray[Any]]  # quantized, where the model has that form
    runs: int
    checksum: int  # the CRC-32 of every run's outputs, in that form too


def sample_of(program: Program, given: Mapping[str, NDArray[Any]] | None) -> Sample:
    """Of the `given` inputs, or else of noise."""
    feeds = random_inputs((p.tensor.name, p.tensor.shape, _stored(p).dtype) for p in program.inputs)
    feeds |= {name: np.zeros_like(feeds[name]) for name in program.pairs.values()}
    feeds |= {name: np.nan_to_num(x) for name, x in (given or {}).items()}  # C has no literal for NaN
    inputs = [port for port in program.inputs if not port.state]
    views = [_stored(port) for port in inputs + program.outputs]
    runs, checksum = FRAMES if program.pairs else 1, 0
    for _ in range(runs):
        values = simulate(program, feeds, views)
        for port, value in zip(program.outputs, values[len(inputs) :], strict=True):
            if port.state:
                feeds[program.pairs[port.tensor.name]] = value
            else:
                checksum = zlib.crc32(value.tobytes(), checksum)
    return Sample(values[: len(inputs)], runs, checksum)


def _stored(port: Port) -> View:
    return port.stored if port.stored and not port.state else port.tensor.whole()
