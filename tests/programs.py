"""Programs built by hand, to reach the runtime without the compiler."""

import os

import numpy as np

from bittrue import Runner
from bittrue.engines.native import isas
from bittrue.program import Artifact, Port, Program, Tensor, View
from bittrue.program.tensors import dense_strides

# A command, as for --via, whose own kernel set is tested in place of this CPU's.
VIA = os.environ.get("BITTRUE_TEST_VIA")
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-42, -1e-42, 3e38, -3e38, 0.5, 1.5, 2.5, -0.5, 1.0, -1.0]


def port(name, shape, dtype, scale=1.0, zero_point=0, slack=0):
    """A view of a new tensor. With `slack`, its rows are that many elements apart."""
    shape = tuple(map(int, shape))
    stored = (*shape[:-1], shape[-1] + slack)
    tensor = Tensor(name, np.dtype(dtype), stored, tuple(range(len(shape))))
    return View(tensor, shape, dense_strides(stored), slack, float(np.float32(scale)), int(zero_point))


def artifact_of(op):
    inputs = dict.fromkeys(view.tensor for view in op.reads() if view.tensor.data is None)
    return Artifact([Program("test", [Port(tensor) for tensor in inputs], [Port(op.out.tensor)], [op])])


def simulated(op, **feeds):
    return op.out.of(Runner(artifact_of(op), "simulator").run(feeds)[op.out.tensor.name])


def same_everywhere(op, **feeds):
    """The simulator's result, once every kernel set has given its bytes at 1, 2 and 3 threads."""
    artifact, expected = artifact_of(op), simulated(op, **feeds)
    for isa in [None] if VIA else isas():
        for threads in [2] if VIA else (1, 2, 3):
            with Runner(artifact, isa=isa, threads=threads, via=VIA) as runner:
                actual = op.out.of(runner.run(feeds)[op.out.tensor.name])
            assert actual.tobytes() == expected.tobytes(), f"{isa or VIA} on {threads} threads"
    return expected


def kernel_of(op, isa, **feeds):
    return Runner(artifact_of(op), isa=isa).profile(feeds)[0].kernel


def random_values(rng, view, special=False):
    """Values for all of a view's tensor, with the ends of an integer type overrepresented."""
    shape, dtype = view.tensor.shape, view.dtype
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        ends = rng.choice(np.array([limits.min, limits.max], dtype), shape)
        return np.where(rng.random(shape) < rng.choice([0.05, 0.9]), ends, values)
    values = rng.normal(0, 3, shape)
    if special:
        values = np.where(rng.random(shape) < 0.2, rng.choice(SPECIAL, shape), values)
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def random_port(rng, name, shape, dtype, slack=0):
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return port(name, shape, dtype, slack=slack)
    limits = np.iinfo(dtype)
    zero_point = rng.choice([limits.min, limits.max, rng.integers(limits.min, limits.max)])
    return port(name, shape, dtype, rng.uniform(2, 30) / limits.max, zero_point, slack)
