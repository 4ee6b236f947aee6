"""Each operator other than Conv, at a size that threads share."""

from dataclasses import replace

import numpy as np
import pytest
from programs import artifact_of, port, random_values

from bittrue import Runner
from bittrue.program import constant, ops
from bittrue.program.ops import Function, Reduction

RANDOM = np.random.default_rng(0)
SHAPE = (37, 45, 131)
FLOATS, RESULT = port("x", SHAPE, np.float32), port("y", SHAPE, np.float32)
BYTES, BYTE_RESULT = (port(name, SHAPE, np.uint8, 0.1, 100) for name in "xy")
TURNED = port("x", SHAPE[::-1], np.uint8, 0.1, 100).transpose((2, 1, 0))
ROW = replace(port("row", SHAPE[2:], np.float32), shape=SHAPE, strides=(0, 0, 1))
FORMULA = ops.steps_of([(Function.LESS, (0, 1)), (Function.TANH, (0,)), (Function.WHERE, (2, 3, 1))])
PAIRS = constant(np.sort(RANDOM.integers(0, 45, (45, 2)), axis=0), np.int32)


def pool(dtype, reduction):
    x, y = (port(name, (1, *SHAPE), dtype) for name in "xy")
    return ops.Pool(f"pool {reduction.name}", y, x, (1, 1), (1, 1), (1, 1, 1, 1), (3, 3), 0, reduction)


LAYERS = [
    ops.MatMul("matmul", RESULT, port("a", (37, 45, 20), np.int16), port("b", (37, 20, 131), np.float32)),
    pool(np.uint8, Reduction.MAX),
    pool(np.float32, Reduction.MEAN),
    *(
        ops.Reduce(f"reduce {r.name}", port("y", SHAPE[::2], np.float32), BYTES, r)
        for r in list(Reduction)[:5]
    ),
    ops.Map("map", BYTE_RESULT, FORMULA, [TURNED, ROW]),
    ops.Table("table", BYTE_RESULT, BYTES, constant(RANDOM.permutation(256), np.uint8)),
    ops.Copy("copy", BYTE_RESULT, TURNED),
    ops.Gather("gather", RESULT, FLOATS, constant(RANDOM.integers(-45, 45, 45), np.int32)),
    ops.Lerp("lerp", RESULT, BYTES, PAIRS, constant(RANDOM.random(45), np.float32)),
    ops.Lrn("lrn", port("y", (1665, 131), np.float32), port("x", (1665, 131), np.float32), 5, 0.1, 0.75, 1.0),
]


@pytest.mark.parametrize("op", LAYERS, ids=lambda op: op.name)
def test_threads_give_the_simulators_bytes(op):
    random, artifact = np.random.default_rng(1), artifact_of(op)
    given = [view for view in op.reads() if view.tensor.data is None]
    samples = [{view.tensor.name: random_values(random, view) for view in given} for _ in range(2)]
    expected = [Runner(artifact, "simulator").run(feeds)["y"].tobytes() for feeds in samples]
    for threads in (2, 3, 7):
        with Runner(artifact, threads=threads) as runner:
            # Workers get tasks only once they are awake, and what one kept from the last run is now wrong.
            for run in range(12):
                assert runner.run(samples[run % 2])["y"].tobytes() == expected[run % 2]
