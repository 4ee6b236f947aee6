"""`verify` for a model's other plans, each of which has steps of its own."""

import itertools
from collections.abc import Iterator

import numpy as np

from bittrue.core.extents import padded
from bittrue.engines import Runner, Tensors


def other_plans(runner: Runner, simulator: Runner, feeds: Tensors) -> Iterator[tuple[str, Tensors]]:
    """Resizes both runners to each plan that `feeds` did not take. Gives its label, and `feeds` at its size.

    Where the model takes that, the size is one short of the plan's, so that the runner pads it.
    """
    start, dims = runner.sizes, runner.dims
    taken = tuple(dim.planned(start[dim.name]) for dim in dims)
    for values in itertools.product(*(dim.values for dim in dims)):
        if values == taken:
            continue
        sizes = {
            dim.name: value - (dim.padded and value - 1 not in (0, *dim.values))
            for dim, value in zip(dims, values, strict=True)
        }
        for each in (runner, simulator):
            each.resize(sizes)
            each.reset()
        label = ", ".join(f"{dim.name}={sizes[dim.name]}" for dim in dims if len(dim.values) > 1)
        cut = {i.name: feeds[i.name][tuple(map(slice, i.shape))] for i in runner.inputs}
        yield label, {i.name: np.asarray(padded(cut[i.name], i.shape)) for i in runner.inputs}
    runner.resize(start)
